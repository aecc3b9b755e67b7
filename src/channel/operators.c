#include "channel/operators.h"

#include <stdio.h>
#include <string.h>

json_t *nf_json_operators(const struct nf_catalog *catalog)
{
    json_t *list = json_array();

    for (uint32_t i = 0; i < catalog->count; i++) {
        const struct nf_operator *entry = &catalog->operators[i];
        json_t *item = json_pack("{ss si si sI sb}", "name", entry->name, "type", (int)entry->type,
                                 "size", (int)entry->size, "version", (json_int_t)entry->version,
                                 "commutative", entry->commutative);

        if (json_array_append_new(list, item) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static bool read_operator(const json_t *item, struct nf_operator *entry)
{
    const char *name = json_string_value(json_object_get(item, "name"));

    *entry =
        (struct nf_operator){.commutative = json_is_true(json_object_get(item, "commutative"))};
    return name && snprintf(entry->name, sizeof entry->name, "%s", name) < NF_OPERATOR_NAME_SIZE &&
           nf_message_number(item, "type", 0, NETFOLD_CUSTOM, &entry->type) &&
           nf_message_number(item, "size", 1, NF_ELEMENT_MAX, &entry->size) &&
           nf_message_number(item, "version", 0, UINT32_MAX, &entry->version);
}

bool nf_message_operators(const json_t *message, struct nf_catalog *catalog)
{
    const json_t *list = json_object_get(message, "operators");

    for (catalog->count = 0; catalog->count < json_array_size(list); catalog->count++) {
        if (catalog->count == NF_OPERATORS_MAX ||
            !read_operator(json_array_get(list, catalog->count),
                           &catalog->operators[catalog->count]))
            return false;
    }
    return true;
}
