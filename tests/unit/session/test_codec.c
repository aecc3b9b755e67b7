/* Encoding, decoding, copying and comparing control messages. */
#include "session/codec.h"
#include "session/schema.h"
#include "support/control.h"
#include "test.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

#define SAMPLES 50 /* Of each type. */

/* ---- The linker sends the allocations of netfold's code here. ---- */

static unsigned countdown; /* The allocation that takes this to 0 fails. */

static bool must_fail(void)
{
    if (countdown == 0 || --countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(*-reserved-identifier)
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);

void *__wrap_malloc(size_t size)
{
    return must_fail() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : __real_calloc(count, size);
}

/* Jansson's buffers for text double from 16 bytes. Version 2.14 does not always notice when one
 * cannot grow, and drops a character, so those allocations are spared. */
static void *allocate_for_jansson(size_t size)
{
    return size > 16 && size == nf_power_below(size) ? __real_malloc(size) : __wrap_malloc(size);
}
// NOLINTEND(*-reserved-identifier)

/* ---- Tests ---- */

/* Seed 0 gives each field its least value, and seed 1 its greatest. */
static struct nf_message *make_sample(unsigned type, unsigned seed)
{
    uint8_t bytes[8192] = {(uint8_t)type};
    unsigned generator = seed;

    for (size_t i = 1; seed > 0 && i < sizeof bytes; i++)
        bytes[i] = seed == 1 ? UINT8_MAX : (uint8_t)(rand_r(&generator) >> 8);
    return generate_message(&(struct input){bytes, sizeof bytes});
}

TEST(every_type_of_message_survives_a_round_trip)
{
    for (unsigned i = 0; i < NF_MESSAGE_TYPES * SAMPLES; i++) {
        struct nf_message *message = make_sample(i / SAMPLES, i % SAMPLES);
        struct nf_message *copy = nf_message_copy(message);
        struct nf_error error = {0};
        struct nf_message *decoded = round_trip(copy, &error);

        nf_message_free(copy);
        assert_string_equal(error.message, "");
        assert_int_equal(decoded->type, i / SAMPLES);
        assert_int_equal(decoded->sequence, message->sequence);
        assert_true(nf_message_equal(message, decoded));
        nf_message_free(decoded);
        nf_message_free(message);
    }
}

/* A round trip proves nothing about a field that the comparison overlooks. */
TEST(a_difference_in_any_field_makes_messages_unequal)
{
    for (unsigned type = 0; type < NF_MESSAGE_TYPES; type++) {
        struct nf_message *least = make_sample(type, 0);
        struct nf_message *most = make_sample(type, 1);

        for (const struct nf_field *field = nf_message_schemas[type].fields(); field->name;
             field++) {
            struct nf_message mixed = *least;
            size_t offset = NF_BODY_OFFSET + field->offset;
            size_t size = nf_field_is_list(field)
                              ? field->count_offset + sizeof(uint32_t) - field->offset
                              : field->size;

            memcpy((char *)&mixed + offset, (char *)most + offset, size);
            assert_false(nf_message_equal(&mixed, least));
        }
        nf_message_free(least);
        nf_message_free(most);
    }
}

static struct nf_message *decode(const char *line, struct nf_error *error)
{
    return nf_message_decode(line, strlen(line), NULL, error);
}

TEST(zeros_do_not_travel_and_unknown_keys_are_ignored)
{
    const struct nf_message *expected = NF_MESSAGE(CLEAR, .clear = {.number = 7});
    struct nf_blob *blob = NULL;
    struct nf_error error;
    char *line = nf_message_encode(expected, &blob);
    struct nf_message *message = decode("{\"later\":[{}],\"number\":7,\"type\":\"clear\"}", &error);

    assert_string_equal(line, "{\"type\":\"clear\",\"number\":7}");
    assert_true(nf_message_equal(message, expected));
    nf_message_free(message);
    free(line);
}

static void assert_refused(const char *line, const char *reason)
{
    struct nf_error error;

    assert_null(decode(line, &error));
    assert_int_equal(error.status, NETFOLD_ERR_INVALID);
    assert_contains(error.message, reason);
}

TEST(a_malformed_message_is_refused_with_the_field_at_fault)
{
    static const char *const cases[][2] = {
        {"", "malformed"},
        {"[]", "malformed"},
        {"{\"type\":7}", "malformed"},
        {"{\"type\":\"gossip\"}", "no control message 'gossip'"},
        {"{\"type\":\"close\",\"sequence\":-1}", "'sequence'"},
        {"{\"type\":\"admit\",\"hosts\":1}", "'size'"},
        {"{\"type\":\"admit\",\"size\":0,\"hosts\":1}", "'size'"},
        {"{\"type\":\"grant\",\"credit\":4294967296}", "'credit'"},
        {"{\"type\":\"grant\",\"credit\":1.5}", "'credit'"},
        {"{\"type\":\"clear\",\"number\":-1}", "'number'"},
        {"{\"type\":\"clear\",\"hold\":1}", "'hold'"},
        {"{\"type\":\"probe\",\"token\":\"01\"}", "'token'"},
        {"{\"type\":\"probe\",\"token\":\"010203040506070809\"}", "'token'"},
        {"{\"type\":\"open\",\"asked\":\"localhost\"}", "'asked'"},
        {"{\"type\":\"peers\",\"table\":true}", "'table'"},
        {"{\"type\":\"announce\",\"location\":[]}", "'location'"},
        {"{\"type\":\"validate\",\"paths\":[{},{\"lane\":64}]}", "'lane'"},
        {"{\"type\":\"validate\",\"paths\":[{\"sizes\":[1,2,3,4,5,6,7,8,9]}]}", "'sizes'"},
        {"{\"type\":\"refusal\"}", "names no error"},
        {"{\"type\":\"refusal\",\"error\":{\"status\":99,\"message\":\"\"}}", "'error'"},
    };
    char line[2 * NF_KEY_NAME_SIZE];

    for (size_t i = 0; i < NF_LENGTH(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
    snprintf(line, sizeof line, "{\"type\":\"authorize\",\"key\":\"%0*d\"}", NF_KEY_NAME_SIZE, 0);
    assert_refused(line, "'key'");
}

static struct nf_message *copy_and_round_trip(const struct nf_message *message,
                                              struct nf_error *error)
{
    struct nf_message *copy = nf_message_copy(message);
    struct nf_message *decoded = copy || nf_fail_memory(error) ? round_trip(copy, error) : NULL;

    nf_message_free(copy);
    return decoded;
}

TEST(a_failed_allocation_never_changes_a_message)
{
    unsigned failures = 0;

    json_set_alloc_funcs(allocate_for_jansson, free);
    for (unsigned type = 0; type < NF_MESSAGE_TYPES; type++) {
        struct nf_message *message = make_sample(type, 2);
        bool has_failed = true;

        for (unsigned victim = 1; has_failed; victim++) {
            struct nf_error error = {0};

            countdown = victim;
            struct nf_message *decoded = copy_and_round_trip(message, &error);
            has_failed = countdown == 0;
            countdown = 0;
            failures += decoded == NULL;
            if (decoded ? !nf_message_equal(decoded, message) : error.status != NETFOLD_ERR_SYSTEM)
                fail_msg("'%s', allocation %u: %s", nf_message_name(message), victim,
                         decoded ? "it has changed" : error.message);
            nf_message_free(decoded);
        }
        nf_message_free(message);
    }
    assert_true(failures > NF_MESSAGE_TYPES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_of_message_survives_a_round_trip),
        cmocka_unit_test(a_difference_in_any_field_makes_messages_unequal),
        cmocka_unit_test(zeros_do_not_travel_and_unknown_keys_are_ignored),
        cmocka_unit_test(a_malformed_message_is_refused_with_the_field_at_fault),
        cmocka_unit_test(a_failed_allocation_never_changes_a_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
