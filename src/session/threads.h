/* Agrees on the number of data threads, which is the same in all of a job's ranks.
 *
 * Each rank offers a number in its answer to round 0. The least one wins, since the slowest rank
 * sets the job's pace anyway, and the leader names it in every proposal. */
#ifndef NF_SESSION_THREADS_H
#define NF_SESSION_THREADS_H

#include "session/state.h"

/* Starts this rank's threads, and puts its offer in the answer. */
void nf_threads_offer(struct nf_session *session, struct nf_answer *answer);

/* In the leader: returns the job's number, and says why if some rank has asked for more. */
uint32_t nf_threads_agree(struct nf_session *session, const struct nf_answer *gathered);

/* Takes the number that a proposal names. */
bool nf_threads_take(struct nf_session *session, uint32_t threads, struct nf_error *error);

#endif
