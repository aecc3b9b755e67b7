#ifndef NF_BASE_VARIABLES_H
#define NF_BASE_VARIABLES_H

#include <stdbool.h>

/* A variable's value. An empty one counts as unset. */
const char *nf_variable(const char *name);

/* A value that is no switch counts as off. Joining a job reports it. */
bool nf_switch_is_on(const char *name);

#endif
