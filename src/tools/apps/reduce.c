/* Neighbouring tensors that travel in one type make one stream, so small ones cost no round trip.
 * A rank with several inputs folds them itself before it sends. */
#include "tools/apps/reduce.h"

#include "reduce/kernels.h"
#include "tools/apps/checkpoint_writer.h"
#include "tools/apps/elements.h"
#include "tools/apps/reduce_plan.h"
#include "tools/apps/weights.h"

#include <math.h>

/* An estimate in float64 that comes closer than this to a limit does not show that a result fits.
 */
#define ESTIMATE_MARGIN 1e-9

struct run {
    struct nf_tool *tool;
    const struct nf_reduction *reduction;
    struct nf_reduce_plan plan;
    double *factors; /* Each input's elements are multiplied by its factor. */
    bool sends;      /* Some factor is not 0. */
    void *narrow;    /* A batch in a file's type. */
    void *wide;      /* A batch in the wire's type. */
    /* The rest is rank 0's. */
    struct nf_checkpoint_writer writer;
    struct nf_meter meter;
    uint64_t size; /* The bytes of the result's elements. */
    uint64_t written;
};

struct cursor {
    const struct nf_reduce_step *step;
    uint64_t done; /* The step's elements that have passed. */
};

struct stream {
    struct run *run;
    const struct nf_dtype *wire; /* It is NULL if no step has anything to send. */
    netfold_op op;
    const struct nf_reduce_step *end;
    struct cursor source;
    struct cursor sink;
};

/* The elements of the step that are still to travel. */
static uint64_t left_at(struct cursor cursor)
{
    return cursor.step->wire ? cursor.step->sources[0]->count - cursor.done : 0;
}

/* ---- Sending ---- */

static bool converts(const struct stream *stream, uint32_t input)
{
    return stream->wire != stream->source.step->sources[input]->dtype ||
           stream->run->factors[input] != 1;
}

static bool load(const struct stream *stream, uint32_t input, void *elements, uint64_t count)
{
    struct run *run = stream->run;
    const struct nf_stored_tensor *tensor = stream->source.step->sources[input];

    if (!nf_stored_tensor_load(tensor, converts(stream, input) ? run->narrow : elements,
                               stream->source.done, count, &run->tool->error))
        return false;
    if (converts(stream, input))
        nf_elements_widen(tensor->dtype, run->narrow, count, run->factors[input], stream->wire,
                          elements);
    return true;
}

/* An input of no weight is not read, so its NaNs do no harm. */
static bool fold_inputs(const struct stream *stream, void *total, uint64_t count)
{
    struct run *run = stream->run;
    const struct nf_type_kernels *kernels =
        &nf_kernels_fastest()->of[nf_type_part(stream->wire->type)];
    size_t parts = stream->wire->kind == 'c' ? 2 * count : count;
    uint32_t folded = 0;

    for (uint32_t input = 0; input < run->reduction->input_count; input++) {
        if (run->factors[input] == 0)
            continue;
        if (!load(stream, input, folded == 0 ? total : run->wide, count))
            return false;
        if (folded++ > 0)
            kernels->fold[stream->op](total, run->wide, parts);
    }
    if (folded > 1 && stream->op == NETFOLD_AVG)
        kernels->divide(total, parts, folded);
    return true;
}

static int produce(void *context, void *elements, uint64_t *count)
{
    struct stream *stream = context;
    struct cursor *source = &stream->source;

    while (source->step < stream->end && left_at(*source) == 0)
        *source = (struct cursor){source->step + 1};
    if (source->step == stream->end) {
        *count = 0;
        return 0;
    }
    bool batches = stream->run->reduction->input_count > 1 || converts(stream, 0);
    *count = nf_min(nf_min(*count, left_at(*source)), batches ? NF_BATCH : UINT64_MAX);
    bool ok = fold_inputs(stream, elements, *count);
    source->done += *count;
    return nf_tool_callback(stream->run->tool, ok);
}

/* ---- Receiving ---- */

static bool append(struct run *run, const void *bytes, size_t size)
{
    run->written += size;
    nf_meter_count(&run->meter, run->written, run->size);
    return nf_checkpoint_writer_append(&run->writer, bytes, size);
}

static bool keep(struct run *run, const struct nf_stored_tensor *tensor)
{
    bool ok = true;

    for (uint64_t first = 0; ok && first < tensor->count; first += NF_BATCH) {
        size_t count = nf_min(NF_BATCH, tensor->count - first);

        ok = nf_stored_tensor_load(tensor, run->narrow, first, count, &run->tool->error) &&
             append(run, run->narrow, count * tensor->dtype->size);
    }
    return ok;
}

/* Begins the tensors from `step` on, up to the first that waits for elements. */
static bool move_sink(struct stream *stream, const struct nf_reduce_step *step)
{
    struct run *run = stream->run;

    for (; step < stream->end; step++) {
        stream->sink = (struct cursor){step};
        if (!nf_checkpoint_writer_begin(&run->writer, step->sources[0], step->result) ||
            (!step->wire && !keep(run, step->sources[0])))
            return false;
        if (left_at(stream->sink) > 0)
            break;
    }
    return true;
}

static bool refuse_overflow(const struct run *run, const struct nf_reduce_step *step)
{
    return nf_tool_fail(run->tool, "%s: the %s overflows %s%s",
                        nf_reduce_step_label(&run->plan, step),
                        step->op == NETFOLD_SUM ? "sum" : "product", step->result->name,
                        run->writer.kind == NF_FILE_RAW && step->result->size < sizeof(uint64_t)
                            ? "; an output that ends in .npy gets 64 bits"
                            : "");
}

static bool store(struct run *run, const struct nf_reduce_step *step, const void *elements,
                  uint64_t count)
{
    size_t size = count * step->result->size;

    if (step->wire == step->result)
        return append(run, elements, size);
    return nf_elements_restore(step->wire, elements, count, step->result, run->narrow)
               ? append(run, run->narrow, size)
               : refuse_overflow(run, step);
}

static int consume(void *context, const void *elements, uint64_t count)
{
    struct stream *stream = context;
    struct cursor *sink = &stream->sink;
    bool ok = true;

    for (uint64_t first = 0, part = 0; ok && first < count; first += part) {
        part = nf_min(nf_min(count - first, left_at(*sink)),
                      stream->wire == sink->step->result ? UINT64_MAX : NF_BATCH);
        ok = store(stream->run, sink->step, (const char *)elements + first * stream->wire->size,
                   part);
        sink->done += part;
        ok = ok && (left_at(*sink) > 0 || move_sink(stream, sink->step + 1));
    }
    return nf_tool_callback(stream->run->tool, ok);
}

/* A NaN is a product of infinity and zero, whose true value is zero. */
static int check_estimates(void *context, const void *elements, uint64_t count)
{
    const struct stream *stream = context;
    const struct nf_reduce_step *step = stream->sink.step;
    double limit = (double)nf_dtype_greatest(step->wire) * (1 - ESTIMATE_MARGIN);
    bool wraps = false;

    for (uint64_t i = 0; i < count; i++)
        wraps |= fabs(((const double *)elements)[i]) > limit;
    return nf_tool_callback(stream->run->tool, !wraps || refuse_overflow(stream->run, step));
}

/* ---- The streams ---- */

static bool run_task(struct stream *stream, netfold_sink_fn sink)
{
    struct nf_tool *tool = stream->run->tool;

    return nf_tool_check(tool, netfold_task(tool->comm, stream->wire->type, stream->op,
                                            stream->run->sends ? produce : NULL,
                                            tool->rank == 0 ? sink : NULL, stream));
}

/* No integer type is wider than 64 bits, so a first pass in float64 looks for overflow there. */
static bool rule_out_wrapping(struct run *run, const struct nf_reduce_step *step)
{
    struct stream stream = {run, nf_dtype_of(NETFOLD_FLOAT64), step->op, step + 1, {step}, {step}};

    return run_task(&stream, check_estimates);
}

/* Returns the longest stream that starts with the step. */
static struct stream stream_from(struct run *run, const struct nf_reduce_step *step)
{
    struct stream stream = {run, .end = step, .source = {step}};

    for (; stream.end < run->plan.steps + run->plan.step_count; stream.end++) {
        if (left_at((struct cursor){stream.end}) == 0)
            continue;
        if (stream.wire && (stream.wire != stream.end->wire || stream.op != stream.end->op))
            break;
        stream.wire = stream.end->wire;
        stream.op = stream.end->op;
    }
    return stream;
}

static bool fold_tensors(struct run *run)
{
    const struct nf_reduce_step *end = run->plan.steps + run->plan.step_count;
    bool ok = true;

    for (const struct nf_reduce_step *step = run->plan.steps; ok && step < end; step++)
        ok = !step->may_wrap || rule_out_wrapping(run, step);
    for (const struct nf_reduce_step *step = run->plan.steps; ok && step < end;) {
        struct stream stream = stream_from(run, step);

        ok = (run->tool->rank != 0 || move_sink(&stream, step)) &&
             (!stream.wire || run_task(&stream, consume));
        step = stream.end;
    }
    return ok;
}

/* ---- Getting ready ---- */

static bool is_named_as_checkpoint(const char *path)
{
    enum nf_file_kind kind = nf_file_format_named(path).kind;

    return kind == NF_FILE_NPZ || kind == NF_FILE_SAFETENSORS;
}

/* XOR makes the parity of any files, and restores any file from a parity. */
static struct nf_raw_reading raw_reading(const struct nf_reduction *reduction)
{
    bool bitwise = reduction->op >= NETFOLD_BAND && reduction->op <= NETFOLD_BXOR;
    bool checkpoints =
        is_named_as_checkpoint(reduction->inputs[0]) && is_named_as_checkpoint(reduction->output);

    return (struct nf_raw_reading){
        !reduction->raw && bitwise ? nf_dtype_of(NETFOLD_UINT8) : reduction->raw,
        reduction->always_raw || (reduction->op == NETFOLD_BXOR && !checkpoints)};
}

static bool open_input(const struct run *run, uint32_t index)
{
    struct nf_tool *tool = run->tool;
    const struct nf_reduction *reduction = run->reduction;
    struct nf_checkpoint *input = &run->plan.inputs[index];
    const struct nf_checkpoint *first = run->plan.inputs;

    if (!nf_checkpoint_open(input, nf_tool_path(tool, reduction->inputs[index]),
                            raw_reading(reduction), &tool->error))
        return false;
    if (nf_checkpoint_is_one_array(input) != nf_checkpoint_is_one_array(first))
        return nf_tool_fail(tool, "%s is %s, but %s is %s", input->path, input->format.name,
                            first->path, first->format.name);
    for (uint32_t i = 0; reduction->raw && i < input->tensors.count; i++) {
        const struct nf_stored_tensor *tensor = &input->tensors.at[i];

        if (tensor->dtype != reduction->raw)
            return nf_tool_fail(tool, "%s holds %s, but --datatype says %s",
                                nf_checkpoint_label(input, tensor->name), tensor->dtype->name,
                                reduction->raw->name);
    }
    return true;
}

/* Each rank makes the plan by itself, so all must start from the same choices. */
static bool agree_on_choices(const struct run *run)
{
    struct nf_tool *tool = run->tool;
    const struct nf_reduction *reduction = run->reduction;

    return nf_tool_agree(
        tool, "the work",
        nf_arena_print(&tool->arena, "--op %s%s%s on %u %s%s",
                       reduction->plugin ? reduction->plugin : nf_op_name(reduction->op),
                       reduction->weight ? " with --weight" : "",
                       reduction->rounds ? " with --round" : "", reduction->input_count,
                       nf_checkpoint_is_one_array(run->plan.inputs) ? "array" : "checkpoint",
                       reduction->input_count > 1 ? "s" : ""));
}

static bool weigh(struct run *run)
{
    const struct nf_reduction *reduction = run->reduction;

    if (reduction->weight &&
        !nf_weights_share(run->tool, reduction->weight, reduction->input_count, run->factors))
        return false;
    for (uint32_t i = 0; i < reduction->input_count; i++) {
        run->factors[i] = reduction->weight ? run->factors[i] : 1;
        run->sends |= run->factors[i] > 0;
    }
    return true;
}

static bool open_output(struct run *run, const char *path)
{
    const struct nf_checkpoint *first = run->plan.inputs;
    struct nf_file_format format = nf_checkpoint_output_format(first, path);
    struct nf_file_format named = nf_file_format_named(path);

    if (named.kind != NF_FILE_RAW && named.kind != format.kind && !first->index &&
        !raw_reading(run->reduction).always)
        return nf_tool_fail(run->tool, "%s is named as %s, but the result is %s", path, named.name,
                            format.name);
    for (uint32_t i = 0; i < run->plan.step_count; i++)
        run->size += run->plan.steps[i].sources[0]->count * run->plan.steps[i].result->size;
    return nf_checkpoint_writer_open(&run->writer, first, path, run->size, &run->tool->error);
}

static bool fold_files(struct run *run)
{
    const char *output = nf_tool_path(run->tool, run->reduction->output);
    bool receives = run->tool->rank == 0;

    for (uint32_t i = 0; i < run->reduction->input_count; i++) {
        if (!open_input(run, i))
            return false;
    }
    run->plan.widens = nf_checkpoint_output_format(run->plan.inputs, output).kind == NF_FILE_NPY;
    return agree_on_choices(run) && weigh(run) && nf_reduce_plan_make(&run->plan) &&
           (!receives || open_output(run, output)) && fold_tensors(run) &&
           (!receives || nf_checkpoint_writer_commit(&run->writer));
}

bool nf_reduce_files(struct nf_tool *tool, const struct nf_reduction *reduction)
{
    struct nf_arena *arena = &tool->arena;
    struct run run = {
        .tool = tool,
        .reduction = reduction,
        .plan = {tool, reduction, NF_NEW(arena, struct nf_checkpoint, reduction->input_count)},
        .factors = NF_NEW(arena, double, reduction->input_count),
        .narrow = nf_arena_take(arena, NF_BATCH_BYTES, 1),
        .wide = nf_arena_take(arena, NF_BATCH_BYTES, 1),
        .meter = nf_tool_meter(tool, "result"),
    };
    bool ok = fold_files(&run);

    nf_checkpoint_writer_close(&run.writer);
    for (uint32_t i = 0; i < reduction->input_count; i++)
        nf_checkpoint_close(&run.plan.inputs[i]);
    return ok;
}
