/* How the ends of a connection agree on its key. The listener's offer travels in NCCL's handle, and
 * the sender's in its hellos, so it takes no round trip. Neither is secret. */
#ifndef NF_NCCL_NET_KEYS_H
#define NF_NCCL_NET_KEYS_H

#include "channel/key.h"
#include "crypto/key_wrap.h"

/* It is all zero under NETFOLD_ENCRYPT=off. */
struct nf_net_offer {
    uint8_t encrypts;
    uint8_t key_check[15]; /* Shows whether the ends have the same key file, or both none. */
    uint8_t public_key[NF_PUBLIC_KEY_SIZE];
};

/* One end's. Its owner erases it. */
struct nf_net_keys {
    struct nf_net_offer offer;
    struct nf_key_pair pair;
    struct nf_key bound;  /* The key file's secret, bound to this connection's context. */
    struct nf_key agreed; /* Set by nf_net_keys_agree(). */
};

/* Reads NETFOLD_ENCRYPT and NETFOLD_KEY_FILE, and makes the offer. Both ends give the same context,
 * which no other connection has. */
bool nf_net_keys_init(struct nf_net_keys *keys, const void *context, size_t size,
                      struct nf_error *error);

/* Fails with NETFOLD_ERR_KEY if the ends' settings differ, and says which. */
bool nf_net_keys_match(const struct nf_net_keys *keys, const struct nf_net_offer *other,
                       struct nf_error *error);

/* For offers that match. */
bool nf_net_keys_agree(struct nf_net_keys *keys, const struct nf_net_offer *other,
                       struct nf_error *error);

/* Authenticates a hello with the agreed key. Without encryption the tag is zero. */
bool nf_net_keys_sign(const struct nf_net_keys *keys, const void *hello, size_t size,
                      uint8_t tag[NF_AEAD_TAG_SIZE], struct nf_error *error);

/* The secret for the connection's records, or NULL without encryption. */
static inline const uint8_t *nf_net_keys_secret(const struct nf_net_keys *keys)
{
    return keys->offer.encrypts ? keys->agreed.secret : NULL;
}

#endif
