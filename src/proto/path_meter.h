/* Finds where a rank's packets queue, and what its link can carry.
 *
 * A queue stands in front of the bottleneck. So a few times a second, a train of timed hellos goes
 * out among the data, to each parent in turn. The kernels at both ends stamp their arrivals, which
 * splits each round trip into the time in links and the time in either end's socket, as in Swift
 * (SIGCOMM 2020). Two hellos that stood in one queue arrive as far apart as the link took for the
 * data between them. Only differences on one clock are used. */
#ifndef NF_PROTO_PATH_METER_H
#define NF_PROTO_PATH_METER_H

#include "proto/path_test.h"
#include "proto/rank.h"

#define NF_TRAINS_KEPT 16
#define NF_RATES_KEPT 5
#define NF_WIRE_HEADERS (NF_OVERHEAD + 8 + 20 + 14) /* With those of UDP, IPv4 and Ethernet. */

enum nf_direction {
    NF_UPLINK,
    NF_DOWNLINK,
    NF_DIRECTIONS,
};

/* A hello's way to the parent, or its echo's way back. */
struct nf_passage {
    nf_time queued;      /* In links. */
    uint32_t arrived_us; /* On the receiver's clock. */
    uint64_t wire_bytes; /* All that had passed this rank's link in that direction. */
};

/* The three times after `rtt` are sums over its echoes. */
struct nf_train {
    uint32_t number;
    uint32_t parent; /* The plan's number for it. */
    uint32_t echoes;
    nf_time rtt; /* With empty queues. */
    nf_time in_links;
    nf_time in_parent;
    nf_time in_rank;
    bool has_rate[NF_DIRECTIONS];
    uint32_t last_index; /* These three are of the latest echo. */
    nf_time last_sent_at;
    struct nf_passage last[NF_DIRECTIONS];
};

struct nf_path_meter {
    struct nf_sink sink; /* It counts the core's packets, and passes them to `next`. */
    struct nf_sink *next;
    uint64_t sent_bytes; /* These four count only what crosses the network. */
    uint64_t wire_bytes[NF_DIRECTIONS];
    uint64_t result_bytes;
    uint64_t repaired_bytes; /* Results that came as copies. */

    const nf_time *now;
    uint64_t hello_due; /* The `sent_bytes` from which the next hello goes, or UINT64_MAX. */
    uint32_t hellos;    /* Those of the current train so far. */
    uint32_t train;     /* Its number. */
    nf_time train_at;   /* When its first hello left. */
    /* The lanes take turns. Of those that have sent since the train began, the next is the one at
     * the least distance after its own. */
    struct nf_hello_way {
        struct nf_route route;
        struct nf_header header;
    } way, next_way;
    uint32_t next_distance; /* NF_LANES_MAX if there is none. */

    struct nf_base_delay { /* With empty queues. */
        nf_time rtt;
        uint32_t forward_us; /* It includes the offset between the two clocks. */
    } bases[NF_LANES_MAX];
    struct nf_train trains[NF_TRAINS_KEPT];
    struct nf_link_rates { /* In bits a second. Each train adds at most one. */
        uint64_t latest[NF_RATES_KEPT];
        uint64_t count;
    } rates[NF_DIRECTIONS];
};

/* The medians over the latest trains. All are 0 until there have been three. */
struct nf_path_medians {
    nf_time rtt;
    nf_time in_links;
    nf_time in_rank;
    nf_time in_aggregator; /* In the one where that is longest. */
    uint32_t aggregator;
    uint64_t capacity; /* 0 until the rank's packets have queued on its link. */
};

/* Returns 0 for no time. */
static inline uint64_t nf_bit_rate(uint64_t bytes, nf_time time)
{
    return time > 0 ? (uint64_t)(8 * (nf_uint128)bytes * NF_SECOND / time) : 0;
}

/* The meter reads the time from `now`, and must not move. */
void nf_path_meter_init(struct nf_path_meter *meter, struct nf_sink *next, const nf_time *now);

void nf_path_meter_begin_plan(struct nf_path_meter *meter, const struct nf_rank_config *config);

/* Call it before the core may send. A rank that `was_idle` is about to send a whole window. */
void nf_path_meter_step(struct nf_path_meter *meter, bool was_idle);

static inline void nf_path_meter_count(struct nf_path_meter *meter, const struct nf_packet *packet,
                                       const struct nf_route *from)
{
    uint8_t kind = packet->header.kind;

    if (!nf_route_crosses_network(from))
        return;
    meter->wire_bytes[NF_DOWNLINK] += NF_WIRE_HEADERS + packet->length;
    if (kind == NF_RESULT || kind == NF_RESULTS) {
        meter->result_bytes += packet->length;
        if (packet->header.flags & NF_RESENT)
            meter->repaired_bytes += packet->length;
    }
}

/* For an echo whose purpose is NF_PURPOSE_TIMING. */
enum nf_verdict nf_path_meter_take_echo(struct nf_path_meter *meter, const struct nf_packet *echo);

/* Participants from `ranks` on are aggregators. */
struct nf_path_medians nf_path_meter_read(const struct nf_path_meter *meter, uint32_t ranks);

#endif
