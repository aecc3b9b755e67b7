/* A rank's end of one lane. It sends blocks, takes results, and detects loss.
 *
 * lane_send.c fills the window, lane_receive.c empties it, and lane_probe.c has the timers.
 * lane_replay.c moves the lane to another tree. */
#ifndef NF_PROTO_LANE_H
#define NF_PROTO_LANE_H

#include "proto/bundle.h"
#include "proto/compression.h"
#include "proto/congestion.h"
#include "proto/payload_format.h"
#include "proto/rtt.h"

enum nf_block_state {
    NF_BLOCK_IN_FLIGHT, /* Sent. Only this state counts against the congestion window. */
    NF_BLOCK_PROBED,    /* A probe has no answer yet. */
    NF_BLOCK_WAITING,   /* The parent has the contribution. */
    /* The parent sent the result, but it has not come. Probe at once. */
    NF_BLOCK_RESULT_MISSED,
    NF_BLOCK_REQUESTED, /* The parent has asked for a retransmission. */
    NF_BLOCK_DONE,
};

struct nf_block {
    struct nf_operation *operation; /* NULL in a replayed block that this rank had finished. */
    struct nf_block_descriptor descriptor;
    uint64_t order;    /* The lane's `order` at the block's last contribution or probe. */
    nf_time sent_at;   /* When its contribution was last sent. */
    nf_time probed_at; /* When it was last probed. */
    uint32_t attempt;  /* How many probes it has had. */
    /* `attempt` at its last request. Older probes say nothing of the retransmission. */
    uint32_t repaired;
    uint8_t state;
    bool lead;      /* It is the operation's first block, on the lead lane. */
    bool ambiguous; /* More than one of its probes may be unanswered. */
    bool early;     /* At least a window of its operation's blocks follow it. */
    bool replayed;  /* It was first sent on the lane's earlier tree. */
    /* It is replayed, and some rank has its result, which is passed on and not folded again. */
    bool relayed;
    uint8_t workspace_use; /* An enum nf_workspace_use. */
};

/* What a rank keeps of a finished block for a failover: its result, or else its contribution. */
struct nf_replay_entry {
    struct nf_header header; /* The contribution's header. */
    /* Points into the lane's `history_payloads`, or for an early block into the caller's buffer. */
    const void *payload;
    uint16_t length;
    uint8_t workspace_use;
    bool is_result;
};

struct nf_lane {
    /* These are set when the lane is attached to a tree. */
    const struct nf_plan *plan;
    struct nf_bundler bundler; /* All that the lane sends passes through it. */
    struct nf_compression *compression;
    struct nf_congestion *congestion;
    struct nf_counters *counters;
    struct nf_route parent;
    struct nf_header header; /* The fields that all the lane's packets share. */
    /* 2W blocks of scales, indexed by sequence, or NULL if the job's codec has none. */
    char *scales;
    /* 2W blocks and counts for the subtrees format, or NULL if no operation here can have it. */
    char *subtotals;
    uint8_t *subtotal_counts;
    uint32_t window;
    uint32_t max_in_flight; /* A limit that holds whatever the congestion window is. */
    uint32_t pool;          /* How many workspaces for ordered blocks every node in the tree has. */
    bool offloaded;         /* The tree has an aggregator. */
    /* The tree's root is on another machine. Only such a lane is paced, and tells of the path. */
    bool is_remote;
    nf_time max_probe_interval;
    /* After this long without progress, the lane reports silence or a black hole. */
    nf_time silence_time;
    nf_time hurry_time; /* After so long without a sign of working, it probes quickly. */

    /* What to send next. */
    struct nf_operation *operation; /* The operation that is being sent, or NULL. */
    struct nf_span stripe;          /* This lane's blocks of it. */
    uint64_t piece;                 /* If it is sparse: the block that is next. */
    uint64_t piece_at;              /* The value of `sent` when `piece` became the next block. */
    uint64_t sent;                  /* How many slots it has taken so far. */
    uint64_t unsent;                /* How many slots it has yet to take. */
    uint32_t share; /* The lane's share of the congestion window, out of `total_share`. */
    uint32_t total_share;
    /* How many slots carry 100 blocks' worth of payload. The limits on blocks in flight follow. */
    uint32_t slots_percent;
    /* How the operation's blocks use a node's workspace. */
    enum nf_workspace_use workspace_use;
    bool limited;   /* The congestion window held a block back. */
    bool held;      /* The pacer did. */
    uint64_t begun; /* The ordinal of the latest operation that has sent on this lane. */

    /* The window: `base` is the oldest block without a result, and `next` the first unsent. */
    struct nf_block *blocks;
    uint32_t base;
    uint32_t next;
    uint32_t in_flight;
    uint32_t requested;
    uint32_t unfinished[NF_WORKSPACE_USES]; /* Blocks without a result, by workspace use. */
    uint32_t last_sent;                     /* The sequence of the latest contribution. */

    /* Evidence of loss. Paths keep order, so an answer vouches for all that was sent earlier. */
    uint64_t order;     /* Counts the contributions and probes that were sent. */
    uint64_t answered;  /* The `order` of the latest packet that drew any answer. */
    uint64_t overtaken; /* The `order` of the latest that drew more than a plain "pending". */
    uint32_t stamp;     /* The newest stamp that has come from the parent. */
    nf_time scan_at;    /* When a block may next be due for a probe. */

    /* The probe timer, which runs while any block lacks its result. */
    struct nf_rtt rtt;
    nf_time quickest;     /* The least time that a result has taken, or NF_NEVER. */
    nf_time sampled_send; /* The send time of the last sample. Each burst gives only one. */
    nf_time quiet_since;  /* When the last result came, or the timer last ran out. */
    nf_time timed_out_at;
    nf_time healthy_at;          /* When the whole path last showed that it works. */
    unsigned timeouts;           /* Timeouts since the last result. */
    unsigned unhealthy_timeouts; /* Timeouts since `healthy_at`. */

    /* Evidence of a black hole: the oldest block's payload is lost again and again. */
    unsigned losses;        /* Reports of that since the last progress. */
    uint32_t lost_sequence; /* The block that they are about. */
    nf_time lost_at;        /* When the latest came. */

    /* For calibrating the shares. */
    nf_time busy_since; /* When the window last ceased to be empty. */
    nf_time busy_time;  /* How long it has held blocks, until it was last empty. */

    /* For failover: the last W finished blocks, indexed by sequence. NULL in a tree of ranks. */
    struct nf_replay_entry *history;
    char *history_payloads;  /* Room for the payloads of the history. */
    bool fenced;             /* The lane sends and takes nothing until it has another tree. */
    struct nf_block *replay; /* The blocks that are sent again before any new one. */
    uint32_t replay_first;   /* The sequence of the first of those blocks. */
    uint32_t replay_left;
};

/* The limits that the rank sets on what its lanes may send. */
struct nf_send_limits {
    uint64_t last;                     /* The ordinal of the last operation that may send. */
    const struct nf_operation *oldest; /* The oldest operation that is running on this rank. */
    /* An operation whose lanes keep in step, or NULL. `fraction` is how much of it the slowest lane
     * has sent. */
    const struct nf_operation *operation;
    double fraction;
    /* The lanes draw on the whole congestion window, which has `room` for so many more blocks.
     * Otherwise each has its part. */
    bool share_window;
    uint32_t room;
};

static inline bool nf_lane_idle(const struct nf_lane *lane)
{
    return lane->base == lane->next;
}

static inline struct nf_block *nf_lane_block(const struct nf_lane *lane, uint32_t sequence)
{
    return &lane->blocks[sequence & (lane->window - 1)];
}

/* Returns the block if it was sent and lacks its result, and otherwise NULL. */
static inline struct nf_block *nf_lane_outstanding(const struct nf_lane *lane, uint32_t sequence)
{
    struct nf_block *block = nf_lane_block(lane, sequence);
    bool in_window = sequence - lane->base < lane->next - lane->base;

    return in_window && block->state != NF_BLOCK_DONE ? block : NULL;
}

/* Returns the window's first sequence. A sparse block stays in the window until all its slots have
 * their results. */
static inline uint32_t nf_lane_window_start(const struct nf_lane *lane)
{
    return lane->base -
           (nf_lane_idle(lane) ? 0 : nf_lane_block(lane, lane->base)->descriptor.index);
}

/* Changes a block's state, and keeps the lane's counts in step. */
static inline void nf_lane_set_state(struct nf_lane *lane, struct nf_block *block,
                                     enum nf_block_state state)
{
    lane->in_flight -= block->state == NF_BLOCK_IN_FLIGHT;
    lane->requested -= block->state == NF_BLOCK_REQUESTED;
    lane->unfinished[block->workspace_use] -= block->state != NF_BLOCK_DONE;
    block->state = (uint8_t)state;
    lane->unfinished[block->workspace_use] += state != NF_BLOCK_DONE;
    lane->in_flight += state == NF_BLOCK_IN_FLIGHT;
    lane->requested += state == NF_BLOCK_REQUESTED;
}

/* Moves a lane that has sent everything to the first operation from `operation` on that uses it.
 * The lane stays at a staged operation even with nothing to send, because the next stage must come
 * before the next call. */
void nf_lane_begin(struct nf_lane *lane, struct nf_operation *operation);

/* Retransmits what the parent has requested. Then it sends one burst of new blocks and returns
 * true, if the grant, the congestion window, the pacer and the limits allow. */
bool nf_lane_send(struct nf_lane *lane, struct nf_send_limits limits, nf_time now);

/* Builds a block's contribution as it is first sent. */
void nf_lane_pack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                  struct nf_packet_buffer *packet);

/* Takes a result, a request or a "pending". It sends nothing. */
enum nf_verdict nf_lane_receive(struct nf_lane *lane, const struct nf_packet *packet, nf_time now);

/* Sends the probes that are due. */
void nf_lane_probe(struct nf_lane *lane, nf_time now);

/* Returns when the lane next has something to probe or send, unless a packet comes first. */
nf_time nf_lane_deadline(const struct nf_lane *lane);

/* Whether the lane has long made no progress, and answers show that payload keeps being lost. */
bool nf_lane_sees_black_hole(const struct nf_lane *lane, nf_time now);

/* Forgets the evidence against the path, and starts the lane's timeout again. */
void nf_lane_reset_timers(struct nf_lane *lane, nf_time now);

/* ---- Failover. proto/rank.h describes the steps. ---- */

/* Whether so many probes have made no progress that the lane's aggregator seems lost. */
bool nf_lane_is_silent(const struct nf_lane *lane, nf_time now);

/* Records a block as it finishes. */
void nf_lane_record_history(struct nf_lane *lane, uint32_t sequence,
                            const struct nf_packet *result);

size_t nf_lane_holdings_size(uint32_t window);
void nf_lane_fence(struct nf_lane *lane, uint8_t *holdings);

/* Returns the oldest block that any rank lacks. */
uint32_t nf_lane_replay_start(const struct nf_lane *lane, const uint8_t *holdings);

/* Moves the window back to that block. Returns false without memory. */
bool nf_lane_rewind(struct nf_lane *lane, const uint8_t *holdings);

/* Builds the contribution of a replayed block. */
void nf_lane_repack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                    struct nf_packet_buffer *packet);

#endif
