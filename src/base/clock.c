#include "base/clock.h"

#include <limits.h>

static nf_time read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return nf_time_of(now);
}

nf_time nf_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

nf_time nf_wall_clock(void)
{
    return read_clock(CLOCK_REALTIME);
}

int nf_poll_timeout(nf_time deadline)
{
    if (deadline == NF_NEVER)
        return -1;
    nf_time now = nf_now();
    if (deadline <= now)
        return 0;
    return (int)nf_min(nf_divide_up(deadline - now, NF_MILLISECOND), INT_MAX);
}
