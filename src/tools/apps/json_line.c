#include "tools/apps/json_line.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define ESCAPES "\"\\/bfnrt"
#define ESCAPED "\"\\/\b\f\n\r\t"
#define REPLACEMENT 0xfffd /* It stands for half of a surrogate pair. */

/* No token can pass the NUL that follows the line. */
struct scanner {
    const char *at;
    const char *end;
    char *scratch;
    unsigned depth;
    bool has_escape; /* In the last string. */
};

/* A value's JSON. It starts at NULL if there is none. */
struct span {
    const char *start;
    const char *end;
};

/* ---- Tokens ---- */

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static void skip_space(struct scanner *scanner)
{
    while (*scanner->at == ' ' || *scanner->at == '\t')
        scanner->at++;
}

static bool take(struct scanner *scanner, char wanted)
{
    skip_space(scanner);
    if (*scanner->at != wanted)
        return false;
    scanner->at++;
    return true;
}

static bool take_digits(struct scanner *scanner)
{
    const char *start = scanner->at;

    while (is_digit(*scanner->at))
        scanner->at++;
    return scanner->at > start;
}

static bool take_number(struct scanner *scanner)
{
    scanner->at += *scanner->at == '-';
    if (!take_digits(scanner))
        return false;
    if (*scanner->at == '.') {
        scanner->at++;
        if (!take_digits(scanner))
            return false;
    }
    if (*scanner->at != 'e' && *scanner->at != 'E')
        return true;
    scanner->at += 1 + (scanner->at[1] == '+' || scanner->at[1] == '-');
    return take_digits(scanner);
}

/* Python writes the last three, and jq reads them. */
static bool take_word(struct scanner *scanner)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};

    for (size_t i = 0; i < NF_LENGTH(words); i++) {
        if (*scanner->at == *words[i] && strncmp(scanner->at, words[i], strlen(words[i])) == 0) {
            scanner->at += strlen(words[i]);
            return true;
        }
    }
    return false;
}

/* Returns the UTF-16 unit of an escape such as \u00e9, or -1. */
static long unit_at(const char *text)
{
    char digits[5] = "";

    if (text[0] != '\\' || text[1] != 'u' || strspn(text + 2, "0123456789abcdefABCDEF") < 4)
        return -1;
    memcpy(digits, text + 2, 4);
    return strtol(digits, NULL, 16);
}

/* It starts after the opening quote. */
static bool take_string(struct scanner *scanner)
{
    scanner->has_escape = false;
    for (const char *at = scanner->at;; at += 2) {
        while ((uint8_t)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        scanner->at = at;
        if (*at != '\\')
            break;
        if ((!at[1] || !strchr(ESCAPES, at[1])) && unit_at(at) < 0)
            return false;
        scanner->has_escape = true;
    }
    return *scanner->at == '"' && take(scanner, '"');
}

/* ---- Text ---- */

static char *put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    *out++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

/* Takes an escape of UTF-16, or two that make a pair. */
static uint32_t take_code(const char **at)
{
    long first = unit_at(*at);

    *at += strlen("\\u0000");
    if (first < 0xd800 || first > 0xdfff)
        return (uint32_t)first;
    long second = unit_at(*at);
    if (first > 0xdbff || second < 0xdc00 || second > 0xdfff)
        return REPLACEMENT;
    *at += strlen("\\u0000");
    return (uint32_t)(0x10000 + ((first - 0xd800) << 10) + second - 0xdc00);
}

/* The span lies within the quotes of a valid string. These two return the end of the output. */
static char *unescape(struct span string, char *out)
{
    for (const char *at = string.start; at < string.end;) {
        if (*at != '\\') {
            *out++ = *at++;
        } else if (at[1] == 'u') {
            out = put_utf8(out, take_code(&at));
        } else {
            *out++ = ESCAPED[strcspn(ESCAPES, (const char[]){at[1], '\0'})];
            at += 2;
        }
    }
    return out;
}

static char *compact(struct span value, char *out)
{
    bool in_string = false;

    for (const char *at = value.start; at < value.end; at++) {
        in_string ^= *at == '"';
        if (*at == '\\')
            *out++ = *at++;
        if (in_string || (*at != ' ' && *at != '\t'))
            *out++ = *at;
    }
    return out;
}

/* ---- Values. Each takes the rest of the path, or NULL if it is not on it. ---- */

static bool take_value(struct scanner *scanner, const char *path, struct span *found);

/* Returns the rest of the path, if the name is its first step. */
static const char *follow(const char *path, const char *name, size_t size)
{
    if (*path != *name || strnlen(path, size) < size || memcmp(path, name, size) != 0)
        return NULL;
    path += size;
    return *path == '.' ? path + 1 : *path == '[' || !*path ? path : NULL;
}

static const char *follow_member(const struct scanner *scanner, const char *path, struct span name)
{
    if (scanner->has_escape)
        name = (struct span){scanner->scratch, unescape(name, scanner->scratch)};
    return follow(path, name.start, (size_t)(name.end - name.start));
}

static bool take_members(struct scanner *scanner, const char *path, struct span *found)
{
    const char *found_by = NULL;

    if (take(scanner, '}'))
        return true;
    do {
        struct span inner = {0};

        if (!take(scanner, '"'))
            return false;
        const char *name = scanner->at;
        if (!take_string(scanner))
            return false;
        const char *rest =
            path ? follow_member(scanner, path, (struct span){name, scanner->at - 1}) : NULL;
        if (!take(scanner, ':') || !take_value(scanner, rest, &inner))
            return false;
        if (rest && (inner.start || rest == found_by)) {
            *found = inner;
            found_by = rest;
        }
    } while (take(scanner, ','));
    return take(scanner, '}');
}

static bool take_elements(struct scanner *scanner, const char *path, struct span *found)
{
    const char *rest = NULL;
    uint64_t wanted = 0;

    if (path && *path == '[' && is_digit(path[1])) {
        char *end = NULL;

        wanted = strtoull(path + 1, &end, 10);
        rest = follow(end, "]", 1);
    }
    if (take(scanner, ']'))
        return true;
    for (uint64_t index = 0; take_value(scanner, index == wanted ? rest : NULL, found); index++) {
        if (!take(scanner, ','))
            return take(scanner, ']');
    }
    return false;
}

static bool take_container(struct scanner *scanner, const char *path, struct span *found)
{
    if (++scanner->depth > NF_JSON_DEPTH_MAX)
        return false;
    bool ok = (*scanner->at++ == '{' ? take_members : take_elements)(scanner, path, found);
    scanner->depth -= ok;
    return ok;
}

static bool take_value(struct scanner *scanner, const char *path, struct span *found)
{
    bool is_wanted = path && !*path;
    bool ok = false;

    skip_space(scanner);
    const char *start = scanner->at;
    if (*start == '{' || *start == '[')
        ok = take_container(scanner, is_wanted ? NULL : path, found);
    else if (take(scanner, '"'))
        ok = take_string(scanner);
    else
        ok = is_digit(start[*start == '-']) ? take_number(scanner) : take_word(scanner);
    if (is_wanted)
        *found = (struct span){start, scanner->at};
    return ok;
}

static bool refuse(const struct scanner *scanner, struct nf_chars line, struct nf_error *error)
{
    if (scanner->depth > NF_JSON_DEPTH_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it nests more than %d deep", NF_JSON_DEPTH_MAX);
    if (scanner->at == scanner->end)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "it ends within an object, and JSON Lines has each whole on one line");
    return nf_fail(error, NETFOLD_ERR_INVALID, "it is not a JSON object, from byte %td on: '%.24s'",
                   scanner->at - line.bytes + 1, scanner->at);
}

bool nf_json_line_find(struct nf_chars line, const char *path, struct nf_chars *value,
                       struct nf_error *error)
{
    struct scanner scanner = {line.bytes, line.bytes + line.size, value->bytes};
    struct span found = {0};
    char *end = value->bytes;

    skip_space(&scanner);
    if (*scanner.at != '{' || !take_value(&scanner, path + (*path == '.'), &found))
        return refuse(&scanner, line, error);
    skip_space(&scanner);
    if (scanner.at != scanner.end)
        return refuse(&scanner, line, error);

    if (found.start && *found.start == '"')
        end = unescape((struct span){found.start + 1, found.end - 1}, end);
    else if (found.start && *found.start != 'n')
        end = compact(found, end);
    *end = '\0';
    value->size = (size_t)(end - value->bytes);
    return true;
}
