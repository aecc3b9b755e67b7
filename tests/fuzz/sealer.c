/* What reaches a sealer from the network. The first byte says whether the job has a key. Each step
 * then seals a packet, delivers the last one as it is or altered, delivers any bytes, or begins a
 * plan. */
#include "fuzz.h"

#include "proto/sealer.h"

#define SENDERS 3
#define RECEIVER 1 /* It is a sender's number too, whose packets are thus reflected. */

struct path {
    struct nf_sink sink;
    struct nf_sealer senders[SENDERS];
    struct nf_sealer receiver;
    uint8_t payload[NF_BLOCK_MAX]; /* Of the last packet. */
    uint32_t length;
    uint8_t datagram[NF_OVERHEAD + NF_BLOCK_MAX];
    size_t size;
    bool may_pass; /* The receiver has not taken that datagram in this plan. */
};

static void capture(struct nf_sink *sink, const struct nf_send *send)
{
    struct path *path = NF_CONTAINER(sink, struct path, sink);

    memcpy(mempcpy(path->datagram, send->header, NF_HEADER_SIZE), send->payload, send->length);
    path->size = NF_HEADER_SIZE + send->length;
    path->may_pass = true;
}

/* The greatest length stands for the largest block. Counters jump, also past a change of key. */
static void seal(struct path *path, struct input *input)
{
    struct nf_sealer *sender = &path->senders[take_byte(input) % SENDERS];
    struct nf_route route = {.participant = take_byte(input) % SENDERS};
    uint8_t length = take_byte(input);
    struct nf_header header;

    take(input, &header, sizeof header);
    header.version = NF_PROTOCOL_VERSION;
    header.lane %= NF_LANES_MAX;
    sender->sent[header.lane].counter += (UINT64_C(1) << take_byte(input) % 36) - 1;
    path->length = length == UINT8_MAX ? NF_BLOCK_MAX : length;
    memset(path->payload, take_byte(input), path->length);
    sender->sink.send(&sender->sink,
                      &(struct nf_send){&route, &header, path->payload, path->length});
}

/* Under a key, only what was sealed may pass, and only once. */
static enum nf_verdict check(void *context, const struct nf_packet *packet,
                             const struct nf_route *from)
{
    struct path *path = context;

    nowhere.send(&nowhere,
                 &(struct nf_send){from, &packet->header, packet->payload, packet->length});
    if (path->receiver.state == NF_SEALER_KEYED &&
        !(path->may_pass && memcmp(&packet->header, path->datagram, NF_HEADER_SIZE) == 0 &&
          packet->length == path->length &&
          memcmp(packet->payload, path->payload, path->length) == 0))
        abort();
    path->may_pass = false;
    return NF_ACCEPTED;
}

/* The datagram is the start of `bytes`, with a byte changed by `mask`. Its memory is no larger. */
static void deliver(struct path *path, const uint8_t *bytes, size_t size, size_t from_end,
                    uint8_t mask)
{
    struct nf_packet packet;

    if (size == 0)
        return;
    uint8_t *datagram = memcpy(malloc(size), bytes, size);

    datagram[size - 1 - from_end % size] ^= mask;
    if (nf_packet_parse(&packet, datagram, size) == NF_ACCEPTED)
        nf_unseal(&path->receiver, &packet, &(struct nf_route){0}, check, path);
    free(datagram);
}

static void take_step(struct path *path, struct input *input)
{
    uint8_t kind = take_byte(input) % 8;
    uint8_t choice = take_byte(input);

    if (kind < 2) {
        seal(path, input);
    } else if (kind < 4) {
        deliver(path, path->datagram, path->size, 0, 0);
    } else if (kind == 4) {
        deliver(path, path->datagram, path->size, choice, take_byte(input));
    } else if (kind == 5) {
        deliver(path, path->datagram, path->size - nf_min(choice, path->size), 0, 0);
    } else if (kind == 6) {
        uint8_t bytes[UINT8_MAX];

        take(input, bytes, choice);
        deliver(path, bytes, choice, 0, 0);
    } else {
        nf_sealer_begin_plan(&path->receiver, choice % SENDERS);
        path->may_pass = true;
    }
}

static void open_sealer(struct path *path, struct nf_sealer *sealer, bool keyed, uint32_t number)
{
    static const uint8_t key[NF_JOB_KEY_SIZE];
    struct nf_error error;

    nf_sealer_init(sealer, &path->sink);
    if (!nf_sealer_open(sealer, keyed ? key : NULL, number, &error))
        abort();
}

static void fuzz_sealer(struct input input)
{
    struct path path = {{capture}};
    bool keyed = take_byte(&input) % 2;

    for (uint32_t i = 0; i < SENDERS; i++)
        open_sealer(&path, &path.senders[i], keyed, i);
    open_sealer(&path, &path.receiver, keyed, RECEIVER);
    while (input.size > 0)
        take_step(&path, &input);
    for (uint32_t i = 0; i < SENDERS; i++)
        nf_sealer_free(&path.senders[i]);
    nf_sealer_free(&path.receiver);
}

const struct target sealer_targets[] = {{"sealer", fuzz_sealer}, {0}};
