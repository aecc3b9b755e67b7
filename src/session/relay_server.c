#include "session/relay_server.h"

#include "session/gathering.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PARTIES_MAX (4 * NF_RANKS_MAX) /* Of one tenant. A rank has about three. */
/* One request draws only so many messages, so that no tenant can keep the daemon from the others. A
 * call goes to a rank's newest registrations, and a caller that is passed over asks again. */
#define REGISTRATIONS_TOLD_MAX 4
#define CALLERS_ANNOUNCED_MAX 128
#define REVIEW_INTERVAL (250 * NF_MILLISECOND)
/* A rank whose connection a proxy has closed gets this long to register again. */
#define END_CONFIRMED NF_SECOND
/* The survivors of a failed job may take long to shrink it. So long are a rank's end and a tenant's
 * right to the relay remembered. */
#define SHRINK_TIME (300 * NF_SECOND)

enum role {
    LISTENER,
    ENDED,  /* A listener whose communicator is gone. It has no channel. */
    CALLER, /* It waits for the listener to bind. */
    CALLING_END,
    BOUND_END,
};

struct nf_relay_party {
    LIST_ENTRY(nf_relay_party) link;
    LIST_ENTRY(nf_relay_party) bucket_link;
    enum role role;
    struct nf_channel *channel;
    struct nf_relay_party *other; /* The circuit's other end, or NULL. */
    char tenant[NF_TENANT_TEXT_SIZE];
    struct nf_relay_address address;
    uint64_t job;  /* In a listener and a bound end. */
    nf_time since; /* When the daemon last knew that job, or when the listener ended. */
};

/* The analyzer does not see that LIST_REMOVE() changes the head of a list.
 * NOLINTBEGIN(clang-analyzer-unix.Malloc) */

/* ---- Parties ---- */

static size_t bucket_of(const struct nf_channel *channel)
{
    return nf_mix((uintptr_t)channel) % NF_RELAY_BUCKETS;
}

static struct nf_relay_party *party_of(const struct nf_relay_server *server,
                                       const struct nf_channel *channel)
{
    struct nf_relay_party *party = LIST_FIRST(&server->by_channel[bucket_of(channel)]);

    while (party->channel != channel)
        party = LIST_NEXT(party, bucket_link);
    return party;
}

/* The first party from `each` on that has this role, at the address of `like`. */
static struct nf_relay_party *find_from(struct nf_relay_party *each, enum role role,
                                        const struct nf_relay_party *like)
{
    while (each && (each->role != role ||
                    memcmp(&each->address, &like->address, sizeof like->address) != 0 ||
                    strcmp(each->tenant, like->tenant) != 0))
        each = LIST_NEXT(each, link);
    return each;
}

static struct nf_relay_party *find(const struct nf_relay_server *server, enum role role,
                                   const struct nf_relay_party *like)
{
    return find_from(LIST_FIRST(&server->parties), role, like);
}

static struct nf_relay_party *find_next(const struct nf_relay_party *party)
{
    return find_from(LIST_NEXT(party, link), party->role, party);
}

static void tell(struct nf_relay_server *server, const struct nf_relay_party *party,
                 const struct nf_message *message)
{
    server->io->send(server->io, party->channel, message);
}

static void free_party(struct nf_relay_server *server, struct nf_relay_party *party)
{
    if (party->role != ENDED)
        LIST_REMOVE(party, bucket_link);
    LIST_REMOVE(party, link);
    nf_io_close(server->io, &party->channel, false);
    free(party);
}

/* A circuit ends as a whole. */
static void remove_party(struct nf_relay_server *server, struct nf_relay_party *party)
{
    if (party->other)
        free_party(server, party->other);
    free_party(server, party);
}

static void refuse(struct nf_relay_server *server, struct nf_relay_party *party,
                   const struct nf_error *why)
{
    tell(server, party, NF_MESSAGE(REFUSAL, .refusal = {*why}));
    remove_party(server, party);
}

/* The tenant's oldest memory of an end makes way for a new party. */
static bool make_room(struct nf_relay_server *server, const char *tenant)
{
    struct nf_relay_party *oldest_end = NULL;
    uint32_t count = 0;

    for (struct nf_relay_party *each = LIST_FIRST(&server->parties); each;
         each = LIST_NEXT(each, link)) {
        if (strcmp(each->tenant, tenant) != 0)
            continue;
        count++;
        oldest_end = each->role == ENDED ? each : oldest_end;
    }
    if (count >= PARTIES_MAX && oldest_end)
        remove_party(server, oldest_end);
    return count < PARTIES_MAX || oldest_end;
}

/* It starts as a caller. */
static struct nf_relay_party *add_party(struct nf_relay_server *server,
                                        const struct nf_registrant *registrant,
                                        const struct nf_relay_address *address, nf_time now)
{
    struct nf_relay_party *party =
        make_room(server, registrant->tenant) ? malloc(sizeof *party) : NULL;

    if (!party)
        return NULL;
    *party = (struct nf_relay_party){
        .role = CALLER, .channel = registrant->channel, .address = *address, .since = now};
    snprintf(party->tenant, sizeof party->tenant, "%s", registrant->tenant);
    LIST_INSERT_HEAD(&server->parties, party, link);
    LIST_INSERT_HEAD(&server->by_channel[bucket_of(party->channel)], party, bucket_link);
    return party;
}

/* ---- A channel's first message ---- */

static bool is_entitled(struct nf_relay_server *server, const struct nf_relay_party *party,
                        struct nf_error *error)
{
    return !party->tenant[0] || server->knows_job(server, party->channel, party->job, error);
}

/* An earlier registration of the rank stays. It may be stale, or have come by another route. */
static void take_listen(struct nf_relay_server *server, struct nf_relay_party *listener,
                        const struct nf_listen *request)
{
    struct nf_relay_party *ended = find(server, ENDED, listener);
    struct nf_error why;

    listener->role = LISTENER;
    listener->job = request->job;
    if (!is_entitled(server, listener, &why)) {
        refuse(server, listener, &why);
        return;
    }
    if (ended)
        remove_party(server, ended);
    tell(server, listener, NF_MESSAGE(HEARTBEAT));
    const struct nf_relay_party *caller = find(server, CALLER, listener);
    for (uint32_t i = 0; caller && i < CALLERS_ANNOUNCED_MAX; i++, caller = find_next(caller))
        tell(server, listener, NF_MESSAGE(INCOMING));
}

/* A caller waits for a rank that has yet to register, and learns of one that has ended. */
static void take_connect(struct nf_relay_server *server, struct nf_relay_party *caller, nf_time now)
{
    const struct nf_relay_party *ended = find(server, ENDED, caller);
    const struct nf_relay_party *listener = find(server, LISTENER, caller);

    for (uint32_t i = 0; listener && i < REGISTRATIONS_TOLD_MAX;
         i++, listener = find_next(listener))
        tell(server, listener, NF_MESSAGE(INCOMING));
    if (ended && now >= ended->since + END_CONFIRMED) {
        tell(server, caller, NF_MESSAGE(ABSENT));
        remove_party(server, caller);
    }
}

/* A rank's callers are all alike to it, so the one that has waited longest gets the channel. */
static void take_bind(struct nf_relay_server *server, struct nf_relay_party *end)
{
    const struct nf_relay_party *listener = find(server, LISTENER, end);

    end->role = BOUND_END;
    for (struct nf_relay_party *each = listener ? find(server, CALLER, end) : NULL; each;
         each = find_next(each))
        end->other = each;
    if (!end->other) {
        remove_party(server, end);
        return;
    }
    end->job = listener->job;
    end->since = listener->since;
    end->other->role = CALLING_END;
    end->other->other = end;
    tell(server, end->other, NF_MESSAGE(CONNECTED));
}

bool nf_relay_server_takes(const struct nf_message *message)
{
    return message->type == NF_MSG_LISTEN || message->type == NF_MSG_CONNECT ||
           message->type == NF_MSG_BIND;
}

void nf_relay_server_accept(struct nf_relay_server *server, const struct nf_registrant *registrant,
                            const struct nf_message *message, nf_time now)
{
    static const struct nf_error full = {NETFOLD_ERR_SYSTEM,
                                         "it has no room to relay another channel"};
    const struct nf_relay_address *address = message->type == NF_MSG_LISTEN
                                                 ? &message->listen.address
                                             : message->type == NF_MSG_BIND ? &message->bind
                                                                            : &message->connect;
    struct nf_relay_party *party = add_party(server, registrant, address, now);

    if (!party)
        nf_io_refuse(server->io, registrant->channel, &full);
    else if (message->type == NF_MSG_LISTEN)
        take_listen(server, party, &message->listen);
    else if (message->type == NF_MSG_BIND)
        take_bind(server, party);
    else
        take_connect(server, party, now);
}

/* ---- Later events ---- */

static void end_listener(struct nf_relay_server *server, struct nf_relay_party *listener,
                         nf_time now)
{
    if (find_next(find(server, LISTENER, listener))) { /* It has another registration. */
        remove_party(server, listener);
        return;
    }
    LIST_REMOVE(listener, bucket_link);
    nf_io_close(server->io, &listener->channel, false);
    listener->role = ENDED;
    listener->since = now;
}

/* A rank that goes on says "withdraw" before it closes a registration. So one that is closed
 * without that shows the end of a communicator or a process. A reset or a silence shows nothing. */
static void take_end(struct nf_relay_server *server, struct nf_relay_party *party,
                     const struct nf_channel_event *event, nf_time now)
{
    party->channel = NULL;
    if (party->role == LISTENER && event->was_closed)
        end_listener(server, party, now);
    else
        remove_party(server, party);
}

void nf_relay_server_handle(struct nf_relay_server *server, const struct nf_channel_event *event,
                            nf_time now)
{
    struct nf_relay_party *party = party_of(server, event->channel);
    const struct nf_message *message = event->message;

    if (event->kind == NF_CHANNEL_CLOSED) {
        take_end(server, party, event, now);
    } else if (party->other) {
        tell(server, party->other, message);
    } else if (party->role == LISTENER && message->type == NF_MSG_HEARTBEAT) {
        tell(server, party, message);
    } else if (party->role == LISTENER && message->type == NF_MSG_WITHDRAW) {
        remove_party(server, party);
    } else {
        struct nf_error why = nf_message_unexpected(message);

        refuse(server, party, &why);
    }
}

/* ---- Time ---- */

static bool has_expired(struct nf_relay_server *server, struct nf_relay_party *party, nf_time now)
{
    struct nf_error why = {NETFOLD_OK};

    if (party->role == CALLER || party->role == CALLING_END)
        return false;
    if (party->role != ENDED && is_entitled(server, party, &why))
        party->since = now;
    return why.status == NETFOLD_ERR_KEY || now >= party->since + SHRINK_TIME;
}

/* Tells those who have waited for a listener since just before its end was certain. */
static void turn_callers_away(struct nf_relay_server *server, const struct nf_relay_party *ended)
{
    for (struct nf_relay_party *caller; (caller = find(server, CALLER, ended));) {
        tell(server, caller, NF_MESSAGE(ABSENT));
        remove_party(server, caller);
    }
}

/* A circuit's bound end is newer than its calling end, so removing it spares the party before. */
nf_time nf_relay_server_step(struct nf_relay_server *server, nf_time now)
{
    struct nf_relay_party *kept = NULL;
    nf_time last_review = server->review_at - nf_min(server->review_at, REVIEW_INTERVAL);

    if (now < server->review_at)
        return LIST_EMPTY(&server->parties) ? NF_NEVER : server->review_at;
    for (struct nf_relay_party *party;
         (party = kept ? LIST_NEXT(kept, link) : LIST_FIRST(&server->parties));) {
        nf_time certain_at = party->since + END_CONFIRMED;

        if (has_expired(server, party, now)) {
            remove_party(server, party);
            continue;
        }
        kept = party;
        if (party->role == ENDED && certain_at > last_review && certain_at <= now)
            turn_callers_away(server, party);
    }
    server->review_at = now + REVIEW_INTERVAL;
    return LIST_EMPTY(&server->parties) ? NF_NEVER : server->review_at;
}

void nf_relay_server_clear(struct nf_relay_server *server)
{
    while (!LIST_EMPTY(&server->parties))
        remove_party(server, LIST_FIRST(&server->parties));
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */
