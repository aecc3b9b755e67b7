/* A rank's end of one lane: it sends blocks, takes results, and finds what was lost.
 *
 * lane_send.c fills the window, lane_receive.c empties it, and lane_probe.c holds the timers.
 * lane_replay.c carries the lane over to another tree. */
#ifndef NF_PROTO_LANE_H
#define NF_PROTO_LANE_H

#include "proto/congestion.h"
#include "proto/payload_format.h"
#include "proto/rtt.h"

enum nf_block_state {
    NF_BLOCK_IN_FLIGHT,     /* sent; the only state that counts against the budget */
    NF_BLOCK_PROBED,        /* a probe has no answer yet */
    NF_BLOCK_WAITING,       /* the parent has the contribution */
    NF_BLOCK_RESULT_MISSED, /* the result left the parent and has not come: probe again at once */
    NF_BLOCK_REQUESTED,     /* the parent asked for the contribution */
    NF_BLOCK_DONE,
};

struct nf_block {
    struct nf_operation *operation; /* NULL in a replayed block whose result this rank has had */
    struct nf_block_descriptor descriptor;
    uint64_t order;    /* the lane's `order` at the block's last contribution or probe */
    nf_time sent_at;   /* its last contribution */
    nf_time probed_at; /* its last probe */
    uint32_t attempt;  /* probes so far */
    uint32_t repaired; /* `attempt` at its last request: older probes say nothing of the copy */
    uint8_t state;
    bool lead;      /* the operation's first, on the lead lane */
    bool ambiguous; /* more than one of its probes may be unanswered */
    bool early;     /* a whole window of its operation follows it */
    bool replayed;  /* first sent on the lane's earlier tree */
    bool relayed;   /* replayed, and some rank has the result: it is passed on, not folded again */
    uint8_t workspace_use; /* of the nodes' workspace */
};

/* What a rank keeps of a finished block: its result, or the contribution if it got none. */
struct nf_replay_entry {
    struct nf_header header; /* of the contribution */
    const void *payload; /* in the lane's `kept`, or for an early block where the caller has it */
    uint16_t length;
    uint8_t workspace_use;
    bool is_result;
};

struct nf_lane {
    /* Fixed. */
    const struct nf_plan *plan;
    struct nf_sink *sink;
    struct nf_congestion *congestion;
    struct nf_counters *counters;
    struct nf_route parent;
    struct nf_header header; /* the fields that all the lane's packets share */
    char *scales;            /* 2W blocks by their sequence, in a job whose codec has scales */
    uint32_t window;
    uint32_t max_in_flight; /* the most blocks in flight, whatever the budget */
    uint32_t pool;          /* the workspaces for ordered blocks that every node in the tree has */
    bool offloaded;         /* the tree has an aggregator */
    nf_time max_probe_interval; /* the longest wait between probes */
    nf_time silence_time;       /* after which an aggregator counts as lost */

    /* What to send next. */
    struct nf_operation *operation; /* NULL when all is sent */
    struct nf_span stripe;          /* this lane's blocks of it */
    uint64_t piece;                 /* or, if it is sparse: the block that is next, */
    uint64_t piece_at;              /* and `sent` when it became so */
    uint64_t sent;                  /* slots taken for it so far */
    uint64_t unsent;                /* and still to take */
    uint32_t share;                 /* of the budget, out of total_share */
    uint32_t total_share;
    enum nf_workspace_use workspace_use; /* of its blocks */
    bool limited;                        /* the budget held a block back */
    uint64_t begun; /* the ordinal of the latest operation that has sent here */

    /* The window: `base` is the oldest block without a result, and `next` the first unsent. */
    struct nf_block *blocks;
    uint32_t base;
    uint32_t next;
    uint32_t in_flight;
    uint32_t requested;
    uint32_t unfinished[NF_WORKSPACE_USES]; /* blocks without a result */
    uint32_t last_sent;                     /* the block of the latest contribution */

    /* Evidence of loss. Paths keep order, so an answer vouches for all that was sent earlier. */
    uint64_t order;     /* counts contributions and probes */
    uint64_t answered;  /* the latest packet that drew any answer */
    uint64_t overtaken; /* the latest that drew more than a plain "pending" */
    uint32_t stamp;     /* the newest from the parent */
    nf_time scan_at;    /* when a block may be due for a probe */

    /* The timer, which runs while any block lacks its result. */
    struct nf_rtt rtt;
    nf_time sampled_send; /* one sample is taken from each burst */
    nf_time quiet_since;  /* the last result or timeout */
    nf_time timed_out_at;
    nf_time healthy_at;          /* the last sign that the whole path works */
    unsigned timeouts;           /* timeouts since the last result */
    unsigned unhealthy_timeouts; /* and since `healthy_at` */

    /* Evidence of a black hole: the oldest block's payload is lost again and again. */
    unsigned losses;        /* Reports of that since the last progress. */
    uint32_t lost_sequence; /* The block that they are about. */
    nf_time lost_at;        /* When the latest came. */

    /* For measuring the split. */
    nf_time busy_since; /* When the window last ceased to be empty. */
    nf_time busy_time;  /* How long it has held blocks, until it was last empty. */

    /* For the loss of an aggregator. */
    struct nf_replay_entry
        *history;            /* of the last W blocks, by their sequence; NULL in a tree of ranks */
    char *history_payloads;  /* their payloads */
    bool fenced;             /* it sends and takes nothing until it has another tree */
    struct nf_block *replay; /* what is sent again before anything new */
    uint32_t replay_first;   /* the sequence of its first block */
    uint32_t replay_left;
};

/* How far the lanes may go. */
struct nf_send_limits {
    uint64_t last;                     /* the ordinal of the last operation that may send */
    const struct nf_operation *oldest; /* that is running on this rank */
    /* An operation whose lanes keep in step, or NULL, and how far the slowest has come with it. */
    const struct nf_operation *operation;
    double fraction;
};

static inline bool nf_lane_idle(const struct nf_lane *lane)
{
    return lane->base == lane->next;
}

static inline struct nf_block *nf_lane_block(const struct nf_lane *lane, uint32_t sequence)
{
    return &lane->blocks[sequence & (lane->window - 1)];
}

/* The block, if it was sent and lacks its result. */
static inline struct nf_block *nf_lane_outstanding(const struct nf_lane *lane, uint32_t sequence)
{
    struct nf_block *block = nf_lane_block(lane, sequence);
    bool in_window = sequence - lane->base < lane->next - lane->base;

    return in_window && block->state != NF_BLOCK_DONE ? block : NULL;
}

/* Where the window starts: a sparse block is in it until all its slots have their results. */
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

/* Points a lane that has sent everything at the first operation from here that uses it. At a staged
 * one it stays, even with nothing to send: the next stage must come before the next call. */
void nf_lane_begin(struct nf_lane *lane, struct nf_operation *operation);

/* Sends what the parent asked for. Then it sends one burst of new blocks and returns true, if the
 * window, the budget and the pace allow. */
bool nf_lane_send(struct nf_lane *lane, struct nf_send_limits limits, nf_time now);

/* A block's contribution, as it is first sent. */
void nf_lane_pack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                  struct nf_packet_buffer *packet);

/* Takes a result, a request or a "pending". It sends nothing. */
enum nf_verdict nf_lane_receive(struct nf_lane *lane, const struct nf_packet *packet, nf_time now);

/* Sends the probes that are due. */
void nf_lane_probe(struct nf_lane *lane, nf_time now);

/* When nf_lane_probe() next has work, unless a packet comes first. */
nf_time nf_lane_deadline(const struct nf_lane *lane);

/* Whether the lane has long made no progress, and answers show that payload keeps being lost. */
bool nf_lane_sees_black_hole(const struct nf_lane *lane, nf_time now);

/* Forgets the evidence against the path, and starts the lane's timeout again. */
void nf_lane_reset_timers(struct nf_lane *lane, nf_time now);

/* ---- Losing an aggregator. proto/rank.h has the steps. ---- */

/* Whether so many probes have come to nothing that the tree seems broken. */
bool nf_lane_is_silent(const struct nf_lane *lane, nf_time now);

/* Notes a block as it finishes. `result` is NULL for an empty slot of a sparse block. */
void nf_lane_record_history(struct nf_lane *lane, uint32_t sequence,
                            const struct nf_packet *result);

size_t nf_lane_holdings_size(uint32_t window);
void nf_lane_fence(struct nf_lane *lane, uint8_t *holdings);

/* Moves the window back to the oldest block that any rank lacks. False without memory. */
bool nf_lane_rewind(struct nf_lane *lane, const uint8_t *holdings);

/* What a replayed block sends. */
void nf_lane_repack(const struct nf_lane *lane, const struct nf_block *block, uint32_t sequence,
                    struct nf_packet_buffer *packet);

#endif
