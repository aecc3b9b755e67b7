/* One rank's share of a job's control plane: the rendezvous, the control tree, liveness, leases on
 * aggregators, changes of plan, failover, leaving and shrinking.
 *
 * It is a state machine that does no I/O and reads no clock. Events and the time go in. Messages
 * and actions come out through the driver, and nf_session_step() returns a deadline. Nothing in it
 * blocks, and the driver never calls it from within one of its calls. One thread at a time may use
 * a session. docs/architecture.md shows its states. */
#ifndef NF_SESSION_SESSION_H
#define NF_SESSION_SESSION_H

#include "plan/stored.h"
#include "plan/trees.h"
#include "session/datapath.h"
#include "session/peers.h"
#include "session/unreachable.h"

struct nf_session;

/* What the sessions of one process remember together. Zero is empty. */
struct nf_process_notes {
    struct nf_unreachable_cache unreachable;
    struct nf_path_cache paths;
    bool warned_of_unplanned_ranks;
    bool warned_of_fewer_interfaces;
    bool warned_of_batches;
    bool warned_of_fewer_threads;
    bool was_isolated; /* The ranks of one of its jobs could not reach each other. */
};

/* The session borrows all that this points to. */
struct nf_session_config {
    uint32_t rank;
    uint32_t size;
    nf_time timeout;
    nf_time join_timeout;
    uint32_t flows;      /* NETFOLD_LANES, or 0 to leave it to the aggregators' threads. */
    uint32_t port_count; /* The UDP sockets of each rank that the job uses. */
    enum nf_transport_setting transport;
    bool require;  /* The job must not start without its daemons. */
    bool measures; /* The ranks find the shares of the trees by measuring. */
    struct nf_modes modes;
    bool is_clear;                       /* The job does not encrypt its packets. */
    const struct nf_key_pair *key_pair;  /* The one whose fingerprint is in its peer info. */
    uint8_t random_key[NF_JOB_KEY_SIZE]; /* In the leader it becomes the job's key. */
    const struct nf_catalog *catalog;
    const struct nf_stored_job *planned;  /* NULL without NETFOLD_PLAN. */
    const struct nf_endpoint *controller; /* Or NULL. */
    const struct nf_endpoint *aggregators;
    uint32_t aggregator_count;
    const char *name; /* What the controller calls the job. */
    const char *host; /* What a verdict calls this rank's host. */
    double weight;    /* 0 leaves it to the controller. */
    struct nf_route_hints hints;
    struct nf_process_notes *notes;

    /* The peer table, if the ranks have exchanged it themselves. Otherwise they meet at the first
     * rendezvous server that all can reach: the controller, an aggregator, or rank 0. */
    struct nf_blob *table;
    const struct nf_endpoint *master; /* Rank 0's server, or NULL. */
    bool is_tenant;                   /* No aggregator lets a tenant's ranks meet. */
    bool refuses; /* It comes only to fail the others, and so waits for no server long. */
};

enum nf_readiness {
    NF_READY,
    NF_NOT_YET,
    NF_NEVER_READY,
};

/* How a plan gets its trees and windows. The simulator draws others. */
struct nf_tree_builder {
    bool (*make_trees)(struct nf_tree_builder *builder, struct nf_plan *plan,
                       const struct nf_tree_options *options, struct nf_error *error);
    /* On the leader. `capacity` is the packets that a rank's socket holds. */
    bool (*set_limits)(struct nf_tree_builder *builder, struct nf_plan *plan, uint32_t ports,
                       uint32_t capacity, struct nf_error *error);
    void (*free_trees)(struct nf_tree_builder *builder, struct nf_plan *plan);
};

extern struct nf_tree_builder nf_standard_trees;

/* The data threads that a rank can have. */
struct nf_thread_offer {
    uint32_t count;
    uint32_t asked;      /* If the job gets fewer than this, the user is told why. */
    struct nf_error why; /* Why it has no more, in words that can follow "rank 3". */
};

/* The world, as a session acts on it. */
struct nf_session_driver {
    struct nf_channel_io *io;
    struct nf_tree_builder *trees;

    /* Gives the session the datapath, with its time up to date. If the session has `changed` it,
     * unlocking steps it and flushes its sink. */
    struct nf_datapath *(*lock)(struct nf_session_driver *driver);
    void (*unlock)(struct nf_session_driver *driver, bool changed);

    /* Before the session dials rank 0's server. It may narrow the addresses, and in rank 0 it
     * starts that server. */
    bool (*open_master)(struct nf_session_driver *driver, struct nf_endpoint *master,
                        struct nf_error *error);

    /* Fills in a registration with a server of that kind. The peer info has an address chosen by
     * the hints of the first call, and is the same each time. */
    bool (*describe)(struct nf_session_driver *driver, const struct nf_route_hints *hints,
                     enum nf_hint server, struct nf_meet *meet, struct nf_error *error);

    /* Checks the table, and gives the datapath the job's token. `job` gets the job's public id.
     * The result must outlast the session. */
    const struct nf_peer_table *(*take_peers)(struct nf_session_driver *driver,
                                              struct nf_blob *table, uint64_t *job,
                                              struct nf_error *error);

    /* The largest payload that the route to an address allows, or 0 without a route. */
    uint32_t (*route_block)(struct nf_session_driver *driver, const struct nf_address *remote);

    /* With the shard's lock: makes the config's edges within this machine ready, and sets their
     * uplinks. It is called again until they are. Otherwise `error` says what is missing. */
    enum nf_readiness (*connect_local)(struct nf_session_driver *driver,
                                       struct nf_rank_config *config, struct nf_error *error);

    void (*log)(struct nf_session_driver *driver, const char *line);

    /* Once the peer info is made: this rank's address on each of its interfaces. Returns how many
     * there are, and the rank has at least as many UDP sockets. NULL stands for one interface. */
    uint32_t (*list_interfaces)(struct nf_session_driver *driver, const struct nf_address **own);

    /* Once it has the peers: adds a shard to the datapath for each further thread that it offers.
     * With NULL in both, the rank has one thread. */
    void (*start_threads)(struct nf_session_driver *driver, struct nf_thread_offer *offer);

    /* Ends all but `count` threads, and deals the first `ports` UDP sockets out over those. */
    bool (*keep_threads)(struct nf_session_driver *driver, uint32_t count, uint32_t ports,
                         struct nf_error *error);
};

enum nf_session_state {
    NF_SESSION_MEETING, /* It has neither the peer table nor its parent. */
    NF_SESSION_JOINING, /* The control tree is forming, or the first plan. */
    NF_SESSION_RUNNING,
    NF_SESSION_LEAVING, /* Some rank has left, and the others end their operations. */
    NF_SESSION_FAILING, /* Running operations have a last moment to end. */
    NF_SESSION_ENDED,   /* No other rank needs this one. */
};

/* Returns NULL without memory. Any other failure shows in the state. */
struct nf_session *nf_session_create(const struct nf_session_config *config,
                                     struct nf_session_driver *driver, nf_time now);

/* Closes its channels. Destroy the datapath's core first, which uses the session's plan. */
void nf_session_destroy(struct nf_session *session);

/* ---- Events. Call nf_session_step() after them. ---- */

/* Takes over a new channel whose first message is for this session. */
void nf_session_accept(struct nf_session *session, struct nf_channel *channel,
                       const struct nf_message *message, nf_time now);

/* For a channel that it has dialled or taken over. */
void nf_session_handle(struct nf_session *session, const struct nf_channel_event *event,
                       nf_time now);

/* Fails the job on every rank, and this rank's operations at once. */
void nf_session_abort(struct nf_session *session, const struct nf_error *error, nf_time now);

/* This rank will start no further operation. The session ends within two timeouts. */
void nf_session_leave(struct nf_session *session, nf_time now);

/* The datapath has set `has_news`. */
void nf_session_note_news(struct nf_session *session);

/* Call it after events, and at the deadline that it returns. */
nf_time nf_session_step(struct nf_session *session, nf_time now);

/* ---- What it knows ---- */

enum nf_session_state nf_session_state(const struct nf_session *session);

/* Whether the first plan has started, even if the job has failed since. */
bool nf_session_has_started(const struct nf_session *session);

/* NULL unless the job has failed. */
const struct nf_error *nf_session_error(const struct nf_session *session);

/* What all the job's plans share, with the first one's block. It has no trees. Once the session has
 * started, it does not change. */
const struct nf_plan *nf_session_template(const struct nf_session *session);

const struct nf_route_hints *nf_session_hints(const struct nf_session *session);

/* ---- Shrinking: the survivors of a failed job agree on who they are, and exchange the peer info
 * of their new sessions. ---- */

struct nf_shrink_outcome {
    enum {
        NF_SHRINK_WORKING,
        NF_SHRINK_AGREED, /* Now call nf_session_shrink_exchange(). */
        NF_SHRINK_DONE,
        NF_SHRINK_FAILED,
    } state;
    uint32_t rank; /* In the new job, once the survivors have agreed. */
    uint32_t size;
    struct nf_blob *table; /* Once it is done. */
    struct nf_error error;
};

/* Starts afresh. The outcome changes with each step, until nf_session_shrink_end(). */
const struct nf_shrink_outcome *nf_session_shrink(struct nf_session *session, nf_time now);
void nf_session_shrink_exchange(struct nf_session *session, const struct nf_peer_info *info,
                                nf_time now);
void nf_session_shrink_end(struct nf_session *session);

#endif
