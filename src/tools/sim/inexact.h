/* Sums of floats that round, and a plain reference for the order in which they are folded. It
 * shares nothing with the trees or the kernels. */
#ifndef NF_TOOLS_SIM_INEXACT_H
#define NF_TOOLS_SIM_INEXACT_H

#include "proto/operation.h"

/* `sender` counts only the ranks that send. The type is float32, or a 16-bit float. */
void nf_inexact_input(netfold_type type, uint32_t sender, void *vector, uint64_t count);

/* The sum or average in rank order, as docs/precision.md has it. `sends` has an entry for each
 * rank. False without memory. */
bool nf_inexact_result(const struct nf_operation *shape, const struct nf_plan *plan,
                       const bool *sends, void *vector, uint64_t count);

/* Whether the output of a quantized allreduce of those inputs keeps its error bound, on any tree.
 */
bool nf_inexact_is_within_bound(const struct nf_operation *operation, uint32_t ranks);

#endif
