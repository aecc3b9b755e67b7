/* Numbers as spreadsheets write them: with a decimal point or comma, and with marks between
 * thousands. "25.000" and "25,000" can be either, so the rest of their table has to tell. */
#ifndef NF_UTIL_NUMERAL_H
#define NF_UTIL_NUMERAL_H

#include "base/error.h"

/* Returns the decimal mark of a table that has this number, or 0 if the number does not show it. */
char nf_numeral_decimal(const char *text);

struct nf_numeral_style {
    char decimal;  /* The decimal mark, or 0 if it is not known. */
    bool is_whole; /* The number cannot have a fraction, so "1.200" is 1200. */
};

struct nf_numeral {
    char text[64];
};

/* Writes the number with a decimal point and no other mark, for the functions of base/units.h. What
 * follows it, such as a unit, is kept. It fails if the number is ambiguous, or does not fit. */
bool nf_numeral_read(const char *what, const char *text, struct nf_numeral_style style,
                     struct nf_numeral *plain, struct nf_error *error);

#endif
