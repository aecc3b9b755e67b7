#include "inference/server/server.h"

#include "base/clock.h"
#include "base/thread.h"
#include "inference/server/desk.h"
#include "transport/transports.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define NICENESS 10                     /* so that a flood takes little of a fold thread's core */
#define SLICE (200 * NF_MICROSECOND)    /* of work, between looks at the sockets */
#define LONG_LAYER (5 * NF_MILLISECOND) /* after which it looks during one */
#define CROWDED (100 * NF_MILLISECOND)  /* between looks for room */
#define READS_MAX 16                    /* in a row, while queries wait */

enum {
    CLIENTS,
    UPSTREAM
};

struct nf_server {
    struct nf_receiver receiver;
    struct nf_bystander bystander;
    struct nf_transports transport;
    struct nf_seal seals[3]; /* the cluster's first */
    unsigned seal_count;
    nf_time now;
    pthread_t thread;
    bool started;
    _Atomic bool stops;
    struct nf_shelf shelf;
    struct nf_desk desk;
};

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_server *server = NF_CONTAINER(receiver, struct nf_server, receiver);
    uint8_t kind = packet->header.kind;
    bool expected = from->handle == CLIENTS ? kind == NF_QUERY || kind == NF_POLL
                                            : kind >= NF_MISSING && kind <= NF_WAIT;
    unsigned seals = from->handle == CLIENTS ? server->seal_count : 1;
    struct nf_datagram datagram;

    for (const struct nf_seal *seal = server->seals; expected && seal < server->seals + seals;
         seal++) {
        if (!nf_datagram_read(&datagram, seal, packet))
            continue;
        if (from->handle == CLIENTS)
            nf_desk_from_client(&server->desk, &datagram,
                                &(struct nf_post){&server->transport.sink, seal, *from},
                                server->now);
        else
            nf_desk_from_upstream(&server->desk, &datagram, server->now);
        return NF_ACCEPTED;
    }
    server->desk.query_datagrams_dropped++;
    return NF_MALFORMED;
}

/* A lone query is worked on at once. Behind others, all that has come is read first, so that the
 * backlog is where it can be seen and batched. */
static void read_sockets(struct nf_server *server, bool busy)
{
    struct nf_transports *transport = &server->transport;
    nf_time deadline = nf_cases_expire(&server->desk.cases, server->now);

    if (server->desk.queued > 0)
        deadline = server->now + CROWDED;
    for (int reads = 0; reads < (busy ? READS_MAX : 1); reads++) {
        uint64_t ready = nf_poller_wait(&transport->poller, busy ? 0 : deadline);

        server->now = nf_now();
        if (!ready)
            return;
        nf_transports_poll(transport, ready, &server->receiver);
        nf_transports_flush(transport);
    }
}

static void attend(struct nf_bystander *bystander)
{
    struct nf_server *server = NF_CONTAINER(bystander, struct nf_server, bystander);

    if (nf_now() > server->now + LONG_LAYER)
        read_sockets(server, true);
}

/* Returns whether work is left. An answer that is ready still goes out after the slice's end. */
static bool work_for_a_slice(struct nf_server *server)
{
    nf_time until = server->now + SLICE;

    while (nf_desk_can_work(&server->desk, server->now)) {
        if (server->now >= until && !nf_shelf_has_ended(&server->shelf))
            return true;
        nf_desk_work(&server->desk, &server->now);
        server->now = nf_now();
    }
    return false;
}

static void *serve(void *argument)
{
    struct nf_server *server = argument;

    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS); /* of this thread */
    for (bool busy = false; !server->stops;) {
        read_sockets(server, busy);
        busy = work_for_a_slice(server);
        nf_transports_flush(&server->transport);
    }
    return NULL;
}

static bool open_seals(struct nf_server *server, const struct nf_keyring *ring,
                       const struct nf_key *more, struct nf_error *error)
{
    const struct nf_key *keys[] = {&ring->keys[0], &ring->keys[1], more};

    for (size_t i = 0; i < NF_LENGTH(keys); i++) {
        if ((i == 0 || keys[i]->name[0]) &&
            !nf_seal_open(&server->seals[server->seal_count++], keys[i], error))
            return false;
    }
    return true;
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
    server->bystander.attend = attend;
    server->shelf.bystander = &server->bystander;
    server->desk.shelf = &server->shelf;
    nf_cases_start(&server->desk.cases);
    /* Where OpenSSL has no SipHash, as under FIPS, an aggregator without models can still fold. */
    bool needed = config->models[0] || config->upstream.name[0];
    if (!open_seals(server, ring, &config->key, error))
        server->seal_count = 0;
    if (nf_transports_open(&server->transport, error) && (server->seal_count > 0 || !needed) &&
        nf_random_bytes(&server->desk.random, sizeof server->desk.random, error) &&
        nf_shelf_open(&server->shelf, config, error))
        return server;
    nf_server_destroy(server);
    return NULL;
}

bool nf_server_start(struct nf_server *server, struct nf_address address,
                     struct nf_udp_options options, struct nf_error *error)
{
    const struct nf_endpoint *upstream = &server->shelf.config->upstream;
    struct nf_transports *transport = &server->transport;

    if (!nf_udp_add_socket(transport->udp, NF_UDP_SHARED, address, (struct nf_ports){0}, options,
                           error))
        return false;
    if (upstream->name[0]) {
        if (!nf_udp_add_socket(transport->udp, NF_UDP, (struct nf_address){0}, (struct nf_ports){0},
                               options, error))
            return false;
        server->desk.upstream = (struct nf_post){
            &transport->sink, server->seals, {upstream->addresses[0], .handle = UPSTREAM}};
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
    nf_transports_close(&server->transport);
    nf_shelf_close(&server->shelf);
    nf_cases_clear(&server->desk.cases);
    for (size_t i = 0; i < NF_LENGTH(server->seals); i++)
        nf_seal_close(&server->seals[i]);
    free(server);
}

void nf_server_reload(struct nf_server *server)
{
    nf_shelf_reload(&server->shelf);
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
    const struct nf_shelf *shelf = &server->shelf;

#define X(name, help) nf_metric(page, "netfold_" #name "_total", help, server->desk.name);
    NF_DESK_COUNTERS(X)
#undef X
    for (size_t i = 0; i < NF_LENGTH(about) - (shelf->config->is_photonic ? 0 : 2); i++) {
        nf_metric_introduce(page, about[i][0], about[i][1]);
        for (const struct nf_served *served = shelf->models; served < shelf->models + shelf->count;
             served++) {
            const double values[] = {(double)served->queries,  (double)served->batches,
                                     (double)served->reloads,  (double)served->failed_reloads,
                                     served->modelled_seconds, served->modelled_joules};

            nf_metric_sample(page, about[i][0], (const char *[]){"model", served->name, NULL},
                             values[i]);
        }
    }
}
