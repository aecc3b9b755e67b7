#include "tools/apps/keyset.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define FIRST_CELLS 1024
#define BLOCK_SIZE (64 * NF_KIB)

struct nf_keyset_cell {
    uint32_t hash;
    uint32_t pair; /* The pair's index plus one, or 0 in a free cell. */
};

/* At most half of the cells are taken. */
static void grow(struct nf_keyset *set)
{
    uint32_t mask = set->cells ? 2 * set->mask + 1 : FIRST_CELLS - 1;
    struct nf_keyset_cell *cells = nf_need(calloc((size_t)mask + 1, sizeof *cells));

    for (size_t i = 0; set->cells && i <= set->mask; i++) {
        uint32_t place = set->cells[i].hash & mask;

        if (!set->cells[i].pair)
            continue;
        while (cells[place].pair)
            place = (place + 1) & mask;
        cells[place] = set->cells[i];
    }
    if (!set->cells)
        set->seed = nf_mix(nf_now());
    free(set->cells);
    set->cells = cells;
    set->mask = mask;
}

/* Keys share blocks, since an allocation would take more time and memory than most keys do. */
static const void *keep(struct nf_keyset *set, const void *key, size_t size)
{
    if (size >= set->room) {
        set->room = nf_max(size, BLOCK_SIZE);
        set->block = NF_NEW(&set->arena, char, set->room);
    }
    set->block = mempcpy(set->block, key, size);
    set->room -= size;
    return set->block - size;
}

netfold_pair *nf_keyset_find(struct nf_keyset *set, const void *key, size_t size)
{
    if (set->pairs.count >= set->mask / 2)
        grow(set);
    uint32_t hash = (uint32_t)XXH3_64bits_withSeed(key, size, set->seed);
    uint32_t place = hash & set->mask;
    for (; set->cells[place].pair; place = (place + 1) & set->mask) {
        netfold_pair *pair = &set->pairs.at[set->cells[place].pair - 1];

        if (set->cells[place].hash == hash && pair->size == size &&
            memcmp(pair->key, key, size) == 0)
            return pair;
    }
    NF_PUSH(&set->arena, set->pairs, (netfold_pair){keep(set, key, size), size});
    set->key_bytes += size;
    set->cells[place] = (struct nf_keyset_cell){hash, set->pairs.count};
    return &set->pairs.at[set->pairs.count - 1];
}

void nf_keyset_free(struct nf_keyset *set)
{
    nf_arena_free(&set->arena);
    free(set->cells);
    *set = (struct nf_keyset){0};
}
