/* The named pre-shared keys of control channels, and their files. */
#ifndef NF_CHANNEL_KEY_H
#define NF_CHANNEL_KEY_H

#include "base/error.h"

#define NF_SECRET_SIZE 32
#define NF_KEY_NAME_MAX 128
#define NF_TENANT_MAX 32

struct nf_key {
    char name[NF_KEY_NAME_MAX + 1]; /* It is empty in the key that stands for having none. */
    uint8_t secret[NF_SECRET_SIZE];
};

/* What a server accepts. A tenant's key is named OPERATOR/TENANT/SERIAL, and its secret follows
 * from that name and the operator's secret. So servers store none of them. */
struct nf_keyring {
    struct nf_key keys[2]; /* The second is for a rotation, and is unused without a name. */
    bool tenants;
};

struct nf_tenant_name {
    char text[NF_TENANT_MAX + 1];
};

/* Fills a buffer from the system's generator. */
bool nf_random_bytes(void *bytes, size_t size, struct nf_error *error);

/* Both make a new key: a cluster's, or from that a tenant's, whose name it puts in lower case. */
bool nf_key_generate(struct nf_key *key, struct nf_error *error);
bool nf_key_issue(const struct nf_key *cluster, const char *tenant, struct nf_key *key,
                  struct nf_error *error);

/* Into an empty file. */
bool nf_key_write(const struct nf_key *key, int fd, struct nf_error *error);

bool nf_tenant_check(const char *tenant, struct nf_error *error);

bool nf_key_is_tenants(const char *name);

/* Whether nf_key_issue() could have given that name. */
bool nf_key_looks_issued(const char *name);

/* Whether nf_key_generate() could have given that name. */
bool nf_key_looks_generated(const char *name);

/* Empty for an operator's key. */
struct nf_tenant_name nf_key_tenant(const char *name);

/* The key that a peer names. */
bool nf_keyring_find(const struct nf_keyring *ring, const char *name, struct nf_key *key);

bool nf_key_equal(const struct nf_key *a, const struct nf_key *b);

/* Reads a key file. NULL gives the key that stands for having none. */
bool nf_key_load(struct nf_key *key, const char *path, struct nf_error *error);

/* HMAC-SHA256 of `data` under the key. */
bool nf_key_derive(const struct nf_key *key, const void *data, size_t size,
                   uint8_t secret[NF_SECRET_SIZE], struct nf_error *error);

#endif
