/* Crashes aggregators and changes the plan at random moments, and takes the ranks through the steps
 * that a job's leader announces. Each rank hears of a step at a time of its own. */
#ifndef NF_TOOLS_SIM_LEADER_H
#define NF_TOOLS_SIM_LEADER_H

#include "tools/sim/host.h"

enum nf_sim_step {
    NF_SIM_IDLE,
    NF_SIM_FENCE,
    NF_SIM_REPLAY,
    NF_SIM_HOLD,
    NF_SIM_FINISH,
    NF_SIM_BUILD,
    NF_SIM_START,
};

struct nf_sim_upsets {
    uint64_t crashes;
    uint64_t second_crashes; /* of those, while the job was recovering or changing its plan */
    uint64_t failovers;
    uint64_t replans;
};

/* The caller sets the first two fields, and zeroes the rest. */
struct nf_sim_leader {
    struct nf_sim_world *world;
    struct nf_sim_host **hosts;
    uint64_t random;
    uint64_t upset_at; /* by the network's packets */
    uint32_t upsets;
    struct nf_sim_upsets tally;

    enum nf_sim_step step;
    uint32_t unheard;  /* ranks that have yet to take it */
    uint32_t finished; /* the first so many ranks have run up to the hold */
    uint64_t lost;     /* lanes */
    bool wants_plan;
    uint64_t fenced;
    uint8_t *holdings;
    uint64_t last;
    struct nf_plan old_plan; /* until every rank has left it */
};

/* After each event, at `host`. */
void nf_sim_leader_watch(struct nf_sim_leader *leader, uint32_t host, nf_time now);

/* Handles an NF_EVENT_STEP. */
void nf_sim_leader_reach(struct nf_sim_leader *leader, struct nf_event event);

void nf_sim_leader_release(struct nf_sim_leader *leader);

#endif
