/* The insides of a data engine. data_engine.c makes engines and their jobs, data_turn.c moves their
 * packets, and data_wait.c has the loops in which callers and the engine's thread wait. */
#ifndef NF_CLIENT_DATA_ENGINE_PRIVATE_H
#define NF_CLIENT_DATA_ENGINE_PRIVATE_H

#include "base/clock.h"
#include "base/run_clock.h"
#include "client/data_engine.h"
#include "client/track.h"
#include "transport/transports.h"

#include <stdatomic.h>
#include <sys/queue.h>

#define NF_JOB_BUCKETS 64
#define NF_TRANSPORTS_SLOT 0

struct nf_data_job {
    struct nf_datapath datapath;
    struct nf_data_engine *engine;
    const struct nf_peer_table *peers; /* NULL until it is activated. */
    uint64_t proof;
    struct nf_shm_job *shm;
    struct nf_track *track;    /* NULL unless it is traced. */
    struct nf_data_job *first; /* The job of its first shard, which is usually itself. */
    LIST_ENTRY(nf_data_job) by_token;
    LIST_ENTRY(nf_data_job) among_active;
    bool is_active;   /* It has a deadline, so an idle job costs a turn nothing. */
    nf_time deadline; /* 0 if it has had a packet or an operation since its last step. */
    atomic_bool has_news;
};

/* A caller that sleeps while another thread drives the engine. Only its operation's end wakes it.
 */
struct nf_sleeper {
    const struct nf_operation *operation;
    pthread_cond_t woken;
    LIST_ENTRY(nf_sleeper) link;
};

struct nf_data_engine {
    struct nf_data_engine_config config;
    pthread_t thread;
    atomic_uint waiters;  /* The threads that wait in nf_data_engine_lock(). */
    atomic_uint admitted; /* Counts those that have got the lock after such a wait. */

    /* The lock guards all that follows. It is released only to wait. */
    pthread_mutex_t lock;
    LIST_HEAD(, nf_sleeper) sleepers;
    struct nf_receiver receiver;
    LIST_HEAD(, nf_data_job) buckets[NF_JOB_BUCKETS];
    LIST_HEAD(, nf_data_job) active;
    /* Its only job, if that is one of several shards. Another may wake it, so every turn steps it.
     */
    struct nf_data_job *sharded;
    struct nf_run_clock clock;
    nf_time timeout;      /* The shortest that a job has had. */
    nf_time deadline;     /* Of the jobs, as the last turn left it. */
    nf_time sleeps_until; /* The thread does. */
    uint64_t started;     /* Operations. */
    bool driven;          /* A blocked caller watches the transports. */
    /* The job of the caller that has the transports, or has kept them for its next call. NULL while
     * the thread has them. */
    struct nf_data_job *polled;
    uint64_t last_ready;   /* The slots that a caller last found ready while it polled. */
    bool was_repeated;     /* It had found the same the time before. */
    nf_time looked_at;     /* When a caller last asked the poller. */
    nf_time returned_at;   /* When a caller last returned from a wait. */
    nf_time unattended_at; /* When an operation was left to its caller's next wait, or 0. */
    nf_time trusts_from;   /* None is left to it before this time. */
    bool stopping;
    struct nf_poller poller; /* The thread's. It watches the transports unless a caller does. */
    struct nf_transports transports;
};

static inline nf_time nf_data_engine_read_clock(struct nf_data_engine *engine)
{
    return nf_run_clock_advance(&engine->clock, nf_now(), engine->timeout);
}

/* Has the next turn step the job. */
void nf_data_job_touch(struct nf_data_job *job);

/* The functions of the engine's receiver. */
void nf_data_engine_notice(struct nf_receiver *receiver, uint64_t token);
enum nf_verdict nf_data_engine_receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                                       const struct nf_route *from);

/* Reads the ready transports, steps the jobs, and sends what comes of both. */
void nf_data_engine_turn(struct nf_data_engine *engine, uint64_t ready);

/* On any thread but the driving caller: it may have ended what that caller waits for. */
void nf_data_engine_turn_aside(struct nf_data_engine *engine);

/* Gives the transports back to the thread, if a caller has kept them. */
void nf_data_engine_release(struct nf_data_engine *engine);

/* The engine's thread. */
void *nf_data_engine_run(void *argument);

#endif
