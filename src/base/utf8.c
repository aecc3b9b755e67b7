#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

#define ELLIPSIS "..."

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* Returns 0 for a byte that starts no character. */
static size_t size_by_lead(uint8_t lead)
{
    if (lead < 0xc2)
        return lead < 0x80 ? 1 : 0;
    return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
}

/* Overlong forms and UTF-16's surrogates are not UTF-8. */
static bool is_well_formed(uint32_t code, size_t size)
{
    static const uint32_t least[NF_UTF8_MAX + 1] = {0, 0, 0x80, 0x800, 0x10000};

    return code >= least[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

/* C0, DEL and C1, the line and paragraph separators, and the bidirectional embeddings, overrides
 * and isolates. src/controller/page/page.js has the same set. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

struct nf_character nf_utf8_read(const char *text, size_t size)
{
    uint8_t lead = (uint8_t)text[0];
    size_t wanted = size_by_lead(lead);
    struct nf_character read = {wanted > 1 ? lead & (0x7fU >> wanted) : lead, 1};

    while (read.size < wanted && read.size < size && is_continuation(text[read.size]))
        read.code = read.code << 6 | ((uint8_t)text[read.size++] & 0x3fU);
    read.is_valid = read.size == wanted && is_well_formed(read.code, wanted);
    read.is_printable = read.is_valid && !is_control(read.code);
    return read;
}

static void rewrite(char *text, bool keeps_controls)
{
    char *to = text;
    bool follows_multibyte = false;

    for (const char *at = text; *at;) {
        struct nf_character next = nf_utf8_read(at, NF_UTF8_MAX);
        bool is_stump = follows_multibyte && next.size < size_by_lead((uint8_t)*at);

        if (keeps_controls ? next.is_valid : next.is_printable) {
            memmove(to, at, next.size);
            to += next.size;
        } else if (!is_stump) {
            *to++ = '?';
        }
        follows_multibyte = next.is_valid && next.size > 1;
        at += next.size;
    }
    *to = '\0';
}

void nf_utf8_repair(char *text)
{
    rewrite(text, true);
}

void nf_utf8_make_printable(char *text)
{
    rewrite(text, false);
}

void nf_utf8_copy(char *to, size_t size, const char *text)
{
    if ((size_t)snprintf(to, size, "%s", text) < size)
        return;
    size_t length = size - sizeof ELLIPSIS;
    for (int i = 1; i < NF_UTF8_MAX && length > 0 && is_continuation(text[length]); i++)
        length--;
    memcpy(to + length, ELLIPSIS, sizeof ELLIPSIS);
}
