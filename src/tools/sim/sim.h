/* A deterministic simulator that drives the shipped session and protocol core. It fails if they
 * break one of these rules:
 *
 *  - Every operation ends with exactly the right result, or with an error that has a cause: a
 *    mismatch, or a rank that is killed, leaves, or is cut off beyond the timeout.
 *  - Such an error comes in bounded time, every session ends, and none leaks a channel.
 *  - A majority of survivors shrinks the job, and at most one side of a split goes on.
 *  - Every node folds each child's contribution once.
 *  - Where the network loses nothing and keeps order, no payload is sent twice. */
#ifndef NF_TOOLS_SIM_SIM_H
#define NF_TOOLS_SIM_SIM_H

#include "tools/sim/faults.h"

/* The times and the counts of packets leave out the joining and the leaving. */
struct nf_sim_report {
    nf_time time;      /* Simulated, until the last rank had its last result. */
    nf_time last_time; /* The part of that since the last rank had the result before. */
    uint64_t packets;
    uint64_t dropped;
    uint64_t hash;        /* Of the first result, if that is inexact. */
    uint64_t most_tables; /* The most copies of a peer table that one process has sent. */
    struct nf_sim_tally tally;
    struct nf_counters counters; /* Of all hosts together. */
};

struct nf_sim {
    struct nf_sim_world world;
    struct nf_sim_faults faults;
    struct nf_sim_report report;
    uint64_t contributed_bytes; /* By all ranks, when that was last seen to have grown. */
    nf_time progress_at;
    bool has_begun;
    bool is_measured;
};

/* It borrows the scenario, and must not move. */
void nf_sim_init(struct nf_sim *sim, const struct nf_scenario *scenario);

/* Handles one event. Returns false once every rank has ended, or a rule is broken. */
bool nf_sim_step(struct nf_sim *sim);

/* Runs to the end, checks the remaining rules, and completes the report. */
bool nf_sim_finish(struct nf_sim *sim, struct nf_error *error);

void nf_sim_free(struct nf_sim *sim);

/* All of those in turn. */
bool nf_sim_run(const struct nf_scenario *scenario, struct nf_sim_report *report,
                struct nf_error *error);

#endif
