/* The jobs that have been admitted. One stays as long as its leader's channel does. */
#ifndef NF_CONTROLLER_JOBS_H
#define NF_CONTROLLER_JOBS_H

#include "controller/state.h"

/* Takes over a channel whose first message is "admit". */
void nf_jobs_add(struct nf_controller *controller, struct nf_channel *channel,
                 const struct nf_admit *request);

/* Returns NULL if there is none. */
struct nf_admitted *nf_jobs_find(const struct nf_controller *controller, uint64_t id);

/* Call it after the files have been read again. */
void nf_jobs_refresh(struct nf_controller *controller);

void nf_jobs_expire(struct nf_controller *controller, nf_time now);
void nf_jobs_clear(struct nf_controller *controller);

/* Its assignment, which is empty before the first. */
const struct nf_assignment *nf_job_assignment(const struct nf_admitted *job);

bool nf_assignment_has(const struct nf_assignment *assignment, const struct nf_address *address);

/* Whether both have the same aggregators, in the same order. */
bool nf_assignment_lists_same(const struct nf_assignment *a, const struct nf_assignment *b);

/* Whether it has enough workers in the topology to get a plan. */
static inline bool nf_job_has_workers(const struct nf_admitted *job)
{
    return job->workers.count > 0;
}

/* Whether an assignment has a plan that puts the job's ranks on the workers that they have now. */
bool nf_job_fits_plan(const struct nf_admitted *job, const struct nf_assignment *assignment);

/* Works out whether it is stranded. */
void nf_job_find_paths(struct nf_admitted *job);

/* The weight that it has asked for, within its tenant's limit. */
double nf_job_weight(const struct nf_admitted *job);

#endif
