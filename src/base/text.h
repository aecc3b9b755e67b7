/* Text files as people save them. */
#ifndef NF_BASE_TEXT_H
#define NF_BASE_TEXT_H

#include "base/error.h"

#define NF_NO_BREAK_SPACE "\xc2\xa0"

/* Reads a whole file of at most `limit` bytes, as an nf_reader does, and with plain spaces for
 * no-break ones. Returns a string for free(), or NULL. */
char *nf_text_load(const char *path, size_t limit, struct nf_error *error);

struct nf_reader;
char *nf_text_read(struct nf_reader *reader, struct nf_error *error);

/* Puts plain spaces for no-break ones, in place. */
char *nf_plain_spaces(char *text);

/* Cuts off the next line, which LF, CRLF or CR ends. After the last, `*rest` is NULL. */
char *nf_text_line(char **rest);

/* Cuts the white space off both ends, in place. */
char *nf_trim(char *text);

/* Cuts off a pair of quotes, in place. */
char *nf_unquote(char *text);

#endif
