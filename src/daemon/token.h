/* The tokens that HTTP clients show. One is a key's name, a dot, and an HMAC under that key. So a
 * daemon stores none, and a token reveals nothing of its key's secret. */
#ifndef NF_DAEMON_TOKEN_H
#define NF_DAEMON_TOKEN_H

#include "channel/key.h"

struct nf_token {
    char text[NF_KEY_NAME_MAX + 1 + 2 * NF_SECRET_SIZE + 1];
};

bool nf_token_make(const struct nf_key *key, struct nf_token *token, struct nf_error *error);

/* Checks the value of an Authorization header, which may be NULL. It carries the token as a Bearer
 * token, or as the Basic password of any user. On success, `name` gets the name of the key. */
bool nf_token_check(const struct nf_keyring *ring, const char *authorization,
                    char name[NF_KEY_NAME_MAX + 1]);

#endif
