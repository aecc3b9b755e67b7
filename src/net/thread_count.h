/* How many data threads a rank or an aggregator takes by default. */
#ifndef NF_NET_THREAD_COUNT_H
#define NF_NET_THREAD_COUNT_H

#include "base/cores.h"
#include "net/address.h"

#define NF_DEFAULT_THREADS_MAX 8 /* More would leave each lane too small a window. */

/* The bits a second of the links that have these addresses, together, as their drivers report
 * them. The address "::" stands for the fastest link. One whose driver does not say counts as 0. */
uint64_t nf_link_rate(const struct nf_address *addresses, uint32_t count);

/* The threads that fill links of that rate. */
uint32_t nf_threads_for_rate(uint64_t rate);

/* The default for each of so many processes, which share a host's links and cores. */
uint32_t nf_default_threads(uint64_t rate, struct nf_cores cores, uint32_t processes);

#endif
