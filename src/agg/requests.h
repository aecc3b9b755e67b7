/* What a leader may ask of an aggregator that has admitted its job. Each returns the answer, or
 * NULL. */
#ifndef NF_AGG_REQUESTS_H
#define NF_AGG_REQUESTS_H

#include "agg/dataplane.h"
#include "channel/message.h"

/* Replaces the job's nodes, if the new ones fit in `memory`. */
json_t *nf_request_plan(struct nf_dataplane *dataplane, struct nf_job *job, uint64_t memory,
                        const json_t *plan, struct nf_error *error);

/* Sends hellos to parents. An aggregator has no timer, so the leader asks again until enough has
 * come back. */
json_t *nf_request_greet(struct nf_dataplane *dataplane, struct nf_job *job, const json_t *request,
                         struct nf_error *error);

#endif
