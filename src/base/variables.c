#include "base/variables.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

const char *nf_variable_unless(const char *given, const char *name)
{
    const char *value = given ? given : getenv(name);

    return value && *value ? value : NULL;
}

const char *nf_variable(const char *name)
{
    return nf_variable_unless(NULL, name);
}

bool nf_switch_of(const char *text, bool *value)
{
    static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true"};
    char word[8];
    char more = 0;

    if (sscanf(text, "%7s %c", word, &more) != 1)
        return false;
    for (size_t i = 0; i < NF_LENGTH(words); i++) {
        if (strcasecmp(word, words[i]) == 0) {
            *value = i % 2 == 1;
            return true;
        }
    }
    return false;
}

bool nf_switch_is_on(const char *name)
{
    bool on = false;

    return nf_variable(name) && nf_switch_of(nf_variable(name), &on) && on;
}
