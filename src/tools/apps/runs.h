/* Sums lists of pairs that are each in order, in scratch files, so that memory sets no limit. */
#ifndef NF_TOOLS_APPS_RUNS_H
#define NF_TOOLS_APPS_RUNS_H

#include "util/arena.h"

/* False stops the merge. The key lasts until it returns. */
typedef bool (*nf_pair_fn)(void *context, const netfold_pair *pair, struct nf_error *error);

/* Zero is an empty one. */
struct nf_runs {
    struct nf_arena arena;
    NF_LIST(struct nf_run) list;
};

bool nf_runs_add(struct nf_runs *runs, const netfold_pair *pairs, uint64_t count,
                 struct nf_error *error);

/* Hands over each key once, in order, with the sum of its values. It uses the runs up. */
bool nf_runs_merge(struct nf_runs *runs, nf_pair_fn take, void *context, struct nf_error *error);

void nf_runs_free(struct nf_runs *runs);

#endif
