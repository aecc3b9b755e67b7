/* What a leader may ask of an aggregator that has given its job a lease. Each function sends the
 * answer on the channel, unless it fails. */
#ifndef NF_AGG_REQUESTS_H
#define NF_AGG_REQUESTS_H

#include "agg/dataplane.h"
#include "channel/loop.h"

/* Replaces the job's nodes, if the new ones fit in `memory`. Sets that to what they take. */
bool nf_request_install(struct nf_dataplane *dataplane, struct nf_job *job, uint64_t *memory,
                        const struct nf_install *request, struct nf_channel *channel,
                        struct nf_error *error);

/* Sends hellos to parents. An aggregator has no timer for them, so the leader asks again until
 * enough echoes have come back. */
bool nf_request_validate(struct nf_dataplane *dataplane, struct nf_job *job,
                         const struct nf_validate *request, struct nf_channel *channel,
                         struct nf_error *error);

#endif
