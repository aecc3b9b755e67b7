#ifndef NF_PROTO_MISMATCH_H
#define NF_PROTO_MISMATCH_H

#include "proto/operation.h"

/* Sets an error that says which ranks disagreed about an operation, and on what. */
void nf_mismatch_explain(const struct nf_operation *operation, const struct nf_plan *plan,
                         uint32_t own_rank, struct nf_error *error);

#endif
