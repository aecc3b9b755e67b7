/* Authenticated encryption with AES-128-OCB (RFC 7253). It comes from libgcrypt, whose OCB is
 * several times as fast on packets as OpenSSL's GCM. */
#ifndef NF_CRYPTO_AEAD_H
#define NF_CRYPTO_AEAD_H

#include "base/error.h"

#define NF_AEAD_SECRET_SIZE 32
#define NF_AEAD_TAG_SIZE 16

/* A nonce must never repeat under one key. */
struct nf_nonce {
    uint64_t counter;
    uint32_t extra;
};

struct nf_aead_message {
    struct nf_nonce nonce;
    const void *associated; /* It is authenticated, and not encrypted. */
    size_t associated_size;
    const void *input;
    void *output; /* It may be the input. */
    size_t size;
};

/* One thread at a time may use it. */
struct nf_aead;

/* Returns a cipher without a key, or NULL. */
struct nf_aead *nf_aead_create(struct nf_error *error);

/* Erases its key. NULL is allowed. */
void nf_aead_destroy(struct nf_aead *aead);

/* The key is the first half of the HMAC-SHA-256 of the label under the secret. */
bool nf_aead_derive_key(struct nf_aead *aead, const uint8_t secret[NF_AEAD_SECRET_SIZE],
                        const void *label, size_t size);

/* If either returns false, the output must not be used. */
bool nf_aead_seal(struct nf_aead *aead, const struct nf_aead_message *message, void *tag);
bool nf_aead_open(struct nf_aead *aead, const struct nf_aead_message *message, const void *tag);

#endif
