/* An external merge: sums sorted lists of pairs in scratch files, so that memory sets no limit. */
#ifndef NF_TOOLS_APPS_RUNS_H
#define NF_TOOLS_APPS_RUNS_H

#include "util/arena.h"

/* Returning false stops the merge. The key is valid only during the call. */
typedef bool (*nf_pair_fn)(void *context, const netfold_pair *pair, struct nf_error *error);

/* A zeroed struct is empty. */
struct nf_runs {
    struct nf_arena arena;
    NF_LIST(struct nf_run) list;
};

bool nf_runs_add(struct nf_runs *runs, const netfold_pair *pairs, uint64_t count,
                 struct nf_error *error);

/* Calls `take` once for each key, in order, with the sum of its values. This consumes the runs. */
bool nf_runs_merge(struct nf_runs *runs, nf_pair_fn take, void *context, struct nf_error *error);

void nf_runs_free(struct nf_runs *runs);

#endif
