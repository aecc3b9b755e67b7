#include "session/peer_dialer.h"

#include "session/relays.h"

#include <stdlib.h>
#include <string.h>

/* The direct way has this long before relays are tried, and again once one of them has won. */
#define HEAD_START NF_SECOND
#define SHORT_HEAD_START (50 * NF_MILLISECOND) /* In a process that has had an isolated job. */
#define FIRST_RETRY (2 * NF_MILLISECOND)
#define LAST_RETRY (500 * NF_MILLISECOND)
#define DIRECT NF_RELAYS_MAX /* The index of that way. The others are those of the relays. */

struct way {
    struct nf_channel *channel; /* NULL between attempts. */
    nf_time until;              /* When the attempt is given up, or the next is due. */
    nf_time backoff;
    uint32_t silences; /* The relay's, when the attempt began. */
};

/* Its owner knows it as a struct nf_channel. */
struct nf_call {
    LIST_ENTRY(nf_call) link;
    enum {
        TRYING,
        CONFIRMING, /* A relay has connected, and the direct way has a last chance. */
        UP,
        ENDED, /* Its owner has yet to be told. */
    } state;
    struct nf_peer_info peer;
    struct nf_dial dial;
    struct nf_message_queue sent; /* All that its owner has sent, until it is up. */
    struct way ways[NF_RELAYS_MAX + 1];
    struct way *chosen; /* While it is confirming or up. */
    nf_time relays_at;
    nf_time deadline;
    struct nf_error why; /* It has ended, or the direct way has last failed. */
    bool refused;
    bool is_misdirected; /* The address has led to a closed port, or to a stranger. */
};

static struct nf_session *session_of(struct nf_channel_io *io)
{
    return NF_CONTAINER(io, struct nf_session, peer_dialer.io);
}

static struct nf_channel *as_channel(struct nf_call *call)
{
    return (void *)call;
}

static struct nf_call *call_of(const struct nf_session *session, const struct nf_channel *channel)
{
    struct nf_call *call = LIST_FIRST(&session->peer_dialer.calls);

    while (call && as_channel(call) != channel)
        call = LIST_NEXT(call, link);
    return call;
}

/* ---- Which addresses can be believed ---- */

static bool shares_machine(const struct nf_session *session, const struct nf_peer_info *peer)
{
    return memcmp(peer->machine, session->tree.context.own.machine, sizeof peer->machine) == 0;
}

/* Whether whatever answers at the peer's address speaks for it. */
static bool is_direct(const struct nf_session *session, const struct nf_peer_info *peer)
{
    const struct nf_peer_info *own = &session->tree.context.own;
    struct nf_address address = nf_session_address(session, peer, peer->control_port);

    if (shares_machine(session, peer))
        return true;
    if (session->is_isolated)
        return false;
    return session->running || !nf_session_has_daemons(session) ||
           (nf_address_is_loopback(&address) && memcmp(address.ip, own->ip, sizeof own->ip) == 0) ||
           memcmp(peer->secret, session->peer_dialer.reached, sizeof peer->secret) == 0;
}

static nf_time head_start(const struct nf_session *session)
{
    return nf_min(session->config.notes->was_isolated ? SHORT_HEAD_START : HEAD_START,
                  nf_session_timeout(session) / 4);
}

void nf_peer_dialer_expect(struct nf_session *session, const struct nf_peer_info *peer,
                           nf_time since)
{
    if (!session->relays && !is_direct(session, peer) &&
        nf_session_is_past(session, since + head_start(session)))
        nf_relays_open(session);
}

/* ---- A call's outcomes ---- */

/* Only a direct channel has a connection to blame for a stall. */
static void close_ways(struct nf_session *session, struct nf_call *call, const struct way *kept,
                       bool stalled)
{
    for (struct way *way = call->ways; way <= call->ways + DIRECT; way++) {
        if (way != kept)
            nf_io_close(session->driver->io, &way->channel, stalled && way == call->ways + DIRECT);
    }
}

static void end(struct nf_session *session, struct nf_call *call, const struct nf_error *why,
                bool refused)
{
    close_ways(session, call, NULL, true);
    call->state = ENDED;
    call->why = *why;
    call->refused = refused;
    nf_session_wake_by(session, nf_session_now(session));
}

static void time_out(struct nf_session *session, struct nf_call *call)
{
    struct nf_error relay = {NETFOLD_ERR_NETWORK, "it has not come to one"};
    struct nf_error why = NF_NO_ANSWER;

    nf_relays_are_down(session, &relay);
    if (!session->is_isolated && session->relays)
        nf_error_set(&why, NETFOLD_ERR_NETWORK, "%s at %s, and no relay helps: %s",
                     call->why.message, nf_address_format(&call->dial.address).text, relay.message);
    end(session, call, &why, false);
}

static void send_all(struct nf_session *session, const struct nf_call *call, const struct way *way)
{
    for (uint32_t i = 0; i < call->sent.count; i++)
        session->driver->io->send(session->driver->io, way->channel, call->sent.at[i]);
}

static void choose(struct nf_session *session, struct nf_call *call, struct way *way)
{
    close_ways(session, call, way, true);
    if (way == call->ways + DIRECT)
        memcpy(session->peer_dialer.reached, call->peer.secret, sizeof call->peer.secret);
    else
        send_all(session, call, way);
    nf_message_queue_clear(&call->sent);
    call->state = UP;
    call->chosen = way;
}

static void free_call(struct nf_call *call)
{
    LIST_REMOVE(call, link);
    nf_message_queue_clear(&call->sent);
    free(call);
}

/* ---- Attempts ---- */

static void back_off(const struct nf_session *session, struct way *way)
{
    way->channel = NULL;
    way->backoff = nf_double_within(way->backoff, FIRST_RETRY, LAST_RETRY);
    way->until = nf_session_now(session) + way->backoff;
}

/* A want of descriptors or memory is this rank's own, whatever the address leads to. */
static void lose_direct(struct nf_session *session, struct nf_call *call,
                        const struct nf_error *why, bool refused)
{
    back_off(session, &call->ways[DIRECT]);
    call->why = *why;
    if (why->status == NETFOLD_ERR_SYSTEM || is_direct(session, &call->peer))
        end(session, call, why, refused);
    call->is_misdirected |= refused || why->status == NETFOLD_ERR_KEY;
}

/* The messages go at once, so that a job which needs no relay loses no round trip. */
static void dial_direct(struct nf_session *session, struct nf_call *call)
{
    struct nf_channel_io *io = session->driver->io;
    struct way *way = &call->ways[DIRECT];
    struct nf_error why;

    way->channel = io->dial(io, &call->dial, &why);
    if (way->channel)
        send_all(session, call, way);
    else
        lose_direct(session, call, &why, false);
}

static void dial_relay(struct nf_session *session, const struct nf_call *call, struct way *way,
                       const struct nf_relay *relay)
{
    const struct nf_reconnect *registration = &relay->registration;
    struct nf_dial dial = {*nf_reconnect_address(registration), NULL, registration->timeout};
    struct nf_channel_io *io = session->driver->io;
    struct nf_error ignored;

    way->channel = io->dial(io, &dial, &ignored);
    way->until = nf_session_now(session) + registration->timeout;
    way->silences = relay->silences;
    if (way->channel)
        io->send(io, way->channel,
                 NF_MESSAGE(CONNECT, .connect = nf_relay_address_of(&call->peer)));
    else
        back_off(session, way);
}

/* An attempt that stays unanswered is made afresh, since the peer may have missed it. While a
 * relay is away, its registration finds out when it is back. */
static void try_relays(struct nf_session *session, struct nf_call *call)
{
    nf_relays_open(session);
    for (uint32_t i = 0; session->relays && i < session->relays->count; i++) {
        const struct nf_relay *relay = &session->relays->at[i];
        struct way *way = &call->ways[i];

        if (!nf_session_is_past(session, way->until))
            continue;
        nf_io_close(session->driver->io, &way->channel, false);
        if (!relay->registration.ready && !relay->registration.was_refusal)
            continue;
        dial_relay(session, call, way, relay);
        nf_session_wake_by(session, way->until);
    }
}

static void try_direct(struct nf_session *session, struct nf_call *call)
{
    const struct way *way = &call->ways[DIRECT];

    if (!way->channel && nf_session_now(session) >= way->until)
        dial_direct(session, call);
    if (!way->channel)
        nf_session_wake_by(session, way->until);
}

/* The peer is alive, and the network works. So if only a delay has held the direct way up, a fresh
 * attempt gets through, and the job need not do without its ranks' own trees. A ping decides
 * nothing, and does not wait for that. */
static void confirm(struct nf_session *session, struct nf_call *call, struct way *way)
{
    bool is_ping = call->sent.count > 0 && call->sent.at[0]->type == NF_MSG_PING;

    close_ways(session, call, way, true);
    call->state = CONFIRMING;
    call->chosen = way;
    call->ways[DIRECT].until = 0;
    way->until = nf_session_now(session) + (is_ping ? 0 : head_start(session));
}

static void lose_way(struct nf_session *session, struct nf_call *call, struct way *way)
{
    back_off(session, way);
    if (call->state == CONFIRMING)
        call->state = TRYING;
}

static void leave_silent_relays(struct nf_session *session, struct nf_call *call)
{
    static const struct nf_error why = {NETFOLD_ERR_PEER, "its relay has fallen silent"};

    for (uint32_t i = 0; session->relays && i < session->relays->count; i++) {
        struct way *way = &call->ways[i];

        if (!way->channel || way->silences == session->relays->at[i].silences)
            continue;
        nf_io_close(session->driver->io, &way->channel, false);
        if (call->state == UP)
            end(session, call, &why, false);
        else
            lose_way(session, call, way);
    }
}

static void advance(struct nf_session *session, struct nf_call *call)
{
    bool needs_relay = session->is_isolated || call->is_misdirected;

    leave_silent_relays(session, call);
    if (call->state == CONFIRMING &&
        (needs_relay || nf_session_is_past(session, call->chosen->until)))
        choose(session, call, call->chosen);
    if (call->state == TRYING && nf_session_is_past(session, call->deadline))
        time_out(session, call);
    if (call->state < UP && !session->is_isolated)
        try_direct(session, call);
    if (call->state == TRYING && (needs_relay || nf_session_is_past(session, call->relays_at)))
        try_relays(session, call);
}

/* ---- Events ---- */

static void hear_direct(struct nf_session *session, struct nf_call *call,
                        const struct nf_channel_event *event)
{
    if (event->kind == NF_CHANNEL_CLOSED)
        lose_direct(session, call, &event->why, event->refused);
    else
        choose(session, call, &call->ways[DIRECT]);
}

/* A relay that has seen the peer end takes the place of a host that refuses the connection. */
static void hear_relay(struct nf_session *session, struct nf_call *call, struct way *way,
                       const struct nf_channel_event *event)
{
    static const struct nf_error ended = {NETFOLD_ERR_PEER, "the connection ended"};

    if (event->kind == NF_CHANNEL_CLOSED) {
        lose_way(session, call, way);
    } else if (event->kind == NF_CHANNEL_READY) {
        return;
    } else if (event->message->type == NF_MSG_ABSENT) {
        end(session, call, &ended, true);
    } else if (event->message->type == NF_MSG_CONNECTED && call->state == TRYING) {
        confirm(session, call, way);
    } else {
        nf_io_close(session->driver->io, &way->channel, false);
        lose_way(session, call, way);
    }
}

static bool translate(struct nf_session *session, struct nf_call *call, struct way *way,
                      struct nf_channel_event *event)
{
    if (call->state != UP && way != call->ways + DIRECT) {
        hear_relay(session, call, way, event);
        return false;
    }
    if (call->state != UP)
        hear_direct(session, call, event);
    if (call->state != UP)
        return false;
    event->channel = as_channel(call);
    if (event->kind == NF_CHANNEL_CLOSED) {
        way->channel = NULL;
        end(session, call, &event->why, false);
    }
    return call->state == UP;
}

bool nf_peer_dialer_translate(struct nf_session *session, struct nf_channel_event *event)
{
    for (struct nf_call *call = LIST_FIRST(&session->peer_dialer.calls); call;
         call = LIST_NEXT(call, link)) {
        for (struct way *way = call->ways; way <= call->ways + DIRECT; way++) {
            if (way->channel == event->channel)
                return translate(session, call, way, event);
        }
    }
    return true;
}

/* The event names a call that is freed only at the next step, so no new channel can be taken for
 * it meanwhile. */
bool nf_peer_dialer_step(struct nf_session *session, struct nf_channel_event *event)
{
    struct nf_peer_dialer *dialer = &session->peer_dialer;

    if (dialer->reported)
        free_call(dialer->reported);
    dialer->reported = NULL;
    for (struct nf_call *call = LIST_FIRST(&dialer->calls); call; call = LIST_NEXT(call, link)) {
        advance(session, call);
        if (call->state != ENDED)
            continue;
        *event = (struct nf_channel_event){NF_CHANNEL_CLOSED, as_channel(call), .why = call->why,
                                           .refused = call->refused};
        dialer->reported = call;
        return true;
    }
    return false;
}

/* ---- What its owners do ---- */

/* A published port may not be reachable from behind it, so a neighbour on this machine is dialled
 * at the address that both really have. */
static struct nf_channel *dial_at_once(struct nf_session *session, struct nf_dial dial,
                                       struct nf_error *error)
{
    struct nf_session_driver *driver = session->driver;
    const struct nf_address *own = NULL;

    if (shares_machine(session, dial.peer) && driver->list_interfaces &&
        driver->list_interfaces(driver, &own) > 0) {
        dial.address = *own;
        dial.address.port = dial.peer->control_port;
    }
    return driver->io->dial(driver->io, &dial, error);
}

static struct nf_channel *dial_peer(struct nf_channel_io *io, const struct nf_dial *dial,
                                    struct nf_error *error)
{
    struct nf_session *session = session_of(io);
    nf_time now = nf_session_now(session);

    if (is_direct(session, dial->peer))
        return dial_at_once(session, *dial, error);
    struct nf_call *call = malloc(sizeof *call);
    if (!call) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    *call = (struct nf_call){
        .peer = *dial->peer,
        .dial = *dial,
        .relays_at = session->relays ? now : now + head_start(session),
        .deadline = now + dial->timeout,
        .why = NF_NO_ANSWER,
    };
    call->dial.peer = &call->peer;
    call->dial.secret = call->peer.secret;
    LIST_INSERT_HEAD(&session->peer_dialer.calls, call, link);
    advance(session, call);
    return as_channel(call);
}

static void send_message(struct nf_channel_io *io, struct nf_channel *channel,
                         const struct nf_message *message)
{
    static const struct nf_error no_memory = {NETFOLD_ERR_SYSTEM, "out of memory"};
    struct nf_session *session = session_of(io);
    struct nf_call *call = call_of(session, channel);

    if (call && call->state < UP && !nf_message_queue_push(&call->sent, message))
        end(session, call, &no_memory, false);
    if (call)
        channel = (call->state == UP ? call->chosen : &call->ways[DIRECT])->channel;
    if (channel)
        session->driver->io->send(session->driver->io, channel, message);
}

static void close_channel(struct nf_channel_io *io, struct nf_channel *channel, bool stalled)
{
    struct nf_session *session = session_of(io);
    struct nf_call *call = call_of(session, channel);

    if (!call) {
        session->driver->io->close(session->driver->io, channel, stalled);
        return;
    }
    close_ways(session, call, NULL, stalled);
    free_call(call);
}

void nf_peer_dialer_init(struct nf_session *session)
{
    session->peer_dialer.io = (struct nf_channel_io){dial_peer, send_message, close_channel};
}
