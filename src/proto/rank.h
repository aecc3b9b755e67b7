/* One rank's share of the protocol: its lanes, the nodes that it hosts, and its operations.
 *
 * It does no I/O and reads no clock. A driver hands it packets, calls nf_rank_step() after them and
 * at each deadline, and then flushes its sink, before any finished operation's buffers are reused.
 *
 * With several threads, there is one of these for each shard. Only the first starts, holds and
 * fails operations. The other calls concern the shard's own lanes, and are made on each.
 */
#ifndef NF_PROTO_RANK_H
#define NF_PROTO_RANK_H

#include "base/numbers.h"
#include "proto/direct.h"
#include "proto/shard.h"

struct nf_rank_config {
    /* It must pass nf_plan_check(), and its trees must outlive the rank. */
    const struct nf_plan *plan;
    uint32_t rank;
    struct nf_sink *sink;
    nf_time timeout; /* How long a lane may show no sign of working. */
    struct nf_uplink {
        struct nf_route route;
        nf_time rtt;
    } uplinks[NF_LANES_MAX]; /* The route to the parent, for each lane that has one. */
    struct nf_shard *shard;  /* The one that it is. NULL is allowed if the plan has one thread. */
    struct nf_direct_memory *direct; /* NULL if the job does not take the direct path. */
};

struct nf_rank;

/* Returns NULL without memory. */
struct nf_rank *nf_rank_create(const struct nf_rank_config *config);
void nf_rank_destroy(struct nf_rank *rank);

/* Queues an operation that is laid out. Operations end in the order in which they start. */
void nf_rank_start(struct nf_rank *rank, struct nf_operation *operation);

/* Counts a call that was refused, so that this rank's next call cannot pair off with the call that
 * other ranks made in its place. */
void nf_rank_skip(struct nf_rank *rank);

enum nf_verdict nf_rank_receive(struct nf_rank *rank, const struct nf_packet *packet,
                                const struct nf_route *from, nf_time now);

/* Sends what can be sent, ends what is finished, and returns the next deadline. */
nf_time nf_rank_step(struct nf_rank *rank, nf_time now);

/* Whether a step would get further on the direct path. It is cheap enough to spin on. */
bool nf_rank_is_ready(const struct nf_rank *rank);

/* Fails every running and later operation. The rank's nodes go on serving the others. */
void nf_rank_fail(struct nf_rank *rank, const struct nf_error *error);

/* Returns why operations fail, or NULL. */
const struct nf_error *nf_rank_error(const struct nf_rank *rank);

/* If the rank failed because a lane timed out, returns the parent on that lane. Otherwise returns
 * NF_ABSENT. */
uint32_t nf_rank_silent_parent(const struct nf_rank *rank);

const struct nf_counters *nf_rank_counters(const struct nf_rank *rank);

/* Returns the oldest running operation, or NULL. */
const struct nf_operation *nf_rank_oldest(const struct nf_rank *rank);

/* Counts a packet that has failed its check, and so has not reached the rank. */
void nf_rank_count_damage(struct nf_rank *rank);

/* Sets the job's weight on shared links, out of NF_WEIGHT_FULL. With 0, the job takes what it
 * can. */
void nf_rank_set_weight(struct nf_rank *rank, uint32_t weight);

/* ---- A path MTU that falls in the middle of operations. ---- */

/* Whether some lane has made no progress for the silence time, while the answers to its probes show
 * that payload keeps being lost. It is as of the last step, and turns false again on progress. A
 * lane with an aggregator usually becomes silent too, at about the same time. */
bool nf_rank_sees_black_hole(const struct nf_rank *rank);

/* From now on, datagrams to other ranks have at most `size` bytes of payload, and every lane's
 * timeout starts again. Lanes with an aggregator are exempt, so they must be replayed on stand-ins,
 * unless the plan is isolated.
 * A later call can only lower the size. The successor has no such limit. */
void nf_rank_limit_datagrams(struct nf_rank *rank, uint32_t size);

/* ---- Failover, in the middle of operations. Each step is taken by every rank before the next.
 * `lanes` has a bit for each lane that is to leave its aggregators. ---- */

/* Returns a bit for each lane that has an aggregator. */
uint64_t nf_rank_offloaded_lanes(const struct nf_rank *rank);

/* Returns a bit for each offloaded lane on which this rank's probes have long made no progress. */
uint64_t nf_rank_silent_lanes(const struct nf_rank *rank);

size_t nf_rank_holdings_size(const struct nf_rank *rank, uint64_t lanes);

/* Stops the lanes, and sets bits in `holdings` for the results that this rank holds. */
void nf_rank_fence(struct nf_rank *rank, uint64_t lanes, uint8_t *holdings);

/* Finds the way to a rank that is now this one's parent on a lane. */
typedef struct nf_uplink (*nf_uplink_fn)(void *context, uint32_t lane, uint32_t parent);

/* Resumes the lanes on their stand-in trees. `holdings` is the OR of all ranks' holdings. A new
 * plan must follow, since later operations may wait for it. Returns false without memory. */
bool nf_rank_replay(struct nf_rank *rank, uint64_t lanes, const uint8_t *holdings,
                    nf_uplink_fn find_uplink, void *context);

/* In an isolated job, all lanes are fenced, and go on at aggregators in place of stand-in trees.
 * The first gives how many blocks after the plan's first each lane's nodes must start. The second
 * resumes the lanes on `plan`, which is from nf_plan_move_roots(), and whose trees must outlive the
 * rank. It returns false without memory. */
void nf_rank_find_replay_starts(const struct nf_rank *rank, const uint8_t *holdings,
                                uint32_t skipped[NF_LANES_MAX]);
bool nf_rank_move(struct nf_rank *rank, const struct nf_plan *plan, const struct nf_uplink *uplinks,
                  const uint8_t *holdings);

/* ---- A new plan, between two operations. These count operations without refused calls. ---- */

/* Returns how many operations have sent anything. */
uint64_t nf_rank_begun(const struct nf_rank *rank);

/* Lets only the first `last` operations send. UINT64_MAX lets all of them send. */
void nf_rank_hold(struct nf_rank *rank, uint64_t last);

/* Moves the queued operations, the hold and the counters from `old` to the new `rank`, and destroys
 * `old`. Every rank must have finished the operations that the hold let through. The new plan may
 * have another block size. If an element does not fit that, now or in a later operation, the rank
 * fails. */
void nf_rank_succeed(struct nf_rank *rank, struct nf_rank *old);

#endif
