#include "base/reader.h"

#include "base/numbers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK (128 * NF_KIB)
#define GROWN_CHUNK (2 * CHUNK) /* The most that a chunk takes as UTF-8. */
#define WINDOW 512

enum stop {
    WORD_END = 1,
    LINE_END = 2
};

static const uint8_t stops[256] = {
    [' '] = WORD_END,
    ['\t'] = WORD_END,
    ['\v'] = WORD_END,
    ['\f'] = WORD_END,
    ['\n'] = WORD_END | LINE_END,
    ['\r'] = WORD_END | LINE_END,
};

static bool decode(struct nf_reader *reader, struct nf_error *error)
{
    char *wide = reader->wide;
    size_t room = GROWN_CHUNK;
    bool whole = iconv(reader->decoder, &wide, &reader->wide_size, &reader->end, &room) != SIZE_MAX;
    bool goes_on = !whole && errno == EINVAL && !reader->ended;

    memmove(reader->wide, wide, reader->wide_size);
    return whole || goes_on ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s starts as UTF-16, but byte %" PRIu64 " is not",
                   reader->path, reader->done - reader->wide_size);
}

/* The buffer grows with need: the limit may be more than a process is allowed to reserve. */
static bool make_room(struct nf_reader *reader, struct nf_error *error)
{
    size_t waiting = (size_t)(reader->end - reader->at);

    if (reader->at != reader->buffer) {
        reader->at = memmove(reader->buffer, reader->at, waiting);
        reader->end = reader->at + waiting;
    }
    if (waiting + GROWN_CHUNK < reader->capacity)
        return true;
    size_t capacity = waiting + waiting / 2 + GROWN_CHUNK + 1;
    char *buffer = realloc(reader->buffer, capacity);
    if (!buffer)
        return nf_fail_memory(error);
    reader->at = reader->buffer = buffer;
    reader->end = buffer + waiting;
    reader->capacity = capacity;
    return true;
}

static bool fetch(struct nf_reader *reader, char *bytes, size_t *size, struct nf_error *error)
{
    if (reader->source)
        return reader->source(reader->context, bytes, size, error);
    *size = fread(bytes, 1, *size, reader->file);
    return !ferror(reader->file) || nf_fail(error, NETFOLD_ERR_INVALID, "cannot read %s: %s",
                                            reader->path, nf_errno_text(errno));
}

bool nf_reader_more(struct nf_reader *reader, struct nf_error *error)
{
    if (!make_room(reader, error))
        return false;
    size_t wanted = CHUNK - reader->wide_size;
    size_t size = wanted;
    if (!fetch(reader, reader->wide ? reader->wide + reader->wide_size : reader->end, &size, error))
        return false;
    reader->done += size;
    reader->ended = size < wanted;
    if (!reader->wide) {
        reader->end += size;
        return true;
    }
    reader->wide_size += size;
    return decode(reader, error);
}

bool nf_reader_refill(struct nf_reader *reader, struct nf_error *error)
{
    return reader->at < reader->end || reader->ended || nf_reader_more(reader, error);
}

bool nf_reader_starts_with(const struct nf_reader *reader, const char *mark)
{
    return (size_t)(reader->end - reader->at) >= strlen(mark) &&
           memcmp(reader->at, mark, strlen(mark)) == 0;
}

static bool turn_to_utf16(struct nf_reader *reader, struct nf_error *error)
{
    reader->decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)reader->decoder == -1)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "%s is UTF-16, which this system cannot convert",
                       reader->path);
    reader->wide = malloc(CHUNK);
    if (!reader->wide) {
        iconv_close(reader->decoder);
        return nf_fail_memory(error);
    }
    reader->wide_size = (size_t)(reader->end - reader->at);
    memcpy(reader->wide, reader->at, reader->wide_size);
    reader->end = reader->at;
    return decode(reader, error);
}

static bool start(struct nf_reader *reader, struct nf_error *error)
{
    reader->last_stop = '\n';
    if (!nf_reader_more(reader, error))
        return false;
    if (nf_reader_starts_with(reader, "\xff\xfe") || nf_reader_starts_with(reader, "\xfe\xff"))
        return turn_to_utf16(reader, error);
    reader->at += nf_reader_starts_with(reader, "\xef\xbb\xbf") ? 3 : 0;
    return true;
}

bool nf_reader_open(struct nf_reader *reader, const char *path, size_t limit,
                    struct nf_error *error)
{
    *reader = (struct nf_reader){path ? path : "standard input", path ? fopen(path, "rbe") : stdin,
                                 limit};
    if (!reader->file)
        return nf_fail(error, NETFOLD_ERR_INVALID, "cannot read %s: %s", path,
                       nf_errno_text(errno));
    return start(reader, error);
}

bool nf_reader_open_source(struct nf_reader *reader, const char *name, nf_source_fn *source,
                           void *context, size_t limit, struct nf_error *error)
{
    *reader = (struct nf_reader){name, .limit = limit, .source = source, .context = context};
    return start(reader, error);
}

void nf_reader_close(struct nf_reader *reader)
{
    if (reader->file && reader->file != stdin)
        fclose(reader->file);
    if (reader->wide)
        iconv_close(reader->decoder);
    free(reader->wide);
    free(reader->buffer);
    *reader = (struct nf_reader){0};
}

/* memchr() is many times as fast as a loop. It gets a window, so that a file whose lines end in CR
 * is not searched to the buffer's end for each line's LF. */
static const char *find_line_end(const char *at, const char *end)
{
    for (; at < end; at += nf_min(WINDOW, (size_t)(end - at))) {
        size_t size = nf_min(WINDOW, (size_t)(end - at));
        const char *feed = memchr(at, '\n', size);
        const char *carriage = memchr(at, '\r', feed ? (size_t)(feed - at) : size);

        if (carriage || feed)
            return carriage ? carriage : feed;
    }
    return end;
}

/* A line feed follows the bytes. */
static const char *find_word_end(const char *at)
{
    while (!stops[(uint8_t)*at])
        at++;
    return at;
}

/* Finds the size of the next piece, which a stop or the file's end follows. */
static bool find_stop(struct nf_reader *reader, enum stop stop, size_t *size,
                      struct nf_error *error)
{
    for (size_t seen = 0;;) {
        const char *at = reader->at + seen;

        *reader->end = '\n';
        at = stop == LINE_END ? find_line_end(at, reader->end) : find_word_end(at);
        *size = seen = (size_t)(at - reader->at);
        if (seen > reader->limit)
            return nf_fail_at(error, reader->path, reader->line, "a %s is over %zu bytes long",
                              stop == LINE_END ? "line" : "word", reader->limit);
        if (at < reader->end || reader->ended)
            return true;
        if (!nf_reader_more(reader, error))
            return false;
    }
}

static enum nf_read take(struct nf_reader *reader, enum stop stop, struct nf_chars *piece,
                         struct nf_error *error)
{
    reader->line += stops[(uint8_t)reader->last_stop] >= LINE_END;
    for (bool after_return = reader->last_stop == '\r';; after_return = false) {
        if (!find_stop(reader, stop, &piece->size, error))
            return NF_READ_FAILED;
        if (reader->at == reader->end)
            return NF_READ_END;
        if (!after_return || *reader->at != '\n')
            break;
        reader->at++;
    }
    piece->bytes = reader->at;
    reader->last_stop = piece->bytes[piece->size];
    piece->bytes[piece->size] = '\0';
    reader->at += piece->size + (reader->at + piece->size < reader->end);
    return NF_READ_ONE;
}

enum nf_read nf_reader_line(struct nf_reader *reader, struct nf_chars *line, struct nf_error *error)
{
    return take(reader, LINE_END, line, error);
}

enum nf_read nf_reader_word(struct nf_reader *reader, struct nf_chars *word, struct nf_error *error)
{
    return take(reader, WORD_END, word, error);
}
