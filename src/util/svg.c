#include "util/svg.h"

#include "base/utf8.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

void nf_svg_begin(FILE *to, double width, double height)
{
    fprintf(to,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" "
            "font-family=\"Helvetica, sans-serif\" "
            "font-size=\"11\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            width, height);
}

const char *nf_svg_character(FILE *to, const char *text)
{
    struct nf_character next = nf_utf8_read(text, NF_UTF8_MAX);
    bool is_surrogate = next.code >= 0xd800 && next.code <= 0xdfff;

    if (!next.is_valid || is_surrogate || next.code == 0xfffe || next.code == 0xffff)
        fputs(REPLACEMENT_CHARACTER, to);
    else if (!next.is_printable)
        fputc(' ', to);
    else
        fwrite(text, 1, next.size, to);
    return text + next.size;
}

void nf_svg_text(FILE *to, double x, double y, const char *anchor, const char *text)
{
    fprintf(to, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">", x, y, anchor);
    while (*text) {
        if (*text == '&' || *text == '<' || *text == '>')
            fprintf(to, "&#%d;", *text++);
        else
            text = nf_svg_character(to, text);
    }
    fputs("</text>\n", to);
}
