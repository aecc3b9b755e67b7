/* A job is isolated if its ranks cannot reach each other, as behind NAT. Its control messages pass
 * through relays, and its plans are stars at aggregators, with no edge between machines. It cannot
 * run without an aggregator. So when one is lost, the leader fences every lane, waits for any
 * aggregator that can serve, and proposes the same lanes there, as a stand-in. */
#ifndef NF_SESSION_ISOLATION_H
#define NF_SESSION_ISOLATION_H

#include "session/leases.h"

/* Whether a star at an aggregator can join the job's machines. */
static inline bool nf_isolation_is_possible(const struct nf_session *session)
{
    return session->peers->machine_count > 1 && session->peers->machine_count <= NF_CHILDREN_MAX;
}

/* In the leader: isolates the job, and tells the user `why`, once in the process. */
void nf_isolation_begin(struct nf_session *session, const char *why);

/* In every rank, for each proposal of an isolated job. */
void nf_isolation_follow(struct nf_session *session, const struct nf_proposal *proposal);

/* The leader's wait for an aggregator. */
struct nf_isolation_wait {
    nf_time began_at;
    nf_time refused_since; /* Since then every daemon has turned the job away. Otherwise 0. */
};

/* Returns when the wait ends. `assignment` is the controller's, or NULL. */
nf_time nf_isolation_deadline(const struct nf_session *session, struct nf_isolation_wait *wait,
                              const struct nf_leases *leases,
                              const struct nf_assignment *assignment);

/* The job's error, once that wait is over. */
struct nf_error nf_isolation_explain(const struct nf_session *session, nf_time waited,
                                     const struct nf_leases *leases,
                                     const struct nf_assignment *assignment);

#endif
