#include "inference/model/engine.h"

#include <math.h>
#include <stdlib.h>

#define BATCH_MAX NF_ROWS_MAX
/* The most input in one batch. A larger batch would only overflow the cache. */
#define BATCH_BYTES (256 * NF_KIB)
#define KEPT_MAX (64 * NF_MIB) /* The most memory that is kept between batches. */

/* One piece of a query, as an entry of a batch. */
struct batch_entry {
    struct nf_query *query;
    int64_t first; /* The piece's first row in the query. */
    struct nf_tensor *places;
};

struct nf_engine {
    const struct nf_model *model;
    struct nf_photonic photonic;
    struct nf_multiplier multiplier;
    struct nf_pass pass;
    struct nf_bank *banks; /* One for each layer, in the order of execution. */
    uint64_t product_layers;
    struct nf_query *queue;
    struct nf_query **end;
    struct batch_entry entries[BATCH_MAX];
    uint32_t entry_count; /* The number of entries in the batch. */
    uint32_t layer;       /* The next layer that the batch runs. */
    uint64_t memory;      /* The bytes of all the entries' tensors. */
    struct nf_engine_counts counts;
};

static bool has_failed(const struct nf_query *query)
{
    return query->error.status != NETFOLD_OK;
}

/* ---- Queries ---- */

/* Checks that a conversion of the input's type is safe. A float may be rounded, but not to
 * infinity. An integer must keep its value. */
static bool check_values(const struct nf_input *input, const char *name,
                         const struct nf_tensor *given, struct nf_error *error)
{
    uint64_t space = 0;
    struct nf_tensor one = {&space, 0, input->type};

    for (int64_t i = 0; given->type != input->type && i < given->count; i++) {
        long double value = nf_tensor_get(given, i);

        nf_tensor_set(&one, 0, value);
        long double converted = nf_tensor_get(&one, 0);
        if (nf_type_is_float(given->type) ? isinf(converted) && !isinf(value) : converted != value)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "the input '%.64s' is %s, and cannot take %s with the value %.10Lg",
                           name, nf_element_name(input->type), nf_element_name(given->type), value);
    }
    return true;
}

static bool check_shape(const struct nf_input *input, struct nf_dims shape)
{
    for (uint32_t axis = 0; axis < input->shape.axes; axis++) {
        if (input->shape.lengths[axis] == -1)
            shape.lengths[axis] = -1;
    }
    return !input->shaped || nf_dims_equal(&shape, &input->shape);
}

bool nf_inputs_take_one_row(const struct nf_input *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].shape.axes < 2 || inputs[i].shape.lengths[0] != 1)
            return false;
    }
    return true;
}

static int64_t rows_of(const struct nf_tensor *tensor)
{
    return tensor->shape.axes > 0 ? tensor->shape.lengths[0] : 1;
}

static bool are_alike(unsigned a, unsigned b)
{
    return nf_type_is_float(a) == nf_type_is_float(b) &&
           (a == NETFOLD_STRING) == (b == NETFOLD_STRING);
}

bool nf_input_check(const struct nf_input *input, const char *name, const struct nf_tensor *given,
                    int64_t rows, struct nf_error *error)
{
    struct nf_dims piece = given->shape;
    struct nf_dims last = given->shape;

    if (rows > 0) {
        piece.lengths[0] = rows;
        last.lengths[0] = (last.lengths[0] - 1) % rows + 1;
    }
    if (!are_alike(input->type, given->type) || !check_shape(input, piece) ||
        !check_shape(input, last))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the input '%.64s' is %s of shape %s, and cannot take %s of shape %s", name,
                       nf_element_name(input->type),
                       input->shaped ? nf_dims_format(&input->shape).text : "any",
                       nf_element_name(given->type), nf_dims_format(&given->shape).text);
    return check_values(input, name, given, error);
}

static bool check_input(const struct nf_model *model, struct nf_query *query, uint32_t index)
{
    const struct nf_input *input = &model->inputs.at[index];
    const struct nf_tensor *given = &query->inputs[index];

    if (query->pieces > 1 && rows_of(given) != rows_of(query->inputs))
        return nf_fail(&query->error, NETFOLD_ERR_INVALID, "the inputs differ in their rows");
    return nf_input_check(input, model->values.at[input->value].name, given,
                          query->pieces > 1 ? query->rows : 0, &query->error);
}

bool nf_engine_submit(struct nf_engine *engine, struct nf_query *query)
{
    const struct nf_model *model = engine->model;
    int64_t rows = model->inputs.count > 0 ? rows_of(query->inputs) : 1;

    query->rows = nf_inputs_take_one_row(model->inputs.at, model->inputs.count) ? 1 : query->rows;
    query->pieces = query->rows > 0 && rows > 0 ? (rows + query->rows - 1) / query->rows : 1;
    for (uint32_t i = 0; i < model->inputs.count; i++) {
        if (!check_input(model, query, i))
            return false;
    }
    *engine->end = query;
    engine->end = &query->next;
    return true;
}

/* ---- A batch ---- */

/* Returns the number of bytes loaded. */
static size_t load_inputs(struct nf_engine *engine, const struct batch_entry *entry)
{
    const struct nf_model *model = engine->model;
    struct nf_query *query = entry->query;
    size_t bytes = 0;

    for (uint32_t i = 0; i < model->inputs.count; i++) {
        struct nf_tensor *place = nf_model_tensor(model, model->inputs.at[i].value, entry->places);
        struct nf_tensor piece = query->pieces > 1
                                     ? nf_tensor_rows(&query->inputs[i], entry->first, query->rows)
                                     : query->inputs[i];

        if (!nf_tensor_cast(place, &piece, model->inputs.at[i].type, &query->error))
            break;
        bytes += nf_tensor_bytes(place);
        if (i == 0)
            engine->multiplier.work.samples += piece.shape.axes > 1 ? (uint64_t)rows_of(&piece) : 1;
    }
    return bytes;
}

static void form_batch(struct nf_engine *engine)
{
    struct nf_query *query = engine->queue;

    for (size_t bytes = 0; query && engine->entry_count < BATCH_MAX && bytes < BATCH_BYTES;) {
        if (query->begun == query->pieces || has_failed(query)) {
            query = query->next;
            continue;
        }
        struct batch_entry *entry = &engine->entries[engine->entry_count++];
        entry->query = query;
        entry->first = query->begun++ * query->rows;
        bytes += load_inputs(engine, entry);
    }
    engine->layer = 0;
    engine->counts.batches += engine->entry_count > 0;
    engine->counts.pieces += engine->entry_count;
}

static uint64_t memory_of(struct nf_tensor *const *tensors, uint32_t count)
{
    uint64_t memory = 0;

    for (uint32_t i = 0; i < count; i++)
        memory += tensors[i] ? tensors[i]->capacity : 0;
    return memory;
}

static void run_layer(struct nf_engine *engine)
{
    const struct nf_model *model = engine->model;
    const struct nf_layer *layer = &model->layers.at[model->order.at[engine->layer]];
    struct nf_pass *pass = &engine->pass;

    engine->multiplier.bank = &engine->banks[engine->layer++];
    for (const struct batch_entry *entry = engine->entries;
         entry < engine->entries + engine->entry_count; entry++) {
        if (has_failed(entry->query))
            continue;
        pass->error = &entry->query->error;
        nf_model_bind(model, layer, entry->places, pass);
        uint64_t before = memory_of(pass->out, layer->output_count);
        nf_pass_run(pass);
        engine->memory += nf_max(memory_of(pass->out, layer->output_count), before) - before;
        if (engine->memory > NF_MODEL_MEMORY_MAX && !has_failed(entry->query))
            nf_error_set(pass->error, NETFOLD_ERR_INVALID, "%s: the batch takes over 4 GiB",
                         layer->label);
    }
    nf_multiplier_flush(&engine->multiplier);
}

static void free_places(struct nf_engine *engine)
{
    for (size_t i = 0; engine->entries->places && i < (size_t)BATCH_MAX * engine->model->places;
         i++)
        nf_tensor_free(&engine->entries->places[i]);
    nf_pass_free(&engine->pass);
    engine->memory = 0;
}

static void end_batch(struct nf_engine *engine)
{
    const struct nf_model *model = engine->model;

    for (const struct batch_entry *entry = engine->entries;
         entry < engine->entries + engine->entry_count; entry++) {
        struct nf_query *query = entry->query;

        for (uint32_t i = 0; i < model->outputs.count && !has_failed(query); i++) {
            const struct nf_tensor *piece =
                nf_model_tensor(model, model->outputs.at[i], entry->places);

            if (query->pieces > 1)
                nf_tensor_stack(&query->outputs[i], piece, entry->first, query->rows,
                                rows_of(query->inputs), &query->error);
            else
                nf_tensor_cast(&query->outputs[i], piece, piece->type, &query->error);
        }
        query->ended++;
    }
    engine->entry_count = 0;
    if (engine->memory > KEPT_MAX)
        free_places(engine);
}

bool nf_engine_has_ended(const struct nf_engine *engine)
{
    const struct nf_query *query = engine->queue;

    return query && query->ended == (has_failed(query) ? query->begun : query->pieces);
}

static struct nf_query *take_ended(struct nf_engine *engine)
{
    struct nf_query *query = engine->queue;

    if (!nf_engine_has_ended(engine))
        return NULL;
    engine->queue = query->next;
    if (!engine->queue)
        engine->end = &engine->queue;
    return query;
}

struct nf_query *nf_engine_step(struct nf_engine *engine)
{
    struct nf_query *ended = take_ended(engine);

    if (ended || !engine->queue)
        return ended;
    if (engine->entry_count == 0)
        form_batch(engine);
    if (engine->layer < engine->model->order.count)
        run_layer(engine);
    if (engine->layer == engine->model->order.count)
        end_batch(engine);
    return take_ended(engine);
}

void nf_engine_set_yield_hook(struct nf_engine *engine, struct nf_yield_hook *yield_hook)
{
    engine->multiplier.yield_hook = yield_hook;
}

bool nf_engine_is_idle(const struct nf_engine *engine)
{
    return !engine->queue;
}

bool nf_engine_run(struct nf_engine *engine, struct nf_query *query, struct nf_meter *meter)
{
    if (!nf_engine_submit(engine, query))
        return false;
    while (!nf_engine_step(engine)) {
        if (query->pieces > 1)
            nf_meter_count(meter, (uint64_t)query->ended, (uint64_t)query->pieces);
    }
    nf_meter_show(meter, 1);
    return !has_failed(query);
}

/* ---- The engine ---- */

void nf_engine_reset(struct nf_engine *engine)
{
    for (uint32_t i = 0; i < engine->model->order.count; i++)
        engine->banks[i].random = nf_mix(nf_mix(engine->photonic.seed) + i);
    engine->counts = (struct nf_engine_counts){0};
    engine->multiplier.work = (struct nf_photonic_work){0};
}

struct nf_engine_counts nf_engine_counts(const struct nf_engine *engine)
{
    struct nf_engine_counts counts = engine->counts;

    counts.work = engine->multiplier.work;
    counts.work.layers = counts.work.samples * engine->product_layers;
    return counts;
}

struct nf_engine *nf_engine_create(const struct nf_model *model, const struct nf_photonic *photonic)
{
    struct nf_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return NULL;
    engine->model = model;
    engine->end = &engine->queue;
    engine->pass.multiplier = &engine->multiplier;
    engine->banks = calloc(model->order.count + 1, sizeof *engine->banks);
    engine->entries->places =
        calloc((size_t)BATCH_MAX * model->places + 1, sizeof(struct nf_tensor));
    if (!engine->banks || !engine->entries->places) {
        nf_engine_destroy(engine);
        return NULL;
    }
    for (size_t i = 1; i < BATCH_MAX; i++)
        engine->entries[i].places = engine->entries->places + i * model->places;
    for (uint32_t i = 0; i < model->order.count; i++)
        engine->product_layers +=
            !!(model->layers.at[model->order.at[i]].kind->traits & NF_MULTIPLIES);
    if (photonic) {
        engine->photonic = *photonic;
        engine->multiplier.photonic = &engine->photonic;
    }
    nf_engine_reset(engine);
    return engine;
}

void nf_engine_destroy(struct nf_engine *engine)
{
    if (!engine)
        return;
    free_places(engine);
    for (uint32_t i = 0; engine->banks && i < engine->model->order.count; i++)
        nf_bank_free(&engine->banks[i]);
    free(engine->entries->places);
    free(engine->banks);
    free(engine);
}
