/* How many data threads a rank offers to its job, and why it offers no more. */
#ifndef NF_CLIENT_THREADS_H
#define NF_CLIENT_THREADS_H

#include "client/data_engine.h"
#include "client/settings.h"

/* Before the rank knows its peers: the most that it may come to offer. It needs a port for each.
 * `link_rate` is in bits a second. */
struct nf_thread_offer nf_threads_expect(const struct nf_settings *settings, uint64_t link_rate);

/* Does nothing if the offer has no more than `count`. */
void nf_threads_limit(struct nf_thread_offer *offer, uint32_t count, const char *why);

/* Lowers the offer to what suits the rank's place in the job, and starts as many of those threads
 * as it can. It needs the runtime's lock. */
void nf_threads_start(struct nf_thread_offer *offer, const struct nf_settings *settings,
                      uint64_t link_rate, const struct nf_peer_table *peers,
                      struct nf_data_job *job);

#endif
