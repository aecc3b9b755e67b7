/* The warning about variables that nothing reads. */
#include "base/known_variables.h"
#include "base/log.h"
#include "base/variables.h"
#include "client/launcher.h"

#include <stdatomic.h>
#include <string.h>

/* The `netfold` command that started this process lists there, with spaces, those that it found. */
static bool was_reported(const char *name)
{
    const char *list = nf_variable("NETFOLD_WARNED");
    size_t length = strlen(name);

    for (const char *at = list; at && (at = strstr(at, name)); at += length) {
        if (at[length] == ' ' || at[length] == '\0')
            return true;
    }
    return false;
}

/* Only the first call counts, because a process may be rank 0 of a later, smaller communicator. */
void netfold_environment_check(int rank)
{
    static atomic_flag checked = ATOMIC_FLAG_INIT;
    struct nf_unknown_variable unknown = {0};

    if (atomic_flag_test_and_set(&checked) || rank != 0 || !nf_identity_is_first())
        return;
    while (nf_unknown_variable_next(&unknown)) {
        if (!was_reported(unknown.name))
            nf_log_or_drop("warning: nothing reads %s; the nearest name is %s", unknown.name,
                           unknown.nearest);
    }
}
