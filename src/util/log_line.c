#include "util/log_line.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"
#define DIGITS "0123456789"
#define TIME "00:00:00"
#define UNIX_TIME_DIGITS 10
#define WORDS_OF_A_DATE 2 /* The most that follow its time, as in: 17:41:44 UTC 2025 */

static bool starts_with_time(const char *text)
{
    for (const char *form = TIME; *form; form++, text++) {
        if (*form == ':' ? *text != ':' : !isdigit((unsigned char)*text))
            return false;
    }
    return true;
}

static size_t words_after_time(const char *text)
{
    size_t words = 0;

    while (*text && !starts_with_time(text))
        text++;
    for (; *text; text++)
        words += strchr(BLANKS, text[0]) && !strchr(BLANKS, text[1]);
    return words;
}

static bool starts_with_address(const char *line)
{
    char word[INET6_ADDRSTRLEN];
    struct in6_addr address;

    snprintf(word, sizeof word, "%.*s", (int)strcspn(line, BLANKS), line);
    return inet_pton(AF_INET, word, &address) == 1 || inet_pton(AF_INET6, word, &address) == 1;
}

bool nf_log_line_is(const char *line)
{
    bool is_aligned = strchr(line, '\t') || strstr(line, "  ");

    return is_aligned || starts_with_address(line) || strspn(line, DIGITS) >= UNIX_TIME_DIGITS ||
           words_after_time(line) >= WORDS_OF_A_DATE;
}

/* As the semicolon in: 200 512 "Mozilla/5.0 (X11; Linux)" */
static bool cuts_quotation(const char *before)
{
    bool is_open = false;

    for (const char *at = before; (at = strchr(at, '"')); at++)
        is_open = !is_open && at > before && at[-1] == ' ';
    return is_open;
}

/* As the comma in: 17:41:44,747 INFO */
static bool cuts_time(const char *before, const char *after)
{
    size_t size = strlen(before);

    return size >= strlen(TIME) && starts_with_time(before + size - strlen(TIME)) &&
           strspn(after, DIGITS) == 3 && (after[3] == ' ' || after[3] == ']');
}

bool nf_log_line_goes_on(const char *before, char separator, const char *after)
{
    return cuts_quotation(before) || (separator == ',' && cuts_time(before, after)) ||
           words_after_time(before) > WORDS_OF_A_DATE;
}
