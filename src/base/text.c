#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE 0xa0

/* Returns the new size. */
static size_t decode(unsigned char *bytes, size_t size)
{
    bool little = size >= 2 && memcmp(bytes, "\xff\xfe", 2) == 0;
    bool big = size >= 2 && memcmp(bytes, "\xfe\xff", 2) == 0;

    if (size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0) {
        memmove(bytes, bytes + 3, size - 3);
        return size - 3;
    }
    if (!little && !big)
        return size;
    for (size_t i = 1; i < size / 2; i++) {
        unsigned unit = bytes[2 * i + big] | (unsigned)bytes[2 * i + little] << 8;

        unit = unit == NO_BREAK_SPACE ? ' ' : unit;
        bytes[i - 1] = unit < 0x80 ? (unsigned char)unit : '?';
    }
    return size / 2 - 1;
}

static bool read_text(FILE *file, const char *path, char *text, size_t limit,
                      struct nf_error *error)
{
    size_t size = fread(text, 1, limit + 1, file);

    if (ferror(file))
        return nf_fail(error, NETFOLD_ERR_INVALID, "cannot read %s: %s", path, strerror(errno));
    if (size > limit)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is larger than %zu bytes", path, limit);
    size = decode((unsigned char *)text, size);
    text[size] = '\0';
    for (char *at = text; (at = strstr(at, "\xc2\xa0"));)
        at[0] = at[1] = ' ';
    return strlen(text) == size || nf_fail(error, NETFOLD_ERR_INVALID, "%s is not text", path);
}

char *nf_text_load(const char *path, size_t limit, struct nf_error *error)
{
    FILE *file = fopen(path, "rbe");

    if (!file) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    char *text = malloc(limit + 1);
    bool ok = text ? read_text(file, path, text, limit, error) : nf_fail_memory(error);
    fclose(file);
    if (ok)
        return text;
    free(text);
    return NULL;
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
