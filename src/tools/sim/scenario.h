/* What a simulation runs: a job, its plans, its network, and the faults that it meets. */
#ifndef NF_TOOLS_SIM_SCENARIO_H
#define NF_TOOLS_SIM_SCENARIO_H

#include "proto/plan.h"
#include "util/arena.h"

/* X(KIND, JSON key, text). A job must survive all but the last three. */
#define NF_FAULTS(X)                                                 \
    X(CRASH, "crashes", "aggregators crashed")                       \
    X(DRAIN, "drains", "aggregators drained")                        \
    X(REASSIGN, "reassignments", "new assignments")                  \
    X(REFUSAL, "refusals", "aggregators short of memory")            \
    X(CONTROLLER_CRASH, "controller_crashes", "controllers crashed") \
    X(DAEMON_FREEZE, "daemon_freezes", "daemons frozen")             \
    X(WEIGHT, "weights", "changes of weight")                        \
    X(HOLD, "holds", "holds by the controller")                      \
    X(RESET, "resets", "channels reset")                             \
    X(DELAY, "delays", "channels delayed")                           \
    X(PARTITION, "partitions", "partitions of the control channels") \
    X(OUTAGE, "outages", "hosts cut off")                            \
    X(MTU, "mtu_falls", "falls of the MTU")                          \
    X(KILL, "kills", "ranks killed")                                 \
    X(DEPARTURE, "departures", "ranks that left early")              \
    X(SPLIT, "splits", "splits beyond the timeout")

enum nf_sim_fault {
#define X(kind, key, text) NF_FAULT_##kind,
    NF_FAULTS(X)
#undef X
    NF_FAULT_KINDS
};

/* Those that lead to failovers and changes of plan, and to nothing else. */
#define NF_PLAN_FAULTS (1U << NF_FAULT_CRASH | 1U << NF_FAULT_DRAIN | 1U << NF_FAULT_REASSIGN)

struct nf_channel;
struct nf_message;

/* Without a site, each rank has a link like this to one switch. */
struct nf_sim_links {
    uint64_t rate;       /* In bits a second. 0 is unlimited. */
    uint64_t queue;      /* The bytes that may wait for a link. 0 is unlimited. */
    uint64_t mark_above; /* ECN marks above so many queued bytes. With 0 it never does. */
    nf_time delay;       /* One way, from host to host. */
    double loss;         /* These four are chances for each packet. */
    double duplication;
    double reordering;
    double damage;   /* A bit flips, or two words swap. */
    bool deep_hosts; /* Only the switch's queues are short. The hosts' own have no limit. */
    /* A token bucket before each link, which drops what exceeds this rate. 0 is none. */
    uint64_t police_rate;
    uint64_t police_burst; /* In bytes. */
};

/* Behind NAT, ranks on different machines exchange no datagram. A dial meets one of these. */
enum nf_sim_nat {
    NF_SIM_NO_NAT,
    NF_SIM_NAT_REFUSES,
    NF_SIM_NAT_MISLEADS, /* It leads to a stranger, who has another key. */
    NF_SIM_NAT_DROPS,
    NF_SIM_NAT_SPARES_LEADER, /* It is refused, unless it is to rank 0's machine. */
    NF_SIM_NAT_KINDS,
};

struct nf_scenario {
    struct nf_sim_site *site; /* Or NULL. */
    uint64_t seed;
    uint64_t plan_seed; /* For the machines, and the first plan's trees. */
    uint32_t ranks;
    uint32_t aggregators;
    uint32_t flows;
    uint32_t threads;  /* Of each rank. 0 stands for 1. */
    uint32_t machines; /* The ranks are spread unevenly over so many. 0 gives each its own. */
    bool consecutive;  /* Each machine's ranks are consecutive. */
    bool measures;     /* The standard plan calibrates its shares. */
    bool random_trees; /* Trees of any depth, with uneven shares, replace the standard plan. */
    uint32_t block;
    uint32_t window; /* 0 is as in a real job, with aggregators of the default memory. */
    uint32_t pool;   /* The workspaces of a node. 0 is as many as the window. */
    uint32_t first_sequence;
    struct nf_modes modes;
    bool encrypts; /* Otherwise packets have only a checksum, which keeps a run quick. */
    bool plugins;  /* The job has the operators of tools/sim/operators.h. */
    struct nf_sim_links links;
    enum nf_sim_nat nat;

    nf_time timeout; /* NETFOLD_TIMEOUT. 0 is eight minutes. */
    bool meets;      /* The ranks meet at a rendezvous server, and exchange nothing themselves. */
    bool controller; /* It assigns the aggregators. */
    bool uses_codec; /* Each control message is encoded and decoded. */
    /* Each rank begins as soon as it has joined, and leaves as soon as it has finished. Otherwise
     * all do so together, and no fault comes before they begin. */
    bool staggered;
    nf_time start_spread; /* The processes start within this time. */

    uint32_t operations;
    uint32_t depth; /* The operations in flight on a rank. */
    nf_time pause;  /* Between the starts of two. */
    uint64_t bytes; /* Of the largest operation. */
    bool uniform;   /* Every operation is `collective`, of that size: a uint64 sum, or a copy. */
    enum nf_collective collective;
    /* As in sharded training, allgathers and reduce-scatters take turns. If the job is uniform,
     * they start with `collective`, in pairs, and no pair starts before the last has ended. */
    bool sharded;
    bool inexact; /* It is this sum of floats instead, with the same inputs on any seed. */
    netfold_type type;
    netfold_op op;
    bool mismatch; /* One rank gets the last operation wrong. */
    /* The chance, for each operation, that a rank starts it late, and again that one freezes. */
    double stalls;
    nf_time stall;        /* The longest of those. */
    uint32_t faults;      /* The most that come at random moments. */
    uint32_t fault_kinds; /* A bit for each that they may be. 0 means NF_PLAN_FAULTS. */

    /* Either may be NULL. The second sees each control message as it is sent. */
    void (*progress)(void *context, double fraction);
    void (*observe)(void *context, struct nf_channel *channel, const struct nf_message *message);
    void *context;
};

/* Draws everything from the seed. */
struct nf_scenario nf_scenario_draw(uint64_t seed);

/* Turns a drawn scenario into one of sharded training, as a few seeds are anyway. */
void nf_scenario_shard(struct nf_scenario *scenario);

/* Each rank's machine, numbered in the order of their first ranks. */
uint32_t *nf_scenario_machines(const struct nf_scenario *scenario, struct nf_arena *arena);

static inline bool nf_draw_chance(uint64_t *random, double chance)
{
    return nf_draw_fraction(random) < chance;
}

#endif
