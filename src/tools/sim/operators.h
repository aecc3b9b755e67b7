/* The plugins of a simulated job, on elements of three 32-bit words. */
#ifndef NF_TOOLS_SIM_OPERATORS_H
#define NF_TOOLS_SIM_OPERATORS_H

#include "reduce/catalog.h"

#define NF_SIM_ELEMENT_SIZE 12
#define NF_SIM_LACKING UINT64_C(0xc) /* The entries that the aggregators lack. */

extern const struct nf_catalog nf_sim_ranks_catalog;
extern const struct nf_catalog nf_sim_aggregators_catalog;

/* Inputs whose result shows any other order of the ranks. */
void nf_sim_operator_input(uint64_t salt, uint32_t rank, void *vector, uint64_t count);

/* Folds them from left to right. */
void nf_sim_operator_result(const struct nf_operator *entry, uint64_t salt, uint32_t ranks,
                            void *vector, uint64_t count);

#endif
