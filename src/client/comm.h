/* A communicator is four parts, each behind its own header: its peers, its session, its job on a
 * data engine, and its requests. Nothing here changes once the job has started. */
#ifndef NF_CLIENT_COMM_H
#define NF_CLIENT_COMM_H

#include "client/control.h"
#include "client/requests.h"

struct netfold_comm {
    struct nf_peer_table peers;
    struct nf_control *control; /* It drives the session. */
    struct nf_data_job *data;
    struct nf_requests *requests;

    struct nf_settings settings;
    uint32_t rank;
    uint32_t size;
    const struct nf_plan *template; /* What all the job's plans share. */
    struct nf_address_text address; /* This rank's. */

    /* These are client/lifetime.c's, under its lock. */
    LIST_ENTRY(netfold_comm) link;
    unsigned forks; /* How often the process and its ancestors had forked when it was made. */
    bool has_left;  /* At exit. */
};

/* For one that has not joined, or has left. NULL is allowed. */
void nf_comm_free(netfold_comm *comm);

#endif
