#include "session/codec.h"

#include "session/json.h"
#include "session/schema.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Both directions recurse only as deep as the records of session/messages.h nest.
 * NOLINTBEGIN(misc-no-recursion) */

/* ---- Encoding. Each function returns NULL without memory. ---- */

static json_t *encode_record(json_t *object, const struct nf_field *field, const char *record,
                             struct nf_blob **blob);

static json_t *encode_list(const struct nf_field *field, const char *record, struct nf_blob **blob)
{
    const char *element = *nf_field_elements(field, record);
    json_t *list = json_array();

    for (uint32_t i = 0; i < *nf_field_count(field, record); i++, element += field->size) {
        json_t *item = field->fields ? encode_record(json_object(), field->fields(), element, blob)
                                     : json_integer(*(const uint32_t *)(const void *)element);

        if (json_array_append_new(list, item) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *encode_error(const struct nf_error *error)
{
    return json_pack("{si so}", "status", (int)error->status, "message",
                     nf_json_text(error->message));
}

static json_t *encode_field(const struct nf_field *field, const char *record, struct nf_blob **blob)
{
    const void *value = record + field->offset;

    switch (field->kind) {
    case NF_FIELD_U32:
        return json_integer(*(const uint32_t *)value);
    case NF_FIELD_U64:
        return nf_json_count(*(const uint64_t *)value);
    case NF_FIELD_FLAG:
        return json_true();
    case NF_FIELD_REAL:
        return json_real(*(const double *)value);
    case NF_FIELD_TEXT:
        return nf_json_text(value);
    case NF_FIELD_BITS:
    case NF_FIELD_BYTES:
        return nf_json_bytes(value, field->size);
    case NF_FIELD_ADDRESS:
        return nf_json_address(value);
    case NF_FIELD_ERROR:
        return encode_error(value);
    case NF_FIELD_BLOB:
        *blob = *(struct nf_blob *const *)value;
        return json_true();
    case NF_FIELD_RECORD:
        return encode_record(json_object(), field->fields(), value, blob);
    default:
        return encode_list(field, record, blob);
    }
}

static bool is_zero(const struct nf_field *field, const char *record)
{
    const char *value = record + field->offset;

    if (nf_field_is_list(field))
        return *nf_field_count(field, record) == 0;
    if (field->kind == NF_FIELD_ERROR)
        return ((const struct nf_error *)(const void *)value)->status == NETFOLD_OK;
    if (field->kind == NF_FIELD_BLOB)
        return nf_blob_size(*(struct nf_blob *const *)(const void *)value) == 0;
    if (field->kind == NF_FIELD_TEXT || field->kind == NF_FIELD_RECORD)
        return field->kind == NF_FIELD_TEXT && !value[0];
    return !value[0] && memcmp(value, value + 1, field->size - 1) == 0;
}

/* Takes the object, and adds the fields to it. */
static json_t *encode_record(json_t *object, const struct nf_field *field, const char *record,
                             struct nf_blob **blob)
{
    for (; field->name; field++) {
        if (!is_zero(field, record) &&
            json_object_set_new_nocheck(object, field->name, encode_field(field, record, blob))) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

char *nf_message_encode(const struct nf_message *message, struct nf_blob **blob)
{
    const struct nf_message_schema *schema = &nf_message_schemas[message->type];
    json_t *object = message->sequence ? json_pack("{ss so}", "type", schema->name, "sequence",
                                                   nf_json_count(message->sequence))
                                       : json_pack("{ss}", "type", schema->name);

    *blob = NULL;
    object = encode_record(object, schema->fields(), (const char *)message + NF_BODY_OFFSET, blob);
    char *line = json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return line;
}

/* ---- Decoding ---- */

struct decoder {
    struct nf_blob *blob;
    const char *field; /* The last one that was looked at. */
    bool out_of_memory;
};

static bool decode_record(struct decoder *decoder, const struct nf_field *field,
                          const json_t *object, char *record);

static bool decode_u64(const json_t *json, uint64_t *value)
{
    *value = (uint64_t)json_integer_value(json);
    return json_is_integer(json) && json_integer_value(json) >= 0;
}

static bool decode_u32(const json_t *json, uint32_t low, uint32_t high, uint32_t *value)
{
    uint64_t wide = 0;
    bool ok = decode_u64(json, &wide) && wide >= low && wide <= high;

    *value = (uint32_t)wide;
    return ok;
}

static bool decode_text(const json_t *json, char *text, size_t size)
{
    if (!json_is_string(json) || json_string_length(json) >= size)
        return false;
    memcpy(text, json_string_value(json), json_string_length(json));
    return true;
}

static bool decode_error(const json_t *json, struct nf_error *error)
{
    const char *text = json_string_value(json_object_get(json, "message"));
    uint32_t status = 0;

    if (!text || !decode_u32(json_object_get(json, "status"), NETFOLD_ERR_INVALID,
                             NETFOLD_ERR_ABORTED, &status))
        return false;
    nf_error_set(error, (netfold_status)status, "%s", text);
    return true;
}

static bool decode_list(struct decoder *decoder, const struct nf_field *field, const json_t *list,
                        char *record)
{
    size_t count = json_array_size(list);

    if (!json_is_array(list) || count > field->high)
        return false;
    char *element = count > 0 ? calloc(count, field->size) : NULL;
    decoder->out_of_memory = count > 0 && !element;
    if (decoder->out_of_memory)
        return false;
    *nf_field_elements(field, record) = element;
    *nf_field_count(field, record) = (uint32_t)count;
    for (size_t i = 0; i < count; i++, element += field->size) {
        const json_t *item = json_array_get(list, i);

        if (!(field->fields ? decode_record(decoder, field->fields(), item, element)
                            : decode_u32(item, 0, UINT32_MAX, (void *)element)))
            return false;
    }
    return true;
}

static bool decode_field(struct decoder *decoder, const struct nf_field *field, const json_t *json,
                         char *record)
{
    void *value = record + field->offset;

    switch (field->kind) {
    case NF_FIELD_U32:
        return decode_u32(json, field->low, field->high, value);
    case NF_FIELD_U64:
        return decode_u64(json, value);
    case NF_FIELD_FLAG:
        *(bool *)value = json_is_true(json);
        return json_is_boolean(json);
    case NF_FIELD_REAL:
        *(double *)value = json_number_value(json);
        return json_is_number(json);
    case NF_FIELD_TEXT:
        return decode_text(json, value, field->size);
    case NF_FIELD_BITS:
    case NF_FIELD_BYTES:
        return nf_json_read_bytes(json, value, field->size);
    case NF_FIELD_ADDRESS:
        return nf_address_parse(json_string_value(json), value);
    case NF_FIELD_ERROR:
        return decode_error(json, value);
    case NF_FIELD_BLOB:
        *(struct nf_blob **)value = nf_blob_retain(decoder->blob);
        return json_is_true(json) && decoder->blob;
    case NF_FIELD_RECORD:
        return decode_record(decoder, field->fields(), json, value);
    default:
        return decode_list(decoder, field, json, record);
    }
}

static bool decode_record(struct decoder *decoder, const struct nf_field *field,
                          const json_t *object, char *record)
{
    if (!json_is_object(object))
        return false;
    for (; field->name; field++) {
        const json_t *json = json_object_get(object, field->name);

        decoder->field = field->name;
        if (json ? !decode_field(decoder, field, json, record) : field->low > 0)
            return false;
    }
    return true;
}

/* NOLINTEND(misc-no-recursion) */

static bool decode_type(const json_t *object, struct nf_message *message, struct nf_error *error)
{
    const char *name = json_string_value(json_object_get(object, "type"));

    if (!name)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a control message is malformed");
    for (unsigned type = 0; type < NF_MESSAGE_TYPES; type++) {
        if (strcmp(nf_message_schemas[type].name, name) == 0) {
            message->type = type;
            return true;
        }
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "there is no control message '%.32s'", name);
}

static bool decode_body(const json_t *object, struct nf_blob *blob, struct nf_message *message,
                        struct nf_error *error)
{
    const json_t *sequence = json_object_get(object, "sequence");
    struct decoder decoder = {blob, "sequence"};

    if ((sequence && !decode_u64(sequence, &message->sequence)) ||
        !decode_record(&decoder, nf_message_schemas[message->type].fields(), object,
                       (char *)message + NF_BODY_OFFSET))
        return decoder.out_of_memory ? nf_fail_memory(error)
                                     : nf_fail(error, NETFOLD_ERR_INVALID,
                                               "the control message '%s' is malformed, at '%s'",
                                               nf_message_name(message), decoder.field);
    const struct nf_error *required = message->type == NF_MSG_REFUSAL   ? &message->refusal.error
                                      : message->type == NF_MSG_FAILURE ? &message->failure.error
                                                                        : NULL;
    return !required || required->status != NETFOLD_OK ||
           nf_fail(error, NETFOLD_ERR_INVALID, "the control message '%s' names no error",
                   nf_message_name(message));
}

struct nf_message *nf_message_decode(const char *line, size_t length, struct nf_blob *blob,
                                     struct nf_error *error)
{
    struct nf_message *message = calloc(1, sizeof *message);

    errno = 0; /* Jansson reports most failed allocations as errors of syntax. */
    json_t *object = json_loadb(line, length, 0, NULL);
    if (!(message && (object || errno != ENOMEM)
              ? decode_type(object, message, error) && decode_body(object, blob, message, error)
              : nf_fail_memory(error))) {
        nf_message_free(message);
        message = NULL;
    }
    json_decref(object);
    return message;
}
