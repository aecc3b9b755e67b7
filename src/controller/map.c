#include "controller/map.h"

#include "net/interface_list.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A plan that gives a loaded link too much is slow as a whole, and one that gives it too little
 * loses only that little. Counters also miss framing, and the headers within batches. */
#define CAUTION 1.04
#define SHIFT 0.1     /* A change of less than this part of a link's rate is noise. */
#define LOAD_MAX 0.98 /* The planner needs some rate on every link. */

/* Either an address without a port, or the hash of a name. The other is zero. */
struct key {
    struct nf_address address;
    uint32_t name;
};

struct nf_map_entry {
    struct key key;
    uint32_t node;
    uint32_t order; /* Of several entries with one key, the first that was made counts. */
};

static struct key key_of_address(struct nf_address address)
{
    address.port = 0;
    return (struct key){address};
}

static struct key key_of_short_name(const char *name)
{
    char part[NF_TOPO_NAME_MAX + 1];

    snprintf(part, sizeof part, "%.*s", (int)strcspn(name, "."), name);
    return (struct key){.name = nf_host_hash(part)};
}

static int by_key(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct key));
}

static int by_key_and_order(const void *a, const void *b)
{
    const struct nf_map_entry *left = a;
    const struct nf_map_entry *right = b;

    return by_key(a, b) ? by_key(a, b)
                        : (left->order > right->order) - (left->order < right->order);
}

static void enter(struct nf_map *map, struct key key, uint32_t node)
{
    NF_PUSH(&map->topology->arena, map->index, (struct nf_map_entry){key, node, map->index.count});
}

static void build_index(struct nf_map *map)
{
    const struct nf_topology *topology = map->topology;
    uint32_t kept = 0;

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        enter(map, (struct key){.name = nf_host_hash(nf_topo_name(topology, node))}, node);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        const char *text = topology->nodes.at[node].address;
        struct nf_address address;

        enter(map, key_of_short_name(nf_topo_name(topology, node)), node);
        if (nf_address_parse(text, &address))
            enter(map, key_of_address(address), node);
        else if (text)
            enter(map, key_of_short_name(text), node);
    }
    if (map->index.count > 0)
        qsort(map->index.at, map->index.count, sizeof *map->index.at, by_key_and_order);
    for (uint32_t i = 0; i < map->index.count; i++) {
        if (kept == 0 || by_key(&map->index.at[kept - 1], &map->index.at[i]) != 0)
            map->index.at[kept++] = map->index.at[i];
    }
    map->index.count = kept;
}

bool nf_map_open(struct nf_map *map, struct nf_topology *topology, struct nf_error *error)
{
    size_t arcs = 2 * (size_t)topology->links.count;

    /* There are gauges for all the circuits that there could be. */
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        arcs += nf_min(topology->nodes.at[node].optical_ports, topology->nodes.count);
    *map = (struct nf_map){topology, .gauges = NF_NEW(&topology->arena, struct nf_gauge, arcs)};
    build_index(map);
    return nf_topo_check_rates(topology, error) &&
           (topology->routing != NF_ROUTING_FREE ||
            nf_topo_fail(topology, 0, error,
                         "IP routes a real network, so a plan cannot: give --routing static"));
}

void nf_map_close(struct nf_map *map)
{
    nf_topology_destroy(map->topology);
    *map = (struct nf_map){0};
}

static uint32_t look_up(const struct nf_map *map, struct key key)
{
    const struct nf_map_entry *entry =
        map->index.count > 0 ? bsearch(&key, map->index.at, map->index.count, sizeof *entry, by_key)
                             : NULL;

    return entry ? entry->node : NF_NONE;
}

static uint32_t find_own_host(const struct nf_map *map)
{
    struct nf_interface_list own;
    struct nf_error ignored;
    uint32_t node = NF_NONE;

    (void)nf_interface_list_read(&own, &ignored);
    for (uint32_t i = 0; i < own.count && node == NF_NONE; i++) {
        if (!own.at[i].is_loopback)
            node = look_up(map, key_of_address(own.at[i].address));
    }
    free(own.at);
    return node;
}

/* A loopback address is that of a peer on the controller's host, which may know it by no other. */
uint32_t nf_map_find(const struct nf_map *map, const struct nf_location *location)
{
    uint32_t node = location->named ? NF_NONE : look_up(map, key_of_address(location->address));

    if (node == NF_NONE)
        node = look_up(map, (struct key){.name = location->name});
    if (node == NF_NONE && !location->named && nf_address_is_loopback(&location->address))
        node = find_own_host(map);
    return node;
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
