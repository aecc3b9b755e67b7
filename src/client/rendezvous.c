#include "client/rendezvous.h"

#include "base/units.h"
#include "client/request.h"

#include <stdio.h>

#define MASTER_PORT_DEFAULT 29500 /* as in torchrun */
/* An aggregator that starts together with the job gets this long to listen. */
#define AGGREGATOR_PERSISTENCE (2 * NF_SECOND)

static void welcome(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    nf_meeting_admit(&NF_CONTAINER(handler, struct nf_rendezvous, reception)->meeting, channel,
                     message);
}

static void note_refusal(struct nf_handler *handler, struct nf_channel *channel,
                         const struct nf_error *why)
{
    nf_meeting_note_refusal(&NF_CONTAINER(handler, struct nf_rendezvous, reception)->meeting,
                            channel, why);
}

/* MASTER_PORT itself belongs to PyTorch's store. */
static bool find_master(struct nf_endpoint *point, struct nf_ports ports, struct nf_error *error)
{
    const char *host = nf_variable("MASTER_ADDR");
    const char *port_text = nf_variable("MASTER_PORT");
    uint64_t port = MASTER_PORT_DEFAULT;

    if (!host)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the ranks have nowhere to meet: set NETFOLD_AGG or MASTER_ADDR");
    if (port_text && !nf_parse_count("MASTER_PORT", port_text, 1, UINT16_MAX - 1, &port, error))
        return false;
    port++;
    if (ports.first != 0 && (port < ports.first || port > ports.last))
        port = ports.first;
    return nf_endpoint_parse("MASTER_ADDR", host, (uint16_t)port, point, error);
}

/* With a key it listens on every address, since this host may know its own name as a loopback
 * address. Without one it listens only where it was told to. */
static bool host_meeting(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                         struct nf_error *error)
{
    const struct nf_endpoint *point = &rendezvous->point;

    for (unsigned i = 0; i < point->count && !rendezvous->listener; i++) {
        struct nf_address address = point->addresses[i];

        if (comm->settings.key.name[0])
            address = (struct nf_address){.port = address.port};
        rendezvous->listener = nf_hub_listen(comm->hub, &address, error);
    }
    if (!rendezvous->listener)
        return nf_fail(error, error->status, "rank 0 cannot be the meeting point: %s",
                       error->message);
    rendezvous->reception = (struct nf_handler){welcome, note_refusal};
    nf_listener_serve(rendezvous->listener, &comm->settings.key, &rendezvous->reception);
    comm->meeting = &rendezvous->meeting;
    return true;
}

bool nf_rendezvous_open(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                        struct nf_error *error)
{
    if (comm->settings.aggregator_count > 0) {
        rendezvous->point = comm->settings.aggregators[0];
        return true;
    }
    rendezvous->at_leader = true;
    return find_master(&rendezvous->point, comm->settings.ports, error) &&
           (comm->rank != NF_LEADER || host_meeting(rendezvous, comm, error));
}

void nf_rendezvous_close(struct nf_rendezvous *rendezvous, netfold_comm *comm)
{
    nf_listener_close(rendezvous->listener);
    nf_meeting_clear(&rendezvous->meeting);
    rendezvous->listener = NULL;
    comm->meeting = NULL;
}

bool nf_rendezvous_exchange(struct nf_rendezvous *rendezvous, netfold_comm *comm, const char *job,
                            const struct nf_card *card, struct nf_error *error)
{
    const struct nf_settings *settings = &comm->settings;
    bool leader_may_be_late = rendezvous->at_leader && comm->rank != NF_LEADER;
    struct nf_link link = {0};
    struct nf_address address;
    struct nf_request request = {
        .message = nf_meeting_request(job, comm->rank, comm->size, card, settings->join_timeout),
        .answer = "cards",
        .patience = settings->join_timeout + settings->timeout, /* its own timeout says more */
    };

    snprintf(link.name, sizeof link.name, "%s %s",
             rendezvous->at_leader ? "rank 0 at" : "aggregator", rendezvous->point.name);
    json_t *reply =
        nf_request_at(comm, &link, &rendezvous->point,
                      leader_may_be_late ? settings->join_timeout : AGGREGATOR_PERSISTENCE, request,
                      &address, error);
    bool ok =
        reply && (nf_message_bytes(reply, "cards", comm->cards, comm->size * sizeof *comm->cards) ||
                  nf_fail_message(error));
    json_decref(reply);
    nf_link_close(&link);
    return ok;
}
