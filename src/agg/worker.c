#include "agg/worker.h"

#include "base/thread.h"
#include "channel/key.h"

#include <openssl/crypto.h>
#include <stdatomic.h>
#include <string.h>

struct nf_errand {
    void (*run)(struct nf_worker *worker, void *argument);
    void *argument;
};

static struct nf_seat **link_of(struct nf_worker *worker, uint64_t token)
{
    struct nf_seat **link = &worker->buckets[token % NF_WORKER_BUCKETS];

    while (*link && (*link)->token != token)
        link = &(*link)->next;
    return link;
}

/* Only an operation's last block is short. */
static bool ends_a_sum(const struct nf_packet *packet, const struct nf_node *node)
{
    const struct nf_header *header = &packet->header;

    return header->kind == NF_CONTRIBUTION && packet->length < node->config.block &&
           (header->collective == NF_ALLREDUCE || header->collective == NF_BARRIER);
}

/* The source counts too: any member of a multicast group could echo for the whole group. */
static bool answers_challenge(const struct nf_way_up *way, const struct nf_packet *echo,
                              const struct nf_address *source)
{
    const struct nf_address *parent = &way->route.remote;

    return source->port == parent->port && memcmp(source->ip, parent->ip, sizeof source->ip) == 0 &&
           CRYPTO_memcmp(echo->payload, way->challenge, sizeof way->challenge) == 0;
}

static enum nf_verdict take_echo(struct nf_way_up *way, const struct nf_packet *echo,
                                 const struct nf_route *from)
{
    if (echo->length == sizeof way->challenge && answers_challenge(way, echo, &from->remote))
        way->validated = true;
    else if (echo->length >= NF_BLOCK_MIN && way->validated)
        nf_echoes_add(&way->echoes, echo);
    else
        return NF_MALFORMED;
    return NF_ACCEPTED;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_worker *worker = NF_CONTAINER(receiver, struct nf_worker, receiver);
    const struct nf_header *header = &packet->header;
    struct nf_seat *seat = *link_of(worker, header->token);

    if (!seat)
        return NF_UNKNOWN_JOB;
    if (header->lane >= NF_LANES_MAX)
        return NF_MALFORMED;
    struct nf_way_up *way = &seat->ways[header->lane];
    /* A service that reflects datagrams returns the challenge as a hello. It would return an echo
     * of that too, and so pass for a parent. */
    if (header->kind == NF_HELLO && way->open && from->handle == way->route.handle)
        return NF_MALFORMED;
    if (header->kind == NF_HELLO)
        return nf_echo(&worker->transport.sink, packet, from);
    if (header->kind == NF_ECHO && way->open && way->epoch == header->epoch)
        return take_echo(way, packet, from);
    struct nf_node *node = seat->nodes[header->lane];
    if (!node)
        return NF_STALE;
    worker->eager = ends_a_sum(packet, node);
    if (!node->config.shared)
        return nf_node_receive(node, packet, from);
    nf_tx_queue_make_room(worker->transport.udp->tx_queue);
    return nf_xdp_receive(node, packet, from, worker->transport.udp->sockets[from->handle].port);
}

static void *fold(void *argument)
{
    struct nf_worker *worker = argument;
    struct nf_transports *transport = &worker->transport;

    while (worker->running) {
        uint64_t ready = worker->eager ? nf_poller_wait_eagerly(&transport->poller, NF_NEVER)
                                       : nf_poller_wait(&transport->poller, NF_NEVER);

        worker->eager = false;
        nf_transports_poll(transport, ready, &worker->receiver);
        nf_transports_flush(transport);
        if (ready & NF_POLLER_WOKEN) {
            const struct nf_errand *errand = atomic_load(&worker->errand);

            errand->run(worker, errand->argument);
            sem_post(&worker->errand_done);
        }
    }
    return NULL;
}

static void on_its_thread(struct nf_worker *worker, void (*run)(struct nf_worker *, void *),
                          void *argument)
{
    struct nf_errand errand = {run, argument};

    atomic_store(&worker->errand, &errand);
    nf_poller_wake(&worker->transport.poller);
    while (sem_wait(&worker->errand_done) != 0)
        continue;
    atomic_store(&worker->errand, NULL);
}

bool nf_worker_open(struct nf_worker *worker, struct nf_error *error)
{
    worker->receiver.receive = receive;
    sem_init(&worker->errand_done, 0, 0);
    if (!nf_transports_open(&worker->transport, error))
        return false;
    worker->transport.udp->flush_by_route = true;
    return true;
}

bool nf_worker_start(struct nf_worker *worker, struct nf_error *error)
{
    worker->running = true;
    if (nf_thread_start(&worker->thread, "netfold-fold", fold, worker, error))
        return true;
    worker->running = false;
    return false;
}

static void halt(struct nf_worker *worker, void *argument)
{
    (void)argument;
    worker->running = false;
}

void nf_worker_close(struct nf_worker *worker)
{
    if (worker->running) {
        on_its_thread(worker, halt, NULL);
        pthread_join(worker->thread, NULL);
    }
    nf_transports_close(&worker->transport);
    sem_destroy(&worker->errand_done);
}

/* The table changes only while the caller waits, so the caller may read it. */
bool nf_worker_knows(struct nf_worker *worker, uint64_t token)
{
    return *link_of(worker, token) != NULL;
}

static void link_seat(struct nf_worker *worker, void *argument)
{
    struct nf_seat *seat = argument;

    seat->next = NULL;
    *link_of(worker, seat->token) = seat;
}

void nf_worker_add(struct nf_worker *worker, struct nf_seat *seat)
{
    on_its_thread(worker, link_seat, seat);
}

struct clearance {
    struct nf_seat *seat;
    bool stays;
    uint16_t epoch;
    struct nf_node *nodes[NF_LANES_MAX]; /* gets those that it had */
};

static void clear_seat(struct nf_worker *worker, void *argument)
{
    struct clearance *clearance = argument;
    struct nf_seat *seat = clearance->seat;

    if (!clearance->stays)
        *link_of(worker, seat->token) = seat->next;
    memcpy(clearance->nodes, seat->nodes, sizeof seat->nodes);
    memset(seat->nodes, 0, sizeof seat->nodes);
    for (struct nf_way_up *way = seat->ways; way < seat->ways + NF_LANES_MAX; way++) {
        if (way->open && !(clearance->stays && way->epoch == clearance->epoch)) {
            nf_udp_remove_socket(worker->transport.udp, way->route.handle);
            way->open = false;
        }
    }
}

/* Freeing takes time, so it is not left to the fold thread. */
static void clear(struct nf_worker *worker, struct clearance *clearance)
{
    on_its_thread(worker, clear_seat, clearance);
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++)
        nf_node_destroy(clearance->nodes[lane]);
}

void nf_worker_remove(struct nf_worker *worker, struct nf_seat *seat)
{
    clear(worker, &(struct clearance){seat});
}

void nf_worker_clear(struct nf_worker *worker, struct nf_seat *seat, uint16_t epoch)
{
    clear(worker, &(struct clearance){seat, true, epoch});
}

struct visit {
    struct nf_seat *seat;
    struct nf_greeting *greeting;
    struct nf_address local;
    struct nf_udp_options options;
    struct nf_error *error;
    bool ok;
};

/* Points the way at the greeting's parent, with a new challenge. A node of the running plan has its
 * own copy of the route, and goes on using the socket. */
static bool aim_way(struct nf_worker *worker, struct nf_way_up *way, const struct visit *visit)
{
    uint32_t socket = way->route.handle;
    uint8_t challenge[NF_CHALLENGE_SIZE];

    if (!nf_random_bytes(challenge, sizeof challenge, visit->error))
        return false;
    if (!way->open) {
        const struct nf_udp_socket *udp =
            nf_udp_add_socket(worker->transport.udp, NF_UDP, visit->local, (struct nf_ports){0},
                              visit->options, visit->error);

        if (!udp)
            return false;
        socket = (uint32_t)(udp - worker->transport.udp->sockets);
    }
    *way = (struct nf_way_up){
        true, visit->greeting->epoch, {visit->greeting->parent, .handle = socket}};
    memcpy(way->challenge, challenge, sizeof challenge);
    return true;
}

static void greet(struct nf_worker *worker, void *argument)
{
    static const char zeros[NF_BLOCK_MAX];
    struct visit *visit = argument;
    struct nf_greeting *greeting = visit->greeting;
    struct nf_way_up *way = &visit->seat->ways[greeting->lane];
    struct nf_sink *sink = &worker->transport.sink;
    struct nf_header hello = {
        visit->seat->token,     .epoch = greeting->epoch,       .lane = greeting->lane,
        .flow = greeting->flow, .version = NF_PROTOCOL_VERSION, .kind = NF_HELLO};

    visit->ok = (way->open && way->epoch == greeting->epoch) || aim_way(worker, way, visit);
    if (!visit->ok)
        return;
    greeting->echoes = way->echoes;
    if (!way->validated)
        sink->send(sink, &(struct nf_send){&way->route, &hello, way->challenge,
                                           sizeof way->challenge, 1, false});
    for (size_t i = 0; way->validated && i < NF_HELLO_SIZES_MAX && greeting->sizes[i] > 0; i++)
        sink->send(sink,
                   &(struct nf_send){&way->route, &hello, zeros, greeting->sizes[i], 1, false});
    nf_transports_flush(&worker->transport);
}

bool nf_worker_greet(struct nf_worker *worker, struct nf_seat *seat, struct nf_greeting *greeting,
                     struct nf_address local, struct nf_udp_options options, struct nf_error *error)
{
    struct visit visit = {seat, greeting, local, options, error};

    on_its_thread(worker, greet, &visit);
    return visit.ok;
}

struct nf_node *nf_worker_make_node(struct nf_worker *worker, struct nf_xdp_region *region,
                                    const struct nf_node_config *config)
{
    struct nf_sink *sink = &worker->transport.sink;

    return region->memory ? nf_xdp_make_node(region, config, sink, &worker->counters)
                          : nf_node_create(config, sink, &worker->counters);
}

struct delivery {
    struct nf_node **place;
    struct nf_node *node;
};

static void deliver(struct nf_worker *worker, void *argument)
{
    const struct delivery *delivery = argument;

    (void)worker;
    *delivery->place = delivery->node;
}

void nf_worker_install(struct nf_worker *worker, struct nf_seat *seat, uint32_t lane,
                       struct nf_node *node)
{
    on_its_thread(worker, deliver, &(struct delivery){&seat->nodes[lane], node});
}

static void copy_counts(struct nf_worker *worker, void *argument)
{
    struct nf_worker_counts *counts = argument;

    counts->counters = worker->counters;
    memcpy(counts->verdicts, worker->receiver.verdicts, sizeof counts->verdicts);
    counts->refused = nf_tx_queue_refused(worker->transport.udp->tx_queue);
}

struct nf_worker_counts nf_worker_count(struct nf_worker *worker)
{
    struct nf_worker_counts counts = {0};

    on_its_thread(worker, copy_counts, &counts);
    return counts;
}
