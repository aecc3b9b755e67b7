#include "net/poller.h"

#include "base/clock.h"
#include "net/socket.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define SPIN (200 * NF_MICROSECOND)
/* Threads that poll too give the core back sooner than this, and one that computes does not. Beside
 * that one, each yield would cost a time slice, where a sleeper is woken at once. */
#define SLOW_YIELD (300 * NF_MICROSECOND)
#define PAUSE_MIN (5 * NF_MILLISECOND)
#define PAUSE_MAX NF_SECOND

static bool fail(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot watch a descriptor: %s",
                   nf_errno_text(errno));
}

bool nf_poller_open(struct nf_poller *poller, struct nf_error *error)
{
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    poller->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (poller->fd < 0 || poller->wake_fd < 0)
        return fail(error);
    return nf_poller_add(poller, poller->wake_fd, NF_POLLER_SLOTS, error);
}

void nf_poller_close(struct nf_poller *poller)
{
    nf_close(&poller->fd);
    nf_close(&poller->wake_fd);
}

bool nf_poller_add(struct nf_poller *poller, int fd, unsigned slot, struct nf_error *error)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = slot};

    return epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &event) == 0 || fail(error);
}

void nf_poller_watch(struct nf_poller *poller, int fd, unsigned slot, bool watch)
{
    struct epoll_event event = {.events = watch ? EPOLLIN : 0, .data.u32 = slot};

    epoll_ctl(poller->fd, EPOLL_CTL_MOD, fd, &event);
}

void nf_poller_wake(struct nf_poller *poller)
{
    eventfd_write(poller->wake_fd, 1);
}

uint64_t nf_poller_wait(struct nf_poller *poller, nf_time deadline)
{
    struct epoll_event events[NF_POLLER_SLOTS + 1];
    int timeout = deadline == 0 ? 0 : nf_poll_timeout(deadline);
    int count = epoll_wait(poller->fd, events, NF_LENGTH(events), timeout);
    uint64_t ready = 0;
    eventfd_t wakes = 0;

    for (int i = 0; i < count; i++)
        ready |= UINT64_C(1) << events[i].data.u32;
    if (ready & NF_POLLER_WOKEN)
        eventfd_read(poller->wake_fd, &wakes);
    return ready;
}

/* The pause grows for as long as the core is found busy right after it. */
static void pause_polling(struct nf_poller *poller, nf_time yielded, nf_time now)
{
    bool again = yielded < poller->spin_from + PAUSE_MIN;

    poller->pause = again ? nf_min(4 * poller->pause, PAUSE_MAX) : PAUSE_MIN;
    poller->spin_from = now + poller->pause;
}

uint64_t nf_poller_wait_eagerly(struct nf_poller *poller, nf_time deadline)
{
    nf_time now = nf_now();
    nf_time end = now + SPIN;
    uint64_t ready = 0;

    while (!ready && now < end && now >= poller->spin_from) {
        nf_time before = now;

        sched_yield();
        ready = nf_poller_wait(poller, 0);
        now = nf_now();
        if (now - before > SLOW_YIELD)
            pause_polling(poller, before, now);
    }
    return ready ? ready : nf_poller_wait(poller, deadline);
}
