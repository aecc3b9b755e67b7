/* Finds where a rank's packets queue, and what its link can carry.
 *
 * A queue stands in front of the bottleneck. So a few times a second, a train of timed hellos goes
 * out among the contributions to one parent. The kernels at both ends stamp their arrivals, which
 * splits each round trip into the time in links and the time in either end's socket, as in Swift
 * (SIGCOMM 2020). Two hellos that stood in one queue arrive as far apart as the link took for the
 * data between them. Only differences on one clock are used. */
#ifndef NF_PROTO_PATH_METER_H
#define NF_PROTO_PATH_METER_H

#include "proto/path_test.h"
#include "proto/rank.h"

#define NF_TRAINS_KEPT 16
#define NF_CAPACITIES_KEPT 5

/* The three times are sums over its echoes. */
struct nf_train {
    uint32_t number;
    uint32_t parent; /* The plan's number for it. */
    uint32_t echoes;
    nf_time rtt; /* With empty queues. */
    nf_time in_links;
    nf_time in_parent;
    nf_time in_rank;
    bool has_capacity;
    struct nf_timing_note last; /* The latest echo's. */
    nf_time last_in_links;
};

struct nf_path_meter {
    struct nf_sink sink; /* It counts the core's packets, and passes them to `next`. */
    struct nf_sink *next;
    uint64_t sent_bytes; /* These four count only what crosses the network. */
    uint64_t sent_packets;
    uint64_t result_bytes;
    uint64_t repaired_bytes; /* Results that came as copies. */

    const nf_time *now;
    uint64_t hello_due; /* The `sent_bytes` from which the next hello goes, or UINT64_MAX. */
    uint32_t hellos;    /* Those of the current train so far. */
    uint32_t train;     /* Its number. */
    uint8_t lane;       /* Its lane. */
    nf_time train_at;   /* When its first hello left. */

    nf_time least_rtts[NF_LANES_MAX];
    struct nf_train trains[NF_TRAINS_KEPT];
    uint64_t capacities[NF_CAPACITIES_KEPT]; /* In bits a second. Each train adds at most one. */
    uint64_t capacity_count;
};

/* The medians over the latest trains. */
struct nf_path_findings {
    nf_time rtt;
    nf_time in_links;
    nf_time in_rank;
    nf_time in_aggregator; /* In the one where that is longest. */
    uint32_t aggregator;
    uint64_t capacity; /* 0 until the rank's packets have queued on its link. */
};

/* The meter reads the time from `now`, and must not move. */
void nf_path_meter_init(struct nf_path_meter *meter, struct nf_sink *next, const nf_time *now);

void nf_path_meter_begin_plan(struct nf_path_meter *meter, const struct nf_rank_config *config);

/* Call it before the core may send. A rank that `was_idle` is about to send a whole window. */
void nf_path_meter_step(struct nf_path_meter *meter, bool was_idle);

static inline void nf_path_meter_count(struct nf_path_meter *meter, const struct nf_packet *packet,
                                       const struct nf_route *from)
{
    uint8_t kind = packet->header.kind;

    if ((kind == NF_RESULT || kind == NF_RESULTS) && nf_route_crosses_network(from)) {
        meter->result_bytes += packet->length;
        if (packet->header.flags & NF_RESENT)
            meter->repaired_bytes += packet->length;
    }
}

/* For an echo whose purpose is NF_PURPOSE_TIMING. */
enum nf_verdict nf_path_meter_take_echo(struct nf_path_meter *meter, const struct nf_packet *echo);

/* Participants from `ranks` on are aggregators. */
struct nf_path_findings nf_path_meter_read(const struct nf_path_meter *meter, uint32_t ranks);

#endif
