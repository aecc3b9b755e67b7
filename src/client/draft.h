/* Makes the job's next plan from the leader's description, and tests its edges. */
#ifndef NF_CLIENT_DRAFT_H
#define NF_CLIENT_DRAFT_H

#include "client/comm.h"

#define NF_DRAFT_BLOCK_SHIFT 32

/* Fills in the communicator's draft, but for its windows and credits. The offer, whose bits the
 * caller frees, has one for each aggregator that packets do not get through to. Its number is this
 * rank if there is any, and otherwise the block that the edges carry, shifted. */
bool nf_draft_make(netfold_comm *comm, json_t *step, struct nf_offer *offer,
                   struct nf_error *error);

/* The way from this rank to another, on a lane. */
struct nf_uplink nf_draft_uplink(const netfold_comm *comm, const struct nf_plan *plan,
                                 uint32_t lane, uint32_t child, uint32_t parent);

#endif
