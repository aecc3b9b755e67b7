/* netfold exec: sets the environment that switches netfold in, and becomes the command. */
#include "base/variables.h"
#include "cli/cli.h"
#include "tools/lab/children.h"
#include "util/arena.h"
#include "util/nccl_settings.h"
#include "util/prefix.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* ---- Variables that are lists ---- */

struct list_entry {
    const char *variable;
    const char *separators; /* Those that its reader knows. A colon is always among them. */
    const char *value;
    const char *replaces; /* Entries whose paths end in this are removed, or those equal to it. */
    bool first;           /* It goes before the user's entries, and otherwise after them. */
};

static bool is_replaced(const char *entry, const char *ending)
{
    if (strlen(entry) < strlen(ending))
        return false;
    const char *end = entry + strlen(entry) - strlen(ending);
    return strcmp(end, ending) == 0 && (end == entry || end[-1] == '/');
}

static const char *join(struct nf_arena *arena, const char *left, const char *right)
{
    return left && right ? nf_arena_print(arena, "%s:%s", left, right) : left ? left : right;
}

/* The entry replaces that of an outer `netfold exec`, whose prefix may be another. The user's
 * entries keep their order. So do empty ones, which stand for the working directory. */
static void add_to_list(struct nf_arena *arena, struct list_entry entry)
{
    const char *given = nf_variable(entry.variable);
    char *rest = given ? nf_arena_print(arena, "%s", given) : NULL;
    const char *kept = NULL;

    while (rest) {
        const char *next = strsep(&rest, entry.separators);

        if (!is_replaced(next, entry.replaces))
            kept = join(arena, kept, next);
    }
    setenv(entry.variable,
           entry.first ? join(arena, entry.value, kept) : join(arena, kept, entry.value), 1);
}

/* ---- What is switched in ---- */

/* The shim comes last, because a profiler or a sanitizer must stand in front of it. */
static void switch_in_for_mpi(struct nf_arena *arena, const char *libraries)
{
    const char *shim = nf_arena_print(arena, "%s/" NF_SHIM, libraries);
    const char *any_order = "verify_asan_link_order=0";

    /* LD_PRELOAD cannot hold a path with a space, but the search path can. */
    if (strchr(libraries, ' ')) {
        add_to_list(arena, (struct list_entry){"LD_LIBRARY_PATH", ":", libraries, libraries});
        shim = NF_SHIM;
    }
    add_to_list(arena, (struct list_entry){"LD_PRELOAD", ": ", shim, NF_SHIM});
    /* A program built with AddressSanitizer would refuse to start behind any preloaded library. */
    add_to_list(arena,
                (struct list_entry){"ASAN_OPTIONS", ":", any_order, any_order, .first = true});
}

/* Python imports the first sitecustomize on its path. Ours runs the next one too. */
static void switch_in_for_python(struct nf_arena *arena, const char *libraries)
{
    const char *hook = nf_arena_print(arena, "%s/" NF_PYTHON_HOOK, libraries);

    add_to_list(arena, (struct list_entry){"PYTHONPATH", ":", hook, NF_PYTHON_HOOK, .first = true});
}

static void turn_on_unless_set(struct nf_arena *arena, const char *name)
{
    if (!nf_nccl_setting(arena, name))
        setenv(name, "1", 1);
}

/* CollNet stays as it is beside another plugin, whose own it would switch on. */
static void switch_in_for_nccl(struct nf_arena *arena, const char *libraries)
{
    if (nf_other_nccl_plugin(arena))
        return;
    setenv("NCCL_NET_PLUGIN", nf_arena_print(arena, "%s/" NF_NCCL_PLUGIN, libraries), 1);
    turn_on_unless_set(arena, "NCCL_COLLNET_ENABLE");
    /* NCCL 2.28 and 2.29 would forget the plugin with their last communicator. */
    turn_on_unless_set(arena, "NCCL_NET_PLUGIN_REF_COUNT");
}

static bool switch_in(struct nf_arena *arena, struct nf_error *error)
{
    char libraries[PATH_MAX];

    if (!nf_prefix_libraries(arena, libraries, error))
        return false;
    if (strpbrk(libraries, ":;"))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a search path cannot hold a colon or a semicolon, so exec cannot use %s: "
                       "move netfold to another folder",
                       libraries);
    switch_in_for_mpi(arena, libraries);
    switch_in_for_python(arena, libraries);
    switch_in_for_nccl(arena, libraries);
    setenv("NETFOLD_EXEC", "1", 1); /* This makes the shim report that it is loaded. */
    return true;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.takes_command = true};
    const struct nf_option options[] = {{0}};
    struct nf_arena arena = {0};
    struct nf_error error;

    nf_cli_parse(&nf_command_exec, options, argc, argv, &arguments);
    bool ok = switch_in(&arena, &error);
    nf_arena_free(&arena);
    if (!ok)
        return nf_cli_fail(error.message);
    nf_child_exec(arguments.command);
}

const struct nf_command nf_command_exec = {
    .name = "exec",
    .summary = "run an unchanged MPI, PyTorch or NCCL program on netfold",
    .usage = "-- COMMAND...",
    .about = "Becomes COMMAND, with netfold switched in for MPI's collectives, PyTorch's Gloo and "
             "NCCL,\nin it and in the processes that it starts. Other programs run as they would "
             "without it.\nIt starts no ranks and no aggregator: use it with your launcher, and "
             "set NETFOLD_AGG.",
    .example = "netfold exec -- torchrun --nproc-per-node 2 train.py",
    .run = run,
};
