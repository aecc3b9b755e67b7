#include "inference/model/onnx.h"

#include <inttypes.h>
#include <jansson.h>
#include <onnx.pb-c.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#define NODES_MAX 100000
#define STACK_MAX (256 * NF_KIB) /* Enough for about a hundred levels of nesting. */
#define GROWTH_MAX 10 /* Decoding may take this multiple of the file's size, plus GROWTH_FREE. */
#define GROWTH_FREE (256 * NF_MIB)

#define NO_MODEL "it is cut off, or is no ONNX model"

struct reader {
    struct nf_model *model;
    const char *path;
    json_t *names; /* Each value's index, by its name. */
    int64_t opset;
    struct nf_error *error;
    EVP_MD_CTX *digest;
};

#define refuse(reader, ...) nf_fail((reader)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool blame(struct reader *reader, const char *what, const char *name)
{
    return nf_fail(reader->error, reader->error->status, "%s '%.100s': %s", what, or_empty(name),
                   reader->error->message);
}

static bool is_standard(const char *domain)
{
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* ---- Values ---- */

static uint32_t value_named(struct reader *reader, const char *name)
{
    struct nf_model *model = reader->model;
    const json_t *known = json_object_get(reader->names, name = or_empty(name));

    if (known)
        return (uint32_t)json_integer_value(known);
    json_object_set_new_nocheck(reader->names, name, nf_need(json_integer(model->values.count)));
    NF_PUSH(&model->arena, model->values,
            (struct nf_value){nf_arena_print(&model->arena, "%s", name), .producer = NF_OMITTED});
    return model->values.count - 1;
}

static bool define(struct reader *reader, uint32_t index)
{
    struct nf_value *value = &reader->model->values.at[index];

    if (value->defined)
        return refuse(reader, "the value '%.100s' is made twice", value->name);
    return value->defined = true;
}

static bool check_digest(struct reader *reader, bool ok)
{
    return ok || nf_fail(reader->error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot compute SHA-256");
}

static bool read_tensor(struct reader *reader, struct nf_tensor *tensor,
                        const Onnx__TensorProto *given)
{
    return nf_onnx_tensor(tensor, given, reader->path, reader->error) &&
           (given->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL ||
            check_digest(reader,
                         EVP_DigestUpdate(reader->digest, tensor->data, nf_tensor_bytes(tensor))));
}

static bool read_initializer(struct reader *reader, const Onnx__TensorProto *given)
{
    uint32_t index = value_named(reader, given->name);
    struct nf_value *value = &reader->model->values.at[index];

    value->constant = true;
    return define(reader, index) &&
           (read_tensor(reader, &value->tensor, given) || blame(reader, "tensor", given->name)) &&
           nf_model_hold(reader->model, &value->tensor, reader->error);
}

static bool read_type(struct reader *reader, const Onnx__TypeProto *given, struct nf_input *input)
{
    if (!given || given->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return refuse(reader, "what is no tensor is not supported");
    const Onnx__TensorShapeProto *shape = given->tensor_type->shape;
    input->shaped = shape != NULL;
    if (shape && shape->n_dim > NF_TENSOR_AXES)
        return refuse(reader, "a tensor has up to %d axes", NF_TENSOR_AXES);
    for (size_t i = 0; shape && i < shape->n_dim; i++) {
        const Onnx__TensorShapeProto__Dimension *axis = shape->dim[i];
        bool is_fixed = axis->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
                        axis->dim_value >= 0;

        input->shape.lengths[input->shape.axes++] = is_fixed ? axis->dim_value : -1;
    }
    return nf_onnx_type(given->tensor_type->elem_type, &input->type, reader->error);
}

/* Older files list their weights among the inputs too. */
static bool read_input(struct reader *reader, const Onnx__ValueInfoProto *given)
{
    struct nf_model *model = reader->model;
    struct nf_input input = {value_named(reader, given->name)};

    if (model->values.at[input.value].constant)
        return true;
    if (!read_type(reader, given->type, &input))
        return blame(reader, "input", given->name);
    NF_PUSH(&model->arena, model->inputs, input);
    return define(reader, input.value);
}

/* ---- Nodes ---- */

static bool keep(struct reader *reader, struct nf_attribute *attribute, char form, const void *at,
                 size_t count)
{
    unsigned type = form == 'f' || form == 'F' ? NETFOLD_FLOAT32 : NETFOLD_INT64;
    struct nf_dims shape = {form == 'F' || form == 'I', {(int64_t)count}};

    attribute->form = form;
    if (!nf_tensor_make(&attribute->value, type, shape, reader->error))
        return false;
    if (count > 0)
        memcpy(attribute->value.data, at, nf_tensor_bytes(&attribute->value));
    return true;
}

static bool read_attribute(struct reader *reader, const Onnx__AttributeProto *given,
                           struct nf_attribute *attribute)
{
    struct nf_arena *arena = &reader->model->arena;

    *attribute = (struct nf_attribute){nf_arena_print(arena, "%s", or_empty(given->name)), '?'};
    switch (given->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        return keep(reader, attribute, 'f', &given->f, 1);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        attribute->text = nf_arena_print(arena, "%" PRId64, given->i);
        return keep(reader, attribute, 'i', &given->i, 1);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        return keep(reader, attribute, 'F', given->floats, given->n_floats);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        return keep(reader, attribute, 'I', given->ints, given->n_ints);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        attribute->form = 's';
        attribute->text = nf_arena_print(arena, "%.*s", (int)nf_min(given->s.len, 100),
                                         or_empty((const char *)given->s.data));
        return true;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR:
        attribute->form = given->t ? 't' : '?';
        return !given->t || (read_tensor(reader, &attribute->value, given->t) &&
                             nf_model_hold(reader->model, &attribute->value, reader->error));
    default:
        return true;
    }
}

/* Omitted inputs or outputs at the end are not counted. */
static uint32_t *read_ports(struct reader *reader, char *const *names, size_t given,
                            uint32_t *count)
{
    uint32_t *ports = NF_NEW(&reader->model->arena, uint32_t, given);

    for (uint32_t i = 0; i < given; i++) {
        ports[i] = *names[i] ? value_named(reader, names[i]) : NF_OMITTED;
        *count = *names[i] ? i + 1 : *count;
    }
    return ports;
}

static bool read_layer(struct reader *reader, const Onnx__NodeProto *given, struct nf_layer *layer)
{
    struct nf_model *model = reader->model;

    if (!is_standard(given->domain))
        return refuse(reader, "operators of the domain '%.64s' are not supported", given->domain);
    if (!layer->kind)
        return refuse(reader, "this operator is not supported");
    layer->inputs = read_ports(reader, given->input, given->n_input, &layer->input_count);
    layer->outputs = read_ports(reader, given->output, given->n_output, &layer->output_count);
    /* An omitted output still takes its part of the input. */
    if (layer->kind->outputs_max == NF_PORTS_MAX)
        layer->output_count = (uint32_t)given->n_output;
    layer->attributes = NF_NEW(&model->arena, struct nf_attribute, given->n_attribute);
    for (size_t i = 0; i < given->n_attribute; i++) {
        if (!read_attribute(reader, given->attribute[i],
                            &layer->attributes[layer->attribute_count++]))
            return blame(reader, "attribute", given->attribute[i]->name);
    }
    for (uint32_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i] == NF_OMITTED)
            continue;
        if (!define(reader, layer->outputs[i]))
            return false;
        model->values.at[layer->outputs[i]].producer = model->layers.count - 1;
    }
    return nf_layer_check(layer, reader->error);
}

static bool read_node(struct reader *reader, const Onnx__NodeProto *given)
{
    struct nf_model *model = reader->model;
    const char *type = or_empty(given->op_type);
    const char *label =
        *or_empty(given->name)
            ? nf_arena_print(&model->arena, "node '%.64s' (%.64s)", given->name, type)
            : nf_arena_print(&model->arena, "node %u (%.64s)", model->layers.count + 1, type);

    NF_PUSH(&model->arena, model->layers,
            (struct nf_layer){nf_layer_kind_named(type), label, reader->opset});
    return read_layer(reader, given, &model->layers.at[model->layers.count - 1]) ||
           nf_fail(reader->error, reader->error->status, "%s: %s", label, reader->error->message);
}

/* ---- The whole ---- */

static bool read_graph(struct reader *reader, const Onnx__GraphProto *graph)
{
    struct nf_model *model = reader->model;
    bool ok = true;

    if (graph->n_node > NODES_MAX || graph->n_input > NF_PORTS_MAX + graph->n_initializer ||
        graph->n_output > NF_PORTS_MAX || graph->n_output == 0)
        return refuse(reader, "a model has up to %d nodes, and 1 to %d inputs and outputs",
                      NODES_MAX, NF_PORTS_MAX);
    if (graph->n_sparse_initializer > 0)
        return refuse(reader, "sparse initializers are not supported");
    for (size_t i = 0; ok && i < graph->n_initializer; i++)
        ok = read_initializer(reader, graph->initializer[i]);
    for (size_t i = 0; ok && i < graph->n_input; i++)
        ok = read_input(reader, graph->input[i]);
    for (size_t i = 0; ok && i < graph->n_node; i++)
        ok = read_node(reader, graph->node[i]);
    for (size_t i = 0; ok && i < graph->n_output; i++) {
        uint32_t value = value_named(reader, graph->output[i]->name);

        NF_PUSH(&model->arena, model->outputs, value);
    }
    return ok;
}

/* The opsets follow the graph in a file, so a file that is truncated between fields lacks them. */
static bool read_model(struct reader *reader, const Onnx__ModelProto *given)
{
    if (!given->graph || given->n_opset_import == 0)
        return refuse(reader, NO_MODEL);
    for (size_t i = 0; i < given->n_opset_import; i++) {
        if (is_standard(given->opset_import[i]->domain))
            reader->opset = given->opset_import[i]->version;
    }
    if (reader->opset > NF_OPSET_MAX)
        return refuse(reader, "opset %" PRId64 " is not supported: export it for one up to %d",
                      reader->opset, NF_OPSET_MAX);
    return read_graph(reader, given->graph) &&
           (reader->opset > 0 || refuse(reader, "it does not say which opset it is for"));
}

/* protobuf-c has no limits of its own. It allocates at each level of its recursion, so the
 * allocator enforces them. */
struct guard {
    uintptr_t stack;
    uint64_t left;
    bool tripped;
};

static void *allocate(void *context, size_t size)
{
    struct guard *guard = context;

    guard->tripped |=
        guard->stack - (uintptr_t)__builtin_frame_address(0) > STACK_MAX || size > guard->left;
    guard->left -= guard->tripped ? 0 : size;
    return guard->tripped ? NULL : malloc(size);
}

static void release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

bool nf_onnx_read_bytes(struct nf_onnx_bytes *bytes, const struct nf_file *file,
                        struct nf_error *error)
{
    if (file->size > NF_ONNX_FILE_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a model's file has less than 2 GiB");
    *bytes = (struct nf_onnx_bytes){malloc(file->size + 1), file->size};
    return bytes->at ? nf_file_read(file, bytes->at, bytes->size, 0, error) : nf_fail_memory(error);
}

Onnx__ModelProto *nf_onnx_unpack(const struct nf_onnx_bytes *bytes, struct nf_error *error)
{
    struct guard guard = {(uintptr_t)__builtin_frame_address(0),
                          GROWTH_FREE + GROWTH_MAX * bytes->size};
    ProtobufCAllocator allocator = {allocate, release, &guard};
    Onnx__ModelProto *given = onnx__model_proto__unpack(&allocator, bytes->size, bytes->at);

    if (given && !guard.tripped)
        return given;
    onnx__model_proto__free_unpacked(given, &allocator);
    nf_error_set(error, NETFOLD_ERR_INVALID,
                 guard.tripped ? "it is nested too deeply, or has too many parts" : NO_MODEL);
    return NULL;
}

bool nf_onnx_read(struct nf_model *model, const struct nf_file *file, struct nf_error *error)
{
    struct nf_onnx_bytes bytes = {0};
    Onnx__ModelProto *given =
        nf_onnx_read_bytes(&bytes, file, error) ? nf_onnx_unpack(&bytes, error) : NULL;
    struct reader reader = {model, file->path, nf_need(json_object()), .error = error,
                            nf_need(EVP_MD_CTX_new())};
    bool ok =
        given && check_digest(&reader, EVP_DigestInit(reader.digest, EVP_sha256()) &&
                                           EVP_DigestUpdate(reader.digest, bytes.at, bytes.size));

    free(bytes.at);
    ok = ok && read_model(&reader, given) &&
         check_digest(&reader, EVP_DigestFinal(reader.digest, model->digest, NULL));
    EVP_MD_CTX_free(reader.digest);
    onnx__model_proto__free_unpacked(given, NULL);
    json_decref(reader.names);
    return ok;
}
