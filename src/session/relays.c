#include "session/relays.h"

#include "session/daemons.h"

#include <stdlib.h>
#include <string.h>

/* A silent relay is left as soon as a silent aggregator is. */
#define SILENCE (3 * NF_SECOND)
#define SILENCE_FOR_A_RANK (10 * NF_MILLISECOND) /* It keeps a large job's heartbeats few. */
#define RETRY_AFTER_REFUSAL (500 * NF_MILLISECOND)

struct nf_bound_channel {
    LIST_ENTRY(nf_bound_channel) link;
    struct nf_channel *channel;
    const struct nf_relay *relay;
};

struct nf_relay_address nf_relay_address_of(const struct nf_peer_info *peer)
{
    struct nf_relay_address address = {.session = nf_peer_id(peer)};

    memcpy(address.secret, peer->secret, sizeof address.secret);
    return address;
}

/* ---- Channels that wait for a caller's first message ---- */

static void remove_bound(struct nf_bound_channel *bound)
{
    LIST_REMOVE(bound, link);
    free(bound);
}

static void close_bound(struct nf_session *session, const struct nf_relay *relay)
{
    for (struct nf_bound_channel *each = LIST_FIRST(&session->relays->bound), *next = NULL; each;
         each = next) {
        next = LIST_NEXT(each, link);
        if (each->relay != relay)
            continue;
        nf_io_close(session->driver->io, &each->channel, false);
        remove_bound(each);
    }
}

/* If this fails, the caller asks again. */
static void bind_channel(struct nf_session *session, const struct nf_relay *relay)
{
    const struct nf_reconnect *registration = &relay->registration;
    struct nf_dial dial = {*nf_reconnect_address(registration), NULL, registration->timeout};
    struct nf_channel_io *io = session->driver->io;
    struct nf_bound_channel *bound = malloc(sizeof *bound);
    struct nf_error ignored;
    struct nf_channel *channel = bound ? io->dial(io, &dial, &ignored) : NULL;

    if (!channel) {
        free(bound);
        return;
    }
    *bound = (struct nf_bound_channel){.channel = channel, .relay = relay};
    LIST_INSERT_HEAD(&session->relays->bound, bound, link);
    io->send(io, channel,
             NF_MESSAGE(BIND, .bind = nf_relay_address_of(&session->tree.context.own)));
}

static enum nf_relay_outcome handle_bound(struct nf_session *session,
                                          struct nf_bound_channel *bound,
                                          const struct nf_channel_event *event)
{
    if (event->kind == NF_CHANNEL_READY)
        return NF_RELAY_HANDLED;
    remove_bound(bound);
    if (event->kind == NF_CHANNEL_CLOSED)
        return NF_RELAY_HANDLED;
    if (nf_message_addressee(event->message))
        return NF_RELAY_ACCEPTED;
    struct nf_error why = nf_message_unexpected(event->message);
    nf_io_refuse(session->driver->io, event->channel, &why);
    return NF_RELAY_HANDLED;
}

/* ---- Which relays to use ---- */

static void assign(struct nf_session *session, struct nf_relay *relay, const char *kind,
                   const struct nf_endpoint *endpoint)
{
    relay->registration = nf_daemon_channel(session, kind, endpoint);
    relay->registration.timeout = nf_min(SILENCE + session->config.size * SILENCE_FOR_A_RANK,
                                         nf_session_timeout(session) / 2);
    relay->registration.eager = true;
    relay->registration.why = NF_NO_ANSWER;
    nf_session_wake_by(session, nf_session_now(session));
}

static void release(struct nf_session *session, struct nf_relay *relay, bool goes_on)
{
    if (goes_on && relay->registration.ready)
        nf_reconnect_send(&relay->registration, NF_MESSAGE(WITHDRAW));
    nf_io_close(session->driver->io, &relay->registration.channel, false);
    close_bound(session, relay);
}

/* Half of the places are kept for the aggregators that plans name. */
static void add_configured(struct nf_session *session, const char *kind,
                           const struct nf_endpoint *endpoint)
{
    struct nf_relays *relays = session->relays;

    if (endpoint && endpoint->count > 0 && relays->count < NF_RELAYS_MAX / 2)
        assign(session, &relays->at[relays->count++], kind, endpoint);
    relays->configured = relays->count;
}

/* Without memory it stays closed, until the next call. */
void nf_relays_open(struct nf_session *session)
{
    if (session->relays || session->has_left_relays)
        return;
    session->relays = calloc(1, sizeof *session->relays);
    if (!session->relays)
        return;
    add_configured(session, "controller", session->config.controller);
    for (uint32_t i = 0; i < session->config.aggregator_count; i++)
        add_configured(session, "aggregator", &session->config.aggregators[i]);
}

static bool has_relay_at(const struct nf_relays *relays, const struct nf_address *address)
{
    for (const struct nf_relay *relay = relays->at; relay < relays->at + relays->count; relay++) {
        const struct nf_endpoint *endpoint = &relay->registration.endpoint;

        for (unsigned i = 0; i < endpoint->count; i++) {
            if (memcmp(&endpoint->addresses[i], address, sizeof *address) == 0)
                return true;
        }
    }
    return false;
}

/* Once all places are taken, a relay that has gone away gives up its own. */
static struct nf_relay *find_place(struct nf_session *session)
{
    struct nf_relays *relays = session->relays;

    if (relays->count < NF_RELAYS_MAX)
        return &relays->at[relays->count++];
    for (struct nf_relay *relay = relays->at + relays->configured;
         relay < relays->at + relays->count; relay++) {
        if (relay->registration.backoff > 0) {
            release(session, relay, true);
            return relay;
        }
    }
    return NULL;
}

void nf_relays_follow(struct nf_session *session, const struct nf_proposal *proposal)
{
    nf_relays_open(session);
    for (uint32_t i = 0; session->relays && i < proposal->aggregators_count; i++) {
        const struct nf_aggregator_info *aggregator = &proposal->aggregators[i];
        struct nf_endpoint endpoint = {"", 1, {aggregator->remote}};

        if (aggregator->absence != NF_PRESENT || has_relay_at(session->relays, &aggregator->remote))
            continue;
        struct nf_relay *relay = find_place(session);
        if (!relay)
            return;
        assign(session, relay, "aggregator", &endpoint);
        memcpy(relay->registration.name, aggregator->name, sizeof aggregator->name);
    }
}

void nf_relays_close(struct nf_session *session, bool goes_on)
{
    for (uint32_t i = 0; session->relays && i < session->relays->count; i++)
        release(session, &session->relays->at[i], goes_on);
    free(session->relays);
    session->relays = NULL;
    session->has_left_relays = true;
}

/* ---- Keeping the registrations ---- */

static void handle_registration(struct nf_session *session, struct nf_relay *relay,
                                const struct nf_channel_event *event)
{
    struct nf_reconnect *registration = &relay->registration;
    struct nf_listen request = {nf_relay_address_of(&session->tree.context.own), session->job};
    nf_time now = nf_session_now(session);
    enum nf_reconnect_outcome outcome = nf_reconnect_handle(registration, event, now);

    if (outcome == NF_RECONNECT_READY)
        nf_reconnect_send(registration, NF_MESSAGE(LISTEN, .listen = request));
    else if (outcome == NF_RECONNECT_LOST && !nf_error_is_transient(&registration->why))
        registration->retry_at = now + RETRY_AFTER_REFUSAL;
    else if (outcome == NF_RECONNECT_MESSAGE && event->message->type == NF_MSG_INCOMING)
        bind_channel(session, relay);
    if (event->kind == NF_CHANNEL_MESSAGE && outcome != NF_RECONNECT_LOST)
        session->relays->up_at = now;
}

enum nf_relay_outcome nf_relays_handle(struct nf_session *session,
                                       const struct nf_channel_event *event)
{
    struct nf_relays *relays = session->relays;

    if (!relays)
        return NF_RELAY_UNKNOWN;
    for (struct nf_relay *relay = relays->at; relay < relays->at + relays->count; relay++) {
        if (relay->registration.channel == event->channel) {
            handle_registration(session, relay, event);
            return NF_RELAY_HANDLED;
        }
    }
    for (struct nf_bound_channel *each = LIST_FIRST(&relays->bound); each;
         each = LIST_NEXT(each, link)) {
        if (each->channel == event->channel)
            return handle_bound(session, each, event);
    }
    return NF_RELAY_UNKNOWN;
}

/* A rank that was suspended has sent no heartbeat to be answered. A silent registration is about to
 * be closed, and if the relay hears of that later, it must not take the rank for ended. */
static void step_relay(struct nf_session *session, struct nf_relay *relay)
{
    struct nf_reconnect *registration = &relay->registration;
    nf_time now = nf_session_now(session);

    if (now >= registration->beat_at + registration->timeout / 2)
        registration->heard_at = now;
    if (registration->ready && now >= registration->heard_at + registration->timeout) {
        nf_reconnect_send(registration, NF_MESSAGE(WITHDRAW));
        close_bound(session, relay);
        relay->silences++;
    }
    nf_reconnect_step(registration, now);
    nf_session_wake_by(session, nf_reconnect_deadline(registration));
}

void nf_relays_step(struct nf_session *session)
{
    for (uint32_t i = 0; session->relays && i < session->relays->count; i++)
        step_relay(session, &session->relays->at[i]);
}

bool nf_relays_are_down(const struct nf_session *session, struct nf_error *why)
{
    const struct nf_relays *relays = session->relays;

    if (!relays || relays->count == 0 ||
        (relays->up_at > 0 &&
         nf_session_now(session) < relays->up_at + nf_session_timeout(session) / 2))
        return false;
    nf_error_set(why, NETFOLD_ERR_NETWORK, "%s: %s", relays->at->registration.name,
                 relays->at->registration.why.message);
    return true;
}
