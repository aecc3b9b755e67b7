#include "base/clock.h"
#include "channel/loop_parts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* When descriptors have run out, a stranger has this long to show a key, and listeners pause. */
#define STRANGER_TIMEOUT (500 * NF_MILLISECOND)
#define ACCEPT_PAUSE (100 * NF_MILLISECOND)

struct nf_listener {
    struct nf_source source;
    int fd;
    struct nf_keyring ring;
    struct nf_acceptor *acceptor;
};

static struct nf_listener *listener_of(struct nf_source *source)
{
    return NF_CONTAINER(source, struct nf_listener, source);
}

/* ---- Listeners ---- */

struct nf_listener *nf_loop_listen(struct nf_loop *loop, struct nf_address *address,
                                   struct nf_ports ports, const struct nf_keyring *ring,
                                   struct nf_acceptor *acceptor, struct nf_error *error)
{
    int fd = nf_socket_open(NF_TCP_LISTEN, address, ports, error);

    if (fd < 0)
        return NULL;
    struct nf_listener *listener = malloc(sizeof *listener);
    if (!listener) {
        nf_close(&fd);
        (void)nf_fail_memory(error);
        return NULL;
    }
    *listener = (struct nf_listener){.fd = fd, .ring = *ring, .acceptor = acceptor};
    nf_source_add(loop, &listener->source, NF_NEVER);
    listener->source.is_listener = true;
    if (nf_source_watch(&listener->source, EPOLL_CTL_ADD, fd, EPOLLIN) || nf_fail_memory(error))
        return listener;
    nf_listener_close(listener);
    return NULL;
}

/* A connection without a channel would hide from its peer that nothing listens any more. */
void nf_listener_close(struct nf_listener *listener)
{
    if (!listener)
        return;
    for (struct nf_source *each = listener->source.loop->sources; each; each = each->next) {
        struct nf_mux *mux = nf_source_mux(each);

        if (!mux || mux->acceptor != listener->acceptor)
            continue;
        mux->acceptor = NULL;
        mux->source.deadline = mux->channel_count > 0 || mux->last_id > 0 ? each->deadline : 0;
    }
    nf_source_watch(&listener->source, EPOLL_CTL_DEL, listener->fd, 0);
    nf_close(&listener->fd);
    listener->source.dead = true;
}

static void set_paused(struct nf_listener *listener, bool paused)
{
    listener->source.deadline = paused ? nf_now() + ACCEPT_PAUSE : NF_NEVER;
    nf_source_watch(&listener->source, EPOLL_CTL_MOD, listener->fd, paused ? 0 : EPOLLIN);
}

/* Ends the oldest connections that have shown no key, so that they cannot keep others out. */
static bool make_room(struct nf_loop *loop)
{
    nf_time latest = nf_now() + NF_IDLE_TIMEOUT - STRANGER_TIMEOUT;
    bool made = false;

    for (struct nf_source *source = loop->sources; source; source = source->next) {
        struct nf_mux *mux = nf_source_mux(source);

        if (mux && !mux->dialled && !mux->connection.greeted && source->deadline <= latest) {
            nf_mux_end(mux, NULL);
            made = true;
        }
    }
    return made;
}

static void fail_to_accept(struct nf_listener *listener, int failure)
{
    struct nf_error why;

    if (failure == EAGAIN || failure == ECONNABORTED || make_room(listener->source.loop))
        return;
    set_paused(listener, true);
    nf_error_set(&why, NETFOLD_ERR_SYSTEM, "cannot accept a connection: %s",
                 nf_errno_text(failure));
    if (nf_errno_is_exhaustion(failure))
        listener->acceptor->fail(listener->acceptor, NULL, &why);
}

static void accept_connections(struct nf_listener *listener)
{
    for (int count = 0; count < NF_LOOP_TURN; count++) {
        union nf_sockaddr name = {0};
        socklen_t length = sizeof name;
        int fd = accept4(listener->fd, &name.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

        /* With a full table, accept() fails even if no connection waits. */
        if (fd < 0) {
            if (count == 0)
                fail_to_accept(listener, errno);
            return;
        }
        struct nf_mux *mux = nf_mux_create(listener->source.loop, fd, &listener->ring,
                                           listener->acceptor, NF_IDLE_TIMEOUT);
        if (mux)
            mux->peer = nf_address_from_sockaddr(&name.any);
    }
}

/* ---- The loop ---- */

static void attend(struct nf_source *source, nf_time now)
{
    struct nf_mux *mux = nf_source_mux(source);

    if (mux && source->deadline <= now)
        nf_mux_expire(mux);
    else if (mux && mux->has_work)
        nf_mux_serve(mux);
    else if (!source->dead && source->deadline <= now)
        set_paused(listener_of(source), false);
}

static void sweep(struct nf_loop *loop)
{
    for (struct nf_source **link = &loop->sources; *link;) {
        struct nf_source *source = *link;

        if (source->dead) {
            *link = source->next;
            free(source);
        } else {
            link = &source->next;
        }
    }
}

void nf_loop_run(struct nf_loop *loop)
{
    struct epoll_event events[NF_LOOP_TURN];
    int count = epoll_wait(loop->fd, events, NF_LOOP_TURN, 0);

    for (int i = 0; i < count; i++) {
        struct nf_source *source = events[i].data.ptr;

        if (!source->dead && source->is_listener)
            accept_connections(listener_of(source));
        else if (!source->dead && nf_mux_carries_channels(nf_source_mux(source)))
            nf_mux_serve(nf_source_mux(source));
    }
    nf_time now = nf_now();
    for (struct nf_source *source = loop->sources; source; source = source->next)
        attend(source, now);
    sweep(loop);
}

nf_time nf_loop_flush(struct nf_loop *loop)
{
    nf_time deadline = NF_NEVER;

    for (struct nf_source *source = loop->sources; source; source = source->next) {
        struct nf_mux *mux = nf_source_mux(source);

        if (mux && mux->queued)
            nf_mux_flush(mux);
        if (!source->dead)
            deadline = nf_min(deadline, mux && mux->has_work ? 0 : source->deadline);
    }
    return deadline;
}

int nf_loop_fd(const struct nf_loop *loop)
{
    return loop->fd;
}

struct nf_loop *nf_loop_create(struct nf_error *error)
{
    struct nf_loop *loop = calloc(1, sizeof *loop);

    if (!loop) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    loop->fd = epoll_create1(EPOLL_CLOEXEC);
    if (loop->fd < 0)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot watch descriptors: %s",
                     nf_errno_text(errno));
    else
        loop->tls = nf_tls_context(error);
    if (loop->tls)
        return loop;
    nf_loop_destroy(loop);
    return NULL;
}

void nf_loop_disown(struct nf_loop *loop)
{
    for (struct nf_source *source = loop->sources; source; source = source->next) {
        if (!source->dead)
            nf_close(source->is_listener ? &listener_of(source)->fd
                                         : &nf_source_mux(source)->connection.fd);
    }
    nf_close(&loop->fd);
}

void nf_loop_destroy(struct nf_loop *loop)
{
    if (!loop)
        return;
    nf_loop_flush(loop);
    for (struct nf_source *source = loop->sources; source; source = source->next) {
        if (!source->dead && source->is_listener)
            nf_listener_close(listener_of(source));
        else if (!source->dead)
            nf_mux_end(nf_source_mux(source), NULL);
    }
    sweep(loop);
    SSL_CTX_free(loop->tls);
    nf_close(&loop->fd);
    free(loop);
}
