/* The leader's requests to the aggregators of the pending plan. Each `await` returns whether every
 * one of them has answered, or has been suspended. */
#ifndef NF_SESSION_GRANTS_H
#define NF_SESSION_GRANTS_H

#include "session/leases.h"

/* Has each aggregator with a parent validate its paths. False without memory. */
bool nf_grants_begin_validation(struct nf_session *session, struct nf_leases *leases);
bool nf_grants_await_validation(struct nf_session *session, struct nf_leases *leases);

/* Adds the findings to an answer. False without memory. */
bool nf_grants_judge_validation(struct nf_session *session, struct nf_leases *leases,
                                struct nf_answer *answer);

/* Checks that each aggregator's channel works, before the job stands still for it. After a cut, UDP
 * gets through seconds before a TCP connection that is backing off. */
void nf_grants_ping(struct nf_leases *leases);

/* Fits the plan to the ranks' sockets and the aggregators' memory, and gives each aggregator its
 * nodes. No operation may be under way. The lanes of one that fails from now on count as lost. */
bool nf_grants_request(struct nf_session *session, struct nf_leases *leases,
                       struct nf_error *error);

/* The same for a stand-in, whose lanes keep their limits. Its nodes start at the oldest blocks that
 * any rank lacks, by the holdings of the fence. */
void nf_grants_request_stand_in(struct nf_session *session, struct nf_leases *leases,
                                const struct nf_blob *holdings);

/* For the replies to those three. */
bool nf_grants_await(struct nf_session *session, struct nf_leases *leases,
                     enum nf_message_type answer, nf_time deadline);

/* Gives each lane's limits, with the credits that the aggregators have granted. */
void nf_grants_collect(struct nf_session *session, struct nf_leases *leases,
                       struct nf_lane_limits *limits);

#endif
