#include "base/text.h"

#include "base/reader.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool read_whole(struct nf_reader *reader, struct nf_error *error)
{
    while (reader->done <= reader->limit && (size_t)(reader->end - reader->at) <= reader->limit) {
        if (reader->ended)
            return !memchr(reader->at, 0, (size_t)(reader->end - reader->at)) ||
                   nf_fail(error, NETFOLD_ERR_INVALID, "%s is not text", reader->path);
        if (!nf_reader_more(reader, error))
            return false;
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "%s is larger than %zu bytes", reader->path,
                   reader->limit);
}

char *nf_plain_spaces(char *text)
{
    for (char *at = text; (at = strstr(at, NF_NO_BREAK_SPACE));)
        at[0] = at[1] = ' ';
    return text;
}

char *nf_text_read(struct nf_reader *reader, struct nf_error *error)
{
    if (!read_whole(reader, error))
        return NULL;
    char *text = strndup(reader->at, (size_t)(reader->end - reader->at));
    if (!text)
        (void)nf_fail_memory(error);
    return text ? nf_plain_spaces(text) : NULL;
}

char *nf_text_load(const char *path, size_t limit, struct nf_error *error)
{
    struct nf_reader reader;
    char *text = nf_reader_open(&reader, path, limit, error) ? nf_text_read(&reader, error) : NULL;

    nf_reader_close(&reader);
    return text;
}

char *nf_text_line(char **rest)
{
    char *line = *rest;
    char *end = line + strcspn(line, "\r\n");

    *rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    *end = '\0';
    return line;
}

char *nf_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text;
}

char *nf_unquote(char *text)
{
    size_t length = strlen(text);

    if (length < 2 || (text[0] != '"' && text[0] != '\'') || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text + 1;
}
