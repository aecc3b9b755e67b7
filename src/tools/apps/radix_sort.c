/* Comparing keys misses the cache each time. So eight bytes of each key at a time are copied beside
 * its index and sorted by radix, and only the keys that tie are read again. */
#include "tools/apps/radix_sort.h"

#include "base/pairs.h"
#include "util/arena.h"

#include <endian.h>
#include <stdlib.h>

#define RADIX 256
#define FEW 64         /* Comparing this many keys costs less than a pass does. */
#define OFFSET_MAX 128 /* Keys that tie this far are compared. */

struct entry {
    uint64_t digits; /* Zeros follow the key's end. */
    uint32_t pair;
};

static uint64_t digits_at(const netfold_pair *pair, size_t offset)
{
    uint64_t digits = 0;

    if (offset < pair->size)
        memcpy(&digits, (const char *)pair->key + offset,
               nf_min(sizeof digits, pair->size - offset));
    return be64toh(digits);
}

static int compare(const void *first, const void *second, void *context)
{
    const netfold_pair *pairs = context;
    const struct entry *a = first;
    const struct entry *b = second;

    if (a->digits != b->digits)
        return a->digits < b->digits ? -1 : 1;
    return nf_compare_keys(&pairs[a->pair], &pairs[b->pair]);
}

/* One stable pass, by the byte at this shift. */
static void distribute(struct entry *entries, struct entry *spare, uint32_t count, unsigned shift)
{
    uint32_t places[RADIX + 1] = {0};

    for (uint32_t i = 0; i < count; i++)
        places[(entries[i].digits >> shift) % RADIX + 1]++;
    for (unsigned digit = 1; digit < RADIX; digit++)
        places[digit] += places[digit - 1];
    for (uint32_t i = 0; i < count; i++)
        spare[places[(entries[i].digits >> shift) % RADIX]++] = entries[i];
    memcpy(entries, spare, count * sizeof *entries);
}

/* The keys are equal before the offset. */
// NOLINTNEXTLINE(misc-no-recursion): the offset is limited
static void sort_from(netfold_pair *pairs, struct entry *entries, struct entry *spare,
                      uint32_t count, size_t offset)
{
    uint64_t varying = 0;

    for (uint32_t i = 0; i < count; i++) {
        entries[i].digits = digits_at(&pairs[entries[i].pair], offset);
        varying |= entries[i].digits ^ entries[0].digits;
    }
    if (count <= FEW || offset >= OFFSET_MAX) {
        qsort_r(entries, count, sizeof *entries, compare, pairs);
        return;
    }
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if ((varying >> shift) % RADIX != 0)
            distribute(entries, spare, count, shift);
    }
    for (uint32_t start = 0, end = 1; start < count; start = end++) {
        while (end < count && entries[end].digits == entries[start].digits)
            end++;
        if (end - start > 1)
            sort_from(pairs, entries + start, spare, end - start, offset + sizeof varying);
    }
}

void nf_radix_sort(netfold_pair *pairs, uint32_t count)
{
    struct nf_arena arena = {0};
    struct entry *entries = NF_NEW(&arena, struct entry, 2 * (size_t)count);
    const netfold_pair *unsorted = nf_arena_copy(&arena, pairs, count, sizeof *pairs);

    for (uint32_t i = 0; i < count; i++)
        entries[i].pair = i;
    sort_from(pairs, entries, entries + count, count, 0);
    for (uint32_t i = 0; i < count; i++)
        pairs[i] = unsorted[entries[i].pair];
    nf_arena_free(&arena);
}
