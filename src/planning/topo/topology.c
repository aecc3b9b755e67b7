#include "planning/topo/topology.h"

#include "base/log.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESERVED "[],"           /* These characters have a meaning in lists of names. */
#define MEMORY_MIN (64 * NF_KIB) /* The least memory with which an aggregator starts. */
#define RTT_DEFAULT (100 * NF_MICROSECOND)
/* A node holds four blocks for each block of its window, and at most 3/8 of a window is in
 * flight. */
#define SLOT_BYTES_FOR_ONE_IN_FLIGHT (4 * 8.0 / 3)

struct key {
    char text[NF_TOPO_NAME_MAX + 2];
};

struct nf_topology *nf_topology_create(const char *source)
{
    struct nf_arena arena = {0};
    struct nf_topology *topology = NF_NEW(&arena, struct nf_topology, 1);

    topology->source = nf_arena_print(&arena, "%s", source);
    topology->arena = arena;
    topology->conditions = nf_conditions_default;
    topology->node_numbers = json_object();
    topology->link_numbers = json_object();
    return topology;
}

void nf_topology_destroy(struct nf_topology *topology)
{
    if (!topology)
        return;
    struct nf_arena arena = topology->arena;
    json_decref(topology->node_numbers);
    json_decref(topology->link_numbers);
    nf_arena_free(&arena);
}

const char *nf_routing_name(unsigned routing)
{
    static const char *const names[NF_ROUTING_COUNT] = {"static", "ecmp", "free"};

    return names[routing];
}

bool nf_topo_has_delays(const struct nf_topology *topology)
{
    for (uint32_t i = 0; i < topology->links.count; i++) {
        if (topology->links.at[i].delay > 0)
            return true;
    }
    return false;
}

double nf_topo_bytes_for_rate(const struct nf_topology *topology, nf_time round_trip)
{
    return nf_seconds(round_trip + (topology->rtt ? topology->rtt : RTT_DEFAULT)) / 8 *
           SLOT_BYTES_FOR_ONE_IN_FLIGHT;
}

/* ---- Nodes ---- */

static struct key node_key(const char *name)
{
    struct key key;
    size_t length = 0;

    for (; name[length] && length < sizeof key.text - 1; length++)
        key.text[length] = (char)tolower((unsigned char)name[length]);
    key.text[length] = '\0';
    return key;
}

static uint32_t look_up(const json_t *numbers, const char *key)
{
    const json_t *number = json_object_get(numbers, key);

    return number ? (uint32_t)json_integer_value(number) : NF_NONE;
}

uint32_t nf_topo_find(const struct nf_topology *topology, const char *name)
{
    return look_up(topology->node_numbers, node_key(name).text);
}

static bool is_allowed(char letter)
{
    return !iscntrl((unsigned char)letter) && !strchr(RESERVED, letter);
}

size_t nf_topo_utf8_span(const char *text)
{
    size_t size = 0;

    while (text[size]) {
        struct nf_character next = nf_utf8_read(text + size, NF_UTF8_MAX);

        if (!next.is_valid)
            break;
        size += next.size;
    }
    return size;
}

static bool check_encoding(const struct nf_topology *topology, const struct nf_topo_node *node,
                           struct nf_error *error)
{
    return !node->name[nf_topo_utf8_span(node->name)] ||
           nf_topo_fail(topology, node->line, error, "the name '%.64s' " NF_TOPO_NOT_UTF8,
                        node->name);
}

void nf_topo_warn_of_renaming(struct nf_topology *topology, uint32_t line, const char *given,
                              const char *name)
{
    if (topology->renamed || strcmp(given, name) == 0)
        return;
    topology->renamed = true;
    nf_log("warning: %s, line %u: '%.64s' is read as '%s'; 'netfold topo --yaml' shows all names",
           topology->source, line, given, name);
}

bool nf_topo_add_node(struct nf_topology *topology, struct nf_topo_node node,
                      struct nf_error *error)
{
    uint32_t twin = nf_topo_find(topology, node.name);
    size_t length = 0;

    if (!check_encoding(topology, &node, error))
        return false;
    while (is_allowed(node.name[length]))
        length++;
    if (length == 0 || length > NF_TOPO_NAME_MAX || node.name[length])
        return nf_topo_fail(
            topology, node.line, error,
            "the name '%.64s' is not 1 to %d printable characters without " RESERVED, node.name,
            NF_TOPO_NAME_MAX);
    if (twin != NF_NONE)
        return nf_topo_fail(topology, node.line, error, "duplicate node '%s', first on line %u",
                            node.name, topology->nodes.at[twin].line);
    if (topology->nodes.count == NF_TOPO_NODES_MAX)
        return nf_topo_fail(topology, node.line, error, "there are more than %d nodes",
                            NF_TOPO_NODES_MAX);
    if (json_object_set_new_nocheck(topology->node_numbers, node_key(node.name).text,
                                    json_integer(topology->nodes.count)) != 0)
        return nf_fail_memory(error);
    node.name = nf_arena_print(&topology->arena, "%s", node.name);
    NF_PUSH(&topology->arena, topology->nodes, node);
    return true;
}

bool nf_topo_import_node(struct nf_topology *topology, struct nf_topo_node node,
                         struct nf_error *error)
{
    char name[NF_TOPO_NAME_MAX + 1];
    size_t length = strnlen(node.name, sizeof name / 2);

    if (!check_encoding(topology, &node, error))
        return false;
    while (length > 0 && (node.name[length] & 0xc0) == 0x80)
        length--; /* Do not cut in the middle of a UTF-8 character. */
    for (size_t i = 0; i < length; i++)
        name[i] = (char)(is_allowed(node.name[i]) && node.name[i] != ' ' ? node.name[i] : '-');
    name[length] = '\0';
    for (uint32_t number = topology->nodes.count;
         !name[0] || nf_topo_find(topology, name) != NF_NONE; number++)
        snprintf(name + length, sizeof name - length, "_%u", number);
    nf_topo_warn_of_renaming(topology, node.line, node.name, name);
    node.name = name;
    return nf_topo_add_node(topology, node, error);
}

/* ---- Links ---- */

static struct key link_key(uint32_t a, uint32_t b)
{
    struct key key;

    snprintf(key.text, sizeof key.text, "%x %x", a < b ? a : b, a < b ? b : a);
    return key;
}

uint32_t nf_topo_find_arc(const struct nf_topology *topology, uint32_t from, uint32_t to)
{
    uint32_t link = look_up(topology->link_numbers, link_key(from, to).text);

    return link == NF_NONE ? NF_NONE : 2 * link + (topology->links.at[link].ends[0] != from);
}

bool nf_topo_add_link(struct nf_topology *topology, struct nf_topo_link link,
                      struct nf_error *error)
{
    uint32_t twin = nf_topo_find_arc(topology, link.ends[0], link.ends[1]);
    const char *a = nf_topo_name(topology, link.ends[0]);

    if (link.ends[0] == link.ends[1])
        return nf_topo_fail(topology, link.line, error, "'%s' is linked to itself", a);
    if (twin != NF_NONE)
        return nf_topo_fail(
            topology, link.line, error, "duplicate link between '%s' and '%s', first on line %u", a,
            nf_topo_name(topology, link.ends[1]), topology->links.at[twin / 2].line);
    if (topology->links.count == NF_TOPO_LINKS_MAX)
        return nf_topo_fail(topology, link.line, error, "there are more than %d links",
                            NF_TOPO_LINKS_MAX);
    if (json_object_set_new_nocheck(topology->link_numbers,
                                    link_key(link.ends[0], link.ends[1]).text,
                                    json_integer(topology->links.count)) != 0)
        return nf_fail_memory(error);
    for (uint32_t end = 0; end < 2; end++)
        NF_PUSH(&topology->arena, topology->nodes.at[link.ends[end]].arcs,
                2 * topology->links.count + end);
    link.cables = (uint32_t)nf_max(link.cables, 1);
    NF_PUSH(&topology->arena, topology->links, link);
    return true;
}

/* A cable of unknown rate is assumed to be like the link's other cables. */
bool nf_topo_add_cable(struct nf_topology *topology, struct nf_topo_link link,
                       struct nf_error *error)
{
    uint32_t arc = nf_topo_find_arc(topology, link.ends[0], link.ends[1]);

    if (arc == NF_NONE)
        return nf_topo_add_link(topology, link, error);
    struct nf_topo_link *bundle = &topology->links.at[arc / 2];
    if (bundle->rate == 0)
        bundle->rate = link.rate * bundle->cables;
    bundle->rate += link.rate ? link.rate : bundle->rate / bundle->cables;
    bundle->cables++;
    return true;
}

void nf_topo_remove_last_link(struct nf_topology *topology)
{
    const uint32_t *ends = topology->links.at[--topology->links.count].ends;

    json_object_del(topology->link_numbers, link_key(ends[0], ends[1]).text);
    topology->nodes.at[ends[0]].arcs.count--;
    topology->nodes.at[ends[1]].arcs.count--;
}

/* ---- Walking ---- */

struct nf_topo_survey nf_topo_survey(const struct nf_topology *topology, const uint32_t *starts,
                                     uint32_t count, struct nf_arena *arena)
{
    uint32_t nodes = topology->nodes.count;
    struct nf_topo_survey survey = {{NF_NEW(arena, uint32_t, nodes), 0, nodes},
                                    NF_NEW(arena, uint32_t, nodes)};

    memset(survey.hops, 0xff, nodes * sizeof *survey.hops);
    for (uint32_t i = 0; i < count; i++) {
        survey.hops[starts[i]] = 0;
        survey.order.at[survey.order.count++] = starts[i];
    }
    for (uint32_t i = 0; i < survey.order.count; i++) {
        uint32_t node = survey.order.at[i];
        const nf_numbers *arcs = &topology->nodes.at[node].arcs;

        for (uint32_t j = 0; j < arcs->count; j++) {
            uint32_t next = nf_arc_to(topology, arcs->at[j]);

            if (survey.hops[next] != NF_NONE)
                continue;
            survey.hops[next] = survey.hops[node] + 1;
            survey.order.at[survey.order.count++] = next;
        }
    }
    return survey;
}

/* A spare server on a spine does not make it a leaf. */
void nf_topo_find_tiers(struct nf_topology *topology)
{
    struct nf_arena arena = {0};
    struct nf_topo_node *nodes = topology->nodes.at;
    nf_numbers hosts = {0};

    for (uint32_t i = 0; i < topology->nodes.count; i++) {
        if (!nodes[i].is_switch && !nodes[i].aggregates)
            NF_PUSH(&arena, hosts, i);
    }
    const uint32_t *hops = nf_topo_survey(topology, hosts.at, hosts.count, &arena).hops;
    for (uint32_t i = 0; i < topology->nodes.count; i++)
        nodes[i].tier = !nodes[i].is_switch ? 0 : hops[i] == NF_NONE ? 1 : hops[i];
    nf_arena_free(&arena);
}

nf_numbers nf_topo_aggregators(const struct nf_topology *topology, const struct nf_topo_job *job,
                               struct nf_arena *arena)
{
    struct nf_arena scratch = {0};
    const uint32_t *hops = nf_topo_survey(topology, job->workers.at, 1, &scratch).hops;
    bool *runs = NF_NEW(&scratch, bool, topology->nodes.count);
    nf_numbers nodes = {0};

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        runs[node] = topology->nodes.at[node].aggregates && hops[node] != NF_NONE &&
                     !(job->barred && job->barred[node]) &&
                     (topology->nodes.at[node].agg_memory == 0 ||
                      topology->nodes.at[node].agg_memory >= MEMORY_MIN);
    for (uint32_t i = 0; i < job->servers.count; i++)
        runs[job->servers.at[i]] = true;
    for (uint32_t i = 0; i < job->workers.count; i++)
        runs[job->workers.at[i]] = false;
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        if (runs[node])
            NF_PUSH(arena, nodes, node);
    }
    nf_arena_free(&scratch);
    return nodes;
}

bool nf_topo_check_rates(const struct nf_topology *topology, struct nf_error *error)
{
    for (uint32_t i = 0; i < topology->links.count; i++) {
        const struct nf_topo_link *link = &topology->links.at[i];

        if (link->rate == 0)
            return nf_topo_fail(topology, link->line, error,
                                "the link between '%s' and '%s' has no rate: give --default-rate",
                                nf_topo_name(topology, link->ends[0]),
                                nf_topo_name(topology, link->ends[1]));
    }
    return true;
}

const uint32_t *nf_topo_islands(const struct nf_topology *topology, struct nf_arena *arena)
{
    uint32_t *islands = NF_NEW(arena, uint32_t, topology->nodes.count);
    nf_numbers waiting = {0};

    memset(islands, 0xff, topology->nodes.count * sizeof *islands);
    for (uint32_t first = 0; first < topology->nodes.count; first++) {
        for (NF_PUSH(arena, waiting, first); waiting.count > 0;) {
            uint32_t node = waiting.at[--waiting.count];
            const nf_numbers *arcs = &topology->nodes.at[node].arcs;

            if (islands[node] != NF_NONE)
                continue;
            islands[node] = first;
            for (uint32_t i = 0; i < arcs->count; i++)
                NF_PUSH(arena, waiting, nf_arc_to(topology, arcs->at[i]));
        }
    }
    return islands;
}

static uint32_t first_unreached(const nf_numbers *nodes, const uint32_t *islands, uint32_t start)
{
    for (uint32_t i = 0; i < nodes->count; i++) {
        if (islands[nodes->at[i]] != islands[start])
            return nodes->at[i];
    }
    return NF_NONE;
}

static bool check_job_paths(const struct nf_topology *topology, const struct nf_topo_job *job,
                            const uint32_t *islands, struct nf_error *error)
{
    uint32_t start = job->workers.at[0];

    /* Start from a worker that has a link, so that the error names the one that has none. */
    for (uint32_t i = 1; i < job->workers.count && topology->nodes.at[start].arcs.count == 0; i++)
        start = job->workers.at[i];
    uint32_t worker = first_unreached(&job->workers, islands, start);
    uint32_t lost = worker != NF_NONE ? worker : first_unreached(&job->servers, islands, start);
    const char *advice = topology->default_job && topology->circuits.count == 0
                             ? "; give --workers a host list, or 'largest' for the largest island"
                             : "";

    return lost == NF_NONE ||
           nf_topo_fail(topology, topology->nodes.at[lost].line, error,
                        "%s '%s' of job '%.64s' has no path to '%s'%s",
                        lost == worker ? "worker" : "server", nf_topo_name(topology, lost),
                        job->name, nf_topo_name(topology, start), advice);
}

bool nf_topo_check_paths(const struct nf_topology *topology, struct nf_error *error)
{
    struct nf_arena arena = {0};
    const uint32_t *islands = nf_topo_islands(topology, &arena);
    bool ok = true;

    for (uint32_t i = 0; ok && i < topology->jobs.count; i++)
        ok = check_job_paths(topology, &topology->jobs.at[i], islands, error);
    nf_arena_free(&arena);
    return ok;
}
