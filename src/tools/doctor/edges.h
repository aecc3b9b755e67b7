/* The edges on which one rank would send a large allreduce, read from its job's running plan. */
#ifndef NF_TOOLS_DOCTOR_EDGES_H
#define NF_TOOLS_DOCTOR_EDGES_H

#include "client/comm.h"
#include "tools/doctor/path_mtu.h"
#include "util/arena.h"

#define NF_EDGES_MAX (NF_LANES_MAX + 1)

/* The ways to carry an allreduce that the doctor compares. */
enum nf_way {
    NF_WAY_PLAN,  /* The plan's usual trees. */
    NF_WAY_RANKS, /* Its extra trees of ranks, if it calibrates its shares. */
    NF_WAY_RING,  /* From each host's first rank to the next host's. */
};

struct nf_edge {
    enum nf_way way;
    uint32_t peer; /* As the plan numbers its participants. */
    double share;  /* The part of the vector that it carries each way. */
    uint32_t window;
    struct nf_route fallback; /* Over TCP, if no job has validated the edge. Otherwise zero. */
};

struct nf_edges {
    struct nf_plan plan; /* Without its trees. */
    bool calibrates;
    const char *unaided; /* Why ranks fold, where they do. */
    /* Those of the plan, whether they take part or not. They have no subnets. */
    struct nf_aggregator_info *aggregators;
    uint8_t job_key[NF_JOB_KEY_SIZE];

    uint32_t count;
    struct nf_edge at[NF_EDGES_MAX];
    struct nf_probed_path paths[NF_EDGES_MAX]; /* Each edge's. They have no ceiling yet. */
};

void nf_edges_read(struct nf_edges *edges, netfold_comm *comm, struct nf_arena *arena);

/* Whether the job's hosts could form a ring. */
static inline bool nf_edges_have_ring(const struct nf_edges *edges, const netfold_comm *comm)
{
    return comm->peers.machine_count > 1 && !edges->plan.is_isolated;
}

#endif
