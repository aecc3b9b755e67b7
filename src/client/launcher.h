/* This process's rank and its job's size, according to whatever started it. */
#ifndef NF_CLIENT_LAUNCHER_H
#define NF_CLIENT_LAUNCHER_H

#include "base/error.h"

/* In the order in which they usually nest, the innermost first. */
enum nf_launcher_kind {
    NF_LAUNCHER_OWN,     /* NETFOLD_RANK and NETFOLD_SIZE */
    NF_LAUNCHER_BY_HAND, /* RANK and WORLD_SIZE, with no sign of torchrun */
    NF_LAUNCHER_TORCHRUN,
    NF_LAUNCHER_MPI,
    NF_LAUNCHER_FLUX,
    NF_LAUNCHER_SLURM,
    NF_LAUNCHER_KUBERNETES,
};

struct nf_identity {
    uint32_t rank;
    uint32_t size;
    enum nf_launcher_kind launcher; /* The one that gave the rank. */
    /* How many processes the innermost MPI launcher or scheduler started, or 0 if that is not
     * known. It may differ from `size` where torchrun or a script numbers the ranks. */
    uint64_t launched;
};

/* Fails if no launcher gives a rank and a size, or if several disagree. */
bool nf_identity_read(struct nf_identity *identity, struct nf_error *error);

/* Whether any launcher has started this process as a rank. */
bool nf_identity_is_given(void);

#endif
