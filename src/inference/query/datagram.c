#include "inference/query/datagram.h"

#include <inttypes.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PURPOSE "netfold queries"
#define SIPHASH_KEY_SIZE 16
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:"
#define FINGERPRINT_MARK '#' /* No model's name contains this. */

bool nf_query_mac_open(struct nf_query_mac *mac, const struct nf_key *key, struct nf_error *error)
{
    EVP_MAC *siphash = EVP_MAC_fetch(NULL, "SIPHASH", NULL);
    uint8_t secret[NF_SECRET_SIZE];
    size_t size = sizeof(uint64_t);
    OSSL_PARAM settings[] = {OSSL_PARAM_size_t(OSSL_MAC_PARAM_SIZE, &size), OSSL_PARAM_END};

    mac->context = siphash ? EVP_MAC_CTX_new(siphash) : NULL;
    EVP_MAC_free(siphash);
    return nf_key_derive(key, PURPOSE, strlen(PURPOSE), secret, error) &&
           ((mac->context && EVP_MAC_init(mac->context, secret, SIPHASH_KEY_SIZE, settings)) ||
            nf_fail(error, NETFOLD_ERR_SYSTEM,
                    "OpenSSL cannot compute SipHash, which queries need"));
}

void nf_query_mac_close(struct nf_query_mac *mac)
{
    EVP_MAC_CTX_free(mac->context);
    mac->context = NULL;
}

static bool compute_tag(const struct nf_query_mac *mac, const struct nf_query_header *header,
                        const void *payload, size_t length, uint64_t *tag)
{
    return EVP_MAC_init(mac->context, NULL, 0, NULL) &&
           EVP_MAC_update(mac->context, (const uint8_t *)header + sizeof *tag,
                          sizeof *header - sizeof *tag) &&
           EVP_MAC_update(mac->context, payload, length) &&
           EVP_MAC_final(mac->context, (uint8_t *)tag, NULL, sizeof *tag);
}

/* Finds the field of a datagram with which this kind's payload starts, and returns its size. */
static size_t find_prefix(uint8_t kind, size_t *offset)
{
    *offset = kind == NF_QUERY ? offsetof(struct nf_query_datagram, name)
                               : offsetof(struct nf_query_datagram, wanted);
    if (kind == NF_QUERY)
        return NF_MODEL_NAME_SIZE;
    return kind == NF_POLL || kind == NF_MISSING ? sizeof(uint32_t) : 0;
}

bool nf_query_datagram_read(struct nf_query_datagram *datagram, const struct nf_query_mac *mac,
                            const struct nf_packet *packet)
{
    size_t offset = 0;
    size_t prefix = find_prefix(packet->header.kind, &offset);
    uint64_t tag = 0;

    *datagram = (struct nf_query_datagram){0};
    memcpy(&datagram->header, &packet->header, sizeof datagram->header);
    datagram->header.zero = 0; /* The receive path stores the ECN mark here. */
    if (packet->length < prefix || packet->length - prefix > NF_PIECE_SIZE ||
        !compute_tag(mac, &datagram->header, packet->payload, packet->length, &tag) ||
        tag != datagram->header.tag)
        return false;
    memcpy((char *)datagram + offset, packet->payload, prefix);
    datagram->bytes = (const char *)packet->payload + prefix;
    datagram->length = packet->length - (uint32_t)prefix;
    return datagram->name[NF_MODEL_NAME_SIZE - 1] == '\0';
}

void nf_query_datagram_send(const struct nf_query_peer *peer,
                            const struct nf_query_datagram *datagram)
{
    char payload[NF_MODEL_NAME_SIZE + NF_PIECE_SIZE];
    struct nf_query_header header = datagram->header;
    struct nf_header wire_header;
    size_t offset = 0;
    size_t prefix = find_prefix(header.kind, &offset);
    uint32_t length = (uint32_t)prefix + datagram->length;

    header.version = NF_PROTOCOL_VERSION;
    memcpy(payload, (const char *)datagram + offset, prefix);
    if (datagram->length > 0)
        memcpy(payload + prefix, datagram->bytes, datagram->length);
    if (!compute_tag(peer->mac, &header, payload, length, &header.tag))
        return;
    memcpy(&wire_header, &header, sizeof wire_header);
    peer->sink->send(peer->sink, &(struct nf_send){&peer->route, &wire_header, payload, length,
                                                   NF_BURST, false});
}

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
