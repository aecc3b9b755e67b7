/* The jobs that have been admitted. One stays as long as its leader's channel does. */
#ifndef NF_CONTROLLER_JOBS_H
#define NF_CONTROLLER_JOBS_H

#include "controller/state.h"

/* Takes over a channel whose first message is "admit". */
void nf_jobs_add(struct nf_controller *controller, struct nf_channel *channel,
                 const json_t *request);

/* NULL if there is none. */
struct nf_admitted *nf_jobs_find(const struct nf_controller *controller, const char *id);

/* After the files were read again. */
void nf_jobs_refresh(struct nf_controller *controller);

void nf_jobs_expire(struct nf_controller *controller, nf_time now);
void nf_jobs_clear(struct nf_controller *controller);

/* The addresses in its assignment. */
static inline json_t *nf_job_aggregators(const struct nf_admitted *job)
{
    return json_object_get(job->assignment, "aggregators");
}

bool nf_job_has(const struct nf_admitted *job, const struct nf_registered *aggregator);

nf_numbers nf_job_workers(const struct nf_admitted *job, struct nf_arena *arena);

/* Sets whether it is stranded. */
void nf_job_find_paths(struct nf_admitted *job);

/* What it has asked for, within its tenant's. */
double nf_job_weight(const struct nf_admitted *job);

#endif
