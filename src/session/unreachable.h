/* The daemons that a process has found missing. A program may make many communicators: it hears of
 * a missing daemon once, and waits for it at most once in a while. */
#ifndef NF_SESSION_UNREACHABLE_H
#define NF_SESSION_UNREACHABLE_H

#include "base/numbers.h"
#include "proto/wire.h"

/* Zero is empty. Two names whose hashes collide only cost another warning. */
struct nf_unreachable_cache {
    struct nf_unreachable_entry {
        uint32_t hash;
        bool reported;
        nf_time skipped_until;
    } entries[NF_AGGREGATORS_MAX];
};

/* Keeps jobs from waiting for the daemon for a while. */
void nf_unreachable_add(struct nf_unreachable_cache *cache, const char *name, nf_time now);
bool nf_unreachable_has(const struct nf_unreachable_cache *cache, const char *name, nf_time now);

/* Notes that the user has been told that it is missing. Returns whether that is news. */
bool nf_unreachable_report(struct nf_unreachable_cache *cache, const char *name);

/* Returns whether it had been reported. */
bool nf_unreachable_remove(struct nf_unreachable_cache *cache, const char *name);

#endif
