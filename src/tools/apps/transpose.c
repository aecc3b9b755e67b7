/* The array moves in tiles that are long in both files' fastest axes, so that both reads and writes
 * are long. */
#include "tools/apps/transpose.h"

#include "base/clock.h"
#include "util/meter.h"

#include <string.h>

/* A run has at least this many elements, and under twice that. A tile holds up to its square. */
#define RUN_ELEMENTS 1024

enum order {
    FORTRAN,
    C
};

struct mover {
    const struct nf_array *array;
    struct nf_file *files[2]; /* These pairs are indexed by `enum order`. */
    char *tiles[2];
    uint64_t usual[NF_AXES_MAX]; /* The lengths of a tile that is not cut by the array's edge. */
    uint64_t corner[NF_AXES_MAX];
    uint64_t lengths[NF_AXES_MAX];
    uint64_t count; /* The number of elements in the tile. */
};

/* The axis that is `nth` fastest. */
static uint32_t axis_at(const struct nf_array *array, enum order order, uint32_t nth)
{
    return order == FORTRAN ? nth : array->axes - 1 - nth;
}

static void lengthen(struct mover *mover, enum order order)
{
    const struct nf_array *array = mover->array;
    uint64_t wanted = array->dtype->size > 4 ? RUN_ELEMENTS / 2 : RUN_ELEMENTS;
    uint64_t run = 1;

    for (uint32_t nth = 0; nth < array->axes; nth++) {
        uint32_t axis = axis_at(array, order, nth);
        uint64_t length = nf_max(nf_min(array->shape[axis], nf_divide_up(wanted, run)), 1);

        mover->usual[axis] = nf_max(mover->usual[axis], length);
        run *= length;
    }
}

static uint64_t run_of(const struct mover *mover, enum order order)
{
    uint64_t run = 1;

    for (uint32_t nth = 0; nth < mover->array->axes; nth++) {
        uint32_t axis = axis_at(mover->array, order, nth);

        run *= mover->lengths[axis];
        if (mover->lengths[axis] < mover->array->shape[axis])
            break;
    }
    return run;
}

/* Where an element of the tile lies in the file of that order. */
static uint64_t place_in_file(const struct mover *mover, enum order order, uint64_t element)
{
    uint64_t place = 0;
    uint64_t stride = 1;

    for (uint32_t nth = 0; nth < mover->array->axes; nth++) {
        uint32_t axis = axis_at(mover->array, order, nth);

        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a tile is never empty
        place += (mover->corner[axis] + element % mover->lengths[axis]) * stride;
        element /= mover->lengths[axis];
        stride *= mover->array->shape[axis];
    }
    return place;
}

static bool move_runs(const struct mover *mover, enum order order, struct nf_error *error)
{
    const struct nf_array *array = mover->array;
    size_t size = array->dtype->size;
    uint64_t run = run_of(mover, order);
    bool ok = true;

    for (uint64_t first = 0; ok && first < mover->count; first += run) {
        char *elements = mover->tiles[order] + first * size;
        uint64_t place = place_in_file(mover, order, first);

        ok = order == FORTRAN
                 ? nf_array_load(array, mover->files[order], elements, place, run, error)
                 : nf_file_write(mover->files[order], elements, run * size, place * size, error);
    }
    return ok;
}

static void turn_tile(const struct mover *mover)
{
    size_t size = mover->array->dtype->size;
    uint64_t index[NF_AXES_MAX] = {0};
    uint64_t strides[NF_AXES_MAX] = {0};
    uint64_t from = 0;

    for (uint32_t axis = 0; axis < mover->array->axes; axis++)
        strides[axis] = axis == 0 ? size : strides[axis - 1] * mover->lengths[axis - 1];
    for (uint64_t to = 0; to < mover->count; to++) {
        memcpy(mover->tiles[C] + to * size, mover->tiles[FORTRAN] + from, size);
        for (uint32_t axis = mover->array->axes; axis-- > 0;) {
            from += strides[axis];
            if (++index[axis] < mover->lengths[axis])
                break;
            from -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

static void cut_tile(struct mover *mover)
{
    mover->count = 1;
    for (uint32_t axis = 0; axis < mover->array->axes; axis++) {
        mover->lengths[axis] =
            nf_min(mover->usual[axis], mover->array->shape[axis] - mover->corner[axis]);
        mover->count *= mover->lengths[axis];
    }
}

static void step_corner(struct mover *mover)
{
    for (uint32_t axis = 0; axis < mover->array->axes; axis++) {
        mover->corner[axis] += mover->usual[axis];
        if (mover->corner[axis] < mover->array->shape[axis])
            return;
        mover->corner[axis] = 0;
    }
}

bool nf_array_transpose(struct nf_array *array, struct nf_file *file, struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_file scratch;
    struct mover mover = {array, {file, &scratch}};
    struct nf_meter meter = {"change to C's order", nf_now()};
    bool ok = nf_file_open_scratch(&scratch, error);

    lengthen(&mover, FORTRAN);
    lengthen(&mover, C);
    cut_tile(&mover);
    mover.tiles[FORTRAN] = nf_arena_take(&arena, mover.count, array->dtype->size);
    mover.tiles[C] = nf_arena_take(&arena, mover.count, array->dtype->size);
    for (uint64_t done = 0; ok && done < array->count; step_corner(&mover)) {
        cut_tile(&mover);
        ok = move_runs(&mover, FORTRAN, error);
        turn_tile(&mover);
        ok = ok && move_runs(&mover, C, error);
        done += mover.count;
        nf_meter_count(&meter, done, array->count);
    }
    nf_arena_free(&arena);
    nf_file_close(file);
    *file = scratch;
    array->fortran = array->swapped = false;
    array->offset = 0;
    return ok;
}
