/* Reads a file of any length as it comes, in bounded memory. It drops a byte-order mark, and turns
 * UTF-16 that has one into UTF-8. */
#ifndef NF_BASE_READER_H
#define NF_BASE_READER_H

#include "base/error.h"

#include <iconv.h>
#include <stdio.h>

enum nf_read {
    NF_READ_ONE,
    NF_READ_END,
    NF_READ_FAILED
};

/* Writes `*size` bytes, or fewer at the end, and sets `*size` to their number. */
typedef bool nf_source_fn(void *context, char *bytes, size_t *size, struct nf_error *error);

struct nf_reader {
    const char *path;
    FILE *file;
    size_t limit; /* The most bytes in one line, word or text. */
    /* The bytes that have been read and not taken. There is room for one more after them. */
    char *at;
    char *end;
    bool ended;     /* The file has no more bytes. */
    uint64_t done;  /* The bytes of the file that have been read. */
    uint64_t line;  /* The line of the last piece, counted from 1. */
    char last_stop; /* The byte that ended the last piece. */

    nf_source_fn *source; /* It takes the place of `file`, or is NULL. */
    void *context;
    char *buffer;
    size_t capacity;
    char *wide; /* NULL, or UTF-16 that is yet to be turned */
    size_t wide_size;
    iconv_t decoder;
};

/* NULL stands for standard input. The first bytes are there on return. Close it even on failure. */
bool nf_reader_open(struct nf_reader *reader, const char *path, size_t limit,
                    struct nf_error *error);
bool nf_reader_open_source(struct nf_reader *reader, const char *name, nf_source_fn *source,
                           void *context, size_t limit, struct nf_error *error);
void nf_reader_close(struct nf_reader *reader);

/* Reads on, which moves the bytes. No more than `limit` bytes may be waiting. */
bool nf_reader_more(struct nf_reader *reader, struct nf_error *error);

/* Reads on if no bytes are waiting. If there are still none, the file has ended. */
bool nf_reader_refill(struct nf_reader *reader, struct nf_error *error);

/* Of the bytes that are waiting. */
bool nf_reader_starts_with(const struct nf_reader *reader, const char *mark);

struct nf_chars {
    char *bytes; /* A NUL follows them. They last until the next call. */
    size_t size;
};

/* A line, which LF, CRLF or CR ends, or what lies between two white spaces. It may be empty. */
enum nf_read nf_reader_line(struct nf_reader *reader, struct nf_chars *line,
                            struct nf_error *error);
enum nf_read nf_reader_word(struct nf_reader *reader, struct nf_chars *word,
                            struct nf_error *error);

#endif
