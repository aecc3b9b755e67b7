/* Passes a secret to the holder of an X25519 key. Each side knows the other only by a fingerprint,
 * which may have travelled in clear. */
#ifndef NF_CRYPTO_KEY_WRAP_H
#define NF_CRYPTO_KEY_WRAP_H

#include "crypto/aead.h"

#define NF_PUBLIC_KEY_SIZE 32
#define NF_FINGERPRINT_SIZE 16
/* The secret's fingerprint, its ciphertext and the tag. */
#define NF_WRAPPED_SIZE (NF_FINGERPRINT_SIZE + NF_AEAD_SECRET_SIZE + NF_AEAD_TAG_SIZE)

struct nf_key_pair {
    uint8_t private_key[NF_PUBLIC_KEY_SIZE];
    uint8_t public_key[NF_PUBLIC_KEY_SIZE];
    uint8_t fingerprint[NF_FINGERPRINT_SIZE]; /* The start of the public key's SHA-256. */
};

struct nf_key_wrap {
    const struct nf_key_pair *own;
    const uint8_t *public_key;  /* The other side's. */
    const uint8_t *fingerprint; /* The one that this key must have. */
    uint64_t context;           /* Both sides must give the same. */
};

/* The caller has filled the private key with random bytes. */
bool nf_key_pair_complete(struct nf_key_pair *pair, struct nf_error *error);

/* X25519: what the holder of the other key pair arrives at too. Hash it before use. */
bool nf_key_pair_agree(const struct nf_key_pair *pair, const uint8_t public_key[NF_PUBLIC_KEY_SIZE],
                       uint8_t shared[NF_AEAD_SECRET_SIZE], struct nf_error *error);

/* The secret must be random. Both fail with NETFOLD_ERR_KEY if the other side is not the one that
 * the fingerprint names. */
bool nf_wrap_secret(const struct nf_key_wrap *wrap, const uint8_t secret[NF_AEAD_SECRET_SIZE],
                    uint8_t wrapped[NF_WRAPPED_SIZE], struct nf_error *error);
bool nf_unwrap_secret(const struct nf_key_wrap *wrap, const uint8_t wrapped[NF_WRAPPED_SIZE],
                      uint8_t secret[NF_AEAD_SECRET_SIZE], struct nf_error *error);

#endif
