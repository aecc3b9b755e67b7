/* Swaps cards at the meeting point: the first aggregator, or else rank 0 at MASTER_ADDR. */
#ifndef NF_CLIENT_RENDEZVOUS_H
#define NF_CLIENT_RENDEZVOUS_H

#include "client/comm.h"

struct nf_rendezvous {
    struct nf_handler reception; /* these three: only in a rank that is the meeting point */
    struct nf_meeting meeting;
    struct nf_listener *listener;
    struct nf_endpoint point;
    bool at_leader;
};

/* Finds the meeting point, and opens it if it is this rank. `rendezvous` starts zeroed. */
bool nf_rendezvous_open(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                        struct nf_error *error);
void nf_rendezvous_close(struct nf_rendezvous *rendezvous, netfold_comm *comm);

/* Fills in the communicator's cards. */
bool nf_rendezvous_exchange(struct nf_rendezvous *rendezvous, netfold_comm *comm, const char *job,
                            const struct nf_card *card, struct nf_error *error);

#endif
