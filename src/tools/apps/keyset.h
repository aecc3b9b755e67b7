/* A hash table of keys, each with a number. */
#ifndef NF_TOOLS_APPS_KEYSET_H
#define NF_TOOLS_APPS_KEYSET_H

#include "util/arena.h"

/* Zero is an empty one. */
struct nf_keyset {
    struct nf_arena arena;
    NF_LIST(netfold_pair) pairs; /* in the order of their coming */
    uint64_t key_bytes;
    uint64_t seed; /* drawn afresh, so that no input can be made to collide */
    uint32_t mask;
    struct nf_keyset_cell *cells;
};

/* The key's pair, which is new with a value of 0 if there was none. It lasts until the next call.
 */
netfold_pair *nf_keyset_find(struct nf_keyset *set, const void *key, size_t size);

/* Empties it. */
void nf_keyset_free(struct nf_keyset *set);

#endif
