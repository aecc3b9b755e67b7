/* A reduce by key. Nodes fold only arrays, so the ranks give their keys places in one.
 *
 * In rounds, a few ranks announce their keys that have no slot yet. Each key announced is a slot,
 * and every rank that has the same bytes puts its value there. So the root gets a shared key once,
 * and no hash can confuse two. Once the slots run out, or keys prove not to be shared, the rest is
 * spilled: it goes to the root as pairs, and is folded there. */
#include "base/pairs.h"
#include "client/api.h"
#include "reduce/keyed.h"

#include <math.h>
#include <stdlib.h>

#define SLOTS_MAX (UINT64_C(1) << 24) /* No round begins once there are so many slots. */
#define GROWTH 4     /* A round adds one rank for so many earlier ones, so rounds are few. */
#define POOR_SHARE 3 /* A round is poor if under one in so many slots is used by a second rank. */
#define POOR_ROUNDS_MAX 2
#define MAGNITUDE_MAX (UINT64_C(1) << 40) /* This is too much for 32 bits, and safe to sum. */

/* What the ranks sum before each round. */
struct census {
    uint64_t hits;      /* The last round's slots, summed over the ranks that use them. */
    uint64_t magnitude; /* No value is larger. */
    uint64_t sizes[];   /* The size of each list in this round. */
};

struct tally {
    netfold_comm *comm;
    struct nf_operation shape;
    nf_combine_fn combine;
    bool is_root;

    netfold_pair *own; /* The pairs that have no slot yet, in order. */
    uint64_t own_count;
    uint64_t magnitude;
    uint64_t hits;
    struct census *census;

    int64_t *values; /* The bits of each slot's value. */
    uint64_t slots;
    /* The last list that came, after all the earlier ones on the root. */
    netfold_pair *pairs;
    uint64_t pair_count;
    struct keys {
        struct keys *earlier;
        char bytes[];
    } * keys;
};

static bool check(const struct tally *tally, const netfold_pair *pairs, uint64_t count,
                  netfold_sink_fn sink, struct nf_error *error)
{
    const struct nf_operation *shape = &tally->shape;

    if ((shape->type != NETFOLD_INT64 && shape->type != NETFOLD_FLOAT64) ||
        (shape->op != NETFOLD_SUM && shape->op != NETFOLD_MIN && shape->op != NETFOLD_MAX))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a reduce by key takes only sum, min and max, of int64 or float64");
    if (tally->is_root && !sink)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the root's sink is NULL");
    if (count > 0 && !pairs)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the pairs are NULL");
    for (uint64_t i = 0; i < count; i++) {
        if (pairs[i].size > NF_KEY_SIZE_MAX || (pairs[i].size > 0 && !pairs[i].key))
            return nf_fail(error, NETFOLD_ERR_INVALID, "the key of pair %zu is NULL or over 1 GiB",
                           (size_t)i);
    }
    return true;
}

static netfold_status adopt(struct tally *tally, const netfold_pair *pairs, uint64_t count)
{
    tally->own = calloc(count + 1, sizeof *pairs);
    tally->census = malloc(sizeof(struct census) + tally->comm->size * sizeof(uint64_t));
    if (!tally->own || !tally->census)
        return nf_api_give_up_memory(tally->comm);
    if (count > 0)
        memcpy(tally->own, pairs, count * sizeof *pairs);
    tally->combine = nf_kernels_fastest()->of[tally->shape.type].fold[tally->shape.op];
    tally->own_count = nf_pairs_coalesce(tally->own, count, tally->combine);
    for (uint64_t i = 0; i < tally->own_count; i++) {
        uint64_t bits = (uint64_t)tally->own[i].value.integer;

        tally->magnitude = nf_max(tally->magnitude, nf_min(nf_min(bits, -bits), MAGNITUDE_MAX));
    }
    return NETFOLD_OK;
}

static void forget_lists(struct tally *tally)
{
    while (tally->keys) {
        struct keys *keys = tally->keys;

        tally->keys = keys->earlier;
        free(keys);
    }
    tally->pair_count = 0;
}

/* ---- Lists ---- */

static netfold_status take_list(struct tally *tally, struct nf_packed list)
{
    if (!nf_pairs_measure(&list))
        return nf_api_give_up(tally->comm, NETFOLD_ERR_NETWORK,
                              "rank %u got a garbled list of keys", tally->comm->rank);
    netfold_pair *pairs =
        reallocarray(tally->pairs, tally->pair_count + list.count + 1, sizeof *pairs);
    tally->pairs = pairs ? pairs : tally->pairs;
    struct keys *keys = pairs ? malloc(sizeof *keys + list.keys_size) : NULL;
    if (!keys)
        return nf_api_give_up_memory(tally->comm);
    keys->earlier = tally->keys;
    tally->keys = keys;
    nf_pairs_unpack(&list, pairs + tally->pair_count, keys->bytes);
    tally->pair_count += list.count;
    return NETFOLD_OK;
}

static bool includes(struct nf_span ranks, uint32_t rank)
{
    return rank >= ranks.first && rank < ranks.end;
}

static netfold_status take_census(struct tally *tally, struct nf_span ranks,
                                  enum nf_packing packing)
{
    struct census *census = tally->census;
    uint32_t rank = tally->comm->rank;

    *census = (struct census){tally->hits, tally->magnitude};
    memset(census->sizes, 0, nf_span_size(ranks) * sizeof(uint64_t));
    if (includes(ranks, rank))
        census->sizes[rank - ranks.first] =
            nf_pairs_pack(tally->own, tally->own_count, packing, NULL);
    return netfold_allreduce(tally->comm, census, census,
                             sizeof *census / sizeof(uint64_t) + nf_span_size(ranks),
                             NETFOLD_UINT64, NETFOLD_SUM);
}

/* After a census: joins those ranks' lists. Keys alone go to every rank, and pairs to the root. */
static netfold_status join_lists(struct tally *tally, struct nf_span ranks, enum nf_packing packing)
{
    struct nf_operation join = {.type = NETFOLD_UINT8, .op = NETFOLD_BOR, .collective = NF_BY_KEY};
    struct nf_role *role = &join.role;

    for (uint64_t rank = ranks.first; rank < ranks.end; rank++) {
        uint64_t size = tally->census->sizes[rank - ranks.first];

        if (rank == tally->comm->rank)
            role->gives = (struct nf_span){join.count, join.count + size};
        join.count += size;
    }
    role->takes = packing == NF_KEYS_ALONE || tally->is_root;
    uint8_t *bytes = malloc((role->takes ? join.count : nf_span_size(role->gives)) + 1);
    if (!bytes)
        return nf_api_give_up_memory(tally->comm);
    uint8_t *own = role->takes ? bytes + role->gives.first : bytes;
    if (nf_span_size(role->gives) > 0)
        nf_pairs_pack(tally->own, tally->own_count, packing, own);
    join.input = own;
    join.output = bytes;

    netfold_status status = nf_api_run(tally->comm, join);
    if (status == NETFOLD_OK && role->takes)
        status = take_list(tally, (struct nf_packed){bytes, join.count, packing});
    free(bytes);
    return status;
}

/* ---- Slots ---- */

/* What a rank puts in the slot of a key that it lacks. */
static int64_t neutral(const struct nf_operation *shape)
{
    netfold_pair pair = {.value.real = shape->op == NETFOLD_MIN ? INFINITY : -INFINITY};

    if (shape->type == NETFOLD_INT64 && shape->op == NETFOLD_SUM)
        return 0;
    if (shape->type == NETFOLD_INT64)
        return shape->op == NETFOLD_MIN ? INT64_MAX : INT64_MIN;
    pair.value.real = shape->op == NETFOLD_SUM ? -0.0 : pair.value.real;
    return pair.value.integer;
}

/* A key that two ranks announced has two slots. Its values all go to the first. */
static netfold_status take_slots(struct tally *tally, const netfold_pair *keys, uint64_t count)
{
    int64_t *values = reallocarray(tally->values, tally->slots + count + 1, sizeof *values);
    bool *placed = values ? calloc(tally->own_count + 1, sizeof *placed) : NULL;
    uint64_t left = 0;

    tally->values = values ? values : tally->values;
    if (!placed)
        return nf_api_give_up_memory(tally->comm);
    for (uint64_t i = 0; i < count; i++) {
        const netfold_pair *own =
            bsearch(&keys[i], tally->own, tally->own_count, sizeof *keys, nf_compare_keys);

        values[tally->slots++] =
            own && !placed[own - tally->own] ? own->value.integer : neutral(&tally->shape);
        if (own)
            placed[own - tally->own] = true;
    }
    for (uint64_t i = 0; i < tally->own_count; i++) {
        if (!placed[i])
            tally->own[left++] = tally->own[i];
    }
    tally->hits = tally->own_count - left;
    tally->own_count = left;
    free(placed);
    return NETFOLD_OK;
}

static netfold_status announce(struct tally *tally, struct nf_span ranks)
{
    uint64_t before = tally->pair_count;
    netfold_status status = join_lists(tally, ranks, NF_KEYS_ALONE);

    if (status == NETFOLD_OK)
        status = take_slots(tally, tally->pairs + before, tally->pair_count - before);
    if (!tally->is_root)
        forget_lists(tally);
    return status;
}

/* The last ranks have nobody left to share with, so they always spill. */
static netfold_status give_out_slots(struct tally *tally)
{
    struct nf_span ranks = {0, 1};
    netfold_status status = NETFOLD_OK;
    uint64_t announced = 0;
    unsigned poor = 0;

    while (status == NETFOLD_OK && ranks.end < tally->comm->size && tally->slots < SLOTS_MAX) {
        uint64_t before = tally->slots;

        status = take_census(tally, ranks, NF_KEYS_ALONE);
        if (announced > 0)
            poor = tally->census->hits < announced + announced / POOR_SHARE ? poor + 1 : 0;
        if (status != NETFOLD_OK || poor == POOR_ROUNDS_MAX)
            break;
        status = announce(tally, ranks);
        announced = tally->slots - before;
        ranks = (struct nf_span){ranks.end, ranks.end + nf_max(ranks.end / GROWTH, 1)};
    }
    return status;
}

/* A sum of integers travels in the narrowest type that cannot overflow. */
static netfold_type type_of_slots(const struct tally *tally)
{
    uint64_t magnitude = tally->census->magnitude;

    if (tally->shape.type != NETFOLD_INT64 || tally->shape.op != NETFOLD_SUM ||
        magnitude > INT32_MAX)
        return tally->shape.type;
    return magnitude > INT16_MAX ? NETFOLD_INT32 : NETFOLD_INT16;
}

static netfold_status fold_slots(const struct tally *tally)
{
    netfold_type type = type_of_slots(tally);
    size_t size = nf_type_size(type);
    size_t unused = 8 * (sizeof(int64_t) - size);
    char *narrow = (char *)tally->values;

    for (uint64_t i = 0; i < tally->slots; i++)
        memmove(narrow + i * size, &tally->values[i], size);
    netfold_status status = nf_api_run(
        tally->comm, (struct nf_operation){
                         narrow, narrow, tally->slots, type, tally->shape.op, NF_TASK,
                         .role = {NF_ALL_BYTES, tally->is_root, .senders = tally->comm->size}});
    for (uint64_t i = 0; tally->is_root && i < tally->slots; i++) {
        uint64_t bits = 0;

        memcpy(&bits, narrow + i * size, size);
        tally->pairs[i].value.integer = (int64_t)(bits << unused) >> unused;
    }
    return status;
}

/* ---- The whole ---- */

static netfold_status gather(struct tally *tally)
{
    struct nf_span everyone = {0, tally->comm->size};
    enum nf_packing packing = tally->shape.type == NETFOLD_INT64 ? NF_WITH_INTEGERS : NF_WITH_REALS;
    netfold_status status = give_out_slots(tally);

    if (status == NETFOLD_OK)
        status = take_census(tally, everyone, packing);
    if (status == NETFOLD_OK)
        status = fold_slots(tally);
    return status == NETFOLD_OK ? join_lists(tally, everyone, packing) : status;
}

netfold_status netfold_reduce_by_key(netfold_comm *comm, const netfold_pair *pairs, uint64_t count,
                                     netfold_type type, netfold_op op, int root,
                                     netfold_sink_fn sink, void *context)
{
    struct tally tally = {
        comm,
        {.type = type, .op = op, .collective = NF_BY_KEY, .root = (uint32_t)root},
        .is_root = root == netfold_comm_rank(comm),
    };
    struct nf_error error;

    if (!check(&tally, pairs, count, sink, &error))
        return nf_api_refuse(comm, &error);
    netfold_status status = nf_api_run(comm, tally.shape); /* This compares the ranks' arguments. */
    if (status == NETFOLD_OK)
        status = adopt(&tally, pairs, count);
    if (status == NETFOLD_OK)
        status = gather(&tally);
    if (status == NETFOLD_OK && tally.is_root &&
        sink(context, tally.pairs, nf_pairs_coalesce(tally.pairs, tally.pair_count, tally.combine)))
        status =
            nf_api_give_up(comm, NETFOLD_ERR_ABORTED, "rank %d gave up: its sink failed", root);
    forget_lists(&tally);
    free(tally.own);
    free(tally.census);
    free(tally.values);
    free(tally.pairs);
    return status;
}
