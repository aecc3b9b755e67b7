#include "crypto/key_wrap.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

/* OpenSSL leaves its complaints in the thread's error queue, which is the program's. */
static bool fail_in_openssl(struct nf_error *error)
{
    ERR_clear_error();
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot agree on a key with X25519");
}

_Static_assert(NF_PUBLIC_KEY_SIZE == NF_AEAD_SECRET_SIZE, "both have fingerprints");

static bool take_fingerprint(const uint8_t *key, uint8_t fingerprint[NF_FINGERPRINT_SIZE])
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    bool ok = SHA256(key, NF_PUBLIC_KEY_SIZE, digest) != NULL;

    memcpy(fingerprint, digest, NF_FINGERPRINT_SIZE);
    return ok;
}

static EVP_PKEY *load_private(const struct nf_key_pair *pair)
{
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, pair->private_key,
                                        sizeof pair->private_key);
}

bool nf_key_pair_complete(struct nf_key_pair *pair, struct nf_error *error)
{
    EVP_PKEY *key = load_private(pair);
    size_t size = sizeof pair->public_key;
    bool ok = key && EVP_PKEY_get_raw_public_key(key, pair->public_key, &size) &&
              take_fingerprint(pair->public_key, pair->fingerprint);

    EVP_PKEY_free(key);
    return ok || fail_in_openssl(error);
}

bool nf_key_pair_agree(const struct nf_key_pair *pair, const uint8_t public_key[NF_PUBLIC_KEY_SIZE],
                       uint8_t shared[NF_AEAD_SECRET_SIZE], struct nf_error *error)
{
    EVP_PKEY *own = load_private(pair);
    EVP_PKEY *other =
        EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, public_key, NF_PUBLIC_KEY_SIZE);
    EVP_PKEY_CTX *context = own && other ? EVP_PKEY_CTX_new(own, NULL) : NULL;
    size_t size = NF_AEAD_SECRET_SIZE;
    bool ok = context && EVP_PKEY_derive_init(context) > 0 &&
              EVP_PKEY_derive_set_peer(context, other) > 0 &&
              EVP_PKEY_derive(context, shared, &size) > 0;

    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(other);
    EVP_PKEY_free(own);
    return ok || fail_in_openssl(error);
}

static bool check_fingerprint(const struct nf_key_wrap *wrap, struct nf_error *error)
{
    uint8_t fingerprint[NF_FINGERPRINT_SIZE];

    if (!take_fingerprint(wrap->public_key, fingerprint))
        return fail_in_openssl(error);
    return memcmp(fingerprint, wrap->fingerprint, sizeof fingerprint) == 0 ||
           nf_fail(error, NETFOLD_ERR_KEY, "its public key is not the one that it announced");
}

/* Returns the cipher that both sides arrive at, or NULL. Two key pairs may meet again in the same
 * context, as when a shrink is tried twice. So the key depends on the secret's fingerprint too. It
 * then serves one message, and the nonce is zero. */
static struct nf_aead *make_cipher(const struct nf_key_wrap *wrap, const uint8_t *fingerprint,
                                   struct nf_error *error)
{
    struct {
        uint64_t context;
        uint8_t fingerprint[NF_FINGERPRINT_SIZE];
    } label = {wrap->context};

    memcpy(label.fingerprint, fingerprint, sizeof label.fingerprint);
    uint8_t shared[NF_AEAD_SECRET_SIZE];
    struct nf_aead *aead = check_fingerprint(wrap, error) ? nf_aead_create(error) : NULL;
    bool ok = aead && nf_key_pair_agree(wrap->own, wrap->public_key, shared, error) &&
              (nf_aead_derive_key(aead, shared, &label, sizeof label) || nf_fail_memory(error));

    explicit_bzero(shared, sizeof shared);
    if (ok)
        return aead;
    nf_aead_destroy(aead);
    return NULL;
}

bool nf_wrap_secret(const struct nf_key_wrap *wrap, const uint8_t secret[NF_AEAD_SECRET_SIZE],
                    uint8_t wrapped[NF_WRAPPED_SIZE], struct nf_error *error)
{
    uint8_t *sealed = wrapped + NF_FINGERPRINT_SIZE;
    struct nf_aead_message message = {
        .input = secret, .output = sealed, .size = NF_AEAD_SECRET_SIZE};

    if (!take_fingerprint(secret, wrapped))
        return fail_in_openssl(error);
    struct nf_aead *aead = make_cipher(wrap, wrapped, error);
    bool ok = aead && (nf_aead_seal(aead, &message, sealed + message.size) ||
                       nf_fail(error, NETFOLD_ERR_SYSTEM, "libgcrypt cannot encrypt"));

    nf_aead_destroy(aead);
    return ok;
}

bool nf_unwrap_secret(const struct nf_key_wrap *wrap, const uint8_t wrapped[NF_WRAPPED_SIZE],
                      uint8_t secret[NF_AEAD_SECRET_SIZE], struct nf_error *error)
{
    const uint8_t *sealed = wrapped + NF_FINGERPRINT_SIZE;
    struct nf_aead_message message = {.input = sealed, .size = NF_AEAD_SECRET_SIZE};
    struct nf_aead *aead = make_cipher(wrap, wrapped, error);

    message.output = secret;
    bool ok = aead && (nf_aead_open(aead, &message, sealed + message.size) ||
                       nf_fail(error, NETFOLD_ERR_KEY, "it did not wrap the key for this rank"));
    nf_aead_destroy(aead);
    return ok;
}
