/* The NETFOLD_ variables that something reads, and the search for others, which are most likely
 * misspelt. */
#ifndef NF_BASE_KNOWN_VARIABLES_H
#define NF_BASE_KNOWN_VARIABLES_H

#include <stdbool.h>
#include <stddef.h>

struct nf_unknown_variable {
    size_t next;         /* Where in the environment the search goes on. It starts at 0. */
    char name[128];      /* A longer name is cut. */
    const char *nearest; /* The known name that is most like it. */
};

/* Finds the next NETFOLD_ variable that is set, and that nothing reads. */
bool nf_unknown_variable_next(struct nf_unknown_variable *unknown);

#endif
