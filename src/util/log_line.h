/* The signs that tell a log, whose columns lie between blanks, from a table or a list. */
#ifndef NF_UTIL_LOG_LINE_H
#define NF_UTIL_LOG_LINE_H

#include <stdbool.h>

/* Whether a line is a log's, and not one value with spaces in it, such as "New York". */
bool nf_log_line_is(const char *line);

/* Whether the first separator in a line is only a part of a log's text. */
bool nf_log_line_goes_on(const char *before, char separator, const char *after);

#endif
