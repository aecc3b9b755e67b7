/* Tables as spreadsheets save them: cells between commas, semicolons, tabs or bars, and quotes as
 * in RFC 4180. Space around a cell does not count, nor does a row without any text. */
#ifndef NF_UTIL_CSV_H
#define NF_UTIL_CSV_H

#include "base/reader.h"
#include "util/arena.h"

/* As a separator, it stands for any run of spaces and tabs, as in awk. Quotes are then text. */
#define NF_CSV_BLANKS '\r'

/* The caller sets the reader, the separator if it is known, and the options that follow it. */
struct nf_csv {
    struct nf_reader *reader;
    char separator;
    bool may_be_log;  /* If no separator cuts most rows, blanks do. */
    bool may_be_list; /* But only if the rows look like a log's. Otherwise each is one cell. */
    bool is_literal;  /* Quotes are text. */
    uint32_t wanted;  /* Between blanks, only this many cells of a row are found. 0 means all. */

    struct nf_arena arena; /* The caller frees it. */
    NF_LIST(struct nf_chars) cells;
    uint64_t line;   /* The line on which the row starts. */
    uint32_t filled; /* The number of the row's cells, up to the last that has text. */
    uint32_t width;  /* The number of cells that a row must have. */
    uint32_t widest; /* The most cells in one of the first rows. */
    uint32_t usual_filled;
    bool is_uneven;   /* nf_csv_next() has met a row of another width. */
    bool has_quoted;  /* A cell has been in quotes. */
    bool is_doubtful; /* It is read as a list, although blanks would cut some of its rows. */
    char *text;
};

/* Looks at the current row. If that is not the header, it says why in the error. */
typedef bool nf_header_fn(void *context, struct nf_error *error);

/* Detects the table's shape from its first rows, without consuming them. */
bool nf_csv_start(struct nf_csv *csv, struct nf_error *error);

/* Reads up to the header, past any titles. An empty file ends here. */
enum nf_read nf_csv_header(struct nf_csv *csv, nf_header_fn *is_header, void *context,
                           struct nf_error *error);

/* The next row, which must have the table's width. */
enum nf_read nf_csv_next(struct nf_csv *csv, struct nf_error *error);

/* The next row, of any width. */
enum nf_read nf_csv_any_row(struct nf_csv *csv, struct nf_error *error);

/* Returns the decimal mark that a column's numbers show in the next rows, without consuming them.
 * If they show none, it is the point between commas or blanks, and otherwise 0. */
char nf_csv_decimal(const struct nf_csv *csv, uint32_t column);

/* Finds the column, counted from 0, in which this row has the name: exactly, or else in another
 * letter case or with other spaces and punctuation. Returns how many columns match. */
uint32_t nf_csv_find(const struct nf_csv *csv, const char *name, uint32_t *column);

/* Sets an error that lists this row's cells. */
void nf_csv_lacks(const struct nf_csv *csv, const char *name, struct nf_error *error);

#endif
