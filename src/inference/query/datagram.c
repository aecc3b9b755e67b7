#include "inference/query/datagram.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PURPOSE "netfold queries"
#define KEY_ID_PURPOSE "netfold query key id"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:"
#define FINGERPRINT_MARK '#' /* No model's name contains this. */

struct trailer {
    uint64_t counter; /* This and `extra` are the nonce. */
    uint32_t extra;
    uint32_t key_id;
    uint8_t tag[NF_AEAD_TAG_SIZE];
};

_Static_assert(40 + 8 + NF_HEADER_SIZE + NF_QUERY_PAYLOAD_MAX + sizeof(struct trailer) == 1280,
               "the largest datagram fills IPv6's minimum MTU");

/* ---- The cipher ---- */

/* Each query has a key of its own, but a replayed one may be answered by several nodes, or before
 * and after a restart. So each cipher counts its nonces from a random one of the 2^96. */
bool nf_query_cipher_open(struct nf_query_cipher *cipher, const struct nf_key *key,
                          struct nf_error *error)
{
    uint8_t digest[NF_SECRET_SIZE];

    if (!nf_key_derive(key, KEY_ID_PURPOSE, strlen(KEY_ID_PURPOSE), digest, error) ||
        !nf_key_derive(key, PURPOSE, strlen(PURPOSE), cipher->secret, error) ||
        !nf_random_bytes(&cipher->nonce, sizeof cipher->nonce, error))
        return false;
    memcpy(&cipher->key_id, digest, sizeof cipher->key_id);
    cipher->aead = nf_aead_create(error);
    return cipher->aead != NULL;
}

void nf_query_cipher_close(struct nf_query_cipher *cipher)
{
    nf_aead_destroy(cipher->aead);
    explicit_bzero(cipher, sizeof *cipher);
}

static bool use_key_of(struct nf_query_cipher *cipher, nf_uint128 id)
{
    if (!cipher->keyed || cipher->id != id) {
        cipher->keyed = nf_aead_derive_key(cipher->aead, cipher->secret, &id, sizeof id);
        cipher->id = id;
    }
    return cipher->keyed;
}

/* Encrypts the payload in place, and puts the trailer after it. */
static bool seal(struct nf_query_cipher *cipher, const struct nf_query_header *header,
                 uint8_t *payload, size_t size)
{
    struct trailer trailer = {++cipher->nonce.counter, cipher->nonce.extra, cipher->key_id};
    struct nf_aead_message message = {cipher->nonce, header,  sizeof *header,
                                      payload,       payload, size};
    bool ok = use_key_of(cipher, header->id) && nf_aead_seal(cipher->aead, &message, trailer.tag);

    memcpy(payload + size, &trailer, sizeof trailer);
    return ok;
}

static bool unseal(struct nf_query_cipher *cipher, const struct nf_query_header *header,
                   const uint8_t *payload, size_t size)
{
    struct trailer trailer;

    memcpy(&trailer, payload + size, sizeof trailer);
    struct nf_aead_message message = {
        {trailer.counter, trailer.extra}, header, sizeof *header, payload, cipher->plaintext, size};
    return trailer.key_id == cipher->key_id && use_key_of(cipher, header->id) &&
           nf_aead_open(cipher->aead, &message, trailer.tag);
}

/* ---- Datagrams ---- */

/* Finds the field of a datagram that follows the cookie in this kind's payload, and returns its
 * size. */
static size_t find_prefix(uint8_t kind, size_t *offset)
{
    *offset = kind == NF_QUERY ? offsetof(struct nf_query_datagram, name)
                               : offsetof(struct nf_query_datagram, wanted);
    if (kind == NF_QUERY)
        return NF_MODEL_NAME_SIZE;
    return kind == NF_POLL || kind == NF_MISSING ? sizeof(uint32_t) : 0;
}

uint32_t nf_query_datagram_size(uint8_t kind, uint32_t length)
{
    size_t offset = 0;

    return (uint32_t)(NF_HEADER_SIZE + sizeof(uint64_t) + find_prefix(kind, &offset) + length +
                      sizeof(struct trailer));
}

bool nf_query_datagram_read(struct nf_query_datagram *datagram, struct nf_query_cipher *cipher,
                            const struct nf_packet *packet)
{
    size_t offset = 0;
    size_t prefix = find_prefix(packet->header.kind, &offset);
    uint32_t least = nf_query_datagram_size(packet->header.kind, 0) - NF_HEADER_SIZE;
    const uint8_t *rest = cipher->plaintext + sizeof datagram->cookie;

    *datagram = (struct nf_query_datagram){0};
    memcpy(&datagram->header, &packet->header, sizeof datagram->header);
    datagram->header.flags &= (uint8_t)~NF_CONGESTED; /* The receive path adds that. */
    if (packet->length < least || packet->length - least > NF_PIECE_SIZE ||
        !unseal(cipher, &datagram->header, packet->payload,
                packet->length - sizeof(struct trailer)))
        return false;
    memcpy(&datagram->cookie, cipher->plaintext, sizeof datagram->cookie);
    memcpy((char *)datagram + offset, rest, prefix);
    datagram->bytes = rest + prefix;
    datagram->length = packet->length - least;
    return datagram->name[NF_MODEL_NAME_SIZE - 1] == '\0';
}

/* Returns the payload's size. Without a cookie, a query earns its answer by its own size, so its
 * last piece is padded. */
static size_t write_payload(uint8_t *payload, const struct nf_query_datagram *datagram,
                            uint64_t cookie)
{
    bool padded = datagram->header.kind == NF_QUERY && cookie == 0;
    size_t length = padded ? NF_PIECE_SIZE : datagram->length;
    size_t offset = 0;
    size_t prefix = find_prefix(datagram->header.kind, &offset);
    uint8_t *bytes = payload + sizeof cookie + prefix;

    memcpy(payload, &cookie, sizeof cookie);
    memcpy(payload + sizeof cookie, (const char *)datagram + offset, prefix);
    if (datagram->length > 0)
        memcpy(bytes, datagram->bytes, datagram->length);
    memset(bytes + datagram->length, 0, length - datagram->length);
    return sizeof cookie + prefix + length;
}

void nf_query_datagram_send(const struct nf_query_peer *peer,
                            const struct nf_query_datagram *datagram)
{
    uint8_t payload[NF_QUERY_PAYLOAD_MAX + sizeof(struct trailer)];
    size_t size = write_payload(payload, datagram, peer->cookie);
    struct nf_query_header header = datagram->header;
    struct nf_header wire_header;
    struct nf_send send = {&peer->route, &wire_header, payload,
                           (uint32_t)(size + sizeof(struct trailer))};

    header.flags |= peer->flags;
    send.batch = header.flags & NF_QUERY_UNBATCHED ? 1 : NF_BURST;
    header.version = NF_PROTOCOL_VERSION;
    memcpy(&wire_header, &header, sizeof wire_header);
    if (seal(peer->cipher, &header, payload, size))
        peer->sink->send(peer->sink, &send);
}

/* ---- Names ---- */

bool nf_model_name_check(const char *name, struct nf_error *error)
{
    size_t length = strlen(name);

    return (length > 0 && length < NF_MODEL_NAME_SIZE && strspn(name, NAME_LETTERS) == length) ||
           nf_fail(
               error, NETFOLD_ERR_INVALID,
               "'%.70s' is no model's name, which has 1 to %d letters, digits or any of . _ - / :",
               name, NF_MODEL_NAME_SIZE - 1);
}

void nf_fingerprint_write(char name[NF_MODEL_NAME_SIZE], uint64_t fingerprint)
{
    memset(name, 0, NF_MODEL_NAME_SIZE);
    snprintf(name, NF_MODEL_NAME_SIZE, "%c%016" PRIx64, FINGERPRINT_MARK, fingerprint);
}

uint64_t nf_fingerprint_read(const char *name)
{
    return name[0] == FINGERPRINT_MARK ? strtoull(name + 1, NULL, 16) : 0;
}
