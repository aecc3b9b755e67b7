#include "test.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"

#include <stdio.h>

#define JAPANESE "\xe6\x97\xa5\xe6\x9c\xac\xe8\xaa\x9e" /* Three characters. */

TEST(only_what_is_not_text_is_replaced)
{
    static const struct {
        const char *given;
        const char *repaired; /* NULL if it stays as it is. */
        const char *printable;
    } cases[] = {
        {"", NULL, ""},
        {JAPANESE " \xc3\xa9 \xf4\x8f\xbf\xbf", NULL, JAPANESE " \xc3\xa9 \xf4\x8f\xbf\xbf"},
        {"\x1b[2J\n\x7f", NULL, "?[2J??"},
        {"\xc2\x9bK\xc2\xa0", NULL, "?K\xc2\xa0"},                 /* The C1 form of ESC [ */
        {"x\xe2\x80\xaey\xe2\x80\xac\xe2\x80\xa8", NULL, "x?y??"}, /* An override, a line's end */
        {"caf\xe9 " JAPANESE, "caf? " JAPANESE, "caf? " JAPANESE}, /* Latin-1 */
        {"\xc0\x80 \xe0\x80\x9b \x9b", "? ? ?", "? ? ?"},          /* Overlong forms, a stray */
        {"\xed\xa0\x80 \xf4\x90\x80\x80 \xff", "? ? ?", "? ? ?"},  /* No such characters */
        {"a\x80 \xc3\xa9\xa9", "a? \xc3\xa9?", "a? \xc3\xa9?"},    /* A stray after a whole one */
        {"'" JAPANESE "\xe6\x97'", "'" JAPANESE "'", "'" JAPANESE "'"}, /* A cut */
    };

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        char text[64];

        snprintf(text, sizeof text, "%s", cases[i].given);
        nf_utf8_repair(text);
        assert_string_equal(text, cases[i].repaired ? cases[i].repaired : cases[i].given);
        snprintf(text, sizeof text, "%s", cases[i].given);
        nf_utf8_make_printable(text);
        assert_string_equal(text, cases[i].printable);
    }
}

TEST(reading_stops_at_the_given_size)
{
    assert_int_equal(nf_utf8_read(JAPANESE, 3).code, 0x65e5);
    assert_int_equal(nf_utf8_read(JAPANESE, 2).size, 2);
    assert_false(nf_utf8_read(JAPANESE, 2).is_valid);
}

TEST(a_copy_is_cut_between_characters)
{
    char text[16];

    for (size_t size = 4; size <= sizeof JAPANESE; size++) {
        char expected[16] = JAPANESE;

        if (size < sizeof JAPANESE)
            memcpy(expected + (size - 4) / 3 * 3, "...", 4);
        nf_utf8_copy(text, size, JAPANESE);
        assert_string_equal(text, expected);
    }
}

TEST(an_error_that_is_cut_stays_text)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_INVALID, "%s", "");
    for (int i = 0; i < 50; i++)
        nf_error_set(&error, NETFOLD_ERR_INVALID, "x" JAPANESE "%s", error.message + (i > 0));
    assert_int_equal(strlen(error.message), 1 + (sizeof error.message - 2) / 3 * 3);
    assert_null(strchr(error.message, '?'));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_not_text_is_replaced),
        cmocka_unit_test(reading_stops_at_the_given_size),
        cmocka_unit_test(a_copy_is_cut_between_characters),
        cmocka_unit_test(an_error_that_is_cut_stays_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
