#include "session/schema.h"

/* `self` is the struct whose fields are being described. */
#define PLAIN(kind, name) #name, NF_FIELD_##kind, offsetof(self, name), sizeof(((self *)0)->name)
#define ARRAY(kind, name, element, most)                                    \
#name, NF_FIELD_##kind, offsetof(self, name), sizeof(element), 0, most, \
        offsetof(self, name##_count)

#define DESCRIBE_U32(name, low, high) PLAIN(U32, name), low, high
#define DESCRIBE_U64(name) PLAIN(U64, name)
#define DESCRIBE_BITS(name) PLAIN(BITS, name)
#define DESCRIBE_FLAG(name) PLAIN(FLAG, name)
#define DESCRIBE_REAL(name) PLAIN(REAL, name)
#define DESCRIBE_TEXT(name, size) PLAIN(TEXT, name)
#define DESCRIBE_BYTES(name, size) PLAIN(BYTES, name)
#define DESCRIBE_ADDRESS(name) PLAIN(ADDRESS, name)
#define DESCRIBE_ERROR(name) PLAIN(ERROR, name)
#define DESCRIBE_BLOB(name) #name, NF_FIELD_BLOB, offsetof(self, name), sizeof(void *)
#define DESCRIBE_RECORD(name, record) PLAIN(RECORD, name), .fields = fields_of_##record
#define DESCRIBE_LIST(name, record, most) \
    ARRAY(LIST, name, struct nf_##record, most), fields_of_##record
#define DESCRIBE_NUMBERS(name, most) ARRAY(NUMBERS, name, uint32_t, most)
#define DESCRIBE_FIELD(kind, ...) {DESCRIBE_##kind(__VA_ARGS__)},

#define DESCRIBE_STRUCT(record)                                                          \
    static const struct nf_field *fields_of_##record(void)                               \
    {                                                                                    \
        typedef struct nf_##record self;                                                 \
        static const struct nf_field fields[] = {NF_FIELDS_##record(DESCRIBE_FIELD){0}}; \
        return fields;                                                                   \
    }

NF_RECORDS(DESCRIBE_STRUCT)

static const struct nf_field *no_fields(void)
{
    static const struct nf_field end;

    return &end;
}

#define WITH(type, name, record, route, meaning) {#name, fields_of_##record, route, meaning},
#define BARE(type, name, route, meaning) {#name, no_fields, route, meaning},

const struct nf_message_schema nf_message_schemas[] = {NF_MESSAGES(WITH, BARE)};
