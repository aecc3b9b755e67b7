#include "tools/sim/channel.h"

#include "session/codec.h"
#include "tools/sim/site.h"

#include <stdlib.h>
#include <string.h>

/* Linux's retransmission timeouts. */
#define FIRST_RETRY (200 * NF_MILLISECOND)
#define FIRST_SYN_RETRY NF_SECOND
#define LAST_RETRY (120 * NF_SECOND)
#define ACCEPT_RETRY (5 * NF_MILLISECOND)

enum segment_kind {
    SYN,
    SYN_ACK, /* It stands for the whole handshake. */
    REFUSED,
    WRONG_KEY,
    DATA,
    FIN,
    RESET,
};

struct segment {
    enum segment_kind kind;
    nf_time arrives_at;
    struct nf_message *message;
    struct segment *next;
};

/* One end of a connection. It stays in memory, so that a use after its close shows. */
struct nf_channel {
    struct nf_sim_host *host;
    struct nf_channel *peer;
    struct nf_channel *next;    /* Among its host's. */
    struct nf_sim_owner *owner; /* NULL before it is adopted, and once it is closed. */
    uint16_t port;              /* The one that was dialled. */
    bool was_adopted;
    bool is_ready; /* Its handshake is complete, so what it sends can leave. */
    bool is_gone;  /* Its host no longer knows the connection. */

    struct segment *first; /* Those on their way to this end. */
    struct segment *last;
    nf_time delayed_until;
    nf_time backoff;
    nf_time due_at; /* Of the event that delivers the first, or NF_NEVER. */
};

/* ---- Segments in flight ---- */

static void deliver_at(struct nf_channel *to, nf_time at)
{
    struct nf_sim_world *world = to->host->world;

    to->due_at = nf_max(nf_max(at, to->delayed_until), world->now);
    nf_events_push(&world->events,
                   (struct nf_event){.at = to->due_at, .kind = NF_EVENT_SEGMENT, .channel = to});
}

static nf_time draw_latency(const struct nf_channel *to)
{
    struct nf_sim_world *world = to->host->world;
    nf_time delay = world->scenario->links.delay;
    uint64_t *random = &world->control_random;
    nf_time jitter = delay << nf_draw_below(random, 5);

    return delay + nf_draw_below(random, jitter + 1) +
           nf_sim_site_delay(world->scenario->site, to->peer->host->number, to->host->number);
}

static void schedule(struct nf_channel *to)
{
    if (to->first && to->due_at == NF_NEVER && (to->first->kind != DATA || to->peer->is_ready))
        deliver_at(to, to->first->arrives_at);
}

/* The segment takes over the message. */
static void transmit(struct nf_channel *to, enum segment_kind kind, struct nf_message *message)
{
    struct nf_sim_world *world = to->host->world;
    struct segment *segment = nf_need(malloc(sizeof *segment));

    *segment = (struct segment){kind, world->now + draw_latency(to), message};
    *(to->first ? &to->last->next : &to->first) = segment;
    to->last = segment;
    schedule(to);
}

static struct segment take_first(struct nf_channel *to)
{
    struct segment segment = *to->first;

    free(to->first);
    to->first = segment.next;
    to->backoff = 0;
    return segment;
}

static void lose_in_flight(struct nf_channel *to)
{
    while (to->first)
        nf_message_free(take_first(to).message);
    to->due_at = NF_NEVER;
}

/* ---- What an owner does ---- */

void nf_sim_channel_adopt(struct nf_channel *channel, struct nf_sim_owner *owner)
{
    channel->owner = owner;
    channel->was_adopted = true;
    owner->open++;
}

static struct nf_sim_owner *disown(struct nf_channel *channel)
{
    struct nf_sim_owner *owner = channel->owner;

    channel->owner = NULL;
    owner->open--;
    return owner;
}

static bool is_owned_by(struct nf_channel_io *io, const struct nf_channel *channel)
{
    struct nf_sim_owner *owner = NF_CONTAINER(io, struct nf_sim_owner, io);

    if (channel->owner != owner)
        NF_SIM_FAIL_AS(owner->host->world, NF_SIM_MISUSE, "host %u uses a channel that is closed",
                       owner->host->number);
    return channel->owner == owner;
}

/* Through a NAT, the answer comes from somebody else, if at all. */
static void send_syn(struct nf_channel *from)
{
    const struct nf_sim_host *to = from->peer->host;
    enum nf_sim_nat nat = to->world->scenario->nat;
    bool is_spared =
        nat == NF_SIM_NAT_SPARES_LEADER && to->world->network.places[to->number].machine == 0;

    if (is_spared || !nf_sim_nat_separates(from->host, to)) {
        transmit(from->peer, SYN, NULL);
        return;
    }
    from->is_gone = true;
    if (nat != NF_SIM_NAT_DROPS)
        transmit(from,
                 nat == NF_SIM_NAT_MISLEADS && from->port != NF_SIM_MASTER_PORT ? WRONG_KEY
                                                                                : REFUSED,
                 NULL);
}

static struct nf_channel *dial(struct nf_channel_io *io, const struct nf_dial *dial,
                               struct nf_error *error)
{
    struct nf_sim_owner *owner = NF_CONTAINER(io, struct nf_sim_owner, io);
    struct nf_sim_world *world = owner->host->world;
    struct nf_sim_host *hosts[] = {owner->host, nf_sim_host_at(world, &dial->address)};

    if (!hosts[1]) {
        nf_error_set(error, NETFOLD_ERR_NETWORK, "there is no route to it");
        return NULL;
    }
    struct nf_channel *ends = NF_NEW(&world->arena, struct nf_channel, 2);
    for (unsigned i = 0; i < 2; i++)
        ends[i] = (struct nf_channel){hosts[i], &ends[!i], .port = dial->address.port,
                                      .due_at = NF_NEVER};
    ends->next = owner->host->channels;
    owner->host->channels = ends;
    NF_PUSH(&world->arena, world->channels, ends);
    nf_sim_channel_adopt(ends, owner);
    send_syn(ends);
    nf_events_push(&world->events, (struct nf_event){.at = world->now + dial->timeout,
                                                     .kind = NF_EVENT_HANDSHAKE_TIMEOUT,
                                                     .channel = ends});
    return ends;
}

/* Returns the receiver's copy, or NULL if the codec has changed the message. */
static struct nf_message *pass_through_codec(struct nf_sim_world *world,
                                             const struct nf_message *message)
{
    struct nf_error error = {NETFOLD_ERR_INVALID, "it has changed"};
    struct nf_blob *blob = NULL;
    char *line = nf_need(nf_message_encode(message, &blob));
    struct nf_message *copy = nf_message_decode(line, strlen(line), blob, &error);

    free(line);
    if (nf_message_equal(copy, message) && copy->sequence == message->sequence)
        return copy;
    NF_SIM_FAIL_AS(world, NF_SIM_MISUSE, "the message '%s' does not survive the codec: %s",
                   nf_message_name(message), error.message);
    nf_message_free(copy);
    return NULL;
}

static void note_message(struct nf_channel *channel, const struct nf_message *message)
{
    struct nf_sim_world *world = channel->host->world;
    const struct nf_scenario *scenario = world->scenario;
    enum nf_message_type type = message->type;

    channel->host->tables_sent += type == NF_MSG_PEERS;
    world->messages += !nf_message_is_periodic(message);
    if (type == NF_MSG_FENCE || type == NF_MSG_HOLD || type == NF_MSG_START)
        world->is_recovering = type != NF_MSG_START;
    if (scenario->observe)
        scenario->observe(scenario->context, channel, message);
}

static void send_message(struct nf_channel_io *io, struct nf_channel *channel,
                         const struct nf_message *message)
{
    struct nf_sim_world *world = channel->host->world;

    if (!is_owned_by(io, channel) || channel->is_gone)
        return;
    note_message(channel, message);
    struct nf_message *copy = world->scenario->uses_codec ? pass_through_codec(world, message)
                                                          : nf_need(nf_message_copy(message));
    if (copy)
        transmit(channel->peer, DATA, copy);
}

/* A connection that is given up in its handshake delivers nothing. */
static void shut_down(struct nf_channel *channel)
{
    if (channel->is_gone)
        return;
    if (!channel->is_ready)
        lose_in_flight(channel->peer);
    transmit(channel->peer, FIN, NULL);
}

static void close_channel(struct nf_channel_io *io, struct nf_channel *channel, bool stalled)
{
    (void)stalled; /* No two channels share a connection here. */
    if (!is_owned_by(io, channel))
        return;
    disown(channel);
    shut_down(channel);
}

void nf_sim_owner_init(struct nf_sim_owner *owner, struct nf_sim_host *host,
                       void (*handle)(struct nf_sim_owner *, const struct nf_channel_event *))
{
    *owner = (struct nf_sim_owner){{dial, send_message, close_channel}, host, handle};
}

void nf_sim_owner_end(const struct nf_sim_owner *owner)
{
    if (owner->open > 0)
        NF_SIM_FAIL_AS(owner->host->world, NF_SIM_MISUSE, "host %u leaks %u channels",
                       owner->host->number, owner->open);
}

/* ---- Arrivals ---- */

static void tell(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    owner->handle(owner, event);
    nf_sim_host_wake_control(owner->host, 0);
}

static void end_channel(struct nf_channel *channel, const char *why, enum segment_kind cause)
{
    struct nf_channel_event event = {NF_CHANNEL_CLOSED, channel, .refused = cause == REFUSED,
                                     .was_reset = cause == RESET,
                                     .was_closed = cause == FIN && channel->is_ready};

    channel->is_gone = true;
    nf_error_set(&event.why, channel->is_ready ? NETFOLD_ERR_PEER : NETFOLD_ERR_NETWORK, "%s", why);
    if (cause == WRONG_KEY)
        event.why.status = NETFOLD_ERR_KEY;
    if (channel->owner)
        tell(disown(channel), &event);
}

static void take_syn(struct nf_channel *to)
{
    struct nf_sim_host *host = to->host;

    to->is_ready = host->is_running && host->kind->listens(host, to->port);
    to->is_gone = !to->is_ready;
    to->next = host->channels;
    host->channels = to;
    transmit(to->peer, to->is_ready ? SYN_ACK : REFUSED, NULL);
}

static void take_syn_ack(struct nf_channel *to)
{
    to->is_ready = true;
    if (to->peer->first) /* What was sent meanwhile leaves now. */
        to->peer->first->arrives_at = to->host->world->now + draw_latency(to->peer);
    schedule(to->peer);
    tell(to->owner, &(struct nf_channel_event){NF_CHANNEL_READY, to});
}

static void take_segment(struct nf_channel *to, struct segment segment)
{
    if (segment.kind == SYN)
        take_syn(to);
    else if (segment.kind == FIN)
        end_channel(to, "the connection ended", segment.kind);
    else if (segment.kind == RESET)
        end_channel(to, "Connection reset by peer", segment.kind);
    else if (segment.kind == REFUSED)
        end_channel(to, "Connection refused", segment.kind);
    else if (segment.kind == WRONG_KEY)
        end_channel(to, "wrong key", segment.kind);
    else if (to->is_gone)
        transmit(to->peer, RESET, NULL);
    else if (to->owner && segment.kind == SYN_ACK)
        take_syn_ack(to);
    else if (to->owner)
        tell(to->owner, &(struct nf_channel_event){NF_CHANNEL_MESSAGE, to, segment.message});
    nf_message_free(segment.message);
}

static void offer_to_host(struct nf_channel *to)
{
    struct nf_sim_host *host = to->host;

    if (host->kind->accept(host, to, to->port, to->first->message)) {
        nf_message_free(take_first(to).message);
        nf_sim_host_wake_control(host, 0);
    } else {
        deliver_at(to, host->world->now + ACCEPT_RETRY);
    }
}

static void deliver(struct nf_channel *to)
{
    struct nf_sim_world *world = to->host->world;
    enum segment_kind kind = to->first->kind;
    nf_time free_at = nf_max(to->host->frozen_until, to->delayed_until);

    to->due_at = NF_NEVER;
    if (!nf_sim_network_connects(&world->network, to->peer->host->number, to->host->number,
                                 NF_SIM_CONTROL, world->now)) {
        to->backoff =
            nf_double_within(to->backoff, kind < DATA ? FIRST_SYN_RETRY : FIRST_RETRY, LAST_RETRY);
        deliver_at(to, world->now + to->backoff);
    } else if (world->now < free_at) {
        deliver_at(to, free_at);
    } else if (kind == DATA && !to->was_adopted && !to->is_gone) {
        offer_to_host(to);
    } else {
        take_segment(to, take_first(to));
    }
    schedule(to);
}

static void time_out(struct nf_event event)
{
    struct nf_channel *channel = event.channel;

    if (channel->is_ready || !channel->owner)
        return;
    if (event.at < channel->host->frozen_until) {
        event.at = channel->host->frozen_until + 1;
        nf_events_push(&channel->host->world->events, event);
        return;
    }
    shut_down(channel);
    end_channel(channel, "it does not answer", FIN);
}

void nf_sim_channel_handle(struct nf_event event)
{
    if (event.kind == NF_EVENT_HANDSHAKE_TIMEOUT)
        time_out(event);
    else if (event.at == event.channel->due_at)
        deliver(event.channel);
}

/* ---- Faults ---- */

struct nf_channel *nf_sim_channel_peer(const struct nf_channel *channel)
{
    return channel->peer;
}

struct nf_sim_host *nf_sim_channel_host(const struct nf_channel *channel)
{
    return channel->host;
}

bool nf_sim_channel_is_open(const struct nf_channel *channel)
{
    return channel->owner && !channel->is_gone;
}

void nf_sim_channel_reset(struct nf_channel *channel, bool both)
{
    lose_in_flight(channel);
    lose_in_flight(channel->peer);
    channel->is_gone = true;
    transmit(channel, RESET, NULL);
    if (both) {
        channel->peer->is_gone = true;
        transmit(channel->peer, RESET, NULL);
    }
}

void nf_sim_channel_inject(struct nf_channel *channel, const struct nf_message *message)
{
    transmit(channel->peer, DATA, nf_need(nf_message_copy(message)));
}

void nf_sim_channel_delay(struct nf_channel *channel, nf_time until)
{
    channel->delayed_until = until;
}

void nf_sim_channels_sever(struct nf_sim_host *host, bool silently)
{
    for (struct nf_channel *each = host->channels; each; each = each->next) {
        if (silently)
            lose_in_flight(each->peer);
        else if (each->owner || !each->was_adopted)
            shut_down(each);
        each->is_gone = true;
    }
    host->channels = NULL;
}

void nf_sim_channels_free(struct nf_sim_world *world)
{
    for (uint32_t i = 0; i < world->channels.count; i++) {
        lose_in_flight(world->channels.at[i]);
        lose_in_flight(world->channels.at[i]->peer);
    }
}
