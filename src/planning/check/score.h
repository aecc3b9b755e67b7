/* Replays a schedule, and says how good it is. It uses none of the schedulers' code. */
#ifndef NF_PLANNING_CHECK_SCORE_H
#define NF_PLANNING_CHECK_SCORE_H

#include "planning/check/replay.h"

/* Times are in seconds. A job's completion time runs from its arrival. What it does not spend
 * computing is its communication time, so that includes waiting. */
struct nf_score {
    double mean_completion;
    double tail_completion; /* the 99th percentile */
    double mean_communication;
    double makespan; /* from the first arrival */
    uint64_t reconfigurations;
    nf_time *ends; /* of each job, in the schedule's arena */
};

/* It sorts the sendings by their jobs and times. False if a rule is broken, or a job never ends. */
bool nf_schedule_score(struct nf_schedule *schedule, const struct nf_workload *workload,
                       struct nf_score *score, struct nf_error *error);

/* What no schedule can beat: each job alone, at the most that its links and ports carry. */
struct nf_score nf_workload_bound(const struct nf_workload *workload, struct nf_arena *arena);

#endif
