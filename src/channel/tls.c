#include "channel/tls.h"

#include <openssl/buffer.h>
#include <openssl/err.h>
#include <string.h>

/* The handshake is encrypted under a well-known key when there is none, so there
 * is one code path. */
#define NO_KEY "(none)"
#define SECURITY_LEVEL_MAX 3 /* 128 bits */

static const char *identity_of(const struct nf_key *key)
{
    return key->name[0] ? key->name : NO_KEY;
}

static SSL_SESSION *session_of(SSL *ssl, const struct nf_key *key)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && SSL_SESSION_set1_master_key(session, key->secret, sizeof key->secret) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *length,
                     SSL_SESSION **session)
{
    const struct nf_key *key = &((const struct nf_tls *)SSL_get_app_data(ssl))->key;

    (void)digest;
    *identity = (const unsigned char *)identity_of(key);
    *length = strlen(identity_of(key));
    *session = session_of(ssl, key);
    return *session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **session)
{
    struct nf_tls *tls = SSL_get_app_data(ssl);
    char name[NF_KEY_NAME_MAX + 1] = "";

    *session = NULL;
    if (length > NF_KEY_NAME_MAX)
        return 1;
    memcpy(name, identity, length);
    if (nf_keyring_find(&tls->ring, strcmp(name, NO_KEY) == 0 ? "" : name, &tls->key))
        *session = session_of(ssl, &tls->key);
    return 1;
}

/* A new context has the settings of the system's openssl.cnf, which are meant for certificates and
 * other peers. Its groups and its security level stay. */
static bool override_system(SSL_CTX *context)
{
    SSL_CTX_clear_options(context, SSL_OP_NO_TLSv1_3);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
}

SSL_CTX *nf_tls_context(struct nf_error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    bool ok = ((context && override_system(context)) ||
               nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot set up TLS 1.3")) &&
              (SSL_CTX_get_security_level(context) <= SECURITY_LEVEL_MAX ||
               nf_fail(error, NETFOLD_ERR_SYSTEM,
                       "OpenSSL is set to a security level above %d, which forbids AES-128",
                       SECURITY_LEVEL_MAX));

    if (!ok) {
        SSL_CTX_free(context);
        ERR_clear_error();
        return NULL;
    }
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    return context;
}

bool nf_tls_open(struct nf_tls *tls, SSL_CTX *context, const struct nf_keyring *ring, bool server)
{
    tls->ring = *ring;
    tls->key = ring->keys[0];
    tls->ssl = SSL_new(context);
    if (!tls->ssl)
        return false;
    tls->incoming = BIO_new(BIO_s_mem());
    tls->outgoing = BIO_new(BIO_s_mem());
    SSL_set_bio(tls->ssl, tls->incoming, tls->outgoing);
    if (server) {
        SSL_set_accept_state(tls->ssl);
    } else {
        SSL_set_connect_state(tls->ssl);
        /* No authority is trusted, so a server cannot show a certificate in place of the key. */
        SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
    }
    return tls->incoming && tls->outgoing && SSL_set_app_data(tls->ssl, tls);
}

void nf_tls_close(struct nf_tls *tls)
{
    SSL_free(tls->ssl);
    OPENSSL_cleanse(tls, sizeof *tls);
}

bool nf_tls_ready(const struct nf_tls *tls)
{
    return SSL_is_init_finished(tls->ssl);
}

/* Bytes that are no TLS at all fail before a hello has been read. */
static bool got_a_hello(const struct nf_tls *tls, int reason)
{
    unsigned char random[SSL3_RANDOM_SIZE] = {0};
    const unsigned char none[SSL3_RANDOM_SIZE] = {0};

    if (!SSL_is_server(tls->ssl))
        return reason > SSL_AD_REASON_OFFSET || reason == SSL_R_CERTIFICATE_VERIFY_FAILED;
    SSL_get_client_random(tls->ssl, random, sizeof random);
    return memcmp(random, none, sizeof none) != 0;
}

ssize_t nf_tls_read(struct nf_tls *tls, void *bytes, size_t size, struct nf_error *error)
{
    bool was_ready = nf_tls_ready(tls);
    size_t got = 0;

    ERR_clear_error();
    if (SSL_read_ex(tls->ssl, bytes, size, &got))
        return (ssize_t)got;
    int outcome = SSL_get_error(tls->ssl, 0);
    if (outcome == SSL_ERROR_WANT_READ)
        return 0;
    if (was_ready || outcome == SSL_ERROR_ZERO_RETURN)
        nf_error_set(error, NETFOLD_ERR_PEER, "the connection ended");
    else if (!got_a_hello(tls, ERR_GET_REASON(ERR_peek_error())))
        nf_error_set(error, NETFOLD_ERR_NETWORK, "it does not speak netfold's protocol");
    else if (tls->key.name[0])
        nf_error_set(error, NETFOLD_ERR_KEY, "wrong key: it does not hold the same '%s'",
                     tls->key.name);
    else
        nf_error_set(error, NETFOLD_ERR_KEY,
                     "wrong key: it has one, and NETFOLD_KEY_FILE is not set on this side");
    ERR_clear_error();
    return -1;
}

void nf_tls_trim(struct nf_tls *tls, size_t size)
{
    BUF_MEM *buffer = NULL;

    BIO_get_mem_ptr(tls->outgoing, &buffer);
    if (buffer && buffer->max > size && (buffer = BUF_MEM_new()))
        BIO_set_mem_buf(tls->outgoing, buffer, BIO_CLOSE);
}

bool nf_tls_write(struct nf_tls *tls, const void *bytes, size_t size)
{
    size_t written = 0;
    bool ok = size == 0 || SSL_write_ex(tls->ssl, bytes, size, &written);

    ERR_clear_error();
    return ok;
}
