#include "base/variables.h"

#include "base/units.h"

#include <stdlib.h>

const char *nf_variable_unless(const char *given, const char *name)
{
    const char *value = given ? given : getenv(name);

    return value && *value ? value : NULL;
}

const char *nf_variable(const char *name)
{
    return nf_variable_unless(NULL, name);
}

bool nf_switch_read(const char *name, bool *value, struct nf_error *error)
{
    return !nf_variable(name) || nf_parse_switch(name, nf_variable(name), value, error);
}

bool nf_switch_is_on(const char *name)
{
    struct nf_error ignored;
    bool on = false;

    return nf_switch_read(name, &on, &ignored) && on;
}
