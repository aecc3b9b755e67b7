/* The time, less any long stretch in which this process did not run. A job that is suspended as a
 * whole must not take its ranks for dead when it resumes. */
#ifndef NF_BASE_RUN_CLOCK_H
#define NF_BASE_RUN_CLOCK_H

#include "base/numbers.h"

struct nf_run_clock {
    nf_time now;
    nf_time suspended; /* How far `now` lags behind the real time. */
    nf_time woke_at;   /* From a suspension of at least a timeout, or 0. */
};

/* Its owner must call this at least every eighth of the timeout. */
static inline nf_time nf_run_clock_advance(struct nf_run_clock *clock, nf_time real,
                                           nf_time timeout)
{
    nf_time gap = real - clock->suspended - clock->now;
    nf_time counted = nf_min(gap, timeout / 4);

    clock->suspended += gap - counted;
    clock->now += counted;
    if (gap >= timeout)
        clock->woke_at = clock->now;
    return clock->now;
}

/* A deadline on this clock, as a real time. */
static inline nf_time nf_run_clock_real(const struct nf_run_clock *clock, nf_time deadline)
{
    return deadline == NF_NEVER ? NF_NEVER : deadline + clock->suspended;
}

#endif
