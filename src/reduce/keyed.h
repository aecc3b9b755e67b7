/* Lists of key-value pairs: their order, their fold, and how they travel. */
#ifndef NF_REDUCE_KEYED_H
#define NF_REDUCE_KEYED_H

#include "reduce/kernels.h"

#define NF_KEY_SIZE_MAX ((size_t)1 << 30)

/* Sorts the pairs by key, and folds those with equal keys into one. Returns how many are left. */
uint64_t nf_pairs_coalesce(netfold_pair *pairs, uint64_t count, nf_combine_fn combine);

/* A packed list has a record for each pair: the length of the prefix that its key shares with the
 * previous key, the length of the rest, the rest's bytes, and optionally the value. Numbers are
 * LEB128, and an integer's sign is its lowest bit. Lists may be concatenated. */
enum nf_packing {
    NF_KEYS_ALONE,
    NF_WITH_INTEGERS,
    NF_WITH_REALS
};

/* Returns the packed size. If `bytes` is NULL, it writes nothing. */
uint64_t nf_pairs_pack(const netfold_pair *pairs, uint64_t count, enum nf_packing packing,
                       uint8_t *bytes);

struct nf_packed {
    const uint8_t *bytes;
    uint64_t size;
    enum nf_packing packing;
    uint64_t count;     /* nf_pairs_measure() sets this and `keys_size`. */
    uint64_t keys_size; /* The bytes of all keys once they are unpacked. */
};

/* Returns false if the bytes are not a valid list. */
bool nf_pairs_measure(struct nf_packed *list);

/* For a list that has been measured. The pairs point into `keys`. */
void nf_pairs_unpack(const struct nf_packed *list, netfold_pair *pairs, char *keys);

#endif
