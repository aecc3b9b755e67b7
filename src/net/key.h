/* The named pre-shared keys of control channels, and their files. */
#ifndef NF_NET_KEY_H
#define NF_NET_KEY_H

#include "base/error.h"

#define NF_SECRET_SIZE 32
#define NF_KEY_NAME_MAX 64

struct nf_key {
    char name[NF_KEY_NAME_MAX + 1]; /* empty in the key that stands for having none */
    uint8_t secret[NF_SECRET_SIZE];
};

/* Fills a buffer from the system's generator. */
bool nf_random_bytes(void *bytes, size_t size, struct nf_error *error);

/* Writes a new key into an empty file. */
bool nf_key_generate(int fd, struct nf_error *error);

/* Reads a key file. NULL gives the key that stands for having none. */
bool nf_key_load(struct nf_key *key, const char *path, struct nf_error *error);

/* HMAC-SHA256 of `data` under the key. */
bool nf_key_derive(const struct nf_key *key, const void *data, size_t size,
                   uint8_t secret[NF_SECRET_SIZE], struct nf_error *error);

#endif
