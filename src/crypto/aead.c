#include "crypto/aead.h"

#include <gcrypt.h>
#include <string.h>

#define KEY_SIZE 16
#define NONCE_SIZE 12
#define DIGEST_SIZE 32
#define HASH_BLOCK_SIZE 64
#define INNER_PAD 0x36
#define OUTER_PAD 0x5c

static gcry_cipher_hd_t handle_of(struct nf_aead *aead)
{
    return (gcry_cipher_hd_t)aead;
}

/* This is all the set-up that libgcrypt allows a library. The rest is the program's to choose.
 * It aborts if it has no descriptor to read the kernel's FIPS setting with. So it runs at load
 * time, when the loader has just had one. */
__attribute__((constructor)) static void initialise(void)
{
    gcry_check_version(NULL);
}

struct nf_aead *nf_aead_create(struct nf_error *error)
{
    gcry_cipher_hd_t handle = NULL;
    gcry_error_t failure = gcry_cipher_open(&handle, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_OCB, 0);

    if (failure)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "libgcrypt cannot set up AES-128-OCB: %s",
                     gcry_strerror(failure));
    return (struct nf_aead *)handle;
}

void nf_aead_destroy(struct nf_aead *aead)
{
    if (aead)
        gcry_cipher_close(handle_of(aead));
}

/* One of HMAC's two hashes (RFC 2104). */
static bool hash_after_secret(uint8_t digest[DIGEST_SIZE], const uint8_t *secret, uint8_t pad,
                              const void *message, size_t size)
{
    uint8_t block[HASH_BLOCK_SIZE];
    const gcry_buffer_t parts[] = {{.len = sizeof block, .data = block},
                                   {.len = size, .data = (void *)message}};

    memset(block, pad, sizeof block);
    for (size_t i = 0; i < NF_AEAD_SECRET_SIZE; i++)
        block[i] ^= secret[i];
    bool ok = !gcry_md_hash_buffers(GCRY_MD_SHA256, 0, digest, parts, 2);

    explicit_bzero(block, sizeof block);
    return ok;
}

/* libgcrypt's own HMAC allocates, and aborts the process if that fails. */
bool nf_aead_derive_key(struct nf_aead *aead, const uint8_t secret[NF_AEAD_SECRET_SIZE],
                        const void *label, size_t size)
{
    uint8_t inner[DIGEST_SIZE];
    uint8_t outer[DIGEST_SIZE];
    bool ok = hash_after_secret(inner, secret, INNER_PAD, label, size) &&
              hash_after_secret(outer, secret, OUTER_PAD, inner, sizeof inner) &&
              !gcry_cipher_setkey(handle_of(aead), outer, KEY_SIZE);

    explicit_bzero(inner, sizeof inner);
    explicit_bzero(outer, sizeof outer);
    return ok;
}

static bool begin(gcry_cipher_hd_t handle, const struct nf_aead_message *message)
{
    return !gcry_cipher_setiv(handle, &message->nonce, NONCE_SIZE) &&
           !gcry_cipher_authenticate(handle, message->associated, message->associated_size) &&
           !gcry_cipher_final(handle);
}

bool nf_aead_seal(struct nf_aead *aead, const struct nf_aead_message *message, void *tag)
{
    gcry_cipher_hd_t handle = handle_of(aead);

    return begin(handle, message) &&
           !gcry_cipher_encrypt(handle, message->output, message->size, message->input,
                                message->size) &&
           !gcry_cipher_gettag(handle, tag, NF_AEAD_TAG_SIZE);
}

bool nf_aead_open(struct nf_aead *aead, const struct nf_aead_message *message, const void *tag)
{
    gcry_cipher_hd_t handle = handle_of(aead);

    return begin(handle, message) &&
           !gcry_cipher_decrypt(handle, message->output, message->size, message->input,
                                message->size) &&
           !gcry_cipher_checktag(handle, tag, NF_AEAD_TAG_SIZE);
}
