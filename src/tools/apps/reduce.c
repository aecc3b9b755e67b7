#include "tools/apps/reduce.h"

#include "base/half.h"
#include "base/text.h"
#include "tools/apps/transpose.h"
#include "util/output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BATCH 8192 /* The elements that are converted at a time. */
#define WEIGHTS_SIZE_MAX NF_MIB

struct run {
    struct nf_tool *tool;
    struct nf_file file;
    struct nf_array source;
    struct nf_array result;
    const struct nf_dtype *wire;
    netfold_op op;
    double factor; /* This rank's elements are multiplied by this. */
    struct nf_output output;
    struct nf_meter meter;
    uint64_t sent;
    uint64_t received;
    void *batch;
};

/* ---- Weights ---- */

/* A rank's own weight is never a list, so that "1,200" is refused there. */
static bool parse_weights(const struct nf_tool *tool, const char *text, bool own, double *weight)
{
    static const char between[] = ",; \t\r\n";
    int count = 0;

    for (text += strspn(text, between); *text; count++) {
        char *end = NULL;
        double value = strtod(text, &end);

        if (end == text || !strchr(between, *end) || !isfinite(value) || value < 0)
            return false;
        *weight = count == 0 || count == tool->rank ? value : *weight;
        text = end + strspn(end, between);
    }
    return count == 1 || (count == tool->size && !own);
}

static bool read_weight(struct nf_tool *tool, const char *pattern, double *weight)
{
    const char *given = nf_tool_path(tool, pattern);
    bool own = strstr(pattern, NF_RANK_MARK);

    if (parse_weights(tool, given, own, weight))
        return true;
    if (access(given, F_OK) != 0)
        return nf_tool_fail(tool,
                            "--weight: '%s' is not a number from 0 up, a list of %d, or a file",
                            given, tool->size);
    char *text = nf_text_load(given, WEIGHTS_SIZE_MAX, &tool->error);
    bool ok = text && (parse_weights(tool, text, own, weight) ||
                       nf_tool_fail(tool, "%s must hold a number from 0 up%s", given,
                                    own ? "" : ", or one for each rank"));
    free(text);
    return ok;
}

/* Each rank scales by its share of the weights, so that no sum exceeds the largest element. */
static bool weigh(struct run *run, const char *given)
{
    struct nf_tool *tool = run->tool;
    double *weights = NF_NEW(&tool->arena, double, (size_t)tool->size);
    double *own = &weights[tool->rank];
    double total = 0;

    if (!read_weight(tool, given, own) ||
        !nf_tool_check(tool, netfold_allgather(tool->comm, own, weights, sizeof *own)))
        return false;
    for (int rank = 0; rank < tool->size; rank++)
        total += weights[rank];
    if (total == 0 || !isfinite(total))
        return nf_tool_fail_together(tool, "the weights add up to %g", total);
    run->factor = *own / total;
    run->op = NETFOLD_SUM;
    return true;
}

/* ---- Converting ---- */

#define SCALE_ALL(from, to, value_of)                                                     \
    for (size_t i = 0; i < count; i++)                                                    \
        ((to *)scaled)[i] = (to)(factor * (double)value_of(((const from *)elements)[i])); \
    return

static void scale_integers(const struct nf_dtype *dtype, const void *elements, size_t count,
                           double factor, void *scaled)
{
    switch (dtype->type) {
    case NETFOLD_INT8:
        SCALE_ALL(int8_t, double, );
    case NETFOLD_UINT8:
        SCALE_ALL(uint8_t, double, );
    case NETFOLD_INT16:
        SCALE_ALL(int16_t, double, );
    case NETFOLD_UINT16:
        SCALE_ALL(uint16_t, double, );
    case NETFOLD_INT32:
        SCALE_ALL(int32_t, double, );
    case NETFOLD_UINT32:
        SCALE_ALL(uint32_t, double, );
    case NETFOLD_INT64:
        SCALE_ALL(int64_t, double, );
    default:
        SCALE_ALL(uint64_t, double, );
    }
}

static void scale(const struct nf_dtype *dtype, const void *elements, size_t count, double factor,
                  void *scaled)
{
    count *= dtype->kind == 'c' ? 2 : 1;
    switch (dtype->type) {
    case NETFOLD_FLOAT16:
        SCALE_ALL(uint16_t, float, nf_from_float16);
    case NETFOLD_BFLOAT16:
        SCALE_ALL(uint16_t, float, nf_from_bfloat16);
    case NETFOLD_FLOAT32:
    case NETFOLD_COMPLEX64:
        SCALE_ALL(float, float, );
    case NETFOLD_FLOAT64:
    case NETFOLD_COMPLEX128:
        SCALE_ALL(double, double, );
    default:
        scale_integers(dtype, elements, count, factor, scaled);
    }
}

static bool append_halves(struct run *run, const float *values, uint64_t count)
{
    uint16_t *halves = run->batch;
    bool brain = run->result.dtype->type == NETFOLD_BFLOAT16;
    bool ok = true;

    for (uint64_t first = 0; ok && first < count; first += BATCH) {
        size_t part = nf_min(BATCH, count - first);

        for (size_t i = 0; i < part; i++)
            halves[i] =
                brain ? nf_to_bfloat16(values[first + i]) : nf_to_float16(values[first + i]);
        ok = nf_output_append(&run->output, halves, part * sizeof *halves, &run->tool->error);
    }
    return ok;
}

/* ---- The task ---- */

static int produce(void *context, void *elements, uint64_t *count)
{
    struct run *run = context;
    const struct nf_array *source = &run->source;
    bool converts = run->wire != source->dtype || run->factor != 1;

    *count = nf_min(nf_min(*count, source->count - run->sent), converts ? BATCH : UINT64_MAX);
    bool ok = nf_array_load(source, &run->file, converts ? run->batch : elements, run->sent, *count,
                            &run->tool->error);
    if (ok && converts)
        scale(source->dtype, run->batch, *count, run->factor, elements);
    run->sent += *count;
    return nf_tool_callback(run->tool, ok);
}

static int consume(void *context, const void *elements, uint64_t count)
{
    struct run *run = context;
    bool ok =
        run->wire == run->result.dtype
            ? nf_output_append(&run->output, elements, count * run->wire->size, &run->tool->error)
            : append_halves(run, elements, count);

    run->received += count;
    nf_meter_count(&run->meter, run->received, run->result.count);
    return nf_tool_callback(run->tool, ok);
}

/* ---- Getting ready ---- */

static bool open_input(struct run *run, const struct nf_reduction *reduction)
{
    struct nf_tool *tool = run->tool;
    struct nf_array *source = &run->source;
    const char *path = nf_tool_path(tool, reduction->input);
    bool bitwise = reduction->op >= NETFOLD_BAND && reduction->op <= NETFOLD_BXOR;
    const struct nf_dtype *raw =
        !reduction->raw && bitwise ? nf_dtype_of(NETFOLD_UINT8) : reduction->raw;

    if (!nf_file_open(&run->file, path, &tool->error) ||
        !nf_array_read(source, &run->file, raw, &tool->error))
        return false;
    if (reduction->raw && reduction->raw != source->dtype)
        return nf_tool_fail(tool, "%s holds %s, but --datatype says %s", path, source->dtype->name,
                            reduction->raw->name);
    return nf_tool_agree(tool, path,
                         nf_arena_print(&tool->arena, "%s of shape %s", source->dtype->name,
                                        nf_array_shape(source, &tool->arena))) &&
           nf_tool_agree(tool, "--weight", reduction->weight ? "given" : "left out");
}

/* The result has Fortran's order if every input does. */
static bool settle_order(struct run *run)
{
    struct nf_tool *tool = run->tool;
    uint8_t fortran = run->source.fortran;

    return nf_tool_check(tool, netfold_allreduce(tool->comm, &fortran, &fortran, 1, NETFOLD_UINT8,
                                                 NETFOLD_LAND)) &&
           (fortran == run->source.fortran ||
            nf_array_transpose(&run->source, &run->file, &tool->error));
}

/* As in NumPy, a mean of integers is float64, and booleans add up to a boolean. */
static void choose_types(struct run *run, bool weighted)
{
    const struct nf_dtype *dtype = run->source.dtype;
    bool halves = dtype->type == NETFOLD_FLOAT16 || dtype->type == NETFOLD_BFLOAT16;

    run->result = run->source;
    run->wire = dtype;
    if (run->op == NETFOLD_AVG && dtype->type <= NETFOLD_UINT64)
        run->wire = run->result.dtype = nf_dtype_of(NETFOLD_FLOAT64);
    else if (weighted && halves)
        run->wire = nf_dtype_of(NETFOLD_FLOAT32);
    else if (dtype->kind == 'b' && run->op == NETFOLD_SUM)
        run->op = NETFOLD_LOR;
}

static bool open_output(struct run *run, const char *path)
{
    struct nf_tool *tool = run->tool;
    struct nf_array *result = &run->result;
    const char *header = NULL;

    result->offset = 0;
    if (result->is_npy || nf_is_named_npy(path)) {
        if (!result->dtype->kind)
            return nf_tool_fail(tool, "%s cannot be a .npy file: NumPy has no %s", path,
                                result->dtype->name);
        header = nf_array_header(result, &tool->arena);
    }
    return nf_output_open(&run->output, path, result->offset + result->count * result->dtype->size,
                          &tool->error) &&
           nf_output_append(&run->output, header, result->offset, &tool->error);
}

static bool fold_files(struct run *run, const struct nf_reduction *reduction)
{
    struct nf_tool *tool = run->tool;
    bool receives = tool->rank == 0;

    if (!open_input(run, reduction) || !settle_order(run))
        return false;
    choose_types(run, reduction->weight != NULL);
    if (reduction->weight && !weigh(run, reduction->weight))
        return false;
    if (reduction->plugin &&
        !nf_tool_check(tool, netfold_comm_operator(tool->comm, reduction->plugin, run->wire->type,
                                                   run->wire->size, &run->op)))
        return false;
    if (receives && !open_output(run, nf_tool_path(tool, reduction->output)))
        return false;
    run->batch = nf_arena_take(&tool->arena, BATCH, run->source.dtype->size);
    return nf_tool_check(tool, netfold_task(tool->comm, run->wire->type, run->op,
                                            run->factor > 0 ? produce : NULL,
                                            receives ? consume : NULL, run)) &&
           (!receives || nf_output_commit(&run->output, NF_REPLACING, &tool->error));
}

bool nf_reduce_files(struct nf_tool *tool, const struct nf_reduction *reduction)
{
    struct run run = {tool, .op = reduction->op, .factor = 1,
                      .meter = nf_tool_meter(tool, "result")};
    bool ok = fold_files(&run, reduction);

    nf_file_close(&run.file);
    nf_output_close(&run.output);
    return ok;
}
