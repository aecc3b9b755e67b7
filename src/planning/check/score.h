/* Replays a schedule and scores it. It uses none of the schedulers' code. */
#ifndef NF_PLANNING_CHECK_SCORE_H
#define NF_PLANNING_CHECK_SCORE_H

#include "planning/check/replay.h"

/* Times are in seconds. A job's completion time runs from its arrival to its end. Its communication
 * time is all of that which it does not spend computing, including waits. */
struct nf_score {
    double mean_completion;
    double tail_completion; /* The 99th percentile of the completion times. */
    double mean_communication;
    double makespan; /* From the first arrival to the last end. */
    uint64_t reconfigurations;
    nf_time *ends; /* When each job ends. This is in the schedule's arena. */
};

/* Sorts the sendings by job and time. Returns false if a rule is broken or a job never ends. */
bool nf_schedule_score(struct nf_schedule *schedule, const struct nf_workload *workload,
                       struct nf_score *score, struct nf_error *error);

/* Returns a lower bound for any schedule: each job runs alone, at the full rate of its links and
 * ports. */
struct nf_score nf_workload_bound(const struct nf_workload *workload, struct nf_arena *arena);

#endif
