/* Finds the ranks that are on one machine, and gives them their shared memory. */
#ifndef NF_CLIENT_SHARING_H
#define NF_CLIENT_SHARING_H

#include "client/comm.h"

/* Opens the bell, and names it and the machine on a card that has its nonce and address. */
bool nf_sharing_offer(netfold_comm *comm, struct nf_card *card, struct nf_error *error);

/* Numbers the machines, from the cards. */
bool nf_sharing_find(netfold_comm *comm, struct nf_error *error);

/* Once the token is known, and before any rank builds a plan. */
bool nf_sharing_attach(netfold_comm *comm, struct nf_error *error);

/* For each plan, the machine's first rank makes the memory and hands it to the others. All of them
 * map it. */
bool nf_sharing_start(netfold_comm *comm, struct nf_rank_config *core, struct nf_error *error);

#endif
