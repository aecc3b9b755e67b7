/* A node that the daemon shares with the kernel. */
#ifndef NF_AGG_XDP_LANE_H
#define NF_AGG_XDP_LANE_H

#include "agg/xdp/xdp.h"

/* Like nf_node_create(), but in the region. The caller has checked that all the job's nodes fit. */
struct nf_node *nf_xdp_make_node(struct nf_xdp_region *region, const struct nf_node_config *config,
                                 struct nf_sink *sink, struct nf_counters *counters);

/* Like nf_node_receive(), for a packet that came to `port`. */
enum nf_verdict nf_xdp_receive(struct nf_node *node, const struct nf_packet *packet,
                               const struct nf_route *from, uint16_t port);

#endif
