/* Rank 0 decides when the job takes a new plan or leaves an aggregator, and announces the steps. */
#ifndef NF_CLIENT_LEADER_H
#define NF_CLIENT_LEADER_H

#include "client/comm.h"

/* Becomes the communicator's leader, and brings the job to its first plan. */
bool nf_leader_start(netfold_comm *comm, struct nf_error *error);
void nf_leader_destroy(struct nf_leader *leader);

/* Keeps the links to the daemons. Returns the next deadline. */
nf_time nf_leader_tick(netfold_comm *comm);

/* On the progress thread: carries out whatever change is due, and keeps the loop turning. */
void nf_leader_attend(netfold_comm *comm);

/* Whether something has happened that the draft must give way to. */
bool nf_leader_is_overtaken(netfold_comm *comm);

/* Sends a request to one of the draft's aggregators. Returns its borrowed answer, or NULL. */
const json_t *nf_leader_ask(netfold_comm *comm, uint32_t host, json_t *request, const char *answer,
                            nf_time deadline);

#endif
