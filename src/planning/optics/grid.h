/* Internal to the policy `milp`. exact.c finds the order of events on a grid of equal slots, and
 * stretch.c then gives each slot the length that it needs. Rates are in multiples of `unit`, and
 * times in slots. */
#ifndef NF_PLANNING_OPTICS_GRID_H
#define NF_PLANNING_OPTICS_GRID_H

#include "planning/optics/mip.h"
#include "planning/optics/rates.h"

struct nf_grid_job {
    const struct nf_training *training;
    struct nf_footprint footprint;
    struct nf_demand demand; /* It has a share for every possible tree. */
    double size;             /* The data of one iteration. */
    uint32_t first;          /* The first slot in which the job can send. */
    uint32_t compute;
    uint32_t *ends; /* For each iteration, the slot after its last one. */
    uint32_t
        /* For each slot, the column of the job's first share in the current program, or NF_NONE. */
        *rates;
};

struct nf_grid {
    struct nf_arena arena;
    struct nf_fabric fabric;
    nf_time makespan; /* The makespan of the starting schedule. */
    nf_time slot;
    uint32_t slots;
    uint32_t delay;
    double unit;
    NF_LIST(struct nf_grid_job) jobs;
    uint16_t *wirings; /* Each slot's wiring, one after another. */
};

/* Adds a column for each of the job's shares, and enters it in the slot's capacity rows, which are
 * created as needed. */
void nf_grid_add_rates(struct nf_grid *grid, struct nf_mip *mip, struct nf_grid_job *job,
                       uint32_t slot, const double *limits, uint32_t *rows);

bool nf_grid_stretch(struct nf_grid *grid, struct nf_schedule *schedule, uint32_t jobs,
                     struct nf_error *error);

#endif
