#include "client/bootstrap.h"

#include "base/clock.h"
#include "base/units.h"
#include "client/job_name.h"
#include "client/torchrun.h"

#include <stdlib.h>

#define MASTER_PORT_DEFAULT 29500 /* As in torchrun. */
#define SET_A_KEY "set NETFOLD_KEY_FILE (see 'netfold keygen'), or NETFOLD_INSECURE=1"

static nf_time process_started_at;

__attribute__((constructor)) static void note_process_start(void)
{
    process_started_at = nf_now();
}

/* ---- Where and under which name ---- */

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

/* Among ranks that were set by hand, those that happen to match their launcher's see no fault. */
static bool check_name(struct nf_bootstrap *bootstrap, struct nf_error *error)
{
    const struct nf_identity *identity = bootstrap->identity;

    if (bootstrap->refusal.status != NETFOLD_OK || nf_job_name_check(identity, error))
        return true;
    bootstrap->refusal = *error;
    return nf_launcher_is_by_hand(identity->launcher) && identity->launched == identity->size &&
           identity->launched_rank != identity->rank;
}

bool nf_bootstrap_init(struct nf_bootstrap *bootstrap, const struct nf_identity *identity,
                       struct nf_settings *settings, struct nf_error *error)
{
    bool is_tenant = nf_key_is_tenants(settings->key.name);
    bool has_daemon =
        settings->controller.name[0] || (settings->aggregator_count > 0 && !is_tenant);

    *bootstrap = (struct nf_bootstrap){identity, settings, .refusal = identity->conflict};
    if (find_master(&bootstrap->master, &settings->ports, error) || has_daemon)
        return check_name(bootstrap, error);
    if (is_tenant && !nf_variable("MASTER_ADDR"))
        nf_error_set(error, NETFOLD_ERR_INVALID, NF_TENANTS_MEET);
    return false;
}

void nf_bootstrap_configure(const struct nf_bootstrap *bootstrap, struct nf_session_config *config)
{
    config->master = bootstrap->master.count > 0 ? &bootstrap->master : NULL;
    config->is_tenant = nf_key_is_tenants(bootstrap->settings->key.name);
    config->refuses = bootstrap->refusal.status != NETFOLD_OK;
}

bool nf_bootstrap_describe(const struct nf_bootstrap *bootstrap, bool at_master,
                           struct nf_meet *meet, struct nf_error *error)
{
    meet->attempt = nf_attempt_read();
    meet->age = nf_now() - process_started_at;
    meet->refusal = bootstrap->refusal;
    return nf_job_name_read(&meet->job, bootstrap->identity, &bootstrap->master, at_master, error);
}

/* ---- Rank 0's server ---- */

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
static bool keep_to_loopback(struct nf_bootstrap *bootstrap, struct nf_endpoint *master,
                             struct nf_error *error)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < master->count; i++) {
        if (nf_address_is_loopback(&master->addresses[i]))
            master->addresses[kept++] = master->addresses[i];
    }
    master->count = kept;
    if (kept == 0 && is_on_one_host(bootstrap->identity))
        return nf_endpoint_parse("", "127.0.0.1", master->addresses->port, master, error);
    return kept > 0 || nf_fail(error, NETFOLD_ERR_INVALID,
                               "without a key, ranks meet at rank 0 on loopback only, and "
                               "MASTER_ADDR is %.64s: " SET_A_KEY,
                               nf_variable("MASTER_ADDR"));
}

static void accept_rank(struct nf_acceptor *acceptor, struct nf_channel *channel,
                        const struct nf_message *message)
{
    nf_rendezvous_service_accept(&NF_CONTAINER(acceptor, struct nf_bootstrap, acceptor)->service,
                                 channel, message);
}

static void note_failure(struct nf_acceptor *acceptor, const struct nf_address *peer,
                         const struct nf_error *why)
{
    struct nf_bootstrap *bootstrap = NF_CONTAINER(acceptor, struct nf_bootstrap, acceptor);

    if (peer)
        nf_rendezvous_server_note_refusal(&bootstrap->service.server, peer, why, nf_now());
    else
        nf_error_set(&bootstrap->starvation, why->status, "rank 0 %s", why->message);
}

/* With a key it listens on every address, since this host may know its own name as a loopback
 * address. Without one it listens only where it was told to, unless it may go beyond loopback and
 * was told that name. */
static bool listen_for_ranks(struct nf_bootstrap *bootstrap, struct nf_loop *loop,
                             const struct nf_endpoint *master, struct nf_error *error)
{
    const struct nf_settings *settings = bootstrap->settings;
    bool everywhere =
        settings->key.name[0] || (settings->insecure && nf_endpoint_is_own_name(master));

    nf_rendezvous_service_init(&bootstrap->service);
    bootstrap->acceptor = (struct nf_acceptor){accept_rank, note_failure};
    for (unsigned i = 0; i < master->count && !bootstrap->listener; i++) {
        struct nf_address address = master->addresses[i];

        if (everywhere)
            address = (struct nf_address){.port = address.port};
        bootstrap->listener =
            nf_loop_listen(loop, &address, settings->ports, &(struct nf_keyring){{settings->key}},
                           &bootstrap->acceptor, error);
    }
    bootstrap->has_listened = bootstrap->listener != NULL;
    return bootstrap->has_listened ||
           nf_fail(error, error->status, "rank 0 cannot be the rendezvous server: %s",
                   error->message);
}

/* If another rank 0 has the port, meeting it there tells every rank. */
bool nf_bootstrap_open_master(struct nf_bootstrap *bootstrap, struct nf_loop *loop,
                              struct nf_endpoint *master, struct nf_error *error)
{
    if (is_keyless(bootstrap->settings) && !keep_to_loopback(bootstrap, master, error))
        return false;
    if (bootstrap->identity->rank == NF_LEADER)
        listen_for_ranks(bootstrap, loop, master, &bootstrap->listen_error);
    return true;
}

/* It closes before the first plan starts, so no rank can bring its next communicator here. */
nf_time nf_bootstrap_step(struct nf_bootstrap *bootstrap, struct nf_session *session)
{
    static const struct nf_error stranger = {
        NETFOLD_ERR_MISMATCH,
        "it belongs to a job with other ids, or to an earlier attempt of this "
        "one: give each job its own MASTER_PORT"};
    struct nf_rendezvous_server *server = &bootstrap->service.server;

    if (!bootstrap->listener)
        return NF_NEVER;
    if (bootstrap->starvation.status != NETFOLD_OK)
        nf_session_abort(session, &bootstrap->starvation, nf_now());
    nf_time deadline = nf_rendezvous_server_step(server, nf_now());
    bool owes_answers = nf_rendezvous_server_owes_answers(server);
    bootstrap->has_answered |= owes_answers;
    if (owes_answers || nf_session_state(session) == NF_SESSION_MEETING)
        return deadline;
    nf_listener_close(bootstrap->listener);
    bootstrap->listener = NULL;
    nf_rendezvous_server_clear(server,
                               bootstrap->has_answered ? &stranger : nf_session_error(session));
    return NF_NEVER;
}

/* Debian gives a host's own name a loopback address, so rank 0 alone may see no fault. */
bool nf_bootstrap_conclude(const struct nf_bootstrap *bootstrap, bool has_joined,
                           struct nf_error *error)
{
    if (bootstrap->refusal.status != NETFOLD_OK)
        *error = bootstrap->refusal;
    else if (has_joined)
        return true;
    else if (bootstrap->listen_error.status != NETFOLD_OK &&
             error->status != NETFOLD_ERR_MISMATCH && !bootstrap->has_listened &&
             error->status != NETFOLD_ERR_PEER)
        *error = bootstrap->listen_error;
    else if (bootstrap->has_listened && !bootstrap->has_answered &&
             error->status == NETFOLD_ERR_PEER && is_keyless(bootstrap->settings) &&
             !is_on_one_host(bootstrap->identity))
        nf_error_set(
            error, error->status,
            "%.250s; without a key, rank 0 listens on loopback only: for other hosts, " SET_A_KEY,
            error->message);
    return false;
}
