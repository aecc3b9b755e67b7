/* Slurm's topology.conf, for the tree and the block plugin. */
#include "base/text.h"
#include "base/units.h"
#include "base/utf8.h"
#include "planning/topo/formats.h"
#include "planning/topo/hostlist.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t"
#define INCLUDE "Include"
#define INCLUDES_MAX 1000

enum key {
    SWITCH_NAME,
    BLOCK_NAME,
    NODES,
    SWITCHES,
    LINK_SPEED,
    BLOCK_SIZES,
    KEY_COUNT
};

static const char *const keys[] = {"SwitchName", "BlockName",  "Nodes", "Switches",
                                   "LinkSpeed",  "BlockSizes", NULL};

struct entry {
    const char *values[KEY_COUNT];
    uint32_t line;
    uint32_t node;
};

struct reader {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_arena arena;
    NF_LIST(struct entry) entries;
    uint64_t links; /* The number of links to hosts. */
    uint32_t includes;
    size_t included; /* The bytes of all included files. */
};

/* Outside brackets, a space separates names as a comma does. */
static char *part_names(char *list)
{
    bool inside = false;

    for (char *at = list; *at; at++) {
        inside = *at == '[' || (inside && *at != ']');
        if (!inside && strchr(SPACE, *at))
            *at = ',';
    }
    return list;
}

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

static bool read_entry(struct reader *reader, char *rest, uint32_t line)
{
    struct entry entry = {.line = line};

    while (*rest) {
        const char *key = nf_trim(strsep(&rest, "="));
        unsigned index = 0;

        if (!rest)
            return nf_topo_fail(reader->topology, line, reader->error,
                                "'%.64s' is not Key=value; is the file cut off?", key);
        if (!nf_find_key("topology.conf", key, keys, &index, reader->error))
            return nf_topo_fail(reader->topology, line, reader->error, "%s",
                                reader->error->message);
        if (entry.values[index])
            return nf_topo_fail(reader->topology, line, reader->error, "duplicate key '%s'", key);
        char *value = cut_value(&rest);
        entry.values[index] = index == NODES || index == SWITCHES ? part_names(value) : value;
        if (!*entry.values[index])
            return nf_topo_fail(reader->topology, line, reader->error, "%s has no value", key);
        if (strchr(entry.values[index], '"'))
            return nf_topo_fail(reader->topology, line, reader->error, "%s has a stray quote", key);
    }
    if (entry.values[BLOCK_SIZES] && !entry.values[BLOCK_NAME] && !entry.values[NODES])
        return true;
    NF_PUSH(&reader->arena, reader->entries, entry);
    return !entry.values[SWITCH_NAME] != !entry.values[BLOCK_NAME] ||
           nf_topo_fail(reader->topology, line, reader->error,
                        "a line needs either SwitchName or BlockName");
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
    nf_utf8_repair(kept);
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
            return nf_topo_fail(reader->topology, line, reader->error,
                                "it includes more than %d files, or itself", INCLUDES_MAX);
        char *more = include(reader, nf_unquote(nf_trim(rest + strlen(INCLUDE))));
        if (!more)
            return nf_topo_fail(reader->topology, line, reader->error, "%s",
                                reader->error->message);
        if (!read_entries(reader, more, line))
            return false;
    }
    return true;
}

/* Slurm gives LinkSpeed no unit, so it counts only where someone has written one. */
static bool link_below(struct reader *reader, const struct entry *entry, uint32_t node)
{
    struct nf_topo_link link = {{node, entry->node}, .line = entry->line};
    const char *speed = entry->values[LINK_SPEED];

    if (speed && speed[strspn(speed, "0123456789")] &&
        !nf_parse_rate("LinkSpeed", speed, &link.rate, reader->error))
        return nf_topo_fail(reader->topology, entry->line, reader->error, "%s",
                            reader->error->message);
    return nf_topo_add_link(reader->topology, link, reader->error);
}

static bool add_hosts(struct reader *reader, struct entry *entry)
{
    nf_names names = {0};
    bool ok = !entry->values[NODES] ||
              nf_hostlist_expand(reader->topology, entry->line, entry->values[NODES],
                                 &reader->arena, &names, reader->error);

    reader->links += names.count;
    if (reader->links > NF_TOPO_LINKS_MAX)
        return nf_topo_fail(reader->topology, entry->line, reader->error,
                            "there are more than %d links", NF_TOPO_LINKS_MAX);
    for (uint32_t i = 0; ok && i < names.count; i++)
        ok = nf_topo_find(reader->topology, names.at[i]) != NF_NONE ||
             nf_topo_add_node(reader->topology,
                              (struct nf_topo_node){names.at[i], .line = entry->line},
                              reader->error);
    return ok;
}

static bool add_switch(struct reader *reader, struct entry *entry)
{
    const char *name = entry->values[entry->values[SWITCH_NAME] ? SWITCH_NAME : BLOCK_NAME];

    if (entry->values[SWITCH_NAME] && !entry->values[NODES] && !entry->values[SWITCHES])
        return nf_topo_fail(reader->topology, entry->line, reader->error,
                            "switch '%.64s' has no Nodes or Switches; is the file cut off?", name);
    entry->node = reader->topology->nodes.count;
    return nf_topo_add_node(reader->topology,
                            (struct nf_topo_node){name, .line = entry->line, .is_switch = true},
                            reader->error);
}

static bool add_links(struct reader *reader, struct entry *entry)
{
    nf_numbers below = {0};

    for (enum key key = NODES; key <= SWITCHES; key++) {
        if (entry->values[key] &&
            !nf_hostlist_find(reader->topology, entry->line, entry->values[key], &reader->arena,
                              &below, reader->error))
            return false;
    }
    uint32_t first = reader->topology->links.count;
    for (uint32_t i = 0; i < below.count; i++) {
        uint32_t arc = nf_topo_find_arc(reader->topology, below.at[i], entry->node);
        /* Slurm ignores repeated names in a list. */
        bool repeated = arc != NF_NONE && arc / 2 >= first;

        if (!repeated && !link_below(reader, entry, below.at[i]))
            return false;
    }
    return true;
}

static bool for_each(struct reader *reader, bool (*step)(struct reader *, struct entry *))
{
    for (uint32_t i = 0; i < reader->entries.count; i++) {
        if (!step(reader, &reader->entries.at[i]))
            return false;
    }
    return true;
}

/* The file does not say what joins the blocks, so one switch is assumed. */
static bool join_blocks(struct reader *reader)
{
    struct entry core = {.node = reader->topology->nodes.count};
    bool ok = true;

    for (uint32_t i = 0; ok && reader->entries.count > 1 && i < reader->entries.count; i++) {
        if (!reader->entries.at[i].values[BLOCK_NAME])
            continue;
        core.line = reader->entries.at[i].line;
        if (core.node == reader->topology->nodes.count)
            ok = nf_topo_import_node(
                reader->topology,
                (struct nf_topo_node){"core", .line = core.line, .is_switch = true}, reader->error);
        ok = ok && link_below(reader, &core, reader->entries.at[i].node);
    }
    return ok;
}

bool nf_read_slurm(struct nf_topology *topology, char *text, struct nf_error *error)
{
    struct reader reader = {topology, error};
    bool ok = read_entries(&reader, text, 0) && for_each(&reader, add_hosts) &&
              for_each(&reader, add_switch) && for_each(&reader, add_links) && join_blocks(&reader);

    nf_arena_free(&reader.arena);
    return ok;
}
