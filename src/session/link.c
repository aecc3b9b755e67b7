#include "session/link.h"

#include <string.h>

#define FIRST_RETRY (2 * NF_MILLISECOND)
#define BEATS_TO_SILENCE 2
#define KEEPALIVES_IN_BEAT 4
#define MOMENTS_IN_BEAT 32
/* A peer whose datagrams arrive while its channel stays down is given up after so many timeouts. */
#define TIMEOUTS_WITHOUT_CHANNEL 2

static nf_time beat_of(const struct nf_link *link)
{
    return link->context->timeout / NF_BEATS_IN_TIMEOUT;
}

static void put(const struct nf_link *link, const struct nf_message *message)
{
    if (link->channel && message)
        link->context->io->send(link->context->io, link->channel, message);
}

void nf_link_free(struct nf_link *link)
{
    nf_io_close(link->context->io, &link->channel, false);
    nf_io_close(link->context->io, &link->ping, false);
    nf_message_queue_clear(&link->unacknowledged);
}

void nf_link_locate(struct nf_link *link, const struct nf_peer_info *peer,
                    struct nf_address address)
{
    nf_time now = link->context->now;

    link->located = true;
    link->peer = *peer;
    link->address = address;
    link->heard_at = link->alive_at = now;
    link->beat_at = nf_min(link->beat_at, now + beat_of(link));
    link->retry_at = link->to_parent ? now : now + beat_of(link);
}

/* ---- Sending ---- */

bool nf_link_send(struct nf_link *link, const struct nf_message *message)
{
    struct nf_message *kept = nf_message_queue_push(&link->unacknowledged, message);

    if (!kept)
        return false;
    kept->sequence = ++link->sent;
    put(link, kept);
    return true;
}

void nf_link_send_once(const struct nf_link *link, const struct nf_message *message)
{
    put(link, message);
}

void nf_link_send_last_word(struct nf_link *link)
{
    const struct nf_message *word = link->context->last_word;

    if (word && !(word->type == NF_MSG_CLOSE && link->to_parent))
        put(link, word);
}

void nf_link_acknowledge(struct nf_link *link)
{
    link->beat_at = link->context->now + beat_of(link);
    put(link, NF_MESSAGE(HEARTBEAT, .heartbeat = {link->received}));
}

static void retransmit(struct nf_link *link)
{
    for (uint32_t i = 0; i < link->unacknowledged.count; i++)
        put(link, link->unacknowledged.at[i]);
    nf_link_send_last_word(link);
}

/* ---- The peer's death ---- */

/* After a split that has just healed, a refusal follows a long silence. */
static void declare_dead(struct nf_link *link, const struct nf_error *death)
{
    if (nf_link_is_dead(link))
        return;
    link->death = *death;
    link->died_silent = link->context->now - link->heard_at >= link->context->timeout / 2;
    nf_io_close(link->context->io, &link->ping, false);
}

static void give_up(struct nf_link *link, const struct nf_error *why, bool has_ended)
{
    struct nf_error death;

    if (has_ended && link->was_up)
        nf_error_set(&death, NETFOLD_ERR_PEER, "rank %u is dead: the connection ended", link->rank);
    else if (why->status == NETFOLD_ERR_SYSTEM)
        nf_error_set(&death, why->status, "rank %u cannot reach rank %u: %s",
                     link->context->own.rank, link->rank, why->message);
    else
        nf_error_set(&death, why->status, "rank %u %s: %s", link->rank,
                     why->status == NETFOLD_ERR_PEER ? "is dead" : "cannot be reached",
                     why->message);
    declare_dead(link, &death);
}

void nf_link_reject(struct nf_link *link, const struct nf_error *why)
{
    if (link->channel)
        nf_io_refuse(link->context->io, link->channel, why);
    link->channel = NULL;
    give_up(link, why, false);
}

static void time_out(struct nf_link *link)
{
    const struct nf_link_context *context = link->context;
    struct nf_error death;

    if (link->alive_at > link->heard_at + context->timeout)
        nf_error_set(&death, NETFOLD_ERR_NETWORK, "TCP between ranks %u and %u is blocked",
                     context->own.rank, link->rank);
    else if (link->was_up)
        nf_error_set(&death, NETFOLD_ERR_PEER, "rank %u is dead: it has been silent for %.3g s",
                     link->rank, nf_seconds(context->timeout));
    else if (link->to_parent)
        nf_error_set(&death, NETFOLD_ERR_NETWORK, "rank %u cannot be reached: %s", link->rank,
                     link->trouble.status ? link->trouble.message : "it does not answer");
    else
        nf_error_set(
            &death, NETFOLD_ERR_NETWORK,
            "rank %u never connected to rank %u: it is dead, or TCP between them is blocked",
            link->rank, context->own.rank);
    declare_dead(link, &death);
}

/* ---- Channels ---- */

static void back_off(struct nf_link *link)
{
    link->retry_at = link->context->now + link->backoff;
    link->backoff = nf_double_within(link->backoff, FIRST_RETRY, beat_of(link) / 2);
}

/* A refused connection shows that the peer's process has ended. So does another key at its port. */
static void lose_channel(struct nf_link *link, const struct nf_error *why, bool refused)
{
    link->trouble = *why;
    back_off(link);
    if (refused || !nf_error_is_transient(why))
        give_up(link, why, refused || why->status == NETFOLD_ERR_KEY);
}

/* A child's ping stands in for its channel, so the two must not share a connection. */
static struct nf_channel *dial(struct nf_link *link, const struct nf_message *first)
{
    const struct nf_link_context *context = link->context;
    struct nf_dial dial = {link->address, link->peer.secret, context->timeout,
                           .exclusive = link->to_parent && first->type == NF_MSG_PING, &link->peer};
    struct nf_error why;
    struct nf_channel *channel = context->io->dial(context->io, &dial, &why);

    if (channel)
        context->io->send(context->io, channel, first);
    else
        lose_channel(link, &why, false);
    return channel;
}

static void join(struct nf_link *link)
{
    const struct nf_link_context *context = link->context;
    struct nf_message message = {
        NF_MSG_JOIN, .join = {nf_peer_id(&link->peer), context->own.rank, context->needs_peers}};

    memcpy(message.join.public_key, context->key_pair->public_key, sizeof message.join.public_key);
    link->dialled_at = context->now;
    link->redial_at = 0;
    link->channel = dial(link, &message);
    retransmit(link);
}

static void ping(struct nf_link *link)
{
    const struct nf_link_context *context = link->context;
    struct nf_message message = {NF_MSG_PING, .ping = {nf_peer_id(&link->peer), context->own.rank}};

    memcpy(message.ping.info, &context->own, sizeof context->own);
    nf_io_close(context->io, &link->ping, true);
    link->pinged_at = context->now;
    link->ping = dial(link, &message);
}

/* A ping that is still under way could arrive after the job has closed, and draw "absent". */
static void hear(struct nf_link *link)
{
    nf_io_close(link->context->io, &link->ping, false);
    link->heard_at = link->alive_at = link->context->now;
    link->was_up = true;
    link->backoff = link->redial_at = link->grace = 0;
}

void nf_link_attach(struct nf_link *link, struct nf_channel *channel)
{
    nf_io_close(link->context->io, &link->channel, false);
    link->channel = channel;
    link->beat_at = link->context->now + beat_of(link);
    if (link->was_up)
        nf_link_acknowledge(link);
    hear(link);
    retransmit(link);
}

/* If only the parent's end of the channel is gone, the heartbeat draws a reset. */
void nf_link_note_ping(struct nf_link *link)
{
    link->alive_at = link->retry_at = link->context->now;
    nf_link_acknowledge(link);
    nf_link_note_echo(link);
}

static void take_acknowledgement(struct nf_link *link, uint64_t received)
{
    struct nf_message_queue *queue = &link->unacknowledged;

    while (queue->count > 0 && queue->at[0]->sequence <= received)
        nf_message_free(nf_message_queue_pop(queue));
}

static bool is_unnumbered(enum nf_message_type type)
{
    return type == NF_MSG_FAILURE || type == NF_MSG_CLOSE || type == NF_MSG_SURVEY ||
           type == NF_MSG_READINGS || type == NF_MSG_WAITING;
}

/* Returns whether the message is for the tree. */
static bool take_message(struct nf_link *link, const struct nf_message *message)
{
    hear(link);
    if (message->type == NF_MSG_HEARTBEAT) {
        take_acknowledgement(link, message->heartbeat.received);
        return false;
    }
    if (is_unnumbered(message->type))
        return true;
    if (message->sequence == link->received + 1) {
        link->received++;
        return true;
    }
    if (message->sequence == 0 || message->sequence > link->received) {
        struct nf_error why = nf_message_unexpected(message);

        nf_link_reject(link, &why);
    }
    return false;
}

const struct nf_message *nf_link_handle(struct nf_link *link, const struct nf_channel_event *event)
{
    static const struct nf_error absent = {NETFOLD_ERR_PEER, "it has left the job"};
    struct nf_channel **channel = event->channel == link->ping ? &link->ping : &link->channel;
    const struct nf_message *message = event->message;

    if (event->kind == NF_CHANNEL_READY)
        return NULL;
    if (event->kind == NF_CHANNEL_CLOSED) {
        *channel = NULL;
        lose_channel(link, &event->why, event->refused);
    } else if (message->type == NF_MSG_ABSENT || message->type == NF_MSG_REFUSAL) {
        nf_io_close(link->context->io, channel, false);
        give_up(link, message->type == NF_MSG_ABSENT ? &absent : &message->refusal.error, false);
    } else if (channel == &link->ping && link->to_parent) {
        nf_io_close(link->context->io, channel, false);
        nf_link_note_echo(link);
    } else if (channel == &link->ping) {
        nf_io_close(link->context->io, channel, false);
        link->alive_at = link->was_up ? link->context->now : link->alive_at;
        link->retry_at = link->context->now + beat_of(link);
        link->backoff = 0;
    } else if (take_message(link, message)) {
        return message;
    }
    return NULL;
}

/* ---- Time ---- */

static nf_time silent_from(const struct nf_link *link)
{
    return link->heard_at + BEATS_TO_SILENCE * beat_of(link);
}

bool nf_link_is_silent(const struct nf_link *link)
{
    return link->located && link->context->now >= silent_from(link);
}

static bool is_watched(const struct nf_link *link)
{
    return link->located && !nf_link_is_dead(link);
}

bool nf_link_wants_keepalive(struct nf_link *link)
{
    nf_time now = link->context->now;

    if (!is_watched(link) || !nf_link_is_silent(link) || now < link->keepalive_at)
        return false;
    link->keepalive_at = now + beat_of(link) / KEEPALIVES_IN_BEAT;
    return true;
}

/* The path works again. TCP may be backing off for longer than the timeout has left, so the child
 * gives that connection up, unless it comes to life in a moment, as it does when a frozen parent
 * wakes. A handshake may only be slow, so the first is left alone for long, and each later one for
 * longer than the last. */
void nf_link_note_echo(struct nf_link *link)
{
    nf_time now = link->context->now;

    if (!is_watched(link) || !nf_link_is_silent(link))
        return;
    link->alive_at = now;
    if (link->to_parent && link->redial_at == 0 &&
        now >= link->dialled_at + BEATS_TO_SILENCE * beat_of(link) +
                   (link->was_up ? link->grace : link->context->timeout / 2)) {
        link->redial_at = now + beat_of(link) / MOMENTS_IN_BEAT;
        link->grace = nf_double_within(link->grace, beat_of(link) / 2, link->context->timeout);
    }
}

/* Silence counts from the moment when a heartbeat is overdue. */
static nf_time expiry_of(const struct nf_link *link)
{
    nf_time timeout = link->context->timeout;

    return beat_of(link) +
           nf_min(link->alive_at + timeout, link->heard_at + TIMEOUTS_WITHOUT_CHANNEL * timeout);
}

static nf_time next_join_at(const struct nf_link *link)
{
    if (!link->to_parent)
        return NF_NEVER;
    if (link->redial_at > 0)
        return link->redial_at;
    return link->channel ? NF_NEVER : link->retry_at;
}

/* A rank without the peer table can neither send keepalives nor echo them. So in the second half of
 * a silence, pings take their place. Each is dialled afresh, to escape TCP's back-off. */
static nf_time next_ping_at(const struct nf_link *link)
{
    nf_time afresh =
        nf_max(link->alive_at + link->context->timeout / 2, link->pinged_at + beat_of(link) / 2);

    if (link->to_parent || link->ping)
        return afresh;
    return link->channel ? NF_NEVER : link->retry_at;
}

nf_time nf_link_step(struct nf_link *link)
{
    nf_time now = link->context->now;

    if (is_watched(link) && now >= expiry_of(link))
        time_out(link);
    if (is_watched(link) && now >= next_join_at(link)) {
        nf_io_close(link->context->io, &link->channel, true);
        join(link);
    }
    if (is_watched(link) && now >= next_ping_at(link))
        ping(link);
    if (nf_link_is_dead(link))
        return NF_NEVER;
    if (now >= link->beat_at)
        nf_link_acknowledge(link);
    if (!link->located)
        return link->beat_at;
    nf_time deadline = nf_min(link->beat_at, expiry_of(link));
    deadline = nf_min(deadline, nf_max(silent_from(link), link->keepalive_at));
    return nf_min(deadline, nf_min(next_join_at(link), next_ping_at(link)));
}
