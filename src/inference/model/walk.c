#include "inference/model/walk.h"

#include <string.h>

void nf_walk_bind(struct nf_walk *walk, unsigned walker, const struct nf_dims *shape)
{
    int64_t *strides = walk->strides[walker] + walk->shape.axes - shape->axes;
    int64_t stride = 1;

    for (uint32_t axis = shape->axes; axis-- > 0; stride *= shape->lengths[axis])
        strides[axis] = shape->lengths[axis] == 1 ? 0 : stride;
}

static bool continues_run(const struct nf_walk *walk, uint32_t axis)
{
    for (unsigned walker = 0; walker < NF_WALKERS; walker++) {
        if (walk->strides[walker][axis] != walk->steps[walker] * walk->run)
            return false;
    }
    return true;
}

/* The last axes are merged into one run, as long as every walker's step stays constant. */
void nf_walk_start(struct nf_walk *walk)
{
    for (walk->run = 1; walk->shape.axes > 0; walk->shape.axes--) {
        uint32_t axis = walk->shape.axes - 1;

        for (unsigned walker = 0; walk->run == 1 && walker < NF_WALKERS; walker++)
            walk->steps[walker] = walk->strides[walker][axis];
        if (walk->shape.lengths[axis] != 1 && !continues_run(walk, axis))
            break;
        walk->run *= walk->shape.lengths[axis];
    }
    walk->runs_left = walk->run > 0 ? nf_dims_count(&walk->shape, 0, walk->shape.axes) : 0;
}

void nf_walk_next(struct nf_walk *walk)
{
    walk->runs_left--;
    for (uint32_t axis = walk->shape.axes; axis-- > 0;) {
        bool wraps = walk->index[axis] == walk->shape.lengths[axis] - 1;
        int64_t move = wraps ? -walk->index[axis] : 1;

        walk->index[axis] += move;
        for (unsigned walker = 0; walker < NF_WALKERS; walker++)
            walk->at[walker] += move * walk->strides[walker][axis];
        if (!wraps)
            return;
    }
}

void nf_walk_copy(struct nf_walk *walk, struct nf_tensor *to, const struct nf_tensor *from)
{
    int64_t size = (int64_t)nf_element_size(from->type);

    for (nf_walk_start(walk); walk->runs_left > 0; nf_walk_next(walk)) {
        char *target = nf_tensor_at(to, walk->at[0]);
        const char *source = nf_tensor_at(from, walk->at[1]);
        int64_t piece = walk->steps[0] == 1 && walk->steps[1] == 1 ? walk->run : 1;

        for (int64_t i = 0; i < walk->run; i += piece)
            memcpy(target + i * walk->steps[0] * size, source + i * walk->steps[1] * size,
                   (size_t)(piece * size));
    }
}

static bool misfit(const struct nf_dims *a, const struct nf_dims *b, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "the shapes %s and %s do not fit together",
                   nf_dims_format(a).text, nf_dims_format(b).text);
}

bool nf_broadcast(struct nf_dims *shape, const struct nf_dims *other, struct nf_error *error)
{
    struct nf_dims wide = shape->axes >= other->axes ? *shape : *other;
    const struct nf_dims *narrow = shape->axes >= other->axes ? other : shape;

    for (uint32_t axis = 0; axis < narrow->axes; axis++) {
        int64_t *length = &wide.lengths[wide.axes - narrow->axes + axis];

        if (*length == 1)
            *length = narrow->lengths[axis];
        else if (narrow->lengths[axis] != 1 && narrow->lengths[axis] != *length)
            return misfit(shape, other, error);
    }
    *shape = wide;
    return true;
}

bool nf_broadcast_into(const struct nf_dims *shape, const struct nf_dims *other,
                       struct nf_error *error)
{
    struct nf_dims wide = *shape;

    return (nf_broadcast(&wide, other, error) && nf_dims_equal(&wide, shape)) ||
           misfit(shape, other, error);
}
