#include "tools/lab/delay.h"

#include "base/clock.h"
#include "base/log.h"
#include "net/socket.h"
#include "tools/lab/children.h"
#include "tools/lab/policer.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A virtio header precedes each frame. It describes a batch's segments and an unfinished checksum,
 * so a batch passes whole. */
#define OFFLOAD_HEADER sizeof(struct virtio_net_hdr)
#define FRAME_MAX (OFFLOAD_HEADER + ETH_HLEN + 65 * NF_KIB)
#define HELD_MAX (1024 * NF_MIB) /* Frames beyond this many bytes are dropped. */
#define BUFFER (64 << 20)
#define READS_MAX 256 /* The most reads in a row. */
/* The longest that arrivals go unread. The socket's buffer must hold them. */
#define READ_INTERVAL NF_MILLISECOND
#define SLACK_MAX (200 * NF_MICROSECOND)
#define AGE_MAX NF_SECOND /* Stamps further apart mean that the wall clock was set. */
#define NICENESS (-10)

struct arrival {
    nf_time stamp; /* The kernel's, by the wall clock. */
    nf_time time;  /* The same moment by nf_now(). */
};

struct frame {
    struct frame *previous;
    struct frame *next;
    nf_time stamp;
    nf_time due;
    int device;
    size_t size;
    char bytes[];
};

/* The frames of all wires that have one delay. They fall due in the order of their arrival. */
struct delay_line {
    nf_time delay;
    struct frame *first;
    struct frame *last;
};

/* One direction of a link. */
struct wire {
    int other_end; /* The index of the device by which its frames leave, or 0. */
    uint32_t line;
    struct nf_policer policer;
};

struct carrier {
    struct nf_arena arena;
    int socket;
    NF_LIST(struct delay_line) lines;
    struct wire *wires; /* By the index of the device on which their frames arrive. */
    uint32_t devices;
    nf_time shortest; /* The least delay of any wire. */
    uint64_t held;    /* The bytes in all lines. */
    bool warned;
};

bool nf_delay_applies(const struct nf_lab *lab, const struct nf_lab_port *port)
{
    return !port->inner && (port->delay > 0 || lab->topology->conditions.police_rate > 0);
}

/* Packet sockets describe UDP batches since Linux 6.2. A policer judges each packet by itself. */
bool nf_delay_carries_batches(const struct nf_lab *lab)
{
    struct utsname system;

    return lab->topology->conditions.police_rate == 0 && uname(&system) == 0 &&
           strverscmp(system.release, "6.2") >= 0;
}

struct nf_wire_name nf_delay_device(uint32_t netns, uint32_t port)
{
    struct nf_wire_name name;

    snprintf(name.text, sizeof name.text, "w%u_%u", (uint16_t)netns, (uint16_t)port);
    return name;
}

/* ---- Carrying ---- */

/* Loss that nobody asked for would falsify an experiment, so it is never silent. */
static void warn_of_loss(struct carrier *carrier, const char *cause)
{
    if (!carrier->warned)
        nf_log("warning: the lab's delayed links have lost frames: %s", cause);
    carrier->warned = true;
}

/* A frame's delay runs from its arrival, however late it is read. */
static struct arrival read_arrival(struct carrier *carrier, struct msghdr *message)
{
    nf_time now = nf_wall_clock();
    struct timespec stamp = nf_timespec_of(now);

    for (struct cmsghdr *note = CMSG_FIRSTHDR(message); note; note = CMSG_NXTHDR(message, note)) {
        if (note->cmsg_level == SOL_SOCKET && note->cmsg_type == SCM_TIMESTAMPNS)
            memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
        else if (note->cmsg_level == SOL_SOCKET && note->cmsg_type == SO_RXQ_OVFL)
            warn_of_loss(carrier, "they are too fast for this machine, or for net.core.rmem_max");
    }
    nf_time age = now - nf_time_of(stamp);
    return (struct arrival){nf_time_of(stamp), nf_now() - (age < AGE_MAX ? age : 0)};
}

static bool was_overtaken_by(const struct frame *frame, const struct frame *other)
{
    return other->stamp > frame->stamp && other->stamp - frame->stamp < AGE_MAX;
}

/* Each processor has its own backlog, so a veth can reorder frames. Their stamps undo that. */
static void insert(struct delay_line *line, struct frame *frame)
{
    frame->previous = line->last;
    while (frame->previous && was_overtaken_by(frame, frame->previous))
        frame->previous = frame->previous->previous;
    struct frame **place = frame->previous ? &frame->previous->next : &line->first;

    frame->next = *place;
    *place = frame;
    *(frame->next ? &frame->next->previous : &line->last) = frame;
}

static void hold(struct carrier *carrier, const struct wire *wire, const char *bytes, size_t size,
                 struct arrival arrival)
{
    struct delay_line *line = &carrier->lines.at[wire->line];

    if (carrier->held + size > HELD_MAX) {
        warn_of_loss(carrier, "over 1 GiB is in flight");
        return;
    }
    struct frame *frame = nf_need(malloc(sizeof *frame + size));
    *frame = (struct frame){.stamp = arrival.stamp,
                            .due = arrival.time + line->delay,
                            .device = wire->other_end,
                            .size = size};
    memcpy(frame->bytes, bytes, size);
    carrier->held += size;
    insert(line, frame);
}

/* Returns false if no frame was waiting. */
static bool take_frame(struct carrier *carrier)
{
    char bytes[FRAME_MAX];
    _Alignas(struct cmsghdr) char
        notes[CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(uint32_t))];
    struct sockaddr_ll from = {0};
    struct iovec buffer = {bytes, sizeof bytes};
    struct msghdr message = {&from, sizeof from, &buffer, 1, notes, sizeof notes};
    ssize_t size = recvmsg(carrier->socket, &message, MSG_DONTWAIT);

    if (size < 0 && errno != EAGAIN && errno != EINTR)
        warn_of_loss(carrier, strerror(errno));
    if (size < (ssize_t)OFFLOAD_HEADER || (uint32_t)from.sll_ifindex >= carrier->devices)
        return size >= 0;
    struct wire *wire = &carrier->wires[from.sll_ifindex];
    struct arrival arrival = read_arrival(carrier, &message);

    if (wire->other_end > 0 &&
        nf_policer_admits(&wire->policer, (size_t)size - OFFLOAD_HEADER, arrival.time))
        hold(carrier, wire, bytes, (size_t)size, arrival);
    return true;
}

/* Returns the line whose first frame is due first, or NULL if all are empty. */
static struct delay_line *earliest_line(const struct carrier *carrier)
{
    struct delay_line *earliest = NULL;

    for (uint32_t i = 0; i < carrier->lines.count; i++) {
        struct delay_line *line = &carrier->lines.at[i];

        if (line->first && (!earliest || line->first->due < earliest->first->due))
            earliest = line;
    }
    return earliest;
}

/* A port that is down, or whose MTU was lowered, refuses the frame, as a real one would. */
static void release_frame(struct carrier *carrier, struct delay_line *line)
{
    struct frame *frame = line->first;
    struct sockaddr_ll to = {AF_PACKET, .sll_ifindex = frame->device};

    sendto(carrier->socket, frame->bytes, frame->size, 0, (struct sockaddr *)&to, sizeof to);
    carrier->held -= frame->size;
    line->first = frame->next;
    *(line->first ? &line->first->previous : &line->last) = NULL;
    free(frame);
}

/* Returns when the next frame is due, or NF_NEVER. */
static nf_time release_due_frames(struct carrier *carrier, nf_time now)
{
    struct delay_line *line = earliest_line(carrier);

    for (; line && line->first->due <= now; line = earliest_line(carrier))
        release_frame(carrier, line);
    return line ? line->first->due : NF_NEVER;
}

/* While frames are held, arrivals need wake nobody: none can be due before the shortest delay is
 * over. That, and a timer that may be 1% late, lets one round carry many frames. */
static void wait_for_work(const struct carrier *carrier, nf_time last_read, nf_time due)
{
    bool listens = due == NF_NEVER || carrier->shortest < READ_INTERVAL;
    nf_time deadline = listens ? due : nf_min(due, last_read + READ_INTERVAL);
    nf_time wait = deadline - nf_min(nf_now(), deadline);
    struct timespec span = nf_timespec_of(wait);

    ppoll(&(struct pollfd){carrier->socket, POLLIN}, listens, due == NF_NEVER ? NULL : &span, NULL);
}

_Noreturn static void carry(struct carrier *carrier)
{
    prctl(PR_SET_NAME, "netfold-links");
    prctl(PR_SET_TIMERSLACK, nf_max(nf_min(carrier->shortest / 100, SLACK_MAX), 1));
    /* Links should not wait for the programs that use them. Only real root may ask for that. */
    setpriority(PRIO_PROCESS, 0, NICENESS);
    for (;;) {
        nf_time start = nf_now();
        int reads = 0;

        while (reads < READS_MAX && take_frame(carrier))
            reads++;
        nf_time due = release_due_frames(carrier, nf_now());
        if (reads < READS_MAX)
            wait_for_work(carrier, start, due);
    }
}

/* ---- Setting up ---- */

static uint32_t line_for(struct carrier *carrier, nf_time delay)
{
    for (uint32_t i = 0; i < carrier->lines.count; i++) {
        if (carrier->lines.at[i].delay == delay)
            return i;
    }
    NF_PUSH(&carrier->arena, carrier->lines, (struct delay_line){delay});
    carrier->shortest = nf_min(carrier->shortest, delay);
    return carrier->lines.count - 1;
}

static uint32_t count_devices(void)
{
    struct if_nameindex *all = nf_need(if_nameindex());
    uint32_t count = 1;

    for (const struct if_nameindex *one = all; one->if_index != 0; one++)
        count = (uint32_t)nf_max(count, one->if_index + 1);
    if_freenameindex(all);
    return count;
}

static void find_wires(struct carrier *carrier, const struct nf_lab *lab)
{
    const struct nf_conditions *conditions = &lab->topology->conditions;

    carrier->devices = count_devices();
    carrier->wires = NF_NEW(&carrier->arena, struct wire, carrier->devices);
    for (uint32_t netns = 0; netns < lab->namespaces.count; netns++) {
        for (uint32_t i = 0; i < lab->namespaces.at[netns].ports.count; i++) {
            const struct nf_lab_port *port = &lab->namespaces.at[netns].ports.at[i];

            if (!nf_delay_applies(lab, port))
                continue;
            carrier->wires[if_nametoindex(nf_delay_device(netns, i).text)] = (struct wire){
                (int)if_nametoindex(nf_delay_device(port->peer, port->peer_port).text),
                line_for(carrier, port->delay),
                {conditions->police_rate, conditions->police_burst},
            };
        }
    }
}

static bool open_socket(struct carrier *carrier, struct nf_error *error)
{
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL));

    carrier->socket = fd;
    if (fd < 0 || !nf_socket_set(fd, SOL_PACKET, PACKET_VNET_HDR, 1) ||
        !nf_socket_set(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1) ||
        !nf_socket_set(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
        !nf_socket_set(fd, SOL_SOCKET, SO_RXQ_OVFL, 1))
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "delay and police need a packet socket: %s",
                       strerror(errno));
    if (!nf_socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER))
        nf_socket_set(fd, SOL_SOCKET, SO_RCVBUF, BUFFER);
    return true;
}

static bool start_process(struct carrier *carrier, struct nf_error *error)
{
    pid_t pid = nf_child_fork(error);

    if (pid == 0)
        carry(carrier);
    return pid > 0;
}

bool nf_delay_start(const struct nf_lab *lab, struct nf_error *error)
{
    struct carrier carrier = {.socket = -1, .shortest = NF_NEVER};

    find_wires(&carrier, lab);
    bool ok = carrier.lines.count == 0 ||
              (open_socket(&carrier, error) && start_process(&carrier, error));
    nf_close(&carrier.socket);
    nf_arena_free(&carrier.arena);
    return ok;
}
