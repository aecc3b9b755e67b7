/* What the parts of one simulation share. Its small allocations end the process if they fail, as an
 * arena's do. */
#ifndef NF_TOOLS_SIM_WORLD_H
#define NF_TOOLS_SIM_WORLD_H

#include "session/session.h"
#include "tools/sim/network.h"
#include "tools/sim/nonces.h"
#include "tools/sim/workload.h"

/* The first job, or the one that its survivors make. */
struct nf_sim_job {
    struct nf_scenario scenario;
    struct nf_peer_table peers; /* All its ranks share it. It is zero until one has the table. */
    struct nf_sim_call *calls;  /* NULL until a rank has joined. */
    uint32_t joined;            /* The ranks that have. */
    uint32_t finished;          /* The ranks that have all their results. */
    bool has_mismatch;          /* A rank has started an operation with other arguments. */
    nf_time doomed_at;          /* When it met a fault that it need not survive, or 0. */
};

/* What has happened to the job, and what it has done about it. */
struct nf_sim_tally {
    uint64_t faults[NF_FAULT_KINDS];
    uint64_t second_crashes; /* Those while the job was recovering, or changing its plan. */
    uint64_t failovers;
    uint64_t replans;
    uint64_t shrinks;
};

struct nf_sim_world {
    const struct nf_scenario *scenario;
    struct nf_arena arena;
    nf_time now;
    nf_time timeout;
    struct nf_events events;
    struct nf_sim_network network;
    struct nf_sim_nonces nonces;
    /* The data path has random numbers of its own, so its figures do not depend on the joining. */
    uint64_t data_random;
    uint64_t control_random;

    struct nf_sim_host **hosts; /* The ranks, the aggregators, and then any controller. */
    uint32_t host_count;
    uint32_t ranks_ended;
    struct nf_endpoint *daemons; /* Of the hosts after the ranks. */
    struct nf_blob *table;       /* The peer table, if the ranks exchange it themselves. */
    struct nf_sim_plans *plans;
    struct nf_sim_job jobs[2];
    NF_LIST(struct nf_channel *) channels; /* The dialling end of each. */

    uint64_t messages;  /* The control messages that were sent, without heartbeats. */
    bool is_recovering; /* From a step that changes the running plan, until the next start. */
    /* Until then, no silence may begin, because it could add up to a timeout with the last. */
    nf_time calm_at;
    nf_time outage_calm_at; /* The same for a frozen rank, which may follow another. */
    bool shrinks;           /* The ranks answer an error by shrinking the job. */
    struct nf_sim_tally tally;

    nf_time began_at;        /* When the first operation could start. */
    nf_time last_started_at; /* When the last rank ended the operation before the last. */
    struct nf_error failure; /* The first broken rule. */
};

/* The status of a broken rule that holds even for a session whose peers lie to it. */
#define NF_SIM_MISUSE NETFOLD_ERR_INVALID

/* Both note a broken rule, which ends the simulation. */
#define NF_SIM_FAIL(world, ...) NF_SIM_FAIL_AS(world, NETFOLD_ERR_MISMATCH, __VA_ARGS__)
#define NF_SIM_FAIL_AS(world, ...) \
    ((world)->failure.status == NETFOLD_OK ? nf_error_set(&(world)->failure, __VA_ARGS__) : (void)0)

static inline uint64_t nf_sim_count_faults(const struct nf_sim_tally *tally)
{
    uint64_t count = 0;

    for (unsigned kind = 0; kind < NF_FAULT_KINDS; kind++)
        count += tally->faults[kind];
    return count;
}

#endif
