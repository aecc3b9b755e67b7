/* A plain reference for the int8 and int4 wires, as docs/precision.md has them. It shares nothing
 * with the trees or the kernels. */
#ifndef NF_TOOLS_SIM_QUANTIZED_REFERENCE_H
#define NF_TOOLS_SIM_QUANTIZED_REFERENCE_H

#include "proto/plan.h"

#define NF_REFERENCE_GROUP 32

/* One group, as a rank or a node passes it on. */
struct nf_reference_group {
    float values[NF_REFERENCE_GROUP];
    uint32_t seed;
    uint32_t senders; /* How many ranks are folded into it. With 0, it has no values. */
};

/* What all the roundings of one group of a call share. */
struct nf_reference_call {
    int levels; /* 127 or 7. */
    bool average;
    uint64_t number;   /* Counts the job's calls from 1. */
    uint64_t position; /* How many groups come before this one. */
};

/* Rounds a group's values as that rank sends them, and sets its other fields. */
void nf_reference_send(const struct nf_reference_call *call, uint32_t rank,
                       struct nf_reference_group *group);

/* Returns what one node passes on. `is_last` says that it finishes the fold. */
struct nf_reference_group nf_reference_fold(const struct nf_reference_call *call,
                                            const struct nf_reference_group *children,
                                            uint32_t count, bool is_last);

/* Folds the ranks' groups in the job's logical tree. `scratch` has room for twice as many. */
struct nf_reference_group nf_reference_fold_job(const struct nf_reference_call *call,
                                                const struct nf_plan *plan,
                                                const struct nf_reference_group *ranks,
                                                struct nf_reference_group *scratch);

/* Returns the most that an element of a sum may be off. `tops` is the sum over the ranks of their
 * largest magnitudes in its group, and `nodes` the most that a rank's values pass. */
double nf_reference_bound(int levels, double tops, uint32_t nodes);

#endif
