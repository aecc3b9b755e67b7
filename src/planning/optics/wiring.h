/* Chooses circuits. */
#ifndef NF_PLANNING_OPTICS_WIRING_H
#define NF_PLANNING_OPTICS_WIRING_H

#include "planning/optics/rates.h"

/* For the demands, tier by tier. It favours the `old` circuits, which may be NULL, and keeps those
 * whose ports nothing needs. A job that the ports left cannot connect gets none. */
nf_wiring nf_wire(struct nf_fabric *fabric, const struct nf_stock *stock, const uint16_t *old,
                  const struct nf_demand *demands, uint32_t count, struct nf_arena *arena);

/* For no demand in particular: each circuit joins the two racks that are farthest apart. */
nf_wiring nf_wire_evenly(const struct nf_fabric *fabric, struct nf_arena *arena);

/* Gives some job one more circuit, at random, and joins the ends of those that have to go for it.
 */
nf_wiring nf_wiring_vary(const struct nf_fabric *fabric, const uint16_t *wiring,
                         const struct nf_demand *demands, uint32_t count, uint64_t *random,
                         struct nf_arena *arena);

#endif
