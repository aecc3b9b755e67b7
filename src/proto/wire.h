/* The wire format and its limits. docs/protocol.md explains the rules. */
#ifndef NF_PROTO_WIRE_H
#define NF_PROTO_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The wire is little-endian, and netfold folds it where it lies."
#endif

/* One number for the packets, the cards and the control messages. */
#define NF_PROTOCOL_VERSION 2

#define NF_RANKS_MAX 16384
#define NF_AGGREGATORS_MAX 1024
#define NF_LANES_MAX 64
#define NF_FLOWS_MAX 16    /* lanes for one tree, and UDP ports at one rank */
#define NF_CHILDREN_MAX 64 /* a slot's bitmap is one word */
#define NF_WINDOW_MAX 65536
#define NF_LEVELS_MAX 20 /* nodes of one lane in a rank: enough for a binary tree of any job */
#define NF_LEVEL_SHIFT 8 /* in a header's `child` */

#define NF_BLOCK_ALIGN 16 /* a block's bytes are a multiple of this */
#define NF_BLOCK_MIN 32
#define NF_BLOCK_MAX 8928 /* fills a 9000-byte MTU */

/* What Linux takes in one send with UDP_SEGMENT. */
#define NF_BATCH_PACKETS_MAX 64
#define NF_BATCH_BYTES_MAX 65000

/* Close to the wrap, so that every job of any length crosses it. */
#define NF_FIRST_SEQUENCE (UINT32_MAX - 999)

enum nf_kind {
    NF_CONTRIBUTION = 1, /* up: a block, or a bare header */
    NF_RESULT = 2,       /* down */
    NF_PROBE = 3,        /* up: where is this block's result? */
    NF_REQUEST = 4,      /* down: your contribution is missing */
    NF_PENDING = 5,      /* down: nothing of yours is missing */
    NF_HELLO = 6,        /* tests an edge with a packet of some size */
    NF_ECHO = 7,         /* the same packet, sent back */
    /* Of queries to models. Their header is inference/query/datagram.h's. */
    NF_QUERY = 8,    /* to the server: a piece of a query */
    NF_POLL = 9,     /* to the server: these pieces of the answer, please */
    NF_MISSING = 10, /* to the client: these pieces of the query have not come */
    NF_ANSWER = 11,  /* to the client: a piece of the answer */
    NF_WAIT = 12,    /* to the client: it is being worked on, or else why not */
    NF_SEGMENT = 13, /* Between ranks: a part of a contribution or a result. See segment.h. */
    /* Runs of bare headers. The kind is one of these plus the number of headers after the first. */
    NF_CONTRIBUTION_RUN = 64,
    NF_RESULT_RUN = 128,
};

/* Nodes only compare it. To them, every collective is a fold with some bare headers. */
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
    NF_MISMATCH = 1 << 0,  /* the payload is a struct nf_mismatch */
    NF_CONGESTED = 1 << 1, /* a packet of this block met an ECN mark */
    NF_REPAIRED = 1 << 2,  /* a packet of this block was lost between two inner nodes */
    NF_RESENT = 1 << 3,    /* a result that answers a probe */
    NF_DONE = 1 << 4,      /* pending: the result left after the probe's stamp */
    NF_STALLED = 1 << 5,   /* pending: the node's own probes get nowhere */
    NF_UNWANTED = 1 << 6,  /* contribution: no rank below wants the result, only its header */
    NF_ORDERED = 1 << 7,   /* contribution: fold the children in a fixed pairwise tree */
};

/* On a "pending": the node's probes are answered, but the block's payload keeps being lost. */
#define NF_FLAGS_LOSING (NF_STALLED | NF_REPAIRED)

/* A probe whose stamp is this far behind is older than any result. It draws a small "pending" in
 * place of a copy, which tells a path that loses only large packets from one that is down. */
#define NF_STAMP_BACKDATE (UINT32_C(1) << 30)

/* The flags that a node passes on, up and down. */
#define NF_FLAGS_INHERITED (NF_MISMATCH | NF_CONGESTED | NF_REPAIRED)

struct nf_header {
    uint64_t token;    /* random, and the same in all the job's packets */
    uint32_t sequence; /* the block's place in its lane; wraps */
    union {
        uint32_t signature; /* contribution, result: the operation's count, root and number */
        uint32_t attempt;   /* probe and its answers: counts the block's probes from 1 */
    };
    union {
        struct {
            uint16_t weight; /* contribution: the ranks folded into it */
            uint8_t batch;   /* contribution: the most results to send back in one burst */
            uint8_t collective;
        };
        /* Down: how many results the node has made. Probe: the newest stamp that arrived. */
        uint32_t stamp;
    };
    uint16_t epoch;
    uint8_t lane;
    uint8_t flow;   /* tells apart the lanes of one tree, and picks an aggregator's thread */
    uint16_t child; /* up: the sender's place under its parent node, and that node's level */
    uint16_t op;
    uint8_t version;
    uint8_t kind;
    uint8_t flags;
    uint8_t type;
};

#define NF_HEADER_SIZE 32
_Static_assert(sizeof(struct nf_header) == NF_HEADER_SIZE, "the header has no padding");

/* The first two contributions that a node found to disagree. */
struct nf_mismatch {
    uint32_t host; /* that runs the node */
    struct nf_claim {
        uint32_t signature;
        uint16_t op;
        uint8_t type;
        uint8_t child;
    } claims[2];
    uint8_t collectives[2];
    uint16_t level; /* of the node in its host */
};

_Static_assert(sizeof(struct nf_mismatch) == 24, "the record has no padding");

struct nf_packet {
    struct nf_header header;
    const void *payload;
    uint32_t length; /* of the payload, in bytes */
};

/* What became of a datagram. Only an accepted one changes a result. */
enum nf_verdict {
    NF_ACCEPTED,
    NF_DUPLICATE,     /* says nothing new */
    NF_STALE,         /* from another epoch, or outside the window */
    NF_SHORT,         /* no whole header */
    NF_OTHER_VERSION, /* or not netfold's at all */
    NF_UNKNOWN_JOB,
    NF_MALFORMED,
    NF_VERDICT_COUNT
};

/* The packet points into `datagram`. */
enum nf_verdict nf_packet_parse(struct nf_packet *packet, const void *datagram, size_t size);

/* A run is one header that stands for the bare contributions or bare results of consecutive blocks.
 * Only sockets carry runs: a node or a lane sees each member by itself. */
#define NF_RUN_MAX 64

/* How many packets a bare header stands for. 1 if it is not a run. */
uint32_t nf_run_length(const struct nf_header *run);

/* The header of one of those packets. */
struct nf_header nf_run_member(const struct nf_header *run, uint32_t index);

/* Makes `run` stand for the bare header `next` too, if that is what follows its last member. */
bool nf_run_extend(struct nf_header *run, const struct nf_header *next);

const char *nf_verdict_name(enum nf_verdict verdict);

/* "unknown" for a value outside the enumeration. */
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
