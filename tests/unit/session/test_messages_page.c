/* The list at the end of docs/protocol.md comes from the schema. `test_messages_page --update`
 * writes it anew. */
#include "base/text.h"
#include "session/schema.h"
#include "test.h"
#include "util/arena.h"

#include <stdio.h>

#define HEADING "\n### All messages\n"
#define COLUMNS 120

static void print_fields(FILE *item, const struct nf_field *fields);

/* These two go only as deep as the schema's records nest. NOLINTBEGIN(misc-no-recursion) */
static void print_kind(FILE *item, const struct nf_field *field)
{
    static const char *const names[] = {
        [NF_FIELD_U32] = "u32",     [NF_FIELD_U64] = "count", [NF_FIELD_BITS] = "bits",
        [NF_FIELD_FLAG] = "flag",   [NF_FIELD_REAL] = "real", [NF_FIELD_ADDRESS] = "address",
        [NF_FIELD_ERROR] = "error", [NF_FIELD_BLOB] = "blob", [NF_FIELD_NUMBERS] = "u32",
    };

    if (nf_field_is_list(field))
        fprintf(item, "%u*", field->high);
    if (field->fields) {
        fputc('{', item);
        print_fields(item, field->fields());
        fputc('}', item);
    } else if (field->kind == NF_FIELD_U32 && (field->low > 0 || field->high < UINT32_MAX)) {
        fprintf(item, "%u..%u", field->low, field->high);
    } else if (field->kind == NF_FIELD_TEXT) {
        fprintf(item, "text(%zu)", field->size - 1);
    } else if (field->kind == NF_FIELD_BYTES) {
        fprintf(item, "bytes(%zu)", field->size);
    } else {
        fputs(names[field->kind], item);
    }
}

static void print_fields(FILE *item, const struct nf_field *fields)
{
    for (const struct nf_field *field = fields; field->name; field++) {
        fprintf(item, "%s%s:", field > fields ? " " : "", field->name);
        print_kind(item, field);
    }
}
/* NOLINTEND(misc-no-recursion) */

/* Prints an item of a Markdown list, wrapped at its spaces. */
static void print_item(FILE *page, char *text)
{
    int column = fprintf(page, "-");

    for (const char *word; (word = strsep(&text, " "));) {
        if (column + 1 + (int)strlen(word) > COLUMNS)
            column = fprintf(page, "\n ") - 1;
        column += fprintf(page, " %s", word);
    }
    fputc('\n', page);
}

static void print_schema(FILE *page, const struct nf_message_schema *schema)
{
    char *text = NULL;
    size_t size = 0;
    FILE *item = nf_need(open_memstream(&text, &size));

    fprintf(item, "**`%s`** (%s): %s.", schema->name, schema->route, schema->meaning);
    if (schema->fields()->name) {
        fputs(" `", item);
        print_fields(item, schema->fields());
        fputc('`', item);
    }
    fclose(item);
    print_item(page, text);
    free(text);
}

/* Returns the page as it should be, for free(). */
static char *make_page(const char *current)
{
    const char *list = strstr(current, HEADING);
    char *text = NULL;
    size_t size = 0;
    FILE *page = nf_need(open_memstream(&text, &size));

    fwrite(current, 1, list ? (size_t)(list - current) : strlen(current), page);
    fputs(HEADING "\n", page);
    for (unsigned type = 0; type < NF_MESSAGE_TYPES; type++)
        print_schema(page, &nf_message_schemas[type]);
    fclose(page);
    return text;
}

static char *current;
static char *expected;

TEST(the_page_has_the_messages_of_the_schema)
{
    if (strcmp(current, expected) != 0)
        fail_msg("docs/protocol.md is out of date: run this test with --update");
}

static int update_page(void)
{
    FILE *page = fopen(PAGE, "w");

    return !page || (fputs(expected, page) < 0) + (fclose(page) != 0) > 0;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_has_the_messages_of_the_schema)};
    struct nf_error error;

    current = nf_text_load(PAGE, NF_MIB, &error);
    if (!current) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    expected = make_page(current);
    if (argc > 1 && strcmp(argv[1], "--update") == 0)
        return update_page();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
