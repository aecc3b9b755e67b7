#include "support/control.h"

#include "session/codec.h"
#include "session/schema.h"
#include "util/arena.h"

#include <stdlib.h>

#define LIST_MAX 4

/* Favours the limits and small numbers, so that fields of different messages often agree. */
static uint64_t generate_number(struct input *input, uint64_t low, uint64_t high)
{
    uint8_t choice = take_byte(input);
    uint64_t offset = choice;

    if (choice == UINT8_MAX)
        return high;
    if (choice > INT8_MAX)
        take(input, &offset, sizeof offset);
    return high - low == UINT64_MAX ? offset : low + offset % (high - low + 1);
}

/* Into zeroed memory. */
static void generate_text(struct input *input, char *text, size_t size)
{
    size_t length = generate_number(input, 0, size - 1);

    for (size_t i = 0; i < length; i++)
        text[i] = (char)(' ' + take_byte(input) % ('~' - ' ' + 1));
}

static void generate_address(struct input *input, struct nf_address *address)
{
    uint8_t choice = take_byte(input) % 3;

    if (choice == 1)
        nf_address_parse("127.0.0.1", address);
    else if (choice == 2)
        take(input, address->ip, sizeof address->ip);
    address->port = (uint16_t)generate_number(input, 0, UINT16_MAX);
}

static void generate_error(struct input *input, struct nf_error *error, bool is_required)
{
    error->status = (netfold_status)generate_number(
        input, is_required ? NETFOLD_ERR_INVALID : NETFOLD_OK, NETFOLD_ERR_ABORTED);
    if (error->status != NETFOLD_OK)
        generate_text(input, error->message, sizeof error->message);
}

static struct nf_blob *generate_blob(struct input *input)
{
    size_t size = take_byte(input);
    struct nf_blob *blob = size > 0 ? nf_need(nf_blob_create(NULL, size)) : NULL;

    if (blob)
        take(input, blob->data, size);
    return blob;
}

/* These recurse only as deep as the schema's records nest. NOLINTBEGIN(misc-no-recursion) */

static void generate_record(struct input *input, const struct nf_field *field, char *record);

static void generate_list(struct input *input, const struct nf_field *field, char *record)
{
    uint32_t count = (uint32_t)generate_number(input, 0, nf_min(field->high, LIST_MAX));
    char *element = count > 0 ? nf_need(calloc(count, field->size)) : NULL;

    *nf_field_elements(field, record) = element;
    *nf_field_count(field, record) = count;
    for (uint32_t i = 0; i < count; i++, element += field->size) {
        if (field->fields)
            generate_record(input, field->fields(), element);
        else
            *(uint32_t *)(void *)element = (uint32_t)generate_number(input, 0, UINT32_MAX);
    }
}

static void generate_field(struct input *input, const struct nf_field *field, char *record)
{
    void *value = record + field->offset;

    switch (field->kind) {
    case NF_FIELD_U32:
        *(uint32_t *)value = (uint32_t)generate_number(input, field->low, field->high);
        break;
    case NF_FIELD_U64:
    case NF_FIELD_BITS:
        *(uint64_t *)value =
            generate_number(input, 0, field->kind == NF_FIELD_U64 ? INT64_MAX : UINT64_MAX);
        break;
    case NF_FIELD_FLAG:
        *(bool *)value = take_byte(input) % 2;
        break;
    case NF_FIELD_REAL:
        *(double *)value = (double)(int64_t)generate_number(input, 0, UINT64_MAX) / 3;
        break;
    case NF_FIELD_TEXT:
        generate_text(input, value, field->size);
        break;
    case NF_FIELD_BYTES:
        take(input, value, generate_number(input, 0, field->size));
        break;
    case NF_FIELD_ADDRESS:
        generate_address(input, value);
        break;
    case NF_FIELD_ERROR:
        generate_error(input, value, strcmp(field->name, "error") == 0);
        break;
    case NF_FIELD_BLOB:
        *(struct nf_blob **)value = generate_blob(input);
        break;
    case NF_FIELD_RECORD:
        generate_record(input, field->fields(), value);
        break;
    default:
        generate_list(input, field, record);
    }
}

static void generate_record(struct input *input, const struct nf_field *field, char *record)
{
    for (; field->name; field++)
        generate_field(input, field, record);
}

/* NOLINTEND(misc-no-recursion) */

struct nf_message *generate_message(struct input *input)
{
    struct nf_message *message = nf_need(calloc(1, sizeof *message));

    message->type = take_byte(input) % NF_MESSAGE_TYPES;
    message->sequence = generate_number(input, 0, INT64_MAX);
    generate_record(input, nf_message_schemas[message->type].fields(),
                    (char *)message + NF_BODY_OFFSET);
    return message;
}

struct nf_message *round_trip(const struct nf_message *message, struct nf_error *error)
{
    struct nf_blob *blob = NULL;
    char *line = nf_message_encode(message, &blob);
    struct nf_message *decoded = NULL;

    if (line)
        decoded = nf_message_decode(line, strlen(line), blob, error);
    else
        (void)nf_fail_memory(error);
    free(line);
    return decoded;
}

void append_bytes(struct nf_bytes *plaintext, const void *bytes, size_t size)
{
    plaintext->capacity = plaintext->size + size + 1;
    plaintext->data = nf_need(realloc(plaintext->data, plaintext->capacity));
    memcpy(plaintext->data + plaintext->size, bytes, size);
    plaintext->size += size;
}
