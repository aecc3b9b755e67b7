#include "agg/registration.h"

#include "base/clock.h"
#include "base/variables.h"
#include "daemon/event_log.h"
#include "net/interface.h"

#include <stdlib.h>
#include <string.h>

/* A controller is slow to answer while a large job meets there. */
#define TIMEOUT (60 * NF_SECOND)
#define REPORT_INTERVAL (500 * NF_MILLISECOND)

/* A link whose bytes the controller wants counted. */
struct nf_counted_link {
    char neighbour[NF_NODE_NAME_SIZE];
    struct nf_interface interface;
    bool is_shared; /* Its interface leads to other neighbours too, so its counts say nothing. */
};

/* ---- Sending ---- */

static void report_leases(struct nf_registration *registration)
{
    struct nf_arena arena = {0};
    struct nf_lease_report leases = nf_admission_describe(registration->admission, &arena);

    registration->changes = registration->admission->changes;
    nf_reconnect_send(&registration->controller, NF_MESSAGE(LEASES, .leases = leases));
    nf_arena_free(&arena);
}

static void announce(struct nf_registration *registration)
{
    const struct nf_agg_config *config = registration->admission->config;
    struct nf_location location = {nf_address_is_any(&config->advertise) ? config->daemon.listen
                                                                         : config->advertise,
                                   nf_own_host_hash(), nf_variable("NETFOLD_NODE") != NULL};

    nf_reconnect_send(
        &registration->controller,
        NF_MESSAGE(ANNOUNCE, .announce = {location, config->memory, config->job_memory}));
    report_leases(registration);
}

static void report_traffic(struct nf_registration *registration)
{
    struct nf_admission *admission = registration->admission;
    struct nf_arena arena = {0};

    nf_load_sample(&admission->load, admission->dataplane);
    char *table = registration->links.count > 0 ? nf_interface_table() : NULL;
    struct nf_traffic traffic = {
        .time = nf_now(),
        .links = NF_NEW(&arena, struct nf_link_bytes, registration->links.count),
        .folded_bytes = admission->load.counters.folded_bytes,
        .resent_bytes = admission->load.counters.resent_bytes,
        .processor = admission->load.processor,
        .reserved = nf_admission_reserved(admission),
    };

    for (uint32_t i = 0; i < registration->links.count; i++) {
        const struct nf_counted_link *link = &registration->links.at[i];
        struct nf_link_bytes *bytes = &traffic.links[traffic.links_count];

        memcpy(bytes->neighbour, link->neighbour, sizeof bytes->neighbour);
        if (!link->is_shared &&
            nf_interface_traffic(table, &link->interface, &bytes->sent, &bytes->received))
            traffic.links_count++;
    }
    nf_reconnect_send(&registration->controller, NF_MESSAGE(TRAFFIC, .traffic = traffic));
    nf_arena_free(&arena);
    free(table);
}

/* ---- Receiving ---- */

static void count_link(struct nf_registration *registration, const struct nf_watched_link *watched)
{
    struct nf_endpoint neighbour =
        nf_endpoint_seen_by(watched->address, nf_reconnect_address(&registration->controller));
    struct nf_counted_link link = {0};

    if (!nf_interface_towards(neighbour.addresses, &link.interface))
        return;
    for (uint32_t i = 0; i < registration->links.count; i++) {
        if (strcmp(registration->links.at[i].interface.name, link.interface.name) == 0) {
            registration->links.at[i].is_shared = true;
            return;
        }
    }
    memcpy(link.neighbour, watched->neighbour, sizeof link.neighbour);
    NF_PUSH(&registration->arena, registration->links, link);
}

static void note_loss(struct nf_registration *registration)
{
    if (registration->state != NF_UNREGISTERED)
        nf_log_event(NF_WARNING, "not registered", "{so so}", "controller",
                     nf_json_text(registration->controller.endpoint.name), "why",
                     nf_json_text(registration->controller.why.message));
    registration->state = NF_UNREGISTERED;
}

static void note_answer(struct nf_registration *registration)
{
    if (registration->state != NF_REGISTERED)
        nf_log_event(NF_INFO, "registered", "{so}", "controller",
                     nf_json_text(registration->controller.endpoint.name));
    registration->state = NF_REGISTERED;
}

static void take_message(struct nf_registration *registration, const struct nf_message *message)
{
    if (message->type == NF_MSG_WATCH) {
        note_answer(registration);
        registration->links.count = 0;
        for (uint32_t i = 0; i < message->watch.links_count; i++)
            count_link(registration, &message->watch.links[i]);
    } else if (message->type == NF_MSG_AUTHORIZATION) {
        nf_admission_authorize(registration->admission, &message->authorization);
    } else if (message->type == NF_MSG_CLOSE) {
        nf_log_event(NF_INFO, "controller stopped", "{}");
        registration->state = NF_UNREGISTERED;
    } else {
        struct nf_error why = nf_message_unexpected(message);

        nf_reconnect_refuse(&registration->controller, &why, nf_now());
        note_loss(registration);
    }
}

static void handle_event(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_registration *registration = NF_CONTAINER(handler, struct nf_registration, handler);
    enum nf_reconnect_outcome outcome =
        nf_reconnect_handle(&registration->controller, event, nf_now());

    if (outcome == NF_RECONNECT_MESSAGE)
        take_message(registration, event->message);
    else if (outcome == NF_RECONNECT_LOST)
        note_loss(registration);
}

/* ---- The registration ---- */

void nf_registration_start(struct nf_registration *registration, struct nf_loop *loop,
                           struct nf_admission *admission)
{
    const struct nf_agg_config *config = admission->config;

    registration->handler.handle = handle_event;
    registration->dialer = nf_dialer_make(loop, config->daemon.ring.keys, (struct nf_ports){0},
                                          &registration->handler);
    registration->controller = (struct nf_reconnect){&registration->dialer.io, config->controller,
                                                     TIMEOUT, .exclusive = true};
    registration->admission = admission;
    admission->controller = &registration->controller;
}

void nf_registration_stop(struct nf_registration *registration)
{
    nf_reconnect_release(&registration->controller, NF_MSG_CLOSE, NF_NEVER);
    nf_arena_free(&registration->arena);
}

nf_time nf_registration_tick(struct nf_registration *registration)
{
    struct nf_reconnect *controller = &registration->controller;
    nf_time now = nf_now();
    enum nf_reconnect_outcome outcome = nf_reconnect_step(controller, now);

    if (outcome == NF_RECONNECT_DIALLED)
        announce(registration);
    else if (outcome == NF_RECONNECT_LOST)
        note_loss(registration);
    if (!controller->ready)
        return nf_reconnect_deadline(controller);
    if (registration->changes != registration->admission->changes)
        report_leases(registration);
    if (now >= registration->report_at) {
        registration->report_at = now + REPORT_INTERVAL;
        report_traffic(registration);
    }
    return nf_min(registration->report_at, nf_reconnect_deadline(controller));
}
