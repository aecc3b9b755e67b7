/* A schedule says when each circuit is set, and when each job may send on which trees.
 * docs/optics.md has the file format. */
#ifndef NF_PLANNING_CHECK_SCHEDULE_H
#define NF_PLANNING_CHECK_SCHEDULE_H

#include "planning/optics/trace/workload.h"

#include <stdio.h>

#define NF_SCHEDULE_VERSION 1
#define NF_HORIZON ((nf_time)INT64_MAX / 2) /* 146 years. No time in a schedule is later. */

/* The time from `from` up to `until`. If `every` is set, the window repeats with that period, and
 * is open only for the first `length` of each. */
struct nf_time_window {
    nf_time from;
    nf_time until;
    nf_time every;
    nf_time length;
};

struct nf_timed_circuit {
    uint32_t ends[2]; /* The numbers of the two racks. */
    struct nf_time_window when;
};

struct nf_branch {
    uint16_t rack;
    uint16_t parent; /* The root is its own parent. */
    bool aggregates;
};

/* The root is first, and each parent comes before its children. */
struct nf_rack_tree {
    uint64_t rate;
    uint32_t count;
    struct nf_branch *branches;
};

struct nf_sending {
    uint32_t job;
    uint32_t count;
    struct nf_rack_tree *trees;
    struct nf_time_window when;
};

/* A zeroed schedule is empty. */
struct nf_schedule {
    struct nf_arena arena;
    NF_LIST(struct nf_timed_circuit) circuits;
    NF_LIST(struct nf_sending) sendings;
};

static inline uint64_t nf_sending_rate(const struct nf_sending *sending)
{
    uint64_t rate = 0;

    for (uint32_t i = 0; i < sending->count; i++)
        rate += sending->trees[i].rate;
    return rate;
}

/* Checks only the file's format. Free the schedule's arena even on failure. */
bool nf_schedule_load(struct nf_schedule *schedule, const struct nf_workload *workload,
                      const char *path, struct nf_error *error);

/* Writes a schedule file. `policy` names the scheduler that made it. */
void nf_schedule_write(const struct nf_schedule *schedule, const struct nf_workload *workload,
                       const char *policy, FILE *to);

#endif
