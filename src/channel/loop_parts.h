/* A loop's insides. loop.c polls and accepts, and mux.c carries channels over one connection. */
#ifndef NF_CHANNEL_LOOP_PARTS_H
#define NF_CHANNEL_LOOP_PARTS_H

#include "channel/connection.h"
#include "channel/loop.h"

#include <sys/epoll.h>
#include <sys/queue.h>

/* For a stranger to open a channel, or for the last messages to drain. */
#define NF_IDLE_TIMEOUT (20 * NF_SECOND)
/* The most messages, connections or events from one source before the others get their turn. */
#define NF_LOOP_TURN 64

struct nf_loop {
    int fd;
    SSL_CTX *tls;
    struct nf_source *sources;
};

/* What connections and listeners share. A dead one is freed when no event can still name it. */
struct nf_source {
    struct nf_loop *loop;
    struct nf_source *next;
    nf_time deadline;
    bool is_listener;
    bool dead;
};

/* One connection, and the channels on it. Only the side that dialled opens channels. */
struct nf_mux {
    struct nf_source source;
    struct nf_connection connection;
    struct nf_address peer;
    struct nf_ports ports;
    struct nf_acceptor *acceptor; /* NULL if this side dialled, or the listener has closed. */
    LIST_HEAD(, nf_channel) channels;
    uint32_t channel_count;
    uint32_t last_id;
    struct nf_memory_budget *budget; /* Or NULL. */
    size_t charged;
    bool dialled;
    bool shared;         /* Further dials may use it. */
    bool queued;         /* It has something to write. */
    bool writing;        /* It waits for room in the socket. */
    bool has_work;       /* It has events to deliver, whether or not the socket is readable. */
    bool may_carry_data; /* Its first byte has not come, or is that of a preface. */
    struct nf_preface preface;
    size_t preface_size; /* The bytes of it that have come. */
};

static inline bool nf_source_watch(struct nf_source *source, int operation, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = source};

    return epoll_ctl(source->loop->fd, operation, fd, &event) == 0;
}

static inline void nf_source_add(struct nf_loop *loop, struct nf_source *source, nf_time deadline)
{
    *source = (struct nf_source){loop, loop->sources, deadline};
    loop->sources = source;
}

/* NULL for a listener, or a source that is dead. */
static inline struct nf_mux *nf_source_mux(struct nf_source *source)
{
    return source->dead || source->is_listener ? NULL : NF_CONTAINER(source, struct nf_mux, source);
}

/* Takes the socket. The acceptor is NULL if this side has dialled. Returns NULL without memory. */
struct nf_mux *nf_mux_create(struct nf_loop *loop, int fd, const struct nf_keyring *ring,
                             struct nf_acceptor *acceptor, nf_time timeout);

/* Whether it is known to be TLS. A data connection is handed to the acceptor, which ends the mux.
 */
bool nf_mux_carries_channels(struct nf_mux *mux);

/* Reads, and delivers the events. */
void nf_mux_serve(struct nf_mux *mux);
void nf_mux_flush(struct nf_mux *mux);

/* Its deadline has passed. */
void nf_mux_expire(struct nf_mux *mux);

/* Tells the owners of its channels why, unless that is NULL. */
void nf_mux_end(struct nf_mux *mux, const struct nf_error *why);

#endif
