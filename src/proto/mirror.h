/* Between two machines, a small operation crosses the network once: both gateways run the root of
 * the lead lane's tree. Each sends its machine's contribution to its own root and to the other's,
 * its twin. Both fold the same two payloads in the same order, and keep the result on their side.
 *
 * A gateway that lacks a result probes the twin, as any child probes its parent. So a lost
 * contribution is repaired with the twin's result, or sent again if the twin lacks one too. Other
 * blocks take the tree as the plan has it, and the second root passes over them. */
#ifndef NF_PROTO_MIRROR_H
#define NF_PROTO_MIRROR_H

#include "proto/operation.h"

struct nf_rank;

/* Whether a prepared operation is mirrored, in a plan that allows it. */
bool nf_mirror_takes(const struct nf_operation *operation, const struct nf_plan *plan);

/* For a rank whose lanes are attached. It leaves `rank->mirror` NULL unless the rank is one of two
 * such gateways. Returns false without memory. */
bool nf_mirror_open(struct nf_rank *rank);
void nf_mirror_close(struct nf_rank *rank);

/* After a change of the rank's limit on datagrams. */
void nf_mirror_limit_datagrams(struct nf_rank *rank);

/* These two see each packet of the lead lane, and return false if they leave it to its usual way.
 */
bool nf_mirror_send(struct nf_rank *rank, const struct nf_send *send);
bool nf_mirror_receive(struct nf_rank *rank, const struct nf_packet *packet,
                       const struct nf_route *from, enum nf_verdict *verdict);

#endif
