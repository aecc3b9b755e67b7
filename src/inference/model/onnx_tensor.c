#include "base/units.h"
#include "inference/model/onnx.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <onnx.pb-c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool nf_onnx_type(int64_t number, unsigned *type, struct nf_error *error)
{
#define PAIR(theirs, ours)                            \
    {                                                 \
        ONNX__TENSOR_PROTO__DATA_TYPE__##theirs, ours \
    }
    static const unsigned pairs[][2] = {
        PAIR(FLOAT, NETFOLD_FLOAT32),   PAIR(DOUBLE, NETFOLD_FLOAT64),
        PAIR(FLOAT16, NETFOLD_FLOAT16), PAIR(BFLOAT16, NETFOLD_BFLOAT16),
        PAIR(INT8, NETFOLD_INT8),       PAIR(UINT8, NETFOLD_UINT8),
        PAIR(INT16, NETFOLD_INT16),     PAIR(UINT16, NETFOLD_UINT16),
        PAIR(INT32, NETFOLD_INT32),     PAIR(UINT32, NETFOLD_UINT32),
        PAIR(INT64, NETFOLD_INT64),     PAIR(UINT64, NETFOLD_UINT64),
        PAIR(BOOL, NETFOLD_BOOL),
    };
#undef PAIR

    for (size_t i = 0; i < NF_LENGTH(pairs); i++) {
        if (pairs[i][0] == number) {
            *type = pairs[i][1];
            return true;
        }
    }
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(
        &onnx__tensor_proto__data_type__descriptor, (int)number);
    return nf_fail(error, NETFOLD_ERR_INVALID, "the data type %" PRId64 " (%s) is not supported",
                   number, known ? known->name : "a newer one");
}

static bool check_size(const struct nf_tensor *tensor, uint64_t given, struct nf_error *error)
{
    return given == nf_tensor_bytes(tensor) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "it has %" PRIu64 " bytes, and its shape needs %zu",
                   given, nf_tensor_bytes(tensor));
}

/* ---- Data in another file ---- */

static const char *entry_of(const Onnx__TensorProto *given, const char *key)
{
    for (size_t i = 0; i < given->n_external_data; i++) {
        if (given->external_data[i]->key && strcmp(given->external_data[i]->key, key) == 0)
            return given->external_data[i]->value;
    }
    return NULL;
}

static bool climbs(const char *location)
{
    for (; *location; location += strspn(location, "/")) {
        size_t length = strcspn(location, "/");

        if (length == 2 && strncmp(location, "..", 2) == 0)
            return true;
        location += length;
    }
    return false;
}

/* Symbolic links are resolved before the location is checked. */
static bool locate(const char *path, const char *location, char found[PATH_MAX],
                   struct nf_error *error)
{
    int start = strrchr(path, '/') ? (int)(strrchr(path, '/') + 1 - path) : 0;
    char folder[PATH_MAX];
    char name[2 * PATH_MAX];

    snprintf(name, sizeof name, "%.*s.", start, path);
    bool inside = *location != '/' && !climbs(location) && realpath(name, folder);
    snprintf(name, sizeof name, "%.*s%s", start, path, location);
    if (inside && !realpath(name, found))
        return nf_fail(error, NETFOLD_ERR_INVALID, "cannot read its data in %.200s: %s", name,
                       strerror(errno));
    size_t length = inside && folder[1] ? strlen(folder) : 0;
    return (inside && strncmp(found, folder, length) == 0 && found[length] == '/') ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "its data in '%.200s' lies outside the model's folder", location);
}

bool nf_onnx_open_external(struct nf_onnx_external *external, const Onnx__TensorProto *given,
                           const char *path, struct nf_error *error)
{
    const char *location = entry_of(given, "location");
    const char *offset = entry_of(given, "offset");
    const char *length = entry_of(given, "length");

    if (!location)
        return nf_fail(error, NETFOLD_ERR_INVALID, "its external data has no location");
    if ((offset && !nf_parse_count("offset", offset, 0, INT64_MAX, &external->offset, error)) ||
        (length && !nf_parse_count("length", length, 0, INT64_MAX, &external->length, error)) ||
        !locate(path, location, external->found, error) ||
        !nf_file_open(&external->file, external->found, error))
        return false;
    if (external->length == NF_ONNX_TO_THE_END)
        external->length = external->file.size - nf_min(external->offset, external->file.size);
    return external->offset + external->length <= external->file.size ||
           nf_fail(error, NETFOLD_ERR_INVALID, "its data in '%.200s' is cut off", location);
}

static bool read_external(struct nf_tensor *tensor, const Onnx__TensorProto *given,
                          const char *path, struct nf_error *error)
{
    struct nf_onnx_external external = {nf_tensor_bytes(tensor)};
    bool ok = nf_onnx_open_external(&external, given, path, error) &&
              check_size(tensor, external.length, error) &&
              nf_file_read(&external.file, tensor->data, external.length, external.offset, error);

    nf_file_close(&external.file);
    return ok;
}

/* ---- Data in the model ---- */

/* A repeated field of numbers, of which only the low bytes count. 16-bit floats are stored as their
 * bits. */
struct field {
    const void *at;
    size_t count;
    size_t size;
};

static struct field field_of(const Onnx__TensorProto *given, unsigned type)
{
    if (given->has_raw_data)
        return (struct field){given->raw_data.data, given->raw_data.len, 0};
    if (type == NETFOLD_FLOAT32)
        return (struct field){given->float_data, given->n_float_data, sizeof(float)};
    if (type == NETFOLD_FLOAT64)
        return (struct field){given->double_data, given->n_double_data, sizeof(double)};
    if (type == NETFOLD_INT64)
        return (struct field){given->int64_data, given->n_int64_data, sizeof(int64_t)};
    if (type == NETFOLD_UINT32 || type == NETFOLD_UINT64)
        return (struct field){given->uint64_data, given->n_uint64_data, sizeof(uint64_t)};
    return (struct field){given->int32_data, given->n_int32_data, sizeof(int32_t)};
}

bool nf_onnx_tensor(struct nf_tensor *tensor, const Onnx__TensorProto *given, const char *path,
                    struct nf_error *error)
{
    struct nf_dims shape = {0};
    unsigned type = 0;

    if (given->n_dims > NF_TENSOR_AXES || given->segment)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a tensor has up to %d axes, and no segments",
                       NF_TENSOR_AXES);
    for (; shape.axes < given->n_dims; shape.axes++)
        shape.lengths[shape.axes] = given->dims[shape.axes];
    if (!nf_onnx_type(given->data_type, &type, error) ||
        !nf_tensor_make(tensor, type, shape, error))
        return false;
    if (given->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return read_external(tensor, given, path, error);
    struct field field = field_of(given, type);
    size_t size = nf_element_size(type);
    if (!check_size(tensor, field.size ? field.count * size : field.count, error))
        return false;
    if (field.size == 0 && field.count > 0)
        memcpy(tensor->data, field.at, field.count);
    for (size_t i = 0; field.size > 0 && i < field.count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)field.at + i * field.size, size);
    return true;
}
