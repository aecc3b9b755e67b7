#include "util/numeral.h"

#include "base/numbers.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define DIGITS "0123456789"
#define GROUP 3

/* A number's digits, as far as they may be groups of thousands. */
struct groups {
    const char *first_end;
    const char *end;
    unsigned count; /* Without the first. */
    char mark;      /* The point or the comma, if one of them stands between the groups. */
};

static bool is_decimal_mark(char character)
{
    return character == '.' || character == ',';
}

static char other_mark(char mark)
{
    return mark == '.' ? ',' : '.';
}

static size_t space_size(const char *text)
{
    static const char *const spaces[] = {" ", NF_NO_BREAK_SPACE, "\u202f"};

    for (size_t i = 0; i < NF_LENGTH(spaces); i++) {
        if (strncmp(text, spaces[i], strlen(spaces[i])) == 0)
            return strlen(spaces[i]);
    }
    return 0;
}

static size_t mark_size(const char *text)
{
    if (is_decimal_mark(*text) || *text == '\'')
        return 1;
    return strncmp(text, "\u2019", strlen("\u2019")) == 0 ? strlen("\u2019") : space_size(text);
}

static struct groups find_groups(const char *text)
{
    size_t first = strspn(text, DIGITS);
    const char *mark = text + first;
    const struct groups none = {mark, mark};
    struct groups groups = none;
    size_t size = mark_size(mark);

    if (size == 0 || first == 0 || first > GROUP || *text == '0')
        return none;
    while (strncmp(groups.end, mark, size) == 0 && strspn(groups.end + size, DIGITS) == GROUP) {
        groups.end += size + GROUP;
        groups.count++;
    }
    if (!is_decimal_mark(*mark))
        return groups;
    groups.mark = *mark;
    return *groups.end == *mark ? none : groups;
}

static char decimal_of(struct groups groups)
{
    const char *next = groups.end;

    if (is_decimal_mark(*next) && isdigit((unsigned char)next[1]))
        return *next;
    if (groups.mark && groups.count > 1)
        return other_mark(groups.mark);
    bool has_exponent = tolower((unsigned char)*next) == 'e' && strspn(next + 1, "+-" DIGITS) > 0;
    return (char)(has_exponent ? groups.mark : 0);
}

char nf_numeral_decimal(const char *text)
{
    return decimal_of(find_groups(text));
}

/* For a number such as "25.000". Returns 0 if the style does not settle it. */
static char settle(struct groups groups, struct nf_numeral_style style)
{
    if (!style.is_whole)
        return style.decimal;
    bool is_whole_either_way = strncmp(groups.end - GROUP, "000", GROUP) == 0;
    return (char)(is_whole_either_way && style.decimal == groups.mark ? 0
                                                                      : other_mark(groups.mark));
}

static void write_plain(const char *text, const char *whole_end, char *out)
{
    for (; text < whole_end; text++) {
        if (isdigit((unsigned char)*text))
            *out++ = *text;
    }
    if (is_decimal_mark(*text)) {
        *out++ = '.';
        for (text++; isdigit((unsigned char)*text); text++)
            *out++ = *text;
    }
    if (space_size(text) > 0)
        *out++ = ' ';
    text += space_size(text);
    memcpy(out, text, strlen(text) + 1);
}

bool nf_numeral_read(const char *what, const char *text, struct nf_numeral_style style,
                     struct nf_numeral *plain, struct nf_error *error)
{
    text += strspn(text, " '"); /* An apostrophe makes a spreadsheet's cell text. */
    if (strlen(text) >= sizeof plain->text)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.32s...' is too long for a number", what,
                       text);

    struct groups groups = find_groups(text);
    char decimal = decimal_of(groups);
    if (groups.mark && !decimal && !(decimal = settle(groups, style)))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: the %s in '%.32s' may mark thousands or decimals; write it without",
                       what, groups.mark == '.' ? "point" : "comma", text);
    write_plain(text, groups.mark && decimal == groups.mark ? groups.first_end : groups.end,
                plain->text);
    return true;
}
