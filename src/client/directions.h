/* The leader's link to the controller, which says what aggregators and trees the job should have.
 * While the controller is away, the last word holds. */
#ifndef NF_CLIENT_DIRECTIONS_H
#define NF_CLIENT_DIRECTIONS_H

#include "channel/tether.h"
#include "client/comm.h"

struct nf_directions {
    struct nf_tether tether;
    uint64_t job;
    json_t *assignment; /* the latest, or NULL */
    uint32_t revision;  /* counts them */
    uint32_t applied;   /* the one that the running plan follows */
    /* Before circuits change, the controller has the job move, or hold its operations back. */
    uint64_t clearing;  /* the number of its latest such word */
    uint64_t cleared;   /* and of the one that the job has met */
    nf_time hold_until; /* or 0. A controller that goes away must not stop the job for good */
    uint32_t weight;    /* of NF_WEIGHT_FULL, or 0 */
    bool tried;
    nf_time report_at;
};

/* `directions` starts zeroed. */
void nf_directions_start(netfold_comm *comm, struct nf_directions *directions, uint64_t job);
void nf_directions_stop(struct nf_directions *directions);

/* Acts on what the hub has brought, and on the time. Returns the next deadline. */
nf_time nf_directions_tick(netfold_comm *comm, struct nf_directions *directions);

/* While joining: waits for the first word. Fails if the job may not start without it. */
bool nf_directions_settle(netfold_comm *comm, struct nf_directions *directions,
                          struct nf_error *error);

#endif
