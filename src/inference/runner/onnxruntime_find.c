#include "base/variables.h"
#include "inference/runner/onnxruntime.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define VARIABLE "NETFOLD_ONNXRUNTIME"
/* Below a folder of libraries or of Python's packages, or a prefix that has one of those. */
#define PLACES                                                                                \
    "/{.,lib{,64},lib/*-linux-gnu,{.,lib{,64}/python3*/*-packages}/onnxruntime/capi}/libonnx" \
    "runtime.so.1*"

static bool find_below(const char *folder, char path[PATH_MAX])
{
    char pattern[2 * sizeof(char[PATH_MAX]) + sizeof PLACES];
    char *end = pattern;
    glob_t found;

    if (!folder || strlen(folder) >= PATH_MAX)
        return false;
    for (; *folder; *end++ = *folder++) {
        if (strchr("\\*?[]{},", *folder))
            *end++ = '\\';
    }
    memcpy(end, PLACES, sizeof PLACES);
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return false;
    snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
    return true;
}

/* In a wheel, the program's prefix is a folder among Python's packages. */
static bool find_beside_program(char path[PATH_MAX])
{
    char folder[PATH_MAX];

    if (!realpath("/proc/self/exe", folder))
        return false;
    for (int level = 0; level < 3 && strrchr(folder, '/'); level++) {
        *strrchr(folder, '/') = '\0';
        if (level == 1 && find_below(folder, path))
            return true;
        if (level == 1 && (!strrchr(folder, '/') || strcmp(strrchr(folder, '/'), "/netfold") != 0))
            return false;
    }
    return find_below(folder, path);
}

bool nf_onnxruntime_find(char path[PATH_MAX], struct nf_error *error)
{
    const char *const prefixes[] = {nf_variable("VIRTUAL_ENV"), nf_variable("CONDA_PREFIX"),
                                    "/usr/local", "/usr"};
    const char *given = nf_variable(VARIABLE);
    struct stat status;
    bool on = true;

    path[0] = '\0';
    if (given && !nf_switch_of(given, &on))
        return (stat(given, &status) == 0 && S_ISREG(status.st_mode) && realpath(given, path)) ||
               find_below(given, path) ||
               nf_fail(error, NETFOLD_ERR_INVALID,
                       VARIABLE ": there is no libonnxruntime in %.200s", given);
    bool done = !on || find_beside_program(path);
    for (size_t i = 0; !done && i < NF_LENGTH(prefixes); i++)
        done = find_below(prefixes[i], path);
    return true;
}
