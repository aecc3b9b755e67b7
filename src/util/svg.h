/* What the charts share. */
#ifndef NF_UTIL_SVG_H
#define NF_UTIL_SVG_H

#include <stdio.h>

/* Begins a white page. The caller ends it with "</svg>". */
void nf_svg_begin(FILE *to, double width, double height);

/* Writes the first character of a text, and returns the rest. A control character becomes a space,
 * and whatever else XML forbids becomes U+FFFD. The caller escapes markup. */
const char *nf_svg_character(FILE *to, const char *text);

/* `anchor` is "start", "middle" or "end". The text may be a user's. */
void nf_svg_text(FILE *to, double x, double y, const char *anchor, const char *text);

#endif
