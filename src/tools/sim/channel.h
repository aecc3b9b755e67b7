/* Simulated control channels. Each behaves as a TCP connection does: it keeps the order, backs off
 * while its path is cut, and answers with a reset where the other end is gone. */
#ifndef NF_TOOLS_SIM_CHANNEL_H
#define NF_TOOLS_SIM_CHANNEL_H

#include "tools/sim/host.h"

/* The part of a process that uses some channels. */
struct nf_sim_owner {
    struct nf_channel_io io;
    struct nf_sim_host *host;
    void (*handle)(struct nf_sim_owner *owner, const struct nf_channel_event *event);
    uint32_t open; /* Its channels. */
};

void nf_sim_owner_init(struct nf_sim_owner *owner, struct nf_sim_host *host,
                       void (*handle)(struct nf_sim_owner *, const struct nf_channel_event *));

/* Fails the simulation if the owner has left a channel open. */
void nf_sim_owner_end(const struct nf_sim_owner *owner);

void nf_sim_channel_adopt(struct nf_channel *channel, struct nf_sim_owner *owner);

/* The other end, and the host that has this one. */
struct nf_channel *nf_sim_channel_peer(const struct nf_channel *channel);
struct nf_sim_host *nf_sim_channel_host(const struct nf_channel *channel);

/* Whether an owner has this end, and the connection has not been reset. */
bool nf_sim_channel_is_open(const struct nf_channel *channel);

/* Handles an NF_EVENT_SEGMENT or an NF_EVENT_HANDSHAKE_TIMEOUT. */
void nf_sim_channel_handle(struct nf_event event);

/* Loses all that is in flight. This end learns of it at once. Unless `both` do, the other learns
 * when it next sends. */
void nf_sim_channel_reset(struct nf_channel *channel, bool both);

/* Sends a message from this end, behind its owner's back. */
void nf_sim_channel_inject(struct nf_channel *channel, const struct nf_message *message);

/* Nothing reaches this end before then. */
void nf_sim_channel_delay(struct nf_channel *channel, nf_time until);

/* The host's process has ended. Its peers hear of it, unless that was `silently`. */
void nf_sim_channels_sever(struct nf_sim_host *host, bool silently);

void nf_sim_channels_free(struct nf_sim_world *world);

#endif
