/* A simulated rank. It drives the shipped session and datapath as client/control.c does, for a
 * program that joins, runs its operations, perhaps shrinks the job, and leaves. */
#ifndef NF_TOOLS_SIM_RANK_H
#define NF_TOOLS_SIM_RANK_H

#include "tools/sim/host.h"

enum nf_sim_shrinking {
    NF_SIM_NOT_SHRUNK,
    NF_SIM_SHRINKING,
    NF_SIM_SHRUNK,
    NF_SIM_LEFT_OUT,
};

/* What has become of it. */
struct nf_sim_fate {
    struct nf_error error; /* Of its first session, once that has ended. */
    enum nf_sim_shrinking shrinking;
    struct nf_error shrink_error;
};

void nf_sim_rank_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at);

/* Its entry in the first job's peer table. */
const struct nf_peer_info *nf_sim_rank_info(const struct nf_sim_host *host);

const struct nf_sim_fate *nf_sim_rank_fate(const struct nf_sim_host *host);

/* Adds the counters of a host of any kind, over all its sessions. */
void nf_sim_add_counters(const struct nf_sim_host *host, struct nf_counters *total);

/* Has the program leave early: at once, or when its running operations have ended. Returns false
 * if it has no operation left. */
bool nf_sim_rank_depart(struct nf_sim_host *host, bool at_once);

#endif
