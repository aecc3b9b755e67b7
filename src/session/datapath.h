/* Where a job's session meets its packets: the protocol core, the hellos and the sealer.
 *
 * The driver feeds it packets and operations, on any thread, under a lock of its own. The session
 * takes that lock only for a moment, and never while it handles a message.
 *
 * A rank has one for each data thread, as proto/shard.h describes. Operations, paths and the job's
 * error are those of the first. */
#ifndef NF_SESSION_DATAPATH_H
#define NF_SESSION_DATAPATH_H

#include "proto/call_meter.h"
#include "proto/duplex.h"
#include "proto/path_meter.h"
#include "session/epoch.h"
#include "session/paths.h"

#define NF_NO_LIMIT UINT64_MAX

/* What the session reads of it. */
struct nf_datapath_status {
    uint64_t started; /* Operations. */
    uint64_t ended;
    uint64_t offloaded; /* Lanes. */
    uint64_t silent;
    bool black_hole;
    bool overlaps;   /* Large allgathers and reduce-scatters have been in flight together. */
    bool is_watched; /* The session sets this to have the next call be news, which clears it. */
    uint32_t echoed; /* A bit for each link whose keepalive has come back. */
};

/* What path validation needs of an echo. */
struct nf_echo {
    struct nf_packet packet; /* Without its payload. */
    struct nf_hello_note note;
    uint32_t transport;
    nf_time came_at;
};

/* The calls that netfold_comm_expect() announces. */
struct nf_outer_calls {
    char name[NF_CALL_NAME_SIZE]; /* Of the one that is running, or empty. */
    uint64_t bytes;
    bool has_operation;
    uint64_t started;
    uint64_t bare;       /* Those that have ended without an operation. */
    uint64_t operations; /* Those that were started within them. */
};

struct nf_datapath {
    /* The driver's. */
    uint32_t rank;
    uint64_t token; /* 0 until the job has its peer table. */
    nf_time now;
    bool has_news; /* The session must be stepped. The driver clears it. */

    /* The session's. */
    struct nf_rank *core;         /* NULL until the first plan is built. */
    const struct nf_epoch *epoch; /* The core's. */
    const char *unaided;          /* Why ranks fold, where they do. */
    struct nf_paths paths;        /* Those that are being validated. */
    uint64_t awaited;             /* It is news once so many operations have ended. */
    uint64_t allowed;             /* It is news if more than so many have started. */
    struct nf_job_verdict verdict;
    struct nf_totals job_totals; /* In the leader: those of all ranks, at the last survey. */

    struct nf_error error; /* Why the job has failed. The first cause counts. */
    struct nf_datapath_status status;
    struct nf_overlap_detector overlap_detector;
    struct nf_call_meter call_meter;
    struct nf_path_meter path_meter; /* It is the core's sink. */
    bool was_idle;                   /* The core's last step left it nothing to do. */
    struct nf_outer_calls outer;
    struct nf_shard shard;
    struct nf_echo *echoes; /* In a further shard: those that the first has yet to get. */
    uint32_t echo_count;
    struct nf_sealer sealer; /* Every packet passes it, in both directions. */
};

void nf_datapath_init(struct nf_datapath *datapath, struct nf_sink *sink);
void nf_datapath_free(struct nf_datapath *datapath);

/* Appends a further shard, before the first plan. It needs the locks of both. */
void nf_datapath_add_shard(struct nf_datapath *first, struct nf_datapath *further,
                           const struct nf_shard_driver *driver);

/* With the first shard's lock: visits each shard, under its own lock. The loop must run to its end.
 */
#define NF_EACH_SHARD(each, first) \
    for (struct nf_datapath *each = (first); each; each = nf_datapath_next_shard(each))
struct nf_datapath *nf_datapath_next_shard(struct nf_datapath *datapath);

/* Takes the further shards' echoes and errors, and returns the status of all shards together. */
struct nf_datapath_status nf_datapath_gather(struct nf_datapath *first);

/* Returns the counters of all shards together. */
struct nf_counters nf_datapath_counters(struct nf_datapath *first);

/* Returns the meters of all shards together. The caller names the host, the survey and the time. */
struct nf_reading nf_datapath_read(struct nf_datapath *first);

/* How many calls the rank has made. An outer one counts in place of its operations. */
static inline uint64_t nf_datapath_calls(const struct nf_datapath *datapath)
{
    return datapath->status.started - datapath->outer.operations + datapath->outer.started;
}

static inline bool nf_datapath_is_expecting(const struct nf_datapath *datapath)
{
    return datapath->outer.name[0] != '\0';
}

/* As netfold_comm_expect(). The time must be up to date. */
void nf_datapath_expect(struct nf_datapath *datapath, const char *call, uint64_t bytes);

/* For a packet with the job's token, as nf_packet_parse() leaves it. */
enum nf_verdict nf_datapath_receive(struct nf_datapath *datapath, const struct nf_packet *packet,
                                    const struct nf_route *from);

/* Starts an operation. If the job has failed, the operation fails at once. */
void nf_datapath_start(struct nf_datapath *datapath, struct nf_operation *operation);

/* Call it after packets and operations, when the session releases the lock, and at the deadline
 * that it returns. Then flush the sink. */
nf_time nf_datapath_step(struct nf_datapath *datapath);

/* A step for the direct path, which needs no time. A call that ends in these has not waited. */
void nf_datapath_step_untimed(struct nf_datapath *datapath);

/* Sends a round of hellos on the paths that have not settled. */
void nf_datapath_probe_paths(struct nf_datapath *datapath);

/* Sends a small hello, whose echo sets bit `link` of the status. */
void nf_datapath_send_keepalive(struct nf_datapath *datapath, const struct nf_route *route,
                                uint32_t link);

static inline bool nf_datapath_has_failed(const struct nf_datapath *datapath)
{
    return datapath->error.status != NETFOLD_OK;
}

#endif
