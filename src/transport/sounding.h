/* Finds the largest packet that reaches an aggregator and comes back. It blocks. */
#ifndef NF_TRANSPORT_SOUNDING_H
#define NF_TRANSPORT_SOUNDING_H

#include "transport/transports.h"

/* Returns the block, up to `ceiling`, or 0 if nothing comes back. It sends from the transport's
 * first socket. The aggregator must know the token. */
uint32_t nf_sound(struct nf_transports *transport, struct nf_address remote, uint64_t token,
                  uint32_t ceiling);

#endif
