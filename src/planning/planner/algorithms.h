/* The algorithms. docs/planning.md describes them. */
#ifndef NF_PLANNING_PLANNER_ALGORITHMS_H
#define NF_PLANNING_PLANNER_ALGORITHMS_H

#include "planning/planner/columns.h"

/* Returns rates, on at most `most` trees for each job, and adds what bounds them to the proofs.
 * In haste, a hard problem gets a rougher answer. */
nf_stripes nf_plan_best(struct nf_problem *problem, uint32_t most, bool hasty, nf_proofs *proofs);

/* The rest add one job's trees and shares. `loads` has what the jobs before it took, for a rate of
 * their weights, and gets this one's. */
typedef bool nf_splitter(struct nf_problem *problem, const struct nf_task *task, double *loads,
                         nf_stripes *stripes, struct nf_error *error);

nf_splitter nf_split_inart;
nf_splitter nf_split_atp;
nf_splitter nf_split_lbmm;
nf_splitter nf_split_ring;

/* For `best` to start from: a star at each agent, and two binary trees whose inner nodes differ. */
nf_splitter nf_split_stars;
nf_splitter nf_split_twins;

/* Runs one of them on every job. */
bool nf_split_all(struct nf_problem *problem, nf_splitter *split, nf_stripes *stripes,
                  struct nf_error *error);

/* ---- Shared by those that send to parameter servers ---- */

/* The job's own; else the spare hosts, the workers or the aggregating switches. */
nf_numbers nf_servers_of(struct nf_problem *problem, const struct nf_task *task);

/* Under free routing, up to `most` different shortest paths. Else one that is empty, for IP's. */
typedef NF_LIST(nf_numbers) nf_paths;
nf_paths nf_candidate_paths(struct nf_problem *problem, uint32_t from, uint32_t to, uint32_t most,
                            struct nf_arena *arena);

#endif
