#include "tools/apps/reduce_plan.h"

#include "reduce/types.h"
#include "tools/apps/elements.h"

#include <string.h>

const char *nf_reduce_step_label(const struct nf_reduce_plan *plan,
                                 const struct nf_reduce_step *step)
{
    return nf_checkpoint_label(plan->inputs, step->sources[0]->name);
}

/* ---- Pairing the tensors ---- */

/* Returns the name and the description of each tensor of rank 0's first input, as strings that
 * follow each other. */
static const char *share_listing(struct nf_reduce_plan *plan)
{
    struct nf_tool *tool = plan->tool;
    const struct nf_stored_tensor *tensors = plan->inputs->tensors.at;
    struct {
        uint64_t count;
        uint64_t size;
    } extent = {plan->inputs->tensors.count};

    for (uint64_t i = 0; i < extent.count; i++)
        extent.size += strlen(tensors[i].name) + strlen(tensors[i].description) + 2;
    if (!nf_tool_check(tool, netfold_broadcast(tool->comm, &extent, sizeof extent, 0)))
        return NULL;
    char *listing = nf_arena_take(&tool->arena, extent.size, 1);
    char *end = listing;
    for (uint64_t i = 0; tool->rank == 0 && i < extent.count; i++)
        end = stpcpy(stpcpy(end, tensors[i].name) + 1, tensors[i].description) + 1;
    plan->step_count = (uint32_t)extent.count;
    return nf_tool_check(tool, netfold_broadcast(tool->comm, listing, extent.size, 0)) ? listing
                                                                                       : NULL;
}

/* The input has every tensor of the steps, and more. */
static bool refuse_surplus(struct nf_reduce_plan *plan, uint32_t input, const char *first)
{
    struct nf_checkpoint *checkpoint = &plan->inputs[input];
    bool *paired = NF_NEW(&plan->tool->arena, bool, checkpoint->tensors.count);
    size_t odd = 0;

    for (uint32_t i = 0; i < plan->step_count; i++)
        paired[plan->steps[i].sources[input] - checkpoint->tensors.at] = true;
    while (paired[odd])
        odd++;
    return nf_tool_fail(plan->tool, "%s is there, but %s lacks it",
                        nf_checkpoint_label(checkpoint, checkpoint->tensors.at[odd].name), first);
}

static bool pair_input(struct nf_reduce_plan *plan, uint32_t input, const char *listing)
{
    struct nf_tool *tool = plan->tool;
    struct nf_checkpoint *checkpoint = &plan->inputs[input];
    const char *first = tool->rank == 0 ? plan->inputs->path : "rank 0";

    for (uint32_t i = 0; i < plan->step_count; i++) {
        const char *name = listing;
        const char *description = name + strlen(name) + 1;
        struct nf_stored_tensor *tensor = nf_checkpoint_find(checkpoint, name);

        if (!tensor)
            return nf_tool_fail(tool, "%s is missing, but %s has it",
                                nf_checkpoint_label(checkpoint, name), first);
        if (strcmp(tensor->description, description) != 0)
            return nf_tool_fail(tool, "%s is %s, but %s has %s",
                                nf_checkpoint_label(checkpoint, name), tensor->description, first,
                                description);
        plan->steps[i].sources[input] = tensor;
        listing = description + strlen(description) + 1;
    }
    return checkpoint->tensors.count == plan->step_count || refuse_surplus(plan, input, first);
}

static bool pair_tensors(struct nf_reduce_plan *plan)
{
    struct nf_arena *arena = &plan->tool->arena;
    uint32_t inputs = plan->reduction->input_count;
    const char *listing = share_listing(plan);
    bool ok = listing != NULL;

    plan->steps = NF_NEW(arena, struct nf_reduce_step, plan->step_count);
    for (uint32_t i = 0; i < plan->step_count; i++)
        plan->steps[i].sources = NF_NEW(arena, struct nf_stored_tensor *, inputs);
    for (uint32_t input = 0; ok && input < inputs; input++)
        ok = pair_input(plan, input, listing);
    return ok;
}

/* A result has Fortran's order if every input does. */
static bool settle_orders(const struct nf_reduce_plan *plan)
{
    struct nf_tool *tool = plan->tool;
    uint32_t inputs = plan->reduction->input_count;
    uint8_t *any_c = NF_NEW(&tool->arena, uint8_t, plan->step_count);

    for (uint32_t i = 0; i < plan->step_count; i++) {
        for (uint32_t input = 0; input < inputs; input++)
            any_c[i] |= !plan->steps[i].sources[input]->fortran;
    }
    bool ok = nf_tool_check(tool, netfold_allreduce(tool->comm, any_c, any_c, plan->step_count,
                                                    NETFOLD_UINT8, NETFOLD_LOR));
    for (uint32_t i = 0; i < plan->step_count; i++) {
        for (uint32_t input = 0; ok && any_c[i] && input < inputs; input++) {
            struct nf_stored_tensor *tensor = plan->steps[i].sources[input];

            ok = !tensor->fortran ||
                 nf_checkpoint_transpose(&plan->inputs[input], tensor, &tool->error);
        }
    }
    return ok;
}

/* ---- The survey of values ---- */

/* Each is the maximum over all ranks' inputs. */
struct survey {
    uint64_t magnitude;
    uint64_t digest;
    uint64_t inverted_digest; /* So its inverse is the least digest. */
};

/* Whether arithmetic on the tensor is unknown, or may well make no sense: in a checkpoint, such
 * tensors hold indices, masks, counters or quantized weights. */
static bool is_kept_if_equal(const struct nf_reduce_plan *plan,
                             const struct nf_stored_tensor *tensor)
{
    return tensor->opaque || nf_dtype_is_float8(tensor->dtype) ||
           (nf_dtype_is_integer(tensor->dtype) && plan->reduction->op == NETFOLD_AVG &&
            !nf_checkpoint_is_one_array(plan->inputs));
}

static bool may_grow(const struct nf_reduce_plan *plan, const struct nf_stored_tensor *tensor)
{
    netfold_op op = plan->reduction->op;

    return !tensor->opaque && (tensor->dtype->kind == 'i' || tensor->dtype->kind == 'u') &&
           (op == NETFOLD_SUM || op == NETFOLD_PROD);
}

static uint64_t extend_digest(uint64_t digest, uint64_t *words, size_t size)
{
    memset((char *)words + size, 0, -size % sizeof *words);
    for (size_t i = 0; i < nf_divide_up(size, sizeof *words); i++)
        digest = nf_mix(digest + words[i]);
    return digest;
}

static bool survey_tensor(const struct nf_reduce_plan *plan, const struct nf_stored_tensor *tensor,
                          struct survey *survey)
{
    bool compares = is_kept_if_equal(plan, tensor);
    uint64_t batch[NF_BATCH];
    uint64_t digest = 1;

    if (!compares && !may_grow(plan, tensor))
        return true;
    for (uint64_t first = 0; first < tensor->count; first += NF_BATCH) {
        size_t count = nf_min(NF_BATCH, tensor->count - first);

        if (!nf_stored_tensor_load(tensor, batch, first, count, &plan->tool->error))
            return false;
        if (compares)
            digest = extend_digest(digest, batch, count * tensor->dtype->size);
        else
            survey->magnitude =
                nf_max(survey->magnitude, nf_elements_magnitude(tensor->dtype, batch, count));
    }
    survey->digest = nf_max(survey->digest, digest);
    survey->inverted_digest = nf_max(survey->inverted_digest, ~digest);
    return true;
}

static bool survey_tensors(const struct nf_reduce_plan *plan, struct survey *surveys)
{
    struct nf_tool *tool = plan->tool;

    for (uint32_t i = 0; i < plan->step_count; i++) {
        for (uint32_t input = 0; input < plan->reduction->input_count; input++) {
            if (!survey_tensor(plan, plan->steps[i].sources[input], &surveys[i]))
                return false;
        }
    }
    return nf_tool_check(tool,
                         netfold_allreduce(tool->comm, surveys, surveys,
                                           plan->step_count * sizeof *surveys / sizeof(uint64_t),
                                           NETFOLD_UINT64, NETFOLD_MAX));
}

/* ---- Choosing the types ---- */

/* The integer type of the same sign that is twice as wide. */
static const struct nf_dtype *wider(const struct nf_dtype *dtype)
{
    return nf_dtype_of(dtype->type + (NETFOLD_INT16 - NETFOLD_INT8));
}

/* A bound on the absolute value of a sum or a product. Beyond 64 bits it is not exact. */
static nf_uint128 bound_of(const struct nf_reduce_plan *plan, uint64_t magnitude)
{
    uint64_t terms = (uint64_t)plan->tool->size * plan->reduction->input_count;
    nf_uint128 bound = magnitude;

    if (plan->reduction->op == NETFOLD_SUM)
        return bound * terms;
    for (; terms > 1 && bound > 1 && bound <= UINT64_MAX; terms--)
        bound *= magnitude;
    return bound;
}

/* Integers travel in their own type unless their values call for a wider one. */
static void make_room(const struct nf_reduce_plan *plan, struct nf_reduce_step *step,
                      uint64_t magnitude)
{
    nf_uint128 bound = bound_of(plan, magnitude);

    while (step->wire->size < sizeof(uint64_t) && bound > nf_dtype_greatest(step->wire))
        step->wire = wider(step->wire);
    while (step->result->size < sizeof(uint64_t) && plan->widens)
        step->result = wider(step->result);
    step->may_wrap = bound > nf_dtype_greatest(step->wire);
}

static bool keep_or_round(const struct nf_reduce_plan *plan, struct nf_reduce_step *step,
                          bool equal)
{
    const struct nf_stored_tensor *tensor = step->sources[0];
    netfold_op op = plan->reduction->op;
    bool is_integer = nf_dtype_is_integer(tensor->dtype);

    step->wire = NULL;
    if (equal && (op == NETFOLD_AVG || op == NETFOLD_MIN || op == NETFOLD_MAX))
        return true;
    if (tensor->opaque || op != NETFOLD_AVG)
        return nf_tool_fail_together(plan->tool, "%s is %s, which netfold cannot fold%s",
                                     nf_reduce_step_label(plan, step), tensor->description,
                                     equal ? "" : ", and the inputs differ in it");
    if (!plan->reduction->rounds && !(is_integer && tensor->count == 1))
        return nf_tool_fail_together(plan->tool,
                                     "%s is %s, and the inputs differ in it. A mean would ruin "
                                     "quantized weights or indices; "
                                     "add --round to take it all the same",
                                     nf_reduce_step_label(plan, step), tensor->description);
    step->wire = nf_dtype_of(is_integer ? NETFOLD_FLOAT64 : NETFOLD_FLOAT32);
    return true;
}

static bool choose_types(const struct nf_reduce_plan *plan, struct nf_reduce_step *step,
                         const struct survey *survey)
{
    const struct nf_reduction *reduction = plan->reduction;
    const struct nf_stored_tensor *tensor = step->sources[0];
    const struct nf_dtype *dtype = tensor->dtype;

    step->wire = step->result = dtype;
    step->op = reduction->weight ? NETFOLD_SUM : reduction->op;
    if (is_kept_if_equal(plan, tensor))
        return keep_or_round(plan, step, survey->digest == ~survey->inverted_digest);
    if (reduction->plugin)
        return nf_tool_check(plan->tool,
                             netfold_comm_operator(plan->tool->comm, reduction->plugin, dtype->type,
                                                   dtype->size, &step->op));
    if (!nf_op_applies(reduction->op, dtype->type))
        return nf_tool_fail_together(plan->tool, "%s: %s does not apply to %s",
                                     nf_reduce_step_label(plan, step), nf_op_name(reduction->op),
                                     dtype->name);
    if (may_grow(plan, tensor))
        make_room(plan, step, survey->magnitude);
    else if (nf_dtype_is_integer(dtype) && reduction->op == NETFOLD_AVG)
        step->wire = step->result = nf_dtype_of(NETFOLD_FLOAT64);
    else if (nf_type_is_half(dtype->type) && (reduction->weight || reduction->input_count > 1))
        step->wire = nf_dtype_of(NETFOLD_FLOAT32);
    else if (dtype->kind == 'b' && step->op == NETFOLD_SUM)
        step->op = NETFOLD_LOR;
    return true;
}

bool nf_reduce_plan_make(struct nf_reduce_plan *plan)
{
    if (!pair_tensors(plan) || !settle_orders(plan))
        return false;
    struct survey *surveys = NF_NEW(&plan->tool->arena, struct survey, plan->step_count);
    bool ok = survey_tensors(plan, surveys);
    for (uint32_t i = 0; ok && i < plan->step_count; i++)
        ok = choose_types(plan, &plan->steps[i], &surveys[i]);
    return ok;
}
