#include "base/utf8.h"

#include <openssl/asn1.h>
#include <stdio.h>
#include <string.h>

#define ELLIPSIS "..."
#define CODE_MAX 0x10ffff
#define TOO_SHORT (-1) /* From UTF8_getc(). */

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* C0, DEL and C1, the line and paragraph separators, and the bidirectional embeddings, overrides
 * and isolates. src/controller/page/page.js has the same set. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* libc's decoders will not do: mbrtowc() needs a locale that may be missing, and iconv_open()
 * allocates, though the text may be the message that memory has run out. */
struct nf_character nf_utf8_read(const char *text, size_t size)
{
    size_t extent = 1;
    unsigned long code = 0;

    while (extent < size && extent < NF_UTF8_MAX && is_continuation(text[extent]))
        extent++;
    int count = UTF8_getc((const unsigned char *)text, (int)extent, &code);
    if (count <= 0 || code > CODE_MAX)
        return (struct nf_character){.size = extent, .is_cut = count == TOO_SHORT};
    return (struct nf_character){(uint32_t)code, (size_t)count, .is_valid = true,
                                 .is_printable = !is_control((uint32_t)code)};
}

static void rewrite(char *text, bool keeps_controls)
{
    char *to = text;
    bool follows_multibyte = false;

    for (const char *at = text; *at;) {
        struct nf_character next = nf_utf8_read(at, NF_UTF8_MAX);
        bool is_stump = follows_multibyte && next.is_cut;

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
