/* What all communicators of a process share: one loop of control channels, and the thread that
 * turns it and steps their sessions. It exists while it has members. One lock guards it, the
 * sessions and the control ports. Unless it says otherwise, each function needs that lock. */
#ifndef NF_CLIENT_RUNTIME_H
#define NF_CLIENT_RUNTIME_H

#include "channel/loop.h"
#include "net/poller.h"

#include <pthread.h>
#include <sys/queue.h>

struct nf_runtime;

/* Embedded in whatever the thread steps. */
struct nf_member {
    /* It is called at each turn of the loop. `is_due` says that the deadline which it
     * last returned has passed. It returns the next. */
    nf_time (*step)(struct nf_member *member, bool is_due);
    nf_time deadline; /* The member may set it to 0 in an event's handler. */
    struct nf_runtime *runtime;
    LIST_ENTRY(nf_member) link;
};

extern pthread_mutex_t nf_runtime_lock;

/* Adds a member, whose `step` is set. The first starts the runtime. */
bool nf_runtime_add(struct nf_member *member, struct nf_error *error);

/* The last member stops the runtime, and releases the lock meanwhile. */
void nf_runtime_remove(struct nf_member *member);

struct nf_loop *nf_runtime_loop(const struct nf_runtime *runtime);

/* Any thread may wake the runtime's through this, without the lock. */
struct nf_poller *nf_runtime_poller(struct nf_runtime *runtime);

/* After a caller has given a member an event: steps it now, and sends what comes of that. Once the
 * runtime has halted, it does nothing. */
void nf_runtime_step(struct nf_member *member);

/* Releases the lock until the member has signalled, or nf_now() reaches `until`. Returns false at
 * once if the runtime has halted, since no signal can come then. */
bool nf_runtime_wait(struct nf_member *member, nf_time until);
void nf_runtime_signal(struct nf_member *member);

/* At exit: stops the thread and frees nothing. It releases the lock meanwhile. A later member gets
 * a new runtime. */
void nf_runtime_halt(void);
bool nf_runtime_has_halted(const struct nf_runtime *runtime);

/* In a forked child: closes its copies of the descriptors. A later member gets a new runtime. */
void nf_runtime_disown(void);

#endif
