/* The tables at the end of docs/messages.md come from the schema. `test_messages_page --update`
 * writes them anew. */
#include "base/text.h"
#include "session/schema.h"
#include "test.h"
#include "util/arena.h"

#include <stdio.h>

#define HEADING "\n## Messages\n"

static void print_kind(FILE *page, const struct nf_field *field)
{
    static const char *const names[] = {
        [NF_FIELD_U64] = "count", [NF_FIELD_BITS] = "bits",       [NF_FIELD_FLAG] = "flag",
        [NF_FIELD_REAL] = "real", [NF_FIELD_ADDRESS] = "address", [NF_FIELD_ERROR] = "error",
        [NF_FIELD_BLOB] = "blob", [NF_FIELD_RECORD] = "record",
    };

    if (field->kind == NF_FIELD_U32 && field->high == UINT32_MAX)
        fprintf(page, "%u to 2³²−1", field->low);
    else if (field->kind == NF_FIELD_U32)
        fprintf(page, "%u to %u", field->low, field->high);
    else if (field->kind == NF_FIELD_TEXT)
        fprintf(page, "text of up to %zu bytes", field->size - 1);
    else if (field->kind == NF_FIELD_BYTES)
        fprintf(page, "%zu bytes", field->size);
    else if (nf_field_is_list(field))
        fprintf(page, "up to %u %s", field->high, field->fields ? "records" : "numbers");
    else
        fputs(names[field->kind], page);
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes only as deep as the schema's records nest. */
static void print_record(FILE *page, const char *path, const struct nf_field *fields)
{
    fprintf(page, "| `%s` |", path);
    for (const struct nf_field *field = fields; field->name; field++) {
        fprintf(page, "%s `%s`: ", field > fields ? ";" : "", field->name);
        print_kind(page, field);
    }
    fputs(" |\n", page);
    for (const struct nf_field *field = fields; field->name; field++) {
        char inner[256];

        snprintf(inner, sizeof inner, "%s.%s", path, field->name);
        if (field->fields)
            print_record(page, inner, field->fields());
    }
}

static void print_tables(FILE *page)
{
    const struct nf_message_schema *end = nf_message_schemas + NF_MESSAGE_TYPES;

    fputs(HEADING "\n| Type | Route | Meaning |\n|---|---|---|\n", page);
    for (const struct nf_message_schema *schema = nf_message_schemas; schema < end; schema++)
        fprintf(page, "| `%s` | %s | %s |\n", schema->name, schema->route, schema->meaning);
    fputs("\n## Fields\n\n| Message or record | Fields |\n|---|---|\n", page);
    for (const struct nf_message_schema *schema = nf_message_schemas; schema < end; schema++) {
        if (schema->fields()->name)
            print_record(page, schema->name, schema->fields());
    }
}

/* Returns the page as it should be, for free(). */
static char *make_page(const char *current)
{
    const char *tables = strstr(current, HEADING);
    char *text = NULL;
    size_t size = 0;
    FILE *page = nf_need(open_memstream(&text, &size));

    fwrite(current, 1, tables ? (size_t)(tables - current) : strlen(current), page);
    print_tables(page);
    fclose(page);
    return text;
}

static char *current;
static char *expected;

TEST(the_page_has_the_tables_of_the_schema)
{
    if (strcmp(current, expected) != 0)
        fail_msg("docs/messages.md is out of date: run this test with --update");
}

static int update_page(void)
{
    FILE *page = fopen(PAGE, "w");

    return !page || (fputs(expected, page) < 0) + (fclose(page) != 0) > 0;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_has_the_tables_of_the_schema)};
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
