#include "planning/topo/read_slurm_yaml.h"

#include "base/log.h"
#include "base/units.h"
#include "planning/topo/formats.h"
#include "planning/topo/slurm.h"
#include "planning/topo/workers.h"

#include <string.h>

enum key {
    TREE = NF_SLURM_SWITCH,
    BLOCK = NF_SLURM_BLOCK,
    RING = NF_SLURM_RING,
    FLAT,
    TORUS,
    NAME,
    IS_DEFAULT,
    ONE_NODE_SELECT,
    KEY_COUNT
};

/* The keys of a plugin's mapping start with its list of units. A unit's keys are its name, its
 * hosts and its switches. */
static const struct {
    const char *keys[3];
    const char *unit_keys[4];
} plugins[] = {
    [TREE] = {{"switches"}, {"switch", "nodes", "children"}},
    [BLOCK] = {{"blocks", "block_sizes"}, {"block", "nodes"}},
    [RING] = {{"rings"}, {"ring", "nodes"}},
};

/* One of the file's topologies. */
struct entry {
    const char *name;
    enum key plugin;
    const yaml_node_t *mapping;
    const yaml_node_t *definition;
    bool is_default;
};

struct reader {
    struct nf_document *document;
    struct nf_arena arena;
    NF_LIST(struct entry) entries;
    char names[160]; /* As many of the entries' names as a message has room for. */
    nf_slurm_units units;
    uint64_t text_size; /* The bytes of all the units' texts, which aliases can repeat. */
};

#define fail(reader, node, ...) nf_document_fail((reader)->document, node, __VA_ARGS__)

/* ---- Which topology ---- */

static bool read_flag(struct reader *reader, const yaml_node_t *node, const char *what, bool *flag)
{
    return nf_is_blank(node) || nf_document_parsed(reader->document, node,
                                                   nf_parse_switch(what, nf_text_of(node), flag,
                                                                   reader->document->error));
}

static bool find_plugin(struct reader *reader, const yaml_node_t *const *values,
                        struct entry *entry)
{
    bool is_flat = values[FLAT] && values[FLAT]->type == YAML_MAPPING_NODE;
    unsigned count = 0;

    if (!is_flat && !read_flag(reader, values[FLAT], "flat", &is_flat))
        return false;
    for (enum key key = TREE; key <= TORUS; key++) {
        if (key == FLAT ? !is_flat : nf_is_blank(values[key]))
            continue;
        entry->plugin = key;
        entry->definition = values[key];
        count++;
    }
    return count == 1 ||
           fail(reader, entry->mapping,
                "topology '%.64s' needs one of tree, block, ring and flat, and has %u", entry->name,
                count);
}

static bool add_entry(struct reader *reader, const yaml_node_t *mapping)
{
    static const char *const keys[] = {"tree",
                                       "block",
                                       "ring",
                                       "flat",
                                       "torus3d",
                                       "topology",
                                       "cluster_default",
                                       "enable_one_node_select",
                                       NULL};
    const yaml_node_t *values[KEY_COUNT] = {0};
    struct entry entry = {.mapping = mapping};
    size_t used = strlen(reader->names);

    if (!nf_document_fields(reader->document, mapping, "an item of Slurm's topology.yaml", keys,
                            values))
        return false;
    if (nf_is_blank(values[NAME]))
        return fail(reader, mapping, "a topology needs a name, as in 'topology: fabric'");
    entry.name = nf_text_of(values[NAME]);
    if (!read_flag(reader, values[IS_DEFAULT], keys[IS_DEFAULT], &entry.is_default) ||
        !find_plugin(reader, values, &entry))
        return false;
    snprintf(reader->names + used, sizeof reader->names - used, "%s%.64s", used ? ", " : "",
             entry.name);
    NF_PUSH(&reader->arena, reader->entries, entry);
    return true;
}

/* Slurm takes the first default, or else the first topology. But a flat one says nothing about the
 * network and a torus cannot be read, so those come last. */
static int preference(const struct entry *entry)
{
    return 2 * (entry->plugin < FLAT) + entry->is_default;
}

static const struct entry *find_default(const struct reader *reader)
{
    const struct entry *best = reader->entries.at;

    for (uint32_t i = 1; i < reader->entries.count; i++) {
        if (preference(&reader->entries.at[i]) > preference(best))
            best = &reader->entries.at[i];
    }
    if (reader->entries.count > 1)
        nf_log("%s: reading '%.64s'; --topology chooses among: %s",
               reader->document->topology->source, best->name, reader->names);
    return best;
}

static const struct entry *find_named(const struct reader *reader, const char *name)
{
    for (uint32_t i = 0; i < reader->entries.count; i++) {
        if (strcmp(reader->entries.at[i].name, name) == 0)
            return &reader->entries.at[i];
    }
    (void)nf_topo_fail(reader->document->topology, 0, reader->document->error,
                       "it has no topology '%.64s', only: %s", name, reader->names);
    return NULL;
}

/* ---- Its switches, blocks or rings ---- */

static bool read_text(struct reader *reader, const yaml_node_t *node, const char *what,
                      const char **text)
{
    if (nf_is_blank(node))
        return true;
    if (node->type != YAML_SCALAR_NODE)
        return fail(reader, node, "%s takes one text, such as \"n[1-4],login\"", what);
    *text = nf_text_of(node);
    reader->text_size += node->data.scalar.length;
    return reader->text_size <= NF_TOPO_FILE_MAX ||
           fail(reader, node, "its aliases expand to more than a file may hold");
}

static bool add_unit(struct reader *reader, enum key plugin, const yaml_node_t *mapping)
{
    const char *const *keys = plugins[plugin].unit_keys;
    const yaml_node_t *values[3] = {0};
    struct nf_slurm_unit unit = {(enum nf_slurm_kind)plugin, nf_line_of(mapping)};

    if (!nf_document_fields(reader->document, mapping, keys[0], keys, values) ||
        !read_text(reader, values[0], keys[0], &unit.name) ||
        !read_text(reader, values[1], "nodes", &unit.hosts) ||
        !read_text(reader, values[2], "children", &unit.switches))
        return false;
    NF_PUSH(&reader->arena, reader->units, unit);
    return unit.name ||
           fail(reader, mapping, "a %s needs a name, as in '%s: a1'", keys[0], keys[0]);
}

/* A flat topology names no hosts, so the workers are put on one switch. */
static bool add_flat(struct reader *reader, const struct entry *entry, const char *workers)
{
    if (!workers || strcasecmp(workers, NF_LARGEST_ISLAND) == 0)
        return fail(reader, entry->mapping,
                    "topology '%.64s' is flat, and names no hosts: list them with --workers",
                    entry->name);
    NF_PUSH(&reader->arena, reader->units,
            (struct nf_slurm_unit){NF_SLURM_SWITCH, nf_line_of(entry->mapping), "switch", workers});
    return true;
}

static bool add_units(struct reader *reader, const struct entry *entry, const char *workers)
{
    const yaml_node_t *values[2] = {0};

    if (entry->plugin == FLAT)
        return add_flat(reader, entry, workers);
    if (entry->plugin == TORUS)
        return fail(reader, entry->mapping,
                    "topology '%.64s' is a torus, and netfold reads tree, block, ring and flat",
                    entry->name);
    if (!nf_document_fields(reader->document, entry->definition, "this kind of topology",
                            plugins[entry->plugin].keys, values))
        return false;
    for (uint32_t i = 0; i < nf_item_count(values[0]); i++) {
        if (!add_unit(reader, entry->plugin, nf_item(reader->document, values[0], i)))
            return false;
    }
    return true;
}

static bool read_list(struct reader *reader, const yaml_node_t *list,
                      const struct nf_topo_options *options)
{
    struct nf_topology *topology = reader->document->topology;

    for (uint32_t i = 0; i < nf_item_count(list); i++) {
        if (!add_entry(reader, nf_item(reader->document, list, i)))
            return false;
    }
    if (reader->entries.count == 0)
        return fail(reader, list, "its list of topologies is empty");
    const struct entry *entry =
        options->name ? find_named(reader, options->name) : find_default(reader);
    if (!entry)
        return false;
    topology->format = "Slurm";
    topology->name = nf_arena_print(&topology->arena, "%s", entry->name);
    return add_units(reader, entry, options->workers) &&
           nf_slurm_build(topology, &reader->units, reader->document->error);
}

bool nf_read_slurm_yaml(struct nf_document *document, const yaml_node_t *list,
                        const struct nf_topo_options *options)
{
    struct reader reader = {document};
    bool ok = read_list(&reader, list, options);

    nf_arena_free(&reader.arena);
    return ok;
}
