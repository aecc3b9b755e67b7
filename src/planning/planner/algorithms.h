/* The algorithms. docs/planning.md lists them. Only `best` keeps to 64 children at a node, so
 * another can be ahead of it for a job of more than 64 workers. */
#ifndef NF_PLANNING_PLANNER_ALGORITHMS_H
#define NF_PLANNING_PLANNER_ALGORITHMS_H

#include "planning/planner/columns.h"

/* Returns at most `most` trees for each job, with their rates, and adds the proofs of their bounds
 * to `proofs`. With `hasty`, it does less work on a hard problem. */
nf_stripes nf_plan_best(struct nf_problem *problem, uint32_t most, bool hasty, nf_proofs *proofs);

/* The other algorithms add the trees and shares of one job. `loads` holds the load of the earlier
 * jobs, at rates equal to their weights, and this job's is added. */
typedef bool nf_splitter(struct nf_problem *problem, const struct nf_task *task, double *loads,
                         nf_stripes *stripes, struct nf_error *error);

nf_splitter nf_split_inart;
nf_splitter nf_split_atp;
nf_splitter nf_split_lbmm;
nf_splitter nf_split_ring;

/* Starting points for `best`: a star at each participant, and two binary trees whose inner nodes
 * differ. */
nf_splitter nf_split_stars;
nf_splitter nf_split_double_tree;

/* Runs one of those algorithms on every job. */
bool nf_split_all(struct nf_problem *problem, nf_splitter *split, nf_stripes *stripes,
                  struct nf_error *error);

/* ---- Shared by those that send to parameter servers ---- */

/* Returns the job's servers. If it has none, the spare hosts serve, or else the workers, or else
 * the aggregating switches. */
nf_numbers nf_servers_of(struct nf_problem *problem, const struct nf_task *task);

/* Under free routing, returns up to `most` different shortest paths. Otherwise it returns one empty
 * path, which stands for IP's route. */
typedef NF_LIST(nf_numbers) nf_paths;
nf_paths nf_candidate_paths(struct nf_problem *problem, uint32_t from, uint32_t to, uint32_t most,
                            struct nf_arena *arena);

#endif
