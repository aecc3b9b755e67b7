#include "inference/server/server.h"

#include "base/clock.h"
#include "base/thread.h"
#include "inference/server/dispatcher.h"
#include "transport/transports.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define SLICE (200 * NF_MICROSECOND) /* A model's turn. The sockets are read between turns. */
#define LONG_LAYER                                                                \
    NF_MILLISECOND /* After this long, the other models get turns during a layer. \
                    */
/* While queries wait, this is how often it checks for memory, and for workers that are past their
 * time. */
#define CHECK_PERIOD (100 * NF_MILLISECOND)
#define READS_MAX 16 /* The most reads in a row while queries wait. */

enum {
    CLIENTS,
    UPSTREAM
};

struct nf_server {
    struct nf_receiver receiver;
    struct nf_yield_hook yield_hook;
    struct nf_transports transport;
    struct nf_query_cipher ciphers[3]; /* One for each key that clients may use. */
    unsigned cipher_count;
    struct nf_query_cipher upstream_cipher;
    nf_time now;
    nf_time yield_at; /* When the layer that is running next lets others in. */
    pthread_t thread;
    bool started;
    _Atomic bool stops;
    struct nf_model_registry registry;
    struct nf_dispatcher dispatcher;
};

/* A datagram names its key, so at most one cipher verifies it. */
static bool take_request(struct nf_server *server, const struct nf_packet *packet,
                         const struct nf_route *from)
{
    struct nf_query_datagram datagram;

    for (unsigned i = 0; nf_query_is_request(packet->header.kind) && i < server->cipher_count;
         i++) {
        struct nf_query_peer client = {&server->transport.sink, &server->ciphers[i], *from};

        if (nf_query_datagram_read(&datagram, client.cipher, packet)) {
            nf_dispatcher_from_client(&server->dispatcher, &datagram, client, server->now);
            return true;
        }
    }
    return false;
}

static bool take_reply(struct nf_server *server, const struct nf_packet *packet)
{
    struct nf_query_datagram datagram;

    if (!nf_query_is_reply(packet->header.kind) ||
        !nf_query_datagram_read(&datagram, &server->upstream_cipher, packet))
        return false;
    nf_dispatcher_from_upstream(&server->dispatcher, &datagram, server->now);
    return true;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_server *server = NF_CONTAINER(receiver, struct nf_server, receiver);

    if (from->handle == CLIENTS ? take_request(server, packet, from) : take_reply(server, packet))
        return NF_ACCEPTED;
    server->dispatcher.query_datagrams_dropped++;
    return NF_MALFORMED;
}

/* Polling for a quick worker's answer saves a wake-up. */
static uint64_t await_events(struct nf_server *server, nf_time deadline)
{
    struct nf_poller *poller = &server->transport.poller;

    return deadline != 0 && nf_model_registry_has(&server->registry, NF_RUNNER_IMMINENT)
               ? nf_poller_wait_eagerly(poller, deadline)
               : nf_poller_wait(poller, deadline);
}

/* A lone query is run at once. If others are waiting, the sockets are drained first, so that the
 * backlog can be measured and batched. */
static void read_sockets(struct nf_server *server, bool busy)
{
    struct nf_transports *transport = &server->transport;
    nf_time deadline = nf_request_table_expire(&server->dispatcher.table, server->now);

    if (server->dispatcher.queued > 0)
        deadline = server->now + CHECK_PERIOD;
    for (int reads = 0; reads < (busy ? READS_MAX : 1); reads++) {
        uint64_t ready = await_events(server, busy ? 0 : deadline);

        server->now = nf_now();
        if (!ready)
            break;
        nf_transports_poll(transport, ready, &server->receiver);
        nf_transports_flush(transport);
    }
    if (server->dispatcher.queued > 0)
        nf_model_registry_poll(&server->registry);
}

/* Returns whether work is left. An answer that is ready still goes out after the slice's end. */
static bool work_for_a_slice(struct nf_server *server)
{
    nf_time until = server->now + SLICE;

    while (nf_dispatcher_can_work(&server->dispatcher, server->now)) {
        if (server->now >= until && !nf_model_registry_has(&server->registry, NF_RUNNER_ENDED)) {
            nf_model_registry_pass_turn(&server->registry);
            return true;
        }
        server->yield_at = server->now + LONG_LAYER;
        nf_dispatcher_work(&server->dispatcher, &server->now);
        server->now = nf_now();
    }
    return false;
}

static void yield(struct nf_yield_hook *yield_hook)
{
    struct nf_server *server = NF_CONTAINER(yield_hook, struct nf_server, yield_hook);

    if (nf_now() < server->yield_at)
        return;
    read_sockets(server, true);
    work_for_a_slice(server);
    nf_transports_flush(&server->transport);
    server->yield_at = server->now + SLICE;
}

static void *serve(void *argument)
{
    struct nf_server *server = argument;

    /* On Linux this affects only this thread. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NF_SERVING_NICENESS);
    for (bool busy = false; !server->stops;) {
        read_sockets(server, busy);
        busy = work_for_a_slice(server);
        nf_transports_flush(&server->transport);
    }
    return NULL;
}

static bool open_ciphers(struct nf_server *server, const struct nf_keyring *ring,
                         const struct nf_key *more, struct nf_error *error)
{
    const struct nf_key *keys[] = {&ring->keys[0], &ring->keys[1], more};

    for (size_t i = 0; i < NF_LENGTH(keys); i++) {
        if ((i == 0 || keys[i]->name[0]) &&
            !nf_query_cipher_open(&server->ciphers[server->cipher_count++], keys[i], error))
            return false;
    }
    return nf_query_cipher_open(&server->upstream_cipher, keys[0], error);
}

static bool seed(struct nf_dispatcher *dispatcher, struct nf_error *error)
{
    return nf_random_bytes(&dispatcher->random, sizeof dispatcher->random, error) &&
           nf_random_bytes(&dispatcher->upstream_ids, sizeof dispatcher->upstream_ids, error) &&
           nf_random_bytes(dispatcher->cookies.key.secret, NF_SECRET_SIZE, error);
}

struct nf_server *nf_server_create(const struct nf_serving *config, const struct nf_keyring *ring,
                                   struct nf_error *error)
{
    struct nf_server *server = calloc(1, sizeof *server);

    if (!server) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    server->receiver.receive = receive;
    server->yield_hook.yield = yield;
    server->registry.host.yield_hook = &server->yield_hook;
    server->registry.host.poller = &server->transport.poller;
    server->dispatcher.registry = &server->registry;
    nf_request_table_init(&server->dispatcher.table);
    /* Where libgcrypt refuses the cipher, an aggregator without models can still fold in clear. */
    bool needed = config->models[0] || config->upstream.name[0];
    if (!open_ciphers(server, ring, &config->key, error))
        server->cipher_count = 0;
    if (nf_transports_open(&server->transport, error) && (server->cipher_count > 0 || !needed) &&
        seed(&server->dispatcher, error) &&
        nf_model_registry_open(&server->registry, config, error))
        return server;
    nf_server_destroy(server);
    return NULL;
}

bool nf_server_start(struct nf_server *server, struct nf_udp_socket clients,
                     struct nf_udp_options options, struct nf_error *error)
{
    const struct nf_endpoint *upstream = &server->registry.config->upstream;
    struct nf_transports *transport = &server->transport;

    if (!nf_udp_adopt_socket(transport->udp, clients, error))
        return false;
    if (upstream->name[0]) {
        if (!nf_udp_add_socket(transport->udp, NF_UDP, (struct nf_address){0}, (struct nf_ports){0},
                               options, error))
            return false;
        server->dispatcher.upstream =
            (struct nf_query_peer){&transport->sink,
                                   &server->upstream_cipher,
                                   {upstream->addresses[0], .handle = UPSTREAM}};
    }
    return server->started =
               nf_thread_start(&server->thread, "netfold-serve", serve, server, error);
}

void nf_server_destroy(struct nf_server *server)
{
    if (!server)
        return;
    server->stops = true;
    if (server->started) {
        nf_poller_wake(&server->transport.poller);
        pthread_join(server->thread, NULL);
    }
    nf_model_registry_close(&server->registry);
    nf_transports_close(&server->transport);
    nf_request_table_clear(&server->dispatcher.table);
    for (size_t i = 0; i < NF_LENGTH(server->ciphers); i++)
        nf_query_cipher_close(&server->ciphers[i]);
    nf_query_cipher_close(&server->upstream_cipher);
    free(server);
}

void nf_server_reload(struct nf_server *server)
{
    nf_model_registry_reload(&server->registry);
}

void nf_server_put_metrics(const struct nf_server *server, struct evbuffer *page)
{
    static const char *const about[][2] = {
        {"netfold_model_queries_total", "Queries that the model ran"},
        {"netfold_model_batches_total", "Batches in which it ran them"},
        {"netfold_model_reloads_total", "Times that it was loaded again"},
        {"netfold_model_failed_reloads_total", "Times that its file was refused, and it stayed"},
        {"netfold_model_modelled_seconds_total",
         "The photonic engine's time: modelled, not measured"},
        {"netfold_model_modelled_joules_total",
         "The photonic engine's energy: modelled, not measured"},
    };
    const struct nf_model_registry *registry = &server->registry;
    bool is_photonic = registry->config->engine.kind == NF_ENGINE_PHOTONIC;

#define X(name, help) nf_metric(page, "netfold_" #name "_total", help, server->dispatcher.name);
    NF_DISPATCHER_COUNTERS(X)
#undef X
    for (size_t i = 0; i < NF_LENGTH(about) - (is_photonic ? 0 : 2); i++) {
        nf_metric_introduce(page, about[i][0], about[i][1]);
        for (const struct nf_served *served = registry->models;
             served < registry->models + registry->count; served++) {
            const double values[] = {(double)served->queries,  (double)served->batches,
                                     (double)served->reloads,  (double)served->failed_reloads,
                                     served->modelled_seconds, served->modelled_joules};

            nf_metric_sample(page, about[i][0], (const char *[]){"model", served->name, NULL},
                             values[i]);
        }
    }
}
