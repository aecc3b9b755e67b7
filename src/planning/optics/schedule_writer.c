#include "planning/optics/schedule_writer.h"

#include <math.h>
#include <string.h>

/* A group whose turns are currently repeating. */
struct nf_cycle {
    uint64_t hash;
    nf_time start;
    uint32_t first; /* The range of its circuits' entries in the schedule. */
    uint32_t end;
};

struct nf_schedule_writer nf_schedule_writer_make(const struct nf_fabric *fabric,
                                                  struct nf_schedule *schedule, uint32_t jobs)
{
    struct nf_arena *arena = &schedule->arena;
    struct nf_schedule_writer writer = {fabric,
                                        schedule,
                                        0,
                                        NF_NEW(arena, uint16_t, fabric->pairs),
                                        NF_NEW(arena, uint16_t, fabric->pairs),
                                        .jobs = NF_NEW(arena, struct nf_sent, jobs)};

    for (uint32_t job = 0; job < jobs; job++)
        writer.jobs[job].entry = NF_NONE;
    return writer;
}

/* ---- Circuits ---- */

static uint32_t pair_of(const struct nf_schedule_writer *writer, uint32_t entry)
{
    const uint32_t *ends = writer->schedule->circuits.at[entry].ends;

    return nf_pair_of(writer->fabric, ends[0], ends[1]);
}

static void add_circuit(const struct nf_schedule_writer *writer, uint32_t pair,
                        struct nf_time_window when)
{
    uint32_t count = writer->fabric->count;

    NF_PUSH(&writer->schedule->arena, writer->schedule->circuits,
            (struct nf_timed_circuit){{pair / count, pair % count}, when});
}

/* When a pair loses circuits, the newest are removed first, since they may still be dark. */
static void wire_steadily(struct nf_schedule_writer *writer, const uint16_t *wiring)
{
    struct nf_schedule *schedule = writer->schedule;
    uint32_t kept = 0;

    memset(writer->set, 0, writer->fabric->pairs * sizeof *writer->set);
    for (uint32_t i = 0; i < writer->steady.count; i++) {
        uint32_t entry = writer->steady.at[i];
        uint32_t pair = pair_of(writer, entry);

        if (writer->set[pair] < wiring[pair]) {
            writer->set[pair]++;
            writer->steady.at[kept++] = entry;
        } else {
            schedule->circuits.at[entry].when.until = writer->now;
        }
    }
    writer->steady.count = kept;
    for (uint32_t pair = 0; pair < writer->fabric->pairs; pair++) {
        for (; writer->set[pair] < wiring[pair]; writer->set[pair]++) {
            NF_PUSH(&schedule->arena, writer->steady, schedule->circuits.count);
            add_circuit(writer, pair, (struct nf_time_window){writer->now, NF_HORIZON});
        }
    }
}

static void find_lit(struct nf_schedule_writer *writer)
{
    memset(writer->lit, 0, writer->fabric->pairs * sizeof *writer->lit);
    writer->next_lit = NF_NEVER;
    for (uint32_t i = 0; i < writer->steady.count; i++) {
        nf_time from = writer->schedule->circuits.at[writer->steady.at[i]].when.from;
        nf_time lit_at = from > 0 ? from + writer->fabric->racks->topology->reconfigure : 0;

        if (lit_at <= writer->now)
            writer->lit[pair_of(writer, writer->steady.at[i])]++;
        else
            writer->next_lit = nf_min(writer->next_lit, lit_at);
    }
}

static const struct nf_cycle *find_cycle(const struct nf_schedule_writer *writer, uint64_t hash)
{
    for (uint32_t i = 0; i < writer->cycles.count; i++) {
        if (writer->cycles.at[i].hash == hash)
            return &writer->cycles.at[i];
    }
    return NULL;
}

static void start_cycle(struct nf_schedule_writer *writer, const struct nf_turn_group *group)
{
    struct nf_schedule *schedule = writer->schedule;
    nf_time delay = writer->fabric->racks->topology->reconfigure;
    uint32_t first = schedule->circuits.count;

    for (const struct nf_turn *turn = group->turns; turn < group->turns + group->count; turn++) {
        for (uint32_t pair = 0; turn->wiring && pair < writer->fabric->pairs; pair++) {
            for (uint32_t i = 0; i < turn->wiring[pair]; i++)
                add_circuit(writer, pair,
                            (struct nf_time_window){writer->now + turn->offset - delay, NF_HORIZON,
                                                    group->period, delay + turn->length});
        }
    }
    NF_PUSH(&schedule->arena, writer->cycles,
            (struct nf_cycle){group->hash, writer->now, first, schedule->circuits.count});
}

void nf_schedule_writer_wire(struct nf_schedule_writer *writer, const uint16_t *wiring,
                             const nf_turn_groups *groups)
{
    wire_steadily(writer, wiring);
    find_lit(writer);
    for (uint32_t i = writer->cycles.count; i-- > 0;) {
        struct nf_cycle *cycle = &writer->cycles.at[i];
        bool goes_on = false;

        for (uint32_t j = 0; j < groups->count; j++)
            goes_on |= groups->at[j].hash == cycle->hash;
        if (goes_on)
            continue;
        for (uint32_t entry = cycle->first; entry < cycle->end; entry++)
            writer->schedule->circuits.at[entry].when.until = writer->now;
        *cycle = writer->cycles.at[--writer->cycles.count];
    }
    for (uint32_t i = 0; i < groups->count; i++) {
        if (!find_cycle(writer, groups->at[i].hash))
            start_cycle(writer, &groups->at[i]);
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
            fabric->available.capacities[use->resource] / nf_pair_rate(fabric, use->resource);
        part = fmin(part, (wired + lit[use->resource]) / (wired + set[use->resource]));
    }
    return part * share->rate;
}

void nf_schedule_writer_stop(struct nf_schedule_writer *writer, uint32_t job)
{
    if (writer->jobs[job].entry != NF_NONE)
        writer->schedule->sendings.at[writer->jobs[job].entry].when.until = writer->now;
    writer->jobs[job] = (struct nf_sent){NF_NONE};
}

static struct nf_time_window window_of(const struct nf_schedule_writer *writer,
                                       const struct nf_turn_group *group,
                                       const struct nf_turn *turn)
{
    const struct nf_cycle *cycle = group ? find_cycle(writer, group->hash) : NULL;

    if (!cycle)
        return (struct nf_time_window){writer->now, NF_HORIZON};
    nf_time first = cycle->start + turn->offset;
    return (struct nf_time_window){
        first +
            nf_divide_up(writer->now - nf_min(first, writer->now), group->period) * group->period,
        NF_HORIZON, group->period, turn->length};
}

static uint64_t rate_of(const struct nf_schedule_writer *writer, const struct nf_share *share)
{
    return (uint64_t)(writer->next_lit == NF_NEVER
                          ? share->rate
                          : nf_share_while_dark(writer->fabric, share, writer->set, writer->lit));
}

void nf_schedule_writer_send(struct nf_schedule_writer *writer, const struct nf_demand *demand,
                             const struct nf_turn_group *group, const struct nf_turn *turn)
{
    struct nf_schedule *schedule = writer->schedule;
    struct nf_sending sending = {demand->job, .when = window_of(writer, group, turn)};
    const struct nf_share *end = demand->shares.at + demand->shares.count;
    uint64_t hash = group ? group->hash : 0;

    for (const struct nf_share *share = demand->shares.at; share < end; share++) {
        hash += nf_mix(share->hash) * rate_of(writer, share);
        sending.count += rate_of(writer, share) > 0;
    }
    if (hash == writer->jobs[demand->job].hash)
        return;
    nf_schedule_writer_stop(writer, demand->job);
    if (sending.count == 0)
        return;
    struct nf_rack_tree *tree = sending.trees =
        NF_NEW(&schedule->arena, struct nf_rack_tree, sending.count);
    for (const struct nf_share *share = demand->shares.at; share < end; share++) {
        if (rate_of(writer, share) > 0)
            *tree++ =
                (struct nf_rack_tree){rate_of(writer, share), share->tree.count,
                                      nf_arena_copy(&schedule->arena, share->tree.branches,
                                                    share->tree.count, sizeof(struct nf_branch))};
    }
    writer->jobs[demand->job] = (struct nf_sent){schedule->sendings.count, hash};
    NF_PUSH(&schedule->arena, schedule->sendings, sending);
}

static bool close_window(struct nf_time_window *when, nf_time now)
{
    when->until = nf_min(when->until, now);
    return when->from < when->until;
}

void nf_schedule_writer_finish(struct nf_schedule_writer *writer)
{
    struct nf_schedule *schedule = writer->schedule;
    uint32_t circuits = 0;
    uint32_t sendings = 0;

    for (uint32_t i = 0; i < schedule->circuits.count; i++) {
        if (close_window(&schedule->circuits.at[i].when, writer->now))
            schedule->circuits.at[circuits++] = schedule->circuits.at[i];
    }
    for (uint32_t i = 0; i < schedule->sendings.count; i++) {
        if (close_window(&schedule->sendings.at[i].when, writer->now))
            schedule->sendings.at[sendings++] = schedule->sendings.at[i];
    }
    schedule->circuits.count = circuits;
    schedule->sendings.count = sendings;
}
