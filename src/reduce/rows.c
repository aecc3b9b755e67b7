#include "reduce/rows.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "reduce/fold.h"

#include <stdlib.h>
#include <string.h>

#define STREAMS 4 /* Ranges that are read side by side, which memory delivers faster than one. */
#define DIGIT_BITS 12
#define DIGITS (1U << DIGIT_BITS)
/* Up to this many indices for each row, a bitmap is faster than a sort. */
#define SPAN_FOR_BITS 64
#define AHEAD 16  /* Values are prefetched this many sorted rows ahead. */
#define CHUNK 256 /* The rows whose positions are fetched together. */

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

/* ---- The coalesced copy ---- */

struct sums {
    const struct nf_rows *rows;
    uint64_t count;
    uint64_t *indices;   /* The values follow in the same allocation. */
    struct nf_fold fold; /* A fold over all the values. */
    char *totals;        /* The running totals, which are float32 for 16-bit floats. */
    size_t parts;        /* The fold's elements in one row. */
    size_t total_size;   /* The bytes of one row in `totals`. */
};

static bool open_sums(struct sums *sums, uint64_t count)
{
    size_t size = nf_rows_size(sums->rows);
    struct nf_fold *fold = &sums->fold;

    nf_fold_choose(fold, nf_kernels_fastest(), NULL, sums->rows->type, NETFOLD_SUM);
    sums->count = count;
    sums->total_size = fold->kernels->widen ? 2 * size : size;
    sums->indices = nf_allocate_large(count, sizeof *sums->indices + size);
    if (!sums->indices)
        return false;
    sums->parts = size / fold->size;
    fold->count = count * sums->parts;
    fold->value = sums->indices + count;
    fold->wide = fold->kernels->widen ? nf_allocate_large(count, sums->total_size) : NULL;
    sums->totals = fold->kernels->widen ? (void *)fold->wide : fold->value;
    return sums->totals && memset(sums->totals, 0, count * sums->total_size);
}

static void add_row(const struct sums *sums, uint64_t place, uint64_t row)
{
    const char *values = sums->rows->values + row * nf_rows_size(sums->rows);
    char *total = sums->totals + place * sums->total_size;

    if (!sums->fold.wide) {
        sums->fold.combine(total, values, sums->parts);
        return;
    }
    struct nf_fold fold = sums->fold;
    fold.count = sums->parts;
    fold.wide = (void *)total;
    nf_fold_next(&fold, values, 1);
}

/* ---- Thin rows are sorted ---- */

struct entry {
    uint64_t index;
    uint64_t place;
};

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

/* A stable radix sort. `room` has space for two entries for each row. Returns the half that holds
 * the result. */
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

static bool sum_by_sorting(struct sums *sums)
{
    uint64_t count = sums->rows->count;
    struct entry *room = nf_allocate_large(count, 2 * sizeof *room);
    const struct entry *sorted = room ? sort(sums->rows, room) : NULL;
    uint64_t distinct = 1;

    for (uint64_t i = 1; room && i < count; i++)
        distinct += sorted[i].index != sorted[i - 1].index;
    bool ok = room && open_sums(sums, distinct);
    for (uint64_t i = 0, place = 0; ok && i < count; i++) {
        __builtin_prefetch(sums->rows->values +
                           sorted[nf_min(i + AHEAD, count - 1)].place * nf_rows_size(sums->rows));
        place += i > 0 && sorted[i].index != sorted[i - 1].index;
        sums->indices[place] = sorted[i].index;
        add_row(sums, place, sorted[i].place);
    }
    free(room);
    return ok;
}

/* ---- Thicker ones find their places by counting bits ---- */

struct word {
    uint64_t bits;   /* One bit for each of 64 indices. */
    uint64_t before; /* The number of bits set in all earlier words. */
};

static void add_by_bits(const struct sums *sums, const struct word *words)
{
    const struct nf_rows *rows = sums->rows;
    uint64_t places[CHUNK];

    for (uint64_t first = 0; first < rows->count; first += CHUNK) {
        uint64_t count = nf_min(CHUNK, rows->count - first);

        for (uint64_t i = 0; i < count; i++) {
            uint64_t index = rows->indices[first + i];
            uint64_t lower = words[index / 64].bits & ((UINT64_C(1) << index % 64) - 1);

            places[i] = words[index / 64].before + nf_count_bits(lower);
            __builtin_prefetch(sums->totals + places[i] * sums->total_size, 1);
        }
        for (uint64_t i = 0; i < count; i++)
            add_row(sums, places[i], first + i);
    }
}

static bool sum_by_bits(struct sums *sums, uint64_t largest)
{
    const struct nf_rows *rows = sums->rows;
    uint64_t count = largest / 64 + 1;
    struct word *words = nf_allocate_large(count + 1, sizeof *words);

    if (!words)
        return false;
    memset(words, 0, count * sizeof *words);
    for (uint64_t i = 0; i < rows->count; i++)
        words[rows->indices[i] / 64].bits |= UINT64_C(1) << rows->indices[i] % 64;
    for (uint64_t i = 0; i < count; i++)
        words[i + 1].before = words[i].before + nf_count_bits(words[i].bits);
    bool ok = open_sums(sums, words[count].before);
    for (uint64_t i = 0, place = 0; ok && i < count; i++) {
        for (uint64_t bits = words[i].bits; bits; bits &= bits - 1)
            sums->indices[place++] = 64 * i + (uint64_t)__builtin_ctzll(bits);
    }
    if (ok)
        add_by_bits(sums, words);
    free(words);
    return ok;
}

bool nf_rows_coalesce(struct nf_rows *rows)
{
    struct sums sums = {rows};
    uint64_t largest = 0;

    if (rises(rows->indices, rows->count))
        return true;
    for (uint64_t i = 0; i < rows->count; i++)
        largest = nf_max(largest, rows->indices[i]);
    bool ok =
        largest / SPAN_FOR_BITS < rows->count ? sum_by_bits(&sums, largest) : sum_by_sorting(&sums);
    rows->copy = sums.indices;
    if (ok) {
        nf_fold_finish(&sums.fold, 1, false);
        rows->indices = sums.indices;
        rows->values = sums.fold.value;
        rows->count = sums.count;
    }
    free(sums.fold.wide);
    return ok;
}

/* The indices are rarely in the cache. So the search starts where even spacing would put the index,
 * and gallops from there. */
uint64_t nf_rows_find(const struct nf_rows *rows, uint64_t low, uint64_t high, uint64_t index)
{
    const uint64_t *indices = rows->indices;

    if (low == high || indices[low] >= index)
        return low;
    if (indices[--high] < index)
        return high + 1;
    /* From here on, indices[low] < index <= indices[high]. */
    uint64_t probe = low + (uint64_t)((nf_uint128)(index - indices[low]) * (high - low) /
                                      (indices[high] - indices[low]));
    probe = nf_min(nf_max(probe, low + 1), high - 1);
    for (uint64_t step = NF_CACHE_LINE / sizeof *indices; high - low > 1; step *= 2) {
        if (probe <= low || probe >= high)
            probe = low + (high - low) / 2;
        if (indices[probe] < index) {
            low = probe;
            probe += step;
        } else {
            high = probe;
            probe -= step;
        }
    }
    return high;
}
