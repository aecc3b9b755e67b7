/* What every simulated process has: an address, a sink for packets, and a timer for each of its two
 * threads. A rank, an aggregator or the controller embeds it. */
#ifndef NF_TOOLS_SIM_HOST_H
#define NF_TOOLS_SIM_HOST_H

#include "tools/sim/world.h"

#define NF_SIM_MASTER_PORT 1 /* Of rank 0's rendezvous server. */
/* The longest that a thread takes to wake. Packets that come meanwhile form a batch. */
#define NF_SIM_WAKE_LATENCY (20 * NF_MICROSECOND)

struct nf_sim_host;

struct nf_sim_host_kind {
    void (*start)(struct nf_sim_host *host);
    /* Frees all that the process has. Its channels already lead nowhere. */
    void (*stop)(struct nf_sim_host *host);
    bool (*listens)(struct nf_sim_host *host, uint16_t port);
    /* Adopts a new channel. With false, it is offered again later. */
    bool (*accept)(struct nf_sim_host *host, struct nf_channel *channel, uint16_t port,
                   const struct nf_message *message);
    nf_time (*step_control)(struct nf_sim_host *host);
    enum nf_verdict (*receive)(struct nf_sim_host *host, const struct nf_packet *packet,
                               const struct nf_route *from);
    void (*step_data)(struct nf_sim_host *host);
};

struct nf_sim_host {
    const struct nf_sim_host_kind *kind;
    struct nf_sim_world *world;
    uint32_t number;
    struct nf_address address;

    bool is_running;
    nf_time starts_at; /* While it is not running. */
    nf_time frozen_until;
    nf_time data_at; /* When its threads wake. */
    nf_time control_at;
    nf_time next_operation_at;
    uint32_t spins; /* The steps in a row that have asked for another at once. */

    struct nf_sink sink;
    struct nf_sim_held *held; /* The packets that wait for the flush. */
    struct nf_sim_held **held_end;
    struct nf_channel *channels; /* Its ends, open or not. */
    uint32_t tables_sent;        /* The copies of a peer table. */
    struct nf_counters counters; /* An aggregator's, or those of a rank's earlier sessions. */
};

/* Enters the host in the world. It starts at `starts_at`. */
void nf_sim_host_init(struct nf_sim_host *host, const struct nf_sim_host_kind *kind,
                      struct nf_sim_world *world, uint32_t number, nf_time starts_at);

/* The host that an address leads to, or NULL. */
struct nf_sim_host *nf_sim_host_at(const struct nf_sim_world *world,
                                   const struct nf_address *address);

/* Whether both are ranks, with a NAT between their machines. */
bool nf_sim_nat_separates(const struct nf_sim_host *a, const struct nf_sim_host *b);

/* Handles an arrival or a wake-up. */
void nf_sim_host_handle(struct nf_sim_host *host, struct nf_event event);

void nf_sim_host_wake_data(struct nf_sim_host *host, nf_time at);
void nf_sim_host_wake_control(struct nf_sim_host *host, nf_time at);
void nf_sim_host_flush(struct nf_sim_host *host);

/* Ends the process. If it ends `silently`, its machine answers nothing until it starts again. */
void nf_sim_host_stop(struct nf_sim_host *host, bool silently, nf_time restart_at);

/* A job behind NAT waits one timeout for an aggregator, so a daemon's absence must not overlap a
 * long silence. Returns whether this one may begin now, and if so notes it. */
bool nf_sim_host_may_be_absent(struct nf_sim_host *daemon, nf_time duration);

#endif
