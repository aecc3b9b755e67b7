/* The lists of session/messages.h as tables, for code that walks over any message. */
#ifndef NF_SESSION_SCHEMA_H
#define NF_SESSION_SCHEMA_H

#include "session/messages.h"

enum nf_field_kind {
    NF_FIELD_U32,
    NF_FIELD_U64,
    NF_FIELD_BITS,
    NF_FIELD_FLAG,
    NF_FIELD_REAL,
    NF_FIELD_TEXT,
    NF_FIELD_BYTES,
    NF_FIELD_ADDRESS,
    NF_FIELD_ERROR,
    NF_FIELD_BLOB,
    NF_FIELD_RECORD,
    NF_FIELD_LIST,
    NF_FIELD_NUMBERS,
};

struct nf_field {
    const char *name; /* NULL after a record's last field. */
    enum nf_field_kind kind;
    size_t offset;
    size_t size;  /* Of the field, or of one element of a list. */
    uint32_t low; /* The limits of a U32, or of a list's length. */
    uint32_t high;
    size_t count_offset;                    /* Of a list's length. */
    const struct nf_field *(*fields)(void); /* Of a record, or of a list's elements. */
};

struct nf_message_schema {
    const char *name;
    const struct nf_field *(*fields)(void);
    const char *route;
    const char *meaning;
};

extern const struct nf_message_schema nf_message_schemas[NF_MESSAGE_TYPES];

/* Where a message's body starts. */
#define NF_BODY_OFFSET offsetof(struct nf_message, heartbeat)

static inline bool nf_field_is_list(const struct nf_field *field)
{
    return field->kind == NF_FIELD_LIST || field->kind == NF_FIELD_NUMBERS;
}

/* The elements of a list in `record`, and their number. */
static inline char **nf_field_elements(const struct nf_field *field, const void *record)
{
    return (char **)(void *)((char *)record + field->offset);
}

static inline uint32_t *nf_field_count(const struct nf_field *field, const void *record)
{
    return (uint32_t *)(void *)((char *)record + field->count_offset);
}

#endif
