#include "planning/topo/circuits.h"

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

bool nf_topo_is_optical(const struct nf_topology *topology)
{
    uint32_t count = 0;

    for (uint32_t node = 0; node < topology->nodes.count; node++)
        count += topology->nodes.at[node].optical_ports > 0;
    return count > 1;
}

uint64_t nf_link_wired_rate(const struct nf_topology *topology, const struct nf_topo_link *link)
{
    uint64_t rate =
        link->rate - link->circuits * nf_circuit_rate(topology, link->ends[0], link->ends[1]);

    return rate - nf_min(link->load, rate);
}

static void clear(struct nf_topology *topology)
{
    for (uint32_t i = topology->links.count; i-- > 0;) {
        struct nf_topo_link *link = &topology->links.at[i];

        link->rate -= link->circuits * nf_circuit_rate(topology, link->ends[0], link->ends[1]);
        link->cables -= link->circuits;
        link->circuits = 0;
        if (link->cables == 0)
            nf_topo_remove_last_link(topology);
    }
    topology->circuits.count = 0;
}

bool nf_topo_set_circuits(struct nf_topology *topology, const nf_circuits *circuits,
                          struct nf_error *error)
{
    clear(topology);
    if (circuits->count > 0 && !nf_topo_check_rates(topology, error))
        return false;
    for (uint32_t i = 0; i < circuits->count; i++) {
        const uint32_t *ends = circuits->at[i].ends;
        struct nf_topo_link cable = {{ends[0], ends[1]},
                                     nf_circuit_rate(topology, ends[0], ends[1]),
                                     .delay = topology->circuit_delay};

        if (!nf_topo_add_cable(topology, cable, error))
            return false;
        topology->links.at[nf_topo_find_arc(topology, ends[0], ends[1]) / 2].circuits++;
        NF_PUSH(&topology->arena, topology->circuits, circuits->at[i]);
    }
    return true;
}

uint32_t nf_circuits_between(const nf_circuits *circuits, uint32_t a, uint32_t b)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < circuits->count; i++) {
        const uint32_t *ends = circuits->at[i].ends;

        count += (ends[0] == a && ends[1] == b) || (ends[0] == b && ends[1] == a);
    }
    return count;
}

nf_circuits nf_circuits_shared(const nf_circuits *first, const nf_circuits *second,
                               struct nf_arena *arena)
{
    nf_circuits shared = {0};

    for (uint32_t i = 0; i < first->count; i++) {
        const uint32_t *ends = first->at[i].ends;

        if (nf_circuits_between(&shared, ends[0], ends[1]) <
            nf_circuits_between(second, ends[0], ends[1]))
            NF_PUSH(arena, shared, first->at[i]);
    }
    return shared;
}

json_t *nf_circuits_describe(const struct nf_topology *topology, const nf_circuits *circuits)
{
    json_t *list = json_array();

    for (uint32_t i = 0; i < circuits->count; i++) {
        const uint32_t *ends = circuits->at[i].ends;

        json_array_append_new(list,
                              json_pack("{ss ss sI}", "a", nf_topo_name(topology, ends[0]), "b",
                                        nf_topo_name(topology, ends[1]), "rate_bps",
                                        (json_int_t)nf_circuit_rate(topology, ends[0], ends[1])));
    }
    return list;
}

bool nf_circuit_read(const struct nf_topology *topology, const json_t *entry,
                     struct nf_circuit *circuit, struct nf_error *error)
{
    for (int end = 0; end < 2; end++) {
        const char *name = json_string_value(json_object_get(entry, end ? "b" : "a"));

        if (!name)
            return invalid(error, "it needs the names \"a\" and \"b\"");
        circuit->ends[end] = nf_topo_find(topology, name);
        if (circuit->ends[end] == NF_NONE ||
            topology->nodes.at[circuit->ends[end]].optical_ports == 0)
            return invalid(error, "'%.64s' is no node with optical ports", name);
    }
    return circuit->ends[0] != circuit->ends[1] || invalid(error, "its two ends are one node");
}

bool nf_circuits_read(const struct nf_topology *topology, const json_t *list, nf_circuits *circuits,
                      struct nf_arena *arena, struct nf_error *error)
{
    uint32_t *taken = NF_NEW(arena, uint32_t, topology->nodes.count);

    *circuits = (nf_circuits){0};
    if (list && !json_is_array(list))
        return invalid(error, "\"circuits\" is not a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        struct nf_circuit circuit;

        if (!nf_circuit_read(topology, json_array_get(list, i), &circuit, error))
            return invalid(error, "circuit %zu: %s", i + 1, error->message);
        for (int end = 0; end < 2; end++) {
            const struct nf_topo_node *node = &topology->nodes.at[circuit.ends[end]];

            if (++taken[circuit.ends[end]] > node->optical_ports)
                return invalid(error, "circuit %zu: '%s' has only %u optical ports", i + 1,
                               node->name, node->optical_ports);
        }
        NF_PUSH(arena, *circuits, circuit);
    }
    return true;
}

const uint32_t *nf_topo_reach(const struct nf_topology *topology, uint32_t start,
                              struct nf_arena *arena)
{
    const uint32_t *hops = nf_topo_survey(topology, &start, 1, arena).hops;
    nf_numbers starts = {0};
    bool has_port = false;

    NF_PUSH(arena, starts, start);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        if (topology->nodes.at[node].optical_ports == 0)
            continue;
        has_port |= hops[node] != NF_NONE;
        if (node != start)
            NF_PUSH(arena, starts, node);
    }
    return has_port ? nf_topo_survey(topology, starts.at, starts.count, arena).hops : hops;
}
