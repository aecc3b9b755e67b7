#include "inference/runner/pieces.h"

#include "inference/model/tensor.h"

#include <string.h>

/* The elements of one stacked output. Strings make its size unknown until the end. */
struct stack {
    char *bytes;
    uint64_t size;
    uint64_t capacity;
};

static uint64_t rows_of(const netfold_value *value)
{
    return value->tensor.axes > nf_value_is_map(value) ? value->tensor.shape[0] : 1;
}

static bool have_like_rows(const netfold_tensor *a, const netfold_tensor *b)
{
    return a->type == b->type && a->axes == b->axes &&
           memcmp(a->shape + 1, b->shape + 1, (a->axes - 1) * sizeof *a->shape) == 0;
}

static bool refuse_stacking(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "an output has no like row for each of the input's, so those cannot go a few at "
                   "a time");
}

/* Makes outputs like those of the first piece, with no rows. */
static void start_outputs(struct nf_values *outputs, const struct nf_values *first,
                          struct nf_arena *arena)
{
    outputs->count = first->count;
    for (size_t i = 0; i < first->count; i++) {
        netfold_value *output = &outputs->at[i];

        *output = first->at[i];
        output->name = nf_arena_print(arena, "%s", output->name);
        output->tensor.shape[0] = 0;
        if (nf_value_is_map(output))
            output->keys.data =
                nf_arena_copy(arena, output->keys.data, nf_elements_size(&output->keys), 1);
    }
}

static bool append(netfold_value *whole, struct stack *stack, const netfold_value *piece,
                   uint64_t rows, struct nf_arena *arena, struct nf_error *error)
{
    uint64_t size = nf_elements_size(&piece->tensor);

    if (piece->tensor.axes <= nf_value_is_map(piece) || rows_of(piece) != rows ||
        !have_like_rows(&whole->tensor, &piece->tensor) || !nf_values_have_same_keys(whole, piece))
        return refuse_stacking(error);
    if (stack->size + size > NF_TENSOR_BYTES_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "an output is past the limit of 1 GiB");
    if (!stack->bytes || stack->size + size > stack->capacity) {
        stack->capacity = nf_min(2 * (stack->size + size), NF_TENSOR_BYTES_MAX);
        char *larger = NF_NEW(arena, char, stack->capacity);
        if (stack->bytes)
            memcpy(larger, stack->bytes, stack->size);
        whole->tensor.data = stack->bytes = larger;
    }
    if (size > 0)
        memcpy(stack->bytes + stack->size, piece->tensor.data, size);
    stack->size += size;
    whole->tensor.shape[0] += rows;
    return true;
}

/* Moves each tensor past its rows, and gives it so many of those that follow. */
static void advance(struct nf_values *piece, uint64_t rows)
{
    for (size_t i = 0; i < piece->count; i++) {
        netfold_tensor *tensor = &piece->at[i].tensor;

        tensor->data = (const char *)tensor->data + nf_elements_size(tensor);
        tensor->shape[0] = rows;
    }
}

static bool run_each(const struct nf_pieces *pieces, const struct nf_values *inputs, uint64_t total,
                     struct nf_values *outputs, struct nf_error *error)
{
    struct stack stacks[NF_VALUES_MAX] = {0};
    struct nf_values piece = *inputs;
    struct nf_values results;

    for (size_t i = 0; i < piece.count; i++) {
        if (rows_of(&piece.at[i]) != total)
            return nf_fail(error, NETFOLD_ERR_INVALID, "the inputs differ in their rows");
        piece.at[i].tensor.shape[0] = 0;
    }
    for (uint64_t first = 0; first < total; first += pieces->rows) {
        uint64_t rows = nf_min(pieces->rows, total - first);

        advance(&piece, rows);
        if (!pieces->run(pieces->context, &piece, &results, error))
            return false;
        if (first == 0)
            start_outputs(outputs, &results, pieces->arena);
        if (results.count != outputs->count)
            return refuse_stacking(error);
        for (size_t i = 0; i < results.count; i++) {
            if (!append(&outputs->at[i], &stacks[i], &results.at[i], rows, pieces->arena, error))
                return false;
        }
        nf_meter_count(pieces->meter, first + rows, total);
    }
    return true;
}

bool nf_pieces_run(const struct nf_pieces *pieces, const struct nf_values *inputs,
                   struct nf_values *outputs, struct nf_error *error)
{
    uint64_t total = inputs->count > 0 ? rows_of(inputs->at) : 1;

    return pieces->rows == 0 || pieces->rows >= total
               ? pieces->run(pieces->context, inputs, outputs, error)
               : run_each(pieces, inputs, total, outputs, error);
}
