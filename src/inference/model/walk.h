/* Iterates over a shape in C's order, and keeps a position in each of several tensors, called its
 * walkers. Broadcasts, transposes, slices and reductions differ only in their strides. */
#ifndef NF_INFERENCE_MODEL_WALK_H
#define NF_INFERENCE_MODEL_WALK_H

#include "inference/model/tensor.h"

#define NF_WALKERS 4

/* The caller sets the shape, and each walker's start and strides, in elements. */
struct nf_walk {
    struct nf_dims shape;
    int64_t at[NF_WALKERS];
    int64_t strides[NF_WALKERS][NF_TENSOR_AXES];
    /* The current run has this many elements. It starts at `at`, and its elements are `steps`
     * apart. */
    int64_t run;
    int64_t steps[NF_WALKERS];
    int64_t runs_left;
    int64_t index[NF_TENSOR_AXES];
};

/* Sets a walker's strides for a tensor of this shape, by NumPy's rules of broadcasting. */
void nf_walk_bind(struct nf_walk *walk, unsigned walker, const struct nf_dims *shape);

/* for (nf_walk_start(&walk); walk.runs_left > 0; nf_walk_next(&walk)) */
void nf_walk_start(struct nf_walk *walk);
void nf_walk_next(struct nf_walk *walk);

/* Runs a whole walk, in which walker 0 writes what walker 1 reads. */
void nf_walk_copy(struct nf_walk *walk, struct nf_tensor *to, const struct nf_tensor *from);

/* Widens `shape` so that `other` broadcasts into it, as in NumPy. */
bool nf_broadcast(struct nf_dims *shape, const struct nf_dims *other, struct nf_error *error);

/* Checks that `other` broadcasts into `shape` without changing it. */
bool nf_broadcast_into(const struct nf_dims *shape, const struct nf_dims *other,
                       struct nf_error *error);

#endif
