#include "agg/registration.h"

#include "base/clock.h"
#include "base/variables.h"
#include "daemon/journal.h"
#include "net/interface.h"

#include <stdio.h>
#include <stdlib.h>

/* A controller is slow to answer while a large job meets there. */
#define TIMEOUT (60 * NF_SECOND)
#define REPORT_INTERVAL (500 * NF_MILLISECOND)

void nf_registration_start(struct nf_registration *registration, struct nf_hub *hub,
                           struct nf_admission *admission)
{
    const struct nf_agg_config *config = admission->config;

    registration->tether =
        (struct nf_tether){hub, config->daemon.ring.keys, config->controller, TIMEOUT};
    registration->admission = admission;
    admission->controller = &registration->tether.link;
}

void nf_registration_stop(struct nf_registration *registration)
{
    nf_tether_release(&registration->tether, NF_NEVER);
    json_decref(registration->interfaces);
}

/* ---- Telling ---- */

static void report_leases(struct nf_registration *registration)
{
    const struct nf_admission *admission = registration->admission;

    registration->changes = admission->changes;
    nf_link_send(&registration->tether.link,
                 json_pack("{ss so sb}", "type", "leases", "leases",
                           nf_admission_describe(admission), "draining", admission->draining));
}

static void introduce(struct nf_registration *registration)
{
    const struct nf_agg_config *config = registration->admission->config;
    const struct nf_address *address =
        nf_address_is_any(&config->advertise) ? &config->daemon.listen : &config->advertise;

    nf_link_send(&registration->tether.link,
                 json_pack("{ss so so sb so so}", "type", "register", "address",
                           nf_json_address(address), "name", nf_json_count(nf_own_host_hash()),
                           "named", nf_variable("NETFOLD_NODE") != NULL, "memory",
                           nf_json_count(config->memory), "job_memory",
                           nf_json_count(config->job_memory)));
    report_leases(registration);
}

static json_t *measure_links(json_t *interfaces)
{
    char *table = json_object_size(interfaces) > 0 ? nf_interface_table() : NULL;
    json_t *links = json_object();
    const char *neighbour = NULL;
    json_t *name = NULL;

    json_object_foreach (interfaces, neighbour, name) {
        struct nf_interface interface;
        uint64_t sent = 0;
        uint64_t received = 0;

        snprintf(interface.name, sizeof interface.name, "%s", json_string_value(name));
        if (nf_interface_traffic(table, &interface, &sent, &received))
            json_object_set_new(links, neighbour,
                                json_pack("{so so}", "sent", nf_json_count(sent), "received",
                                          nf_json_count(received)));
    }
    free(table);
    return links;
}

static void report_traffic(struct nf_registration *registration)
{
    struct nf_counters counters = nf_dataplane_total(registration->admission->dataplane).counters;

    nf_link_send(&registration->tether.link,
                 json_pack("{ss so so so so}", "type", "traffic", "time", nf_json_count(nf_now()),
                           "links", measure_links(registration->interfaces), "folded_bytes",
                           nf_json_count(counters.folded_bytes), "resent_bytes",
                           nf_json_count(counters.resent_bytes)));
}

/* ---- Listening ---- */

/* An interface that leads to several neighbours says nothing about any one link. */
static json_t *find_interfaces(json_t *neighbours)
{
    json_t *owners = json_object();
    json_t *interfaces = json_object();
    const char *key = NULL;
    json_t *value = NULL;

    json_object_foreach (neighbours, key, value) {
        struct nf_address address;
        struct nf_interface interface;

        if (nf_address_parse(json_string_value(value), &address) &&
            nf_interface_towards(&address, &interface))
            json_object_set_new(owners, interface.name,
                                json_object_get(owners, interface.name) ? json_null()
                                                                        : json_string(key));
    }
    json_object_foreach (owners, key, value) {
        if (json_is_string(value))
            json_object_set_new(interfaces, json_string_value(value), json_string(key));
    }
    json_decref(owners);
    return interfaces;
}

static void take_message(struct nf_registration *registration, json_t *message)
{
    struct nf_error refusal;
    uint64_t job = 0;

    if (registration->standing != NF_REGISTERED)
        nf_journal(NF_INFO, "registered", "{so}", "controller",
                   nf_json_text(registration->tether.endpoint.name));
    registration->standing = NF_REGISTERED;
    if (nf_message_is(message, "close")) {
        nf_journal(NF_INFO, "controller stopped", "{}");
        registration->standing = NF_UNREGISTERED;
    } else if (nf_message_is(message, "watch")) {
        json_decref(registration->interfaces);
        registration->interfaces = find_interfaces(json_object_get(message, "neighbours"));
    } else if (nf_message_is(message, "ruling") &&
               nf_message_bytes(message, "job", &job, sizeof job)) {
        bool refused = nf_message_to_error(json_object_get(message, "refusal"), &refusal);

        nf_admission_rule(registration->admission, job, nf_message_text(message, "key"),
                          refused ? &refusal : NULL);
    }
    json_decref(message);
}

static void lose(struct nf_registration *registration)
{
    if (registration->standing != NF_UNREGISTERED)
        nf_journal(NF_WARNING, "not registered", "{so so}", "controller",
                   nf_json_text(registration->tether.endpoint.name), "why",
                   nf_json_text(registration->tether.why.message));
    registration->standing = NF_UNREGISTERED;
}

nf_time nf_registration_tick(struct nf_registration *registration)
{
    nf_time now = nf_now();
    json_t *message = NULL;

    for (enum nf_tether_event event;
         (event = nf_tether_poll(&registration->tether, now, &message));) {
        if (event == NF_TETHER_DIALLED)
            introduce(registration);
        else if (event == NF_TETHER_MESSAGE)
            take_message(registration, message);
        else
            lose(registration);
    }
    if (!nf_link_ready(&registration->tether.link))
        return nf_tether_deadline(&registration->tether);
    if (registration->changes != registration->admission->changes)
        report_leases(registration);
    if (now >= registration->report_at) {
        registration->report_at = now + REPORT_INTERVAL;
        report_traffic(registration);
    }
    return nf_min(registration->report_at, nf_tether_deadline(&registration->tether));
}
