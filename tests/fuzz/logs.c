/* What count and sketch read of logs: JSON Lines, compressed files, and columns of numbers. */
#include "fuzz.h"

#include "tools/apps/items.h"
#include "tools/apps/json_line.h"

#include <jansson.h>

/* It must take every object that Jansson takes, and find the same string in it. */
static void read_json_line(struct input input)
{
    struct nf_arena arena = {0};
    struct nf_chars line = {NF_NEW(&arena, char, input.size + 1), input.size};
    struct nf_chars value = {NF_NEW(&arena, char, input.size + 1)};
    struct nf_error error;

    for (size_t i = 0; i < input.size; i++)
        line.bytes[i] =
            (char)(input.bytes[i] == '\n' || input.bytes[i] == '\r' ? ' ' : input.bytes[i]);
    passed(nf_json_line_find(line, "a.b[1]", &value, &error), &error);
    bool ok = passed(nf_json_line_find(line, "a", &value, &error), &error);
    json_t *object = memchr(line.bytes, 0, line.size)
                         ? NULL
                         : json_loadb(line.bytes, line.size, JSON_ALLOW_NUL, NULL);
    const json_t *text = json_object_get(object, "a");

    if (json_is_object(object) && !ok && !strstr(error.message, "nests"))
        abort();
    if (ok && json_is_string(text) &&
        (json_string_length(text) != value.size ||
         memcmp(json_string_value(text), value.bytes, value.size) != 0))
        abort();
    json_decref(object);
    nf_arena_free(&arena);
}

/* The first byte picks the flags. */
static void read_log(struct input input)
{
    static const struct nf_item_source sources[] = {
        {.key = "a.b", .sum = "n"},
        {.column = "1", .sum = "3"},
        {.column = "2", .header = true},
        {.column = "a", .sum = "n", .separator = NF_CSV_BLANKS},
        {.column = "1", .sum = "2", .separator = ';'},
    };
    struct nf_item_source source = sources[take_byte(&input) % NF_LENGTH(sources)];
    char *paths[] = {(char *)as_file("log", input), NULL};
    struct nf_tool tool = {.size = 1};
    struct nf_items items = {&tool, &source};
    enum nf_read outcome = NF_READ_ONE;

    source.paths = paths;
    for (netfold_pair item; outcome == NF_READ_ONE;)
        outcome = nf_items_next(&items, &item);
    passed(outcome == NF_READ_END, &tool.error);
    nf_items_close(&items);
    nf_arena_free(&tool.arena);
}

const struct target log_targets[] = {{"json_line", read_json_line}, {"log", read_log}, {0}};
