/* Chooses which racks to join by circuits. */
#ifndef NF_PLANNING_OPTICS_WIRING_H
#define NF_PLANNING_OPTICS_WIRING_H

#include "planning/optics/rates.h"

/* Chooses circuits for the demands, tier by tier. It prefers the `old` circuits, which may be NULL,
 * and keeps those whose ports nothing else needs. A job that the remaining ports cannot connect
 * gets none. */
nf_wiring nf_wire(struct nf_fabric *fabric, const struct nf_free_capacity *available,
                  const uint16_t *old, const struct nf_demand *demands, uint32_t count,
                  struct nf_arena *arena);

/* Chooses circuits without regard to demand: each joins the two racks that are farthest apart. */
nf_wiring nf_wire_evenly(const struct nf_fabric *fabric, struct nf_arena *arena);

/* Gives a random job one more circuit. If two circuits must be removed to free its ports, their
 * other ends are joined. */
nf_wiring nf_wiring_vary(const struct nf_fabric *fabric, const uint16_t *wiring,
                         const struct nf_demand *demands, uint32_t count, uint64_t *random,
                         struct nf_arena *arena);

#endif
