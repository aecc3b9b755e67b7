#include "tools/lab/delay.h"

#include "base/clock.h"
#include "net/socket.h"
#include "tools/lab/children.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FRAME_MAX 10240         /* This includes the header that carries an unfinished checksum. */
#define HELD_MAX (256 * NF_MIB) /* Frames beyond this many bytes are dropped. */
#define BUFFER (16 << 20)
#define READS_MAX 64 /* The most reads in a row. */

struct delayed_frame {
    struct delayed_frame *next;
    nf_time due;
    int device;
    size_t size;
    char bytes[];
};

/* All links take the same time, so one queue keeps them in order. */
struct line {
    int socket;
    nf_time delay;
    int *other_end; /* Each device's peer, by its index, or 0. */
    uint32_t devices;
    struct delayed_frame *first;
    struct delayed_frame **end;
    uint64_t held;
};

bool nf_delay_applies(const struct nf_lab *lab, const struct nf_lab_port *port)
{
    return lab->topology->conditions.delay > 0 && !port->inner;
}

struct nf_wire_name nf_delay_device(uint32_t netns, uint32_t port)
{
    struct nf_wire_name name;

    snprintf(name.text, sizeof name.text, "w%u_%u", (uint16_t)netns, (uint16_t)port);
    return name;
}

static bool take_frame(struct line *line)
{
    char bytes[FRAME_MAX];
    struct sockaddr_ll from = {0};
    socklen_t length = sizeof from;
    ssize_t size = recvfrom(line->socket, bytes, sizeof bytes, MSG_DONTWAIT,
                            (struct sockaddr *)&from, &length);

    if (size <= 0 || line->held > HELD_MAX || (uint32_t)from.sll_ifindex >= line->devices)
        return size > 0;
    struct delayed_frame *frame = nf_need(malloc(sizeof *frame + (size_t)size));
    *frame = (struct delayed_frame){NULL, nf_now() + line->delay, line->other_end[from.sll_ifindex],
                                    (size_t)size};
    memcpy(frame->bytes, bytes, frame->size);
    line->held += frame->size;
    *(line->first ? line->end : &line->first) = frame;
    line->end = &frame->next;
    return true;
}

static void release_frames(struct line *line)
{
    for (struct delayed_frame *frame = NULL; (frame = line->first) && frame->due <= nf_now();
         free(frame)) {
        struct sockaddr_ll to = {AF_PACKET, .sll_ifindex = frame->device};

        sendto(line->socket, frame->bytes, frame->size, MSG_DONTWAIT, (struct sockaddr *)&to,
               sizeof to);
        line->held -= frame->size;
        line->first = frame->next;
    }
}

_Noreturn static void carry(struct line *line)
{
    prctl(PR_SET_NAME, "netfold-links");
    prctl(PR_SET_TIMERSLACK, 1);
    for (;;) {
        nf_time now = nf_now();
        nf_time wait = line->first ? nf_max(line->first->due, now) - now : 0;
        struct timespec span = {(time_t)(wait / NF_SECOND), (long)(wait % NF_SECOND)};

        ppoll(&(struct pollfd){line->socket, POLLIN}, 1, line->first ? &span : NULL, NULL);
        for (int reads = 0; reads < READS_MAX && take_frame(line); reads++)
            continue;
        release_frames(line);
    }
}

static void pair_devices(struct line *line, const struct nf_lab *lab)
{
    struct if_nameindex *all = nf_need(if_nameindex());

    for (const struct if_nameindex *one = all; one->if_index != 0; one++)
        line->devices = (uint32_t)nf_max(line->devices, one->if_index + 1);
    if_freenameindex(all);
    line->other_end = nf_need(calloc(line->devices + 1, sizeof *line->other_end));
    for (uint32_t netns = 0; netns < lab->namespaces.count; netns++) {
        for (uint32_t i = 0; i < lab->namespaces.at[netns].ports.count; i++) {
            const struct nf_lab_port *port = &lab->namespaces.at[netns].ports.at[i];

            line->other_end[if_nametoindex(nf_delay_device(netns, i).text)] =
                (int)if_nametoindex(nf_delay_device(port->peer, port->peer_port).text);
        }
    }
}

bool nf_delay_start(const struct nf_lab *lab, struct nf_error *error)
{
    struct line line = {.delay = lab->topology->conditions.delay};

    if (line.delay == 0)
        return true;
    line.socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL));
    bool ok =
        (line.socket >= 0 && nf_socket_set(line.socket, SOL_PACKET, PACKET_VNET_HDR, 1) &&
         nf_socket_set(line.socket, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)) ||
        nf_fail(error, NETFOLD_ERR_SYSTEM, "delay= needs a packet socket: %s", strerror(errno));
    if (!nf_socket_set(line.socket, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER))
        nf_socket_set(line.socket, SOL_SOCKET, SO_RCVBUF, BUFFER);
    pid_t pid = ok ? nf_child_fork(error) : -1;
    if (pid == 0) {
        pair_devices(&line, lab);
        carry(&line);
    }
    nf_close(&line.socket);
    return pid > 0;
}
