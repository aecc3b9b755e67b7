/* The environment. Nothing here makes an error, so the MPI shim can use it with libc alone. */
#ifndef NF_BASE_VARIABLES_H
#define NF_BASE_VARIABLES_H

#include <stdbool.h>

/* A variable's value. An empty one counts as unset. */
const char *nf_variable(const char *name);

/* What the caller has given in a variable's place, or else the variable. Empty text is none. */
const char *nf_variable_unless(const char *given, const char *name);

/* Returns false unless the text is "1", "on", "yes" or "true", or one of their opposites. */
bool nf_switch_of(const char *text, bool *value);

/* A value that is no switch counts as off. Joining a job reports it. */
bool nf_switch_is_on(const char *name);

#endif
