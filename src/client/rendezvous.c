#include "client/rendezvous.h"

#include "base/clock.h"
#include "base/units.h"
#include "channel/call.h"
#include "client/job_name.h"
#include "client/progress.h"
#include "client/request.h"
#include "client/torchrun.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MASTER_PORT_DEFAULT 29500 /* as in torchrun */
/* A daemon that starts together with the job gets this long to listen. */
#define DAEMON_PERSISTENCE (2 * NF_SECOND)
#define SET_A_KEY "set NETFOLD_KEY_FILE (see 'netfold keygen'), or NETFOLD_INSECURE=1"
#define MEETINGS_MAX 3 /* where meeting points die while the job gathers */
#define ATTEMPT_CHECK_INTERVAL (50 * NF_MILLISECOND)

static nf_time process_started_at;

__attribute__((constructor)) static void note_process_start(void)
{
    process_started_at = nf_now();
}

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
static bool find_master(struct nf_endpoint *point, struct nf_ports *ports, struct nf_error *error)
{
    const char *host = nf_variable("MASTER_ADDR");
    const char *port_text = nf_variable("MASTER_PORT");
    uint64_t port = MASTER_PORT_DEFAULT;

    if (!host)
        return nf_fail(
            error, NETFOLD_ERR_INVALID,
            "the ranks have nowhere to meet: set NETFOLD_CONTROLLER, NETFOLD_AGG or MASTER_ADDR");
    if (port_text && !nf_parse_count("MASTER_PORT", port_text, 1, UINT16_MAX - 1, &port, error))
        return false;
    port++;
    if (ports->first != 0 && (port < ports->first || port > ports->last))
        port = ports->first;
    ports->except = (uint16_t)port;
    return nf_endpoint_parse("MASTER_ADDR", host, (uint16_t)port, point, error);
}

/* With a key it listens on every address, since this host may know its own name as a loopback
 * address. Without one it listens only where it was told to. */
static bool host_meeting(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                         struct nf_error *error)
{
    const struct nf_endpoint *point = &rendezvous->master;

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
    nf_listener_serve(rendezvous->listener, &(struct nf_keyring){{comm->settings.key}},
                      &rendezvous->reception);
    comm->meeting = &rendezvous->meeting;
    return true;
}

/* Only the controller knows whether a tenant's key is revoked, so no aggregator lets it meet. */
static const struct nf_endpoint *meeting_daemon(const struct nf_settings *settings, uint32_t index)
{
    const struct nf_endpoint *daemon = nf_settings_daemon(settings, index);

    return daemon == &settings->controller || !nf_key_is_tenants(settings->key.name) ? daemon
                                                                                     : NULL;
}

/* Among ranks that were set by hand, those that happen to match their launcher's see no fault. */
static bool check_name(struct nf_rendezvous *rendezvous, struct nf_error *error)
{
    const struct nf_identity *identity = rendezvous->identity;

    if (rendezvous->refusal.status != NETFOLD_OK || nf_job_name_check(identity, error))
        return true;
    rendezvous->refusal = *error;
    return nf_launcher_is_by_hand(identity->launcher) && identity->launched == identity->size &&
           identity->launched_rank != identity->rank;
}

bool nf_rendezvous_find(struct nf_rendezvous *rendezvous, const struct nf_identity *identity,
                        struct nf_settings *settings, struct nf_error *error)
{
    rendezvous->identity = identity;
    if (find_master(&rendezvous->master, &settings->ports, error) || meeting_daemon(settings, 0))
        return check_name(rendezvous, error);
    if (nf_key_is_tenants(settings->key.name) && !nf_variable("MASTER_ADDR"))
        nf_error_set(error, NETFOLD_ERR_INVALID, NF_TENANTS_MEET);
    return false;
}

static bool is_keyless(const struct nf_settings *settings)
{
    return !settings->key.name[0] && !settings->insecure;
}

static bool is_on_one_host(const struct nf_identity *identity)
{
    const char *local = nf_variable("LOCAL_WORLD_SIZE");

    return local && !nf_launcher_is_cluster_wide(identity->launcher) &&
           strtoull(local, NULL, 10) == identity->size;
}

/* Without a key, anyone who reaches rank 0 could join. The other ranks check this too, so that none
 * waits for a rank 0 that will not listen. */
static bool keep_to_loopback(struct nf_rendezvous *rendezvous, struct nf_error *error)
{
    struct nf_endpoint *master = &rendezvous->master;
    unsigned kept = 0;

    for (unsigned i = 0; i < master->count; i++) {
        if (nf_address_is_loopback(&master->addresses[i]))
            master->addresses[kept++] = master->addresses[i];
    }
    master->count = kept;
    if (kept == 0 && is_on_one_host(rendezvous->identity))
        return nf_endpoint_parse("", "127.0.0.1", master->addresses->port, master, error);
    return kept > 0 || nf_fail(error, NETFOLD_ERR_INVALID,
                               "without a key, ranks meet at rank 0 on loopback only, and "
                               "MASTER_ADDR is %.64s: " SET_A_KEY,
                               nf_variable("MASTER_ADDR"));
}

static bool reach_master(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                         struct nf_address *address, struct nf_error *error)
{
    struct nf_link *link = &rendezvous->link;
    bool refuses = rendezvous->refusal.status != NETFOLD_OK;
    nf_time persistence = refuses ? DAEMON_PERSISTENCE : comm->settings.join_timeout;
    struct nf_error ignored;

    if (is_keyless(&comm->settings) && !keep_to_loopback(rendezvous, error))
        return false;
    rendezvous->at_leader = true;
    snprintf(link->name, sizeof link->name, "rank 0 at %s", rendezvous->master.name);
    if (comm->rank != NF_LEADER || host_meeting(rendezvous, comm, error))
        return nf_reach(comm, link, &rendezvous->master, persistence, address, error);
    /* If another rank 0 has the port, meeting it there tells every rank. */
    return nf_reach(comm, link, &rendezvous->master, 0, address, &ignored);
}

/* Ranks that see different aggregators end up apart, and are told who never came. */
bool nf_rendezvous_reach(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                         struct nf_address *address, struct nf_error *error)
{
    const struct nf_settings *settings = &comm->settings;
    struct nf_link *link = &rendezvous->link;
    const struct nf_endpoint *daemon = NULL;
    bool waits = rendezvous->refusal.status == NETFOLD_OK;

    for (uint32_t i = 0; (daemon = meeting_daemon(settings, i)); i++) {
        snprintf(link->name, sizeof link->name, "%s %s",
                 daemon == &settings->controller ? "controller" : "aggregator", daemon->name);
        if (nf_reach(comm, link, daemon, i == 0 && waits ? DAEMON_PERSISTENCE : 0, address, error))
            return true;
        if ((error->status != NETFOLD_ERR_NETWORK && error->status != NETFOLD_ERR_PEER) ||
            settings->require)
            return false;
    }
    if (rendezvous->master.count == 0)
        return nf_fail(error, error->status, "%s; without MASTER_ADDR the ranks cannot meet",
                       error->message);
    return reach_master(rendezvous, comm, address, error);
}

/* A torchrun worker whose attempt ends meanwhile leaves its seat to its replacement. */
static json_t *request_cards(struct nf_link *link, netfold_comm *comm,
                             const struct nf_meeting_request *request, struct nf_error *error)
{
    /* The meeting point's own timeout comes first, and says more. */
    nf_time deadline = nf_comm_now(comm) + request->patience + comm->settings.timeout;
    bool may_end = request->attempt.known && request->size > 1;
    nf_time check_at = may_end ? comm->now + ATTEMPT_CHECK_INTERVAL : NF_NEVER;
    json_t *reply = NULL;

    if (may_end && !nf_attempt_check(error))
        return NULL;
    nf_link_send(link, nf_meeting_encode(request));
    while (!(reply = nf_link_take(link)) && !nf_link_ended(link) && comm->now < deadline) {
        if (comm->now >= check_at) {
            if (!nf_attempt_check(error)) {
                nf_link_send(link, nf_meeting_withdrawal());
                return NULL;
            }
            check_at = comm->now + ATTEMPT_CHECK_INTERVAL;
        }
        if (!nf_progress_pause(comm, nf_min(deadline, check_at), error))
            return NULL;
    }
    return nf_call_conclude(link, reply, "cards", error);
}

/* Debian gives a host's own name a loopback address, so rank 0 alone may see no fault. */
static void explain_absence(const struct nf_rendezvous *rendezvous, const netfold_comm *comm,
                            struct nf_error *error)
{
    if (rendezvous->listener && error->status == NETFOLD_ERR_PEER && is_keyless(&comm->settings) &&
        !is_on_one_host(rendezvous->identity))
        nf_error_set(
            error, error->status,
            "%.250s; without a key, rank 0 listens on loopback only: for other hosts, " SET_A_KEY,
            error->message);
}

static bool exchange_once(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                          const struct nf_card *card, struct nf_error *error)
{
    const struct nf_settings *settings = &comm->settings;
    struct nf_meeting_request request = {
        .attempt = nf_attempt_read(),
        .rank = comm->rank,
        .size = comm->size,
        .patience = settings->join_timeout,
        .age = nf_now() - process_started_at,
        .refusal = rendezvous->refusal,
    };

    memcpy(request.card, card, sizeof *card);
    if (!nf_job_name_read(&request.name, rendezvous->identity, &rendezvous->master,
                          rendezvous->at_leader, error))
        return false;
    json_t *reply = request_cards(&rendezvous->link, comm, &request, error);
    if (!reply)
        explain_absence(rendezvous, comm, error);
    bool ok =
        reply && (nf_message_attachment(reply, comm->cards, comm->size * sizeof *comm->cards) ||
                  nf_fail_message(error));
    rendezvous->died = !reply && !rendezvous->at_leader && nf_link_ended(&rendezvous->link) &&
                       strstr(error->message, rendezvous->link.ended.message);
    json_decref(reply);
    return ok;
}

bool nf_rendezvous_exchange(struct nf_rendezvous *rendezvous, netfold_comm *comm,
                            const struct nf_card *card, struct nf_error *error)
{
    struct nf_address unused;

    for (int tries = 1; !exchange_once(rendezvous, comm, card, error); tries++) {
        if (!rendezvous->died || tries == MEETINGS_MAX ||
            !nf_rendezvous_reach(rendezvous, comm, &unused, error))
            return false;
    }
    return true;
}

void nf_rendezvous_close(struct nf_rendezvous *rendezvous, netfold_comm *comm)
{
    struct nf_error ignored;

    nf_link_close(&rendezvous->link);
    while (nf_meeting_owes_errors(&rendezvous->meeting) &&
           nf_progress_pause(comm, NF_NEVER, &ignored))
        continue;
    nf_listener_close(rendezvous->listener);
    nf_meeting_turn_away(&rendezvous->meeting);
    comm->meeting = NULL;
}
