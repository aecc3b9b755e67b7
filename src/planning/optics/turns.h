/* Groups of jobs that take turns: each sends on all that the group has, while the others compute.
 */
#ifndef NF_PLANNING_OPTICS_TURNS_H
#define NF_PLANNING_OPTICS_TURNS_H

#include "planning/optics/rates.h"

#define NF_TURNS_MAX 4

struct nf_turn {
    struct nf_demand demand; /* The job's shares during this turn. */
    /* When the turn's first bit is sent, from the start of the period. Its circuits are set before
     * that. */
    nf_time offset;
    nf_time length;
    nf_wiring wiring; /* NULL, or the circuits that exist only for this turn. */
};

struct nf_turn_group {
    nf_time period;
    uint32_t count;
    struct nf_turn turns[NF_TURNS_MAX];
    uint64_t hash; /* A hash of the period and the turns. */
};

typedef NF_LIST(struct nf_turn_group) nf_turn_groups;

/* How circuits and capacity are divided. Forming a group takes circuits out of `wiring`, and does
 * not change `demands`. */
struct nf_allocation {
    struct nf_demand *demands;
    uint32_t count;
    nf_wiring wiring;
    double *free;
};

/* Forms the groups that speed their jobs up, and stops after `steps` steps. A demand's `job` is its
 * index in `jobs`. */
nf_turn_groups nf_form_groups(struct nf_fabric *fabric, const struct nf_training *jobs,
                              struct nf_allocation *allocation, uint64_t steps,
                              struct nf_arena *arena);

#endif
