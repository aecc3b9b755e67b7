/* A hash table of keys, each with a number. */
#ifndef NF_TOOLS_APPS_KEYSET_H
#define NF_TOOLS_APPS_KEYSET_H

#include "util/arena.h"

/* A zeroed set is empty. */
struct nf_keyset {
    struct nf_arena arena;
    NF_LIST(netfold_pair) pairs; /* These are in the order of insertion. */
    uint64_t key_bytes;
    char *block; /* Where the next key goes, if there is room. */
    size_t room;
    uint64_t seed; /* It is random, so that no input can be crafted to collide. */
    uint32_t mask;
    struct nf_keyset_cell *cells;
};

/* Returns the key's pair, and inserts it with a value of 0 if it is new. The pointer is valid until
 * the next call. */
netfold_pair *nf_keyset_find(struct nf_keyset *set, const void *key, size_t size);

/* Leaves the set empty, and usable again. */
void nf_keyset_free(struct nf_keyset *set);

#endif
