/* What a simulation runs: a job, its plan, and how badly the network behaves. */
#ifndef NF_TOOLS_SIM_SCENARIO_H
#define NF_TOOLS_SIM_SCENARIO_H

#include "proto/plan.h"
#include "util/arena.h"

/* Without a site, each rank has a link like this to one switch. */
struct nf_sim_links {
    uint64_t rate;       /* bits a second; 0 is unlimited */
    uint64_t queue;      /* bytes that may wait for a link; 0 is unlimited */
    uint64_t mark_above; /* queued bytes past which ECN marks; 0 never marks */
    nf_time delay;       /* one way, from host to host */
    double loss;         /* the chances for each packet */
    double duplication;
    double reordering;
};

struct nf_scenario {
    struct nf_sim_site *site; /* or NULL */
    uint64_t seed;
    uint64_t plan_seed; /* for the trees and machines */
    uint32_t ranks;
    uint32_t aggregators;
    uint32_t flows;
    uint32_t machines; /* that the ranks are spread over, unevenly; 0 gives each its own */
    bool consecutive;  /* each machine's ranks are */
    bool measures;     /* the standard plan measures its split */
    bool random_trees; /* of any depth and with uneven shares, in place of the standard plan */
    uint32_t block;
    uint32_t window;
    uint32_t pool; /* of workspaces; 0 is as many as the window */
    uint32_t first_sequence;
    struct nf_modes modes;
    bool plugins; /* the job has the operators of tools/sim/operators.h */
    struct nf_sim_links links;

    uint32_t operations;
    uint32_t depth; /* operations in flight on a rank */
    uint64_t bytes; /* the largest operation */
    bool uniform;   /* every operation is `collective`, of that size: a uint64 sum, or a copy */
    enum nf_collective collective;
    bool inexact; /* in place of that, this sum of floats, with the same inputs on any seed */
    netfold_type type;
    netfold_op op;
    bool mismatch; /* one rank gets the last operation wrong */
    /* The chance, for each operation, that a rank starts it late, and again that one freezes. */
    double stalls;
    nf_time stall;   /* the longest of those */
    uint32_t upsets; /* aggregators that crash, and changes of plan, at most */

    void (*progress)(void *context, double fraction); /* or NULL */
    void *context;
};

/* Draws everything from the seed. */
struct nf_scenario nf_scenario_draw(uint64_t seed);

/* Each rank's machine, for free(). NULL without memory. */
uint32_t *nf_scenario_machines(const struct nf_scenario *scenario);

/* The plan borrows `machines`. */
bool nf_scenario_plan(const struct nf_scenario *scenario, const uint32_t *machines,
                      struct nf_plan *plan, struct nf_error *error);

static inline bool nf_draw_chance(uint64_t *random, double chance)
{
    return nf_draw_fraction(random) < chance;
}

#endif
