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

/* Whether a script or a person chose the rank, and no launcher vouches for it. */
static inline bool nf_launcher_is_by_hand(enum nf_launcher_kind kind)
{
    return kind == NF_LAUNCHER_OWN || kind == NF_LAUNCHER_BY_HAND;
}

/* Whether it is an MPI launcher or a scheduler. Those do not set MASTER_ADDR. */
static inline bool nf_launcher_is_cluster_wide(enum nf_launcher_kind kind)
{
    return !nf_launcher_is_by_hand(kind) && kind != NF_LAUNCHER_TORCHRUN;
}

struct nf_identity {
    uint32_t rank;
    uint32_t size;
    enum nf_launcher_kind launcher; /* The one that gave the rank. */
    /* How many processes the innermost MPI launcher or scheduler started, or 0 if that is not
     * known. It may differ from `size` where torchrun or a script numbers the ranks. */
    uint64_t launched;
    uint64_t launched_rank; /* Which of them this process is, or descends from. */
    /* Set if that launcher contradicts a rank that was set by hand. The process must not join, but
     * must tell the ranks on which the two agree by chance. */
    struct nf_error conflict;
};

/* Fails if no launcher gives a rank and a size, or if several disagree, except as in `conflict`. */
bool nf_identity_read(struct nf_identity *identity, struct nf_error *error);

/* Whether any launcher has started this process as a rank. */
bool nf_identity_is_given(void);

/* Whether this process is rank 0 of the launcher that is usually innermost, or has no launcher. */
bool nf_identity_is_first(void);

#endif
