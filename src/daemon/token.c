#include "daemon/token.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#define PURPOSE "netfold http token"
#define CREDENTIALS_MAX 1024 /* The bytes of a user name and a password, in base64. */

bool nf_token_make(const struct nf_key *key, struct nf_token *token, struct nf_error *error)
{
    uint8_t mac[NF_SECRET_SIZE];
    char hex[2 * NF_SECRET_SIZE + 1];

    if (!nf_key_derive(key, PURPOSE, strlen(PURPOSE), mac, error))
        return false;
    OPENSSL_buf2hexstr_ex(hex, sizeof hex, NULL, mac, sizeof mac, '\0');
    snprintf(token->text, sizeof token->text, "%s.%s", key->name, hex);
    return true;
}

/* Returns what follows the scheme's name, or NULL if the header has another scheme. */
static const char *after_scheme(const char *authorization, const char *scheme)
{
    size_t length = strlen(scheme);

    if (strncasecmp(authorization, scheme, length) != 0 || authorization[length] != ' ')
        return NULL;
    return authorization + length + strspn(authorization + length, " ");
}

/* Returns NULL if the header has no token. Basic credentials are decoded into the zeroed buffer. */
static const char *find_token(const char *authorization, char buffer[CREDENTIALS_MAX])
{
    const char *basic = after_scheme(authorization, "Basic");

    if (!basic)
        return after_scheme(authorization, "Bearer");
    if (strlen(basic) > CREDENTIALS_MAX ||
        EVP_DecodeBlock((uint8_t *)buffer, (const uint8_t *)basic, (int)strlen(basic)) < 0)
        return NULL;
    const char *colon = strchr(buffer, ':');
    return colon ? colon + 1 : NULL;
}

bool nf_token_check(const struct nf_keyring *ring, const char *authorization,
                    char name[NF_KEY_NAME_MAX + 1])
{
    char buffer[CREDENTIALS_MAX] = "";
    const char *given = authorization ? find_token(authorization, buffer) : NULL;
    const char *dot = given ? strrchr(given, '.') : NULL;
    struct nf_error ignored;
    struct nf_token right;
    struct nf_key key;

    if (!dot || dot - given > NF_KEY_NAME_MAX)
        return false;
    snprintf(name, NF_KEY_NAME_MAX + 1, "%.*s", (int)(dot - given), given);
    return nf_keyring_find(ring, name, &key) && nf_token_make(&key, &right, &ignored) &&
           strlen(given) == strlen(right.text) &&
           CRYPTO_memcmp(given, right.text, strlen(given)) == 0;
}
