#include "net/poller.h"

#include "base/clock.h"
#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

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

uint64_t nf_poller_wait_eagerly(struct nf_poller *poller, nf_time deadline)
{
    nf_time now = nf_now();
    nf_time end = now + NF_SPIN_TIME;
    nf_time yield_at = now + poller->spin.stint;
    uint64_t ready = 0;

    for (; !ready && now < end && nf_spin_is_allowed(&poller->spin, now); now = nf_now()) {
        if (now >= yield_at) {
            now = nf_spin_yield(&poller->spin);
            yield_at = now + poller->spin.stint;
        }
        ready = nf_poller_wait(poller, 0);
    }
    return ready ? ready : nf_poller_wait(poller, deadline);
}
