#include "client/arguments.h"

#include <inttypes.h>

#define BYTES_MAX (UINT64_C(1) << 56)

static bool overlap(const void *a, uint64_t a_size, const void *b, uint64_t b_size)
{
    struct nf_span first = {(uintptr_t)a, (uintptr_t)a + a_size};
    struct nf_span second = {(uintptr_t)b, (uintptr_t)b + b_size};

    return nf_span_size(nf_span_intersect(first, second)) > 0;
}

static bool check_buffers(const struct nf_operation *operation, struct nf_error *error)
{
    uint64_t read = nf_span_size(operation->gives);
    uint64_t written = nf_span_size(operation->takes);
    bool in_place = (uintptr_t)operation->input - operation->gives.first ==
                    (uintptr_t)operation->output - operation->takes.first;

    if (!operation->input && read > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the input is NULL");
    if (!operation->output && written > 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the output is NULL");
    if (!in_place && overlap(operation->input, read, operation->output, written))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the input and output overlap, but are not in place");
    return true;
}

static bool check_fold(const struct nf_catalog *catalog, unsigned type, unsigned op,
                       struct nf_error *error)
{
    const struct nf_operator *plugin = nf_catalog_get(catalog, op);

    if (type >= NF_TYPE_COUNT && type != NETFOLD_CUSTOM)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no type %d", (int)type);
    if (op >= NF_OP_COUNT && !plugin)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no operator %d", (int)op);
    if (plugin ? plugin->type != type : !nf_op_applies(op, type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not apply to %s",
                       nf_catalog_name(catalog, op), nf_type_name(type));
    return true;
}

bool nf_arguments_check(const netfold_comm *comm, struct nf_operation *operation,
                        struct nf_error *error)
{
    if (!check_fold(comm->template->catalog, operation->type, operation->op, error))
        return false;
    uint32_t size = nf_operation_element_size(operation, comm->template);
    if (size > comm->template->block)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "an element of %u bytes does not fit this path's packets, which hold %u",
                       size, comm->template->block);
    if (operation->root >= comm->size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no root %d among %u ranks",
                       (int)operation->root, comm->size);
    if (operation->count > BYTES_MAX / size / nf_operation_segments(operation, comm->size))
        return nf_fail(error, NETFOLD_ERR_INVALID, "a count of %" PRIu64 " is over 2^56 bytes",
                       operation->count);
    nf_operation_lay_out(operation, comm->template, comm->rank);
    return check_buffers(operation, error);
}

bool nf_arguments_check_quantize(const void *values, const float *residual, uint64_t count,
                                 unsigned type, struct nf_error *error)
{
    if (type != NETFOLD_FLOAT32 && !nf_type_is_half(type))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "only float32, bfloat16 and float16 can be quantized, not %s",
                       nf_type_name(type));
    if (count > BYTES_MAX / sizeof *residual)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a count of %" PRIu64 " is over 2^56 bytes",
                       count);
    if (count > 0 && (!values || !residual))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the %s NULL",
                       values ? "residual is" : "values are");
    return !overlap(values, count * nf_type_size(type), residual, count * sizeof *residual) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "the values and the residual overlap");
}

static bool lies_in(const netfold_sparse *result, const void *input, uint64_t size)
{
    return overlap(input, size, result->indices, result->indices_size) ||
           overlap(input, size, result->values, result->values_size);
}

bool nf_arguments_check_sparse(const struct nf_sparse *sparse, struct nf_error *error)
{
    const struct nf_rows *rows = &sparse->rows;

    if (!nf_op_sums(sparse->op))
        return nf_fail(error, NETFOLD_ERR_INVALID, "a sparse allreduce takes only sum and avg");
    if (!check_fold(NULL, rows->type, sparse->op, error))
        return false;
    if (!sparse->result)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the place for the result is NULL");
    if (rows->width > BYTES_MAX / nf_type_size(rows->type) ||
        rows->count > BYTES_MAX / nf_max(nf_rows_size(rows), sizeof *rows->indices))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%" PRIu64 " rows of %" PRIu64 " elements are over 2^56 bytes", rows->count,
                       rows->width);
    if (rows->count > 0 && (!rows->indices || (!rows->values && rows->width > 0)))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the %s are NULL",
                       rows->indices ? "values" : "indices");
    if (lies_in(sparse->result, rows->indices, rows->count * sizeof *rows->indices) ||
        lies_in(sparse->result, rows->values, rows->count * nf_rows_size(rows)))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the input lies in the result's memory");
    return true;
}

bool nf_arguments_touch(const netfold_request *request, const void *memory, uint64_t size)
{
    struct nf_span addresses = {(uintptr_t)memory, (uintptr_t)memory + size};
    const struct nf_rows *rows = &request->sparse.rows;
    const netfold_sparse *result = request->sparse.result;

    if (!result)
        return nf_span_size(nf_span_intersect(addresses, request->input)) > 0 ||
               nf_span_size(nf_span_intersect(addresses, request->output)) > 0;
    return overlap(memory, size, rows->indices, rows->count * sizeof *rows->indices) ||
           overlap(memory, size, rows->values, rows->count * nf_rows_size(rows)) ||
           overlap(memory, size, result, sizeof *result) || lies_in(result, memory, size);
}
