/* Replays one job through the windows in which it may send. The result is exact, and takes little
 * time even for many iterations. */
#ifndef NF_PLANNING_CHECK_REPLAY_H
#define NF_PLANNING_CHECK_REPLAY_H

#include "planning/check/schedule.h"

struct nf_replay {
    uint64_t iterations; /* Iterations that have not ended. */
    nf_time ready;       /* When the job's computing ends, or when its last iteration ended. */
    nf_uint128 left;     /* The bits left in this iteration, multiplied by NF_SECOND. */

    /* If set, this is called for each interval of sending, and no interval is skipped. */
    void (*watch)(void *context, nf_time from, nf_time until);
    void *context;
};

/* Returns the job's state on arrival. A job that sends nothing is returned as already ended. */
struct nf_replay nf_replay_start(const struct nf_training *job);

/* Advances the job through one window. Windows must come in order of time. Returns false if a
 * repeating window is too irregular to follow. */
bool nf_replay_run(struct nf_replay *replay, const struct nf_training *job,
                   struct nf_time_window when, uint64_t rate);

static inline nf_time nf_time_to_send(nf_uint128 left, uint64_t rate)
{
    nf_uint128 time = (left + rate - 1) / rate;

    return time < NF_HORIZON ? (nf_time)time : NF_HORIZON;
}

#endif
