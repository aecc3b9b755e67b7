#include "channel/hub.h"

#include "base/clock.h"
#include "channel/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define UNOWNED_PATIENCE (20 * NF_SECOND) /* for a stranger to speak up, or a goodbye to drain */
/* When descriptors have run out, a stranger has this long to show a key, and listeners pause. */
#define STRANGER_PATIENCE (500 * NF_MILLISECOND)
#define ACCEPT_PAUSE (100 * NF_MILLISECOND)
#define TURN 64 /* messages, connections or events from one source before the others' turn */

/* What channels and listeners share. Dead ones are freed when no event can still name them. */
struct member {
    struct nf_hub *hub;
    struct member *next;
    struct nf_handler *handler; /* NULL in a channel that is only draining */
    nf_time deadline;
    bool is_listener;
    bool dead;
};

struct nf_listener {
    struct member member;
    int fd;
    struct nf_keyring ring;
};

struct nf_channel {
    struct member member;
    struct nf_stream stream;
    struct nf_address peer;
    bool dialled;  /* this side connected: the deadline is for the handshake alone */
    bool writing;  /* waits for room in the socket */
    bool has_more; /* its turn ended with messages left */
};

struct nf_hub {
    int fd;
    SSL_CTX *tls;
    struct nf_ports ports;
    struct member *members;
};

static bool watch(struct member *member, int operation, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = member};

    return epoll_ctl(member->hub->fd, operation, fd, &event) == 0;
}

static void enlist(struct nf_hub *hub, struct member *member, struct nf_handler *handler,
                   nf_time deadline)
{
    *member = (struct member){hub, hub->members, handler, deadline, false, false};
    hub->members = member;
}

/* The descriptor is unwatched by hand, because a forked child may keep it open. */
static void end_channel(struct nf_channel *channel, const struct nf_error *why)
{
    struct nf_handler *handler = channel->member.handler;

    watch(&channel->member, EPOLL_CTL_DEL, channel->stream.fd, 0);
    nf_stream_close(&channel->stream);
    channel->member.dead = true;
    if (handler && why)
        handler->closed(handler, channel, why);
}

void nf_listener_close(struct nf_listener *listener)
{
    if (!listener)
        return;
    for (struct member *member = listener->member.hub->members; member; member = member->next) {
        if (!member->dead && !member->is_listener && member->handler &&
            member->handler == listener->member.handler)
            nf_channel_close(NF_CONTAINER(member, struct nf_channel, member));
    }
    watch(&listener->member, EPOLL_CTL_DEL, listener->fd, 0);
    nf_close(&listener->fd);
    listener->member.dead = true;
}

/* ---- Channels ---- */

static void flush(struct nf_channel *channel)
{
    bool writing = nf_stream_flush(&channel->stream) || channel->stream.broken;

    if (writing != channel->writing)
        watch(&channel->member, EPOLL_CTL_MOD, channel->stream.fd,
              writing ? EPOLLIN | EPOLLOUT : EPOLLIN);
    channel->writing = writing;
    if (!writing && !channel->member.handler)
        shutdown(channel->stream.fd, SHUT_WR);
}

static void serve(struct nf_channel *channel)
{
    struct nf_error why;
    json_t *message = NULL;
    bool open = true;
    int count = 0;

    for (; count < TURN; count++) {
        open = nf_stream_get(&channel->stream, &message, &why);
        if (channel->dialled && channel->stream.greeted && channel->member.handler)
            channel->member.deadline = NF_NEVER;
        if (!message)
            break;
        if (channel->member.handler)
            channel->member.handler->message(channel->member.handler, channel, message);
        json_decref(message);
    }
    channel->has_more = count == TURN;
    flush(channel); /* even at the end: an alert or this side's version tells the peer why */
    if (!open)
        end_channel(channel, &why);
}

/* Takes the socket. */
static struct nf_channel *add_channel(struct nf_hub *hub, int fd, const struct nf_keyring *ring,
                                      bool dialled, nf_time patience, struct nf_handler *handler)
{
    struct nf_channel *channel = calloc(1, sizeof *channel);

    if (!channel) {
        nf_close(&fd);
        return NULL;
    }
    enlist(hub, &channel->member, handler, nf_now() + patience);
    channel->dialled = channel->writing = dialled;
    if (nf_stream_open(&channel->stream, fd, hub->tls, ring, !dialled) &&
        watch(&channel->member, EPOLL_CTL_ADD, fd, dialled ? EPOLLIN | EPOLLOUT : EPOLLIN))
        return channel;
    end_channel(channel, NULL);
    return NULL;
}

struct nf_channel *nf_hub_connect(struct nf_hub *hub, struct nf_address address,
                                  const struct nf_key *key, nf_time patience,
                                  struct nf_handler *handler, struct nf_error *error)
{
    int fd = nf_socket_open(NF_TCP_CONNECT, &address, hub->ports, error);

    if (fd < 0)
        return NULL;
    struct nf_channel *channel =
        add_channel(hub, fd, &(struct nf_keyring){{*key}}, true, patience, handler);
    if (channel)
        channel->peer = address;
    else
        (void)nf_fail_memory(error);
    return channel;
}

void nf_channel_adopt(struct nf_channel *channel, struct nf_handler *handler)
{
    channel->member.handler = handler;
    channel->member.deadline = NF_NEVER;
}

void nf_channel_trust(struct nf_channel *channel)
{
    channel->stream.line_max = NF_MESSAGE_MAX;
}

void nf_channel_send(struct nf_channel *channel, json_t *message)
{
    nf_stream_put(&channel->stream, message);
    json_decref(message);
    if (nf_tls_ready(&channel->stream.tls))
        flush(channel);
}

void nf_channel_close(struct nf_channel *channel)
{
    if (!channel)
        return;
    channel->member.handler = NULL;
    channel->member.deadline = nf_now() + UNOWNED_PATIENCE;
    flush(channel);
}

void nf_channels_dismiss(struct nf_channel **channels, size_t count, json_t *message)
{
    struct nf_bytes bytes = {0};
    bool written = nf_stream_write_out(message, &bytes);

    for (size_t i = 0; i < count; i++) {
        if (channels[i] && written)
            nf_stream_put_bytes(&channels[i]->stream, &bytes);
        nf_channel_close(channels[i]);
        channels[i] = NULL;
    }
    free(bytes.data);
    json_decref(message);
}

void nf_channel_refuse(struct nf_channel *channel, const struct nf_error *error)
{
    nf_channels_dismiss(&channel, 1, nf_message_from_error(error));
}

bool nf_channel_ready(const struct nf_channel *channel)
{
    return channel->stream.greeted;
}

bool nf_channel_has_input(const struct nf_channel *channel)
{
    char byte = 0;

    return recv(channel->stream.fd, &byte, 1, MSG_PEEK) > 0;
}

const struct nf_address *nf_channel_peer(const struct nf_channel *channel)
{
    return &channel->peer;
}

const char *nf_channel_key(const struct nf_channel *channel)
{
    return channel->stream.tls.key.name;
}

/* ---- Listeners ---- */

/* Takes the socket, or passes on the failure to open it. */
static struct nf_listener *add_listener(struct nf_hub *hub, int fd, struct nf_error *error)
{
    if (fd < 0)
        return NULL;
    struct nf_listener *listener = calloc(1, sizeof *listener);
    if (!listener) {
        nf_close(&fd);
        (void)nf_fail_memory(error);
        return NULL;
    }
    enlist(hub, &listener->member, NULL, NF_NEVER);
    listener->member.is_listener = true;
    listener->fd = fd;
    if (watch(&listener->member, EPOLL_CTL_ADD, fd, 0) || nf_fail_memory(error))
        return listener;
    nf_listener_close(listener);
    return NULL;
}

struct nf_listener *nf_hub_listen(struct nf_hub *hub, struct nf_address *address,
                                  struct nf_error *error)
{
    return add_listener(hub, nf_socket_open(NF_TCP_LISTEN, address, hub->ports, error), error);
}

struct nf_listener *nf_hub_share_listener(struct nf_hub *hub, const struct nf_listener *original,
                                          struct nf_error *error)
{
    int fd = fcntl(original->fd, F_DUPFD_CLOEXEC, 0);

    if (fd < 0)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot share a listener: %s", strerror(errno));
    return add_listener(hub, fd, error);
}

void nf_listener_resume(struct nf_listener *listener)
{
    listener->member.deadline = NF_NEVER;
    watch(&listener->member, EPOLL_CTL_MOD, listener->fd, EPOLLIN);
}

void nf_listener_pause(struct nf_listener *listener)
{
    listener->member.deadline = NF_NEVER;
    watch(&listener->member, EPOLL_CTL_MOD, listener->fd, 0);
}

static void rest(struct nf_listener *listener)
{
    nf_listener_pause(listener);
    listener->member.deadline = nf_now() + ACCEPT_PAUSE;
}

void nf_listener_serve(struct nf_listener *listener, const struct nf_keyring *ring,
                       struct nf_handler *handler)
{
    listener->ring = *ring;
    listener->member.handler = handler;
    nf_listener_resume(listener);
}

/* Ends the oldest connections that have shown no key, so that they cannot keep others out. */
static bool make_room(struct nf_hub *hub)
{
    nf_time latest = nf_now() + UNOWNED_PATIENCE - STRANGER_PATIENCE;
    bool made = false;

    for (struct member *member = hub->members; member; member = member->next) {
        struct nf_channel *channel = NF_CONTAINER(member, struct nf_channel, member);

        if (member->dead || member->is_listener || channel->dialled || channel->stream.greeted ||
            member->deadline > latest)
            continue;
        end_channel(channel, NULL);
        made = true;
    }
    return made;
}

static void accept_channels(struct nf_listener *listener)
{
    for (int count = 0; count < TURN; count++) {
        union nf_sockaddr name = {0};
        socklen_t length = sizeof name;
        int fd = accept4(listener->fd, &name.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED && !make_room(listener->member.hub))
                rest(listener);
            return;
        }
        struct nf_channel *channel = add_channel(listener->member.hub, fd, &listener->ring, false,
                                                 UNOWNED_PATIENCE, listener->member.handler);
        if (channel)
            channel->peer = nf_address_from_sockaddr(&name.any);
    }
}

/* ---- The loop ---- */

static struct nf_channel *channel_of(const struct member *member)
{
    return member->is_listener ? NULL : NF_CONTAINER(member, struct nf_channel, member);
}

static struct nf_listener *listener_of(const struct member *member)
{
    return NF_CONTAINER(member, struct nf_listener, member);
}

static nf_time deadline_of(const struct member *member)
{
    if (member->dead)
        return NF_NEVER;
    return !member->is_listener && channel_of(member)->has_more ? 0 : member->deadline;
}

static void attend(struct member *member, nf_time now)
{
    struct nf_channel *channel = channel_of(member);
    struct nf_error why;

    if (!channel) {
        nf_listener_resume(listener_of(member));
    } else if (member->deadline <= now) {
        nf_error_set(&why, NETFOLD_ERR_NETWORK, "it does not answer");
        end_channel(channel, &why);
    } else {
        serve(channel);
    }
}

static void sweep(struct nf_hub *hub)
{
    for (struct member **link = &hub->members; *link;) {
        struct member *member = *link;

        if (member->dead) {
            *link = member->next;
            free(member);
        } else {
            link = &member->next;
        }
    }
}

void nf_hub_run(struct nf_hub *hub)
{
    struct epoll_event events[TURN];
    int count = epoll_wait(hub->fd, events, TURN, 0);

    for (int i = 0; i < count; i++) {
        struct member *member = events[i].data.ptr;

        if (!member->dead && member->is_listener)
            accept_channels(listener_of(member));
        else if (!member->dead)
            serve(channel_of(member));
    }
    nf_time now = nf_now();
    for (struct member *member = hub->members; member; member = member->next) {
        if (deadline_of(member) <= now)
            attend(member, now);
    }
    sweep(hub);
}

nf_time nf_hub_deadline(const struct nf_hub *hub)
{
    nf_time deadline = NF_NEVER;

    for (const struct member *member = hub->members; member; member = member->next)
        deadline = nf_min(deadline, deadline_of(member));
    return deadline;
}

int nf_hub_fd(const struct nf_hub *hub)
{
    return hub->fd;
}

struct nf_hub *nf_hub_create(struct nf_ports ports, struct nf_error *error)
{
    struct nf_hub *hub = calloc(1, sizeof *hub);

    if (!hub) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    hub->ports = ports;
    hub->fd = epoll_create1(EPOLL_CLOEXEC);
    if (hub->fd < 0)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot watch descriptors: %s", strerror(errno));
    else
        hub->tls = nf_tls_context(error);
    if (hub->tls)
        return hub;
    nf_hub_destroy(hub);
    return NULL;
}

void nf_hub_disown(struct nf_hub *hub)
{
    for (struct member *member = hub->members; member; member = member->next)
        nf_close(member->is_listener ? &listener_of(member)->fd : &channel_of(member)->stream.fd);
}

void nf_hub_destroy(struct nf_hub *hub)
{
    if (!hub)
        return;
    for (struct member *member = hub->members; member; member = member->next) {
        if (!member->dead && member->is_listener)
            nf_listener_close(listener_of(member));
        else if (!member->dead)
            end_channel(channel_of(member), NULL);
    }
    sweep(hub);
    SSL_CTX_free(hub->tls);
    nf_close(&hub->fd);
    free(hub);
}
