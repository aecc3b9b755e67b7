#include "planning/check/score.h"

#include "planning/check/capacity.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

static void sum_up(struct nf_score *score, const struct nf_workload *workload,
                   struct nf_arena *arena)
{
    uint32_t count = workload->jobs.count;
    nf_time *times = NF_NEW(arena, nf_time, count);

    for (uint32_t i = 0; i < count; i++) {
        const struct nf_training *job = &workload->jobs.at[i];

        times[i] = score->ends[i] - job->arrival;
        score->mean_completion += nf_seconds(times[i]) / count;
        score->mean_communication +=
            nf_seconds(times[i] - nf_min(job->iterations * job->compute, times[i])) / count;
        score->makespan =
            fmax(score->makespan, nf_seconds(score->ends[i] - workload->jobs.at->arrival));
    }
    qsort(times, count, sizeof *times, nf_compare_numbers);
    score->tail_completion = nf_seconds(times[nf_divide_up(99 * (uint64_t)count, 100) - 1]);
}

static int by_job_and_start(const void *first, const void *second)
{
    const struct nf_sending *a = first;
    const struct nf_sending *b = second;
    int order = nf_compare_indices(&a->job, &b->job);

    order = order ? order : nf_compare_numbers(&a->when.from, &b->when.from);
    return order ? order : nf_compare_numbers(&a->when.until, &b->when.until);
}

/* Replays one job through its sendings, which start at index `*next`, and moves `*next` past
 * them. */
static bool replay_job(const struct nf_schedule *schedule, const struct nf_workload *workload,
                       uint32_t number, uint32_t *next, nf_time *end, struct nf_error *error)
{
    const struct nf_training *job = &workload->jobs.at[number];
    struct nf_replay replay = nf_replay_start(job);

    for (nf_time until = 0;
         *next < schedule->sendings.count && schedule->sendings.at[*next].job == number; ++*next) {
        const struct nf_sending *sending = &schedule->sendings.at[*next];

        if (sending->when.from < until)
            return invalid(error, "at %" PRIu64 " ns, job '%s' has two windows to send in",
                           sending->when.from, job->name);
        if (!nf_replay_run(&replay, job, sending->when, nf_sending_rate(sending)))
            return invalid(error,
                           "from %" PRIu64
                           " ns, job '%s' never falls into step with its repeating window",
                           sending->when.from, job->name);
        until = sending->when.until;
    }
    *end = replay.ready;
    if (replay.iterations > 0 && !nf_training_sends(job))
        return invalid(error, "job '%s' computes for over a century", job->name);
    return replay.iterations == 0 ||
           invalid(error, "job '%s' never ends: %" PRIu64 " of its iterations are left", job->name,
                   replay.iterations);
}

bool nf_schedule_score(struct nf_schedule *schedule, const struct nf_workload *workload,
                       struct nf_score *score, struct nf_error *error)
{
    uint32_t next = 0;

    *score = (struct nf_score){.ends = NF_NEW(&schedule->arena, nf_time, workload->jobs.count)};
    if (schedule->sendings.count > 0)
        qsort(schedule->sendings.at, schedule->sendings.count, sizeof *schedule->sendings.at,
              by_job_and_start);
    if (!nf_capacity_check(schedule, workload, &score->reconfigurations, error))
        return false;
    for (uint32_t job = 0; job < workload->jobs.count; job++) {
        if (!replay_job(schedule, workload, job, &next, &score->ends[job], error))
            return false;
    }
    sum_up(score, workload, &schedule->arena);
    return true;
}

/* ---- The bound ---- */

/* An upper bound on a job's rate. A tree over q racks has an edge at each of them, and at least q -
 * 1 edges in all. */
static double most_for(const struct nf_racks *racks, const struct nf_training *job,
                       const double *reaches)
{
    bool has_worker[NF_RACKS_MAX] = {0};
    double on_hosts = INFINITY;
    double on_racks = INFINITY;
    double all = 0;
    uint32_t count = 0;

    for (uint32_t i = 0; i < job->workers.count; i++) {
        uint32_t rack = racks->of[job->workers.at[i]];
        uint64_t rate = nf_racks_host_rate(racks, job->workers.at[i]);

        on_hosts = rate > 0 ? fmin(on_hosts, (double)rate) : on_hosts;
        on_racks = fmin(on_racks, reaches[rack]);
        count += !has_worker[rack];
        has_worker[rack] = true;
    }
    for (uint32_t rack = 0; rack < racks->count; rack++)
        all += reaches[rack];
    return count == 1 ? on_hosts : fmin(on_hosts, fmin(on_racks, all / (2 * (count - 1))));
}

struct nf_score nf_workload_bound(const struct nf_workload *workload, struct nf_arena *arena)
{
    const struct nf_racks *racks = &workload->racks;
    const struct nf_topology *topology = racks->topology;
    struct nf_score score = {.ends = NF_NEW(arena, nf_time, workload->jobs.count)};
    /* The total rate that can leave each rack. */
    double *reaches = NF_NEW(arena, double, racks->count);

    for (uint32_t rack = 0; rack < racks->count; rack++)
        reaches[rack] = nf_rack_node(racks, rack)->optical_ports *
                        (double)nf_rack_node(racks, rack)->optical_rate;
    for (uint32_t arc = 0; arc < 2 * topology->links.count; arc++) {
        if (racks->of[nf_arc_from(topology, arc)] != racks->of[nf_arc_to(topology, arc)])
            reaches[racks->of[nf_arc_from(topology, arc)]] +=
                (double)nf_link_wired_rate(topology, &topology->links.at[arc / 2]);
    }
    for (uint32_t i = 0; i < workload->jobs.count; i++) {
        const struct nf_training *job = &workload->jobs.at[i];
        struct nf_replay replay = nf_replay_start(job);

        if (nf_training_sends(job))
            nf_replay_run(&replay, job, (struct nf_time_window){0, NF_HORIZON},
                          (uint64_t)ceil(most_for(racks, job, reaches)));
        score.ends[i] = replay.ready;
    }
    sum_up(&score, workload, arena);
    return score;
}
