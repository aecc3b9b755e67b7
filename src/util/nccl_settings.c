#include "util/nccl_settings.h"

#include "base/numbers.h"
#include "base/text.h"
#include "base/variables.h"
#include "util/prefix.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define NCCL_DEFAULT_PLUGIN "libnccl-net.so"
#define FILE_SIZE_MAX NF_MIB

/* A line is NAME=VALUE, and the first value counts. */
static const char *find_in_file(struct nf_arena *arena, const char *path, const char *name)
{
    struct nf_error ignored;
    char *text = nf_text_load(path, FILE_SIZE_MAX, &ignored);
    const char *found = NULL;

    for (char *rest = text; rest && !found;) {
        char *value = nf_text_line(&rest);

        if (strcmp(strsep(&value, "="), name) == 0 && value)
            found = nf_arena_print(arena, "%s", value);
    }
    free(text);
    return found;
}

const char *nf_nccl_setting(struct nf_arena *arena, const char *name)
{
    const char *value = nf_variable(name);
    const char *file = nf_variable("NCCL_CONF_FILE");

    if (!file && nf_variable("HOME"))
        file = nf_arena_print(arena, "%s/.nccl.conf", nf_variable("HOME"));
    if (!value && file)
        value = find_in_file(arena, file, name);
    return value ? value : find_in_file(arena, "/etc/nccl.conf", name);
}

/* Clouds install a plugin for their own fast network under the name that NCCL tries by default. */
const char *nf_other_nccl_plugin(struct nf_arena *arena)
{
    const char *named = nf_nccl_setting(arena, "NCCL_NET_PLUGIN");

    if (!named)
        return dlopen(NCCL_DEFAULT_PLUGIN, RTLD_LAZY) ? NCCL_DEFAULT_PLUGIN : NULL;
    const char *file = strrchr(named, '/') ? strrchr(named, '/') + 1 : named;
    bool is_own = strcmp(named, "netfold") == 0 || strcmp(file, NF_NCCL_PLUGIN) == 0;
    return is_own && !strchr(named, ',') ? NULL : named;
}
