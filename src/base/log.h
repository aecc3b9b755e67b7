#ifndef NF_BASE_LOG_H
#define NF_BASE_LOG_H

#include "base/error.h"

/* Writes one line to standard error in one piece, so that ranks do not interleave. */
void nf_log(const char *format, ...) NF_PRINTF(1, 2);

/* For a thread that others wait for: the line is dropped if standard error is full or closed. */
void nf_log_or_drop(const char *format, ...) NF_PRINTF(1, 2);

#endif
