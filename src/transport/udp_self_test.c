#include "transport/udp_self_test.h"

#include "base/numbers.h"
#include "net/socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#define WAIT_MS 50 /* Loopback nearly always delivers before the send returns. */
#define TRIES 3
#define SEGMENT 256
#define SEGMENTS 2
#define GROUP_SIZE 2

/* Gives `address` a free port on loopback, unless it has one. */
static int open_on_loopback(enum nf_socket_use use, struct nf_address *address,
                            struct nf_error *error)
{
    nf_ip_from_v4(address->ip, (struct in_addr){htonl(INADDR_LOOPBACK)});
    return nf_socket_open(use, address, (struct nf_ports){0}, error);
}

static bool send_byte(int fd, const struct nf_address *to, uint8_t byte)
{
    union nf_sockaddr name;
    socklen_t length = nf_address_to_sockaddr(to, AF_INET, &name);

    return sendto(fd, &byte, sizeof byte, 0, &name.any, length) == sizeof byte;
}

/* ---- Batches ---- */

/* It makes the same system call as the transmit queue. Only what arrives counts. */
static void send_batch(int fd, const struct nf_address *to)
{
    char bytes[SEGMENTS * SEGMENT] = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))] = {0};
    struct iovec part = {bytes, sizeof bytes};
    union nf_sockaddr name;
    struct mmsghdr message = {{
        .msg_name = &name,
        .msg_namelen = nf_address_to_sockaddr(to, AF_INET, &name),
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    }};
    struct cmsghdr *segment = (void *)control;

    segment->cmsg_level = SOL_UDP;
    segment->cmsg_type = UDP_SEGMENT;
    segment->cmsg_len = CMSG_LEN(sizeof(uint16_t));
    memcpy(CMSG_DATA(segment), &(uint16_t){SEGMENT}, sizeof(uint16_t));
    sendmmsg(fd, &message, 1, 0);
}

/* A lone byte follows the batch, and shows when to stop waiting for it. */
static bool loses_batch(int fd, const struct nf_address *self)
{
    char bytes[SEGMENTS * SEGMENT];
    unsigned segments = 0;

    send_batch(fd, self);
    if (!send_byte(fd, self, 0))
        return false;
    for (unsigned i = 0; i <= SEGMENTS && poll(&(struct pollfd){fd, POLLIN}, 1, WAIT_MS) > 0; i++) {
        ssize_t size = recv(fd, bytes, sizeof bytes, 0);

        if (size == 1)
            return segments < SEGMENTS;
        segments += size == SEGMENT;
    }
    return false;
}

static bool try_batches(void)
{
    struct nf_address self = {0};
    struct nf_error ignored;
    int fd = open_on_loopback(NF_UDP, &self, &ignored);
    unsigned lost = 0;

    while (fd >= 0 && lost < TRIES && loses_batch(fd, &self))
        lost++;
    nf_close(&fd);
    return lost < TRIES;
}

/* Threads that come together each try it, which does no harm. */
bool nf_udp_batches_work(void)
{
    static atomic_bool tried;
    static atomic_bool work;

    if (!tried) {
        work = try_batches();
        tried = true;
    }
    return work;
}

/* ---- Steering ---- */

/* A shared socket that asked for any port might be given that of another process's group. */
static bool find_free_port(struct nf_address *address)
{
    struct nf_error ignored;
    int fd = open_on_loopback(NF_UDP, address, &ignored);
    bool found = fd >= 0;

    nf_close(&fd);
    return found;
}

/* The filter sends a datagram to the socket that its first byte names. */
static bool open_group(struct pollfd *group, struct nf_address *address, struct nf_error *why)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_fprog program = {NF_LENGTH(code), code};

    for (unsigned i = 0; i < GROUP_SIZE; i++) {
        group[i] = (struct pollfd){open_on_loopback(NF_UDP_SHARED, address, why), POLLIN};
        if (group[i].fd < 0)
            return nf_fail(why, why->status, "sockets cannot share a port: %s", why->message);
    }
    return setsockopt(group->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ==
               0 ||
           nf_fail(why, NETFOLD_ERR_SYSTEM, "the kernel refuses the reuseport filter: %s",
                   strerror(errno));
}

/* The datagrams have one source, so without the filter they would all reach one socket. */
static bool reaches_each(struct pollfd *group, const struct nf_address *address,
                         struct nf_error *why)
{
    for (uint8_t i = 0; i < GROUP_SIZE; i++) {
        uint8_t byte = 0;

        if (!send_byte(group->fd, address, i) || poll(group, GROUP_SIZE, WAIT_MS) <= 0)
            return true;
        if (recv(group[i].fd, &byte, sizeof byte, 0) != sizeof byte)
            return nf_fail(why, NETFOLD_ERR_SYSTEM,
                           "the kernel accepts the reuseport filter, and then ignores it");
    }
    return true;
}

bool nf_udp_steering_works(struct nf_error *why)
{
    struct pollfd group[GROUP_SIZE] = {{.fd = -1}, {.fd = -1}};
    struct nf_address address = {0};
    bool works = !find_free_port(&address) ||
                 (open_group(group, &address, why) && reaches_each(group, &address, why));

    for (unsigned i = 0; i < GROUP_SIZE; i++)
        nf_close(&group[i].fd);
    return works;
}
