#include "tools/apps/items.h"

#include "base/units.h"

#include <string.h>
#include <sys/stat.h>

enum {
    KEY,
    VALUE
};

/* ---- Tables ---- */

/* A number beyond the table may still be a name. */
static bool find_by_number(struct nf_items *items, const char *wanted, uint32_t *column)
{
    struct nf_error ignored;
    uint64_t number = 0;
    bool found = nf_parse_count("", wanted, 1, items->csv.width, &number, &ignored);

    *column = (uint32_t)number - 1;
    return found;
}

static bool find_columns(void *context, struct nf_error *error)
{
    struct nf_items *items = context;
    const char *wanted[] = {items->source->column, items->source->sum};

    for (size_t i = 0; i < NF_LENGTH(wanted); i++) {
        if (wanted[i] && !find_by_number(items, wanted[i], &items->columns[i]) &&
            nf_csv_find(&items->csv, wanted[i], &items->columns[i]) != 1) {
            nf_csv_lacks(&items->csv, wanted[i], error);
            return false;
        }
    }
    return true;
}

static bool open_table(struct nf_items *items)
{
    const struct nf_item_source *source = items->source;
    struct nf_error *error = &items->tool->error;

    items->csv = (struct nf_csv){&items->reader, source->separator};
    if (!nf_csv_start(&items->csv, error))
        return false;
    bool numbered = find_by_number(items, source->column, &items->columns[KEY]) &&
                    (!source->sum || find_by_number(items, source->sum, &items->columns[VALUE]));
    if (numbered)
        return !source->header || nf_csv_any_row(&items->csv, error) != NF_READ_FAILED;
    return nf_csv_header(&items->csv, find_columns, items, error) != NF_READ_FAILED;
}

static bool read_value(struct nf_items *items, struct nf_chars cell, int64_t *value)
{
    struct nf_error *error = &items->tool->error;

    return nf_parse_whole(items->source->sum, cell.bytes, value, error) ||
           nf_fail_at(error, items->reader.path, items->csv.line, "column %s", error->message);
}

static enum nf_read next_row(struct nf_items *items, netfold_pair *item)
{
    enum nf_read read = nf_csv_next(&items->csv, &items->tool->error);
    const struct nf_chars *cells = items->csv.cells.at;

    if (read != NF_READ_ONE)
        return read;
    *item = (netfold_pair){cells[items->columns[KEY]].bytes, cells[items->columns[KEY]].size, {1}};
    if (items->source->sum && cells[items->columns[VALUE]].size == 0)
        item->size = 0;
    return !items->source->sum || item->size == 0 ||
                   read_value(items, cells[items->columns[VALUE]], &item->value.integer)
               ? read
               : NF_READ_FAILED;
}

/* ---- Files ---- */

static bool is_compressed(const struct nf_reader *reader)
{
    static const char *const marks[] = {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\3757zXZ", "PK\3\4"};

    for (size_t i = 0; i < NF_LENGTH(marks); i++) {
        if (nf_reader_starts_with(reader, marks[i]))
            return true;
    }
    return nf_reader_starts_with(reader, "BZh") &&
           memmem(reader->at, nf_min(10, (size_t)(reader->end - reader->at)), "1AY&SY", 6);
}

static bool open_capture(struct nf_items *items)
{
    const struct nf_item_source *source = items->source;

    if (source->words || source->column || (source->sum && strcasecmp(source->sum, "bytes") != 0))
        return nf_tool_fail(items->tool, "%s holds packets, which take only --key and --sum bytes",
                            items->reader.path);
    return nf_capture_open(&items->capture, &items->reader, &items->tool->error);
}

static bool open_file(struct nf_items *items, const char *pattern)
{
    struct nf_tool *tool = items->tool;
    const struct nf_item_source *source = items->source;
    struct nf_reader *reader = &items->reader;

    if (!nf_reader_open(reader, strcmp(pattern, "-") == 0 ? NULL : nf_tool_path(tool, pattern),
                        NF_ITEM_SIZE_MAX, &tool->error))
        return false;
    if (nf_capture_is(reader))
        return open_capture(items);
    if (is_compressed(reader))
        return nf_tool_fail(tool, "%s is compressed; unpack it, or pipe it into '-'", reader->path);
    if (reader->at < reader->end && (source->has_packet_key || (source->sum && !source->column)))
        return nf_tool_fail(tool, "%s is no pcap file, so %s", reader->path,
                            source->has_packet_key ? "it takes no --key" : "--sum needs --column");
    return !source->column || open_table(items);
}

static void close_file(struct nf_items *items)
{
    items->done += items->reader.done;
    items->shown = 0;
    nf_capture_close(&items->capture);
    nf_arena_free(&items->csv.arena);
    nf_reader_close(&items->reader);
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

static enum nf_read next_text(struct nf_items *items, netfold_pair *item)
{
    struct nf_chars text = {0};
    enum nf_read read = NF_READ_ONE;

    do
        read = (items->source->words ? nf_reader_word : nf_reader_line)(&items->reader, &text,
                                                                        &items->tool->error);
    while (read == NF_READ_ONE && (text.size == 0 || ((*text.bytes == ' ' || *text.bytes == '\t') &&
                                                      strspn(text.bytes, " \t") == text.size)));
    *item = (netfold_pair){text.bytes, text.size, {1}};
    return read;
}

static enum nf_read next_in_file(struct nf_items *items, netfold_pair *item)
{
    if (!items->reader.file)
        return NF_READ_END;
    if (items->reader.done != items->shown)
        nf_meter_count(&items->meter, items->done + (items->shown = items->reader.done),
                       items->size);
    if (!items->capture.pcap)
        return items->source->column ? next_row(items, item) : next_text(items, item);

    enum nf_read read =
        nf_capture_next(&items->capture, items->source->packet_key, item, &items->tool->error);
    if (!items->source->sum)
        item->value.integer = 1;
    return read;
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
