/* A simulated rank's further data threads. Each lags behind the first now and then, as it would on
 * a busy host. */
#ifndef NF_SIM_SHARDS_H
#define NF_SIM_SHARDS_H

#include "session/datapath.h"
#include "tools/sim/host.h"

/* Adds further shards to the host's datapath, until it has `count` in all. */
void nf_sim_shards_start(struct nf_sim_host *host, struct nf_datapath *first, uint32_t count);

/* Frees all but `count` shards. */
void nf_sim_shards_keep(struct nf_datapath *first, uint32_t count);

/* Gives a packet to the shard whose socket it would reach. */
enum nf_verdict nf_sim_shards_receive(struct nf_datapath *first, const struct nf_packet *packet,
                                      const struct nf_route *from);

/* Steps the further shards, passes their news to the first, and returns their next deadline. */
nf_time nf_sim_shards_step(struct nf_datapath *first);

#endif
