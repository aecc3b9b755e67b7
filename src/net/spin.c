#include "net/spin.h"

#include "base/clock.h"

#include <sched.h>

/* A yield that switches to another thread and back takes longer than this. */
#define QUICK_YIELD NF_MICROSECOND
/* Threads that poll too give the core back sooner than this, and one that computes does not. */
#define SLOW_YIELD (300 * NF_MICROSECOND)
#define STINT_MIN (NF_MICROSECOND / 8)
#define STINT_MAX (16 * NF_MICROSECOND)
#define HALVINGS_MAX 6
#define PAUSE_MIN (5 * NF_MILLISECOND)
#define PAUSE_MAX NF_SECOND

/* One slow yield may be a daemon's turn, and brings no pause. The pause grows for as long as the
 * core is found busy right after it. */
static void pause_polling(struct nf_spin *spin, nf_time yielded, nf_time now)
{
    bool again = yielded < spin->resumes_at + PAUSE_MIN;

    spin->pause = again ? nf_min(nf_max(4 * spin->pause, PAUSE_MIN), PAUSE_MAX) : 0;
    spin->resumes_at = now + spin->pause;
}

/* A yield does not always find a thread that computes: the scheduler may let the poller go on. */
void nf_spin_note_sleep(struct nf_spin *spin, nf_time waited)
{
    spin->halvings = waited > NF_SPIN_TIME ? (unsigned)nf_min(spin->halvings + 1, HALVINGS_MAX)
                                           : spin->halvings / 2;
}

nf_time nf_spin_yield(struct nf_spin *spin)
{
    nf_time before = nf_now();

    sched_yield();
    nf_time now = nf_now();
    spin->stint =
        now - before < QUICK_YIELD ? nf_double_within(spin->stint, STINT_MIN, STINT_MAX) : 0;
    if (now - before > SLOW_YIELD)
        pause_polling(spin, before, now);
    return now;
}
