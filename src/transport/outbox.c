#include "transport/outbox.h"

#include "base/numbers.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#define BATCHES_MAX 192
#define RECENT_SIZE 256 /* a power of two */
#define COPIES_SIZE (256 * NF_KIB)
#define CONTROL_SIZE (CMSG_SPACE(sizeof(uint16_t)) + CMSG_SPACE(sizeof(struct in6_pktinfo)))

/* Packets of one size for one route. Only the last may be shorter. */
struct batch {
    struct nf_route route;
    uint32_t packet_size;
    uint32_t packets;
    uint32_t room; /* packets that may still join */
    uint32_t parts;
    struct nf_header *last_bare; /* the copy of its last packet, if that is a bare header */
    uint32_t merged;             /* bare headers that have joined runs, and are not in `packets` */
    struct batch *next;          /* for the same route */
    bool follows;                /* it is another's `next` */
    union nf_sockaddr name;
    _Alignas(struct cmsghdr) char control[CONTROL_SIZE];
    struct iovec part[2 * NF_BATCH_PACKETS_MAX];
};

struct nf_outbox {
    struct nf_sink sink;
    struct nf_udp *sockets;
    uint64_t refused;
    uint32_t count;
    size_t copied;
    /* By the hash of a route: the last batch made for that hash, if it is below `count`. */
    uint8_t recent[RECENT_SIZE];
    struct mmsghdr messages[BATCHES_MAX];
    struct batch batches[BATCHES_MAX];
    _Alignas(struct nf_header) char copies[COPIES_SIZE];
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

/* The message for a batch, without the request to cut it into packets. */
static struct msghdr describe(struct batch *batch, int family)
{
    const uint8_t *local = batch->route.local;
    struct msghdr message = {
        .msg_name = &batch->name,
        .msg_namelen = nf_address_to_sockaddr(&batch->route.remote, family, &batch->name),
        .msg_iov = batch->part,
        .msg_iovlen = batch->parts,
        .msg_control = batch->control,
    };

    if (memcmp(local, &in6addr_any, sizeof in6addr_any) == 0)
        return message;
    if (family == AF_INET) {
        struct in_pktinfo info = {0};

        memcpy(&info.ipi_spec_dst, local + 12, sizeof info.ipi_spec_dst);
        add_control(&message, SOL_IP, IP_PKTINFO, &info, sizeof info);
    } else {
        struct in6_pktinfo info = {0};

        memcpy(&info.ipi6_addr, local, sizeof info.ipi6_addr);
        add_control(&message, SOL_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
    return message;
}

/* Sends the first `count` messages, which share a socket. */
static void send_messages(struct nf_outbox *outbox, uint32_t socket, uint32_t count)
{
    struct nf_udp *udp = &outbox->sockets[socket];

    for (uint32_t first = 0; first < count;) {
        int sent = sendmmsg(udp->fd, &outbox->messages[first], count - first, 0);

        if (sent > 0) {
            first += (uint32_t)sent;
        } else if (errno != EINTR) {
            const union nf_sockaddr *name = outbox->messages[first++].msg_hdr.msg_name;

            /* EIO: the device cannot checksum batches. The repairs will go one by one. */
            udp->gso &= errno != EIO;
            outbox->refused += NF_CONTAINER(name, struct batch, name)->packets;
        }
    }
}

static struct msghdr message_for(struct batch *batch, int family)
{
    struct msghdr message = describe(batch, family);
    uint16_t segment = (uint16_t)batch->packet_size;

    if (batch->packets > 1)
        add_control(&message, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment);
    return message;
}

static void flush(struct nf_outbox *outbox, bool by_route)
{
    uint32_t socket = 0;
    uint32_t count = 0;

    for (struct batch *head = outbox->batches; head < outbox->batches + outbox->count; head++) {
        if (by_route && head->follows)
            continue;
        if (head->route.socket != socket) {
            send_messages(outbox, socket, count);
            socket = head->route.socket;
            count = 0;
        }
        for (struct batch *batch = head; batch; batch = by_route ? batch->next : NULL)
            outbox->messages[count++].msg_hdr = message_for(batch, outbox->sockets[socket].family);
    }
    send_messages(outbox, socket, count);
    outbox->count = 0;
    outbox->copied = 0;
}

void nf_outbox_flush(struct nf_outbox *outbox)
{
    flush(outbox, false);
}

void nf_outbox_flush_by_route(struct nf_outbox *outbox)
{
    flush(outbox, true);
}

void nf_outbox_make_room(struct nf_outbox *outbox)
{
    if (outbox->copied > COPIES_SIZE / 2 || outbox->count > BATCHES_MAX / 2)
        nf_outbox_flush(outbox);
}

static uint8_t *recent_of(struct nf_outbox *outbox, const struct nf_route *route)
{
    uint32_t host = 0;

    memcpy(&host, route->remote.ip + 12, sizeof host);
    return &outbox->recent[nf_mix((uint64_t)host << 16 | route->remote.port) % RECENT_SIZE];
}

/* The batch that is still open for a route. Routes that share a hash fall back on a search. */
static struct batch *last_batch(struct nf_outbox *outbox, const struct nf_route *route)
{
    uint32_t recent = *recent_of(outbox, route);

    for (uint32_t i = recent < outbox->count ? recent + 1 : 0; i-- > 0;) {
        if (memcmp(&outbox->batches[i].route, route, sizeof *route) == 0)
            return &outbox->batches[i];
    }
    return NULL;
}

/* Returns `batch`, which is the route's last or NULL, if the packet fits in it, or else a new one.
 */
static struct batch *batch_for(struct nf_outbox *outbox, struct batch *batch,
                               const struct nf_send *send, uint32_t size)
{
    /* A bare header is not worth ending a batch of blocks for: it starts one for its like. */
    if (batch && batch->room > 0 && size <= batch->packet_size &&
        (send->length > 0 || size == batch->packet_size))
        return batch;
    if (outbox->count == BATCHES_MAX)
        nf_outbox_flush(outbox);
    *recent_of(outbox, send->route) = (uint8_t)outbox->count;
    struct batch *before = outbox->count > 0 ? batch : NULL;
    batch = &outbox->batches[outbox->count++];
    batch->next = NULL;
    batch->follows = before != NULL;
    if (before)
        before->next = batch;
    batch->route = *send->route;
    batch->packet_size = size;
    batch->packets = batch->parts = batch->merged = 0;
    batch->room = (uint32_t)nf_min(NF_BATCH_BYTES_MAX / size, NF_BATCH_PACKETS_MAX);
    batch->room = (uint32_t)nf_min(batch->room, send->batch);
    if (batch->room == 0 || !outbox->sockets[send->route->socket].gso)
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

static void *copy(struct nf_outbox *outbox, const void *bytes, size_t size)
{
    outbox->copied += size;
    return memcpy(outbox->copies + outbox->copied - size, bytes, size);
}

/* It is aligned, so that it can be made a run where it lies. */
static struct nf_header *copy_bare(struct nf_outbox *outbox, const struct nf_header *header)
{
    outbox->copied =
        nf_divide_up(outbox->copied, _Alignof(struct nf_header)) * _Alignof(struct nf_header);
    return copy(outbox, header, sizeof *header);
}

/* With its framing, a bare header would take 5% of what a block takes of the link. */
static bool join_run(struct batch *batch, const struct nf_send *send)
{
    if (send->length > 0 || !batch || !batch->last_bare ||
        batch->packets + batch->merged >= send->batch ||
        !nf_run_extend(batch->last_bare, send->header))
        return false;
    batch->merged++;
    return true;
}

static void queue(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_outbox *outbox = NF_CONTAINER(sink, struct nf_outbox, sink);
    uint32_t size = NF_HEADER_SIZE + send->length;

    if (outbox->copied + size > COPIES_SIZE)
        nf_outbox_flush(outbox);
    struct batch *batch = last_batch(outbox, send->route);
    if (join_run(batch, send))
        return;
    batch = batch_for(outbox, batch, send, size);
    batch->last_bare = NULL;
    if (send->length == 0) {
        batch->last_bare = copy_bare(outbox, send->header);
        append(batch, batch->last_bare, size);
    } else if (send->lasting && send->payload == send->header + 1) {
        append(batch, send->header, size);
    } else {
        append(batch, copy(outbox, send->header, NF_HEADER_SIZE), NF_HEADER_SIZE);
        append(batch, send->lasting ? send->payload : copy(outbox, send->payload, send->length),
               send->length);
    }
    batch->packets++;
    batch->room = size < batch->packet_size ? 0 : batch->room - 1;
}

struct nf_outbox *nf_outbox_create(struct nf_udp *sockets)
{
    struct nf_outbox *outbox = calloc(1, sizeof *outbox);

    if (outbox) {
        outbox->sink.send = queue;
        outbox->sockets = sockets;
    }
    return outbox;
}

struct nf_sink *nf_outbox_sink(struct nf_outbox *outbox)
{
    return &outbox->sink;
}

uint64_t nf_outbox_refused(const struct nf_outbox *outbox)
{
    return outbox->refused;
}
