/* Finds the paths that the pending plan needs, and judges what their validation has found. */
#ifndef NF_SESSION_VALIDATION_H
#define NF_SESSION_VALIDATION_H

#include "session/state.h"

/* The way from this rank to another, on a lane. */
struct nf_uplink nf_uplink_to_rank(const struct nf_session *session, const struct nf_plan *plan,
                                   uint32_t lane, uint32_t parent);

/* The paths to validate for the pending plan, of this rank or of an aggregator. Free them even if
 * this fails. */
bool nf_validation_begin(struct nf_session *session, uint32_t child, struct nf_paths *paths,
                         struct nf_error *error);

/* Adds what was found of those paths to an answer, whose bits get one for each aggregator that
 * packets do not get through to. False without memory. */
bool nf_validation_judge(struct nf_session *session, uint32_t child, const struct nf_paths *paths,
                         struct nf_answer *answer);

#endif
