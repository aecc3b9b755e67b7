/* Checks sums of real data, whose exact result is not known in advance. The reference is the same
 * sum by a second communicator, with no codec and no compression. */
#ifndef NF_TOOLS_BENCH_REFERENCE_H
#define NF_TOOLS_BENCH_REFERENCE_H

#include "reduce/modes.h"
#include "tools/apps/tool.h"

/* A sum or an average of integers or reals. */
struct nf_reference {
    netfold_type type;
    netfold_op op;
    enum nf_wire wire; /* The wire of the results to check. */
    uint64_t count;
    void *result;
    double *tolerances; /* How far each element may differ from `result`. NULL for integers. */
};

struct nf_deviation {
    uint64_t wrong;        /* Elements beyond their tolerance. */
    double relative_error; /* The norm of the difference over the reference's, where finite. */
};

/* Every rank calls it, with the first four fields set. Call nf_reference_free() even on failure. */
bool nf_reference_make(struct nf_reference *reference, struct nf_tool *tool, const void *input);
void nf_reference_free(struct nf_reference *reference);

/* Compares a result with the reference's first `count` elements. */
struct nf_deviation nf_reference_compare(const struct nf_reference *reference, const void *result,
                                         uint64_t count);

#endif
