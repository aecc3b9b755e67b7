#include "inference/model/model.h"

#include "inference/model/onnx.h"

#include <stdlib.h>

#define PORTS_CLEARED 5 /* The most optional inputs or outputs that any kind of layer reads. */

void nf_model_bind(const struct nf_model *model, const struct nf_layer *layer,
                   struct nf_tensor *places, struct nf_pass *pass)
{
    pass->layer = layer;
    for (uint32_t i = 0; i < nf_max(layer->input_count, PORTS_CLEARED); i++)
        pass->in[i] = i < layer->input_count && layer->inputs[i] != NF_OMITTED
                          ? nf_model_tensor(model, layer->inputs[i], places)
                          : NULL;
    for (uint32_t i = 0; i < nf_max(layer->output_count, PORTS_CLEARED); i++)
        pass->out[i] = i < layer->output_count && layer->outputs[i] != NF_OMITTED
                           ? nf_model_tensor(model, layer->outputs[i], places)
                           : NULL;
    pass->fixed = pass->in[1] && model->values.at[layer->inputs[1]].constant;
}

bool nf_model_hold(struct nf_model *model, const struct nf_tensor *tensor, struct nf_error *error)
{
    model->memory += tensor->capacity;
    return model->memory <= NF_MODEL_MEMORY_MAX ||
           nf_fail(error, NETFOLD_ERR_INVALID, "its constants take over 4 GiB");
}

/* ---- Constants ---- */

static bool is_constant(const struct nf_model *model, const struct nf_layer *layer)
{
    for (uint32_t i = 0; i < layer->input_count; i++) {
        if (layer->inputs[i] != NF_OMITTED && !model->values.at[layer->inputs[i]].constant)
            return false;
    }
    return true;
}

static bool fold_constant(struct nf_model *model, const struct nf_layer *layer,
                          struct nf_error *error)
{
    struct nf_bank bank = {0};
    struct nf_multiplier multiplier = {.bank = &bank};
    struct nf_pass pass = {.multiplier = &multiplier, .error = error};

    for (uint32_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i] != NF_OMITTED)
            model->values.at[layer->outputs[i]].constant = true;
    }
    nf_model_bind(model, layer, NULL, &pass);
    bool ok = nf_pass_run(&pass);
    nf_multiplier_flush(&multiplier);
    for (uint32_t i = 0; ok && i < layer->output_count; i++)
        ok = !pass.out[i] || nf_model_hold(model, pass.out[i], error);
    nf_pass_free(&pass);
    nf_bank_free(&bank);
    return ok;
}

/* ---- The order ---- */

struct search {
    struct visit {
        enum {
            UNSEEN,
            ON_PATH,
            PLACED
        } state;
        uint32_t next; /* The next input to visit. */
    } * visits;
    uint32_t *path;
    uint32_t depth;
};

/* One step of a depth-first search, which sorts each layer after those that it reads. */
static bool advance(struct nf_model *model, struct search *search, struct nf_error *error)
{
    uint32_t index = search->path[search->depth - 1];
    const struct nf_layer *layer = &model->layers.at[index];
    struct visit *visit = &search->visits[index];

    visit->state = ON_PATH;
    if (visit->next == layer->input_count) {
        visit->state = PLACED;
        search->depth--;
        if (is_constant(model, layer))
            return fold_constant(model, layer, error);
        NF_PUSH(&model->arena, model->order, index);
        return true;
    }
    uint32_t input = layer->inputs[visit->next++];
    uint32_t producer = input == NF_OMITTED ? NF_OMITTED : model->values.at[input].producer;
    if (producer == NF_OMITTED || search->visits[producer].state == PLACED)
        return true;
    if (search->visits[producer].state == ON_PATH)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is part of a cycle", layer->label);
    search->path[search->depth++] = producer;
    return true;
}

static bool order_layers(struct nf_model *model, struct nf_error *error)
{
    struct search search = {NF_NEW(&model->arena, struct visit, model->layers.count),
                            NF_NEW(&model->arena, uint32_t, model->layers.count)};

    for (const struct nf_value *value = model->values.at;
         value < model->values.at + model->values.count; value++) {
        if (!value->defined)
            return nf_fail(error, NETFOLD_ERR_INVALID, "nothing makes the value '%.100s'",
                           value->name);
    }
    for (uint32_t first = 0; first < model->layers.count; first++) {
        search.path[0] = first;
        for (search.depth = search.visits[first].state == UNSEEN; search.depth > 0;) {
            if (!advance(model, &search, error))
                return false;
        }
    }
    return true;
}

/* ---- Places ---- */

struct place_allocator {
    struct nf_model *model;
    uint32_t *uses; /* How many uses each value has left. */
    nf_numbers free_places;
};

static void count_uses(struct place_allocator *allocator, const uint32_t *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (values[i] != NF_OMITTED)
            allocator->uses[values[i]]++;
    }
}

static void assign_place(struct place_allocator *allocator, uint32_t value)
{
    if (value != NF_OMITTED)
        allocator->model->values.at[value].place =
            allocator->free_places.count > 0
                ? allocator->free_places.at[--allocator->free_places.count]
                : allocator->model->places++;
}

static void release_uses(struct place_allocator *allocator, const uint32_t *values, uint32_t count)
{
    const struct nf_value *all = allocator->model->values.at;

    for (uint32_t i = 0; i < count; i++) {
        if (values[i] != NF_OMITTED && --allocator->uses[values[i]] == 0 &&
            !all[values[i]].constant)
            NF_PUSH(&allocator->model->arena, allocator->free_places, all[values[i]].place);
    }
}

static void assign_places(struct nf_model *model)
{
    struct place_allocator allocator = {model,
                                        NF_NEW(&model->arena, uint32_t, model->values.count)};

    count_uses(&allocator, model->outputs.at, model->outputs.count);
    for (uint32_t i = 0; i < model->order.count; i++) {
        const struct nf_layer *layer = &model->layers.at[model->order.at[i]];

        count_uses(&allocator, layer->inputs, layer->input_count);
        count_uses(&allocator, layer->outputs, layer->output_count);
    }
    for (uint32_t i = 0; i < model->inputs.count; i++)
        assign_place(&allocator, model->inputs.at[i].value);
    for (uint32_t i = 0; i < model->order.count; i++) {
        const struct nf_layer *layer = &model->layers.at[model->order.at[i]];

        for (uint32_t j = 0; j < layer->output_count; j++)
            assign_place(&allocator, layer->outputs[j]);
        release_uses(&allocator, layer->inputs, layer->input_count);
        release_uses(&allocator, layer->outputs, layer->output_count);
    }
}

bool nf_model_load(struct nf_model *model, const char *path, struct nf_error *error)
{
    struct nf_file file = {0};

    *model = (struct nf_model){0};
    if (!nf_file_open(&file, path, error))
        return false;
    bool ok = nf_onnx_read(model, &file, error) && order_layers(model, error);
    nf_file_close(&file);
    if (!ok)
        return nf_fail(error, error->status, "%s: %s", path, error->message);
    assign_places(model);
    return true;
}

void nf_model_free(struct nf_model *model)
{
    for (uint32_t i = 0; i < model->values.count; i++)
        nf_tensor_free(&model->values.at[i].tensor);
    for (uint32_t i = 0; i < model->layers.count; i++) {
        for (uint32_t j = 0; j < model->layers.at[i].attribute_count; j++)
            nf_tensor_free(&model->layers.at[i].attributes[j].value);
    }
    nf_arena_free(&model->arena);
    *model = (struct nf_model){0};
}
