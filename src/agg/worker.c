#include "agg/worker.h"

#include "base/thread.h"
#include "channel/key.h"

#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct nf_worker_call {
    void (*run)(struct nf_worker *worker, void *argument);
    void *argument;
};

static struct nf_job_shard **link_of(struct nf_worker *worker, uint64_t token)
{
    struct nf_job_shard **link = &worker->buckets[token % NF_WORKER_BUCKETS];

    while (*link && (*link)->token != token)
        link = &(*link)->next;
    return link;
}

/* Only an operation's last block is shorter than the others. */
static bool ends_a_sum(const struct nf_packet *packet, const struct nf_node *node)
{
    const struct nf_header *header = &packet->header;

    return header->kind == NF_CONTRIBUTION && packet->length < node->config.block &&
           (header->collective == NF_ALLREDUCE || header->collective == NF_BARRIER);
}

/* The source is checked too, because any member of a multicast group could echo for the whole
 * group. */
static bool answers_challenge(const struct nf_parent_path *path, const struct nf_packet *echo,
                              const struct nf_address *source)
{
    return echo->length == sizeof path->challenge &&
           memcmp(source->ip, path->route.remote.ip, sizeof source->ip) == 0 &&
           CRYPTO_memcmp(echo->payload, path->challenge, sizeof path->challenge) == 0;
}

/* The fallback is challenged anew if the path changes to it. */
static enum nf_verdict take_other_echo(struct nf_parent_path *path, const struct nf_packet *echo,
                                       const struct nf_route *from)
{
    if (!nf_route_is_dialled(from) || !answers_challenge(path, echo, &from->remote))
        return NF_STALE;
    path->fallback_echoed = true;
    return NF_ACCEPTED;
}

static enum nf_verdict take_echo(struct nf_parent_path *path, const struct nf_packet *echo,
                                 const struct nf_route *from)
{
    if (from->transport != path->route.transport)
        return take_other_echo(path, echo, from);
    if (from->remote.port == path->route.remote.port &&
        answers_challenge(path, echo, &from->remote))
        path->validated = true;
    else if (echo->length < NF_BLOCK_MIN || !path->validated)
        return NF_MALFORMED;
    else if (!nf_path_test_take_echo(&path->test, echo))
        nf_echoes_add(&path->echoes, echo);
    return NF_ACCEPTED;
}

static bool comes_from_parent(const struct nf_parent_path *path, const struct nf_route *from)
{
    return nf_route_is_dialled(from) ||
           (from->transport == NF_TRANSPORT_UDP && path->open && from->handle == path->socket);
}

static void flush_nodes(struct nf_worker *worker)
{
    for (uint32_t i = 0; i < worker->unflushed_count; i++)
        nf_node_flush(worker->unflushed[i]);
    worker->unflushed_count = 0;
}

static void note_unflushed(struct nf_worker *worker, struct nf_node *node)
{
    if (worker->unflushed_count > 0 && worker->unflushed[worker->unflushed_count - 1] == node)
        return;
    if (worker->unflushed_count == NF_LENGTH(worker->unflushed))
        flush_nodes(worker);
    worker->unflushed[worker->unflushed_count++] = node;
}

/* No datagram comes to port 0. So the kernel's engine never learns a link to a neighbour on TCP,
 * and leaves to this thread whatever must be sent there. */
static uint16_t port_for_xdp(const struct nf_worker *worker, const struct nf_route *from)
{
    return from->transport == NF_TRANSPORT_UDP ? worker->transports.udp->sockets[from->handle].port
                                               : 0;
}

struct destination {
    struct nf_worker *worker;
    struct nf_job_shard *shard;
    struct nf_node *node;
};

static enum nf_verdict deliver(void *context, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_worker *worker = ((struct destination *)context)->worker;
    struct nf_node *node = ((struct destination *)context)->node;

    worker->busy_poll = ends_a_sum(packet, node);
    if (!node->config.shared)
        return nf_node_receive(node, packet, from);
    nf_tx_queue_make_room(worker->transports.udp->tx_queue);
    return nf_xdp_receive(node, packet, from, port_for_xdp(worker, from));
}

static enum nf_verdict take_unsealed(void *context, const struct nf_packet *packet,
                                     const struct nf_route *from)
{
    struct destination *destination = context;
    struct nf_job_shard *shard = destination->shard;
    const struct nf_header *header = &packet->header;
    struct nf_parent_path *path = &shard->paths[header->lane];

    /* A service that reflects datagrams returns the challenge as a hello. It would return an echo
     * of that too, and so pass for a parent. */
    if (header->kind == NF_HELLO && comes_from_parent(path, from))
        return NF_MALFORMED;
    if (header->kind == NF_HELLO)
        return nf_echo(&shard->sealer.sink, packet, from);
    if (header->kind == NF_ECHO && path->open && path->epoch == header->epoch)
        return take_echo(path, packet, from);
    destination->node = shard->nodes[header->lane];
    if (!destination->node)
        return NF_STALE;
    note_unflushed(destination->worker, destination->node);
    return nf_unbundle(destination->worker->reassembly, packet, from, deliver, destination);
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_worker *worker = NF_CONTAINER(receiver, struct nf_worker, receiver);
    struct nf_job_shard *shard = *link_of(worker, packet->header.token);

    if (!shard)
        return NF_UNKNOWN_JOB;
    return nf_unseal(&shard->sealer, packet, from, take_unsealed,
                     &(struct destination){worker, shard});
}

static void *run_fold_thread(void *argument)
{
    struct nf_worker *worker = argument;
    struct nf_transports *transports = &worker->transports;

    while (worker->running) {
        uint64_t ready = worker->busy_poll ? nf_poller_wait_eagerly(&transports->poller, NF_NEVER)
                                           : nf_poller_wait(&transports->poller, NF_NEVER);

        worker->busy_poll = false;
        nf_transports_poll(transports, ready, &worker->receiver);
        flush_nodes(worker);
        nf_transports_flush(transports);
        if (ready & NF_POLLER_WOKEN) {
            const struct nf_worker_call *call = atomic_load(&worker->call);

            call->run(worker, call->argument);
            sem_post(&worker->call_done);
        }
    }
    return NULL;
}

static void call_on_fold_thread(struct nf_worker *worker, void (*run)(struct nf_worker *, void *),
                                void *argument)
{
    struct nf_worker_call call = {run, argument};

    atomic_store(&worker->call, &call);
    nf_poller_wake(&worker->transports.poller);
    while (sem_wait(&worker->call_done) != 0)
        continue;
    atomic_store(&worker->call, NULL);
}

bool nf_worker_open(struct nf_worker *worker, struct nf_error *error)
{
    worker->receiver.receive = receive;
    sem_init(&worker->call_done, 0, 0);
    if (!nf_transports_open(&worker->transports, error))
        return false;
    nf_tx_queue_group_by_route(worker->transports.udp->tx_queue);
    worker->reassembly = nf_reassembly_create(NF_BLOCK_MAX);
    return worker->reassembly || nf_fail_memory(error);
}

bool nf_worker_start(struct nf_worker *worker, struct nf_error *error)
{
    worker->running = true;
    if (nf_thread_start(&worker->thread, "netfold-fold", run_fold_thread, worker, error))
        return true;
    worker->running = false;
    return false;
}

static void stop_folding(struct nf_worker *worker, void *argument)
{
    (void)argument;
    worker->running = false;
}

void nf_worker_close(struct nf_worker *worker)
{
    if (worker->running) {
        call_on_fold_thread(worker, stop_folding, NULL);
        pthread_join(worker->thread, NULL);
    }
    nf_transports_close(&worker->transports);
    free(worker->reassembly);
    sem_destroy(&worker->call_done);
}

/* The table changes only while the control thread waits for a call, so that thread may read it. */
bool nf_worker_has_job(struct nf_worker *worker, uint64_t token)
{
    return *link_of(worker, token) != NULL;
}

static void link_shard(struct nf_worker *worker, void *argument)
{
    struct nf_job_shard *shard = argument;

    shard->next = NULL;
    *link_of(worker, shard->token) = shard;
}

void nf_worker_add(struct nf_worker *worker, struct nf_job_shard *shard)
{
    call_on_fold_thread(worker, link_shard, shard);
}

struct adopt_request {
    int fd;
    uint64_t token;
};

static void adopt_connection(struct nf_worker *worker, void *argument)
{
    const struct adopt_request *request = argument;

    nf_tcp_adopt(worker->transports.tcp, request->fd, request->token);
}

void nf_worker_adopt(struct nf_worker *worker, int fd, uint64_t token)
{
    call_on_fold_thread(worker, adopt_connection, &(struct adopt_request){fd, token});
}

struct clear_request {
    struct nf_job_shard *shard;
    const struct nf_node_config *next; /* A node of the job's next plan, or NULL if the job ends. */
    struct nf_node *nodes[NF_LANES_MAX]; /* Output: the nodes that were taken out. */
};

static void clear_shard(struct nf_worker *worker, void *argument)
{
    struct clear_request *request = argument;
    struct nf_job_shard *shard = request->shard;

    if (request->next) {
        nf_sealer_begin_plan(&shard->sealer, request->next->participant);
        shard->sealer.path_faults = request->next->path_faults;
    } else {
        *link_of(worker, shard->token) = shard->next;
        nf_tcp_remove_job(worker->transports.tcp, shard->token);
    }
    memcpy(request->nodes, shard->nodes, sizeof shard->nodes);
    memset(shard->nodes, 0, sizeof shard->nodes);
    for (struct nf_parent_path *path = shard->paths; path < shard->paths + NF_LANES_MAX; path++) {
        if (path->open && !(request->next && path->epoch == request->next->epoch)) {
            nf_udp_remove_socket(worker->transports.udp, path->socket);
            path->open = false;
        }
    }
}

/* Freeing nodes is slow, so the control thread does it. */
static void clear(struct nf_worker *worker, struct clear_request *request)
{
    call_on_fold_thread(worker, clear_shard, request);
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++)
        nf_node_destroy(request->nodes[lane]);
}

void nf_worker_remove(struct nf_worker *worker, struct nf_job_shard *shard)
{
    clear(worker, &(struct clear_request){shard});
}

void nf_worker_clear(struct nf_worker *worker, struct nf_job_shard *shard,
                     const struct nf_node_config *node)
{
    clear(worker, &(struct clear_request){shard, node});
}

struct probe_request {
    struct nf_job_shard *shard;
    struct nf_probe_round *probe;
    struct nf_address local;
    struct nf_udp_options options;
    struct nf_error *error;
    bool ok;
};

/* Points the path at the probe's parent, with a new challenge. A node of the running plan has its
 * own copy of the route, and goes on using the socket. */
static bool reset_path(struct nf_worker *worker, struct nf_parent_path *path,
                       const struct probe_request *request)
{
    const struct nf_probe_round *probe = request->probe;
    uint32_t socket = path->socket;
    uint8_t challenge[NF_CHALLENGE_SIZE];

    if (!nf_random_bytes(challenge, sizeof challenge, request->error))
        return false;
    if (!path->open) {
        const struct nf_udp_socket *udp =
            nf_udp_add_socket(worker->transports.udp, NF_UDP, request->local, (struct nf_ports){0},
                              request->options, request->error);

        if (!udp)
            return false;
        socket = (uint32_t)(udp - worker->transports.udp->sockets);
    }
    struct nf_neighbour parent = {.rank = probe->participant,
                                  .address = probe->parent,
                                  .socket = socket,
                                  .over_tcp = probe->over_tcp,
                                  .shard = probe->shard};

    *path = (struct nf_parent_path){true, probe->epoch,
                                    nf_transports_route(&worker->transports, &parent), socket};
    path->test = nf_path_test_begin(&path->route);
    memcpy(path->challenge, challenge, sizeof challenge);
    return true;
}

static bool is_current(const struct nf_parent_path *path, const struct nf_probe_round *probe)
{
    return path->open && path->epoch == probe->epoch &&
           nf_route_is_dialled(&path->route) == probe->over_tcp;
}

static void challenge_fallback(struct nf_worker *worker, const struct probe_request *request,
                               const struct nf_header *hello)
{
    const struct nf_parent_path *path = &request->shard->paths[hello->lane];
    struct nf_sink *sink = &request->shard->sealer.sink;
    struct nf_neighbour parent = {.rank = request->probe->participant,
                                  .address = path->route.remote,
                                  .over_tcp = true,
                                  .shard = request->probe->shard};

    parent.address.port = request->probe->fallback_port;
    struct nf_route route = nf_transports_route(&worker->transports, &parent);
    sink->send(sink, &(struct nf_send){&route, hello, path->challenge, sizeof path->challenge, 1});
}

static void probe_path(struct nf_worker *worker, void *argument)
{
    static const char zeros[NF_BLOCK_MAX];
    struct probe_request *request = argument;
    struct nf_probe_round *probe = request->probe;
    struct nf_parent_path *path = &request->shard->paths[probe->lane];
    struct nf_sink *sink = &request->shard->sealer.sink;
    struct nf_header hello = {
        request->shard->token, .epoch = probe->epoch,          .lane = probe->lane,
        .flow = probe->flow,   .version = NF_PROTOCOL_VERSION, .kind = NF_HELLO};

    request->ok = is_current(path, probe) || reset_path(worker, path, request);
    if (!request->ok)
        return;
    probe->echoes = path->echoes;
    probe->test = path->test;
    probe->fallback_echoed = path->fallback_echoed;
    path->fallback_echoed = false;
    if (probe->fallback_port != 0)
        challenge_fallback(worker, request, &hello);
    if (!path->validated)
        sink->send(sink, &(struct nf_send){&path->route, &hello, path->challenge,
                                           sizeof path->challenge, 1});
    for (size_t i = 0; path->validated && i < NF_HELLO_SIZES_MAX && probe->sizes[i] > 0; i++)
        sink->send(sink, &(struct nf_send){&path->route, &hello, zeros, probe->sizes[i], 1});
    nf_path_test_send(&path->test, sink,
                      (struct nf_send){&path->route, &hello, zeros, path->echoes.block});
    nf_transports_flush(&worker->transports);
}

bool nf_worker_probe_path(struct nf_worker *worker, struct nf_job_shard *shard,
                          struct nf_probe_round *probe, struct nf_address local,
                          struct nf_udp_options options, struct nf_error *error)
{
    struct probe_request request = {shard, probe, local, options, error};

    call_on_fold_thread(worker, probe_path, &request);
    return request.ok;
}

struct nf_node *nf_worker_make_node(struct nf_worker *worker, struct nf_job_shard *shard,
                                    struct nf_xdp_region *region,
                                    const struct nf_node_config *config)
{
    struct nf_sink *sink = &shard->sealer.sink;

    return region->memory ? nf_xdp_make_node(region, config, sink, &worker->counters)
                          : nf_node_create(config, sink, &worker->counters);
}

struct install_request {
    struct nf_node **place;
    struct nf_node *node;
};

static void install_node(struct nf_worker *worker, void *argument)
{
    const struct install_request *request = argument;

    (void)worker;
    *request->place = request->node;
}

void nf_worker_install(struct nf_worker *worker, struct nf_job_shard *shard, uint32_t lane,
                       struct nf_node *node)
{
    call_on_fold_thread(worker, install_node, &(struct install_request){&shard->nodes[lane], node});
}

static void copy_counts(struct nf_worker *worker, void *argument)
{
    struct nf_worker_counts *counts = argument;

    counts->counters = worker->counters;
    memcpy(counts->verdicts, worker->receiver.verdicts, sizeof counts->verdicts);
    counts->refused = nf_tx_queue_refused(worker->transports.udp->tx_queue);
}

struct nf_worker_counts nf_worker_count(struct nf_worker *worker)
{
    struct nf_worker_counts counts = {0};

    call_on_fold_thread(worker, copy_counts, &counts);
    return counts;
}
