/* An online scheduler: it goes from event to event, and decides again at each. It never looks at a
 * job before the job has arrived. */
#ifndef NF_PLANNING_OPTICS_TIMELINE_H
#define NF_PLANNING_OPTICS_TIMELINE_H

#include "planning/check/schedule.h"

#define NF_GENES 256

enum nf_weighting {
    NF_EQUAL,
    NF_BY_SIZE, /* The square root of all the bits that the job sends. */
    /* The square root of the job's rate when it runs alone, and more if it ends soon. */
    NF_BY_URGENCY,
    NF_IN_ORDER, /* Strict priority for the job with the fewest bits left. */
};

struct nf_heuristic {
    enum nf_weighting weighting;
    bool fixed;               /* Use evenly spread circuits that never change. */
    bool without_aggregators; /* Use no aggregators. */
    bool groups;              /* Form groups of jobs that take turns. */
    bool by_phase; /* Decide at each iteration, so that a job holds nothing while it computes. */
    /* NULL, or NF_GENES bytes that perturb the decisions, for a local search to vary. */
    const uint8_t *genes;
};

struct nf_outcome {
    double completion; /* The sum of the completion times of the jobs that send, in seconds. */
    uint64_t steps;
};

/* `meter` is the label of the progress meter, or NULL. Free the schedule's arena even on
 * failure. */
bool nf_timeline_run(const struct nf_workload *workload, struct nf_heuristic heuristic,
                     const char *meter, struct nf_schedule *schedule, struct nf_outcome *outcome,
                     struct nf_error *error);

#endif
