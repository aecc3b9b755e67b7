#include "util/csv.h"

#include "base/text.h"
#include "util/log_line.h"
#include "util/numeral.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define SEPARATORS "\t;,|" /* The earlier one wins a tie, since a comma may be a decimal mark. */
#define NO_SEPARATOR '\n'
#define HINT "sep=" /* Excel names the separator this way, on a line before the table. */
#define ROWS_SURVEYED 100
#define NUMBERS_SURVEYED 1000

/* ---- A row ---- */

struct cursor {
    struct nf_csv *csv;
    const char *at; /* The read position in the line. */
    const char *end;
    char *out; /* The write position in the row's text. */
};

static size_t space_size(const struct cursor *cursor, const char *at)
{
    if (*at == ' ' || *at == '\t')
        return *at != cursor->csv->separator;
    return at[0] == NF_NO_BREAK_SPACE[0] && at[1] == NF_NO_BREAK_SPACE[1] ? 2 : 0;
}

static void skip_space(struct cursor *cursor)
{
    while (space_size(cursor, cursor->at) > 0)
        cursor->at += space_size(cursor, cursor->at);
}

static bool is_at_cell_end(const struct cursor *cursor)
{
    return cursor->at == cursor->end || *cursor->at == cursor->csv->separator;
}

static void copy_plain(struct cursor *cursor)
{
    char *kept = cursor->out;

    while (!is_at_cell_end(cursor)) {
        size_t space = space_size(cursor, cursor->at);

        for (size_t i = 0; i < nf_max(space, 1); i++)
            *cursor->out++ = *cursor->at++;
        kept = space > 0 ? kept : cursor->out;
    }
    cursor->out = kept;
}

static bool refuse(const struct nf_csv *csv, const char *fault, struct nf_error *error)
{
    return nf_fail_at(error, csv->reader->path, csv->line, "%s", fault);
}

static bool continue_row(struct cursor *cursor, struct nf_error *error)
{
    struct nf_csv *csv = cursor->csv;
    struct nf_chars line;
    enum nf_read read = nf_reader_line(csv->reader, &line, error);

    if (read == NF_READ_FAILED)
        return false;
    if (read == NF_READ_END || (size_t)(cursor->out - csv->text) + line.size >= csv->reader->limit)
        return refuse(csv, "a quote is not closed", error);
    *cursor->out++ = '\n';
    cursor->at = line.bytes;
    cursor->end = line.bytes + line.size;
    return true;
}

static bool copy_quoted(struct cursor *cursor, struct nf_error *error)
{
    for (cursor->at++; cursor->at[0] != '"' || cursor->at[1] == '"';) {
        if (cursor->at < cursor->end) {
            cursor->at += *cursor->at == '"';
            *cursor->out++ = *cursor->at++;
        } else if (!continue_row(cursor, error)) {
            return false;
        }
    }
    cursor->at++;
    skip_space(cursor);
    if (!is_at_cell_end(cursor))
        return refuse(cursor->csv, "text follows a closing quote", error);
    cursor->csv->has_quoted = true;
    return true;
}

static bool split(struct nf_csv *csv, struct nf_chars line, struct nf_error *error)
{
    struct cursor cursor = {csv, line.bytes, line.bytes + line.size, csv->text};

    for (csv->cells.count = 0;; cursor.at++) {
        char *cell = cursor.out;

        skip_space(&cursor);
        if (*cursor.at != '"' || csv->is_literal)
            copy_plain(&cursor);
        else if (!copy_quoted(&cursor, error))
            return false;
        NF_PUSH(&csv->arena, csv->cells, (struct nf_chars){cell, (size_t)(cursor.out - cell)});
        csv->filled = cursor.out > cell ? csv->cells.count : csv->filled;
        *cursor.out++ = '\0';
        if (cursor.at == cursor.end)
            return true;
    }
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t';
}

/* The cells stay in the line. */
static void split_at_blanks(struct nf_csv *csv, struct nf_chars line)
{
    const char *end = line.bytes + line.size;
    uint32_t most = csv->wanted > 0 ? csv->wanted : UINT32_MAX;

    csv->cells.count = 0;
    for (char *at = line.bytes; at < end && csv->cells.count < most; at++) {
        char *cell = at;

        while (at < end && !is_blank(*at))
            at++;
        *at = '\0';
        if (at > cell)
            NF_PUSH(&csv->arena, csv->cells, (struct nf_chars){cell, (size_t)(at - cell)});
    }
    csv->filled = csv->cells.count;
}

enum nf_read nf_csv_any_row(struct nf_csv *csv, struct nf_error *error)
{
    if (!csv->text)
        csv->text = NF_NEW(&csv->arena, char, csv->reader->limit + 1);
    for (csv->filled = 0; csv->filled == 0;) {
        struct nf_chars line;
        enum nf_read read = nf_reader_line(csv->reader, &line, error);

        if (read != NF_READ_ONE)
            return read;
        csv->line = csv->reader->line;
        if (csv->separator == NF_CSV_BLANKS)
            split_at_blanks(csv, line);
        else if (!split(csv, line, error))
            return NF_READ_FAILED;
    }
    return NF_READ_ONE;
}

enum nf_read nf_csv_next(struct nf_csv *csv, struct nf_error *error)
{
    enum nf_read read = nf_csv_any_row(csv, error);

    if (read != NF_READ_ONE || (csv->cells.count >= csv->width && csv->filled <= csv->width))
        return read;
    csv->is_uneven = true;
    (void)nf_fail_at(error, csv->reader->path, csv->line, "it has %u cells, and the table %u%s",
                     csv->cells.count, csv->width,
                     csv->filled > csv->width ? "; quote those that hold the separator" : "");
    return NF_READ_FAILED;
}

/* ---- The table's shape ---- */

struct shape {
    uint32_t width;  /* The most common number of cells. The later one wins a tie. */
    uint32_t rows;   /* How many rows have that width. */
    uint32_t filled; /* The most filled cells among those rows. */
    uint32_t widest;
};

/* Returns the size of the buffered bytes, without a last line that is incomplete. */
static size_t whole_lines(const struct nf_reader *reader)
{
    const char *end = reader->end;

    while (!reader->ended && end > reader->at && end[-1] != '\n' && end[-1] != '\r')
        end--;
    return (size_t)(end - reader->at);
}

/* The rows of a copy of the buffered lines. The table's arena holds it all. */
struct preview {
    struct nf_reader reader;
    struct nf_csv csv;
};

static void start_preview(struct preview *preview, const struct nf_reader *reader, char separator)
{
    size_t size = whole_lines(reader);

    *preview =
        (struct preview){{"", .limit = size + 1, .ended = true}, {&preview->reader, separator}};
    preview->reader.at = nf_arena_copy(&preview->csv.arena, reader->at, size + 1, 1);
    preview->reader.end = preview->reader.at + size;
}

static bool next_in_preview(struct preview *preview)
{
    struct nf_error ignored;

    return nf_csv_any_row(&preview->csv, &ignored) == NF_READ_ONE;
}

static bool is_log_line(const struct nf_csv *row)
{
    return row->cells.count > 1 &&
           nf_log_line_goes_on(row->cells.at[0].bytes, row->separator, row->cells.at[1].bytes);
}

static struct shape survey(const struct nf_csv *csv, char separator)
{
    struct preview preview;
    const struct nf_csv *seen = &preview.csv;
    struct shape rows[ROWS_SURVEYED];
    struct shape usual = {0};
    bool may_be_log = csv->may_be_log && !csv->separator;
    uint32_t widest = 0;

    start_preview(&preview, csv->reader, separator);
    for (struct shape *row = rows; row < rows + ROWS_SURVEYED && next_in_preview(&preview); row++) {
        *row = (struct shape){may_be_log && is_log_line(seen) ? 1 : seen->cells.count, 1,
                              seen->filled};
        for (const struct shape *earlier = rows; earlier < row; earlier++) {
            if (earlier->width == row->width)
                *row = (struct shape){row->width, earlier->rows + 1,
                                      (uint32_t)nf_max(earlier->filled, seen->filled)};
        }
        usual = row->rows >= usual.rows ? *row : usual;
        widest = (uint32_t)nf_max(widest, row->width);
    }
    usual.widest = widest;
    nf_arena_free(&preview.csv.arena);
    return usual;
}

/* For rows that no separator cuts. A cell in quotes shows a table of one column. */
static char choose_list_or_log(struct nf_csv *csv)
{
    struct preview preview;
    uint32_t rows = 0;
    uint32_t of_log = 0;
    bool has_blanks = false;

    start_preview(&preview, csv->reader, NO_SEPARATOR);
    for (; rows < ROWS_SURVEYED && next_in_preview(&preview); rows++) {
        of_log += nf_log_line_is(preview.csv.cells.at[0].bytes);
        has_blanks |= strpbrk(preview.csv.cells.at[0].bytes, " \t") != NULL;
    }
    nf_arena_free(&preview.csv.arena);
    if (preview.csv.has_quoted)
        return NO_SEPARATOR;
    if (!csv->may_be_list || 2 * of_log > rows)
        return NF_CSV_BLANKS;
    csv->is_doubtful = has_blanks;
    return NO_SEPARATOR;
}

static struct shape find_shape(struct nf_csv *csv)
{
    struct nf_reader *reader = csv->reader;
    struct shape best = {1, 0, 1, 1};
    char likeliest = NO_SEPARATOR;
    struct nf_chars line;
    struct nf_error ignored;

    if (nf_reader_starts_with(reader, HINT) &&
        nf_reader_line(reader, &line, &ignored) == NF_READ_ONE && !csv->separator)
        csv->separator = line.bytes[strlen(HINT)];
    if (csv->separator)
        return survey(csv, csv->separator);
    for (const char *separator = SEPARATORS; *separator; separator++) {
        struct shape shape = survey(csv, *separator);

        if (shape.width > 1 && shape.rows > best.rows) {
            best = shape;
            likeliest = *separator;
        }
    }
    if (likeliest == NO_SEPARATOR && csv->may_be_log)
        likeliest = choose_list_or_log(csv);
    csv->separator = likeliest;
    return best;
}

bool nf_csv_start(struct nf_csv *csv, struct nf_error *error)
{
    struct nf_reader *reader = csv->reader;

    /* The survey must see a row of any size. */
    while (!reader->ended && (size_t)(reader->end - reader->at) <= reader->limit) {
        if (!nf_reader_more(reader, error))
            return false;
    }
    struct shape shape = find_shape(csv);
    csv->width = shape.width;
    csv->widest = shape.widest;
    csv->usual_filled = csv->separator == NF_CSV_BLANKS ? 0 : shape.filled;
    return true;
}

/* A title is narrower than the table, or has a blank line after it. */
enum nf_read nf_csv_header(struct nf_csv *csv, nf_header_fn *is_header, void *context,
                           struct nf_error *error)
{
    struct nf_error fault = {0};
    struct nf_error later;

    for (uint64_t row = 0, stop = 0;; row++) {
        enum nf_read read = nf_csv_any_row(csv, error);

        if (read == NF_READ_FAILED || (read == NF_READ_END && fault.status == NETFOLD_OK))
            return read;
        if (read == NF_READ_END || csv->line == stop || row > ROWS_SURVEYED) {
            *error = fault;
            return NF_READ_FAILED;
        }
        if (csv->filled < csv->usual_filled)
            continue;
        if (is_header(context, fault.status == NETFOLD_OK ? &fault : &later)) {
            csv->width = (uint32_t)nf_max(csv->filled, nf_min(csv->cells.count, csv->width));
            return NF_READ_ONE;
        }
        stop = csv->reader->line + 1;
    }
}

char nf_csv_decimal(const struct nf_csv *csv, uint32_t column)
{
    struct preview preview;
    bool point = false;
    bool comma = false;

    start_preview(&preview, csv->reader, csv->separator);
    for (uint32_t row = 0; row < NUMBERS_SURVEYED && next_in_preview(&preview); row++) {
        const char *cell = column < preview.csv.filled ? preview.csv.cells.at[column].bytes : "";

        point |= nf_numeral_decimal(cell) == '.';
        comma |= nf_numeral_decimal(cell) == ',';
    }
    nf_arena_free(&preview.csv.arena);
    if (!point && !comma)
        point = csv->separator == ',' || csv->separator == NF_CSV_BLANKS;
    return (char)(point == comma ? 0 : point ? '.' : ',');
}

/* ---- Names ---- */

static const char *skip_joints(const char *name)
{
    return name + strspn(name, " _-#.()[]\n" NF_NO_BREAK_SPACE);
}

static bool is_alike(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_joints(a);
        b = skip_joints(b);
        if (!*a || strncasecmp(a, b, 1) != 0)
            return *a == *b;
    }
}

uint32_t nf_csv_find(const struct nf_csv *csv, const char *name, uint32_t *column)
{
    uint32_t count = 0;

    for (int exact = 1; count == 0 && exact >= !*skip_joints(name); exact--) {
        for (uint32_t i = 0; i < csv->cells.count; i++) {
            const char *cell = csv->cells.at[i].bytes;

            if (exact ? strcmp(cell, name) == 0 : is_alike(cell, name))
                *column = count++ == 0 ? i : *column;
        }
    }
    return count;
}

void nf_csv_lacks(const struct nf_csv *csv, const char *name, struct nf_error *error)
{
    nf_error_set(error, NETFOLD_ERR_INVALID,
                 "%s does not have one column '%s'; line %" PRIu64 " has", csv->reader->path, name,
                 csv->line);
    for (uint32_t i = 0; i < nf_min(csv->cells.count, sizeof error->message); i++)
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s%s '%.40s'", error->message, i > 0 ? "," : "",
                     csv->cells.at[i].bytes);
}
