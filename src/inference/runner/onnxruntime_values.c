#include "inference/runner/onnxruntime_values.h"

#include "inference/model/engine.h"

#include <string.h>

#define MESSAGE_HEAD 80 /* A long message has its cause at the end, so its middle is left out. */
#define MESSAGE_TAIL 180

#define refuse(context, ...) nf_fail((context)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* By ONNX's number for a type. Floats of under 16 bits travel as their bits. */
static const struct element {
    bool known;
    netfold_type type;
    unsigned bits; /* If this is not 0, several elements share a byte, the first one lowest. */
} elements[] = {
    [1] = {true, NETFOLD_FLOAT32},   [2] = {true, NETFOLD_UINT8},
    [3] = {true, NETFOLD_INT8},      [4] = {true, NETFOLD_UINT16},
    [5] = {true, NETFOLD_INT16},     [6] = {true, NETFOLD_INT32},
    [7] = {true, NETFOLD_INT64},     [8] = {true, NETFOLD_STRING},
    [9] = {true, NETFOLD_BOOL},      [10] = {true, NETFOLD_FLOAT16},
    [11] = {true, NETFOLD_FLOAT64},  [12] = {true, NETFOLD_UINT32},
    [13] = {true, NETFOLD_UINT64},   [16] = {true, NETFOLD_BFLOAT16},
    [17] = {true, NETFOLD_UINT8},    [18] = {true, NETFOLD_UINT8},
    [19] = {true, NETFOLD_UINT8},    [20] = {true, NETFOLD_UINT8},
    [21] = {true, NETFOLD_UINT8, 4}, [22] = {true, NETFOLD_INT8, 4},
    [23] = {true, NETFOLD_UINT8, 4},
};

/* Each of netfold's types is in the table. */
static int element_of(netfold_type type)
{
    int element = 1;

    while (!elements[element].known || elements[element].type != type)
        element++;
    return element;
}

bool nf_ort_check(struct nf_ort_context *context, nf_ort status)
{
    if (!status)
        return true;
    const char *text = context->api.GetErrorMessage(status);
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == '\n')
        length--;
    if (length <= MESSAGE_HEAD + MESSAGE_TAIL)
        (void)refuse(context, "ONNX Runtime: %.*s", (int)length, text);
    else
        (void)refuse(context, "ONNX Runtime: %.*s ... %.*s", MESSAGE_HEAD, text, MESSAGE_TAIL,
                     text + length - MESSAGE_TAIL);
    context->api.ReleaseStatus(status);
    return false;
}

void nf_ort_hand_over(struct nf_ort_context *context, nf_ort value)
{
    NF_PUSH(&context->arena, context->values, value);
}

void nf_ort_release(struct nf_ort_context *context)
{
    for (uint32_t i = 0; i < context->values.count; i++)
        context->api.ReleaseValue(context->values.at[i]);
    nf_arena_free(&context->arena);
    memset(&context->values, 0, sizeof context->values);
}

static bool read_layout(struct nf_ort_context *context, nf_ort layout, int *element,
                        struct nf_dims *shape)
{
    size_t axes = 0;

    if (!NF_ORT_CALL(context, GetTensorElementType, layout, element) ||
        !NF_ORT_CALL(context, GetDimensionsCount, layout, &axes))
        return false;
    if ((size_t)*element >= NF_LENGTH(elements) || !elements[*element].known)
        return refuse(context, "the data type %d is not supported", *element);
    if (axes > NF_TENSOR_AXES)
        return refuse(context, "a tensor has up to %d axes", NF_TENSOR_AXES);
    shape->axes = (uint32_t)axes;
    return NF_ORT_CALL(context, GetDimensions, layout, shape->lengths, axes);
}

/* ---- Inputs ---- */

/* ONNX Runtime does not tell a scalar from an input of any shape, so it checks those itself. It
 * also checks an optional input. */
bool nf_ort_describe(struct nf_ort_context *context, nf_ort type, struct nf_ort_port *port,
                     struct nf_input *input)
{
    nf_ort map = NULL;
    nf_ort layout = NULL;

    if (!NF_ORT_CALL(context, GetOnnxTypeFromTypeInfo, type, &port->kind))
        return false;
    if (port->kind == NF_ORT_SEQUENCE)
        return refuse(context, "an input that is a sequence is not supported");
    if (port->kind != NF_ORT_TENSOR && port->kind != NF_ORT_MAP)
        return true;
    if ((port->kind == NF_ORT_MAP &&
         !(NF_ORT_CALL(context, CastTypeInfoToMapTypeInfo, type, &map) &&
           NF_ORT_CALL(context, GetMapValueType, map, &type))) ||
        !NF_ORT_CALL(context, CastTypeInfoToTensorInfo, type, &layout) ||
        !(layout || refuse(context, "a map of what is no number or string is not supported")) ||
        !read_layout(context, layout, &port->element, &input->shape))
        return false;
    input->type = elements[port->element].type;
    input->shaped = port->kind == NF_ORT_TENSOR && input->shape.axes > 0;
    return true;
}

/* The lowest value of a type whose elements share a byte. */
static int lowest_of(struct element element)
{
    return element.type == NETFOLD_INT8 ? -(1 << (element.bits - 1)) : 0;
}

static bool pack_bits(struct nf_ort_context *context, struct element element,
                      struct nf_tensor *tensor)
{
    uint8_t *packed = NF_NEW(&context->arena, uint8_t, (size_t)tensor->count);
    int64_t mask = (1 << element.bits) - 1;

    for (int64_t i = 0; i < tensor->count; i++) {
        int64_t value = nf_tensor_integer(tensor, i);

        if (value < lowest_of(element) || value > lowest_of(element) + mask)
            return refuse(context, "the value %d does not fit %u bits", (int)value, element.bits);
        packed[i * element.bits / 8] |= (uint8_t)((value & mask) << i * element.bits % 8);
    }
    tensor->data = packed;
    return true;
}

static bool import_numbers(struct nf_ort_context *context, const netfold_tensor *given, int element,
                           nf_ort *value)
{
    struct nf_tensor from = nf_tensor_import(given);
    struct nf_tensor tensor = from;
    netfold_type type = elements[element].type;

    if (given->type != type) {
        tensor.capacity = (size_t)from.count * nf_element_size(type) + 1;
        tensor.data = NF_NEW(&context->arena, char, tensor.capacity);
        if (!nf_tensor_cast(&tensor, &from, type, context->error))
            return false;
    }
    return (elements[element].bits == 0 || pack_bits(context, elements[element], &tensor)) &&
           NF_ORT_CALL(context, CreateTensorWithDataAsOrtValue, context->memory, tensor.data,
                       nf_tensor_bytes(&tensor), given->shape, given->axes, element, value);
}

static bool fill_strings(struct nf_ort_context *context, const netfold_tensor *given, nf_ort value)
{
    size_t count = nf_elements_count(given);
    const char **strings = NF_NEW(&context->arena, const char *, count);
    const char *next = given->data;

    for (size_t i = 0; i < count; i++, next += strlen(next) + 1)
        strings[i] = next;
    return NF_ORT_CALL(context, FillStringTensor, value, strings, count);
}

static bool import_tensor(struct nf_ort_context *context, const netfold_tensor *given, int element,
                          nf_ort *value)
{
    bool is_text = given->type == NETFOLD_STRING;

    if (element == 0)
        element = element_of(given->type);
    if (!(is_text ? NF_ORT_CALL(context, CreateTensorAsOrtValue, context->allocator, given->shape,
                                given->axes, element, value)
                  : import_numbers(context, given, element, value)))
        return false;
    nf_ort_hand_over(context, *value);
    return !is_text || fill_strings(context, given, *value);
}

bool nf_ort_import(struct nf_ort_context *context, struct nf_ort_port port,
                   const struct nf_input *input, const char *name, const netfold_value *given,
                   nf_ort *value)
{
    struct nf_tensor tensor = nf_tensor_import(&given->tensor);
    bool is_map = port.kind == NF_ORT_MAP;
    nf_ort parts[2];

    if (is_map != nf_value_is_map(given) || (is_map && given->tensor.axes != 1))
        return refuse(context, "the input '%.64s' takes %s", name, is_map ? "one map" : "no map");
    if (port.element != 0 && !nf_input_check(input, name, &tensor, 0, context->error))
        return false;
    if (!is_map)
        return import_tensor(context, &given->tensor, port.element, value);
    if (!import_tensor(context, &given->keys, 0, &parts[0]) ||
        !import_tensor(context, &given->tensor, port.element, &parts[1]) ||
        !NF_ORT_CALL(context, CreateValue, parts, NF_LENGTH(parts), NF_ORT_MAP, value))
        return false;
    nf_ort_hand_over(context, *value);
    return true;
}

/* ---- Outputs ---- */

static bool export_strings(struct nf_ort_context *context, nf_ort value, netfold_tensor *tensor)
{
    size_t count = nf_elements_count(tensor);
    size_t size = 0;

    if (!NF_ORT_CALL(context, GetStringTensorDataLength, value, &size))
        return false;
    char *joined = NF_NEW(&context->arena, char, size);
    char *ended = NF_NEW(&context->arena, char, size + count);
    size_t *starts = NF_NEW(&context->arena, size_t, count + 1);
    if (!NF_ORT_CALL(context, GetStringTensorContent, value, joined, size, starts, count))
        return false;
    starts[count] = size;
    for (size_t i = 0; i < count; i++)
        memcpy(ended + starts[i] + i, joined + starts[i], starts[i + 1] - starts[i]);
    tensor->data = ended;
    return !memchr(joined, '\0', size) || refuse(context, "an output's string has a NUL in it");
}

static void unpack_bits(struct nf_ort_context *context, struct element element,
                        netfold_tensor *tensor)
{
    size_t count = nf_elements_count(tensor);
    const uint8_t *packed = tensor->data;
    int8_t *values = NF_NEW(&context->arena, int8_t, count);
    int sign = -lowest_of(element);

    for (size_t i = 0; i < count; i++) {
        int bits = packed[i * element.bits / 8] >> i * element.bits % 8 & ((1 << element.bits) - 1);

        values[i] = (int8_t)((bits ^ sign) - sign);
    }
    tensor->data = values;
}

static bool export_tensor(struct nf_ort_context *context, nf_ort value, netfold_tensor *tensor)
{
    struct nf_tensor own = {0};
    nf_ort layout = NULL;
    int element = 0;

    if (!NF_ORT_CALL(context, GetTensorTypeAndShape, value, &layout))
        return false;
    bool ok = read_layout(context, layout, &element, &own.shape);
    context->api.ReleaseTensorTypeAndShapeInfo(layout);
    if (!ok)
        return false;
    own.type = elements[element].type;
    *tensor = nf_tensor_export(&own);
    if (own.type == NETFOLD_STRING)
        return export_strings(context, value, tensor);
    if (!NF_ORT_CALL(context, GetTensorMutableData, value, &tensor->data))
        return false;
    if (elements[element].bits > 0)
        unpack_bits(context, elements[element], tensor);
    return true;
}

static bool take_part(struct nf_ort_context *context, nf_ort value, size_t index, nf_ort *part)
{
    if (!NF_ORT_CALL(context, GetValue, value, (int)index, context->allocator, part))
        return false;
    nf_ort_hand_over(context, *part);
    return true;
}

static bool export_part(struct nf_ort_context *context, nf_ort map, size_t index,
                        netfold_tensor *tensor)
{
    nf_ort part = NULL;

    return take_part(context, map, index, &part) && export_tensor(context, part, tensor);
}

static bool export_map(struct nf_ort_context *context, nf_ort map, netfold_value *output)
{
    return export_part(context, map, 0, &output->keys) &&
           export_part(context, map, 1, &output->tensor);
}

/* Each row's parts are freed at once, since they are far larger than its values. */
static bool copy_row(const struct nf_ort_context *context, nf_ort sequence, size_t index,
                     const netfold_value *first, char *rows)
{
    struct nf_ort_context inner = {context->api, context->allocator, context->memory,
                                   context->error};
    uint64_t size = nf_elements_size(&first->tensor);
    netfold_value row;
    nf_ort map = NULL;
    bool ok = take_part(&inner, sequence, index, &map) && export_map(&inner, map, &row) &&
              ((row.tensor.type != NETFOLD_STRING && nf_values_have_same_keys(&row, first)) ||
               refuse(context, "a sequence's maps must have the same keys, and hold numbers"));

    if (ok && size > 0)
        memcpy(rows + index * size, row.tensor.data, size);
    nf_ort_release(&inner);
    return ok;
}

/* A sequence of maps, as ZipMap gives, becomes a matrix with a key for each column. */
static bool export_maps(struct nf_ort_context *context, nf_ort sequence, nf_ort first, size_t count,
                        netfold_value *output)
{
    if (!export_map(context, first, output))
        return false;
    netfold_tensor row = output->tensor;
    char *rows = nf_arena_take(&context->arena, count, nf_elements_size(&row));
    if (row.shape[0] > 0)
        memcpy(rows, row.data, nf_elements_size(&row));
    for (size_t i = 1; i < count; i++) {
        if (!copy_row(context, sequence, i, output, rows))
            return false;
    }
    output->tensor = (netfold_tensor){rows, row.type, 2, {count, row.shape[0]}};
    return true;
}

static netfold_value *add_output(struct nf_ort_context *context, struct nf_values *outputs,
                                 const char *name)
{
    if (outputs->count == NF_VALUES_MAX) {
        (void)refuse(context, "an answer has up to %d values", NF_VALUES_MAX);
        return NULL;
    }
    outputs->at[outputs->count] = (netfold_value){name};
    return &outputs->at[outputs->count++];
}

static bool export_items(struct nf_ort_context *context, nf_ort sequence, size_t count,
                         const char *name, struct nf_values *outputs)
{
    for (size_t i = 0; i < count; i++) {
        netfold_value *item =
            add_output(context, outputs, nf_arena_print(&context->arena, "%s.%zu", name, i));

        if (!item || !export_part(context, sequence, i, &item->tensor))
            return false;
    }
    return true;
}

/* An empty sequence does not say what it is of, and becomes one of maps. */
static bool export_sequence(struct nf_ort_context *context, nf_ort sequence, const char *name,
                            struct nf_values *outputs)
{
    nf_ort first = NULL;
    size_t count = 0;
    int kind = NF_ORT_MAP;

    if (!NF_ORT_CALL(context, GetValueCount, sequence, &count) ||
        (count > 0 && !(take_part(context, sequence, 0, &first) &&
                        NF_ORT_CALL(context, GetValueType, first, &kind))))
        return false;
    if (kind != NF_ORT_MAP)
        return export_items(context, sequence, count, name, outputs);
    netfold_value *output = add_output(context, outputs, name);
    if (!output)
        return false;
    *output = (netfold_value){name, {NULL, NETFOLD_FLOAT32, 2}, {NULL, NETFOLD_INT64, 1}};
    return count == 0 || export_maps(context, sequence, first, count, output);
}

bool nf_ort_export(struct nf_ort_context *context, nf_ort value, const char *name,
                   struct nf_values *outputs)
{
    int kind = 0;

    if (!value)
        return refuse(context, "the output '%.64s' has no value", name);
    if (!NF_ORT_CALL(context, GetValueType, value, &kind))
        return false;
    if (kind == NF_ORT_SEQUENCE)
        return export_sequence(context, value, name, outputs);
    netfold_value *output = add_output(context, outputs, name);
    return output && (kind == NF_ORT_MAP ? export_map(context, value, output)
                                         : export_tensor(context, value, &output->tensor));
}
