#include "base/units.h"
#include "planning/topo/circuits.h"
#include "planning/topo/document.h"
#include "planning/topo/formats.h"
#include "planning/topo/hostlist.h"
#include "planning/topo/read_slurm_yaml.h"

#include <string.h>

/* The most mentions of nodes in links and jobs, after ranges and aliases are expanded. */
#define MENTIONS_MAX 1000000
#define CABLES_MAX 4096

struct reader {
    struct nf_document document;
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_arena scratch;
    uint64_t mentions;
};

#define fail(reader, node, ...) nf_document_fail(&(reader)->document, node, __VA_ARGS__)

/* ---- Values. Each leaves the value alone if the node is missing. ---- */

#define READ(reader, node, parse, what, ...)                  \
    (!(node) || nf_document_parsed(&(reader)->document, node, \
                                   parse(what, nf_text_of(node), __VA_ARGS__, (reader)->error)))

static bool read_rate(struct reader *reader, const yaml_node_t *node, const char *what,
                      uint64_t *rate)
{
    return READ(reader, node, nf_parse_rate, what, rate);
}

static bool read_delay(struct reader *reader, const yaml_node_t *node, const char *what,
                       nf_time *delay)
{
    return READ(reader, node, nf_parse_delay, what, delay);
}

static bool read_count(struct reader *reader, const yaml_node_t *node, const char *what,
                       uint32_t most, uint32_t *count)
{
    uint64_t wide = *count;
    bool ok = READ(reader, node, nf_parse_count, what, 1, most, &wide);

    *count = (uint32_t)wide;
    return ok;
}

static bool read_choice(struct reader *reader, const yaml_node_t *node, const char *what,
                        const char *(*name_of)(unsigned), unsigned count, unsigned *value)
{
    return READ(reader, node, nf_parse_choice, what, name_of, count, value);
}

static bool read_text(struct reader *reader, const yaml_node_t *node, const char *what,
                      const char **text)
{
    if (!node)
        return true;
    *text =
        nf_arena_print(&reader->topology->arena, "%.*s", NF_TOPO_NAME_MAX + 1, nf_text_of(node));
    return (node->type == YAML_SCALAR_NODE && **text && strlen(*text) <= NF_TOPO_NAME_MAX) ||
           fail(reader, node, "%s is not a text of 1 to %d bytes", what, NF_TOPO_NAME_MAX);
}

static bool read_members(struct reader *reader, const yaml_node_t *list, struct nf_arena *arena,
                         nf_numbers *nodes)
{
    for (uint32_t i = 0; i < nf_item_count(list); i++) {
        const yaml_node_t *item = nf_item(&reader->document, list, i);
        uint32_t before = nodes->count;

        if (item->type != YAML_SCALAR_NODE)
            return fail(reader, item, "a list of nodes holds names, and nothing nested");
        if (!nf_hostlist_find(reader->topology, nf_line_of(item), nf_text_of(item), arena, nodes,
                              reader->error))
            return false;
        /* An alias can repeat a long text that names few nodes, so the text's length counts too. */
        reader->mentions +=
            nf_max(nodes->count - before, nf_divide_up(item->data.scalar.length, NF_TOPO_NAME_MAX));
        if (reader->mentions > MENTIONS_MAX)
            return fail(reader, item, "links and jobs name more than %d nodes", MENTIONS_MAX);
    }
    return true;
}

/* ---- Nodes ---- */

static const char *role_name(unsigned is_switch)
{
    return is_switch ? "switch" : "host";
}

static bool read_agg(struct reader *reader, const yaml_node_t *agg, struct nf_topo_node *node)
{
    static const char *const keys[] = {"rate", "memory", NULL};
    const yaml_node_t *values[2] = {0};

    node->aggregates = agg != NULL;
    if (agg && nf_is_blank(agg))
        return fail(reader, agg, "agg has no value: write true, false, or its limits");
    if (agg && agg->type == YAML_SCALAR_NODE)
        return READ(reader, agg, nf_parse_switch, "agg", &node->aggregates);
    return nf_document_fields(&reader->document, agg, "agg", keys, values) &&
           read_rate(reader, values[0], "rate", &node->agg_rate) &&
           READ(reader, values[1], nf_parse_size, "memory", 1, NF_MIB * NF_MIB, &node->agg_memory);
}

static bool read_optical(struct reader *reader, const yaml_node_t *optical,
                         struct nf_topo_node *node)
{
    static const char *const keys[] = {"ports", "rate", "first", NULL};
    const yaml_node_t *values[3] = {0};

    return !optical ||
           (nf_document_fields(&reader->document, optical, "optical", keys, values) &&
            ((values[0] && values[1]) || fail(reader, optical, "optical needs ports and a rate")) &&
            read_count(reader, values[0], "ports", NF_OPTICAL_PORTS_MAX, &node->optical_ports) &&
            read_rate(reader, values[1], "rate", &node->optical_rate) &&
            read_count(reader, values[2], "first", NF_OCS_PORTS_MAX, &node->optical_first));
}

static bool read_node(struct reader *reader, const yaml_node_t *key, const yaml_node_t *mapping)
{
    enum {
        ROLE,
        ADDRESS,
        AGG,
        OPTICAL,
        COUNT
    };
    static const char *const keys[] = {"role", "address", "agg", "optical", NULL};
    const yaml_node_t *values[COUNT] = {0};
    struct nf_topo_node node = {.line = nf_line_of(key)};
    nf_names names = {0};
    unsigned role = 0;

    if (!nf_document_fields(&reader->document, mapping, "a node", keys, values) ||
        !read_choice(reader, values[ROLE], "role", role_name, 2, &role) ||
        !read_text(reader, values[ADDRESS], "an address", &node.address) ||
        !read_agg(reader, values[AGG], &node) || !read_optical(reader, values[OPTICAL], &node) ||
        !nf_hostlist_expand(reader->topology, node.line, nf_text_of(key), &reader->scratch, &names,
                            reader->error))
        return false;
    if (names.count == 0)
        return fail(reader, key, "a node has no name");
    if (node.address && names.count > 1)
        return fail(reader, key, "%u nodes cannot share one address", names.count);
    node.is_switch = role;
    for (uint32_t i = 0; i < names.count; i++) {
        node.name = names.at[i];
        if (!nf_topo_add_node(reader->topology, node, reader->error))
            return false;
    }
    return true;
}

static bool read_nodes(struct reader *reader, const yaml_node_t *nodes)
{
    yaml_document_t *yaml = &reader->document.yaml;

    if (nf_is_blank(nodes))
        return true;
    if (nodes->type != YAML_MAPPING_NODE)
        return fail(reader, nodes, "nodes is a mapping from names, as in h[1-4]: {role: host}");
    for (const yaml_node_pair_t *pair = nodes->data.mapping.pairs.start;
         pair < nodes->data.mapping.pairs.top; pair++) {
        if (!read_node(reader, yaml_document_get_node(yaml, pair->key),
                       yaml_document_get_node(yaml, pair->value)))
            return false;
    }
    return true;
}

/* ---- Links ---- */

/* A load of 0 needs no unit. */
static bool read_load(struct reader *reader, const yaml_node_t *node, uint64_t *load)
{
    const char *text = node ? nf_text_of(node) : "0";

    return (*text == '0' && !strpbrk(text, "123456789")) || read_rate(reader, node, "load", load);
}

static bool read_link(struct reader *reader, const yaml_node_t *mapping)
{
    enum {
        A,
        B,
        RATE,
        LOAD,
        CABLES,
        DELAY,
        COUNT
    };
    static const char *const keys[] = {"a", "b", "rate", "load", "cables", "delay", NULL};
    const yaml_node_t *values[COUNT] = {0};
    struct nf_topo_link link = {.line = nf_line_of(mapping)};
    nf_numbers a = {0};
    nf_numbers b = {0};

    if (!nf_document_fields(&reader->document, mapping, "a link", keys, values) ||
        !read_members(reader, values[A], &reader->scratch, &a) ||
        !read_members(reader, values[B], &reader->scratch, &b) ||
        !read_rate(reader, values[RATE], "rate", &link.rate) ||
        !read_load(reader, values[LOAD], &link.load) ||
        !read_delay(reader, values[DELAY], "delay", &link.delay) ||
        !read_count(reader, values[CABLES], "cables", CABLES_MAX, &link.cables))
        return false;
    if (a.count == 0 || b.count == 0)
        return fail(reader, mapping, "a link needs both its ends, a and b");
    if ((uint64_t)a.count * b.count > NF_TOPO_LINKS_MAX)
        return fail(reader, mapping, "there are more than %d links", NF_TOPO_LINKS_MAX);
    for (uint32_t i = 0; i < a.count * b.count; i++) {
        link.ends[0] = a.at[i / b.count];
        link.ends[1] = b.at[i % b.count];
        if (!nf_topo_add_link(reader->topology, link, reader->error))
            return false;
    }
    return true;
}

/* ---- Jobs ---- */

static const char *collective_name(unsigned reduces)
{
    return reduces ? "reduce" : "allreduce";
}

static bool check_members(struct reader *reader, const yaml_node_t *list, const nf_numbers *nodes,
                          bool workers)
{
    struct nf_arena arena = {0};
    bool *seen = NF_NEW(&arena, bool, reader->topology->nodes.count);
    bool ok = true;

    for (uint32_t i = 0; ok && i < nodes->count; i++) {
        const struct nf_topo_node *node = &reader->topology->nodes.at[nodes->at[i]];

        if (seen[nodes->at[i]])
            ok = fail(reader, list, "duplicate node '%s' in the list", node->name);
        else if (node->is_switch && (workers || !node->aggregates))
            ok = fail(reader, list, "'%s' is a switch%s", node->name,
                      workers ? ", and cannot be a worker" : " without agg, so not a server");
        seen[nodes->at[i]] = true;
    }
    nf_arena_free(&arena);
    return ok;
}

static bool add_job(struct reader *reader, const yaml_node_t *mapping, struct nf_topo_job job)
{
    struct nf_topology *topology = reader->topology;

    if (job.workers.count == 0)
        return fail(reader, mapping, "job '%s' has no workers", job.name);
    if (topology->jobs.count == NF_TOPO_JOBS_MAX)
        return fail(reader, mapping, "there are more than %d jobs", NF_TOPO_JOBS_MAX);
    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        if (strcmp(topology->jobs.at[i].name, job.name) == 0)
            return fail(reader, mapping, "duplicate job '%s', first on line %u", job.name,
                        topology->jobs.at[i].line);
    }
    if (job.reduces && job.servers.count == 0)
        NF_PUSH(&topology->arena, job.servers, job.workers.at[0]);
    NF_PUSH(&topology->arena, topology->jobs, job);
    return true;
}

static bool read_job(struct reader *reader, const yaml_node_t *mapping)
{
    enum {
        NAME,
        WORKERS,
        COLLECTIVE,
        SERVERS,
        FOLD,
        WEIGHT,
        COUNT
    };
    static const char *const keys[] = {"name",         "workers", "collective", "servers",
                                       "workers_fold", "weight",  NULL};
    const yaml_node_t *values[COUNT] = {0};
    struct nf_arena *arena = &reader->topology->arena;
    struct nf_topo_job job = {
        .name = nf_arena_print(arena, "job%u", reader->topology->jobs.count + 1),
        .line = nf_line_of(mapping),
        .weight = 1,
        .workers_fold = true,
    };
    unsigned collective = 0;
    bool ok =
        nf_document_fields(&reader->document, mapping, "a job", keys, values) &&
        read_text(reader, values[NAME], "a job's name", &job.name) &&
        read_members(reader, values[WORKERS], arena, &job.workers) &&
        read_members(reader, values[SERVERS], arena, &job.servers) &&
        check_members(reader, values[WORKERS], &job.workers, true) &&
        check_members(reader, values[SERVERS], &job.servers, false) &&
        read_choice(reader, values[COLLECTIVE], "collective", collective_name, 2, &collective) &&
        READ(reader, values[FOLD], nf_parse_switch, "workers_fold", &job.workers_fold) &&
        READ(reader, values[WEIGHT], nf_parse_weight, "weight", &job.weight);

    job.reduces = collective;
    return ok && add_job(reader, mapping, job);
}

/* ---- The whole ---- */

static bool read_each(struct reader *reader, const yaml_node_t *list,
                      bool (*read)(struct reader *, const yaml_node_t *))
{
    for (uint32_t i = 0; i < nf_item_count(list); i++) {
        if (!read(reader, nf_item(&reader->document, list, i)))
            return false;
    }
    return true;
}

static bool read_ocs(struct reader *reader, const yaml_node_t *ocs)
{
    static const char *const keys[] = {"reconfigure", "ports", "delay", NULL};
    const yaml_node_t *values[3] = {0};

    return nf_document_fields(&reader->document, ocs, "ocs", keys, values) &&
           read_delay(reader, values[0], "reconfigure", &reader->topology->reconfigure) &&
           read_count(reader, values[1], "ports", NF_OCS_PORTS_MAX, &reader->topology->ocs_ports) &&
           read_delay(reader, values[2], "delay", &reader->topology->circuit_delay);
}

static bool read_lab(struct reader *reader, const yaml_node_t *lab)
{
    static const char *const keys[] = {NF_CONDITION_KEYS, "delay", NULL};
    const yaml_node_t *values[NF_CONDITION_COUNT + 1] = {0};
    struct nf_conditions *conditions = &reader->topology->conditions;
    const char *texts[NF_CONDITION_COUNT] = {0};

    if (!nf_document_fields(&reader->document, lab, "lab", keys, values) ||
        !read_delay(reader, values[NF_CONDITION_COUNT], "delay", &conditions->delay))
        return false;
    for (size_t i = 0; i < NF_CONDITION_COUNT; i++)
        texts[i] = values[i] ? nf_text_of(values[i]) : NULL;
    return nf_document_parsed(&reader->document, lab,
                              nf_conditions_read(conditions, texts, true, reader->error));
}

/* A later version may have other keys, so this comes before they are looked at. */
static bool check_version(struct reader *reader, const yaml_node_t *root)
{
    yaml_document_t *yaml = &reader->document.yaml;
    uint32_t version = NF_TOPO_VERSION;

    if (root->type != YAML_MAPPING_NODE)
        return fail(reader, root,
                    "this is no topology: not netfold's YAML, Slurm's topology.conf or "
                    "topology.yaml, the output of ibnetdiscover, or GraphML");
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const yaml_node_t *value = yaml_document_get_node(yaml, pair->value);

        if (strcasecmp(nf_text_of(yaml_document_get_node(yaml, pair->key)), "version") != 0)
            continue;
        if (!read_count(reader, value, "version", UINT32_MAX, &version))
            return false;
        if (version != NF_TOPO_VERSION)
            return fail(reader, value, "it has version %u, and this netfold reads version %d",
                        version, NF_TOPO_VERSION);
    }
    return true;
}

static bool read_root(struct reader *reader, const yaml_node_t *root)
{
    enum {
        VERSION,
        NODES,
        LINKS,
        JOBS,
        ROUTING,
        RTT,
        OCS,
        LAB,
        COUNT
    };
    static const char *const keys[] = {"version", "nodes", "links", "jobs", "routing",
                                       "rtt",     "ocs",   "lab",   NULL};
    const yaml_node_t *values[COUNT] = {0};
    unsigned routing = 0;
    bool ok = check_version(reader, root) &&
              nf_document_fields(&reader->document, root, "a topology", keys, values) &&
              read_nodes(reader, values[NODES]) && read_each(reader, values[LINKS], read_link) &&
              read_each(reader, values[JOBS], read_job) &&
              read_choice(reader, values[ROUTING], "routing", nf_routing_name, NF_ROUTING_COUNT,
                          &routing) &&
              read_delay(reader, values[RTT], "rtt", &reader->topology->rtt) &&
              read_ocs(reader, values[OCS]) && read_lab(reader, values[LAB]);

    reader->topology->routing = (enum nf_routing)routing;
    return ok;
}

bool nf_read_yaml(struct nf_topology *topology, const struct nf_topo_file *file,
                  struct nf_error *error)
{
    struct reader reader = {{topology, error}, topology, error};

    if (!nf_document_open(&reader.document, file->text))
        return false;
    const yaml_node_t *root = yaml_document_get_root_node(&reader.document.yaml);
    bool ok = !root || (root->type == YAML_SEQUENCE_NODE
                            ? nf_read_slurm_yaml(&reader.document, root, file->options)
                            : read_root(&reader, root));
    nf_document_close(&reader.document);
    nf_arena_free(&reader.scratch);
    return ok;
}
