/* Waits for descriptors, or for another thread's wake-up. */
#ifndef NF_NET_POLLER_H
#define NF_NET_POLLER_H

#include "base/error.h"
#include "net/spin.h"

#define NF_POLLER_SLOTS 63
#define NF_POLLER_WOKEN (UINT64_C(1) << NF_POLLER_SLOTS)
#define NF_POLLER_CLOSED ((struct nf_poller){.fd = -1, .wake_fd = -1})

struct nf_poller {
    int fd; /* It is readable when nf_poller_wait() would return at once. */
    int wake_fd;
    struct nf_spin spin; /* Of the thread that waits eagerly. */
};

bool nf_poller_open(struct nf_poller *poller, struct nf_error *error);
void nf_poller_close(struct nf_poller *poller);

bool nf_poller_add(struct nf_poller *poller, int fd, unsigned slot, struct nf_error *error);

/* Stops or resumes watching a descriptor that was added. It wakes no waiting thread needlessly. */
void nf_poller_watch(struct nf_poller *poller, int fd, unsigned slot, bool watch);

void nf_poller_wake(struct nf_poller *poller);

/* Returns a bit for each readable slot, and NF_POLLER_WOKEN. A deadline of 0 only looks. */
uint64_t nf_poller_wait(struct nf_poller *poller, nf_time deadline);

/* The same, but it polls for a short while before it sleeps, which saves a wake-up. It may pass the
 * deadline by that while. For one thread at a time. */
uint64_t nf_poller_wait_eagerly(struct nf_poller *poller, nf_time deadline);

#endif
