#include "channel/meeting.h"

#include "base/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MISSING_LISTED 8
#define PATIENCE_MAX (3600 * NF_SECOND)
#define SEATS_MAX (UINT64_C(4) * NF_RANKS_MAX) /* in one tenant's jobs that are gathering */
/* How long a duplicate's error waits for the processes that have yet to come. */
#define FAILURE_KEPT (5 * NF_SECOND)
/* A refused peer may have tried this long before the room's first rank came. */
#define REFUSAL_KEPT (10 * NF_SECOND)
/* How long a job whose ranks are all here, but under different ids, may still turn out to be two.
 */
#define DISAGREEMENT_KEPT (5 * NF_SECOND)

/* Jobs are told apart by tenant, name and size. A room is gone as soon as its ranks have their
 * cards, so the name is free for the next job while this one runs. */
struct nf_room {
    struct nf_handler handler;
    struct nf_meeting *meeting;
    struct nf_room *next;
    struct nf_tenant_name tenant;
    struct nf_job_name name;
    uint32_t size;
    uint32_t arrived;
    nf_time opened_at;
    nf_time deadline;
    nf_time check_at;        /* When to act on a full room, or look for the missing ranks. */
    struct nf_error hint;    /* Where the missing ranks may be, once that has been seen. */
    struct nf_error failure; /* once set, what each further rank is told */
    nf_time failed_at;
    nf_time hold; /* The longest that any of its ranks asked for. */
    uint8_t *cards;
    struct nf_arrival *workers; /* For each seat. */
    struct nf_channel *seats[];
};

static void remove_room(struct nf_room *room, json_t *message)
{
    struct nf_room **link = &room->meeting->rooms;

    nf_channels_dismiss(room->seats, room->size, message);
    while (*link != room)
        link = &(*link)->next;
    *link = room->next;
    free(room->workers);
    free(room->cards);
    free(room);
}

static uint32_t rank_of(const struct nf_room *room, const struct nf_channel *channel)
{
    uint32_t rank = 0;

    while (room->seats[rank] != channel)
        rank++;
    return rank;
}

/* Frees a seat of an earlier attempt, for the worker's replacement. */
static void vacate(struct nf_room *room, uint32_t rank)
{
    room->seats[rank] = NULL;
    room->arrived--;
    room->check_at = NF_NEVER;
}

static void seat_spoke(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_room *room = NF_CONTAINER(handler, struct nf_room, handler);
    struct nf_error error;

    if (!nf_message_is(message, "withdraw"))
        return;
    vacate(room, rank_of(room, channel));
    room->deadline += nf_now() - room->opened_at; /* The new attempt's wait starts now. */
    room->opened_at = nf_now();
    nf_error_set(&error, NETFOLD_ERR_PEER, "this rank has withdrawn");
    nf_channel_refuse(channel, &error);
    if (room->arrived == 0)
        remove_room(room, NULL);
}

static void seat_lost(struct nf_handler *handler, struct nf_channel *channel,
                      const struct nf_error *why)
{
    struct nf_room *room = NF_CONTAINER(handler, struct nf_room, handler);
    struct nf_error error;
    uint32_t rank = rank_of(room, channel);

    room->seats[rank] = NULL;
    nf_error_set(&error, NETFOLD_ERR_PEER, "rank %u died while the job was gathering: %s", rank,
                 why->message);
    remove_room(room, nf_message_from_error(&error));
}

static bool is_room_of(const struct nf_room *room, const struct nf_meeting_request *request)
{
    const char *host = request->name.host;

    return room->size == request->size && strcmp(room->name.ids, request->name.ids) == 0 &&
           (!host[0] || !room->name.host[0] || strcmp(room->name.host, host) == 0);
}

static struct nf_room *open_room(struct nf_meeting *meeting, struct nf_tenant_name tenant,
                                 const struct nf_meeting_request *request)
{
    uint32_t size = request->size;
    struct nf_room *room = calloc(1, sizeof *room + size * sizeof(struct nf_channel *));
    uint8_t *cards = calloc(size, NF_CARD_SIZE);
    struct nf_arrival *workers = calloc(size, sizeof *workers);

    if (!room || !cards || !workers) {
        free(room);
        free(cards);
        free(workers);
        return NULL;
    }
    room->handler = (struct nf_handler){seat_spoke, seat_lost};
    room->meeting = meeting;
    room->next = meeting->rooms;
    room->tenant = tenant;
    room->name = request->name;
    room->size = size;
    room->opened_at = nf_now();
    room->deadline = room->check_at = NF_NEVER;
    room->cards = cards;
    room->workers = workers;
    meeting->rooms = room;
    return room;
}

static struct nf_room *room_for(struct nf_meeting *meeting, struct nf_tenant_name tenant,
                                const struct nf_meeting_request *request)
{
    uint64_t seats = request->size; /* of the tenant */

    for (struct nf_room *room = meeting->rooms; room; room = room->next) {
        if (strcmp(room->tenant.text, tenant.text) != 0)
            continue;
        if (is_room_of(room, request))
            return room;
        seats += room->size;
    }
    return seats > SEATS_MAX ? NULL : open_room(meeting, tenant, request);
}

static void fail(struct nf_room *room)
{
    nf_channels_dismiss(room->seats, room->size, nf_message_from_error(&room->failure));
    room->failed_at = nf_now();
    room->deadline = room->failed_at + FAILURE_KEPT;
    room->check_at = NF_NEVER;
}

static void fail_on_duplicate(struct nf_room *room, uint32_t rank, const struct nf_channel *second)
{
    nf_error_set(&room->failure, NETFOLD_ERR_MISMATCH,
                 "two processes claim rank %u, from %s and %s. If they belong to two jobs that "
                 "started together, give each job its own NETFOLD_JOB",
                 rank, nf_address_format(nf_channel_peer(room->seats[rank])).text,
                 nf_address_format(nf_channel_peer(second)).text);
    fail(room);
}

static void fail_on_refusal(struct nf_room *room, const struct nf_error *refusal,
                            const struct nf_channel *channel)
{
    nf_error_set(&room->failure, refusal->status, "a process at %s cannot join: %s",
                 nf_address_format(nf_channel_peer(channel)).text, refusal->message);
    fail(room);
}

static void refuse_outdated(struct nf_channel *channel, const struct nf_arrival *worker,
                            const struct nf_arrival *newer)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_MISMATCH,
                 "rank %u is from before torchrun restarted the job: it has "
                 "TORCHELASTIC_RESTART_COUNT=%u, and rank %u, which has %u, started %.1f s later",
                 worker->rank, worker->attempt.restarts, newer->rank, newer->attempt.restarts,
                 nf_arrival_lag_seconds(newer, worker));
    nf_channel_refuse(channel, &error);
}

/* Refuses the newcomer if it is from before a restart, and returns false. Otherwise frees the seats
 * of those that are, for their replacements. */
static bool keep_latest_attempt(struct nf_room *room, struct nf_channel *channel,
                                const struct nf_arrival *newcomer, nf_time patience)
{
    for (uint32_t rank = 0; rank < room->size; rank++) {
        if (room->seats[rank] && nf_arrival_outdates(&room->workers[rank], newcomer, patience)) {
            refuse_outdated(channel, newcomer, &room->workers[rank]);
            return false;
        }
    }
    for (uint32_t rank = 0; rank < room->size; rank++) {
        if (room->seats[rank] && nf_arrival_outdates(newcomer, &room->workers[rank], patience)) {
            refuse_outdated(room->seats[rank], &room->workers[rank], newcomer);
            vacate(room, rank);
            room->deadline = NF_NEVER; /* The new attempt's wait starts now. */
        }
    }
    return true;
}

static void hand_out_cards(struct nf_room *room)
{
    remove_room(room,
                nf_message_attaching("cards", room->cards, (size_t)room->size * NF_CARD_SIZE));
}

static void seat(struct nf_room *room, struct nf_channel *channel,
                 const struct nf_meeting_request *request)
{
    nf_time now = nf_now();
    uint32_t rank = request->rank;
    struct nf_arrival worker = {request->attempt, rank, now};

    if (worker.attempt.known && !keep_latest_attempt(room, channel, &worker, request->patience))
        return;
    if (request->refusal.status != NETFOLD_OK && !room->failed_at)
        fail_on_refusal(room, &request->refusal, channel);
    if (room->seats[rank])
        fail_on_duplicate(room, rank, channel);
    room->arrived++;
    if (room->failed_at) {
        nf_channel_refuse(channel, &room->failure);
        return;
    }
    room->seats[rank] = channel;
    room->workers[rank] = worker;
    room->deadline = nf_min(room->deadline, now + nf_min(request->patience, PATIENCE_MAX));
    room->check_at = now + DISAGREEMENT_KEPT;
    room->hold = nf_max(room->hold, request->name.hold);
    if (request->name.host[0])
        room->name = request->name;
    memcpy(room->cards + (size_t)rank * NF_CARD_SIZE, request->card, NF_CARD_SIZE);
    nf_channel_adopt(channel, &room->handler);
    if (room->arrived < room->size)
        return;
    room->check_at = nf_max(nf_arrivals_settled_at(room->workers, room->size), now + room->hold);
    if (room->check_at <= now)
        hand_out_cards(room);
}

/* A failed room keeps its error for a whole job's worth of processes, and for any further one that
 * was already running. A younger process is a new try. */
static bool is_new_try(const struct nf_room *room, nf_time age)
{
    return room->failed_at && room->arrived >= room->size && age < nf_now() - room->failed_at;
}

bool nf_meeting_owes_errors(const struct nf_meeting *meeting)
{
    for (const struct nf_room *room = meeting->rooms; room; room = room->next) {
        if (room->failed_at && room->arrived < room->size)
            return true;
    }
    return false;
}

static json_int_t milliseconds(nf_time span)
{
    return (json_int_t)nf_min(span / NF_MILLISECOND, UINT32_MAX);
}

static json_t *encode_attempt(const struct nf_attempt *attempt)
{
    return json_pack("{sI sI sI}", "restarts", (json_int_t)attempt->restarts, "agent",
                     (json_int_t)attempt->agent, "age_ms",
                     (json_int_t)(attempt->age / NF_MILLISECOND));
}

json_t *nf_meeting_encode(const struct nf_meeting_request *request)
{
    const struct nf_job_name *name = &request->name;

    return json_pack("{ss ss ss ss so si si so sI sI sI so*}", "type", "meet", "job", name->ids,
                     "host", name->host, "master", name->master, "attempt",
                     request->attempt.known ? encode_attempt(&request->attempt) : json_null(),
                     "rank", (int)request->rank, "size", (int)request->size, "card",
                     nf_json_bytes(request->card, NF_CARD_SIZE), "patience_ms",
                     milliseconds(request->patience), "age_ms", milliseconds(request->age),
                     "hold_ms", milliseconds(name->hold), "refusal",
                     json_string(request->refusal.message));
}

json_t *nf_meeting_withdrawal(void)
{
    return json_pack("{ss}", "type", "withdraw");
}

static bool decode_text(const json_t *message, const char *key, char *text, size_t size)
{
    return (size_t)snprintf(text, size, "%s", nf_message_text(message, key)) < size;
}

static bool decode_span(const json_t *message, const char *key, nf_time *span)
{
    uint32_t count = 0;
    bool ok = nf_message_number(message, key, 0, UINT32_MAX, &count);

    *span = count * NF_MILLISECOND;
    return ok;
}

static bool decode_attempt(const json_t *fields, struct nf_attempt *attempt)
{
    *attempt = (struct nf_attempt){.known = json_is_object(fields),
                                   .age = nf_message_count(fields, "age_ms") * NF_MILLISECOND};
    return !attempt->known ||
           (nf_message_number(fields, "restarts", 0, UINT32_MAX, &attempt->restarts) &&
            nf_message_number(fields, "agent", 0, UINT32_MAX, &attempt->agent));
}

static bool decode(const json_t *message, struct nf_meeting_request *request)
{
    struct nf_job_name *name = &request->name;
    const char *refusal = nf_message_text(message, "refusal");

    nf_error_set(&request->refusal, refusal[0] ? NETFOLD_ERR_INVALID : NETFOLD_OK, "%s", refusal);
    name->hold = nf_min(nf_message_count(message, "hold_ms") * NF_MILLISECOND, FAILURE_KEPT);
    return nf_message_is(message, "meet") &&
           decode_text(message, "job", name->ids, sizeof name->ids) &&
           decode_text(message, "host", name->host, sizeof name->host) &&
           decode_text(message, "master", name->master, sizeof name->master) &&
           decode_attempt(json_object_get(message, "attempt"), &request->attempt) &&
           nf_message_number(message, "size", 1, NF_RANKS_MAX, &request->size) &&
           nf_message_number(message, "rank", 0, request->size - 1, &request->rank) &&
           decode_span(message, "patience_ms", &request->patience) &&
           decode_span(message, "age_ms", &request->age) &&
           nf_message_bytes(message, "card", request->card, sizeof request->card);
}

void nf_meeting_admit(struct nf_meeting *meeting, struct nf_channel *channel, const json_t *message)
{
    struct nf_tenant_name tenant = nf_key_tenant(nf_channel_key(channel));
    struct nf_meeting_request request;
    struct nf_error error;

    if (!decode(message, &request)) {
        nf_error_set(&error, NETFOLD_ERR_INVALID, "the request is malformed");
        nf_channel_refuse(channel, &error);
        return;
    }
    struct nf_room *room = room_for(meeting, tenant, &request);
    if (room && is_new_try(room, request.age)) {
        remove_room(room, NULL);
        room = room_for(meeting, tenant, &request);
    }
    if (room) {
        seat(room, channel, &request);
    } else {
        nf_error_set(&error, NETFOLD_ERR_SYSTEM, "it has no room for another job to gather");
        nf_channel_refuse(channel, &error);
    }
}

void nf_meeting_note_refusal(struct nf_meeting *meeting, const struct nf_channel *channel,
                             const struct nf_error *why)
{
    if (why->status != NETFOLD_ERR_KEY && why->status != NETFOLD_ERR_VERSION)
        return;
    nf_error_set(&meeting->refusal, why->status, "a peer at %s was refused for %s",
                 nf_address_format(nf_channel_peer(channel)).text,
                 why->status == NETFOLD_ERR_KEY ? "a wrong key" : "another protocol version");
    meeting->refused_at = nf_now();
}

static void list_missing(const struct nf_room *room, char *text, size_t size)
{
    uint32_t missing = room->size - room->arrived;
    int length = snprintf(text, size, missing == 1 ? "rank" : "ranks");

    for (uint32_t rank = 0, listed = 0; rank < room->size && listed < MISSING_LISTED; rank++) {
        if (!room->seats[rank])
            length +=
                snprintf(text + length, size - (size_t)length, "%s %u", listed++ ? "," : "", rank);
    }
    if (missing > MISSING_LISTED)
        snprintf(text + length, size - (size_t)length, " and %u more", missing - MISSING_LISTED);
}

/* Whether `other` waits for the same size of job, and holds only ranks that `room` lacks. */
static bool complements(const struct nf_room *room, const struct nf_room *other)
{
    if (other->size != room->size || other->failed_at)
        return false;
    for (uint32_t rank = 0; rank < room->size; rank++) {
        if (room->seats[rank] && other->seats[rank])
            return false;
    }
    return true;
}

static bool are_neighbours(const struct nf_room *room, const struct nf_room *other)
{
    return other != room && strcmp(other->tenant.text, room->tenant.text) == 0;
}

static bool has_word(const char *ids, const char *word)
{
    size_t length = strlen(word);

    for (const char *at = strstr(ids, word); at && length > 0; at = strstr(at + 1, word)) {
        if ((at == ids || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    }
    return false;
}

/* The first word of `ids` that `other` has, or lacks, or else NULL. It cuts `ids` into words. */
static const char *first_word(char *ids, const char *other, bool shared)
{
    const char *word = NULL;

    while ((word = strsep(&ids, " ")) && (!word[0] || has_word(other, word) != shared))
        continue;
    return word;
}

/* Jobs with nothing in common say nothing about each other's missing ranks. */
static bool are_related(const struct nf_room *room, const struct nf_room *other)
{
    struct nf_job_name name = room->name;

    return (name.master[0] && strcmp(name.master, other->name.master) == 0) ||
           first_word(name.ids, other->name.ids, true);
}

static void leave_hint(struct nf_room *room, const struct nf_room *other)
{
    struct nf_job_name names[] = {room->name, other->name};
    const char *ours = first_word(names[0].ids, other->name.ids, false);
    const char *theirs = first_word(names[1].ids, room->name.ids, false);

    if (other->size != room->size)
        nf_error_set(&room->hint, NETFOLD_ERR_PEER,
                     "other ranks of this job's name gave its size as %u", other->size);
    else if (!ours && !theirs)
        nf_error_set(&room->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait on another host, and MASTER_ADDR is a loopback address. If "
                     "they belong to this job, set NETFOLD_JOB");
    else if (!ours || !theirs)
        nf_error_set(&room->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait %s '%.88s', which this one %s. If they belong to this job, "
                     "give that variable to all ranks or to none",
                     ours ? "without" : "with", ours ? ours : theirs, ours ? "has" : "lacks");
    else
        nf_error_set(&room->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait with '%.88s' where this one has '%.88s'. If they belong to "
                     "this job, give all ranks the same ids, or unset those that differ; if not, "
                     "give each job its own MASTER_PORT",
                     theirs, ours);
}

/* A room of the same name and another size, or of the same size and another name, may hold the
 * missing ranks. Both keep a hint, since the first to expire is gone when the other does. */
static void find_missing(struct nf_room *room)
{
    for (struct nf_room *other = room->meeting->rooms; other; other = other->next) {
        bool namesake = other->size != room->size && strcmp(other->name.ids, room->name.ids) == 0;

        if (are_neighbours(room, other) &&
            (namesake || (complements(room, other) && are_related(room, other)))) {
            leave_hint(room, other);
            leave_hint(other, room);
        }
    }
}

static bool shares_master(const struct nf_room *room, const struct nf_room *other)
{
    return room->name.master[0] && strcmp(other->name.master, room->name.master) == 0 &&
           are_neighbours(room, other) && complements(room, other);
}

/* Fails at once the rooms that together hold every rank of one job. Otherwise they would wait for
 * each other until the timeout. */
static void fail_if_divided(struct nf_room *room, nf_time now)
{
    uint64_t arrived = room->arrived;

    room->check_at = NF_NEVER;
    for (struct nf_room *other = room->meeting->rooms; other; other = other->next) {
        if (!shares_master(room, other))
            continue;
        if (other->check_at != NF_NEVER && other->check_at > now)
            return; /* Its last rank came later, and it checks in its turn. */
        arrived += other->arrived;
    }
    if (arrived != room->size)
        return;
    for (struct nf_room *other = room->meeting->rooms; other; other = other->next) {
        if (shares_master(room, other))
            other->deadline = room->deadline = now;
    }
}

static void expire(struct nf_room *room, nf_time now)
{
    const struct nf_meeting *meeting = room->meeting;
    struct nf_error error;
    char missing[128];

    list_missing(room, missing, sizeof missing);
    find_missing(room);
    nf_error_set(&error, NETFOLD_ERR_PEER, "%s of %u did not arrive within %.0f s", missing,
                 room->size, nf_seconds(now - room->opened_at));
    if (meeting->refused_at && meeting->refused_at + REFUSAL_KEPT >= room->opened_at)
        nf_error_set(&error, error.status, "%s; perhaps this is why: %s", error.message,
                     meeting->refusal.message);
    if (room->hint.status != NETFOLD_OK)
        nf_error_set(&error, error.status, "%s; %s", error.message, room->hint.message);
    remove_room(room, nf_message_from_error(&error));
}

/* A full room waits for nobody, unless a rank withdraws. */
static nf_time deadline_of(const struct nf_room *room)
{
    return room->arrived == room->size && !room->failed_at ? NF_NEVER : room->deadline;
}

nf_time nf_meeting_tick(struct nf_meeting *meeting)
{
    nf_time now = nf_now();
    nf_time deadline = NF_NEVER;

    for (struct nf_room *room = meeting->rooms; room; room = room->next) {
        if (room->check_at <= now && room->arrived < room->size)
            fail_if_divided(room, now);
    }
    for (struct nf_room *room = meeting->rooms, *next = NULL; room; room = next) {
        next = room->next;
        if (room->deadline <= now && room->failed_at)
            remove_room(room, NULL);
        else if (deadline_of(room) <= now)
            expire(room, now);
        else if (room->check_at <= now)
            hand_out_cards(room);
        else
            deadline = nf_min(deadline, nf_min(deadline_of(room), room->check_at));
    }
    return deadline;
}

void nf_meeting_turn_away(struct nf_meeting *meeting)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_MISMATCH,
                 "it belongs to a job with other ids, or to an earlier attempt of this one: give "
                 "each job its own MASTER_PORT");
    while (meeting->rooms)
        remove_room(meeting->rooms, nf_message_from_error(&error));
}

void nf_meeting_clear(struct nf_meeting *meeting)
{
    for (struct nf_room *room = meeting->rooms, *next = NULL; room; room = next) {
        next = room->next;
        remove_room(room, NULL);
    }
}
