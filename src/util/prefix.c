#include "util/prefix.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The build tree's is always lib, while an installed one may be lib64 or a multiarch folder. */
bool nf_prefix_libraries(struct nf_arena *arena, char folder[PATH_MAX], struct nf_error *error)
{
    static const char *const candidates[] = {NF_LIBDIR_FROM_BINDIR, "../lib"};
    char programs[PATH_MAX];

    if (!realpath("/proc/self/exe", programs))
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot read /proc/self/exe: %s",
                       strerror(errno));
    *strrchr(programs, '/') = '\0';
    for (size_t i = 0; i < NF_LENGTH(candidates); i++) {
        if (realpath(nf_arena_print(arena, "%s/%s", programs, candidates[i]), folder) &&
            access(nf_arena_print(arena, "%s/" NF_SHIM, folder), R_OK) == 0 &&
            access(nf_arena_print(arena, "%s/" NF_PYTHON_HOOK, folder), R_OK) == 0)
            return true;
    }
    return nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "exec needs " NF_SHIM " and " NF_PYTHON_HOOK " in %s/" NF_LIBDIR_FROM_BINDIR
                   ": link to the netfold program instead of copying it",
                   programs);
}
