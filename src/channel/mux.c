#include "base/clock.h"
#include "channel/loop_parts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A shared connection outlasts its last channel, so that the next needs no handshake. */
#define LINGER (2 * NF_SECOND)
#define CHANNELS_MAX 16384

struct nf_channel {
    LIST_ENTRY(nf_channel) link;
    struct nf_mux *mux;
    struct nf_handler *handler;
    uint32_t id; /* 0 until its first message, so that the ids rise in the order of opening. */
    bool ready;  /* Its owner knows that the handshake is complete. */
};

/* ---- Channels ---- */

static struct nf_channel *add_channel(struct nf_mux *mux)
{
    struct nf_channel *channel =
        mux->channel_count < CHANNELS_MAX ? calloc(1, sizeof *channel) : NULL;

    if (!channel)
        return NULL;
    channel->mux = mux;
    LIST_INSERT_HEAD(&mux->channels, channel, link);
    mux->channel_count++;
    if (mux->connection.greeted)
        mux->source.deadline = NF_NEVER;
    return channel;
}

static void detach(struct nf_channel *channel)
{
    struct nf_mux *mux = channel->mux;

    LIST_REMOVE(channel, link);
    if (--mux->channel_count > 0)
        return;
    mux->shared &= mux->connection.greeted;
    mux->source.deadline =
        !mux->connection.greeted ? 0 : nf_now() + (mux->shared ? LINGER : NF_IDLE_TIMEOUT);
    mux->queued = true;
}

static void charge(struct nf_mux *mux)
{
    if (!mux->budget)
        return;
    size_t held = mux->source.dead ? 0 : nf_connection_held(&mux->connection);

    mux->budget->used += held - mux->charged;
    mux->charged = held;
    if (mux->budget->used > mux->budget->limit && held > NF_REQUEST_MAX)
        mux->connection.broken = mux->has_work = true;
}

static void put(struct nf_mux *mux, uint32_t id, const struct nf_message *message)
{
    if (mux->source.dead)
        return;
    nf_connection_put(&mux->connection, id, message);
    charge(mux);
    mux->queued = true;
}

static void end_channel(struct nf_channel *channel, const struct nf_error *why, int failure)
{
    bool was_closed =
        why && why->status == NETFOLD_ERR_PEER && failure == 0 && !channel->mux->connection.broken;

    detach(channel);
    if (why && channel->handler)
        channel->handler->handle(channel->handler,
                                 &(struct nf_channel_event){NF_CHANNEL_CLOSED, channel, .why = *why,
                                                            .refused = failure == ECONNREFUSED,
                                                            .was_reset = failure == ECONNRESET,
                                                            .was_closed = was_closed});
    free(channel);
}

void nf_channel_adopt(struct nf_channel *channel, struct nf_handler *handler)
{
    channel->handler = handler;
}

void nf_channel_trust(struct nf_channel *channel)
{
    channel->mux->connection.size_max = NF_MESSAGE_MAX;
}

void nf_channel_trust_within(struct nf_channel *channel, struct nf_memory_budget *budget)
{
    nf_channel_trust(channel);
    channel->mux->budget = budget;
}

void nf_channel_send(struct nf_channel *channel, const struct nf_message *message)
{
    if (channel->id == 0)
        channel->id = ++channel->mux->last_id;
    put(channel->mux, channel->id, message);
}

void nf_channel_close(struct nf_channel *channel)
{
    if (!channel)
        return;
    if (channel->id > 0)
        put(channel->mux, channel->id, NULL);
    end_channel(channel, NULL, 0);
}

void nf_channel_refuse(struct nf_channel *channel, const struct nf_error *error)
{
    nf_channel_send(channel, NF_MESSAGE(REFUSAL, .refusal = {*error}));
    nf_channel_close(channel);
}

void nf_channel_mark_stalled(struct nf_channel *channel)
{
    channel->mux->shared = false;
}

bool nf_channel_has_input(const struct nf_channel *channel)
{
    char byte = 0;

    return channel->mux->has_work || recv(channel->mux->connection.fd, &byte, 1, MSG_PEEK) > 0;
}

const struct nf_address *nf_channel_peer(const struct nf_channel *channel)
{
    return &channel->mux->peer;
}

const char *nf_channel_key(const struct nf_channel *channel)
{
    return channel->mux->connection.tls.key.name;
}

/* ---- Connections ---- */

struct nf_mux *nf_mux_create(struct nf_loop *loop, int fd, const struct nf_keyring *ring,
                             struct nf_acceptor *acceptor, nf_time timeout)
{
    struct nf_mux *mux = calloc(1, sizeof *mux);

    if (!mux) {
        nf_close(&fd);
        return NULL;
    }
    nf_source_add(loop, &mux->source, nf_now() + timeout);
    mux->acceptor = acceptor;
    mux->dialled = mux->writing = !acceptor;
    mux->may_carry_data = acceptor && acceptor->take_data;
    if (nf_connection_init(&mux->connection, fd, loop->tls, ring, !mux->dialled) &&
        nf_source_watch(&mux->source, EPOLL_CTL_ADD, fd, EPOLLIN | (mux->dialled ? EPOLLOUT : 0)))
        return mux;
    nf_mux_end(mux, NULL);
    return NULL;
}

/* If one channel has broken the connection, the others' owners may dial again. */
static const struct nf_error *cause_for(const struct nf_channel *channel,
                                        const struct nf_error *why)
{
    static const struct nf_error collateral = {NETFOLD_ERR_PEER, "the connection ended"};
    uint32_t culprit = channel->mux->connection.culprit;

    return why && culprit != 0 && culprit != channel->id ? &collateral : why;
}

/* The descriptor is unwatched by hand, because a forked child may keep it open. */
void nf_mux_end(struct nf_mux *mux, const struct nf_error *why)
{
    mux->source.dead = true;
    charge(mux);
    for (struct nf_channel *channel; (channel = LIST_FIRST(&mux->channels));)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
        end_channel(channel, cause_for(channel, why), mux->connection.failure);
    if (why && mux->acceptor && !mux->connection.greeted)
        mux->acceptor->fail(mux->acceptor, &mux->peer, why);
    nf_source_watch(&mux->source, EPOLL_CTL_DEL, mux->connection.fd, 0);
    nf_connection_close(&mux->connection);
}

void nf_mux_flush(struct nf_mux *mux)
{
    bool writing = nf_connection_flush(&mux->connection) || mux->connection.broken;

    if (writing != mux->writing)
        nf_source_watch(&mux->source, EPOLL_CTL_MOD, mux->connection.fd,
                        writing ? EPOLLIN | EPOLLOUT : EPOLLIN);
    mux->writing = writing;
    mux->queued = false;
    charge(mux);
    if (!writing && mux->dialled && !mux->shared && mux->channel_count == 0)
        shutdown(mux->connection.fd, SHUT_WR);
}

void nf_mux_expire(struct nf_mux *mux)
{
    nf_mux_end(mux, &NF_NO_ANSWER);
}

static void announce_ready(struct nf_mux *mux)
{
    struct nf_channel *channel = LIST_FIRST(&mux->channels);

    while (channel) {
        if (channel->ready) {
            channel = LIST_NEXT(channel, link);
            continue;
        }
        mux->source.deadline = NF_NEVER;
        channel->ready = true;
        channel->handler->handle(channel->handler,
                                 &(struct nf_channel_event){NF_CHANNEL_READY, channel});
        channel = LIST_FIRST(&mux->channels); /* The handler may have closed any of them. */
    }
}

static void refuse_frame(struct nf_mux *mux, uint32_t id, const struct nf_error *why)
{
    put(mux, id, NF_MESSAGE(REFUSAL, .refusal = {*why}));
    put(mux, id, NULL);
}

static void accept_channel(struct nf_mux *mux, const struct nf_frame *frame)
{
    static const struct nf_error full = {NETFOLD_ERR_SYSTEM, "it has no room for another channel"};
    static const struct nf_error closed = {NETFOLD_ERR_PEER, "it no longer listens"};
    struct nf_channel *channel = frame->message && mux->acceptor ? add_channel(mux) : NULL;

    mux->last_id = frame->channel;
    if (!channel) {
        refuse_frame(mux, frame->channel,
                     frame->error.status ? &frame->error
                     : mux->acceptor     ? &full
                                         : &closed);
        return;
    }
    channel->id = frame->channel;
    channel->ready = true;
    mux->acceptor->accept(mux->acceptor, channel, frame->message);
}

/* A frame for an earlier channel that is not here has crossed that channel's end. */
static void deliver(struct nf_mux *mux, const struct nf_frame *frame)
{
    static const struct nf_error ended = {NETFOLD_ERR_PEER, "the connection ended"};
    struct nf_channel *channel = LIST_FIRST(&mux->channels);

    if (!mux->dialled && frame->channel > mux->last_id) {
        accept_channel(mux, frame);
        return;
    }
    while (channel && channel->id != frame->channel)
        channel = LIST_NEXT(channel, link);
    if (!channel)
        return;
    if (frame->message) {
        channel->handler->handle(
            channel->handler,
            &(struct nf_channel_event){NF_CHANNEL_MESSAGE, channel, frame->message});
        return;
    }
    if (frame->error.status)
        refuse_frame(mux, channel->id, &frame->error);
    end_channel(channel, frame->error.status ? &frame->error : &ended, 0);
}

/* The fault cannot be laid on one channel, so the peer hears of it on each, and on the next. */
static void refuse_all(struct nf_mux *mux, const struct nf_error *why)
{
    for (struct nf_channel *each = LIST_FIRST(&mux->channels); each; each = LIST_NEXT(each, link)) {
        if (each->id > 0)
            refuse_frame(mux, each->id, why);
    }
    if (!mux->dialled && mux->last_id < UINT32_MAX)
        refuse_frame(mux, mux->last_id + 1, why);
}

void nf_mux_serve(struct nf_mux *mux)
{
    bool is_announced = !mux->dialled;
    struct nf_frame frame;
    struct nf_error why;
    bool open = true;
    int count = 0;

    mux->has_work = false;
    for (; count < NF_LOOP_TURN; count++) {
        open = nf_connection_get(&mux->connection, &frame, &why);
        if (mux->connection.greeted && !is_announced) {
            is_announced = true;
            announce_ready(mux);
        }
        if (frame.channel == 0)
            break;
        deliver(mux, &frame);
        nf_message_free(frame.message);
    }
    mux->has_work |= count == NF_LOOP_TURN;
    mux->queued = true;
    if (open)
        return;
    if (why.status == NETFOLD_ERR_INVALID)
        refuse_all(mux, &why);
    nf_mux_flush(mux); /* An alert, a refusal or this side's version tells the peer why. */
    nf_mux_end(mux, &why);
}

/* ---- Dialling ---- */

static struct nf_mux *find_shared(const struct nf_loop *loop, const struct nf_address *address,
                                  const struct nf_key *key, struct nf_ports ports)
{
    for (struct nf_source *source = loop->sources; source; source = source->next) {
        struct nf_mux *mux = nf_source_mux(source);

        if (mux && mux->shared && mux->channel_count < CHANNELS_MAX && mux->last_id < INT32_MAX &&
            memcmp(&mux->peer, address, sizeof *address) == 0 && mux->ports.first == ports.first &&
            mux->ports.last == ports.last && nf_key_equal(&mux->connection.tls.key, key))
            return mux;
    }
    return NULL;
}

struct nf_channel *nf_loop_dial(struct nf_loop *loop, const struct nf_dial *dial,
                                const struct nf_key *key, struct nf_ports ports,
                                struct nf_handler *handler, struct nf_error *error)
{
    struct nf_address address = dial->address;
    struct nf_mux *mux = dial->exclusive ? NULL : find_shared(loop, &address, key, ports);

    if (!mux) {
        int fd = nf_socket_open(NF_TCP_CONNECT, &address, ports, error);

        if (fd < 0)
            return NULL;
        mux = nf_mux_create(loop, fd, &(struct nf_keyring){{*key}}, NULL, dial->timeout);
    }
    struct nf_channel *channel = mux ? add_channel(mux) : NULL;
    if (!channel) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    mux->peer = address;
    mux->ports = ports;
    mux->shared = !dial->exclusive;
    mux->has_work = true; /* To begin the handshake, or to say that the channel is ready. */
    channel->handler = handler;
    return channel;
}
