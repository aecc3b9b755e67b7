/* What the trace shows of one rank of one communicator. docs/diagnosing.md lists the events.
 *
 * A track watches a datapath from outside, so the core knows nothing of it. Each shard has one of
 * its own, which its data engine's lock guards, and all of a rank's write to the same place. */
#ifndef NF_CLIENT_TRACK_H
#define NF_CLIENT_TRACK_H

#include "session/datapath.h"

struct nf_track;

/* Returns NULL if there is no trace, or no memory. Release it with free(). */
struct nf_track *nf_track_create(uint64_t token, uint32_t rank);

/* Gives the rank its title, once for all shards. */
void nf_track_name(const struct nf_track *track, const char *job, uint32_t rank, uint32_t size);

/* Just before the operation starts. */
void nf_track_start(struct nf_track *track, const struct nf_datapath *datapath,
                    const struct nf_operation *operation);

/* Around a caller's wait. Those of several threads show as one. */
void nf_track_begin_wait(struct nf_track *track);
void nf_track_end_wait(struct nf_track *track, const struct nf_datapath *datapath);

/* After each step of the datapath. `now` is a time of nf_now(). */
void nf_track_observe(struct nf_track *track, const struct nf_datapath *datapath, nf_time now,
                      bool is_idle);

#endif
