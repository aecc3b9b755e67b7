#include "proto/sealer.h"

#include "crypto/crc32c.h"
#include "proto/replay_window.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof((struct nf_trailer *)0)->tag == NF_AEAD_TAG_SIZE, "the tag is whole");

/* With the job's key, it gives a stream's key. */
struct label {
    uint64_t stream; /* The sender times 256, plus the lane. */
    uint64_t phase;
};

struct nf_received_stream {
    uint64_t stream;
    struct nf_received_stream *next;
    struct nf_stream_key key;
    struct nf_replay_window window;
};

static struct label label_of(const struct nf_header *header, const struct nf_trailer *trailer)
{
    return (struct label){(uint64_t)trailer->sender << 8 | header->lane,
                          trailer->counter >> NF_PHASE_SHIFT};
}

/* Makes the cipher if need be. If this fails, there is none. */
static bool derive(const struct nf_sealer *sealer, struct nf_aead **aead, struct label label)
{
    struct nf_error ignored;

    *aead = *aead ? *aead : nf_aead_create(&ignored);
    if (*aead && nf_aead_derive_key(*aead, sealer->job_key, &label, sizeof label))
        return true;
    nf_aead_destroy(*aead);
    *aead = NULL;
    return false;
}

/* ---- Sending. Both write behind the header, and return the size of the trailer, or 0. ---- */

static uint32_t add_checksum(char *datagram, const struct nf_send *send)
{
    char *body = datagram + NF_HEADER_SIZE;
    uint32_t checksum =
        nf_crc32c_copy(nf_crc32c(send->header, NF_HEADER_SIZE), body, send->payload, send->length);

    memcpy(body + send->length, &checksum, sizeof checksum);
    return sizeof checksum;
}

static uint32_t encrypt(struct nf_sealer *sealer, char *datagram, const struct nf_send *send)
{
    char *body = datagram + NF_HEADER_SIZE;
    struct nf_sent_stream *stream = &sealer->sent[send->header->lane];
    struct nf_trailer trailer = {stream->counter++, sealer->sender & NF_SENDER_MAX,
                                 send->route->participant};
    struct label label = label_of(send->header, &trailer);
    struct nf_aead_message message = {{trailer.counter, trailer.recipient},
                                      send->header,
                                      NF_HEADER_SIZE,
                                      send->payload,
                                      body,
                                      send->length};

    if (!(stream->key.aead && stream->key.phase == label.phase) &&
        !derive(sealer, &stream->key.aead, label))
        return 0;
    stream->key.phase = label.phase;
    if (!nf_aead_seal(stream->key.aead, &message, trailer.tag))
        return 0;
    memcpy(body + send->length, &trailer, sizeof trailer);
    return sizeof trailer;
}

static void seal(struct nf_sealer *sealer, const struct nf_send *send)
{
    struct nf_sink *network = sealer->network;
    char *datagram = network->reserve
                         ? network->reserve(network, send->route, NF_OVERHEAD + send->length)
                         : NULL;

    sealer->datagram = datagram = datagram ? datagram : sealer->buffer;
    sealer->transport = send->route->transport;
    memcpy(datagram, send->header, NF_HEADER_SIZE);
    uint32_t trailer = sealer->state == NF_SEALER_KEYED   ? encrypt(sealer, datagram, send)
                       : sealer->state == NF_SEALER_CLEAR ? add_checksum(datagram, send)
                                                          : 0;

    sealer->length = trailer > 0 ? send->length + trailer : 0;
}

static void avoid_faults(const struct nf_sealer *sealer, struct nf_send *send)
{
    send->ect = !(sealer->path_faults & NF_PATH_BREAKS_ECN);
    if (sealer->path_faults & NF_PATH_DROPS_BATCHES)
        send->batch = 1;
}

/* A packet that cannot be sealed is lost. */
static void send_sealed(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_sealer *sealer = NF_CONTAINER(sink, struct nf_sealer, sink);

    if (!nf_route_crosses_network(send->route)) {
        sealer->network->send(sealer->network, send);
        return;
    }
    bool repeats = send->repeats && sealer->transport == send->route->transport;

    if (!repeats)
        seal(sealer, send);
    struct nf_send sealed = {
        .route = send->route,
        .header = (const void *)sealer->datagram,
        .payload = sealer->datagram + NF_HEADER_SIZE,
        .length = sealer->length,
        .batch = send->batch,
        .repeats = repeats,
        .ect = send->ect,
    };
    /* Hellos and echoes go as they ask to, since they are what finds the faults. */
    if (!nf_is_hello_or_echo(send->header))
        avoid_faults(sealer, &sealed);
    if (sealed.length > 0)
        sealer->network->send(sealer->network, &sealed);
}

/* ---- Receiving ---- */

/* The header as it was sent, without the mark that ECN may have added to the packet's copy. */
static const char *datagram_of(const struct nf_packet *packet)
{
    return (const char *)packet->payload - NF_HEADER_SIZE;
}

static enum nf_verdict remove_checksum(struct nf_packet *packet)
{
    uint32_t checksum = 0;

    if (packet->length < sizeof checksum)
        return NF_SHORT;
    packet->length -= (uint32_t)sizeof checksum;
    memcpy(&checksum, (const char *)packet->payload + packet->length, sizeof checksum);
    return checksum == nf_crc32c(datagram_of(packet), NF_HEADER_SIZE + packet->length) ? NF_ACCEPTED
                                                                                       : NF_DAMAGED;
}

static struct nf_received_stream **link_of(struct nf_sealer *sealer, uint64_t stream)
{
    struct nf_received_stream **link = &sealer->received[nf_mix(stream) % NF_STREAM_BUCKETS];

    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    return link;
}

static bool add_stream(struct nf_sealer *sealer, struct nf_received_stream **link, uint64_t stream)
{
    *link = sealer->received_count < sealer->received_max ? calloc(1, sizeof **link) : NULL;
    if (!*link)
        return false;
    (*link)->stream = stream;
    sealer->received_count++;
    return true;
}

static void adopt_spare(struct nf_sealer *sealer, struct nf_stream_key *key, uint64_t phase)
{
    struct nf_aead *earlier = key->aead;

    *key = (struct nf_stream_key){sealer->spare, phase};
    sealer->spare = earlier;
}

/* Only an authentic packet changes what the sealer remembers. */
static enum nf_verdict authenticate(struct nf_sealer *sealer, const struct nf_header *header,
                                    const struct nf_trailer *trailer,
                                    const struct nf_aead_message *message)
{
    struct label label = label_of(header, trailer);
    struct nf_received_stream **link = link_of(sealer, label.stream);
    bool has_key = *link && (*link)->key.phase == label.phase;

    if (*link && !nf_replay_is_new(&(*link)->window, trailer->counter))
        return NF_DUPLICATE;
    if (!has_key && !derive(sealer, &sealer->spare, label))
        return NF_STALE;
    if (!nf_aead_open(has_key ? (*link)->key.aead : sealer->spare, message, trailer->tag))
        return NF_DAMAGED;
    /* Path validation must go on in a full table, since only a new plan empties that. */
    if (!*link && !add_stream(sealer, link, label.stream))
        return nf_is_hello_or_echo(header) ? NF_ACCEPTED : NF_STALE;
    if (!has_key && label.phase >= (*link)->key.phase)
        adopt_spare(sealer, &(*link)->key, label.phase);
    nf_replay_note(&(*link)->window, trailer->counter);
    return NF_ACCEPTED;
}

/* A contribution that was diverted to another node of its tree would pass for that node's child. A
 * result needs no recipient, because it is the same on every edge, or says that it is bare. */
static bool is_misdirected(const struct nf_sealer *sealer, const struct nf_header *header,
                           const struct nf_trailer *trailer)
{
    return trailer->sender == sealer->sender ||
           (nf_goes_up(header) && trailer->recipient != sealer->participant);
}

static enum nf_verdict decrypt(struct nf_sealer *sealer, struct nf_packet *packet, void *plain)
{
    struct nf_trailer trailer;

    if (packet->length < sizeof trailer)
        return NF_SHORT;
    packet->length -= (uint32_t)sizeof trailer;
    memcpy(&trailer, (const char *)packet->payload + packet->length, sizeof trailer);
    if (is_misdirected(sealer, &packet->header, &trailer))
        return NF_STALE;
    struct nf_aead_message message = {{trailer.counter, trailer.recipient},
                                      datagram_of(packet),
                                      NF_HEADER_SIZE,
                                      packet->payload,
                                      plain,
                                      packet->length};

    packet->payload = plain;
    return authenticate(sealer, &packet->header, &trailer, &message);
}

enum nf_verdict nf_unseal(struct nf_sealer *sealer, const struct nf_packet *packet,
                          const struct nf_route *from, nf_deliver_fn deliver, void *context)
{
    _Alignas(NF_CACHE_LINE) char buffer[NF_BLOCK_MAX];
    /* A copy of the whole would load across the fields that were just stored. Such a load must wait
     * until the last packet's fold has been written to the cache. */
    struct nf_packet plain = {packet->header, packet->payload, packet->length,
                              packet->traffic_class, packet->arrival};
    enum nf_verdict verdict = NF_STALE;

    if (!nf_route_crosses_network(from))
        verdict = NF_ACCEPTED;
    else if (sealer->state == NF_SEALER_KEYED)
        verdict = decrypt(sealer, &plain, buffer);
    else if (sealer->state == NF_SEALER_CLEAR)
        verdict = remove_checksum(&plain);
    if (verdict != NF_ACCEPTED)
        return verdict;
    /* A path that marks every packet would keep the window at its smallest. */
    if (sealer->path_faults & NF_PATH_BREAKS_ECN)
        plain.header.flags &= (uint8_t)~NF_CONGESTED;
    return nf_packet_is_sound(&plain) ? deliver(context, &plain, from) : NF_MALFORMED;
}

/* ---- Its life ---- */

void nf_sealer_init(struct nf_sealer *sealer, struct nf_sink *network)
{
    *sealer = (struct nf_sealer){{send_sealed}, network, .received_max = NF_STREAMS_MAX};
}

bool nf_sealer_open(struct nf_sealer *sealer, const uint8_t *job_key, uint64_t sender,
                    struct nf_error *error)
{
    if (job_key && !(sealer->spare = nf_aead_create(error)))
        return false;
    if (job_key)
        memcpy(sealer->job_key, job_key, sizeof sealer->job_key);
    sealer->sender = sender;
    sealer->state = job_key ? NF_SEALER_KEYED : NF_SEALER_CLEAR;
    return true;
}

static void forget_streams(struct nf_sealer *sealer)
{
    for (uint32_t bucket = 0; bucket < NF_STREAM_BUCKETS; bucket++) {
        for (struct nf_received_stream *stream; (stream = sealer->received[bucket]); free(stream)) {
            sealer->received[bucket] = stream->next;
            nf_aead_destroy(stream->key.aead);
        }
    }
    sealer->received_count = 0;
}

void nf_sealer_begin_plan(struct nf_sealer *sealer, uint32_t participant)
{
    forget_streams(sealer);
    sealer->received_max = NF_STREAMS_MAX;
    sealer->participant = participant;
}

void nf_sealer_free(struct nf_sealer *sealer)
{
    forget_streams(sealer);
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++)
        nf_aead_destroy(sealer->sent[lane].key.aead);
    nf_aead_destroy(sealer->spare);
    explicit_bzero(sealer, offsetof(struct nf_sealer, buffer));
}
