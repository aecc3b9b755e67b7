#include "client/control.h"

#include <stdio.h>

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

/* ---- Rounds ---- */

void nf_control_offer(struct nf_control *control, uint32_t value)
{
    control->least = control->offers++ == 0 ? value : (uint32_t)nf_min(control->least, value);
    if (control->rank != NF_LEADER && nf_control_gathered(control, &value))
        nf_link_send(parent_of(control),
                     json_pack("{ss sI}", "type", "offer", "value", (json_int_t)value));
}

bool nf_control_gathered(struct nf_control *control, uint32_t *least)
{
    if (control->offers <= control->children)
        return false;
    control->offers = 0;
    *least = control->least;
    return true;
}

void nf_control_announce(struct nf_control *control, json_t *announcement)
{
    struct nf_error error;

    if (!announcement) {
        (void)nf_fail_memory(&error);
        nf_control_fail(control, &error);
        return;
    }
    json_decref(control->announcement);
    control->announcement = announcement;
    tell(control, control->children,
         json_pack("{ss sO}", "type", "announce", "body", announcement));
}

json_t *nf_control_take(struct nf_control *control)
{
    json_t *announcement = control->announcement;

    control->announcement = NULL;
    return announcement;
}

/* ---- News that floods the tree, so that it needs no particular rank alive ---- */

void nf_control_fail(struct nf_control *control, const struct nf_error *error)
{
    if (nf_control_failed(control))
        return;
    control->error = *error;
    if (!control->closed)
        tell(control, control->neighbour_count, nf_message_from_error(error));
}

void nf_control_leave(struct nf_control *control, uint32_t leaver, uint64_t last_operation)
{
    if (control->leaving)
        return;
    control->leaving = true;
    control->leaver = leaver;
    control->last_operation = last_operation;
    tell(control, control->neighbour_count,
         json_pack("{ss si sI}", "type", "leave", "rank", (int)leaver, "operations",
                   (json_int_t)last_operation));
}

static void close_links(struct nf_control *control)
{
    for (uint32_t i = 0; i < control->neighbour_count; i++)
        nf_link_close(&control->neighbours[i]);
    for (uint32_t i = 0; i < control->watched_count; i++)
        nf_link_close(control->watched[i]);
}

void nf_control_close(struct nf_control *control)
{
    control->closed = true;
    tell(control, control->children, json_pack("{ss}", "type", "close"));
    for (uint32_t i = 0; i < control->watched_count; i++)
        nf_link_send(control->watched[i], json_pack("{ss}", "type", "close"));
    close_links(control);
}

/* ---- Listening ---- */

static void take_message(struct nf_control *control, const json_t *message)
{
    struct nf_error error;
    uint32_t number = 0;

    if (nf_message_to_error(message, &error))
        nf_control_fail(control, &error);
    else if (nf_message_is(message, "offer") &&
             nf_message_number(message, "value", 0, UINT32_MAX, &number))
        nf_control_offer(control, number);
    else if (nf_message_is(message, "announce"))
        nf_control_announce(control, json_incref(json_object_get(message, "body")));
    else if (nf_message_is(message, "leave") &&
             nf_message_number(message, "rank", 0, NF_RANKS_MAX, &number))
        nf_control_leave(control, number,
                         (uint64_t)json_integer_value(json_object_get(message, "operations")));
    else if (nf_message_is(message, "close"))
        nf_control_close(control);
}

/* Sends the heartbeat if `beat`, and returns when the link's silence would be too long. */
static nf_time check_alive(struct nf_control *control, struct nf_link *link, bool beat, nf_time now)
{
    struct nf_error error;

    if (link->heard)
        link->heard_at = now;
    link->heard = false;
    if (nf_link_ended(link)) {
        bool died = link->ended.status == NETFOLD_ERR_PEER;

        nf_error_set(&error, link->ended.status, "%s %s: %s", link->name,
                     died ? "is dead" : "cannot be reached", link->ended.message);
        nf_control_fail(control, &error);
    } else if (now - link->heard_at >= control->timeout) {
        if (link->channel)
            nf_error_set(&error, NETFOLD_ERR_PEER, "%s is dead: it has been silent for %.3g s",
                         link->name, nf_seconds(control->timeout));
        else
            nf_error_set(
                &error, NETFOLD_ERR_NETWORK,
                "%s never connected to rank %u: it is dead, or TCP between them is blocked",
                link->name, control->rank);
        nf_control_fail(control, &error);
    } else if (beat) {
        nf_link_send(link, json_pack("{ss}", "type", "beat"));
    }
    return link->heard_at + control->timeout;
}

nf_time nf_control_tick(struct nf_control *control, nf_time now)
{
    for (uint32_t i = 0; i < control->neighbour_count; i++) {
        for (json_t *message; (message = nf_link_take(&control->neighbours[i]));) {
            take_message(control, message);
            json_decref(message);
        }
    }
    if (control->neighbour_count == 0 && control->watched_count == 0)
        return NF_NEVER;
    if (control->closed || nf_control_failed(control))
        return NF_NEVER;

    bool beat = now >= control->beat_at;
    if (beat)
        control->beat_at = now + control->timeout / NF_BEATS_IN_TIMEOUT;
    nf_time deadline = control->beat_at;
    for (uint32_t i = 0; i < control->neighbour_count; i++)
        deadline = nf_min(deadline, check_alive(control, &control->neighbours[i], beat, now));
    for (uint32_t i = 0; i < control->watched_count; i++)
        deadline = nf_min(deadline, check_alive(control, control->watched[i], beat, now));
    return deadline;
}

/* ---- Building the tree ---- */

static void welcome(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_control *control = NF_CONTAINER(handler, struct nf_control, reception);
    uint32_t first = first_child(control);
    uint32_t rank = 0;

    if (!nf_message_is(message, "join") ||
        !nf_message_number(message, "rank", first, first + control->children - 1, &rank) ||
        control->neighbours[rank - first].channel) {
        nf_channel_close(channel);
        return;
    }
    nf_link_adopt(&control->neighbours[rank - first], channel);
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
                      const struct nf_key *key, uint32_t rank, uint32_t size,
                      struct nf_address parent, nf_time timeout, nf_time now)
{
    control->reception = (struct nf_handler){welcome, ignore_stranger};
    control->rank = rank;
    control->timeout = timeout;
    while (control->children < NF_CONTROL_FAN_OUT &&
           first_child(control) + control->children < size)
        add_neighbour(control, first_child(control) + control->children++, now);
    nf_listener_serve(listener, key, &control->reception);
    if (rank == NF_LEADER)
        return;
    struct nf_link *link = add_neighbour(control, nf_control_parent(rank), now);
    nf_link_dial(link, hub, parent, key, timeout);
    nf_link_send(link, json_pack("{ss si}", "type", "join", "rank", (int)rank));
}

void nf_control_watch(struct nf_control *control, struct nf_link *link, nf_time now)
{
    link->heard_at = now;
    control->watched[control->watched_count++] = link;
}

void nf_control_stop(struct nf_control *control)
{
    close_links(control);
    json_decref(nf_control_take(control));
}
