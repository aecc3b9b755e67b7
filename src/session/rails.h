/* Spreads a job's lanes over its hosts' interfaces. A rail is the network that joins the first
 * interface of every rank, or the second, and so on.
 *
 * Peer info has room only for a rank's first address. The others travel in a table, which has a row
 * for each further rail, and in it 16 bytes for each rank. Each rank fills in its own column, and
 * the control tree merges the tables with the answers to round 0. The leader announces the rows
 * that are complete. A job on one rail sends none of this. */
#ifndef NF_SESSION_RAILS_H
#define NF_SESSION_RAILS_H

#include "session/state.h"

/* This rank's part of the table, or NULL if it has one interface. False without memory. */
bool nf_rails_describe(struct nf_session *session, struct nf_blob **table);

/* In the leader: the complete rows of the merged table, or NULL if there is none. False without
 * memory. */
bool nf_rails_agree(struct nf_session *session, const struct nf_blob *merged,
                    struct nf_blob **table);

/* Shares the table that the leader has announced. False if it does not fit this rank. */
bool nf_rails_take(struct nf_session *session, struct nf_blob *table);

/* The lanes for a tree that should have about `flows`, so that each rail gets as many. */
uint32_t nf_rails_round_flows(const struct nf_session *session, uint32_t flows);

/* Moves a route from `child` to `parent` onto the rail of that edge. */
void nf_rails_steer(const struct nf_session *session, const struct nf_plan *plan, uint32_t lane,
                    uint32_t child, uint32_t parent, struct nf_route *route);

/* Whether the address lies in the subnet. */
bool nf_subnet_has(const struct nf_subnet *subnet, const struct nf_address *address);

/* Has a route to an aggregator leave from `own`, this rank's address on a rail, if the aggregator
 * has an address in the same subnet. Returns whether it has. */
bool nf_rail_to_aggregator(const struct nf_subnet *subnets, uint32_t count, uint32_t rail,
                           const struct nf_address *own, struct nf_route *route);

#endif
