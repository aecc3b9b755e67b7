/* The wire format and its limits. docs/protocol.md explains the rules. */
#ifndef NF_PROTO_WIRE_H
#define NF_PROTO_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The wire is little-endian, and netfold folds it where it lies."
#endif

/* This one number covers the packets, the peer info and the control messages. */
#define NF_PROTOCOL_VERSION 2

#define NF_RANKS_MAX 16384
#define NF_AGGREGATORS_MAX 1024
#define NF_LANES_MAX 64
#define NF_FLOWS_MAX 16    /* The most lanes of one tree, and UDP ports of one rank. */
#define NF_CHILDREN_MAX 64 /* A slot's bitmap of children is one word. */
#define NF_WINDOW_MAX 65536
/* The most nodes of one lane in a rank. A binary tree of any job fits. */
#define NF_LEVELS_MAX 20
#define NF_LEVEL_SHIFT 8 /* The level's position in a header's `child`. */

#define NF_BLOCK_ALIGN 16 /* A block's size is a multiple of this. */
#define NF_BLOCK_MIN 32
#define NF_BLOCK_MAX 8928 /* An MTU of 9,000 bytes takes slightly less. */

/* Linux's limits for one send with UDP_SEGMENT. */
#define NF_BATCH_PACKETS_MAX 64
#define NF_BATCH_BYTES_MAX 65000

/* Sequences start close to the wrap, so that most jobs exercise it. */
#define NF_FIRST_SEQUENCE (UINT32_MAX - 999)

enum nf_kind {
    NF_CONTRIBUTION = 1, /* Upwards: a block, or a bare header. */
    NF_RESULT = 2,       /* Downwards: a folded block, or a bare header. */
    NF_PROBE = 3,        /* Upwards: asks why a block's result has not come. */
    NF_REQUEST = 4,      /* Downwards: asks the child to retransmit its contribution. */
    NF_PENDING = 5,      /* Downwards: says that the child's contribution has arrived. */
    NF_HELLO = 6,        /* Tests whether an edge carries packets of this size. */
    NF_ECHO = 7,         /* Returns a hello to its sender. */
    /* These five and NF_RETRY belong to inference. inference/query/datagram.h defines their header.
     */
    NF_QUERY = 8,    /* To the server: a piece of a query. */
    NF_POLL = 9,     /* To the server: asks for pieces of the answer. */
    NF_MISSING = 10, /* To the client: names the pieces of the query that have not come. */
    NF_ANSWER = 11,  /* To the client: a piece of the answer. */
    NF_WAIT = 12,    /* To the client: says that the query is in progress, or why it is not. */
    /* Bundles of contributions and of results. See bundle.h. */
    NF_CONTRIBUTIONS = 13,
    NF_RESULTS = 14,
    NF_RETRY = 15, /* To a query's client: asks it to poll, with the cookie that this brings. */
};

/* Nodes only compare this field. To them, every collective is a fold with some bare headers. */
enum nf_collective {
    NF_ALLREDUCE = 0,
    NF_REDUCE = 1,
    NF_BROADCAST = 2,
    NF_BARRIER = 3,
    NF_REDUCE_SCATTER = 4,
    NF_ALLGATHER = 5,
    NF_SPARSE_ALLREDUCE = 6,
    NF_TASK = 7,
    NF_BY_KEY = 8,
    NF_COLLECTIVE_COUNT
};

enum nf_flag {
    NF_MISMATCH = 1 << 0,  /* The payload is a struct nf_mismatch. */
    NF_CONGESTED = 1 << 1, /* A packet of this block met an ECN mark. */
    NF_REPAIRED = 1 << 2,  /* A packet of this block was lost between two inner nodes. */
    NF_RESENT = 1 << 3,    /* This result is a retransmission, in answer to a probe. */
    NF_DONE = 1 << 4,      /* On a "pending": the result was sent after the probe's stamp. */
    NF_STALLED = 1 << 5,   /* On a "pending": the node's own probes make no progress. */
    NF_UNWANTED = 1 << 6,  /* No rank below needs the result's payload, so the result is bare. */
    NF_ORDERED = 1 << 7,   /* On a contribution: fold the children in a fixed pairwise tree. */
    /* On a contribution or a result, where NF_DONE has no meaning: the job compresses. */
    NF_COMPRESS = NF_DONE,
    /* The same for NF_STALLED: each of two machines folds the block. See mirror.h. */
    NF_MIRRORED = NF_STALLED,
};

/* On a "pending": the node's probes are answered, but the block's payload keeps being lost. */
#define NF_FLAGS_LOSING (NF_STALLED | NF_REPAIRED)

/* A probe whose stamp is this far behind is older than any result. It draws a small "pending" in
 * place of a copy, which tells a path that loses only large packets from one that is down. */
#define NF_STAMP_BACKDATE (UINT32_C(1) << 30)

/* The flags that a block has if any contribution to it has them. */
#define NF_FLAGS_MERGED (NF_CONGESTED | NF_REPAIRED | NF_COMPRESS | NF_MIRRORED)
/* The flags that a node passes on, up and down. */
#define NF_FLAGS_INHERITED (NF_FLAGS_MERGED | NF_MISMATCH)

struct nf_header {
    uint64_t token; /* A random number that identifies the job. */
    union {
        uint32_t sequence; /* The block's position in its lane. It wraps. */
        uint32_t purpose;  /* In a hello and its echo: what it tests. See path_test.c. */
    };
    union {
        /* In a contribution or a result: a hash of the operation's count, root and number. */
        uint32_t signature;
        uint32_t attempt; /* In a probe and its answers: counts the block's probes from 1. */
    };
    union {
        struct {
            uint16_t weight; /* In a contribution: how many ranks are folded into it. */
            uint8_t batch;   /* In a contribution or a hello: the most answers in one burst. */
            uint8_t collective;
        };
        /* Downwards: how many results the node has made. In a probe: the newest stamp that has
         * arrived. */
        uint32_t stamp;
    };
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow; /* Distinguishes the lanes of one tree, and selects an aggregator's thread. */
    /* Upwards: the sender's index under its parent node, and that node's level. */
    uint16_t child;
    uint16_t op;
    uint8_t version;
    uint8_t kind;
    uint8_t flags;
    union {
        uint8_t type;
        uint8_t traffic_class; /* In an echo: the one with which the hello arrived. */
    };
};

#define NF_HEADER_SIZE 32
_Static_assert(sizeof(struct nf_header) == NF_HEADER_SIZE, "the header has no padding");

/* Between hosts, an encrypted packet ends with this, and a clear one with a CRC32C of all that
 * precedes it. Blocks leave room for the larger of the two. */
struct nf_trailer {
    uint64_t counter; /* Counts the sender's packets on this lane. */
    uint64_t sender : 48;
    uint64_t recipient : 16; /* Upwards: the participant that runs the parent node. */
    uint8_t tag[16];
};

#define NF_SENDER_MAX ((UINT64_C(1) << 48) - 1)
#define NF_TRAILER_MAX 32
#define NF_OVERHEAD (NF_HEADER_SIZE + NF_TRAILER_MAX)
_Static_assert(sizeof(struct nf_trailer) == NF_TRAILER_MAX, "the trailer has no padding");

/* The first bytes of a TCP connection that carries packets. They only say whose thread is to read
 * it, and prove nothing. */
struct nf_preface {
    uint32_t magic;
    uint16_t participant; /* The plan's number for the one that is dialled. */
    uint8_t shard;        /* The reader, if a rank is dialled. */
    uint8_t flow;
    uint64_t token;
};

/* The bytes 0x89, 'n', 'f' and the version. No TLS record starts with 0x89. */
#define NF_PREFACE_MAGIC (0x666e89U | (uint32_t)NF_PROTOCOL_VERSION << 24)
_Static_assert(sizeof(struct nf_preface) == 16, "the preface has no padding");

/* The first two contributions that a node found to disagree. */
struct nf_mismatch {
    uint32_t participant; /* The participant that runs the node. */
    struct nf_claim {
        uint32_t signature;
        uint16_t op;
        uint8_t type;
        uint8_t child;
    } claims[2];
    uint8_t collectives[2];
    uint16_t level; /* The node's level in that participant. */
};

_Static_assert(sizeof(struct nf_mismatch) == 24, "the record has no padding");

/* IP's traffic class, which IPv4 calls the TOS, is a DSCP and then one of these in two bits. */
enum nf_ecn {
    NF_ECN_NOT_ECT,
    NF_ECN_ECT1,
    NF_ECN_ECT0,
    NF_ECN_CE,
};

#define NF_DSCP_SHIFT 2
#define NF_DSCP_MAX 63

static inline enum nf_ecn nf_ecn_of(uint8_t traffic_class)
{
    return (enum nf_ecn)(traffic_class & NF_ECN_CE);
}

static inline uint8_t nf_traffic_class(uint8_t dscp, bool ect)
{
    return (uint8_t)(dscp << NF_DSCP_SHIFT | (ect ? NF_ECN_ECT0 : NF_ECN_NOT_ECT));
}

/* What the kernel says of a hello or an echo in UDP. It is zero for any other packet. */
struct nf_arrival_time {
    uint32_t at_us;     /* When it reached the socket, on a clock that wraps. */
    uint32_t queued_us; /* How long it waited there. */
};

struct nf_packet {
    struct nf_header header;
    const void *payload;
    uint32_t length;       /* The payload's size in bytes. */
    uint8_t traffic_class; /* As it arrived in UDP, and otherwise 0. */
    struct nf_arrival_time arrival;
};

/* What became of a datagram. Only an accepted one changes a result. */
enum nf_verdict {
    NF_ACCEPTED,
    NF_DUPLICATE,     /* It says nothing new. */
    NF_STALE,         /* It is from another epoch, or outside the window. */
    NF_SHORT,         /* It is shorter than a header and a trailer. */
    NF_OTHER_VERSION, /* It has another protocol version, or is not netfold's. */
    NF_UNKNOWN_JOB,
    NF_MALFORMED,
    NF_DAMAGED, /* Its tag or its checksum is wrong. */
    NF_VERDICT_COUNT
};

/* Checks a datagram's size and version. The packet's payload then points into `datagram`, and
 * includes any trailer. */
enum nf_verdict nf_packet_parse(struct nf_packet *packet, const void *datagram, size_t size);

/* What lanes and nodes may assume of a packet without its trailer. */
static inline bool nf_packet_is_sound(const struct nf_packet *packet)
{
    return packet->length <= NF_BLOCK_MAX && packet->header.lane < NF_LANES_MAX &&
           (!(packet->header.flags & NF_MISMATCH) || packet->length == sizeof(struct nf_mismatch));
}

static inline bool nf_goes_up(const struct nf_header *header)
{
    return header->kind == NF_CONTRIBUTION || header->kind == NF_CONTRIBUTIONS ||
           header->kind == NF_PROBE;
}

static inline bool nf_is_hello_or_echo(const struct nf_header *header)
{
    return header->kind == NF_HELLO || header->kind == NF_ECHO;
}

const char *nf_verdict_name(enum nf_verdict verdict);

/* Returns "unknown" for a value outside the enumeration. */
const char *nf_collective_name(unsigned collective);

/* Whether an answer to a probe shows that the block's payload was lost, here or further up. */
static inline bool nf_reports_loss(const struct nf_header *answer)
{
    return answer->kind == NF_REQUEST || answer->flags & (NF_DONE | NF_REPAIRED);
}

/* Whether counter `a` is at or past `b`, when both may have wrapped. */
static inline bool nf_reached(uint32_t a, uint32_t b)
{
    return a - b < UINT32_C(1) << 31;
}

#endif
