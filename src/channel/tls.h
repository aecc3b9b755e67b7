/* TLS 1.3 with a pre-shared key, between memory buffers. It touches no socket, so it neither blocks
 * nor raises SIGPIPE. */
#ifndef NF_CHANNEL_TLS_H
#define NF_CHANNEL_TLS_H

#include "channel/key.h"

#include <openssl/ssl.h>
#include <sys/types.h>

struct nf_tls {
    SSL *ssl;
    BIO *incoming;          /* Ciphertext from the peer. */
    BIO *outgoing;          /* Ciphertext for the peer. */
    struct nf_keyring ring; /* A client offers the first key. */
    struct nf_key key;      /* The key that is in use. */
};

SSL_CTX *nf_tls_context(struct nf_error *error);

/* The struct must not move afterwards. Close it even if this fails. */
bool nf_tls_open(struct nf_tls *tls, SSL_CTX *context, const struct nf_keyring *ring, bool server);
void nf_tls_close(struct nf_tls *tls);

/* Advances the handshake, then decrypts. Returns the bytes read, 0 if it needs more, or -1. */
ssize_t nf_tls_read(struct nf_tls *tls, void *bytes, size_t size, struct nf_error *error);

bool nf_tls_ready(const struct nf_tls *tls);

/* Once `outgoing` is empty: frees its buffer if that has grown beyond `size`. */
void nf_tls_trim(struct nf_tls *tls, size_t size);

/* Only once it is ready. */
bool nf_tls_write(struct nf_tls *tls, const void *bytes, size_t size);

#endif
