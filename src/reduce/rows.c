#include "reduce/rows.h"

#include "base/numbers.h"
#include "reduce/fold.h"

#include <stdlib.h>
#include <string.h>

#define DIGIT_BITS 11
#define DIGITS (1U << DIGIT_BITS)
#define STREAMS 4 /* read side by side, which memory delivers faster than one */

struct entry {
    uint64_t index;
    uint64_t place;
};

static bool rises(const uint64_t *indices, uint64_t count)
{
    uint64_t steps = count > 0 ? count - 1 : 0;
    uint64_t part = steps / STREAMS;
    bool falls = false;

    for (uint64_t i = 0; i < part && !falls; i++) {
        for (uint64_t stream = 0; stream < STREAMS; stream++)
            falls |= indices[stream * part + i] >= indices[stream * part + i + 1];
    }
    for (uint64_t i = STREAMS * part; i < steps; i++)
        falls |= indices[i] >= indices[i + 1];
    return !falls;
}

static void sort_by_digit(struct entry *to, const struct entry *from, uint64_t count,
                          unsigned shift)
{
    uint64_t starts[DIGITS + 1] = {0};

    for (uint64_t i = 0; i < count; i++)
        starts[(from[i].index >> shift) % DIGITS + 1]++;
    for (unsigned digit = 0; digit < DIGITS; digit++)
        starts[digit + 1] += starts[digit];
    for (uint64_t i = 0; i < count; i++)
        to[starts[(from[i].index >> shift) % DIGITS]++] = from[i];
}

/* A stable radix sort. `room` holds twice the rows' entries. Returns the half with the outcome. */
static const struct entry *sort(const struct nf_rows *rows, struct entry *room)
{
    struct entry *halves[2] = {room, room + rows->count};
    uint64_t varying = 0;
    unsigned passes = 0;

    for (uint64_t i = 0; i < rows->count; i++) {
        room[i] = (struct entry){rows->indices[i], i};
        varying |= rows->indices[i] ^ rows->indices[0];
    }
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS == 0)
            continue;
        sort_by_digit(halves[!(passes % 2)], halves[passes % 2], rows->count, shift);
        passes++;
    }
    return halves[passes % 2];
}

/* Fills `copy` with the indices, and then the values. */
static void gather(struct nf_rows *rows, const struct entry *sorted, uint64_t *copy, float *wide)
{
    size_t size = nf_rows_size(rows);
    char *values = (char *)(copy + rows->count);
    uint64_t distinct = 0;
    struct nf_fold fold;

    nf_fold_choose(&fold, nf_kernels_fastest(), NULL, rows->type, NETFOLD_SUM);
    fold.count = size / fold.size;
    fold.wide = wide;
    for (uint64_t i = 0; i < rows->count; distinct++) {
        copy[distinct] = sorted[i].index;
        fold.value = values + distinct * size;
        nf_fold_first(&fold, rows->values + sorted[i].place * size, 1);
        while (++i < rows->count && sorted[i].index == copy[distinct])
            nf_fold_next(&fold, rows->values + sorted[i].place * size, 1);
        nf_fold_finish(&fold, 1, false);
    }
    *rows = (struct nf_rows){copy, values, distinct, rows->width, rows->type, copy};
}

bool nf_rows_coalesce(struct nf_rows *rows)
{
    if (rises(rows->indices, rows->count))
        return true;
    struct entry *room = reallocarray(NULL, rows->count, 2 * sizeof *room);
    uint64_t *copy = reallocarray(NULL, rows->count, sizeof *copy + nf_rows_size(rows));
    float *wide = reallocarray(NULL, rows->width, sizeof *wide);
    bool ok = room && copy && wide;

    if (ok)
        gather(rows, sort(rows, room), copy, wide);
    else
        free(copy);
    free(room);
    free(wide);
    return ok;
}

uint64_t nf_rows_find(const struct nf_rows *rows, uint64_t low, uint64_t high, uint64_t index)
{
    const uint64_t *indices = rows->indices;

    if (low == high || indices[low] >= index)
        return low;
    /* Indices rise by at least 1. Where the rows are dense, that leaves little to search. */
    high = low + nf_min(high - low, index - indices[low]);
    if (indices[high - 1] < index)
        return high;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;

        if (indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
