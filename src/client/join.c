#include "client/join.h"

#include "client/edges.h"
#include "client/leader.h"
#include "client/planned.h"
#include "client/progress.h"
#include "client/rendezvous.h"
#include "client/request.h"
#include "client/sharing.h"
#include "client/steps.h"
#include "client/torchrun.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RTT_MIN (100 * NF_MICROSECOND) /* as a guess */

struct join {
    netfold_comm *comm;
    const struct nf_identity *identity;
    struct nf_exchange exchange;
    struct nf_rendezvous rendezvous;
    struct nf_listener *listener; /* for the control tree */
    struct nf_card card;
};

struct netfold_listener {
    struct join join; /* Its communicator is NULL once it has been used. */
    struct nf_error error;
    const void *const *handles; /* Each rank's, in the second step. */
};

/* A single rank without an aggregator has nobody to meet. */
static int exchange_with_self(void *context, const void *mine, void *all, size_t size)
{
    (void)context;
    memcpy(all, mine, size);
    return 0;
}

/* Of several addresses, the one that answers shows the way, if any does. */
static void sight_daemon(netfold_comm *comm)
{
    const struct nf_endpoint *daemon = nf_settings_daemon(&comm->settings, 0);
    struct nf_link link = {0};
    struct nf_error ignored;

    if (!daemon || daemon->count == 0)
        return;
    comm->landmark = daemon->addresses[0];
    if (daemon->count > 1)
        nf_reach(comm, &link, daemon, 0, &comm->landmark, &ignored);
    nf_link_close(&link);
}

/* Without a meeting, the first daemon or MASTER_ADDR shows the way. A loopback address does
 * not: the other ranks may well be elsewhere. */
static void find_landmark(netfold_comm *comm)
{
    const char *host = nf_variable("MASTER_ADDR");
    struct nf_endpoint master;
    struct nf_error ignored;

    sight_daemon(comm);
    if (comm->landmark.port && !nf_address_is_loopback(&comm->landmark))
        return;
    comm->landmark = (struct nf_address){0};
    if (host && nf_endpoint_parse("", host, NF_DEFAULT_PORT, &master, &ignored) &&
        !nf_address_is_loopback(master.addresses))
        comm->landmark = master.addresses[0];
}

/* The address by which the others reach this rank. */
static bool find_own_address(const netfold_comm *comm, struct nf_address *own,
                             struct nf_error *error)
{
    const char *interface = comm->settings.interface;
    const struct nf_address *landmark = comm->landmark.port ? &comm->landmark : NULL;
    uint32_t mtu = 0;

    if (landmark && !interface && nf_route_lookup(landmark, own, &mtu, error))
        return true;
    return nf_interface_address(interface, landmark, own, error);
}

static bool open_listener(struct join *join, struct nf_address local, struct nf_error *error)
{
    const netfold_comm *shrunk = join->exchange.shrunk;

    if (shrunk) {
        join->listener = nf_hub_share_listener(join->comm->hub, shrunk->control.listener, error);
        local.port = shrunk->cards[shrunk->rank].control_port;
    } else {
        join->listener = nf_hub_listen(join->comm->hub, &local, error);
    }
    join->card.control_port = local.port;
    return join->listener != NULL;
}

/* Sockets take every address, so that each peer is reached by its own route. They keep to one if
 * the user chose it, or if the job has no key and meets on loopback. */
static bool open_sockets(struct join *join, struct nf_address own, struct nf_error *error)
{
    netfold_comm *comm = join->comm;
    const struct nf_settings *settings = &comm->settings;
    bool confined = settings->interface || (nf_address_is_loopback(&own) && !settings->key.name[0]);
    struct nf_address local = confined ? own : (struct nf_address){0};

    for (uint32_t i = 0; i < nf_plan_port_count(comm->size, settings->flows); i++) {
        if (!nf_udp_add_socket(comm->transport.udp, NF_UDP, local, settings->ports, settings->udp,
                               error))
            return false;
        join->card.ports[i] = comm->transport.udp->sockets[i].port;
    }
    return open_listener(join, local, error);
}

static bool prepare(struct join *join, struct nf_error *error)
{
    netfold_comm *comm = join->comm;

    join->rendezvous.refusal = join->identity->conflict;
    if (!nf_settings_read(&comm->settings, join->exchange.options, error))
        return false;
    if (!join->exchange.function && comm->size == 1 && !nf_settings_daemon(&comm->settings, 0))
        join->exchange.function = exchange_with_self;
    if (!join->exchange.function &&
        !nf_rendezvous_find(&join->rendezvous, join->identity, &comm->settings, error))
        return false;
    comm->hub = nf_hub_create(comm->settings.ports, error);
    if (!comm->hub || !nf_progress_prepare(comm, error))
        return false;
    if (!join->exchange.function)
        return nf_rendezvous_reach(&join->rendezvous, comm, &comm->landmark, error);
    if (join->exchange.landmark)
        comm->landmark = *join->exchange.landmark;
    else
        find_landmark(comm);
    return true;
}

static bool write_card(struct join *join, struct nf_error *error)
{
    const struct nf_settings *settings = &join->comm->settings;
    struct nf_card *card = &join->card;
    struct nf_address own = {0};

    if (!find_own_address(join->comm, &own, error) || !open_sockets(join, own, error))
        return false;
    memcpy(card->ip, own.ip, sizeof card->ip);
    own.port = 0;
    join->comm->address = nf_address_format(&own);
    card->buffer = join->comm->transport.udp->sockets[0].buffer;
    card->timeout_ms = (uint32_t)nf_min(settings->timeout / NF_MILLISECOND, UINT32_MAX);
    card->flows = (uint16_t)settings->flows;
    card->modes = settings->modes;
    card->node = nf_planned_find_node(&settings->planned, &own);
    card->shares =
        (settings->planned.plan ? nf_stored_hash(&settings->planned) << 1 : 0) | settings->measures;
    if (settings->controller.name[0]) {
        card->directed = nf_variable("NETFOLD_NODE") ? NF_CARD_NAMED : NF_CARD_UNNAMED;
        card->name = nf_own_host_hash();
    }
    return nf_card_sign(card, &settings->key, error) && nf_sharing_offer(join->comm, card, error);
}

static bool swap_cards(struct join *join, struct nf_error *error)
{
    netfold_comm *comm = join->comm;

    if (!join->exchange.function)
        return nf_rendezvous_exchange(&join->rendezvous, comm, &join->card, error);
    int failure = join->exchange.function(join->exchange.context, &join->card, comm->cards,
                                          sizeof join->card);
    return failure == 0 ||
           nf_fail(error, NETFOLD_ERR_PEER, "the exchange function returned %d", failure);
}

/* A rank that cannot start still has a card, which says why. */
static bool open_up(struct join *join, struct nf_error *error)
{
    netfold_comm *comm = join->comm;
    bool ok = nf_comm_init(comm, error);

    pthread_mutex_lock(&comm->lock);
    ok = ok && prepare(join, error) && write_card(join, error);
    pthread_mutex_unlock(&comm->lock);
    if (!ok)
        nf_card_set_failure(&join->card, error);
    return ok;
}

static bool meet(struct join *join, bool is_open, struct nf_error *error)
{
    netfold_comm *comm = join->comm;
    struct nf_error ignored;

    if (is_open)
        return swap_cards(join, error) && (comm->size == 1 || nf_attempt_check(error)) &&
               nf_cards_check(comm->cards, &join->card, error);
    /* The others are inside a collective call, which has no timeout of ours. */
    if (join->exchange.function)
        swap_cards(join, &ignored);
    return false;
}

/* A rank that reached the landmark over loopback lives on the landmark's host. */
static void settle_addresses(netfold_comm *comm)
{
    if (comm->landmark.port == 0 || nf_address_is_loopback(&comm->landmark))
        return;
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        struct nf_address address = nf_card_address(&comm->cards[rank], 0);

        if (nf_address_is_loopback(&address) && !comm->settings.interface)
            memcpy(comm->cards[rank].ip, comm->landmark.ip, sizeof address.ip);
    }
}

static bool start_control(struct join *join, struct nf_error *error)
{
    netfold_comm *comm = join->comm;
    const struct nf_card *parent = &comm->cards[nf_control_parent(comm->rank)];
    if (!nf_cards_job_key(comm->cards, &comm->settings.key, &comm->control.key, error))
        return false;
    settle_addresses(comm);
    /* All take the shortest timeout, so that every rank's heartbeat is quick enough for all. */
    for (uint32_t rank = 0; rank < comm->size; rank++)
        comm->settings.timeout =
            nf_min(comm->settings.timeout, comm->cards[rank].timeout_ms * NF_MILLISECOND);
    comm->control.rank = comm->rank;
    comm->control.size = comm->size;
    comm->control.timeout = comm->settings.timeout;
    nf_control_start(&comm->control, comm->hub, join->listener,
                     nf_card_address(parent, parent->control_port), nf_comm_now(comm));
    comm->control_deadline = 0;
    return true;
}

/* In the round before the first step, each rank offers its guess at the block size. */
static bool agree(netfold_comm *comm, struct nf_error *error)
{
    comm->blank = (struct nf_plan){
        .ranks = comm->size,
        .hosts = comm->size,
        .machines = comm->machines,
        .first_sequence = NF_FIRST_SEQUENCE,
        .modes = comm->settings.modes,
        .catalog = &comm->settings.catalog,
    };
    comm->rtt = RTT_MIN;
    nf_control_offer(&comm->control, 0, (struct nf_offer){nf_edges_guess(comm)});
    if (comm->rank == NF_LEADER)
        return nf_leader_start(comm, error);
    for (bool alive = true; alive && !comm->running_free; nf_steps_take(comm))
        alive = comm->control.closed
                    ? nf_fail(error, NETFOLD_ERR_PEER, "the job ended before it had begun")
                    : nf_progress_pause(comm, NF_NEVER, error);
    return comm->running_free;
}

/* What the controller calls the job: the user's name for it, or the launcher's. */
static void name_job(netfold_comm *comm)
{
    static const char *const sources[] = {"NETFOLD_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"};
    const char *name = NULL;

    for (size_t i = 0; !name && i < NF_LENGTH(sources); i++) {
        name = nf_variable(sources[i]);
        if (i > 0 && name && strcmp(name, "none") == 0) /* torchrun's, unless it is given one */
            name = NULL;
    }
    snprintf(comm->name, sizeof comm->name, "%s", name ? name : program_invocation_short_name);
}

static bool form_job(struct join *join, bool is_open, struct nf_error *error)
{
    netfold_comm *comm = join->comm;
    bool met = meet(join, is_open, error);

    nf_rendezvous_close(&join->rendezvous, comm);
    if (join->rendezvous.refusal.status != NETFOLD_OK)
        *error = join->rendezvous.refusal;
    if (!met || !start_control(join, error))
        return false;
    bool ok =
        nf_sharing_find(comm, error) && agree(comm, error) && nf_progress_start_thread(comm, error);
    if (!ok)
        nf_control_fail(&comm->control, error);
    return ok;
}

/* Returns the communicator, or frees it. */
static netfold_comm *finish(struct join *join, bool is_open, struct nf_error *error)
{
    netfold_comm *comm = join->comm;

    name_job(comm);
    pthread_mutex_lock(&comm->lock);
    bool ok = form_job(join, is_open, error);
    pthread_mutex_unlock(&comm->lock);
    join->comm = NULL;
    if (ok)
        return comm;
    nf_comm_free(comm);
    return NULL;
}

static bool identify(struct join *join, const struct nf_identity *identity, struct nf_error *error)
{
    netfold_comm *comm = join->comm;

    join->identity = identity;
    comm->rank = join->card.rank = identity->rank;
    comm->size = join->card.size = identity->size;
    comm->cards = calloc(identity->size, sizeof *comm->cards);
    return comm->cards || nf_fail_memory(error);
}

netfold_comm *nf_join(const struct nf_identity *identity, struct nf_exchange exchange,
                      struct nf_error *error)
{
    struct join join = {calloc(1, sizeof *join.comm), .exchange = exchange,
                        .card = nf_card_blank()};

    if ((join.comm || nf_fail_memory(error)) && identify(&join, identity, error))
        return finish(&join, open_up(&join, error), error);
    free(join.comm);
    return NULL;
}

/* ---- In two steps ---- */

static int take_cards(void *context, const void *mine, void *all, size_t size)
{
    const netfold_listener *listener = context;
    const struct nf_card *own = mine;
    struct nf_card *cards = all;

    (void)size;
    for (uint32_t rank = 0; rank < own->size; rank++)
        cards[rank] = nf_card_from_handle(listener->handles[rank], rank, own->size);
    return 0;
}

netfold_listener *nf_join_listen(const netfold_options *options, struct nf_card *card,
                                 struct nf_error *error)
{
    static const struct nf_identity unknown;
    netfold_listener *listener = calloc(1, sizeof *listener);
    netfold_comm *comm = calloc(1, sizeof *comm);

    if (!listener || !comm) {
        (void)nf_fail_memory(error);
        free(listener);
        free(comm);
        return NULL;
    }
    comm->size = NF_RANKS_MAX; /* So it opens as many ports as a job of any size needs. */
    listener->join = (struct join){
        .comm = comm,
        .identity = &unknown,
        .exchange = {take_cards, listener, .options = options},
        .card = nf_card_blank(),
    };
    open_up(&listener->join, &listener->error);
    *card = listener->join.card;
    return listener;
}

netfold_comm *nf_join_connect(netfold_listener *listener, const struct nf_identity *identity,
                              const void *const *handles, struct nf_error *error)
{
    struct join *join = &listener->join;

    if (!join->comm) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "the listener has been used before");
        return NULL;
    }
    if (!identify(join, identity, error))
        return NULL;
    listener->handles = handles;
    *error = listener->error;
    return finish(join, join->card.status == NETFOLD_OK, error);
}

void nf_join_close(netfold_listener *listener)
{
    if (listener && listener->join.comm)
        nf_comm_free(listener->join.comm);
    free(listener);
}
