/* Swaps cards at the meeting point: the controller or else the first aggregator that answers, or
 * else rank 0 at MASTER_ADDR. */
#ifndef NF_CLIENT_RENDEZVOUS_H
#define NF_CLIENT_RENDEZVOUS_H

#include "client/comm.h"
#include "client/launcher.h"

/* It starts zeroed. */
struct nf_rendezvous {
    struct nf_handler reception; /* these three: only in a rank that is the meeting point */
    struct nf_meeting meeting;
    struct nf_listener *listener;
    struct nf_endpoint master; /* without addresses if there is none */
    const struct nf_identity *identity;
    /* If set, this rank goes to the meeting point only to fail the others with this error. */
    struct nf_error refusal;
    bool at_leader;
    bool died; /* the last meeting ended without a word */
    struct nf_link link;
};

/* Finds rank 0's meeting point, and keeps its port out of those that the settings give to sockets.
 * Fails if the job has nowhere to meet, or no name. The identity must outlive the rendezvous. */
bool nf_rendezvous_find(struct nf_rendezvous *rendezvous, const struct nf_identity *identity,
                        struct nf_settings *settings, struct nf_error *error);

/* Connects to the meeting point, after opening it if it is this rank. `address` is the one that
 * answered. */
bool nf_rendezvous_reach(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                         struct nf_address *address, struct nf_error *error);

/* Fills in the communicator's cards. */
bool nf_rendezvous_exchange(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                            const struct nf_card *card, struct nf_error *error);

void nf_rendezvous_close(struct nf_rendezvous *rendezvous, netfold_comm *comm);

#endif
