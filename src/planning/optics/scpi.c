#include "planning/optics/scpi.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static uint32_t ports_needed(const struct nf_topology *topology)
{
    uint64_t most = 0;
    uint64_t last = 0;

    for (const struct nf_topo_node *node = topology->nodes.at;
         node < topology->nodes.at + topology->nodes.count; node++) {
        last = (node->optical_first ? node->optical_first - 1 : last) + node->optical_ports;
        most = nf_max(most, last);
    }
    return (uint32_t)nf_min(most, UINT32_MAX);
}

bool nf_crossbar_make(struct nf_crossbar *crossbar, const struct nf_topology *topology,
                      uint32_t inputs, uint32_t outputs, struct nf_arena *arena,
                      struct nf_error *error)
{
    uint32_t needed = ports_needed(topology);
    uint32_t port = 1;

    if (inputs == 0)
        inputs = outputs =
            topology->ocs_ports ? topology->ocs_ports : (uint32_t)nf_min(needed, NF_OCS_PORTS_MAX);
    if (needed > nf_min(inputs, outputs))
        return nf_topo_fail(topology, 0, error,
                            "its optical ports go up to %u, and the switch has %u by %u", needed,
                            inputs, outputs);
    size_t size = nf_max(inputs, outputs) + 1;
    *crossbar = (struct nf_crossbar){inputs, outputs, NF_NEW(arena, uint32_t, size),
                                     NF_NEW(arena, uint32_t, size)};
    memset(crossbar->owners, 0xff, size * sizeof *crossbar->owners);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        const struct nf_topo_node *own = &topology->nodes.at[node];

        port = own->optical_first ? own->optical_first : port;
        for (uint32_t end = port + own->optical_ports; port < end; port++) {
            if (crossbar->owners[port] != NF_NONE)
                return nf_topo_fail(topology, own->line, error,
                                    "'%s' and '%s' both have port %u of the circuit switch",
                                    nf_topo_name(topology, crossbar->owners[port]), own->name,
                                    port);
            crossbar->owners[port] = node;
        }
    }
    return true;
}

nf_circuits nf_crossbar_circuits(const struct nf_crossbar *crossbar, struct nf_arena *arena)
{
    nf_circuits circuits = {0};

    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        uint32_t other = crossbar->leads[port];
        struct nf_circuit circuit = {{crossbar->owners[port], crossbar->owners[other]}};

        if (other > port && crossbar->leads[other] == port && circuit.ends[0] != NF_NONE &&
            circuit.ends[1] != NF_NONE && circuit.ends[0] != circuit.ends[1])
            NF_PUSH(arena, circuits, circuit);
    }
    return circuits;
}

/* ---- Lists of ports ---- */

static bool take(const char **text, const char *token)
{
    *text += strspn(*text, " \t");
    bool found = strncmp(*text, token, strlen(token)) == 0;
    *text += found ? strlen(token) : 0;
    return found;
}

static bool take_port(const char **text, uint32_t *port)
{
    char *end = NULL;

    take(text, "");
    unsigned long value = isdigit((unsigned char)**text) ? strtoul(*text, &end, 10) : 0;
    *text = end ? end : *text;
    *port = (uint32_t)value;
    return value > 0 && value <= 2UL * NF_OCS_PORTS_MAX;
}

static bool take_list(const char **text, nf_numbers *ports, struct nf_arena *arena)
{
    if (!take(text, "(@"))
        return false;
    while (!take(text, ")")) {
        uint32_t first = 0;

        if ((ports->count > 0 && !take(text, ",")) || !take_port(text, &first))
            return false;
        uint32_t last = first;
        if ((take(text, ":") && !take_port(text, &last)) || last < first ||
            ports->count + last - first >= NF_OCS_PORTS_MAX)
            return false;
        for (; first <= last; first++)
            NF_PUSH(arena, *ports, first);
    }
    return true;
}

bool nf_scpi_read(const char *text, struct nf_connections *connections, struct nf_arena *arena)
{
    *connections = (struct nf_connections){0};
    return take_list(&text, &connections->inputs, arena) && take(&text, ",") &&
           take_list(&text, &connections->outputs, arena) && text[strspn(text, " \t")] == '\0';
}

void nf_scpi_write(const struct nf_connections *connections, FILE *to)
{
    for (int side = 0; side < 2; side++) {
        const nf_numbers *ports = side ? &connections->outputs : &connections->inputs;

        fputs(side ? ",(@" : "(@", to);
        for (uint32_t i = 0; i < ports->count; i++)
            fprintf(to, "%s%u", i > 0 ? "," : "", ports->at[i]);
        fputc(')', to);
    }
}
