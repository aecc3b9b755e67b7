#ifndef NF_BASE_CLOCK_H
#define NF_BASE_CLOCK_H

#include "base/numbers.h"

#include <time.h>

nf_time nf_now(void);

/* The time since 1970. Hosts agree on it, but it may jump. */
nf_time nf_wall_clock(void);

static inline nf_time nf_time_of(struct timespec time)
{
    return (nf_time)time.tv_sec * NF_SECOND + (nf_time)time.tv_nsec;
}

static inline struct timespec nf_timespec_of(nf_time time)
{
    return (struct timespec){(time_t)(time / NF_SECOND), (long)(time % NF_SECOND)};
}

/* The timeout that makes poll() or epoll_wait() return at `deadline`, and not before it. */
int nf_poll_timeout(nf_time deadline);

#endif
