#include "client/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint32_t nf_control_parent(uint32_t rank)
{
    return rank == NF_LEADER ? NF_LEADER : (rank - 1) / NF_CONTROL_FAN_OUT;
}

static uint32_t first_child(const struct nf_control *control)
{
    return control->rank * NF_CONTROL_FAN_OUT + 1;
}

static struct nf_link *parent_of(struct nf_control *control)
{
    return &control->neighbours[control->children];
}

/* Sends to the first `count` neighbours, and takes the reference. */
static void tell(struct nf_control *control, uint32_t count, json_t *message)
{
    for (uint32_t i = 0; i < count; i++)
        nf_link_send(&control->neighbours[i], json_incref(message));
    json_decref(message);
}

/* ---- News that floods the tree, so that it needs no particular rank alive ---- */

static void spread_error(struct nf_control *control, uint32_t dead, bool by_silence,
                         const struct nf_error *error)
{
    if (nf_control_failed(control))
        return;
    control->error = *error;
    control->dead = dead;
    control->dead_by_silence = by_silence;
    if (control->closed)
        return;
    json_t *message = nf_message_from_error(error);
    json_object_set_new(message, "dead", nf_json_count(dead));
    json_object_set_new(message, "by_silence", json_boolean(by_silence));
    tell(control, control->neighbour_count, message);
}

void nf_control_fail(struct nf_control *control, const struct nf_error *error)
{
    spread_error(control, NF_NO_RANK, false, error);
}

void nf_control_fail_memory(struct nf_control *control)
{
    struct nf_error error;

    (void)nf_fail_memory(&error);
    nf_control_fail(control, &error);
}

void nf_control_leave(struct nf_control *control, uint32_t leaver, uint64_t last_operation)
{
    if (control->leaving)
        return;
    control->leaving = true;
    control->leaver = leaver;
    control->last_operation = last_operation;
    tell(control, control->neighbour_count,
         json_pack("{ss si so}", "type", "leave", "rank", (int)leaver, "operations",
                   nf_json_count(last_operation)));
}

static void close_job(struct nf_control *control)
{
    control->closed = true;
    tell(control, control->children, json_pack("{ss}", "type", "close"));
    for (uint32_t i = 0; i < control->neighbour_count; i++)
        nf_link_close(&control->neighbours[i]);
}

void nf_control_confirm(struct nf_control *control)
{
    if (control->confirmations++ != control->children)
        return;
    if (control->rank == NF_LEADER)
        close_job(control);
    else
        nf_link_send(parent_of(control), json_pack("{ss}", "type", "confirm"));
}

/* ---- Rounds ---- */

void nf_control_announce(struct nf_control *control, json_t *step)
{
    if (!control->steps)
        control->steps = json_array();
    if (json_array_append_new(control->steps, step) != 0) {
        nf_control_fail_memory(control);
        return;
    }
    control->round++;
    control->offers = 0;
    control->gathered.size = 0;
    tell(control, control->children, json_pack("{ss sO}", "type", "announce", "body", step));
}

json_t *nf_control_take(struct nf_control *control, uint64_t *round)
{
    json_t *step = json_incref(json_array_get(control->steps, 0));

    json_array_remove(control->steps, 0);
    *round = control->round - json_array_size(control->steps);
    return step;
}

static bool merge(struct nf_offer *all, struct nf_offer offer)
{
    if (offer.size > all->size) {
        uint8_t *bits = realloc(all->bits, offer.size);

        if (!bits)
            return false;
        memset(bits + all->size, 0, offer.size - all->size);
        *all = (struct nf_offer){all->least, bits, offer.size};
    }
    for (size_t i = 0; i < offer.size; i++)
        all->bits[i] |= offer.bits[i];
    all->least = nf_min(all->least, offer.least);
    return true;
}

void nf_control_offer(struct nf_control *control, uint64_t round, struct nf_offer offer)
{
    struct nf_offer *all = &control->gathered;

    if (round != control->round)
        return;
    if (control->offers == 0)
        all->least = offer.least;
    if (!merge(all, offer)) {
        nf_control_fail_memory(control);
        return;
    }
    control->offers++;
    if (control->rank != NF_LEADER && nf_control_gathered(control))
        nf_link_send(parent_of(control),
                     json_pack("{ss so so so}", "type", "offer", "round", nf_json_count(round),
                               "least", nf_json_count(all->least), "bits",
                               nf_json_bytes(all->bits, all->size)));
}

static void take_offer(struct nf_control *control, const json_t *message)
{
    size_t size = strlen(nf_message_text(message, "bits")) / 2;
    struct nf_offer offer = {nf_message_count(message, "least"), calloc(size + 1, 1), size};

    if (offer.bits && (size == 0 || nf_message_bytes(message, "bits", offer.bits, size)))
        nf_control_offer(control, nf_message_count(message, "round"), offer);
    else
        nf_control_fail_memory(control);
    free(offer.bits);
}

void nf_control_report(struct nf_control *control, uint16_t epoch, uint64_t lanes)
{
    if (control->rank != NF_LEADER)
        nf_link_send(parent_of(control), json_pack("{ss si so}", "type", "silent", "epoch", epoch,
                                                   "lanes", nf_json_bytes(&lanes, sizeof lanes)));
    else if (epoch == control->epoch)
        control->silent |= lanes;
}

/* ---- Listening ---- */

static void take_message(struct nf_control *control, const json_t *message)
{
    struct nf_error error;
    uint64_t lanes = 0;

    if (nf_message_to_error(message, &error))
        spread_error(control, (uint32_t)nf_message_count(message, "dead"),
                     json_is_true(json_object_get(message, "by_silence")), &error);
    else if (nf_message_is(message, "offer"))
        take_offer(control, message);
    else if (nf_message_is(message, "announce"))
        nf_control_announce(control, json_incref(json_object_get(message, "body")));
    else if (nf_message_is(message, "silent") &&
             nf_message_bytes(message, "lanes", &lanes, sizeof lanes))
        nf_control_report(control, (uint16_t)nf_message_count(message, "epoch"), lanes);
    else if (nf_message_is(message, "leave"))
        nf_control_leave(control, (uint32_t)nf_message_count(message, "rank"),
                         nf_message_count(message, "operations"));
    else if (nf_message_is(message, "confirm") && control->leaving)
        nf_control_confirm(control);
    else if (nf_message_is(message, "close") && control->leaving)
        close_job(control);
}

/* Sends the heartbeat if `beat`, and returns when the link's silence would be too long. */
static nf_time check_alive(struct nf_control *control, uint32_t index, bool beat, nf_time now)
{
    struct nf_link *link = &control->neighbours[index];
    uint32_t rank =
        index < control->children ? first_child(control) + index : nf_control_parent(control->rank);
    nf_time deadline = nf_link_pulse(link, beat, now) + control->timeout;
    struct nf_error error;

    if (nf_link_ended(link))
        nf_error_set(&error, link->ended.status, "%s %s: %s", link->name,
                     link->ended.status == NETFOLD_ERR_PEER ? "is dead" : "cannot be reached",
                     link->ended.message);
    else if (now < deadline)
        return deadline;
    else if (link->channel)
        nf_error_set(&error, NETFOLD_ERR_PEER, "%s is dead: it has been silent for %.3g s",
                     link->name, nf_seconds(control->timeout));
    else
        nf_error_set(&error, NETFOLD_ERR_NETWORK,
                     "%s never connected to rank %u: it is dead, or TCP between them is blocked",
                     link->name, control->rank);
    /* Across a split that has just healed, a connection ends after a long silence. */
    spread_error(control, rank, now >= deadline - control->timeout / 2, &error);
    return NF_NEVER;
}

nf_time nf_control_tick(struct nf_control *control, nf_time now)
{
    for (uint32_t i = 0; i < control->neighbour_count; i++) {
        for (json_t *message; (message = nf_link_take(&control->neighbours[i]));) {
            take_message(control, message);
            json_decref(message);
        }
    }
    if (control->neighbour_count == 0 || control->closed || nf_control_failed(control))
        return NF_NEVER;

    bool beat = now >= control->beat_at;
    if (beat)
        control->beat_at = now + control->timeout / NF_BEATS_IN_TIMEOUT;
    nf_time deadline = control->beat_at;
    for (uint32_t i = 0; i < control->neighbour_count; i++)
        deadline = nf_min(deadline, check_alive(control, i, beat, now));
    return deadline;
}

/* ---- Building the tree ---- */

/* The link that a peer may have, or NULL. */
static struct nf_link *place_for(struct nf_control *control, const json_t *message)
{
    uint32_t first = first_child(control);
    uint32_t rank = 0;

    if (nf_message_is(message, "join") &&
        nf_message_number(message, "rank", first, first + control->children - 1, &rank))
        return control->neighbours[rank - first].channel ? NULL
                                                         : &control->neighbours[rank - first];
    if (!nf_message_is(message, "survive") ||
        !nf_message_number(message, "rank", control->rank + 1, control->size - 1, &rank))
        return NULL;
    if (!control->guests)
        control->guests = calloc(control->size, sizeof *control->guests);
    return control->guests ? &control->guests[rank] : NULL;
}

static void welcome(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_link *link = place_for(NF_CONTAINER(handler, struct nf_control, reception), message);

    if (link)
        nf_link_adopt(link, channel);
    else
        nf_channel_close(channel);
}

static void ignore_stranger(struct nf_handler *handler, struct nf_channel *channel,
                            const struct nf_error *why)
{
    (void)handler;
    (void)channel;
    (void)why;
}

static struct nf_link *add_neighbour(struct nf_control *control, uint32_t rank, nf_time now)
{
    struct nf_link *link = &control->neighbours[control->neighbour_count++];

    snprintf(link->name, sizeof link->name, "rank %u", rank);
    link->heard_at = now;
    return link;
}

void nf_control_start(struct nf_control *control, struct nf_hub *hub, struct nf_listener *listener,
                      struct nf_address parent, nf_time now)
{
    control->listener = listener;
    control->reception = (struct nf_handler){welcome, ignore_stranger};
    while (control->children < NF_CONTROL_FAN_OUT &&
           first_child(control) + control->children < control->size)
        add_neighbour(control, first_child(control) + control->children++, now);
    nf_listener_serve(listener, &(struct nf_keyring){{control->key}}, &control->reception);
    if (control->rank == NF_LEADER)
        return;
    struct nf_link *link = add_neighbour(control, nf_control_parent(control->rank), now);
    nf_link_dial(link, hub, parent, &control->key, control->timeout);
    nf_link_send(link, json_pack("{ss si}", "type", "join", "rank", (int)control->rank));
}

void nf_control_stop(struct nf_control *control)
{
    for (uint32_t i = 0; i < control->neighbour_count; i++)
        nf_link_close(&control->neighbours[i]);
    for (uint32_t rank = 0; control->guests && rank < control->size; rank++)
        nf_link_close(&control->guests[rank]);
    free(control->guests);
    free(control->gathered.bits);
    json_decref(control->steps);
}
