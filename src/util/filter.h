/* Runs another program on a text, and takes what it prints. */
#ifndef NF_UTIL_FILTER_H
#define NF_UTIL_FILTER_H

#include "base/error.h"
#include "base/numbers.h"

/* No shell is involved. Returns a string for free(), or NULL if the program fails, takes longer
 * than `patience`, or prints more than 256 MiB. Its standard error is this process's. */
char *nf_filter(char *const *command, const char *input, nf_time patience, struct nf_error *error);

#endif
