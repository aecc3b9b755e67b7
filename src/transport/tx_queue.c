#include "transport/tx_queue.h"

#include "base/numbers.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#define BATCHES_MAX 192
#define RECENT_SIZE 256 /* A power of two. */
#define COPIES_SIZE (512 * NF_KIB)
/* Whole batches leave once there are so many bytes for each route. Their receivers can then begin,
 * and the next batches reuse the memory while it is still in the cache. */
#define ENOUGH_FOR_ROUTE (48 * NF_KIB)
#define ENOUGH_MAX (COPIES_SIZE * 3 / 4)
#define CONTROL_SIZE                                          \
    (CMSG_SPACE(sizeof(uint16_t)) + CMSG_SPACE(sizeof(int)) + \
     CMSG_SPACE(sizeof(struct in6_pktinfo)))

/* Packets of one size for one route. Only the last may be shorter. */
struct batch {
    struct nf_route route;
    uint32_t packet_size;
    uint32_t packets;
    uint32_t room; /* How many more packets may join. */
    uint32_t parts;
    struct batch *next; /* The next batch for the same route. */
    bool follows;       /* This is some other batch's `next`. */
    bool ect;
    union nf_sockaddr name;
    _Alignas(struct cmsghdr) char control[CONTROL_SIZE];
    struct iovec part[NF_BATCH_PACKETS_MAX];
};

struct nf_tx_queue {
    struct nf_sink sink;
    struct nf_udp_socket *sockets;
    bool by_route;
    uint64_t refused;
    uint32_t count;
    uint32_t routes; /* Those that have a batch. */
    size_t copied;
    const char *last_copy; /* The last packet, until its room is used again. */
    /* For each hash of a route, the index of its latest batch. It is valid if below `count`. */
    uint8_t recent[RECENT_SIZE];
    struct mmsghdr messages[BATCHES_MAX];
    struct batch batches[BATCHES_MAX];
    char copies[COPIES_SIZE];
};

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
    struct cmsghdr *control = (void *)((char *)message->msg_control + message->msg_controllen);

    memset(control, 0, CMSG_SPACE(size));
    control->cmsg_level = level;
    control->cmsg_type = type;
    control->cmsg_len = CMSG_LEN(size);
    memcpy(CMSG_DATA(control), data, size);
    message->msg_controllen += CMSG_SPACE(size);
}

static void add_source(struct msghdr *message, const uint8_t *local, int family)
{
    if (family == AF_INET) {
        struct in_pktinfo info = {0};

        memcpy(&info.ipi_spec_dst, local + NF_V4_OFFSET, sizeof info.ipi_spec_dst);
        add_control(message, SOL_IP, IP_PKTINFO, &info, sizeof info);
    } else {
        struct in6_pktinfo info = {0};

        memcpy(&info.ipi6_addr, local, sizeof info.ipi6_addr);
        add_control(message, SOL_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
}

/* The option follows the peer's family, whatever the socket's is. */
static void add_traffic_class(struct msghdr *message, const struct nf_address *remote, int value)
{
    if (nf_address_is_v4(remote))
        add_control(message, SOL_IP, IP_TOS, &value, sizeof value);
    else
        add_control(message, SOL_IPV6, IPV6_TCLASS, &value, sizeof value);
}

/* The message for a batch, without the request to cut it into packets. */
static struct msghdr describe(struct batch *batch, const struct nf_udp_socket *udp)
{
    const struct nf_route *route = &batch->route;
    struct msghdr message = {
        .msg_name = &batch->name,
        .msg_namelen = nf_address_to_sockaddr(&route->remote, udp->family, &batch->name),
        .msg_iov = batch->part,
        .msg_iovlen = batch->parts,
        .msg_control = batch->control,
    };

    if (memcmp(route->local, &in6addr_any, sizeof in6addr_any) != 0)
        add_source(&message, route->local, udp->family);
    if (batch->ect)
        add_traffic_class(&message, &route->remote, nf_traffic_class(udp->dscp, true));
    return message;
}

/* Returns how many of the batch's packets the kernel took. Each part holds whole packets. */
static uint32_t send_singly(struct batch *batch, const struct nf_udp_socket *udp)
{
    struct msghdr message = describe(batch, udp);
    struct iovec packet;
    uint32_t sent = 0;

    message.msg_iov = &packet;
    message.msg_iovlen = 1;
    for (const struct iovec *part = batch->part; part < batch->part + batch->parts; part++) {
        for (size_t at = 0; at < part->iov_len; at += packet.iov_len, sent++) {
            packet = (struct iovec){(char *)part->iov_base + at,
                                    nf_min(batch->packet_size, part->iov_len - at)};
            if (sendmsg(udp->fd, &message, 0) < 0)
                return sent;
        }
    }
    return sent;
}

/* A device that cannot checksum a batch gives EIO, and other kernels and drivers give the rest. But
 * those have other causes too, such as an MTU that has fallen. */
static bool may_be_about_batching(int failure)
{
    return failure == EIO || failure == EINVAL || failure == EMSGSIZE || failure == EOPNOTSUPP ||
           failure == ENOPROTOOPT;
}

/* The socket gives up batches if the same packets pass one by one. */
static void take_refusal(struct nf_tx_queue *queue, struct batch *batch, int failure)
{
    struct nf_udp_socket *udp = &queue->sockets[batch->route.handle];
    uint32_t sent =
        batch->packets > 1 && may_be_about_batching(failure) ? send_singly(batch, udp) : 0;

    udp->gso &= sent == 0;
    queue->refused += batch->packets - sent;
}

/* Sends the first `count` messages, which share a socket. */
static void send_messages(struct nf_tx_queue *queue, uint32_t socket, uint32_t count)
{
    for (uint32_t first = 0; first < count;) {
        int sent = sendmmsg(queue->sockets[socket].fd, &queue->messages[first], count - first, 0);

        if (sent > 0) {
            first += (uint32_t)sent;
        } else if (errno != EINTR) {
            union nf_sockaddr *name = queue->messages[first++].msg_hdr.msg_name;

            take_refusal(queue, NF_CONTAINER(name, struct batch, name), errno);
        }
    }
}

static struct msghdr message_for(struct batch *batch, const struct nf_udp_socket *udp)
{
    struct msghdr message = describe(batch, udp);
    uint16_t segment = (uint16_t)batch->packet_size;

    if (batch->packets > 1)
        add_control(&message, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment);
    return message;
}

static void send_batches(struct nf_tx_queue *queue)
{
    uint32_t socket = 0;
    uint32_t count = 0;

    for (struct batch *head = queue->batches; head < queue->batches + queue->count; head++) {
        if (queue->by_route && head->follows)
            continue;
        if (head->route.handle != socket) {
            send_messages(queue, socket, count);
            socket = head->route.handle;
            count = 0;
        }
        for (struct batch *batch = head; batch; batch = queue->by_route ? batch->next : NULL)
            queue->messages[count++].msg_hdr = message_for(batch, &queue->sockets[socket]);
    }
    send_messages(queue, socket, count);
    queue->count = queue->routes = 0;
}

void nf_tx_queue_flush(struct nf_tx_queue *queue)
{
    send_batches(queue);
    queue->copied = 0;
    queue->last_copy = NULL;
}

void nf_tx_queue_group_by_route(struct nf_tx_queue *queue)
{
    queue->by_route = true;
}

static bool holds_enough(const struct nf_tx_queue *queue)
{
    return queue->copied >= nf_min(queue->routes * ENOUGH_FOR_ROUTE, ENOUGH_MAX) &&
           queue->count > 0 && queue->batches[queue->count - 1].room == 0;
}

void nf_tx_queue_make_room(struct nf_tx_queue *queue)
{
    if (holds_enough(queue) || queue->copied > COPIES_SIZE / 2 || queue->count > BATCHES_MAX / 2)
        nf_tx_queue_flush(queue);
}

static uint8_t *recent_of(struct nf_tx_queue *queue, const struct nf_route *route)
{
    uint32_t host = 0;

    memcpy(&host, route->remote.ip + 12, sizeof host);
    return &queue->recent[nf_mix((uint64_t)host << 16 | route->remote.port) % RECENT_SIZE];
}

/* The batch that is still open for a route. Routes that share a hash fall back on a search. */
static struct batch *last_batch(struct nf_tx_queue *queue, const struct nf_route *route)
{
    uint32_t recent = *recent_of(queue, route);

    for (uint32_t i = recent < queue->count ? recent + 1 : 0; i-- > 0;) {
        if (memcmp(&queue->batches[i].route, route, sizeof *route) == 0)
            return &queue->batches[i];
    }
    return NULL;
}

/* `batch` is the route's last, or NULL. Returns it if the packet fits, and otherwise a new one. */
static struct batch *batch_for(struct nf_tx_queue *queue, struct batch *batch,
                               const struct nf_send *send, uint32_t size)
{
    /* A shorter packet closes a batch. A bare header is not worth that, and starts its own. */
    if (batch && batch->room > 0 && size <= batch->packet_size && send->ect == batch->ect &&
        (send->length > NF_TRAILER_MAX || size == batch->packet_size))
        return batch;
    if (queue->count == BATCHES_MAX)
        send_batches(queue);
    *recent_of(queue, send->route) = (uint8_t)queue->count;
    struct batch *before = queue->count > 0 ? batch : NULL;
    batch = &queue->batches[queue->count++];
    batch->next = NULL;
    batch->follows = before != NULL;
    queue->routes += !before;
    if (before)
        before->next = batch;
    batch->route = *send->route;
    batch->ect = send->ect;
    batch->packet_size = size;
    batch->packets = batch->parts = 0;
    batch->room = (uint32_t)nf_min(NF_BATCH_BYTES_MAX / size, NF_BATCH_PACKETS_MAX);
    batch->room = (uint32_t)nf_min(batch->room, send->batch);
    if (batch->room == 0 || !queue->sockets[send->route->handle].gso)
        batch->room = 1;
    return batch;
}

static void append(struct batch *batch, const void *bytes, size_t size)
{
    struct iovec *last = batch->parts > 0 ? &batch->part[batch->parts - 1] : NULL;

    if (last && (const char *)last->iov_base + last->iov_len == bytes)
        last->iov_len += size;
    else
        batch->part[batch->parts++] = (struct iovec){(void *)bytes, size};
}

void *nf_tx_queue_reserve(struct nf_tx_queue *queue, uint32_t size)
{
    if (queue->copied + size > COPIES_SIZE || holds_enough(queue))
        nf_tx_queue_flush(queue);
    return queue->copies + queue->copied;
}

static void store(struct nf_tx_queue *queue, const struct nf_send *send, uint32_t size)
{
    char *place = queue->copies + queue->copied;

    if ((const void *)send->header != place) {
        place = nf_tx_queue_reserve(queue, size);
        memcpy(place, send->header, NF_HEADER_SIZE);
        if (send->length > 0)
            memcpy(place + NF_HEADER_SIZE, send->payload, send->length);
    }
    queue->last_copy = place;
    queue->copied += size;
}

void nf_tx_queue_add(struct nf_tx_queue *queue, const struct nf_send *send)
{
    uint32_t size = NF_HEADER_SIZE + send->length;

    if (!send->repeats || !queue->last_copy)
        store(queue, send, size);
    struct batch *batch = batch_for(queue, last_batch(queue, send->route), send, size);
    append(batch, queue->last_copy, size);
    batch->packets++;
    batch->room = size < batch->packet_size ? 0 : batch->room - 1;
}

static void add_from_sink(struct nf_sink *sink, const struct nf_send *send)
{
    nf_tx_queue_add(NF_CONTAINER(sink, struct nf_tx_queue, sink), send);
}

struct nf_tx_queue *nf_tx_queue_create(struct nf_udp_socket *sockets)
{
    struct nf_tx_queue *queue = calloc(1, sizeof *queue);

    if (queue) {
        queue->sink.send = add_from_sink;
        queue->sockets = sockets;
    }
    return queue;
}

struct nf_sink *nf_tx_queue_sink(struct nf_tx_queue *queue)
{
    return &queue->sink;
}

uint64_t nf_tx_queue_refused(const struct nf_tx_queue *queue)
{
    return queue->refused;
}
