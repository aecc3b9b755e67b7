#include "inference/query/values.h"

#include "reduce/types.h"

#include <inttypes.h>
#include <string.h>

#define ALIGNMENT 8

#define refuse(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* The lengths of the axes, the name with a NUL, and the elements follow. Each is padded. */
struct record {
    uint8_t type;
    uint8_t axes;
    uint8_t has_keys; /* They are the next record. */
    uint8_t name_length;
    uint32_t size; /* Of the elements. */
};

static uint64_t padded(uint64_t size)
{
    return nf_divide_up(size, ALIGNMENT) * ALIGNMENT;
}

static uint64_t size_of_record(const struct record *record)
{
    return sizeof *record + record->axes * sizeof(uint64_t) + padded(record->name_length + 1U) +
           padded(record->size);
}

/* A string takes at least its NUL. */
static unsigned least_size(unsigned type)
{
    return type == NETFOLD_BOOL || type == NETFOLD_STRING ? 1 : nf_type_size(type);
}

uint64_t nf_elements_count(const netfold_tensor *tensor)
{
    uint64_t count = 1;

    for (uint32_t axis = 0; axis < tensor->axes; axis++)
        count *= tensor->shape[axis];
    return count;
}

uint64_t nf_elements_size(const netfold_tensor *tensor)
{
    uint64_t count = nf_elements_count(tensor);
    uint64_t size = 0;

    if (tensor->type != NETFOLD_STRING)
        return count * least_size(tensor->type);
    for (; count > 0; count--)
        size += strlen((const char *)tensor->data + size) + 1;
    return size;
}

bool nf_values_have_same_keys(const netfold_value *a, const netfold_value *b)
{
    if (!nf_value_is_map(a) || !nf_value_is_map(b))
        return nf_value_is_map(a) == nf_value_is_map(b);
    uint64_t size = nf_elements_size(&a->keys);
    return size == nf_elements_size(&b->keys) &&
           (size == 0 || memcmp(a->keys.data, b->keys.data, size) == 0);
}

/* ---- Checks ---- */

static bool too_large(uint64_t limit, struct nf_error *error)
{
    return refuse(error,
                  "a query or its answer has up to %" PRIu64 " MiB: send fewer rows at a time",
                  limit / NF_MIB);
}

/* A length of 0 counts as 1 against the limit, so that an empty tensor's other lengths are bounded
 * too. */
static bool check_shape(const netfold_tensor *tensor, uint64_t limit, struct nf_error *error)
{
    unsigned type = tensor->type;

    if ((type > NETFOLD_FLOAT64 && type != NETFOLD_BOOL && type != NETFOLD_STRING) ||
        tensor->axes > NETFOLD_AXES_MAX)
        return refuse(error,
                      "a tensor holds real numbers, booleans or strings, along up to %d axes",
                      NETFOLD_AXES_MAX);
    uint64_t most = least_size(type);
    for (uint32_t axis = 0; axis < tensor->axes; axis++) {
        if (__builtin_mul_overflow(most, nf_max(tensor->shape[axis], 1), &most) || most > limit)
            return too_large(limit, error);
    }
    return true;
}

static bool check_keys(const netfold_value *map, struct nf_error *error)
{
    const netfold_tensor *tensor = &map->tensor;

    return (map->keys.axes == 1 && tensor->axes > 0 && tensor->axes <= 2 &&
            map->keys.shape[0] == tensor->shape[tensor->axes - 1]) ||
           refuse(error, "a map has one key for each place along its last axis");
}

static bool check_count(size_t count, struct nf_error *error)
{
    return count <= NF_VALUES_MAX ||
           refuse(error, "a query or its answer has up to %d values", NF_VALUES_MAX);
}

/* ---- Writing ---- */

static struct record record_of(const netfold_tensor *tensor, const char *name, bool has_keys)
{
    return (struct record){(uint8_t)tensor->type, (uint8_t)tensor->axes, has_keys,
                           (uint8_t)(name ? strnlen(name, UINT8_MAX) : 0),
                           (uint32_t)nf_min(nf_elements_size(tensor), UINT32_MAX)};
}

struct tally {
    uint64_t limit;
    uint64_t elements;
    uint64_t size;
};

static bool add_up(struct tally *tally, const netfold_tensor *tensor, const char *name,
                   struct nf_error *error)
{
    if (!check_shape(tensor, tally->limit, error))
        return false;
    if (!tensor->data && nf_elements_count(tensor) > 0)
        return refuse(error, "the tensor's data is NULL");
    struct record record = record_of(tensor, name, false);
    tally->elements += record.size;
    tally->size += size_of_record(&record);
    return tally->elements <= tally->limit || too_large(tally->limit, error);
}

bool nf_values_measure(const netfold_value *values, size_t count, uint64_t limit, uint64_t *size,
                       struct nf_error *error)
{
    struct tally tally = {limit};
    bool ok = check_count(count, error);

    for (size_t i = 0; ok && i < count; i++)
        ok = add_up(&tally, &values[i].tensor, values[i].name, error) &&
             (!nf_value_is_map(&values[i]) ||
              (check_keys(&values[i], error) && add_up(&tally, &values[i].keys, NULL, error)));
    *size = tally.size;
    return ok;
}

/* Zeros fill what is left of `room`. */
static char *put(char *to, const void *bytes, size_t size, size_t room)
{
    if (size > 0)
        memcpy(to, bytes, size);
    memset(to + size, 0, room - size);
    return to + room;
}

static char *put_record(char *to, const netfold_tensor *tensor, const char *name, bool has_keys)
{
    struct record record = record_of(tensor, name, has_keys);

    to = mempcpy(to, &record, sizeof record);
    to = mempcpy(to, tensor->shape, record.axes * sizeof(uint64_t));
    to = put(to, name, record.name_length, padded(record.name_length + 1U));
    return put(to, tensor->data, record.size, padded(record.size));
}

void nf_values_write(const netfold_value *values, size_t count, void *bytes)
{
    for (size_t i = 0; i < count; i++) {
        bytes = put_record(bytes, &values[i].tensor, values[i].name, nf_value_is_map(&values[i]));
        if (nf_value_is_map(&values[i]))
            bytes = put_record(bytes, &values[i].keys, NULL, false);
    }
}

/* ---- Reading ---- */

struct cursor {
    const char *at;
    uint64_t left;
    uint64_t limit;
    bool has_keys; /* Of the last record. */
};

static bool malformed(struct nf_error *error)
{
    return refuse(error, "a message is malformed");
}

static bool is_filled(const netfold_tensor *tensor, uint32_t size)
{
    const char *text = tensor->data;
    uint64_t ends = 0;

    if (tensor->type != NETFOLD_STRING)
        return nf_elements_size(tensor) == size;
    for (uint32_t i = 0; i < size; i++)
        ends += text[i] == '\0';
    return ends == nf_elements_count(tensor) && (size == 0 || text[size - 1] == '\0');
}

static bool take_record(struct cursor *cursor, netfold_tensor *tensor, const char **name,
                        struct nf_error *error)
{
    struct record record;

    if (cursor->left < sizeof record)
        return malformed(error);
    memcpy(&record, cursor->at, sizeof record);
    if (record.axes > NETFOLD_AXES_MAX || size_of_record(&record) > cursor->left)
        return malformed(error);
    *name = cursor->at + sizeof record + record.axes * sizeof(uint64_t);
    *tensor = (netfold_tensor){*name + padded(record.name_length + 1U), record.type, record.axes};
    memcpy(tensor->shape, cursor->at + sizeof record, record.axes * sizeof(uint64_t));
    cursor->at += size_of_record(&record);
    cursor->left -= size_of_record(&record);
    cursor->has_keys = record.has_keys;
    return check_shape(tensor, cursor->limit, error) &&
           (((*name)[record.name_length] == '\0' && is_filled(tensor, record.size)) ||
            malformed(error));
}

static bool take_value(struct cursor *cursor, netfold_value *value, struct nf_error *error)
{
    const char *unused = NULL;

    value->keys = (netfold_tensor){0};
    return take_record(cursor, &value->tensor, &value->name, error) &&
           (!cursor->has_keys ||
            (take_record(cursor, &value->keys, &unused, error) && check_keys(value, error)));
}

bool nf_values_read(struct nf_values *values, const void *bytes, uint64_t size, uint64_t limit,
                    struct nf_error *error)
{
    struct cursor cursor = {bytes, size, limit};

    for (values->count = 0; cursor.left > 0; values->count++) {
        if (!check_count(values->count + 1, error) ||
            !take_value(&cursor, &values->at[values->count], error))
            return false;
    }
    return true;
}

/* ---- Order ---- */

/* Returns the number of names if none is equal. */
static size_t find_name(const netfold_tensor *names, const char *wanted)
{
    const char *name = names->data;
    size_t index = 0;

    for (; index < names->shape[0] && strcmp(name, wanted) != 0; index++)
        name += strlen(name) + 1;
    return index;
}

static bool list_names(const netfold_tensor *names, struct nf_error *error)
{
    const char *name = names->data;

    for (size_t i = 0; i < names->shape[0]; i++, name += strlen(name) + 1)
        nf_error_set(error, error->status, "%s%s '%.64s'", error->message,
                     i == 0 ? "; the model takes" : ",", name);
    return false;
}

bool nf_values_order(const struct nf_values *values, const netfold_tensor *names,
                     const netfold_value *ordered[NF_VALUES_MAX], struct nf_error *error)
{
    if (values->count != names->shape[0])
        return refuse(error, "the number of inputs is %zu, and must be %" PRIu64, values->count,
                      names->shape[0]) ||
               list_names(names, error);
    for (size_t i = 0; i < values->count; i++)
        ordered[i] = NULL;
    for (size_t i = 0; i < values->count; i++) {
        const char *name = values->at[i].name;
        size_t index = *name ? find_name(names, name) : i;

        if (index == values->count)
            return refuse(error, "there is no input '%.64s'", name) || list_names(names, error);
        if (ordered[index])
            return refuse(error, "input %zu is given twice", index + 1) || list_names(names, error);
        ordered[index] = &values->at[i];
    }
    return true;
}
