#include "planning/topo/shapes.h"

#include "base/units.h"
#include "planning/topo/circuits.h"

#include <string.h>

#define RANGE_STEPS 1000
#define GBIT UINT64_C(1000000000)

bool nf_shape_read_range(nf_quantity_parser *parse, const char *what, const char *text,
                         struct nf_range *range, struct nf_error *error)
{
    char low[64];

    if (!text)
        return true;
    const char *dash = *text ? strchr(text + 1, '-') : NULL;
    /* A dash may also be an exponent's sign. */
    if (dash && parse(what, text, &range->low, error))
        dash = NULL;
    snprintf(low, sizeof low, "%.*s", (int)(dash ? (size_t)(dash - text) : strlen(text)), text);
    return parse(what, low, &range->low, error) &&
           parse(what, dash ? dash + 1 : text, &range->high, error) &&
           (range->low <= range->high ||
            nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' runs downwards", what, text));
}

static uint32_t draw(struct nf_builder *builder, uint32_t low, uint32_t high)
{
    return low + (uint32_t)nf_draw_below(&builder->random, nf_max(high - low + 1, 1));
}

uint64_t nf_shape_draw(struct nf_builder *builder, struct nf_range range)
{
    return range.low + (range.high - range.low) * draw(builder, 0, RANGE_STEPS) / RANGE_STEPS;
}

/* If `fallback` is 0, the key is required. */
static bool read_size(struct nf_builder *builder, const char *key, const char *text,
                      uint32_t fallback, uint32_t *size)
{
    uint64_t wide = fallback;
    bool ok =
        text ? nf_parse_count(key, text, 1, NF_TOPO_NODES_MAX, &wide, builder->error)
             : fallback > 0 ||
                   nf_fail(builder->error, NETFOLD_ERR_INVALID, "a %s needs %s=, as in %s:%s=4",
                           builder->topology->format, key, builder->topology->format, key);

    *size = (uint32_t)wide;
    return ok;
}

/* The nodes are numbered from 1, except for a star's only switch. */
static bool add_nodes(struct nf_builder *builder, const char *stem, uint64_t count, bool switches)
{
    char name[32];

    if (builder->topology->nodes.count + count > NF_TOPO_NODES_MAX)
        return nf_topo_fail(builder->topology, 0, builder->error, "there are more than %d nodes",
                            NF_TOPO_NODES_MAX);
    for (uint32_t i = 1; i <= count; i++) {
        snprintf(name, sizeof name, strcmp(stem, "switch") != 0 || count > 1 ? "%s%u" : "%s", stem,
                 i);
        if (!nf_topo_add_node(builder->topology, (struct nf_topo_node){name, .is_switch = switches},
                              builder->error))
            return false;
    }
    return true;
}

static bool add_hosts(struct nf_builder *builder, uint64_t count)
{
    builder->hosts = (uint32_t)count;
    return add_nodes(builder, "h", count, false);
}

static bool join(struct nf_builder *builder, uint32_t a, uint32_t b, struct nf_range rates)
{
    return nf_topo_add_link(builder->topology,
                            (struct nf_topo_link){{a, b}, nf_shape_draw(builder, rates)},
                            builder->error);
}

/* Links each run of `each` hosts to the next switch. */
static bool hang_hosts(struct nf_builder *builder, uint32_t each)
{
    bool ok = true;

    for (uint32_t host = 0; ok && host < builder->hosts; host++)
        ok = join(builder, host, builder->hosts + host / each, builder->rates);
    return ok;
}

bool nf_shape_add_spares(struct nf_builder *builder, uint32_t count)
{
    struct nf_topology *topology = builder->topology;
    uint32_t first = topology->nodes.count;
    bool ok = add_nodes(builder, "ps", count, false);

    for (uint32_t i = 0; ok && i < count; i++) {
        uint32_t arc = topology->nodes.at[(uint64_t)i * builder->hosts / count].arcs.at[0];

        topology->nodes.at[first + i].aggregates = true;
        ok = join(builder, first + i, nf_arc_to(topology, arc), builder->rates);
    }
    return ok;
}

static bool build_star(struct nf_builder *builder, const char *const *texts)
{
    uint32_t hosts = 0;

    return read_size(builder, "hosts", texts[0], 0, &hosts) && add_hosts(builder, hosts) &&
           add_nodes(builder, "switch", 1, true) && hang_hosts(builder, hosts);
}

static bool build_leaf_spine(struct nf_builder *builder, const char *const *texts)
{
    struct nf_range uplink = builder->rates;
    uint32_t leaves = 0;
    uint32_t spines = 0;
    uint32_t each = 0;
    bool ok = read_size(builder, "leaves", texts[0], 0, &leaves) &&
              read_size(builder, "spines", texts[1], 2, &spines) &&
              read_size(builder, "hosts", texts[2], 4, &each) &&
              nf_shape_read_range(nf_parse_rate, "uplink", texts[3], &uplink, builder->error) &&
              add_hosts(builder, (uint64_t)leaves * each) &&
              add_nodes(builder, "leaf", leaves, true) &&
              add_nodes(builder, "spine", spines, true) && hang_hosts(builder, each);

    for (uint32_t i = 0; ok && i < leaves * spines; i++)
        ok = join(builder, builder->hosts + i / spines, builder->hosts + leaves + i % spines,
                  uplink);
    return ok;
}

/* Racks that only a circuit switch joins. */
static bool build_optical(struct nf_builder *builder, const char *const *texts)
{
    struct nf_topology *topology = builder->topology;
    uint32_t racks = 0;
    uint32_t each = 0;
    uint64_t ports = 2;
    uint64_t rate = builder->rates.high ? builder->rates.high : 100 * GBIT;

    if (!read_size(builder, "racks", texts[0], 0, &racks) ||
        !read_size(builder, "hosts", texts[1], 4, &each) ||
        (texts[2] &&
         !nf_parse_count("ports", texts[2], 1, NF_OPTICAL_PORTS_MAX, &ports, builder->error)) ||
        (texts[3] && !nf_parse_rate("circuit", texts[3], &rate, builder->error)) ||
        !nf_parse_delay("reconfigure", texts[4] ? texts[4] : "25ms", &topology->reconfigure,
                        builder->error) ||
        !add_hosts(builder, (uint64_t)racks * each) || !add_nodes(builder, "tor", racks, true))
        return false;
    for (uint32_t node = builder->hosts; node < topology->nodes.count; node++) {
        topology->nodes.at[node].optical_ports = (uint32_t)ports;
        topology->nodes.at[node].optical_rate = rate;
    }
    return hang_hosts(builder, each);
}

/* k pods, each of k/2 edge switches and k/2 middle ones, under (k/2)^2 cores. */
static bool build_fat_tree(struct nf_builder *builder, const char *const *texts)
{
    uint32_t k = 0;

    if (!read_size(builder, "k", texts[0], 0, &k))
        return false;
    if (k % 2 == 1 || k == 0)
        return nf_fail(builder->error, NETFOLD_ERR_INVALID, "a fat-tree's k is even, not %u", k);
    uint32_t half = k / 2;
    bool ok = add_hosts(builder, (uint64_t)k * half * half) &&
              add_nodes(builder, "edge", (uint64_t)k * half, true) &&
              add_nodes(builder, "mid", (uint64_t)k * half, true) &&
              add_nodes(builder, "core", (uint64_t)half * half, true) && hang_hosts(builder, half);
    uint32_t edges = builder->hosts;
    uint32_t mids = edges + k * half;
    uint32_t cores = mids + k * half;

    for (uint32_t i = 0; ok && i < builder->hosts; i++)
        ok = join(builder, edges + i / half, mids + i / half / half * half + i % half,
                  builder->rates);
    for (uint32_t i = 0; ok && i < builder->hosts; i++)
        ok = join(builder, mids + i / half, cores + i % (half * half), builder->rates);
    return ok;
}

/* A host's number has k + 1 digits to the base n. Hosts that differ in one digit share a switch. */
static bool build_bcube(struct nf_builder *builder, const char *const *texts)
{
    uint32_t n = 0;
    uint64_t k = 1;
    uint64_t hosts = 1;

    if (!read_size(builder, "n", texts[0], 0, &n) ||
        (texts[1] && !nf_parse_count("k", texts[1], 0, 16, &k, builder->error)))
        return false;
    for (uint64_t level = 0; level <= k; level++)
        hosts = nf_min(hosts * n, UINT32_MAX);
    uint32_t each = (uint32_t)hosts / n;
    bool ok = add_hosts(builder, hosts) && add_nodes(builder, "s", (k + 1) * each, true);
    for (uint32_t level = 0, unit = 1; level <= k; level++, unit *= n) {
        for (uint32_t host = 0; ok && host < hosts; host++)
            ok = join(builder, host,
                      builder->hosts + level * each + host / unit / n * unit + host % unit,
                      builder->rates);
    }
    return ok;
}

/* ---- Anything, for trying out algorithms ---- */

static bool join_at_random(struct nf_builder *builder, uint32_t switches)
{
    /* Hosts' links draw from the top of the range. Otherwise the slowest of them would be the
     * bottleneck in nearly every case. */
    struct nf_range access = {(builder->rates.low + 3 * builder->rates.high) / 4,
                              builder->rates.high};
    uint32_t first = builder->hosts;
    bool ok = true;

    for (uint32_t host = 0; ok && host < builder->hosts; host++)
        ok = join(builder, host, first + draw(builder, 0, switches - 1), access);
    for (uint32_t i = 1; ok && i < switches; i++)
        ok = join(builder, first + i, first + draw(builder, 0, i - 1), builder->rates);
    for (uint32_t more = draw(builder, 0, 4 * switches); ok && more > 0; more--) {
        uint32_t a = first + draw(builder, 0, switches - 1);
        uint32_t b = first + draw(builder, 0, switches - 1);

        if (a != b && nf_topo_find_arc(builder->topology, a, b) == NF_NONE)
            ok = join(builder, a, b, builder->rates);
    }
    return ok;
}

static void vary(struct nf_builder *builder, uint32_t spares)
{
    struct nf_topology *topology = builder->topology;

    for (uint32_t i = builder->hosts; i < topology->links.count; i++) {
        if (draw(builder, 0, 4) == 0)
            topology->links.at[i].load = topology->links.at[i].rate / 10 * draw(builder, 1, 5);
    }
    for (uint32_t i = builder->hosts; i < topology->nodes.count; i++) {
        struct nf_topo_node *node = &topology->nodes.at[i];

        node->aggregates = i >= topology->nodes.count - spares || draw(builder, 0, 1);
        if (node->aggregates && draw(builder, 0, 2) > 0)
            node->agg_rate = nf_shape_draw(builder, builder->rates) * draw(builder, 1, 4);
    }
}

/* Half of the random topologies that have spare hosts get a reduce job, as in InArt. */
static bool build_random(struct nf_builder *builder, const char *const *texts)
{
    struct nf_topology *topology = builder->topology;
    struct nf_topo_job job = {.name = "push", .weight = 1, .reduces = true};
    uint32_t spares = draw(builder, 0, 3);
    uint32_t hosts = 0;
    uint32_t switches = 0;

    if (builder->rates.high == 0)
        builder->rates = (struct nf_range){10 * GBIT, 100 * GBIT};
    if (!read_size(builder, "hosts", texts[0], draw(builder, 4, 24), &hosts) ||
        !read_size(builder, "switches", texts[1], draw(builder, 1, 10), &switches) ||
        !add_hosts(builder, hosts) || !add_nodes(builder, "s", switches, true) ||
        !join_at_random(builder, switches) || !add_nodes(builder, "spare", spares, false))
        return false;
    for (uint32_t i = hosts + switches; i < topology->nodes.count; i++) {
        NF_PUSH(&topology->arena, job.servers, i);
        if (!join(builder, i, hosts + draw(builder, 0, switches - 1), builder->rates))
            return false;
    }
    vary(builder, spares);
    for (uint32_t host = 0; host < hosts; host++)
        NF_PUSH(&topology->arena, job.workers, host);
    if (spares > 0 && draw(builder, 0, 1))
        NF_PUSH(&topology->arena, topology->jobs, job);
    return true;
}

const struct nf_shape nf_shapes[] = {
    {"star", {"hosts"}, "all", build_star},
    {"leafspine", {"leaves", "spines", "hosts", "uplink"}, "all", build_leaf_spine},
    {"fattree", {"k"}, "all", build_fat_tree},
    {"bcube", {"n", "k"}, "all", build_bcube},
    {"optical", {"racks", "hosts", "ports", "circuit", "reconfigure"}, "all", build_optical},
    {"random", {"hosts", "switches"}, NULL, build_random},
    {0},
};
