#include "session/shrink.h"

#include "session/relays.h"

#include <stdlib.h>
#include <string.h>

#define PINGS_MAX 64 /* That are under way at once. */
#define PASS_INTERVAL (250 * NF_MILLISECOND)

enum phase {
    WAITING,    /* Survivors may come before this rank has begun. */
    SEEKING,    /* It asks the lower ranks in turn. */
    SCOUTING,   /* One of those was silent, so it pings the rest side by side. */
    COUNTING,   /* As the coordinator, it pings the higher ranks that have not come. */
    POLLING,    /* It pings the ranks that are left out, to learn which have ended. */
    EXCHANGING, /* The survivors have agreed. */
    FINISHED,
};

struct survivor {
    struct nf_channel *channel; /* On which it has come to this rank, or NULL. */
    bool is_member;
    bool was_silent; /* It has left a ping unanswered for long. */
    bool has_ended;
    bool has_info;
};

struct ping {
    struct nf_channel *channel;
    uint32_t rank;
    nf_time deadline;
};

struct nf_shrink {
    enum phase phase;
    struct nf_shrink_outcome outcome;
    nf_time deadline;
    bool has_rival; /* A rank has said that it has gone on in a shrunk job. */
    uint32_t coordinator;
    struct nf_channel *channel; /* To the coordinator. */

    /* A pass of pings. */
    struct ping pings[PINGS_MAX];
    uint32_t next;    /* The rank to ping next in this pass. */
    uint32_t awaited; /* The first that has answered in this pass, and has not come. */
    nf_time pass_at;
    struct nf_peer_info *infos; /* By the old ranks. */
    struct survivor ranks[];
};

static const struct nf_failure *failure_of(const struct nf_session *session)
{
    return &session->tree.last_word.failure;
}

static struct nf_shrink *shrink_of(struct nf_session *session)
{
    if (!session->shrink)
        session->shrink =
            calloc(1, sizeof *session->shrink + session->config.size * sizeof(struct survivor));
    return session->shrink;
}

/* A connection of its own shows at once whether the rank's process is still there. */
static struct nf_channel *dial(struct nf_session *session, uint32_t rank, enum nf_message_type type,
                               struct nf_error *error)
{
    const struct nf_peer_info *peer = &session->peers->of[rank];
    struct nf_channel_io *io = &session->peer_dialer.io;
    struct nf_dial dial = {nf_session_address(session, peer, peer->control_port), peer->secret,
                           nf_session_timeout(session), .exclusive = true, peer};
    struct nf_channel *channel = io->dial(io, &dial, error);
    struct nf_message message = {type};

    if (type == NF_MSG_SURVIVE) {
        message.survive = (struct nf_join){nf_peer_id(peer), session->config.rank};
    } else {
        message.ping = (struct nf_ping){nf_peer_id(peer), session->config.rank};
        memcpy(message.ping.info, &session->tree.context.own, sizeof message.ping.info);
    }
    if (channel)
        io->send(io, channel, &message);
    return channel;
}

static void send_on(struct nf_session *session, struct nf_channel *channel,
                    const struct nf_message *message)
{
    session->peer_dialer.io.send(&session->peer_dialer.io, channel, message);
}

static void tell_members(struct nf_session *session, const struct nf_message *message)
{
    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        const struct survivor *survivor = &session->shrink->ranks[rank];

        if (survivor->is_member && survivor->channel)
            send_on(session, survivor->channel, message);
    }
}

/* The outcome has the error already. */
static void fail(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;

    shrink->phase = FINISHED;
    shrink->outcome.state = NF_SHRINK_FAILED;
    if (shrink->coordinator == session->config.rank)
        tell_members(session, NF_MESSAGE(REFUSAL, .refusal = {shrink->outcome.error}));
}

#define FAIL(session, ...) \
    (nf_error_set(&(session)->shrink->outcome.error, __VA_ARGS__), fail(session))

static void agree(struct nf_session *session, const uint8_t *members)
{
    struct nf_shrink *shrink = session->shrink;

    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        shrink->outcome.size += nf_bits_get(members, rank);
        shrink->outcome.rank += nf_bits_get(members, rank) && rank < session->config.rank;
    }
    shrink->phase = EXCHANGING;
    shrink->outcome.state = NF_SHRINK_AGREED;
    shrink->deadline = nf_session_now(session) + session->config.join_timeout;
}

/* ---- The coordinator ---- */

static void begin_pass(struct nf_shrink *shrink, enum phase phase, uint32_t first)
{
    shrink->phase = phase;
    shrink->next = first;
    shrink->awaited = NF_NO_RANK;
    shrink->pass_at = NF_NEVER;
}

static void become_coordinator(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;
    uint32_t own = session->config.rank;

    shrink->infos = calloc(session->config.size, sizeof *shrink->infos);
    for (uint32_t rank = own; rank < session->config.size; rank++)
        shrink->ranks[rank].is_member = rank != failure_of(session)->dead;
    shrink->deadline = nf_session_now(session) + session->config.join_timeout;
    begin_pass(shrink, COUNTING, own + 1);
    if (!shrink->infos)
        FAIL(session, NETFOLD_ERR_SYSTEM, "out of memory");
}

static void end_ping(struct nf_session *session, struct ping *ping, bool is_there, bool has_ended)
{
    struct nf_shrink *shrink = session->shrink;
    struct survivor *survivor = &shrink->ranks[ping->rank];

    nf_io_close(&session->peer_dialer.io, &ping->channel, false);
    survivor->was_silent |=
        !is_there && nf_session_now(session) + nf_session_timeout(session) / 2 >= ping->deadline;
    if (shrink->phase == POLLING)
        survivor->has_ended = has_ended;
    else if ((shrink->phase == COUNTING || shrink->phase == SCOUTING) && is_there)
        shrink->awaited = (uint32_t)nf_min(shrink->awaited, ping->rank);
    else if (shrink->phase == COUNTING)
        survivor->is_member = survivor->channel != NULL;
}

static bool is_to_be_pinged(const struct nf_session *session, uint32_t rank)
{
    const struct nf_shrink *shrink = session->shrink;
    const struct survivor *survivor = &shrink->ranks[rank];

    if (shrink->phase == SCOUTING)
        return rank < nf_min(shrink->awaited, session->config.rank) &&
               rank != failure_of(session)->dead;
    return shrink->phase == POLLING ? !survivor->is_member
                                    : survivor->is_member && !survivor->channel;
}

/* A rank that this one cannot dial for want of descriptors must not count as gone. */
static void send_ping(struct nf_session *session, struct ping *ping, uint32_t rank)
{
    struct nf_error error;

    *ping = (struct ping){dial(session, rank, NF_MSG_PING, &error), rank,
                          nf_session_now(session) + nf_session_timeout(session)};
    if (!ping->channel && error.status == NETFOLD_ERR_SYSTEM)
        FAIL(session, error.status, "rank %u cannot reach rank %u: %s", session->config.rank, rank,
             error.message);
    else if (!ping->channel)
        end_ping(session, ping, false, false);
}

/* Returns whether the pass is complete. */
static bool run_pass(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;
    bool is_complete = true;

    for (struct ping *ping = shrink->pings; ping < shrink->pings + PINGS_MAX; ping++) {
        if (ping->channel && nf_session_now(session) >= ping->deadline)
            end_ping(session, ping, false, false);
        for (; !ping->channel && shrink->next < session->config.size; shrink->next++) {
            if (shrink->phase != FINISHED && is_to_be_pinged(session, shrink->next))
                send_ping(session, ping, shrink->next);
        }
        if (ping->channel)
            nf_session_wake_by(session, ping->deadline);
        is_complete &= !ping->channel;
    }
    return is_complete && shrink->phase != FINISHED;
}

static bool was_silent(const struct nf_session *session, uint32_t rank)
{
    const struct nf_tree *tree = &session->tree;

    for (uint32_t i = 0; i < tree->link_count; i++) {
        if (tree->links[i].rank == rank && tree->links[i].died_silent)
            return true;
    }
    return session->shrink->ranks[rank].was_silent ||
           (failure_of(session)->by_silence && failure_of(session)->dead == rank);
}

/* A rank that was silent and has ended since may have been beyond a split that has healed. Its side
 * may have gone on and finished meanwhile, so then the others' ends prove nothing. */
static bool trusts_ends(const struct nf_session *session)
{
    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (session->shrink->ranks[rank].has_ended && was_silent(session, rank))
            return false;
    }
    return !session->shrink->has_rival;
}

/* A tie goes to the side with the lowest rank that has not ended. */
static bool has_majority(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;
    bool ends_count = trusts_ends(session);
    uint32_t members = 0;
    uint32_t absent = 0;
    uint32_t first_absent = NF_NO_RANK;

    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (shrink->ranks[rank].is_member)
            members++;
        else if (!(ends_count && shrink->ranks[rank].has_ended) && absent++ == 0)
            first_absent = rank;
    }
    return members > absent || (members == absent && session->config.rank < first_absent) ||
           nf_fail(&shrink->outcome.error, NETFOLD_ERR_PEER,
                   "these survivors have no majority: they are %u of the %u ranks that are not "
                   "known to have ended, and those with rank %u may go on without them",
                   members, members + absent, first_absent);
}

static void announce_members(struct nf_session *session)
{
    struct nf_blob *members = nf_blob_create(NULL, nf_bits_size(session->config.size));

    if (!members) {
        FAIL(session, NETFOLD_ERR_SYSTEM, "out of memory");
        return;
    }
    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (session->shrink->ranks[rank].is_member)
            nf_bits_set(members->data, rank);
    }
    tell_members(session, NF_MESSAGE(SURVIVORS, .survivors = {members}));
    agree(session, members->data);
    nf_blob_release(members);
}

/* The ranks that are left out are pinged only if that can matter, since a silent one costs a
 * timeout. */
static void count_survivors(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;

    while (shrink->phase == COUNTING && run_pass(session)) {
        shrink->pass_at = nf_min(shrink->pass_at, nf_session_now(session) + PASS_INTERVAL);
        if (shrink->awaited == NF_NO_RANK && has_majority(session))
            announce_members(session);
        else if (shrink->awaited == NF_NO_RANK)
            begin_pass(shrink, POLLING, 0);
        else if (shrink->ranks[shrink->awaited].channel)
            begin_pass(shrink, COUNTING, session->config.rank + 1);
        else if (nf_session_is_past(session, shrink->deadline))
            FAIL(session, NETFOLD_ERR_PEER,
                 "rank %u is alive, but did not shrink the job within %.0f s", shrink->awaited,
                 nf_seconds(session->config.join_timeout));
        else if (nf_session_is_past(session, shrink->pass_at))
            begin_pass(shrink, COUNTING, shrink->awaited);
        else
            break;
    }
}

static void pass_infos_on(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;
    uint32_t place = 0;

    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        const struct survivor *survivor = &shrink->ranks[rank];

        if (!survivor->is_member || survivor->has_info)
            continue;
        if (rank != session->config.rank && !survivor->channel)
            FAIL(session, NETFOLD_ERR_PEER, "rank %u: the connection ended", rank);
        else if (nf_session_is_past(session, shrink->deadline))
            FAIL(session, NETFOLD_ERR_NETWORK, "rank %u: it does not answer", rank);
        return;
    }
    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (shrink->ranks[rank].is_member)
            shrink->infos[place++] = shrink->infos[rank];
    }
    shrink->outcome.table = nf_blob_create(shrink->infos, place * sizeof *shrink->infos);
    if (!shrink->outcome.table) {
        FAIL(session, NETFOLD_ERR_SYSTEM, "out of memory");
        return;
    }
    tell_members(session, NF_MESSAGE(PEERS, .peers = {shrink->outcome.table}));
    shrink->phase = FINISHED;
    shrink->outcome.state = NF_SHRINK_DONE;
}

static void take_info(struct nf_shrink *shrink, uint32_t rank, const void *info)
{
    memcpy(&shrink->infos[rank], info, sizeof *shrink->infos);
    shrink->ranks[rank].has_info = true;
}

static void hear_survivor(struct nf_session *session, uint32_t rank,
                          const struct nf_channel_event *event)
{
    struct nf_shrink *shrink = session->shrink;

    if (event->kind == NF_CHANNEL_MESSAGE && event->message->type == NF_MSG_INFO &&
        shrink->phase == EXCHANGING && shrink->infos) {
        take_info(shrink, rank, event->message->info.info);
        return;
    }
    if (event->kind == NF_CHANNEL_MESSAGE) {
        struct nf_error why = nf_message_unexpected(event->message);

        nf_io_refuse(&session->peer_dialer.io, event->channel, &why);
    }
    shrink->ranks[rank].channel = NULL;
}

static void hear_ping(struct nf_session *session, struct ping *ping,
                      const struct nf_channel_event *event)
{
    const struct nf_message *message = event->message;

    if (event->kind == NF_CHANNEL_CLOSED) {
        ping->channel = NULL;
        end_ping(session, ping, false, event->refused);
    } else if (event->kind == NF_CHANNEL_MESSAGE) {
        session->shrink->has_rival |= message->type == NF_MSG_ABSENT && message->absent.shrunk;
        end_ping(session, ping, message->type == NF_MSG_HEARTBEAT,
                 message->type == NF_MSG_ABSENT && !message->absent.shrunk);
    }
}

/* ---- Every survivor ---- */

/* Asks the next lower rank, from `first` on. With none left, this rank is the coordinator. */
static void seek(struct nf_session *session, uint32_t first)
{
    struct nf_shrink *shrink = session->shrink;
    struct nf_error error = {NETFOLD_OK};

    shrink->phase = SEEKING;
    /* The coordinator's own timeout runs out first, and it says more. */
    shrink->deadline =
        nf_session_now(session) + session->config.join_timeout + nf_session_timeout(session);
    for (shrink->coordinator = first; shrink->coordinator < session->config.rank;
         shrink->coordinator++) {
        if (shrink->coordinator != failure_of(session)->dead)
            shrink->channel = dial(session, shrink->coordinator, NF_MSG_SURVIVE, &error);
        if (!shrink->channel && error.status == NETFOLD_ERR_SYSTEM)
            FAIL(session, error.status, "rank %u: %s", shrink->coordinator, error.message);
        if (shrink->channel || shrink->phase == FINISHED)
            return;
    }
    /* The others may have gone on meanwhile, and it must not start a second job beside theirs. */
    if (session->failed_on_waking)
        FAIL(session, NETFOLD_ERR_PEER,
             "rank %u was frozen while the job failed, and the others may have gone on without it",
             session->config.rank);
    else
        become_coordinator(session);
}

static bool lists_this_rank(const struct nf_session *session, const struct nf_blob *members)
{
    return members && members->size == nf_bits_size(session->config.size) &&
           nf_bits_get(members->data, session->config.rank);
}

static void hear_coordinator(struct nf_session *session, const struct nf_channel_event *event)
{
    struct nf_shrink *shrink = session->shrink;
    const struct nf_message *message = event->message;
    bool is_closed = event->kind == NF_CHANNEL_CLOSED;

    shrink->channel = is_closed ? NULL : shrink->channel;
    if (event->kind == NF_CHANNEL_READY || shrink->phase == FINISHED)
        return;
    if (shrink->phase == SEEKING && is_closed && event->why.status == NETFOLD_ERR_NETWORK &&
        !event->refused) {
        shrink->ranks[shrink->coordinator].was_silent = true;
        begin_pass(shrink, SCOUTING, shrink->coordinator + 1);
    } else if (shrink->phase == SEEKING && (is_closed || message->type == NF_MSG_ABSENT)) {
        nf_io_close(&session->peer_dialer.io, &shrink->channel, false);
        seek(session, shrink->coordinator + 1);
    } else if (shrink->phase == SEEKING && message->type == NF_MSG_SURVIVORS &&
               lists_this_rank(session, message->survivors.members)) {
        agree(session, message->survivors.members->data);
    } else if (!is_closed && shrink->phase == EXCHANGING && message->type == NF_MSG_PEERS &&
               nf_blob_size(message->peers.table) ==
                   (size_t)shrink->outcome.size * NF_PEER_INFO_SIZE) {
        shrink->outcome.table = nf_blob_retain(message->peers.table);
        shrink->outcome.state = NF_SHRINK_DONE;
        shrink->phase = FINISHED;
    } else {
        struct nf_error why = is_closed                         ? event->why
                              : message->type == NF_MSG_REFUSAL ? message->refusal.error
                                                                : nf_message_unexpected(message);

        FAIL(session, why.status, "rank %u: %s", shrink->coordinator, why.message);
    }
}

void nf_shrink_accept(struct nf_session *session, struct nf_channel *channel,
                      const struct nf_message *message)
{
    struct nf_error why = nf_message_unexpected(message);
    uint32_t rank = message->survive.rank;

    if (rank <= session->config.rank || rank >= session->config.size ||
        (!shrink_of(session) && !nf_fail_memory(&why))) {
        nf_io_refuse(&session->peer_dialer.io, channel, &why);
        return;
    }
    nf_io_close(&session->peer_dialer.io, &session->shrink->ranks[rank].channel, false);
    session->shrink->ranks[rank].channel = channel;
}

void nf_shrink_handle(struct nf_session *session, const struct nf_channel_event *event)
{
    struct nf_shrink *shrink = session->shrink;

    if (!shrink)
        return;
    if (event->channel == shrink->channel) {
        hear_coordinator(session, event);
        return;
    }
    for (struct ping *ping = shrink->pings; ping < shrink->pings + PINGS_MAX; ping++) {
        if (ping->channel == event->channel) {
            hear_ping(session, ping, event);
            return;
        }
    }
    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (shrink->ranks[rank].channel == event->channel) {
            hear_survivor(session, rank, event);
            return;
        }
    }
}

const struct nf_shrink_outcome *nf_shrink_begin(struct nf_session *session)
{
    const struct nf_failure *failure = failure_of(session);
    struct nf_shrink *shrink = shrink_of(session);

    if (!shrink)
        return NULL;
    if (failure->dead == session->config.rank)
        FAIL(session, NETFOLD_ERR_PEER, "the other ranks go on without this one: %s",
             failure->error.message);
    else
        seek(session, 0);
    return &shrink->outcome;
}

void nf_shrink_exchange(struct nf_session *session, const struct nf_peer_info *info)
{
    struct nf_shrink *shrink = session->shrink;
    struct nf_message message = {NF_MSG_INFO};

    if (shrink->phase != EXCHANGING)
        return;
    shrink->outcome.state = NF_SHRINK_WORKING;
    memcpy(message.info.info, info, sizeof *info);
    if (shrink->channel)
        send_on(session, shrink->channel, &message);
    else
        take_info(shrink, session->config.rank, info);
}

void nf_shrink_step(struct nf_session *session)
{
    struct nf_shrink *shrink = session->shrink;

    if (!shrink || shrink->phase == WAITING || shrink->phase == FINISHED)
        return;
    if (shrink->phase == SCOUTING && run_pass(session))
        seek(session, (uint32_t)nf_min(shrink->awaited, session->config.rank));
    if (shrink->channel) {
        if (nf_session_is_past(session, shrink->deadline))
            FAIL(session, NETFOLD_ERR_NETWORK, "rank %u: it does not answer", shrink->coordinator);
        return;
    }
    count_survivors(session);
    if (shrink->phase == POLLING && run_pass(session))
        (has_majority(session) ? announce_members : fail)(session);
    if (shrink->phase == EXCHANGING)
        pass_infos_on(session);
}

/* A rank that has gone on must not seem ended to those that are left out. */
void nf_shrink_end(struct nf_session *session)
{
    struct nf_channel_io *io = &session->peer_dialer.io;
    struct nf_shrink *shrink = session->shrink;

    if (!shrink)
        return;
    nf_io_close(io, &shrink->channel, false);
    for (struct ping *ping = shrink->pings; ping < shrink->pings + PINGS_MAX; ping++)
        nf_io_close(io, &ping->channel, false);
    for (uint32_t rank = 0; rank < session->config.size; rank++)
        nf_io_close(io, &shrink->ranks[rank].channel, false);
    if (shrink->outcome.state == NF_SHRINK_DONE)
        nf_relays_close(session, true);
    nf_blob_release(shrink->outcome.table);
    free(shrink->infos);
    free(shrink);
    session->shrink = NULL;
}
