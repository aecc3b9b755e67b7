#include "planning/optics/scribe.h"

#include <math.h>
#include <string.h>

/* A group that is running. */
struct nf_cycle {
    uint64_t hash;
    nf_time start;
    uint32_t first; /* of its circuits' entries */
    uint32_t end;
};

struct nf_scribe nf_scribe_make(const struct nf_fabric *fabric, struct nf_schedule *schedule,
                                uint32_t jobs)
{
    struct nf_arena *arena = &schedule->arena;
    struct nf_scribe scribe = {fabric,
                               schedule,
                               0,
                               NF_NEW(arena, uint16_t, fabric->pairs),
                               NF_NEW(arena, uint16_t, fabric->pairs),
                               .jobs = NF_NEW(arena, struct nf_sent, jobs)};

    for (uint32_t job = 0; job < jobs; job++)
        scribe.jobs[job].entry = NF_NONE;
    return scribe;
}

/* ---- Circuits ---- */

static uint32_t pair_of(const struct nf_scribe *scribe, uint32_t entry)
{
    const uint32_t *ends = scribe->schedule->circuits.at[entry].ends;

    return nf_pair_of(scribe->fabric, ends[0], ends[1]);
}

static void add_circuit(const struct nf_scribe *scribe, uint32_t pair, struct nf_window when)
{
    uint32_t count = scribe->fabric->count;

    NF_PUSH(&scribe->schedule->arena, scribe->schedule->circuits,
            (struct nf_timed_circuit){{pair / count, pair % count}, when});
}

/* The newest circuits of a pair go first, since they may still be dark. */
static void wire_steadily(struct nf_scribe *scribe, const uint16_t *wiring)
{
    struct nf_schedule *schedule = scribe->schedule;
    uint32_t kept = 0;

    memset(scribe->set, 0, scribe->fabric->pairs * sizeof *scribe->set);
    for (uint32_t i = 0; i < scribe->steady.count; i++) {
        uint32_t entry = scribe->steady.at[i];
        uint32_t pair = pair_of(scribe, entry);

        if (scribe->set[pair] < wiring[pair]) {
            scribe->set[pair]++;
            scribe->steady.at[kept++] = entry;
        } else {
            schedule->circuits.at[entry].when.until = scribe->now;
        }
    }
    scribe->steady.count = kept;
    for (uint32_t pair = 0; pair < scribe->fabric->pairs; pair++) {
        for (; scribe->set[pair] < wiring[pair]; scribe->set[pair]++) {
            NF_PUSH(&schedule->arena, scribe->steady, schedule->circuits.count);
            add_circuit(scribe, pair, (struct nf_window){scribe->now, NF_HORIZON});
        }
    }
}

static void find_lit(struct nf_scribe *scribe)
{
    memset(scribe->lit, 0, scribe->fabric->pairs * sizeof *scribe->lit);
    scribe->next_lit = NF_NEVER;
    for (uint32_t i = 0; i < scribe->steady.count; i++) {
        nf_time from = scribe->schedule->circuits.at[scribe->steady.at[i]].when.from;
        nf_time lit_at = from > 0 ? from + scribe->fabric->racks->topology->reconfigure : 0;

        if (lit_at <= scribe->now)
            scribe->lit[pair_of(scribe, scribe->steady.at[i])]++;
        else
            scribe->next_lit = nf_min(scribe->next_lit, lit_at);
    }
}

static const struct nf_cycle *find_cycle(const struct nf_scribe *scribe, uint64_t hash)
{
    for (uint32_t i = 0; i < scribe->cycles.count; i++) {
        if (scribe->cycles.at[i].hash == hash)
            return &scribe->cycles.at[i];
    }
    return NULL;
}

static void start_cycle(struct nf_scribe *scribe, const struct nf_group *group)
{
    struct nf_schedule *schedule = scribe->schedule;
    nf_time delay = scribe->fabric->racks->topology->reconfigure;
    uint32_t first = schedule->circuits.count;

    for (const struct nf_turn *turn = group->turns; turn < group->turns + group->count; turn++) {
        for (uint32_t pair = 0; turn->wiring && pair < scribe->fabric->pairs; pair++) {
            for (uint32_t i = 0; i < turn->wiring[pair]; i++)
                add_circuit(scribe, pair,
                            (struct nf_window){scribe->now + turn->offset - delay, NF_HORIZON,
                                               group->period, delay + turn->length});
        }
    }
    NF_PUSH(&schedule->arena, scribe->cycles,
            (struct nf_cycle){group->hash, scribe->now, first, schedule->circuits.count});
}

void nf_scribe_wire(struct nf_scribe *scribe, const uint16_t *wiring, const nf_groups *groups)
{
    wire_steadily(scribe, wiring);
    find_lit(scribe);
    for (uint32_t i = scribe->cycles.count; i-- > 0;) {
        struct nf_cycle *cycle = &scribe->cycles.at[i];
        bool goes_on = false;

        for (uint32_t j = 0; j < groups->count; j++)
            goes_on |= groups->at[j].hash == cycle->hash;
        if (goes_on)
            continue;
        for (uint32_t entry = cycle->first; entry < cycle->end; entry++)
            scribe->schedule->circuits.at[entry].when.until = scribe->now;
        *cycle = scribe->cycles.at[--scribe->cycles.count];
    }
    for (uint32_t i = 0; i < groups->count; i++) {
        if (!find_cycle(scribe, groups->at[i].hash))
            start_cycle(scribe, &groups->at[i]);
    }
}

/* ---- Jobs ---- */

double nf_share_while_dark(const struct nf_fabric *fabric, const struct nf_share *share,
                           const uint16_t *set, const uint16_t *lit)
{
    double part = 1;

    for (const struct nf_use *use = share->uses.at; use < share->uses.at + share->uses.count;
         use++) {
        if (use->resource >= fabric->pairs || lit[use->resource] >= set[use->resource])
            continue;
        double wired =
            fabric->stock.capacities[use->resource] / nf_pair_rate(fabric, use->resource);
        part = fmin(part, (wired + lit[use->resource]) / (wired + set[use->resource]));
    }
    return part * share->rate;
}

void nf_scribe_stop(struct nf_scribe *scribe, uint32_t job)
{
    if (scribe->jobs[job].entry != NF_NONE)
        scribe->schedule->sendings.at[scribe->jobs[job].entry].when.until = scribe->now;
    scribe->jobs[job] = (struct nf_sent){NF_NONE};
}

static struct nf_window window_of(const struct nf_scribe *scribe, const struct nf_group *group,
                                  const struct nf_turn *turn)
{
    const struct nf_cycle *cycle = group ? find_cycle(scribe, group->hash) : NULL;

    if (!cycle)
        return (struct nf_window){scribe->now, NF_HORIZON};
    nf_time first = cycle->start + turn->offset;
    return (struct nf_window){
        first +
            nf_divide_up(scribe->now - nf_min(first, scribe->now), group->period) * group->period,
        NF_HORIZON, group->period, turn->length};
}

static uint64_t rate_of(const struct nf_scribe *scribe, const struct nf_share *share)
{
    return (uint64_t)(scribe->next_lit == NF_NEVER
                          ? share->rate
                          : nf_share_while_dark(scribe->fabric, share, scribe->set, scribe->lit));
}

void nf_scribe_send(struct nf_scribe *scribe, const struct nf_demand *demand,
                    const struct nf_group *group, const struct nf_turn *turn)
{
    struct nf_schedule *schedule = scribe->schedule;
    struct nf_sending sending = {demand->job, .when = window_of(scribe, group, turn)};
    const struct nf_share *end = demand->shares.at + demand->shares.count;
    uint64_t hash = group ? group->hash : 0;

    for (const struct nf_share *share = demand->shares.at; share < end; share++) {
        hash += nf_mix(share->hash) * rate_of(scribe, share);
        sending.count += rate_of(scribe, share) > 0;
    }
    if (hash == scribe->jobs[demand->job].hash)
        return;
    nf_scribe_stop(scribe, demand->job);
    if (sending.count == 0)
        return;
    struct nf_rack_tree *tree = sending.trees =
        NF_NEW(&schedule->arena, struct nf_rack_tree, sending.count);
    for (const struct nf_share *share = demand->shares.at; share < end; share++) {
        if (rate_of(scribe, share) > 0)
            *tree++ =
                (struct nf_rack_tree){rate_of(scribe, share), share->tree.count,
                                      nf_arena_copy(&schedule->arena, share->tree.branches,
                                                    share->tree.count, sizeof(struct nf_branch))};
    }
    scribe->jobs[demand->job] = (struct nf_sent){schedule->sendings.count, hash};
    NF_PUSH(&schedule->arena, schedule->sendings, sending);
}

static bool close_window(struct nf_window *when, nf_time now)
{
    when->until = nf_min(when->until, now);
    return when->from < when->until;
}

void nf_scribe_finish(struct nf_scribe *scribe)
{
    struct nf_schedule *schedule = scribe->schedule;
    uint32_t circuits = 0;
    uint32_t sendings = 0;

    for (uint32_t i = 0; i < schedule->circuits.count; i++) {
        if (close_window(&schedule->circuits.at[i].when, scribe->now))
            schedule->circuits.at[circuits++] = schedule->circuits.at[i];
    }
    for (uint32_t i = 0; i < schedule->sendings.count; i++) {
        if (close_window(&schedule->sendings.at[i].when, scribe->now))
            schedule->sendings.at[sendings++] = schedule->sendings.at[i];
    }
    schedule->circuits.count = circuits;
    schedule->sendings.count = sendings;
}
