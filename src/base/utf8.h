/* Names come from users, files and peers, and may hold any bytes. These keep them text. */
#ifndef NF_BASE_UTF8_H
#define NF_BASE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NF_UTF8_MAX 4 /* The most bytes in a character. */

struct nf_character {
    uint32_t code; /* 0 if it is not valid. */
    size_t size;   /* In bytes, and at least 1. */
    bool is_valid;
    bool is_cut; /* It is not valid, since it lacks its last bytes. */
    /* It is valid, and does not steer a terminal, end a line or reorder the text around it. */
    bool is_printable;
};

/* Reads the first character of `size` bytes, or of a string if `size` is NF_UTF8_MAX. */
struct nf_character nf_utf8_read(const char *text, size_t size);

/* In place, puts '?' for what is not UTF-8. The stump that a cut leaves at the end of a run of
 * multi-byte characters, as "%.64s" does, is dropped. */
void nf_utf8_repair(char *text);

/* The same, and puts '?' for each character that is not printable. */
void nf_utf8_make_printable(char *text);

/* A text that does not fit is cut between characters, and ends in "...". `size` is at least 4. */
void nf_utf8_copy(char *to, size_t size, const char *text);

#endif
