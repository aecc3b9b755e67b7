/* The SCPI of Polatis switches, as public client drivers use it. */
#ifndef NF_PLANNING_OPTICS_SCPI_H
#define NF_PLANNING_OPTICS_SCPI_H

#include "planning/topo/circuits.h"

#include <stdio.h>

#define NF_SCPI_PORT 5025
#define NF_SCPI_LINE_MAX NF_MIB

/* A switch has inputs 1 to N, and outputs from N + 1 on. A node's port p sends into input p, and
 * receives from output N + p. So a circuit is two connections. */
struct nf_crossbar {
    uint32_t inputs;
    uint32_t outputs;
    /* For each input, counted from 1: the port whose output it is connected to, or 0. */
    uint32_t *leads;
    uint32_t *owners; /* For each port, counted from 1: its node, or NF_NONE. */
};

/* Makes a crossbar without connections. Fails if the topology's ports overlap or do not fit. If
 * `inputs` is 0, the size is the topology's, or else just large enough. */
bool nf_crossbar_make(struct nf_crossbar *crossbar, const struct nf_topology *topology,
                      uint32_t inputs, uint32_t outputs, struct nf_arena *arena,
                      struct nf_error *error);

/* Returns the circuits, which are the pairs of ports that are connected in both directions. */
nf_circuits nf_crossbar_circuits(const struct nf_crossbar *crossbar, struct nf_arena *arena);

/* A list of connections, written as "(@1,2),(@17,18)". Reading also accepts ranges, as in
 * "(@1:4)". */
struct nf_connections {
    nf_numbers inputs;
    nf_numbers outputs;
};

bool nf_scpi_read(const char *text, struct nf_connections *connections, struct nf_arena *arena);
void nf_scpi_write(const struct nf_connections *connections, FILE *to);

#endif
