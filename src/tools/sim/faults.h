/* The faults that a simulated job meets. A test may cause each by hand, and a scenario has them
 * come at random moments. */
#ifndef NF_TOOLS_SIM_FAULTS_H
#define NF_TOOLS_SIM_FAULTS_H

#include "tools/sim/channel.h"

/* Ends a daemon, which starts again after `downtime`, unless that is NF_NEVER. */
void nf_sim_crash(struct nf_sim_host *daemon, bool silently, nf_time downtime);

void nf_sim_reset(struct nf_channel *channel, bool both_ends);

/* Cuts the host's machine off, for data and for control. */
void nf_sim_cut_off(struct nf_sim_host *host, nf_time duration);

/* From now on, larger packets to and from the host's machine vanish. */
void nf_sim_lower_mtu(struct nf_sim_host *host, uint32_t mtu);

/* The job need not survive these. Its ranks answer their errors by shrinking it. */
void nf_sim_kill(struct nf_sim_host *rank, bool silently);
bool nf_sim_depart(struct nf_sim_host *rank, bool at_once);
/* Parts the machines below `first_beyond` from the others. The daemons' machines come last. */
void nf_sim_split(struct nf_sim_world *world, uint32_t first_beyond, nf_time duration);

/* The scenario's faults. The owner sets `world`, and zeroes the rest. */
struct nf_sim_faults {
    struct nf_sim_world *world;
    bool is_armed;
    uint64_t random;
    uint32_t left;
    uint64_t at_packets; /* The next comes when either count is reached. */
    uint64_t at_messages;
    bool was_recovering;
};

/* Call it after each event. */
void nf_sim_faults_step(struct nf_sim_faults *faults);

#endif
