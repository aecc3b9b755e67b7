#include "session/message.h"

#include "session/schema.h"

#include <stdlib.h>
#include <string.h>

/* The walks recurse only as deep as the records of session/messages.h nest.
 * NOLINTBEGIN(misc-no-recursion) */

static struct nf_blob **blob_in(const struct nf_field *field, const char *record)
{
    return (struct nf_blob **)(void *)(record + field->offset);
}

/* Makes a shallow copy own its lists. After a failure it has only lists that it owns. */
static bool deepen(const struct nf_field *field, char *record)
{
    bool ok = true;

    for (; field->name; field++) {
        if (field->kind == NF_FIELD_BLOB)
            nf_blob_retain(*blob_in(field, record));
        if (field->kind == NF_FIELD_RECORD)
            ok &= deepen(field->fields(), record + field->offset);
        if (!nf_field_is_list(field))
            continue;
        char **elements = nf_field_elements(field, record);
        uint32_t *count = nf_field_count(field, record);
        char *copy = *count > 0 ? malloc(*count * field->size) : NULL;

        ok &= copy || *count == 0;
        *count = copy ? *count : 0;
        *elements = copy ? memcpy(copy, *elements, *count * field->size) : NULL;
        for (uint32_t i = 0; field->fields && i < *count; i++)
            ok &= deepen(field->fields(), copy + i * field->size);
    }
    return ok;
}

static void release(const struct nf_field *field, char *record)
{
    for (; field->name; field++) {
        if (field->kind == NF_FIELD_BLOB)
            nf_blob_release(*blob_in(field, record));
        if (field->kind == NF_FIELD_RECORD)
            release(field->fields(), record + field->offset);
        if (!nf_field_is_list(field))
            continue;
        char *elements = *nf_field_elements(field, record);

        for (uint32_t i = 0; field->fields && i < *nf_field_count(field, record); i++)
            release(field->fields(), elements + i * field->size);
        free(elements);
    }
}

static bool are_records_equal(const struct nf_field *field, const char *a, const char *b);

static bool are_lists_equal(const struct nf_field *field, const char *a, const char *b)
{
    uint32_t count = *nf_field_count(field, a);
    bool equal = count == *nf_field_count(field, b);

    for (size_t at = 0; equal && at < count * field->size; at += field->size) {
        const char *left = *nf_field_elements(field, a) + at;
        const char *right = *nf_field_elements(field, b) + at;

        equal = field->fields ? are_records_equal(field->fields(), left, right)
                              : memcmp(left, right, field->size) == 0;
    }
    return equal;
}

static bool are_blobs_equal(const struct nf_blob *a, const struct nf_blob *b)
{
    return nf_blob_size(a) == nf_blob_size(b) &&
           (!a || !b || memcmp(a->data, b->data, a->size) == 0);
}

static bool are_errors_equal(const struct nf_error *a, const struct nf_error *b)
{
    return a->status == b->status &&
           (a->status == NETFOLD_OK || strcmp(a->message, b->message) == 0);
}

static bool are_fields_equal(const struct nf_field *field, const char *a, const char *b)
{
    const void *left = a + field->offset;
    const void *right = b + field->offset;

    switch (field->kind) {
    case NF_FIELD_TEXT:
        return strcmp(left, right) == 0;
    case NF_FIELD_ERROR:
        return are_errors_equal(left, right);
    case NF_FIELD_BLOB:
        return are_blobs_equal(*blob_in(field, a), *blob_in(field, b));
    case NF_FIELD_RECORD:
        return are_records_equal(field->fields(), left, right);
    case NF_FIELD_LIST:
    case NF_FIELD_NUMBERS:
        return are_lists_equal(field, a, b);
    default:
        return memcmp(left, right, field->size) == 0;
    }
}

static bool are_records_equal(const struct nf_field *field, const char *a, const char *b)
{
    while (field->name && are_fields_equal(field, a, b))
        field++;
    return !field->name;
}

/* NOLINTEND(misc-no-recursion) */

bool nf_message_is_periodic(const struct nf_message *message)
{
    enum nf_message_type type = message->type;

    return type == NF_MSG_HEARTBEAT || type == NF_MSG_REPORT || type == NF_MSG_SURVEY ||
           type == NF_MSG_READINGS || type == NF_MSG_WAITING || type == NF_MSG_DIAGNOSIS;
}

const char *nf_message_name(const struct nf_message *message)
{
    return nf_message_schemas[message->type].name;
}

struct nf_message *nf_message_copy(const struct nf_message *message)
{
    struct nf_message *copy = malloc(sizeof *copy);

    if (!copy)
        return NULL;
    *copy = *message;
    if (deepen(nf_message_schemas[copy->type].fields(), (char *)copy + NF_BODY_OFFSET))
        return copy;
    nf_message_free(copy);
    return NULL;
}

void nf_message_free(struct nf_message *message)
{
    if (message)
        release(nf_message_schemas[message->type].fields(), (char *)message + NF_BODY_OFFSET);
    free(message);
}

bool nf_message_equal(const struct nf_message *a, const struct nf_message *b)
{
    if (!a || !b)
        return a == b;
    return a->type == b->type &&
           are_records_equal(nf_message_schemas[a->type].fields(), (const char *)a + NF_BODY_OFFSET,
                             (const char *)b + NF_BODY_OFFSET);
}

const struct nf_session_id *nf_message_addressee(const struct nf_message *message)
{
    if (message->type == NF_MSG_PING)
        return &message->ping.to;
    return message->type == NF_MSG_JOIN || message->type == NF_MSG_SURVIVE ? &message->join.to
                                                                           : NULL;
}

struct nf_error nf_message_unexpected(const struct nf_message *message)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_INVALID, "the control message '%s' came out of turn",
                 nf_message_name(message));
    return error;
}

struct nf_message *nf_message_queue_push(struct nf_message_queue *queue,
                                         const struct nf_message *message)
{
    if (queue->count == queue->capacity) {
        uint32_t capacity = 2 * queue->capacity + 8;
        struct nf_message **grown = reallocarray(queue->at, capacity, sizeof(struct nf_message *));

        if (!grown)
            return NULL;
        queue->at = grown;
        queue->capacity = capacity;
    }
    struct nf_message *copy = nf_message_copy(message);
    if (copy)
        queue->at[queue->count++] = copy;
    return copy;
}

struct nf_message *nf_message_queue_pop(struct nf_message_queue *queue)
{
    if (queue->count == 0)
        return NULL;
    struct nf_message *oldest = queue->at[0];
    memmove(queue->at, queue->at + 1, --queue->count * sizeof(struct nf_message *));
    return oldest;
}

void nf_message_queue_clear(struct nf_message_queue *queue)
{
    for (uint32_t i = 0; i < queue->count; i++)
        nf_message_free(queue->at[i]);
    free(queue->at);
    *queue = (struct nf_message_queue){0};
}

void nf_catalog_to_names(const struct nf_catalog *catalog, struct nf_operator_name *names)
{
    for (uint32_t i = 0; i < catalog->count; i++) {
        const struct nf_operator *entry = &catalog->operators[i];

        names[i] = (struct nf_operator_name){"", entry->type, entry->size, entry->version,
                                             entry->commutative};
        memcpy(names[i].name, entry->name, sizeof entry->name);
    }
}

void nf_catalog_from_names(struct nf_catalog *catalog, const struct nf_operator_name *names,
                           uint32_t count)
{
    catalog->count = count;
    for (uint32_t i = 0; i < count; i++) {
        struct nf_operator *entry = &catalog->operators[i];

        *entry = (struct nf_operator){"", names[i].type, names[i].size, names[i].version,
                                      names[i].commutative};
        memcpy(entry->name, names[i].name, sizeof entry->name);
    }
}
