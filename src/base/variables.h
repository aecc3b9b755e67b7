#ifndef NF_BASE_VARIABLES_H
#define NF_BASE_VARIABLES_H

#include "base/error.h"

/* A variable's value. An empty one counts as unset. */
const char *nf_variable(const char *name);

/* What the caller has given in a variable's place, or else the variable. Empty text is none. */
const char *nf_variable_unless(const char *given, const char *name);

/* An unset variable leaves the value as it is. */
bool nf_switch_read(const char *name, bool *value, struct nf_error *error);

/* A value that is no switch counts as off. Joining a job reports it. */
bool nf_switch_is_on(const char *name);

#endif
