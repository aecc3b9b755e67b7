#include "inference/server/dispatcher.h"

#include <string.h>

#define QUEUE_MAX 256
#define AMPLIFICATION_MAX 3 /* As in QUIC. */
#define UPSTREAM_TIMEOUT (250 * NF_MILLISECOND)
/* How long a model's queries are not forwarded after upstream refuses one. It is longer than a
 * client takes to retry. */
#define FORWARD_BACKOFF (5 * NF_SECOND)

static void send_wait(const struct nf_query_peer *client, const struct nf_query_header *asked,
                      const char *wait_reason)
{
    struct nf_query_datagram wait = {{.id = asked->id, .turn = asked->turn, .kind = NF_WAIT},
                                     .bytes = wait_reason,
                                     (uint32_t)strlen(wait_reason)};

    if (asked->turn != 0)
        nf_query_datagram_send(client, &wait);
}

static void send_missing(const struct nf_query_peer *client, const struct nf_query_header *asked,
                         const struct nf_query_message *message)
{
    struct nf_query_datagram missing = {
        {.id = asked->id, .piece = message->held, .turn = asked->turn, .kind = NF_MISSING},
        .wanted = nf_query_message_missing(message, message->held)};

    if (asked->turn != 0)
        nf_query_datagram_send(client, &missing);
}

static void send_retry(const struct nf_query_peer *client, nf_uint128 id, uint32_t turn)
{
    nf_query_datagram_send(client,
                           &(struct nf_query_datagram){{.id = id, .turn = turn, .kind = NF_RETRY}});
}

/* Anyone on the path can send a copy of a query from a victim's address. So until the address is
 * validated, an answer may be only a few times as large as what came from there. */
static bool may_answer(const struct nf_request_entry *entry, uint32_t size)
{
    uint64_t overhead = nf_divide_up(size, NF_PIECE_SIZE) * nf_query_datagram_size(NF_ANSWER, 0);

    return entry->validated || size + overhead <= AMPLIFICATION_MAX * entry->received;
}

/* ---- Answering ---- */

static void send_answer(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry,
                        uint32_t first, uint32_t wanted, nf_time now)
{
    struct nf_query_datagram pattern = {
        {.id = entry->id, .serial = entry->serial, .kind = NF_ANSWER, .hops = entry->hops}};

    if (!may_answer(entry, entry->message.size)) {
        send_retry(&entry->client, entry->id, entry->turn);
    } else if (nf_query_message_send(&entry->message, &entry->client, pattern, first, wanted) ==
               0) {
        /* The client is asking for more of an earlier answer, which was longer. */
        nf_query_message_send(&entry->message, &entry->client, pattern, 0, 1);
    }
    nf_request_table_touch(&dispatcher->table, entry,
                           (uint64_t)first + NF_BURST < entry->message.pieces ? NF_ENTRY_ACTIVE
                                                                              : NF_ENTRY_ANSWERED,
                           now);
}

/* Sends the query's error if it has one, and otherwise its outputs. */
static void answer(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry, nf_time now)
{
    struct nf_inference *inference = &entry->inference;

    nf_query_message_free(&entry->message);
    entry->message = inference->answer;
    inference->answer = (struct nf_query_message){0};
    nf_inference_free(inference);
    if (!entry->message.head) {
        dispatcher->queries_failed++;
        if (!nf_query_message_pack_error(&entry->message, &inference->query.error)) {
            nf_request_table_evict(&dispatcher->table, entry);
            return;
        }
    }
    entry->serial = (uint32_t)nf_random(&dispatcher->random) | 1;
    send_answer(dispatcher, entry, 0, UINT32_MAX, now);
}

static void submit(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry, nf_time now)
{
    entry->inference.message = &entry->message;
    if (nf_served_submit(entry->served, entry->fingerprint, &entry->inference)) {
        dispatcher->queued++;
        nf_request_table_touch(&dispatcher->table, entry, NF_ENTRY_QUEUED, now);
    } else {
        answer(dispatcher, entry, now);
    }
}

bool nf_dispatcher_can_work(struct nf_dispatcher *dispatcher, nf_time now)
{
    return dispatcher->queued > 0 &&
           (nf_model_registry_has(dispatcher->registry, NF_RUNNER_ENDED) ||
            (nf_model_registry_has(dispatcher->registry, NF_RUNNER_READY) &&
             nf_request_table_make_room(&dispatcher->table, 0, now)));
}

void nf_dispatcher_work(struct nf_dispatcher *dispatcher, const nf_time *now)
{
    struct nf_inference *ended = nf_model_registry_step(dispatcher->registry);

    if (ended) {
        dispatcher->queued--;
        answer(dispatcher, NF_CONTAINER(ended, struct nf_request_entry, inference), *now);
    }
}

/* ---- Forwarding ---- */

static bool upstream_is_silent(const struct nf_dispatcher *dispatcher, nf_time now)
{
    return dispatcher->unanswered_since != 0 &&
           now > dispatcher->unanswered_since + UPSTREAM_TIMEOUT;
}

static void send_upstream(struct nf_dispatcher *dispatcher, struct nf_query_datagram datagram,
                          nf_uint128 id, nf_time now)
{
    datagram.header.id = id;
    datagram.header.hops++;
    nf_query_datagram_send(&dispatcher->upstream, &datagram);
    if (dispatcher->unanswered_since == 0)
        dispatcher->unanswered_since = now;
}

/* If upstream is silent and this node has the model, the entry is evicted, so that the client's
 * retry is answered here. */
static void forward(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry,
                    const struct nf_query_datagram *datagram, nf_time now)
{
    struct nf_query_datagram copy = *datagram;
    struct nf_error wait_reason;

    if (entry->fingerprint != 0 && copy.header.kind == NF_QUERY)
        nf_fingerprint_write(copy.name, entry->fingerprint);
    send_upstream(dispatcher, copy, entry->upstream_id, now);
    nf_request_table_touch(&dispatcher->table, entry, entry->state, now);
    if (datagram->header.kind != NF_POLL || !upstream_is_silent(dispatcher, now))
        return;
    if (entry->served) {
        send_missing(&entry->client, &datagram->header, &entry->message);
        nf_request_table_evict(&dispatcher->table, entry);
        return;
    }
    nf_error_set(&wait_reason, NETFOLD_ERR_PEER,
                 "it lacks the model, and %s, its upstream, is silent",
                 dispatcher->registry->config->upstream.name);
    send_wait(&entry->client, &datagram->header, wait_reason.message);
}

static bool is_refusal(const struct nf_query_datagram *reply)
{
    const uint8_t *status = reply->bytes;

    return reply->length > 0 &&
           (reply->header.kind == NF_WAIT ||
            (reply->header.kind == NF_ANSWER && reply->header.piece == 0 && *status != NETFOLD_OK));
}

/* If upstream refuses a query for a model that this node has, the client's retry is answered here.
 * Upstream may lack this version of the model, or be cut off. */
void nf_dispatcher_from_upstream(struct nf_dispatcher *dispatcher,
                                 const struct nf_query_datagram *datagram, nf_time now)
{
    struct nf_request_entry *entry =
        &dispatcher->table.all[datagram->header.id % NF_REQUEST_ENTRIES_MAX];
    struct nf_query_datagram copy = *datagram;
    bool is_last = copy.header.kind == NF_ANSWER &&
                   ((uint64_t)copy.header.piece + 1) * NF_PIECE_SIZE >= copy.header.size;

    dispatcher->unanswered_since = 0;
    if (entry->upstream_id == 0 || entry->upstream_id != datagram->header.id)
        return;
    dispatcher->upstream.cookie = datagram->cookie;
    if (entry->served && is_refusal(datagram)) {
        entry->served->forward_after = now + FORWARD_BACKOFF;
        nf_request_table_evict(&dispatcher->table, entry);
        return;
    }
    copy.header.id = entry->id;
    if (copy.header.kind != NF_ANSWER || may_answer(entry, copy.header.size))
        nf_query_datagram_send(&entry->client, &copy);
    else if (copy.header.piece == 0)
        send_retry(&entry->client, entry->id, entry->turn);
    nf_request_table_touch(&dispatcher->table, entry, is_last ? NF_ENTRY_ANSWERED : entry->state,
                           now);
}

/* ---- A new query ---- */

/* Each model has a backlog and room of its own, so a slow one turns away no other's queries. */
static bool is_behind(const struct nf_dispatcher *dispatcher, const struct nf_served *served,
                      nf_time now)
{
    const struct nf_request_entry *oldest =
        served->queued > 0 ? TAILQ_FIRST(&dispatcher->table.lists[NF_ENTRY_QUEUED]) : NULL;

    while (oldest && oldest->served != served)
        oldest = TAILQ_NEXT(oldest, in_list);
    return oldest && now > oldest->touched_at + dispatcher->registry->config->backlog;
}

static bool has_room(struct nf_dispatcher *dispatcher, const struct nf_served *served,
                     uint32_t size, nf_time now)
{
    uint32_t models = dispatcher->registry->count;

    return (served->queued == 0 ||
            (served->queued < nf_min(QUEUE_MAX, NF_REQUEST_ENTRIES_MAX / models) &&
             served->queued_bytes + size <= NF_REQUEST_MEMORY_MAX / models)) &&
           nf_request_table_make_room(&dispatcher->table, size, now);
}

static bool should_forward(struct nf_dispatcher *dispatcher, const struct nf_served *served,
                           const struct nf_query_header *header, bool fits, nf_time now)
{
    if (!dispatcher->upstream.sink || header->hops >= NF_HOPS_MAX ||
        (served && (now < served->forward_after || (fits && !is_behind(dispatcher, served, now)))))
        return false;
    if (!served || !upstream_is_silent(dispatcher, now))
        return true;
    /* Any reply to this probe shows that upstream is back. */
    send_upstream(dispatcher, (struct nf_query_datagram){{.turn = 1, .kind = NF_POLL}}, 0, now);
    return false;
}

static void refuse_name(const struct nf_dispatcher *dispatcher,
                        const struct nf_query_datagram *first, struct nf_error *error)
{
    if (dispatcher->upstream.sink)
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "there is no model '%s' within %d hops; do the upstreams form a loop?",
                     first->name, NF_HOPS_MAX);
    else
        nf_error_set(error, NETFOLD_ERR_INVALID, "there is no model '%s'", first->name);
}

/* Decides what to do with a query when the first of its pieces arrives. Returns NULL if there is no
 * room for it. */
static struct nf_request_entry *admit(struct nf_dispatcher *dispatcher,
                                      const struct nf_query_datagram *first,
                                      const struct nf_query_peer *client, nf_time now)
{
    const struct nf_query_header *header = &first->header;
    struct nf_served *served = nf_model_registry_find(dispatcher->registry, first->name);
    bool fits = !served || has_room(dispatcher, served,
                                    (uint32_t)nf_min(header->size, NF_QUERY_MESSAGE_MAX), now);
    bool forwards = should_forward(dispatcher, served, header, fits, now);
    struct nf_request_entry *entry =
        forwards || fits ? nf_request_table_add(&dispatcher->table, header->id, client, now) : NULL;

    if (!entry) {
        dispatcher->queries_deferred += header->turn != 0;
        send_wait(client, header, "it is overloaded");
        return NULL;
    }
    entry->served = served;
    entry->fingerprint = nf_fingerprint_read(first->name);
    entry->hops = header->hops;
    if (forwards) {
        /* Upstream may hold another model of that name. */
        if (served && entry->fingerprint == 0)
            entry->fingerprint = served->fingerprint;
        dispatcher->queries_passed++;
        entry->upstream_id = ++dispatcher->upstream_ids * NF_REQUEST_ENTRIES_MAX +
                             (uint64_t)(entry - dispatcher->table.all);
    } else if (!served) {
        refuse_name(dispatcher, first, &entry->inference.query.error);
    } else {
        nf_query_message_expect(&entry->message, header->size, &entry->inference.query.error);
    }
    return entry;
}

static void take_piece(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry,
                       const struct nf_query_datagram *datagram, nf_time now)
{
    if (entry->inference.query.error.status != NETFOLD_OK) {
        answer(dispatcher, entry, now);
        return;
    }
    if (datagram->header.kind == NF_QUERY)
        nf_query_message_take(&entry->message, datagram);
    if (nf_query_message_is_complete(&entry->message)) {
        submit(dispatcher, entry, now);
        return;
    }
    send_missing(&entry->client, &datagram->header, &entry->message);
    nf_request_table_touch(&dispatcher->table, entry, NF_ENTRY_ACTIVE, now);
}

/* A copy of a poll is ignored, or it could draw the same pieces without end. */
static void serve(struct nf_dispatcher *dispatcher, struct nf_request_entry *entry,
                  const struct nf_query_datagram *datagram, nf_time now)
{
    const struct nf_query_header *header = &datagram->header;

    if (header->kind == NF_POLL && header->turn <= entry->turn)
        return;
    entry->turn = (uint32_t)nf_max(entry->turn, header->turn);
    entry->received += nf_query_datagram_size(header->kind, datagram->length);
    if (entry->upstream_id != 0)
        forward(dispatcher, entry, datagram, now);
    else if (entry->state == NF_ENTRY_QUEUED)
        send_wait(&entry->client, header, "");
    else if (entry->serial == 0)
        take_piece(dispatcher, entry, datagram, now);
    else if (header->kind == NF_POLL)
        send_answer(dispatcher, entry, header->piece, datagram->wanted, now);
}

void nf_dispatcher_from_client(struct nf_dispatcher *dispatcher,
                               const struct nf_query_datagram *datagram,
                               struct nf_query_peer client, nf_time now)
{
    const struct nf_query_header *header = &datagram->header;
    const struct nf_address *address = &client.route.remote;
    bool validated = nf_cookie_is_valid(&dispatcher->cookies, datagram->cookie, address, now);
    struct nf_request_entry *entry = nf_request_table_find(&dispatcher->table, header->id, &client);

    client.cookie = nf_cookie_make(&dispatcher->cookies, address, now);
    if (header->kind == NF_POLL && !validated) {
        send_retry(&client, header->id, header->turn);
        return;
    }
    if (!entry && header->kind == NF_POLL)
        send_missing(&client, header, &(struct nf_query_message){0});
    else if (!entry)
        entry = admit(dispatcher, datagram, &client, now);
    if (!entry)
        return;
    entry->client.cookie = client.cookie;
    entry->client.flags = header->flags;
    entry->validated |= validated;
    serve(dispatcher, entry, datagram, now);
}
