/* Makes a schedule by going from event to event, and deciding anew at each. It never looks at a job
 * before that has arrived. */
#ifndef NF_PLANNING_OPTICS_TIMELINE_H
#define NF_PLANNING_OPTICS_TIMELINE_H

#include "planning/check/schedule.h"

#define NF_GENES 256

enum nf_weighting {
    NF_EQUAL,
    NF_BY_SIZE,    /* the root of the bits that a job sends in all */
    NF_BY_URGENCY, /* the root of its rate when it has the network to itself, and more if it ends
                      soon */
    NF_IN_ORDER,   /* all for the job that has the fewest bits left, then for the next */
};

struct nf_style {
    enum nf_weighting weighting;
    bool fixed;    /* even circuits that never change */
    bool unaided;  /* by aggregators */
    bool groups;   /* that take turns */
    bool by_phase; /* it decides at each iteration, and a job holds nothing while it computes */
    const uint8_t *genes; /* NULL, or NF_GENES that bend the decisions, for a search to vary */
};

struct nf_outcome {
    double completion; /* the sum over the jobs that send, in seconds */
    uint64_t steps;
};

/* `meter` names the work for its progress, or is NULL. Free the schedule's arena even on failure.
 */
bool nf_timeline_run(const struct nf_workload *workload, struct nf_style style, const char *meter,
                     struct nf_schedule *schedule, struct nf_outcome *outcome,
                     struct nf_error *error);

#endif
