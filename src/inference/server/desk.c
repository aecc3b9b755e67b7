#include "inference/server/desk.h"

#include <string.h>

#define QUEUE_MAX 256
#define UPSTREAM_PATIENCE (250 * NF_MILLISECOND)
#define GRUDGE (5 * NF_SECOND) /* longer than a client takes to ask again */

static void tell(const struct nf_post *client, const struct nf_label *asked, const char *excuse)
{
    struct nf_datagram wait = {{.id = asked->id, .turn = asked->turn, .kind = NF_WAIT},
                               .bytes = excuse,
                               (uint32_t)strlen(excuse)};

    if (asked->turn != 0)
        nf_datagram_send(client, &wait);
}

static void ask_for_rest(const struct nf_post *client, const struct nf_label *asked,
                         const struct nf_parcel *parcel)
{
    struct nf_datagram missing = {
        {.id = asked->id, .piece = parcel->held, .turn = asked->turn, .kind = NF_MISSING},
        .wanted = nf_parcel_lacks(parcel, parcel->held)};

    if (asked->turn != 0)
        nf_datagram_send(client, &missing);
}

/* ---- Answering ---- */

static void send_answer(struct nf_desk *desk, struct nf_case *one, uint32_t first, uint32_t wanted,
                        nf_time now)
{
    struct nf_datagram pattern = {
        {.id = one->id, .serial = one->serial, .kind = NF_ANSWER, .hops = one->hops}};

    /* The client may be asking for more of an earlier answer, which was longer. */
    if (nf_parcel_send(&one->parcel, &one->client, pattern, first, wanted) == 0)
        nf_parcel_send(&one->parcel, &one->client, pattern, 0, 1);
    nf_cases_touch(&desk->cases, one,
                   (uint64_t)first + NF_BURST < one->parcel.pieces ? NF_CASE_OPEN : NF_CASE_SPENT,
                   now);
}

/* The query's error, or else its output. */
static void answer(struct nf_desk *desk, struct nf_case *one, nf_time now)
{
    struct nf_error *error = &one->query.error;
    netfold_tensor output = nf_tensor_export(&one->output);
    bool ok = error->status == NETFOLD_OK && nf_parcel_pack(&one->parcel, &output, error);

    nf_tensor_free(&one->output);
    desk->queries_failed += !ok;
    if (!ok && !nf_parcel_pack_error(&one->parcel, error)) {
        nf_cases_forget(&desk->cases, one);
        return;
    }
    one->parcel.contents->modelled = desk->shelf->config->is_photonic;
    one->serial = (uint32_t)nf_random(&desk->random) | 1;
    send_answer(desk, one, 0, UINT32_MAX, now);
}

static void submit(struct nf_desk *desk, struct nf_case *one, nf_time now)
{
    netfold_tensor input;

    one->query = (struct nf_query){&one->input, &one->output};
    if (nf_parcel_unpack(&one->parcel, &input, &one->query.error)) {
        one->input = nf_tensor_import(&input);
        if (nf_served_submit(one->served, one->fingerprint, &one->query)) {
            desk->queued++;
            nf_cases_touch(&desk->cases, one, NF_CASE_QUEUED, now);
            return;
        }
    }
    answer(desk, one, now);
}

bool nf_desk_can_work(struct nf_desk *desk, nf_time now)
{
    return desk->queued > 0 &&
           (nf_shelf_has_ended(desk->shelf) || nf_cases_make_room(&desk->cases, 0, now));
}

void nf_desk_work(struct nf_desk *desk, const nf_time *now)
{
    struct nf_query *ended = nf_shelf_step(desk->shelf);

    if (ended) {
        desk->queued--;
        answer(desk, NF_CONTAINER(ended, struct nf_case, query), *now);
    }
}

/* ---- Passing on ---- */

static bool upstream_is_silent(const struct nf_desk *desk, nf_time now)
{
    return desk->unheard_since != 0 && now > desk->unheard_since + UPSTREAM_PATIENCE;
}

static void send_upstream(struct nf_desk *desk, struct nf_datagram datagram, uint64_t id,
                          nf_time now)
{
    datagram.label.id = id;
    datagram.label.hops++;
    nf_datagram_send(&desk->upstream, &datagram);
    if (desk->unheard_since == 0)
        desk->unheard_since = now;
}

/* A query that this node could have answered is taken back from an upstream that is silent. */
static void pass_on(struct nf_desk *desk, struct nf_case *one, const struct nf_datagram *datagram,
                    nf_time now)
{
    struct nf_datagram copy = *datagram;
    struct nf_error excuse;

    if (one->fingerprint != 0 && copy.label.kind == NF_QUERY)
        nf_fingerprint_write(copy.name, one->fingerprint);
    send_upstream(desk, copy, one->upstream_id, now);
    nf_cases_touch(&desk->cases, one, one->urgency, now);
    if (datagram->label.kind != NF_POLL || !upstream_is_silent(desk, now))
        return;
    if (one->served) {
        ask_for_rest(&one->client, &datagram->label, &one->parcel);
        nf_cases_forget(&desk->cases, one);
        return;
    }
    nf_error_set(&excuse, NETFOLD_ERR_PEER, "it lacks the model, and %s, its upstream, is silent",
                 desk->shelf->config->upstream.name);
    tell(&one->client, &datagram->label, excuse.message);
}

static bool turns_down(const struct nf_datagram *reply)
{
    const uint8_t *status = reply->bytes;

    return reply->length > 0 &&
           (reply->label.kind == NF_WAIT ||
            (reply->label.kind == NF_ANSWER && reply->label.piece == 0 && *status != NETFOLD_OK));
}

/* So is one that upstream gives an error or an excuse: it may lack this very model, or be cut off.
 */
void nf_desk_from_upstream(struct nf_desk *desk, const struct nf_datagram *datagram, nf_time now)
{
    struct nf_case *one = &desk->cases.all[datagram->label.id % NF_CASES_MAX];
    struct nf_datagram copy = *datagram;
    bool is_last = copy.label.kind == NF_ANSWER &&
                   ((uint64_t)copy.label.piece + 1) * NF_PIECE_SIZE >= copy.label.size;

    desk->unheard_since = 0;
    if (one->upstream_id == 0 || one->upstream_id != datagram->label.id)
        return;
    if (one->served && turns_down(datagram)) {
        one->served->kept_until = now + GRUDGE;
        nf_cases_forget(&desk->cases, one);
        return;
    }
    copy.label.id = one->id;
    nf_datagram_send(&one->client, &copy);
    nf_cases_touch(&desk->cases, one, is_last ? NF_CASE_SPENT : one->urgency, now);
}

/* ---- A new query ---- */

static bool is_behind(const struct nf_desk *desk, nf_time now)
{
    const struct nf_case *oldest = TAILQ_FIRST(&desk->cases.lists[NF_CASE_QUEUED]);

    return oldest && now > oldest->touched_at + desk->shelf->config->backlog;
}

static bool should_pass(struct nf_desk *desk, const struct nf_served *served,
                        const struct nf_label *label, bool fits, nf_time now)
{
    if (!desk->upstream.sink || label->hops >= NF_HOPS_MAX ||
        (served && (now < served->kept_until || (fits && !is_behind(desk, now)))))
        return false;
    if (!served || !upstream_is_silent(desk, now))
        return true;
    /* Any reply to this shows that it is back. */
    send_upstream(desk, (struct nf_datagram){{.turn = 1, .kind = NF_POLL}}, 0, now);
    return false;
}

static void refuse_name(const struct nf_desk *desk, const struct nf_datagram *first,
                        struct nf_error *error)
{
    if (desk->upstream.sink)
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "there is no model '%s' within %d hops; do the upstreams form a loop?",
                     first->name, NF_HOPS_MAX);
    else
        nf_error_set(error, NETFOLD_ERR_INVALID, "there is no model '%s'", first->name);
}

/* Decides on its first piece, whichever that is. Returns the case if it needs the piece. */
static struct nf_case *admit(struct nf_desk *desk, const struct nf_datagram *first,
                             const struct nf_post *client, nf_time now)
{
    const struct nf_label *label = &first->label;
    struct nf_served *served = nf_shelf_find(desk->shelf, first->name);
    bool fits = !served || (desk->queued < QUEUE_MAX &&
                            nf_cases_make_room(&desk->cases,
                                               (uint32_t)nf_min(label->size, NF_PARCEL_MAX), now));
    bool passes = should_pass(desk, served, label, fits, now);
    struct nf_case *one =
        passes || fits ? nf_cases_open(&desk->cases, label->id, client, now) : NULL;

    if (!one) {
        desk->queries_deferred += label->turn != 0;
        tell(client, label, "it is overloaded");
        return NULL;
    }
    one->served = served;
    one->fingerprint = nf_fingerprint_read(first->name);
    one->hops = label->hops;
    if (passes) {
        /* Upstream may hold another model of that name. */
        if (served && one->fingerprint == 0)
            one->fingerprint = served->fingerprint;
        desk->queries_passed++;
        one->upstream_id =
            (nf_random(&desk->random) | 1) * NF_CASES_MAX + (uint64_t)(one - desk->cases.all);
        return one;
    }
    if (!served)
        refuse_name(desk, first, &one->query.error);
    else if (nf_parcel_expect(&one->parcel, label->size, &one->query.error))
        return one;
    answer(desk, one, now);
    return NULL;
}

static void take_piece(struct nf_desk *desk, struct nf_case *one,
                       const struct nf_datagram *datagram, nf_time now)
{
    if (datagram->label.kind == NF_QUERY)
        nf_parcel_take(&one->parcel, datagram);
    if (nf_parcel_is_whole(&one->parcel)) {
        submit(desk, one, now);
        return;
    }
    ask_for_rest(&one->client, &datagram->label, &one->parcel);
    nf_cases_touch(&desk->cases, one, NF_CASE_OPEN, now);
}

void nf_desk_from_client(struct nf_desk *desk, const struct nf_datagram *datagram,
                         const struct nf_post *client, nf_time now)
{
    const struct nf_label *label = &datagram->label;
    struct nf_case *one = nf_cases_find(&desk->cases, label->id, &client->route.remote);

    if (!one && label->kind == NF_POLL)
        ask_for_rest(client, label, &(struct nf_parcel){0});
    else if (!one)
        one = admit(desk, datagram, client, now);
    if (!one)
        return;
    if (one->upstream_id != 0)
        pass_on(desk, one, datagram, now);
    else if (one->urgency == NF_CASE_QUEUED)
        tell(client, label, "");
    else if (one->serial == 0)
        take_piece(desk, one, datagram, now);
    else if (label->kind == NF_POLL)
        send_answer(desk, one, label->piece, datagram->wanted, now);
}
