#include "base/clock.h"

#include <limits.h>
#include <time.h>

nf_time nf_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (nf_time)now.tv_sec * NF_SECOND + (nf_time)now.tv_nsec;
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
