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
#define FINGERPRINT_MARK '#' /* no name has it */

bool nf_seal_open(struct nf_seal *seal, const struct nf_key *key, struct nf_error *error)
{
    EVP_MAC *siphash = EVP_MAC_fetch(NULL, "SIPHASH", NULL);
    uint8_t secret[NF_SECRET_SIZE];
    size_t size = sizeof(uint64_t);
    OSSL_PARAM settings[] = {OSSL_PARAM_size_t(OSSL_MAC_PARAM_SIZE, &size), OSSL_PARAM_END};

    seal->mac = siphash ? EVP_MAC_CTX_new(siphash) : NULL;
    EVP_MAC_free(siphash);
    return nf_key_derive(key, PURPOSE, strlen(PURPOSE), secret, error) &&
           ((seal->mac && EVP_MAC_init(seal->mac, secret, SIPHASH_KEY_SIZE, settings)) ||
            nf_fail(error, NETFOLD_ERR_SYSTEM,
                    "OpenSSL cannot compute SipHash, which queries need"));
}

void nf_seal_close(struct nf_seal *seal)
{
    EVP_MAC_CTX_free(seal->mac);
    seal->mac = NULL;
}

static bool compute_tag(const struct nf_seal *seal, const struct nf_label *label,
                        const void *payload, size_t length, uint64_t *tag)
{
    return EVP_MAC_init(seal->mac, NULL, 0, NULL) &&
           EVP_MAC_update(seal->mac, (const uint8_t *)label + sizeof *tag,
                          sizeof *label - sizeof *tag) &&
           EVP_MAC_update(seal->mac, payload, length) &&
           EVP_MAC_final(seal->mac, (uint8_t *)tag, NULL, sizeof *tag);
}

/* The field that the payload of this kind starts with. */
static size_t find_prefix(uint8_t kind, size_t *offset)
{
    *offset = kind == NF_QUERY ? offsetof(struct nf_datagram, name)
                               : offsetof(struct nf_datagram, wanted);
    if (kind == NF_QUERY)
        return NF_MODEL_NAME_SIZE;
    return kind == NF_POLL || kind == NF_MISSING ? sizeof(uint32_t) : 0;
}

bool nf_datagram_read(struct nf_datagram *datagram, const struct nf_seal *seal,
                      const struct nf_packet *packet)
{
    size_t offset = 0;
    size_t prefix = find_prefix(packet->header.kind, &offset);
    uint64_t tag = 0;

    *datagram = (struct nf_datagram){0};
    memcpy(&datagram->label, &packet->header, sizeof datagram->label);
    datagram->label.zero = 0; /* an ECN mark arrives there */
    if (packet->length < prefix || packet->length - prefix > NF_PIECE_SIZE ||
        !compute_tag(seal, &datagram->label, packet->payload, packet->length, &tag) ||
        tag != datagram->label.tag)
        return false;
    memcpy((char *)datagram + offset, packet->payload, prefix);
    datagram->bytes = (const char *)packet->payload + prefix;
    datagram->length = packet->length - (uint32_t)prefix;
    return datagram->name[NF_MODEL_NAME_SIZE - 1] == '\0';
}

void nf_datagram_send(const struct nf_post *post, const struct nf_datagram *datagram)
{
    char payload[NF_MODEL_NAME_SIZE + NF_PIECE_SIZE];
    struct nf_label label = datagram->label;
    struct nf_header header;
    size_t offset = 0;
    size_t prefix = find_prefix(label.kind, &offset);
    uint32_t length = (uint32_t)prefix + datagram->length;

    label.version = NF_PROTOCOL_VERSION;
    memcpy(payload, (const char *)datagram + offset, prefix);
    if (datagram->length > 0)
        memcpy(payload + prefix, datagram->bytes, datagram->length);
    if (!compute_tag(post->seal, &label, payload, length, &label.tag))
        return;
    memcpy(&header, &label, sizeof header);
    post->sink->send(post->sink,
                     &(struct nf_send){&post->route, &header, payload, length, NF_BURST, false});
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
