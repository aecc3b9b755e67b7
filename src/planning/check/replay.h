/* Runs one job through the windows in which it may send, exactly, however many its iterations. */
#ifndef NF_PLANNING_CHECK_REPLAY_H
#define NF_PLANNING_CHECK_REPLAY_H

#include "planning/check/schedule.h"

struct nf_course {
    uint64_t iterations; /* that have not ended */
    nf_time ready;       /* when its computing ends; after the last iteration, when that did */
    nf_uint128 left;     /* of this iteration's bits, times a second's nanoseconds */

    /* NULL, or told of each stretch of sending, which is then not skipped over. */
    void (*watch)(void *context, nf_time from, nf_time until);
    void *context;
};

/* For a job that sends nothing, it has ended already. */
struct nf_course nf_course_start(const struct nf_training *job);

/* Windows come in their order. False if a repeating one is too irregular to follow. */
bool nf_course_run(struct nf_course *course, const struct nf_training *job, struct nf_window when,
                   uint64_t rate);

static inline nf_time nf_time_to_send(nf_uint128 left, uint64_t rate)
{
    nf_uint128 time = (left + rate - 1) / rate;

    return time < NF_HORIZON ? (nf_time)time : NF_HORIZON;
}

#endif
