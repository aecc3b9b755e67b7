#include "controller/map.h"

#include "channel/message.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A plan that gives a loaded link too much is slow as a whole, and one that gives it too little
 * loses only that little. Counters also miss framing, and the headers within batches. */
#define CAUTION 1.04
#define SHIFT 0.1     /* of a link's rate: less is noise */
#define LOAD_MAX 0.98 /* the planner needs some rate on every link */

struct key {
    char text[64];
};

static struct key key_of_hash(uint64_t hash)
{
    struct key key;

    snprintf(key.text, sizeof key.text, "%x", (unsigned)hash);
    return key;
}

static struct nf_address_text key_of_address(struct nf_address address)
{
    address.port = 0;
    return nf_address_format(&address);
}

static void enter(json_t *index, const char *key, uint32_t node)
{
    if (!json_object_get(index, key))
        json_object_set_new(index, key, json_integer(node));
}

static void enter_short_name(struct nf_map *map, const char *name, uint32_t node)
{
    char part[NF_TOPO_NAME_MAX + 1];

    snprintf(part, sizeof part, "%.*s", (int)strcspn(name, "."), name);
    enter(map->by_name, key_of_hash(nf_host_hash(part)).text, node);
}

bool nf_map_open(struct nf_map *map, struct nf_topology *topology, struct nf_error *error)
{
    size_t arcs = 2 * (size_t)topology->links.count; /* with all the circuits that there could be */

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        arcs += nf_min(topology->nodes.at[node].optical_ports, topology->nodes.count);
    *map = (struct nf_map){topology, json_object(), json_object(),
                           NF_NEW(&topology->arena, struct nf_gauge, arcs)};
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        enter(map->by_name, key_of_hash(nf_host_hash(nf_topo_name(topology, node))).text, node);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        const char *text = topology->nodes.at[node].address;
        struct nf_address address;

        enter_short_name(map, nf_topo_name(topology, node), node);
        if (nf_address_parse(text, &address))
            enter(map->by_address, key_of_address(address).text, node);
        else if (text)
            enter_short_name(map, text, node);
    }
    return nf_topo_check_rates(topology, error) &&
           (topology->routing != NF_ROUTING_FREE ||
            nf_topo_fail(topology, 0, error,
                         "IP routes a real network, so a plan cannot: give --routing static"));
}

void nf_map_close(struct nf_map *map)
{
    nf_topology_destroy(map->topology);
    json_decref(map->by_address);
    json_decref(map->by_name);
    *map = (struct nf_map){0};
}

uint32_t nf_map_find(const struct nf_map *map, const json_t *host)
{
    const json_t *node = NULL;
    struct nf_address address;

    if (!json_is_true(json_object_get(host, "named")) &&
        nf_message_address(host, "address", &address))
        node = json_object_get(map->by_address, key_of_address(address).text);
    if (!node)
        node = json_object_get(map->by_name, key_of_hash(nf_message_count(host, "name")).text);
    return node ? (uint32_t)json_integer_value(node) : NF_NONE;
}

/* Jobs and aggregators count over different moments, so one sample of a bursty job may be far off
 * either way. Only a shift that every recent sample shows is taken. */
static bool settle(struct nf_gauge *gauge, double rate)
{
    double least = INFINITY;
    double most = 0;
    double sum = 0;

    for (uint32_t i = 0; i < NF_LOAD_SAMPLES; i++) {
        least = fmin(least, gauge->samples[i]);
        most = fmax(most, gauge->samples[i]);
        sum += gauge->samples[i];
    }
    double before = gauge->other;
    double step = SHIFT * fmax(rate - before, SHIFT * rate);
    if (most < SHIFT * rate / 2)
        gauge->other = 0;
    else if ((least > before + step && least > SHIFT * rate) || most < before - step)
        gauge->other = (sum - least - most) / (NF_LOAD_SAMPLES - 2);
    return fabs(gauge->other - before) > 0;
}

bool nf_map_sample(struct nf_map *map, uint32_t arc, uint64_t bytes, nf_time time)
{
    struct nf_gauge *gauge = &map->gauges[arc];
    uint64_t rate = map->topology->links.at[arc / 2].rate;
    bool follows = gauge->sampled_at > 0 && time > gauge->sampled_at && bytes >= gauge->bytes;

    if (follows) {
        gauge->traffic = 8 * (double)(bytes - gauge->bytes) / nf_seconds(time - gauge->sampled_at);
        gauge->samples[gauge->sample_count++ % NF_LOAD_SAMPLES] =
            fmax(gauge->traffic - gauge->own, 0);
    }
    gauge->bytes = bytes;
    gauge->sampled_at = time;
    return follows && settle(gauge, (double)rate);
}

uint64_t nf_map_load(const struct nf_map *map, uint32_t link)
{
    const struct nf_topo_link *own = &map->topology->links.at[link];
    const struct nf_gauge *gauges = &map->gauges[2 * (size_t)link];

    return nf_max(own->load, (uint64_t)fmin(CAUTION * fmax(gauges[0].other, gauges[1].other),
                                            LOAD_MAX * (double)own->rate));
}
