#include "tools/sim/sparse_call.h"

#include "base/half.h"
#include "reduce/sample.h"
#include "tools/sim/scenario.h"

#include <stdlib.h>
#include <string.h>

#define EXACT_MAX 120 /* The largest sum of either sign that every type holds exactly. */

enum pattern {
    SCATTERED,
    CLUSTERED,
    SHARED, /* Every rank has the same indices. */
    RISING, /* They are already coalesced, and may fill the whole vector. */
    PATTERN_COUNT
};

struct row {
    uint64_t index;
    uint64_t bits; /* Its values are drawn from these. */
    uint32_t rank;
};

void nf_sparse_call_draw(struct nf_sparse_call *call, struct nf_modes modes)
{
    static const netfold_type types[] = {NETFOLD_FLOAT32, NETFOLD_FLOAT32,  NETFOLD_FLOAT64,
                                         NETFOLD_INT32,   NETFOLD_INT64,    NETFOLD_INT8,
                                         NETFOLD_FLOAT16, NETFOLD_COMPLEX64};
    const uint64_t lengths[] = {
        0,         1, call->most, call->most, call->most * 3, call->most * 100, UINT64_C(1) << 31,
        UINT64_MAX};
    uint64_t random = call->salt;

    call->length = lengths[nf_draw_below(&random, NF_LENGTH(lengths))];
    call->width = nf_draw_chance(&random, 0.8) ? 1 : 2 + nf_draw_below(&random, 5);
    call->type = types[nf_draw_below(&random, NF_LENGTH(types))];
    call->op = nf_draw_chance(&random, 0.8) ? NETFOLD_SUM : NETFOLD_AVG;
    call->coarse = nf_sample_is_coarse(modes, call->type, call->op);

    unsigned quantized = nf_quantized_choose(modes.wire, call->type, call->op, UINT64_MAX);
    call->levels = quantized ? nf_quantized_levels(quantized) : 0;
    call->op = quantized ? NETFOLD_SUM : call->op;
}

static bool holds_little(const struct nf_sparse_call *call)
{
    return call->coarse || nf_type_size(call->type) < 4;
}

/* Returns the number of rows. */
static uint64_t draw_rows(const struct nf_sparse_call *call, uint32_t rank, struct row *rows)
{
    enum pattern pattern = call->levels > 0 ? RISING : (enum pattern)(call->salt % PATTERN_COUNT);
    uint64_t own = nf_mix(call->salt + rank + 1);
    uint64_t places = pattern == SHARED ? call->salt : nf_mix(own);
    uint64_t count = nf_min(nf_draw_below(&own, 2 * call->most + 1), call->most);

    if (call->length == 0 || nf_draw_chance(&own, 0.1))
        return 0;
    if (pattern == RISING)
        count = nf_min(count, call->length);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = nf_draw_below(&places, call->length);

        if (pattern == CLUSTERED)
            index >>= nf_draw_below(&places, 64);
        else if (pattern == RISING)
            index = call->length / count * i + index % (call->length / count);
        rows[i] = (struct row){index, nf_random(&own), rank};
    }
    return count;
}

/* Narrow types get ones in only so many rows, wherever those fall, that every sum is exact. So
 * is a quantized one, since only one rank has a value for an element, and that is the largest code.
 */
static double value_of(const struct nf_sparse_call *call, struct row row, uint64_t column)
{
    uint64_t bits = nf_mix(row.bits + column);

    if (call->levels > 0)
        return nf_mix(row.index + column) % call->ranks == row.rank ? call->levels : 0;
    if (holds_little(call))
        return bits % nf_divide_up(2 * call->most * call->ranks, EXACT_MAX) == 0;
    return (double)(bits % 7) - 3;
}

static uint64_t columns_of(const struct nf_sparse_call *call)
{
    return call->width * nf_type_size(call->type) / nf_type_size(nf_type_part(call->type));
}

static bool make_room(const struct nf_sparse_call *call, uint64_t count, struct nf_rows *rows)
{
    *rows = (struct nf_rows){.width = call->width, .type = call->type};
    rows->copy = malloc(count * (sizeof(uint64_t) + nf_rows_size(rows)) + 1);
    rows->indices = rows->copy;
    rows->values = rows->copy ? (const char *)(rows->indices + count) : NULL;
    return rows->copy != NULL;
}

/* Adds the sum of some rows that have one index. */
static void append(const struct nf_sparse_call *call, const struct row *same, uint64_t count,
                   uint32_t divisor, struct nf_rows *rows)
{
    for (uint64_t column = 0; column < columns_of(call); column++) {
        double total = 0;

        for (uint64_t i = 0; i < count; i++)
            total += value_of(call, same[i], column);
        total /= divisor;
        nf_sample_store((netfold_type)nf_type_part(call->type), (char *)rows->values,
                        rows->count * columns_of(call) + column,
                        call->coarse ? nf_from_bfloat16(nf_to_bfloat16((float)total)) : total);
    }
    ((uint64_t *)rows->copy)[rows->count++] = same->index;
}

bool nf_sparse_call_input(const struct nf_sparse_call *call, uint32_t rank, struct nf_rows *rows)
{
    struct row *drawn = calloc(call->most + 1, sizeof *drawn);
    uint64_t count = drawn ? draw_rows(call, rank, drawn) : 0;
    bool ok = make_room(call, count, rows) && drawn;

    for (uint64_t i = 0; ok && i < count; i++)
        append(call, &drawn[i], 1, 1, rows);
    free(drawn);
    return ok;
}

static int by_index(const void *first, const void *second)
{
    const struct row *a = first;
    const struct row *b = second;

    return (a->index > b->index) - (a->index < b->index);
}

bool nf_sparse_call_result(const struct nf_sparse_call *call, struct nf_rows *rows)
{
    struct row *all = calloc(call->most * call->ranks + 1, sizeof *all);
    uint64_t count = 0;

    for (uint32_t rank = 0; all && rank < call->ranks; rank++)
        count += draw_rows(call, rank, all + count);
    bool ok = make_room(call, count, rows) && all;
    if (ok)
        qsort(all, count, sizeof *all, by_index);
    for (uint64_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && all[end].index == all[first].index)
            end++;
        append(call, all + first, end - first, call->op == NETFOLD_AVG ? call->ranks : 1, rows);
    }
    free(all);
    return ok;
}

bool nf_sparse_call_matches(const struct nf_rows *expected, const netfold_sparse *result)
{
    return result->count == expected->count &&
           memcmp(result->indices, expected->indices, result->count * sizeof(uint64_t)) == 0 &&
           memcmp(result->values, expected->values, result->count * nf_rows_size(expected)) == 0;
}
