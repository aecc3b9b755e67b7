/* The ways to schedule a workload. docs/optics.md describes them. Every schedule passes the
 * checker. */
#ifndef NF_PLANNING_OPTICS_POLICIES_H
#define NF_PLANNING_OPTICS_POLICIES_H

#include "planning/check/score.h"

enum nf_optics_policy {
    NF_POLICY_STATIC,
    NF_POLICY_NO_AGG,
    NF_POLICY_LARGEST_FIRST,
    NF_POLICY_INTERLEAVED,
    NF_POLICY_BEST,
    NF_POLICY_MILP,
    NF_POLICY_COUNT
};

const char *nf_optics_policy_name(unsigned policy);

struct nf_scheduling {
    uint64_t seed;
    nf_time time_limit; /* This and `slot` apply only to `milp`. */
    nf_time slot;       /* 0 chooses a length automatically. */
};

struct nf_scheduled {
    struct nf_schedule schedule; /* The caller frees its arena, even on failure. */
    struct nf_score score;
    nf_time slot; /* Only `milp` sets this and `gap`. */
    double gap;
};

bool nf_optics_schedule(const struct nf_workload *workload, enum nf_optics_policy policy,
                        const struct nf_scheduling *options, struct nf_scheduled *result,
                        struct nf_error *error);

#endif
