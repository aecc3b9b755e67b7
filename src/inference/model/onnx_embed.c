/* Moves a model's external data into the model itself, so that its next reader needs no file. */
#include "inference/model/onnx.h"

#include <onnx.pb-c.h>
#include <stdlib.h>
#include <string.h>

#define LOCATION "location"   /* The key of a tensor's file. */
#define DEFAULT_ATTRIBUTES 11 /* A field of a function, which older schemas lack. */

struct embedding {
    const char *path;
    uint64_t size; /* Of the model's file, and the data that has been read. */
    struct nf_arena arena;
    NF_LIST(ProtobufCMessage *) pending;
    struct nf_error *error;
};

static bool may_name_a_file(const void *bytes, size_t size)
{
    return size > 0 && memmem(bytes, size, LOCATION, strlen(LOCATION));
}

static bool too_large(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "a model has less than 2 GiB with its external data");
}

static bool read_data(struct embedding *embedding, const struct nf_onnx_external *external,
                      ProtobufCBinaryData *data)
{
    embedding->size += external->length;
    if (embedding->size > NF_ONNX_FILE_MAX)
        return too_large(embedding->error);
    free(data->data);
    *data = (ProtobufCBinaryData){external->length, malloc(external->length + 1)};
    return data->data ? nf_file_read(&external->file, data->data, data->len, external->offset,
                                     embedding->error)
                      : nf_fail_memory(embedding->error);
}

static bool embed_tensor(struct embedding *embedding, Onnx__TensorProto *tensor)
{
    struct nf_onnx_external external = {.length = NF_ONNX_TO_THE_END};
    struct nf_error *error = embedding->error;
    bool ok = true;

    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        ok = nf_onnx_open_external(&external, tensor, embedding->path, error) &&
             read_data(embedding, &external, &tensor->raw_data);
        tensor->has_raw_data = true;
        nf_file_close(&external.file);
    }
    tensor->has_data_location = false;
    while (tensor->n_external_data > 0)
        protobuf_c_message_free_unpacked(&tensor->external_data[--tensor->n_external_data]->base,
                                         NULL);
    return ok || nf_fail(error, error->status, "tensor '%.100s': %s",
                         tensor->name ? tensor->name : "", error->message);
}

static bool check_function(const ProtobufCMessage *function, struct nf_error *error)
{
    for (unsigned i = 0; i < function->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &function->unknown_fields[i];

        if (field->tag == DEFAULT_ATTRIBUTES && may_name_a_file(field->data, field->len))
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "external data in a function's default attributes is not supported");
    }
    return true;
}

static void add_children(struct embedding *embedding, const ProtobufCMessage *message,
                         const ProtobufCFieldDescriptor *field)
{
    const void *quantifier = (const char *)message + field->quantifier_offset;
    const void *member = (const char *)message + field->offset;
    ProtobufCMessage *const *children = member;
    size_t count = 0;

    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        children = *(ProtobufCMessage *const *const *)member;
        count = *(const size_t *)quantifier;
    } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
               *(const uint32_t *)quantifier == field->id) {
        count = *children != NULL;
    }
    for (size_t i = 0; i < count; i++)
        NF_PUSH(&embedding->arena, embedding->pending, children[i]);
}

/* It follows the schema's own description of each message, so it misses no place for a tensor:
 * subgraphs, functions, attributes, sparse tensors and training graphs. */
static bool embed_all(struct embedding *embedding, ProtobufCMessage *model)
{
    NF_PUSH(&embedding->arena, embedding->pending, model);
    while (embedding->pending.count > 0) {
        ProtobufCMessage *message = embedding->pending.at[--embedding->pending.count];
        const ProtobufCMessageDescriptor *kind = message->descriptor;

        if ((kind == &onnx__tensor_proto__descriptor &&
             !embed_tensor(embedding, (Onnx__TensorProto *)message)) ||
            (kind == &onnx__function_proto__descriptor &&
             !check_function(message, embedding->error)))
            return false;
        for (unsigned i = 0; i < kind->n_fields; i++) {
            if (kind->fields[i].type == PROTOBUF_C_TYPE_MESSAGE)
                add_children(embedding, message, &kind->fields[i]);
        }
    }
    return true;
}

static bool pack(struct nf_onnx_bytes *bytes, const Onnx__ModelProto *model, struct nf_error *error)
{
    free(bytes->at);
    *bytes = (struct nf_onnx_bytes){NULL, onnx__model_proto__get_packed_size(model)};
    if (bytes->size > NF_ONNX_FILE_MAX)
        return too_large(error);
    bytes->at = malloc(bytes->size + 1);
    if (!bytes->at)
        return nf_fail_memory(error);
    onnx__model_proto__pack(model, bytes->at);
    return true;
}

bool nf_onnx_embed(struct nf_onnx_bytes *bytes, const struct nf_file *file, struct nf_error *error)
{
    struct embedding embedding = {file->path, file->size, .error = error};

    if (!nf_onnx_read_bytes(bytes, file, error))
        return false;
    if (!may_name_a_file(bytes->at, bytes->size))
        return true;
    Onnx__ModelProto *model = nf_onnx_unpack(bytes, error);
    bool ok = model && embed_all(&embedding, &model->base) && pack(bytes, model, error);
    onnx__model_proto__free_unpacked(model, NULL);
    nf_arena_free(&embedding.arena);
    return ok;
}
