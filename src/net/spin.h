/* How a thread polls without keeping its core from others.
 *
 * It yields now and then, and learns from how long that takes. If nobody else ran, it polls for
 * longer before the next yield. If another poller ran, it yields after every look. If a thread that
 * computes ran, it stops polling for a while: each yield would cost a time slice, where a sleeper
 * is woken at once. */
#ifndef NF_NET_SPIN_H
#define NF_NET_SPIN_H

#include "base/numbers.h"

#define NF_SPIN_TIME (200 * NF_MICROSECOND) /* A thread sleeps after so long without news. */

/* It starts as zeros, and is for one thread at a time. */
struct nf_spin {
    nf_time stint;      /* How long to poll between two yields. */
    nf_time resumes_at; /* The thread does not poll before this time. */
    unsigned halvings;  /* Of NF_SPIN_TIME, since recent waits have outlasted it. */
    nf_time pause;      /* How long the latest break from polling is. */
};

static inline bool nf_spin_is_allowed(const struct nf_spin *spin, nf_time now)
{
    return now >= spin->resumes_at;
}

/* How long to poll before sleeping. */
static inline nf_time nf_spin_time(const struct nf_spin *spin)
{
    return NF_SPIN_TIME >> spin->halvings;
}

/* For a wait that has ended in sleep, with its whole length. As in Linux's halt polling, long waits
 * shorten the polling, which gains them nothing. */
void nf_spin_note_sleep(struct nf_spin *spin, nf_time waited);

/* Returns the time after the yield. */
nf_time nf_spin_yield(struct nf_spin *spin);

/* Between two looks at memory: leaves the core to its other hardware thread. */
static inline void nf_spin_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
