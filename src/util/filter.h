/* Runs another program on a text, and takes what it prints. */
#ifndef NF_UTIL_FILTER_H
#define NF_UTIL_FILTER_H

#include "base/error.h"
#include "base/numbers.h"

/* No shell is involved. Returns a string that the caller frees, or NULL if the program fails, takes
 * longer than `timeout`, or prints more than 256 MiB. It shares this process's standard error. */
char *nf_filter(char *const *command, const char *input, nf_time timeout, struct nf_error *error);

#endif
