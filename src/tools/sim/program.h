/* What a simulated rank's program does in one job: it starts operations, and checks how they end.
 */
#ifndef NF_TOOLS_SIM_PROGRAM_H
#define NF_TOOLS_SIM_PROGRAM_H

#include "tools/sim/host.h"

struct nf_sim_program {
    struct nf_sim_host *host;
    struct nf_sim_job *job;
    struct nf_datapath *datapath;
    const struct nf_plan *template;
    struct nf_sim_part *parts;
    uint32_t limit; /* It starts no more operations than these. */
    uint32_t started;
    uint32_t ended;
    nf_time started_at; /* Of the latest. */
    bool has_failed;
};

/* How long a rank stalls for, if it does. */
nf_time nf_sim_draw_stall(struct nf_sim_world *world);

/* Fails the simulation unless the job has a cause for this error, and the error has come in time.
 * The rank has waited for it `since` then, and may wait for `allowance` beyond the usual. */
void nf_sim_check_error(const struct nf_sim_host *host, const struct nf_sim_job *job,
                        const struct nf_error *error, nf_time since, nf_time allowance);

void nf_sim_program_init(struct nf_sim_program *program, struct nf_sim_host *host,
                         struct nf_sim_job *job, struct nf_datapath *datapath,
                         const struct nf_plan *template);

/* Destroy the datapath's core first. A zeroed program is allowed. */
void nf_sim_program_free(struct nf_sim_program *program);

/* Starts an operation, if one is due. */
void nf_sim_program_start(struct nf_sim_program *program);

/* Checks those that have ended, after a flush. Returns when the next is due. */
nf_time nf_sim_program_collect(struct nf_sim_program *program);

static inline bool nf_sim_program_has_ended(const struct nf_sim_program *program)
{
    return program->ended == program->limit;
}

#endif
