/* Topologies from a line of text, such as "fattree:k=4,rate=100G". */
#include "base/text.h"
#include "base/units.h"
#include "planning/topo/circuits.h"
#include "planning/topo/formats.h"
#include "planning/topo/load.h"
#include "planning/topo/shapes.h"

#include <string.h>

enum key {
    RATE,
    AGG,
    AGG_RATE,
    SPARES,
    WORKERS,
    SERVERS,
    SERVER_RATE,
    SEED,
    DELAY,
    UPLINK_DELAY,
    CONDITIONS
};

static const char *const common_keys[] = {"rate",    "agg",          "agg_rate",       "spares",
                                          "workers", "servers",      "server_rate",    "seed",
                                          "delay",   "uplink_delay", NF_CONDITION_KEYS};

struct settings {
    /* An entry is NULL if its key is not given. */
    const char *texts[NF_SHAPE_KEYS_MAX + NF_LENGTH(common_keys)];
    const char *const *common; /* The common keys' texts, which follow the shape's own. */
};

static const struct nf_shape *shape_named(const char *text)
{
    char name[32];
    size_t length = 0;

    for (; *text && *text != ':' && length < sizeof name - 1; text++) {
        if (!strchr(" -_", *text))
            name[length++] = *text;
    }
    name[length] = '\0';
    for (const struct nf_shape *shape = nf_shapes; shape->name; shape++) {
        if (strcasecmp(name, shape->name) == 0)
            return shape;
    }
    return NULL;
}

bool nf_is_generator(const char *text)
{
    return shape_named(text) != NULL;
}

static bool read_settings(const struct nf_shape *shape, char *rest, struct settings *settings,
                          struct nf_error *error)
{
    const char *keys[NF_LENGTH(settings->texts) + 1] = {0};
    size_t own = 0;

    for (; own < NF_SHAPE_KEYS_MAX && shape->keys[own]; own++)
        keys[own] = shape->keys[own];
    memcpy(keys + own, common_keys, sizeof common_keys);
    settings->common = settings->texts + own;
    strsep(&rest, ":");
    return nf_read_keywords(shape->name, rest, keys, settings->texts, error);
}

static bool read_count(const char *const *texts, enum key key, uint64_t low, uint64_t high,
                       uint64_t *count, struct nf_error *error)
{
    return !texts[key] || nf_parse_count(common_keys[key], texts[key], low, high, count, error);
}

static bool read_rate(const char *const *texts, enum key key, uint64_t *rate,
                      struct nf_error *error)
{
    return !texts[key] || nf_parse_rate(common_keys[key], texts[key], rate, error);
}

/* Adds a job on randomly drawn hosts. With servers it is a reduce to them, as in InArt. */
static bool add_job(struct nf_builder *builder, const char *const *texts, struct nf_error *error)
{
    struct nf_topology *topology = builder->topology;
    struct nf_topo_job job = {.name = "job", .weight = 1};
    uint64_t servers = 0;
    uint64_t server_rate = 0;

    if (!read_count(texts, SERVERS, 0, builder->hosts - 1, &servers, error))
        return false;
    uint64_t workers = builder->hosts - servers;
    if (!read_count(texts, WORKERS, 1, workers, &workers, error) ||
        !read_rate(texts, SERVER_RATE, &server_rate, error))
        return false;
    job.reduces = servers > 0;
    job.workers_fold = servers == 0;
    for (uint32_t host = 0; host < builder->hosts; host++) {
        uint64_t lot = nf_draw_below(&builder->random, builder->hosts - host);

        if (lot < servers) {
            servers--;
            topology->nodes.at[host].aggregates = true;
            topology->nodes.at[host].agg_rate = server_rate;
            NF_PUSH(&topology->arena, job.servers, host);
        } else if (lot < servers + workers) {
            workers--;
            NF_PUSH(&topology->arena, job.workers, host);
        }
    }
    NF_PUSH(&topology->arena, topology->jobs, job);
    return true;
}

static bool furnish(struct nf_builder *builder, const struct nf_shape *shape,
                    const char *const *texts, struct nf_error *error)
{
    struct nf_topology *topology = builder->topology;
    struct nf_placement placement = {texts[AGG] ? texts[AGG] : shape->aggregators};
    uint64_t spares = 0;

    if (!read_count(texts, SPARES, 0, NF_TOPO_NODES_MAX, &spares, error) ||
        !read_rate(texts, AGG_RATE, &placement.rate, error) ||
        !nf_conditions_read(&topology->conditions, texts + CONDITIONS, texts[RATE], error) ||
        !nf_shape_add_spares(builder, (uint32_t)spares))
        return false;
    for (uint32_t i = topology->nodes.count - (uint32_t)spares; i < topology->nodes.count; i++)
        topology->nodes.at[i].agg_rate = placement.rate;
    if (spares > 0 && !texts[AGG])
        placement.where = NULL;
    if (placement.rate > 0 && spares == 0 && !placement.where)
        return nf_fail(error, NETFOLD_ERR_INVALID, "agg_rate needs agg or spares");
    nf_topo_find_tiers(topology);
    if (placement.where && !nf_topo_place(topology, placement, error))
        return false;
    if (!texts[WORKERS] && !texts[SERVERS])
        return true;
    topology->jobs.count = 0;
    return add_job(builder, texts, error);
}

/* Delays are drawn last, so that they change nothing else of a seed's topology. */
static bool add_delays(struct nf_builder *builder, const char *const *texts, struct nf_error *error)
{
    struct nf_topology *topology = builder->topology;
    struct nf_range access = {0};

    if (!nf_shape_read_range(nf_parse_delay, common_keys[DELAY], texts[DELAY], &access, error))
        return false;
    struct nf_range uplink = access;
    if (!nf_shape_read_range(nf_parse_delay, common_keys[UPLINK_DELAY], texts[UPLINK_DELAY],
                             &uplink, error))
        return false;
    for (uint32_t i = 0; i < topology->links.count; i++) {
        struct nf_topo_link *link = &topology->links.at[i];
        bool is_uplink = topology->nodes.at[link->ends[0]].is_switch &&
                         topology->nodes.at[link->ends[1]].is_switch;

        link->delay = nf_shape_draw(builder, is_uplink ? uplink : access);
    }
    if (nf_topo_is_optical(topology))
        topology->circuit_delay = nf_shape_draw(builder, uplink);
    return true;
}

bool nf_generate(struct nf_topology *topology, const char *text, uint64_t seed,
                 struct nf_error *error)
{
    const struct nf_shape *shape = shape_named(text);
    struct nf_builder builder = {topology, error};
    struct settings settings = {0};

    topology->format = shape->name;
    if (!read_settings(shape, nf_arena_print(&topology->arena, "%s", text), &settings, error) ||
        !read_count(settings.common, SEED, 0, INT64_MAX, &seed, error) ||
        !nf_shape_read_range(nf_parse_rate, "rate", settings.common[RATE], &builder.rates, error))
        return false;
    builder.random = nf_mix(seed);
    return shape->build(&builder, settings.texts) &&
           furnish(&builder, shape, settings.common, error) &&
           add_delays(&builder, settings.common, error);
}
