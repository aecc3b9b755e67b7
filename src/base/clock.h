#ifndef NF_BASE_CLOCK_H
#define NF_BASE_CLOCK_H

#include "base/numbers.h"

nf_time nf_now(void);

/* The timeout that makes poll() or epoll_wait() return at `deadline`, and not before it. */
int nf_poll_timeout(nf_time deadline);

#endif
