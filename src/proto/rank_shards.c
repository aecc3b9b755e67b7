/* How a rank's shards share its operations. proto/shard.h gives the rules. */
#include "proto/rank_private.h"

#include <stdlib.h>

struct part {
    _Alignas(NF_CACHE_LINE) struct nf_operation operation;
    struct nf_parts *all;
};

/* The parts of one operation, or of one of its stages. The first shard owns them. */
struct nf_parts {
    struct nf_parts *next;
    struct nf_operation *whole;
    uint64_t blocks;     /* Of all parts together. */
    atomic_uint running; /* A shard touches its part no more once it has lowered this. */
    struct part of[];    /* One for each further shard. */
};

/* ---- A further shard ---- */

static void take_parts(struct nf_rank *rank)
{
    struct nf_operation *oldest = NULL;

    if (!atomic_load(&rank->shard->inbox))
        return;
    for (struct nf_operation *part = atomic_exchange(&rank->shard->inbox, NULL), *next = NULL; part;
         part = next) {
        next = part->next;
        part->next = oldest;
        oldest = part;
    }
    for (struct nf_operation *part = oldest, *next = NULL; part; part = next) {
        next = part->next;
        nf_rank_queue(rank, part);
    }
    rank->part_taken_at = rank->now;
}

/* A part has no lead block, so nf_rank_end_finished() leaves it alone. */
void nf_shard_end_parts(struct nf_rank *rank)
{
    struct nf_shard *first = rank->shard->first;

    while (rank->oldest && rank->oldest->missing == 0) {
        struct nf_parts *all = NF_CONTAINER(rank->oldest, struct part, operation)->all;

        rank->oldest = rank->oldest->next;
        if (atomic_fetch_sub(&all->running, 1) == 1)
            first->driver->wake(first);
    }
}

/* ---- The first shard: handing parts out ---- */

static void post(struct nf_shard *shard, struct nf_operation *part)
{
    struct nf_operation *newest = atomic_load(&shard->inbox);

    do
        part->next = newest;
    while (!atomic_compare_exchange_weak(&shard->inbox, &newest, part));
    shard->driver->wake(shard);
}

/* Returns NULL without memory. A part is never staged, since the whole waits for it. */
static struct nf_parts *make_parts(const struct nf_plan *plan, struct nf_operation *whole)
{
    struct nf_parts *parts =
        aligned_alloc(NF_CACHE_LINE, sizeof *parts + (plan->threads - 1) * sizeof *parts->of);

    if (!parts)
        return NULL;
    *parts = (struct nf_parts){.whole = whole};
    for (struct part *part = parts->of; part < parts->of + plan->threads - 1; part++) {
        *part = (struct part){*whole, parts};
        part->operation.sparse = NULL;
        part->operation.calibrating = part->operation.lead_done = false;
        part->operation.missing = 0;
    }
    for (uint64_t lanes = plan->further_lanes; lanes; lanes &= lanes - 1) {
        uint32_t lane = (uint32_t)__builtin_ctzll(lanes);
        uint64_t blocks = nf_span_size(nf_operation_stripe(whole, lane));
        uint64_t *missing = &parts->of[plan->lanes[lane].shard - 1].operation.missing;

        parts->running += *missing == 0 && blocks > 0;
        parts->blocks += blocks;
        *missing += blocks;
    }
    return parts;
}

static void hand_out(struct nf_rank *rank, struct nf_operation *operation)
{
    struct nf_parts *parts = make_parts(&rank->plan, operation);
    struct nf_error error;

    if (!parts) {
        (void)nf_fail_memory(&error);
        nf_rank_fail(rank, &error);
        return;
    }
    if (parts->blocks == 0) {
        free(parts);
        return;
    }
    *(rank->parts ? &rank->newest_parts->next : &rank->parts) = parts;
    rank->newest_parts = parts;
    rank->handed_out = operation->ordinal;
    for (struct nf_shard *shard = rank->shard->next; shard; shard = shard->next) {
        struct nf_operation *part = &parts->of[shard->index - 1].operation;

        if (part->missing > 0)
            post(shard, part);
    }
}

/* As a lane does, it waits at a staged operation, whose next stage comes before the next call. */
void nf_shard_hand_out(struct nf_rank *rank, uint64_t last)
{
    while (rank->unshared && rank->unshared->ordinal <= last && !rank->awaits_stage) {
        struct nf_operation *operation = rank->unshared;

        rank->awaits_stage = nf_operation_is_staged(operation);
        rank->unshared = rank->awaits_stage ? operation : operation->next;
        if (rank->plan.further_lanes & ~operation->skipped)
            hand_out(rank, operation);
    }
    rank->congestion.shards = rank->parts ? rank->plan.threads : 1;
}

/* ---- The first shard: taking them back ---- */

static void merge(const struct nf_parts *parts, uint32_t count)
{
    struct nf_operation *whole = parts->whole;

    whole->missing -= parts->blocks;
    for (const struct part *part = parts->of; part < parts->of + count; part++) {
        if (part->operation.mismatched && !whole->mismatched) {
            whole->mismatched = true;
            whole->mismatch_lane = part->operation.mismatch_lane;
            whole->mismatch = part->operation.mismatch;
        }
    }
}

static void free_oldest_parts(struct nf_rank *rank)
{
    struct nf_parts *parts = rank->parts;

    rank->parts = parts->next;
    free(parts);
}

static void collect_parts(struct nf_rank *rank)
{
    while (rank->parts && atomic_load(&rank->parts->running) == 0) {
        merge(rank->parts, rank->plan.threads - 1);
        free_oldest_parts(rank);
    }
}

void nf_shard_free_parts(struct nf_rank *rank)
{
    while (rank->parts)
        free_oldest_parts(rank);
}

void nf_shard_recall(struct nf_rank *rank)
{
    for (struct nf_shard *shard = rank->shard->next; shard; shard = shard->next) {
        struct nf_rank *further = shard->driver->lock(shard);

        atomic_store(&shard->inbox, NULL);
        if (further)
            nf_rank_fail(further, &rank->error);
        shard->driver->unlock(shard);
    }
    nf_shard_free_parts(rank);
}

/* Each shard has a clock of its own, so a time counts from when the shard took its part. */
void nf_shard_take_times(struct nf_rank *rank, struct nf_lane_times *times)
{
    for (struct nf_shard *shard = rank->shard->next; shard; shard = shard->next) {
        struct nf_rank *further = shard->driver->lock(shard);

        for (uint64_t lanes = further->own_lanes; lanes; lanes &= lanes - 1) {
            struct nf_lane *lane = &further->lanes[__builtin_ctzll(lanes)];
            nf_time elapsed = lane->quiet_since - nf_min(lane->quiet_since, further->part_taken_at);

            times[lane - further->lanes] =
                (struct nf_lane_times){rank->calibration_run.started_at + elapsed, lane->busy_time};
            lane->busy_time = 0;
        }
        further->part_taken_at = NF_NEVER;
        shard->driver->unlock(shard);
    }
}

/* ---- Both ---- */

void nf_shard_catch_up(struct nf_rank *rank)
{
    atomic_bool *compresses = &rank->shard->first->compresses;

    if (nf_rank_is_further(rank)) {
        take_parts(rank);
        if (rank->compression.leads)
            rank->compression.enabled = atomic_load(compresses);
        return;
    }
    collect_parts(rank);
    if (atomic_load(compresses) != rank->compression.enabled)
        atomic_store(compresses, rank->compression.enabled);
}
