/* The insides of `milp`. exact.c finds the order of things on the grid, and stretch.c then gives
 * each slot the length that it needs. Rates are in `unit`s, and times in slots. */
#ifndef NF_PLANNING_OPTICS_GRID_H
#define NF_PLANNING_OPTICS_GRID_H

#include "planning/optics/mip.h"
#include "planning/optics/rates.h"

struct nf_grid_job {
    const struct nf_training *training;
    struct nf_footprint footprint;
    struct nf_demand demand; /* with every tree as a share */
    double size;             /* of an iteration */
    uint32_t first;          /* the slot in which it can first send */
    uint32_t compute;
    uint32_t *ends; /* for each iteration, the slot after its last */
    uint32_t
        *rates; /* for each slot, its first share's column in the program at hand; or NF_NONE */
};

struct nf_grid {
    struct nf_arena arena;
    struct nf_fabric fabric;
    nf_time makespan; /* of the schedule that it starts from */
    nf_time slot;
    uint32_t slots;
    uint32_t delay;
    double unit;
    NF_LIST(struct nf_grid_job) jobs;
    uint16_t *wirings; /* of each slot, end to end */
};

/* Adds a column for each share, and enters it in the slot's rows, which it makes as they are
 * needed. */
void nf_grid_add_rates(struct nf_grid *grid, struct nf_mip *mip, struct nf_grid_job *job,
                       uint32_t slot, const double *limits, uint32_t *rows);

bool nf_grid_stretch(struct nf_grid *grid, struct nf_schedule *schedule, uint32_t jobs,
                     struct nf_error *error);

#endif
