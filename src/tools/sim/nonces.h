/* Checks that no nonce repeats under a key, in all the packets that a simulation sends. */
#ifndef NF_TOOLS_SIM_NONCES_H
#define NF_TOOLS_SIM_NONCES_H

#include "tools/sim/events.h"

/* Zero is empty. */
struct nf_sim_nonces {
    void *streams; /* A tree of tsearch(). */
};

/* For each sealed datagram, in the order of sending. Returns false unless its counter is above all
 * earlier ones of its stream, or it is the stream's last datagram again. */
bool nf_sim_nonces_add(struct nf_sim_nonces *nonces, const struct nf_datagram *datagram);

void nf_sim_nonces_free(struct nf_sim_nonces *nonces);

#endif
