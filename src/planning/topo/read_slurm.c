/* Slurm's topology.conf, for the tree, block and ring plugins. */
#include "base/text.h"
#include "planning/topo/formats.h"
#include "planning/topo/slurm.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t"
#define INCLUDE "Include"
#define INCLUDES_MAX 1000

enum key {
    SWITCH_NAME = NF_SLURM_SWITCH,
    BLOCK_NAME = NF_SLURM_BLOCK,
    RING_NAME = NF_SLURM_RING,
    NODES,
    SWITCHES,
    LINK_SPEED,
    BLOCK_SIZES,
    KEY_COUNT
};

static const char *const keys[] = {"SwitchName", "BlockName", "RingName",   "Nodes",
                                   "Switches",   "LinkSpeed", "BlockSizes", NULL};

struct reader {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_arena arena;
    nf_slurm_units units;
    uint32_t includes;
    size_t included; /* The bytes of all included files. */
};

#define fail(reader, line, ...) nf_topo_fail((reader)->topology, line, (reader)->error, __VA_ARGS__)

/* Cuts off a value, which runs up to the word before the next equals sign. */
static char *cut_value(char **rest)
{
    char *value = *rest;
    char *end = value + strcspn(value, "=");

    if (*end) {
        while (end > value && strchr(SPACE, end[-1]))
            end--;
        while (end > value && !strchr(SPACE, end[-1]))
            end--;
    }
    *rest = end;
    if (end == value)
        return end + strlen(end);
    end[-1] = (char)(*end ? '\0' : end[-1]);
    return nf_unquote(nf_trim(value));
}

static bool add_unit(struct reader *reader, const char *const *values, uint32_t line)
{
    struct nf_slurm_unit unit = {.line = line,
                                 .hosts = values[NODES],
                                 .switches = values[SWITCHES],
                                 .speed = values[LINK_SPEED]};
    unsigned names = 0;

    for (enum key key = SWITCH_NAME; key <= RING_NAME; key++) {
        if (!values[key])
            continue;
        unit.kind = (enum nf_slurm_kind)key;
        unit.name = values[key];
        names++;
    }
    if (names != 1)
        return fail(reader, line, "a line needs one of SwitchName, BlockName and RingName");
    if (unit.kind == NF_SLURM_SWITCH && !unit.hosts && !unit.switches)
        return fail(reader, line, "switch '%.64s' has no Nodes or Switches; is the file cut off?",
                    unit.name);
    if (unit.kind == NF_SLURM_RING && unit.switches)
        return fail(reader, line, "a ring has Nodes, and no Switches");
    NF_PUSH(&reader->arena, reader->units, unit);
    return true;
}

static bool read_entry(struct reader *reader, char *rest, uint32_t line)
{
    const char *values[KEY_COUNT] = {0};

    while (*rest) {
        const char *key = nf_trim(strsep(&rest, "="));
        unsigned index = 0;

        if (!rest)
            return fail(reader, line, "'%.64s' is not Key=value; is the file cut off?", key);
        if (!nf_find_key("topology.conf", key, keys, &index, reader->error))
            return fail(reader, line, "%s", reader->error->message);
        if (values[index])
            return fail(reader, line, "duplicate key '%s'", key);
        values[index] = cut_value(&rest);
        if (!*values[index])
            return fail(reader, line, "%s has no value", key);
        if (strchr(values[index], '"'))
            return fail(reader, line, "%s has a stray quote", key);
    }
    return (values[BLOCK_SIZES] && !values[BLOCK_NAME] && !values[NODES]) ||
           add_unit(reader, values, line);
}

/* A backslash at the end of a line continues it. Lines are joined in place. */
static char *cut_line(char **text, uint32_t *line)
{
    char *joined = *text;
    char *end = joined;

    for (bool goes_on = true; goes_on && *text; ++*line) {
        char *part = nf_text_line(text);

        part[strcspn(part, "#")] = '\0';
        size_t length = (size_t)(nf_trim(part) - part);
        length += strlen(part + length);
        goes_on = length > 0 && part[length - 1] == '\\';
        end = (char *)memmove(end, part, length - goes_on) + length - goes_on;
        *end = '\0';
    }
    return nf_trim(joined);
}

/* Returns the file's text, or NULL. A relative name starts from the topology's directory. */
static char *include(struct reader *reader, const char *name)
{
    const char *source = reader->topology->source;
    const char *slash = *name == '/' ? NULL : strrchr(source, '/');
    const char *path = nf_arena_print(&reader->arena, "%.*s%s",
                                      slash ? (int)(slash + 1 - source) : 0, source, name);
    char *text = nf_text_load(path, NF_TOPO_FILE_MAX - reader->included, reader->error);

    if (!text)
        return NULL;
    char *kept = nf_arena_print(&reader->arena, "%s", text);
    free(text);
    reader->included = nf_min(reader->included + strlen(kept), NF_TOPO_FILE_MAX);
    return kept;
}

/* Errors in an included file are reported at `origin`, the line that includes it. For the main
 * file, `origin` is 0. */
// NOLINTNEXTLINE(misc-no-recursion): the includes are counted
static bool read_entries(struct reader *reader, char *text, uint32_t origin)
{
    for (uint32_t done = 0; text;) {
        uint32_t line = origin ? origin : done + 1;
        char *rest = cut_line(&text, &done);

        if (strcspn(rest, SPACE) != strlen(INCLUDE) ||
            strncasecmp(rest, INCLUDE, strlen(INCLUDE)) != 0) {
            if (*rest && !read_entry(reader, rest, line))
                return false;
            continue;
        }
        if (++reader->includes > INCLUDES_MAX)
            return fail(reader, line, "it includes more than %d files, or itself", INCLUDES_MAX);
        char *more = include(reader, nf_unquote(nf_trim(rest + strlen(INCLUDE))));
        if (!more)
            return fail(reader, line, "%s", reader->error->message);
        if (!read_entries(reader, more, line))
            return false;
    }
    return true;
}

bool nf_read_slurm(struct nf_topology *topology, const struct nf_topo_file *file,
                   struct nf_error *error)
{
    struct reader reader = {topology, error};
    bool ok =
        read_entries(&reader, file->text, 0) && nf_slurm_build(topology, &reader.units, error);

    nf_arena_free(&reader.arena);
    return ok;
}
