/* What /proc shows of the processes that started this one. The search ends at the first that cannot
 * be read, such as a launcher's daemon that runs as root. */
#ifndef NF_CLIENT_ANCESTORS_H
#define NF_CLIENT_ANCESTORS_H

#include "base/numbers.h"

#include <stdbool.h>
#include <sys/types.h>

/* The process at which some variables got the values that they have in this one. */
struct nf_origin {
    uint32_t generations; /* 0 for this process, 1 for its parent, and so on. */
    nf_time age;          /* How long it has run, or 0 if that is not known. */
    pid_t parent;
    nf_time parent_age;
};

/* The list of names ends with NULL. */
struct nf_origin nf_ancestors_origin(const char *const *variables);

/* Whether the path of the process's program, or any of its arguments, contains `text`. */
bool nf_process_mentions(pid_t pid, const char *text);

/* Copies the argument after `option` from the nearest ancestor whose command line has it. */
bool nf_ancestors_argument(const char *option, char *value, size_t size);

#endif
