#include "tools/apps/items.h"

#include "base/log.h"
#include "base/units.h"
#include "tools/apps/json_line.h"
#include "util/numeral.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define DIGITS_THAT_FIT 18
#define SPLIT_HINT "--separator blanks splits lines as awk does"

enum {
    KEY,
    VALUE
};

/* ---- Keys and values ---- */

static bool read_digits(struct nf_chars text, int64_t *value)
{
    if (text.size > DIGITS_THAT_FIT)
        return false;
    *value = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.bytes[i] < '0' || text.bytes[i] > '9')
            return false;
        *value = *value * 10 + (text.bytes[i] - '0');
    }
    return true;
}

static bool read_value(const struct nf_items *items, struct nf_chars text, int64_t *value)
{
    struct nf_error *error = &items->tool->error;
    const char *what = items->source->sum;
    struct nf_numeral plain;

    if (read_digits(text, value))
        return true;
    if (!nf_numeral_read(what, text.bytes, (struct nf_numeral_style){items->decimal}, &plain,
                         error))
        return nf_tool_fail(items->tool, "%s%s", error->message,
                            items->decimal ? "" : ", or give --decimal");
    return nf_parse_whole(what, plain.text, value, error) ||
           nf_tool_fail(items->tool, "%s: '%.64s' is not a whole number from 0 to 2^63 - 1", what,
                        text.bytes);
}

/* The item's key is empty if it is to be left out. A log has "-" for a number that is absent. */
static enum nf_read make_item(const struct nf_items *items, const struct nf_chars texts[2],
                              uint64_t line, netfold_pair *item)
{
    struct nf_error *error = &items->tool->error;

    *item = (netfold_pair){texts[KEY].bytes, texts[KEY].size, {1}};
    if (!items->source->sum)
        return NF_READ_ONE;
    if (texts[VALUE].size == 0 || strcmp(texts[VALUE].bytes, "-") == 0)
        item->size = 0;
    if (item->size == 0 || read_value(items, texts[VALUE], &item->value.integer))
        return NF_READ_ONE;
    (void)nf_fail_at(error, items->reader.path, line, "%s %s",
                     items->format == NF_ITEMS_JSON ? "key" : "column", error->message);
    return NF_READ_FAILED;
}

/* ---- Lines and words ---- */

static enum nf_read next_text(struct nf_items *items, struct nf_chars *text)
{
    enum nf_read read = NF_READ_ONE;

    do
        read = (items->source->words ? nf_reader_word : nf_reader_line)(&items->reader, text,
                                                                        &items->tool->error);
    while (read == NF_READ_ONE &&
           (text->size == 0 || ((*text->bytes == ' ' || *text->bytes == '\t') &&
                                strspn(text->bytes, " \t") == text->size)));
    return read;
}

static enum nf_read next_line_or_word(struct nf_items *items, netfold_pair *item)
{
    struct nf_chars text = {0};
    enum nf_read read = next_text(items, &text);

    *item = (netfold_pair){text.bytes, text.size, {1}};
    return read;
}

/* The bytes that are waiting, as a string, from the first that is not white space. */
static const char *first_text(const struct nf_reader *reader)
{
    *reader->end = '\0';
    return reader->at + strspn(reader->at, " \t\r\n");
}

/* ---- Tables ---- */

/* Returns 0 for a name. */
static uint32_t number_of(const char *column)
{
    struct nf_error ignored;
    uint64_t number = 0;

    return nf_parse_count("", column, 1, NF_ITEM_SIZE_MAX, &number, &ignored) ? (uint32_t)number
                                                                              : 0;
}

/* A number beyond the table may still be a name. */
static bool find_by_number(const struct nf_items *items, const char *wanted, uint32_t *column)
{
    const struct nf_csv *csv = &items->csv;

    *column = number_of(wanted) - 1;
    return *column < (csv->separator == NF_CSV_BLANKS ? NF_ITEM_SIZE_MAX
                      : items->source->separator      ? csv->widest
                                                      : csv->width);
}

static bool find_columns(void *context, struct nf_error *error)
{
    struct nf_items *items = context;
    const char *wanted[] = {items->source->column, items->source->sum};

    if (items->csv.separator == NF_CSV_BLANKS && strcmp(items->csv.cells.at[0].bytes, "#") == 0)
        return nf_fail_at(error, items->reader.path, items->csv.line,
                          "'#' may be a column's name or not, so give the columns by number");
    for (size_t i = 0; i < NF_LENGTH(wanted); i++) {
        if (!wanted[i] || find_by_number(items, wanted[i], &items->columns[i]) ||
            nf_csv_find(&items->csv, wanted[i], &items->columns[i]) == 1)
            continue;
        nf_csv_lacks(&items->csv, wanted[i], error);
        if (number_of(wanted[i]) > 0)
            nf_error_set(error, NETFOLD_ERR_INVALID, "%.300s; " SPLIT_HINT, error->message);
        return false;
    }
    return true;
}

static bool is_numbered(const struct nf_item_source *source)
{
    return number_of(source->column) > 0 && (!source->sum || number_of(source->sum) > 0);
}

static bool is_first_doubt(struct nf_items *items)
{
    bool is_first = !items->has_warned;

    items->has_warned = true;
    return is_first;
}

/* A table of one column has no separator either. Its name or its header may tell it from a log. */
static bool may_be_log(const struct nf_items *items)
{
    const struct nf_item_source *source = items->source;
    const char *name = basename(items->reader.path);
    const char *text = first_text(&items->reader);

    return is_numbered(source) && !strcasestr(name, ".csv") && !strcasestr(name, ".tsv") &&
           (!source->header || strcspn(text, " \t") < strcspn(text, "\r\n"));
}

static bool pass_header(struct nf_items *items)
{
    const struct nf_item_source *source = items->source;
    struct nf_error *error = &items->tool->error;
    bool numbered = find_by_number(items, source->column, &items->columns[KEY]) &&
                    (!source->sum || find_by_number(items, source->sum, &items->columns[VALUE]));

    items->is_ragged = items->csv.separator == NF_CSV_BLANKS || (numbered && source->separator);
    if (numbered)
        return !source->header || nf_csv_any_row(&items->csv, error) != NF_READ_FAILED;
    return nf_csv_header(&items->csv, find_columns, items, error) != NF_READ_FAILED;
}

static bool open_table(struct nf_items *items)
{
    const struct nf_item_source *source = items->source;

    items->format = NF_ITEMS_TABLE;
    items->columns[VALUE] = 0;
    items->csv = (struct nf_csv){&items->reader, source->separator, may_be_log(items),
                                 .may_be_list = number_of(source->column) == 1 &&
                                                (!source->sum || number_of(source->sum) == 1)};
    if (!nf_csv_start(&items->csv, &items->tool->error) || !pass_header(items))
        return false;
    if (items->csv.is_doubtful && is_first_doubt(items))
        nf_log("warning: %s is read as one column, of whole lines; " SPLIT_HINT,
               items->reader.path);
    items->csv.wanted = (uint32_t)nf_max(items->columns[KEY], items->columns[VALUE]) + 1;
    items->decimal = source->decimal;
    if (source->sum && !source->decimal)
        items->decimal = nf_csv_decimal(&items->csv, items->columns[VALUE]);
    return true;
}

static struct nf_chars cell_of(const struct nf_csv *csv, uint32_t column)
{
    return column < csv->cells.count ? csv->cells.at[column] : (struct nf_chars){0};
}

/* A cell that holds the separator moves the cells after it, and a file may be cut short. */
static enum nf_read take_row(struct nf_items *items, netfold_pair *item)
{
    const struct nf_csv *csv = &items->csv;
    const struct nf_chars cells[] = {cell_of(csv, items->columns[KEY]),
                                     cell_of(csv, items->columns[VALUE])};
    bool has_width = csv->separator != NF_CSV_BLANKS || items->format == NF_ITEMS_FIELDS;

    if (has_width && (csv->cells.count < csv->width || csv->filled > csv->width) &&
        is_first_doubt(items))
        nf_log("warning: %s, line %" PRIu64 ": it has %u cells, and the table %u; such rows count "
               "as in awk",
               items->reader.path, csv->line, csv->cells.count, csv->width);
    return make_item(items, cells, csv->line, item);
}

static enum nf_read next_row(struct nf_items *items, netfold_pair *item)
{
    struct nf_csv *csv = &items->csv;
    struct nf_error *error = &items->tool->error;
    enum nf_read read = (items->is_ragged ? nf_csv_any_row : nf_csv_next)(csv, error);

    if (read == NF_READ_FAILED && csv->may_be_log && !items->is_ragged && csv->is_uneven)
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "%.250s; --separator CHAR takes ragged rows, and " SPLIT_HINT, error->message);
    return read == NF_READ_ONE ? take_row(items, item) : read;
}

/* ---- Logs that name their fields: Zeek's, and the W3C's format, as of IIS and CloudFront ---- */

/* Returns 0 for any other file. With a separator and numbers, every line counts, as in awk. */
static char separator_of_fields(const struct nf_items *items)
{
    static const struct {
        const char *opening;
        char separator;
    } logs[] = {
        {"#separator \\x09", '\t'},
        {"#Software: Microsoft", NF_CSV_BLANKS},
        {"#Version: 1.0", NF_CSV_BLANKS},
    };

    if (items->source->separator && is_numbered(items->source))
        return 0;
    for (size_t i = 0; i < NF_LENGTH(logs); i++) {
        if (nf_reader_starts_with(&items->reader, logs[i].opening) &&
            (strstr(first_text(&items->reader), "#fields\t") ||
             strstr(first_text(&items->reader), "#Fields: ")))
            return logs[i].separator;
    }
    return 0;
}

static bool open_fields(struct nf_items *items, char separator)
{
    items->format = NF_ITEMS_FIELDS;
    items->csv = (struct nf_csv){&items->reader, separator, .is_literal = true};
    items->columns[VALUE] = 0;
    items->decimal = (char)(items->source->decimal ? items->source->decimal : '.');
    return true;
}

/* The fields may change within a file, where a server restarts or logs have been joined. */
static bool read_directive(struct nf_items *items)
{
    struct nf_csv *csv = &items->csv;
    const char *name = csv->cells.at[0].bytes;

    if (strcmp(name, "#fields") != 0 && strcmp(name, "#Fields:") != 0)
        return true;
    csv->width = csv->widest = --csv->cells.count;
    memmove(csv->cells.at, csv->cells.at + 1, csv->width * sizeof *csv->cells.at);
    return find_columns(items, &items->tool->error);
}

static enum nf_read next_record(struct nf_items *items, netfold_pair *item)
{
    struct nf_csv *csv = &items->csv;
    enum nf_read read = NF_READ_ONE;

    while ((read = nf_csv_any_row(csv, &items->tool->error)) == NF_READ_ONE &&
           *csv->cells.at[0].bytes == '#') {
        if (!read_directive(items))
            return NF_READ_FAILED;
    }
    if (read != NF_READ_ONE)
        return read;
    if (csv->width > 0)
        return take_row(items, item);
    (void)nf_fail_at(&items->tool->error, items->reader.path, csv->line,
                     "no line before it names the fields");
    return NF_READ_FAILED;
}

/* ---- JSON Lines ---- */

static bool starts_as_object(const struct nf_reader *reader)
{
    const char *text = first_text(reader);

    if (*text != '{')
        return false;
    text += 1 + strspn(text + 1, " \t\r\n");
    return *text == '"' || *text == '}';
}

static bool open_json(struct nf_items *items)
{
    items->format = NF_ITEMS_JSON;
    items->decimal = (char)(items->source->decimal ? items->source->decimal : '.');
    for (size_t i = 0; i < NF_LENGTH(items->found) && !items->found[VALUE].bytes; i++)
        items->found[i].bytes = NF_NEW(&items->tool->arena, char, NF_ITEM_SIZE_MAX + 1);
    return true;
}

static enum nf_read next_object(struct nf_items *items, netfold_pair *item)
{
    const struct nf_item_source *source = items->source;
    struct nf_error *error = &items->tool->error;
    struct nf_chars line = {0};
    enum nf_read read = next_text(items, &line);

    if (read != NF_READ_ONE)
        return read;
    if (nf_json_line_find(line, source->key ? source->key : source->column, &items->found[KEY],
                          error) &&
        (!source->sum || nf_json_line_find(line, source->sum, &items->found[VALUE], error)))
        return make_item(items, items->found, items->reader.line, item);
    nf_error_locate(error, items->reader.path, (int64_t)items->reader.line);
    return NF_READ_FAILED;
}

/* ---- Captures ---- */

static bool open_capture(struct nf_items *items)
{
    const struct nf_item_source *source = items->source;
    unsigned key = NF_BY_SOURCE;

    if (source->words || source->column || (source->sum && strcasecmp(source->sum, "bytes") != 0))
        return nf_tool_fail(items->tool, "%s holds packets, which take only --key and --sum bytes",
                            items->reader.path);
    if (source->key && !nf_parse_choice("--key", source->key, nf_packet_key_name,
                                        NF_PACKET_KEY_COUNT, &key, &items->tool->error))
        return false;
    items->format = NF_ITEMS_CAPTURE;
    items->packet_key = (enum nf_packet_key)key;
    items->has_packets = true;
    return nf_capture_open(&items->capture, &items->reader, &items->tool->error);
}

static enum nf_read next_packet(struct nf_items *items, netfold_pair *item)
{
    enum nf_read read =
        nf_capture_next(&items->capture, items->packet_key, item, &items->tool->error);

    if (!items->source->sum)
        item->value.integer = 1;
    return read;
}

/* ---- Files ---- */

static bool open_file(struct nf_items *items, const char *pattern)
{
    struct nf_tool *tool = items->tool;
    const struct nf_item_source *source = items->source;
    struct nf_reader *reader = &items->reader;
    const char *path = strcmp(pattern, "-") == 0 ? NULL : nf_tool_path(tool, pattern);

    if (!nf_unpacker_open(&items->unpacker, reader, path, NF_ITEM_SIZE_MAX, &tool->error))
        return false;
    if (nf_capture_is(reader))
        return open_capture(items);
    bool by_name =
        source->key || (source->column && !number_of(source->column) && !source->separator);
    bool is_blank = first_text(reader) == reader->end;
    if ((by_name && starts_as_object(reader)) || (source->key && is_blank))
        return open_json(items);
    if (source->key)
        return nf_tool_fail(
            tool,
            "%s is no pcap file and has no JSON object on its first line, so it takes no --key; %s",
            reader->path,
            *first_text(reader) == '[' ? "jq -c '.[]' turns an array into lines"
                                       : "a table takes --column");
    if (source->column) {
        char separator = separator_of_fields(items);

        return separator ? open_fields(items, separator) : open_table(items);
    }
    items->format = NF_ITEMS_TEXT;
    return !source->sum || reader->at == reader->end ||
           nf_tool_fail(tool, "%s is no pcap file, so --sum needs --column or --key", reader->path);
}

/* The bytes of the current file that have been read, as it lies on the disk. */
static uint64_t position(const struct nf_items *items)
{
    return items->unpacker.packed.file ? items->unpacker.packed.done : items->reader.done;
}

static void close_file(struct nf_items *items)
{
    items->done += position(items);
    items->shown = 0;
    items->format = NF_ITEMS_CLOSED;
    nf_capture_close(&items->capture);
    nf_arena_free(&items->csv.arena);
    nf_reader_close(&items->reader);
    nf_unpacker_close(&items->unpacker);
}

/* A missing file should show before the others have been read. */
static bool survey(struct nf_items *items)
{
    bool known = true;

    for (char *const *pattern = items->source->paths; *pattern; pattern++) {
        const char *path = nf_tool_path(items->tool, *pattern);
        struct stat status = {0};

        if (strcmp(path, "-") != 0 && stat(path, &status) != 0)
            return nf_file_fail(&(struct nf_file){path}, "read", &items->tool->error);
        known &= S_ISREG(status.st_mode);
        items->size += (uint64_t)status.st_size;
    }
    items->size = known ? items->size : 0;
    items->meter = nf_tool_meter(items->tool, items->tool->size > 1 ? "input of rank 0" : "input");
    return true;
}

/* ---- Items ---- */

static enum nf_read next_in_file(struct nf_items *items, netfold_pair *item)
{
    if (items->reader.done != items->shown) {
        items->shown = items->reader.done;
        nf_meter_count(&items->meter, items->done + position(items), items->size);
    }
    switch (items->format) {
    case NF_ITEMS_TEXT:
        return next_line_or_word(items, item);
    case NF_ITEMS_TABLE:
        return next_row(items, item);
    case NF_ITEMS_FIELDS:
        return next_record(items, item);
    case NF_ITEMS_JSON:
        return next_object(items, item);
    case NF_ITEMS_CAPTURE:
        return next_packet(items, item);
    default:
        return NF_READ_END;
    }
}

static bool add_up(struct nf_items *items, const netfold_pair *item)
{
    uint64_t sum = 0;

    items->total += (uint64_t)item->value.integer;
    return (!__builtin_mul_overflow(items->total, (uint64_t)items->tool->size, &sum) &&
            sum <= INT64_MAX) ||
           nf_tool_fail(items->tool, "%s: a rank's values may add up to 2^63 divided by the ranks",
                        items->reader.path);
}

enum nf_read nf_items_next(struct nf_items *items, netfold_pair *item)
{
    for (;;) {
        enum nf_read read = next_in_file(items, item);

        if (read == NF_READ_FAILED)
            return read;
        if (read == NF_READ_ONE && item->size > 0)
            return add_up(items, item) ? read : NF_READ_FAILED;
        items->keyless += read == NF_READ_ONE;
        if (read == NF_READ_ONE)
            continue;
        close_file(items);
        if (!items->source->paths[items->opened]) {
            nf_meter_show(&items->meter, 1);
            return NF_READ_END;
        }
        if ((items->opened == 0 && !survey(items)) ||
            !open_file(items, items->source->paths[items->opened++]))
            return NF_READ_FAILED;
    }
}

bool nf_items_open_output(struct nf_items *items, const char *pattern, struct nf_output *output)
{
    struct nf_tool *tool = items->tool;
    const char *path = nf_tool_path(tool, pattern);

    for (char *const *input = items->source->paths; *input; input++) {
        if (nf_same_file(path, nf_tool_path(tool, *input)))
            return nf_tool_fail(tool, "%s is an input, and cannot be the output too", path);
    }
    return tool->rank != 0 || nf_output_open(output, path, 0, &tool->error);
}

void nf_items_close(struct nf_items *items)
{
    close_file(items);
}
