/* Groups of jobs that take turns: each sends on all that the group has, while the others compute.
 */
#ifndef NF_PLANNING_OPTICS_TURNS_H
#define NF_PLANNING_OPTICS_TURNS_H

#include "planning/optics/rates.h"

#define NF_TURNS_MAX 4

struct nf_turn {
    struct nf_demand demand; /* with its shares during the turn */
    nf_time offset;          /* in the period, of its first bit. Its circuits are set before that */
    nf_time length;
    nf_wiring wiring; /* NULL, or the circuits that are there for this turn alone */
};

struct nf_group {
    nf_time period;
    uint32_t count;
    struct nf_turn turns[NF_TURNS_MAX];
    uint64_t hash; /* of all that */
};

typedef NF_LIST(struct nf_group) nf_groups;

/* What has been shared out. A group takes circuits off the wiring, and leaves the demands alone. */
struct nf_allotment {
    struct nf_demand *demands;
    uint32_t count;
    nf_wiring wiring;
    double *free;
};

/* Makes the groups that speed their jobs up, until it has taken so many steps. A demand's `job` is
 * its place in `jobs`. */
nf_groups nf_form_groups(struct nf_fabric *fabric, const struct nf_training *jobs,
                         struct nf_allotment *allotment, uint64_t steps, struct nf_arena *arena);

#endif
