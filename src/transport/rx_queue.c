#include "transport/rx_queue.h"

#include "base/numbers.h"
#include "transport/udp_divert.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#define MESSAGES 32
/* Only a few whole GRO batches are read at a time, into the same buffers, so that those stay in the
 * cache. That saves more than the further system calls cost. */
#define BATCHES 2
#define READS_MAX 16
#define BATCH_SIZE 16384 /* A message of at least this size counts as a GRO batch. */
/* The extra line keeps the buffers out of each other's cache sets. */
#define MESSAGE_SIZE (65536 + NF_CACHE_LINE)
#define CONTROL_SIZE 192

struct nf_rx_queue {
    _Alignas(NF_CACHE_LINE) char buffers[MESSAGES][MESSAGE_SIZE];
    struct mmsghdr messages[MESSAGES];
    struct envelope {
        struct iovec part;
        union nf_sockaddr name;
        _Alignas(struct cmsghdr) char control[CONTROL_SIZE];
    } envelopes[MESSAGES];
    bool in_batches; /* The last read returned a GRO batch. */
};

/* What the kernel says about one message. */
struct arrival {
    struct nf_route from;
    size_t segment; /* The size of each of its datagrams but the last. */
    struct nf_ancillary ancillary;
};

static void reset(struct nf_rx_queue *queue, int index)
{
    struct envelope *envelope = &queue->envelopes[index];

    envelope->part = (struct iovec){queue->buffers[index], MESSAGE_SIZE};
    queue->messages[index].msg_hdr = (struct msghdr){
        .msg_name = &envelope->name,
        .msg_namelen = sizeof envelope->name,
        .msg_iov = &envelope->part,
        .msg_iovlen = 1,
        .msg_control = envelope->control,
        .msg_controllen = sizeof envelope->control,
    };
}

struct nf_rx_queue *nf_rx_queue_create(void)
{
    struct nf_rx_queue *queue = aligned_alloc(NF_CACHE_LINE, sizeof *queue);

    if (!queue)
        return NULL;
    queue->in_batches = true;
    for (int i = 0; i < MESSAGES; i++)
        reset(queue, i);
    return queue;
}

static nf_time time_of_stamp(const struct timeval *stamp)
{
    return (nf_time)stamp->tv_sec * NF_SECOND + (nf_time)stamp->tv_usec * NF_MICROSECOND;
}

static void read_control(const struct cmsghdr *control, struct arrival *arrival)
{
    const void *data = CMSG_DATA(control);
    int level = control->cmsg_level;
    int type = control->cmsg_type;

    if (level == SOL_UDP && type == UDP_GRO)
        arrival->segment = (size_t) * (const int *)data;
    else if (level == SOL_IP && type == IP_PKTINFO)
        nf_ip_from_v4(arrival->from.local, ((const struct in_pktinfo *)data)->ipi_spec_dst);
    else if (level == SOL_IPV6 && type == IPV6_PKTINFO)
        memcpy(arrival->from.local, &((const struct in6_pktinfo *)data)->ipi6_addr, 16);
    else if ((level == SOL_IP && type == IP_TOS) || (level == SOL_IPV6 && type == IPV6_TCLASS))
        arrival->ancillary.traffic_class = *(const uint8_t *)data;
    else if (level == SOL_SOCKET && type == SCM_TIMESTAMP)
        arrival->ancillary.stamp = time_of_stamp(data);
}

static void deliver(struct mmsghdr *message, const struct nf_udp_socket *udp, uint32_t index,
                    struct nf_receiver *receiver)
{
    struct msghdr *header = &message->msg_hdr;
    const char *bytes = header->msg_iov->iov_base;
    size_t left = message->msg_len;
    struct arrival arrival = {
        .from = {.remote = nf_address_from_sockaddr(header->msg_name), .handle = index},
    };

    for (struct cmsghdr *at = CMSG_FIRSTHDR(header); at; at = CMSG_NXTHDR(header, at))
        read_control(at, &arrival);
    do {
        size_t size = arrival.segment > 0 ? nf_min(arrival.segment, left) : left;

        if (udp->diverts_to < 0 || !nf_udp_divert(udp, bytes, size, &arrival.from))
            nf_receive_datagram(receiver, bytes, size, arrival.ancillary, &arrival.from);
        bytes += size;
        left -= size;
    } while (left > 0);
}

/* Returns whether the socket may hold more batches. */
static bool read_once(struct nf_rx_queue *queue, const struct nf_udp_socket *udp, uint32_t index,
                      struct nf_receiver *receiver)
{
    int wanted = queue->in_batches ? BATCHES : MESSAGES;
    int count = recvmmsg(udp->fd, queue->messages, (unsigned)wanted, MSG_DONTWAIT, NULL);

    if (count > 0)
        queue->in_batches = false;
    for (int i = 0; i < count; i++) {
        queue->in_batches |= queue->messages[i].msg_len >= BATCH_SIZE;
        deliver(&queue->messages[i], udp, index, receiver);
        reset(queue, i);
    }
    return count == wanted && queue->in_batches;
}

void nf_rx_queue_read(struct nf_rx_queue *queue, const struct nf_udp_socket *udp, uint32_t index,
                      struct nf_receiver *receiver)
{
    for (int reads = 0; reads < READS_MAX && read_once(queue, udp, index, receiver); reads++)
        continue;
}

bool nf_rx_queue_read_one(struct nf_rx_queue *queue, const struct nf_udp_socket *udp,
                          uint32_t index, struct nf_receiver *receiver)
{
    if (recvmmsg(udp->fd, queue->messages, 1, MSG_DONTWAIT, NULL) != 1)
        return false;
    deliver(queue->messages, udp, index, receiver);
    reset(queue, 0);
    return true;
}
