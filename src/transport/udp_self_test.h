/* Tries UDP's features on loopback, because a kernel may accept an option and then ignore it, as
 * gVisor does. Where loopback carries nothing, a feature gets the benefit of the doubt. */
#ifndef NF_TRANSPORT_UDP_SELF_TEST_H
#define NF_TRANSPORT_UDP_SELF_TEST_H

#include "base/error.h"

/* Whether a GSO batch arrives as its packets. A process tries that only once. */
bool nf_udp_batches_work(void);

/* Whether a filter can choose among the sockets that share a port. If not, `why` says what
 * happened. */
bool nf_udp_steering_works(struct nf_error *why);

#endif
