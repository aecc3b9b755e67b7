/* The key that seals a job's packets. The leader makes it, and each parent in the control tree
 * wraps it for its children's public keys. The peer table has only their fingerprints, so whoever
 * reads the table, or passes for a child with its help, does not learn the key. */
#ifndef NF_SESSION_JOB_KEY_H
#define NF_SESSION_JOB_KEY_H

#include "session/state.h"

/* Once the session has its peers: lets packets pass in the leader, and in a job without a key. */
bool nf_job_key_start(struct nf_session *session, struct nf_error *error);

/* In a parent that has the key: makes the message for a child. */
bool nf_job_key_wrap(const struct nf_session *session, const struct nf_link *child,
                     struct nf_job_key *message, struct nf_error *error);

/* In a child that has its peers: takes the key, and lets packets pass. */
bool nf_job_key_take(struct nf_session *session, const struct nf_link *parent,
                     const struct nf_job_key *message, struct nf_error *error);

/* What the leader tells an aggregator. No two calls give the same number. */
struct nf_sealing nf_job_key_for_lease(struct nf_session *session);

#endif
