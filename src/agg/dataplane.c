#include "agg/dataplane.h"

#include "base/thread.h"
#include "net/transport.h"

#include <errno.h>
#include <linux/filter.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 1024
/* Stock Linux gives a socket 208 KiB. So the port gets as many sockets as make up this much, and a
 * filter deals the children out over them. */
#define BUFFER_WANTED (8 * NF_MIB)
#define LANE_STRIDE 7

struct errand {
    void (*run)(struct nf_dataplane *dataplane, void *argument);
    void *argument;
};

struct nf_dataplane {
    struct nf_receiver receiver;
    struct nf_transport transport;
    struct nf_counters counters;
    struct nf_job *buckets[BUCKETS];
    pthread_t thread;
    bool running;
    _Atomic(const struct errand *) errand;
    sem_t errand_done;
};

static struct nf_job **link_of(struct nf_dataplane *dataplane, uint64_t token)
{
    struct nf_job **link = &dataplane->buckets[token % BUCKETS];

    while (*link && (*link)->token != token)
        link = &(*link)->next;
    return link;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_dataplane *dataplane = NF_CONTAINER(receiver, struct nf_dataplane, receiver);
    const struct nf_header *header = &packet->header;
    const struct nf_job *job = *link_of(dataplane, header->token);

    if (!job)
        return NF_UNKNOWN_JOB;
    if (header->kind == NF_HELLO)
        return nf_echo(nf_outbox_sink(dataplane->transport.outbox), packet, from, job->host);
    if (header->lane >= NF_LANES_MAX || !job->nodes[header->lane])
        return NF_MALFORMED;
    return nf_node_receive(job->nodes[header->lane], packet, from);
}

static void *fold(void *argument)
{
    struct nf_dataplane *dataplane = argument;
    struct nf_transport *transport = &dataplane->transport;

    while (dataplane->running) {
        uint64_t ready = nf_poller_wait(&transport->poller, NF_NEVER);

        nf_transport_read(transport, ready, &dataplane->receiver);
        nf_outbox_flush(transport->outbox);
        if (ready & NF_POLLER_WOKEN) {
            const struct errand *errand = atomic_load(&dataplane->errand);

            errand->run(dataplane, errand->argument);
            sem_post(&dataplane->errand_done);
        }
    }
    return NULL;
}

static void on_fold_thread(struct nf_dataplane *dataplane,
                           void (*run)(struct nf_dataplane *, void *), void *argument)
{
    struct errand errand = {run, argument};

    atomic_store(&dataplane->errand, &errand);
    nf_poller_wake(&dataplane->transport.poller);
    while (sem_wait(&dataplane->errand_done) != 0)
        continue;
    atomic_store(&dataplane->errand, NULL);
}

/* ---- Jobs ---- */

static void link_job(struct nf_dataplane *dataplane, void *argument)
{
    struct nf_job *job = argument;

    job->next = NULL;
    *link_of(dataplane, job->token) = job;
}

static void unlink_job(struct nf_dataplane *dataplane, void *argument)
{
    struct nf_job *job = argument;

    *link_of(dataplane, job->token) = job->next;
}

bool nf_dataplane_add(struct nf_dataplane *dataplane, struct nf_job *job)
{
    /* The table changes only while this thread waits, so this thread may read it. */
    if (*link_of(dataplane, job->token))
        return false;
    on_fold_thread(dataplane, link_job, job);
    return true;
}

static void free_nodes(struct nf_node *nodes[NF_LANES_MAX])
{
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++)
        nf_node_destroy(nodes[lane]);
}

struct delivery {
    struct nf_job *job;
    struct nf_node *nodes[NF_LANES_MAX];
};

static void hand_nodes(struct nf_dataplane *dataplane, void *argument)
{
    const struct delivery *delivery = argument;

    (void)dataplane;
    memcpy(delivery->job->nodes, delivery->nodes, sizeof delivery->nodes);
}

bool nf_dataplane_install(struct nf_dataplane *dataplane, struct nf_job *job,
                          const struct nf_node_config *configs, uint32_t count)
{
    struct nf_sink *sink = nf_outbox_sink(dataplane->transport.outbox);
    struct delivery made = {.job = job};

    for (uint32_t i = 0; i < count; i++) {
        made.nodes[configs[i].lane] = nf_node_create(&configs[i], sink, &dataplane->counters);
        if (!made.nodes[configs[i].lane]) {
            free_nodes(made.nodes);
            return false;
        }
    }
    on_fold_thread(dataplane, hand_nodes, &made);
    return true;
}

void nf_dataplane_remove(struct nf_dataplane *dataplane, struct nf_job *job)
{
    on_fold_thread(dataplane, unlink_job, job);
    free_nodes(job->nodes);
}

static void copy_counts(struct nf_dataplane *dataplane, void *argument)
{
    struct nf_dataplane_counts *counts = argument;

    counts->counters = dataplane->counters;
    memcpy(counts->verdicts, dataplane->receiver.verdicts, sizeof counts->verdicts);
    counts->refused = nf_outbox_refused(dataplane->transport.outbox);
}

struct nf_dataplane_counts nf_dataplane_count(struct nf_dataplane *dataplane)
{
    struct nf_dataplane_counts counts = {0};

    on_fold_thread(dataplane, copy_counts, &counts);
    return counts;
}

/* ---- Sockets ---- */

/* socket = (child + LANE_STRIDE * lane + the token's first byte) mod the number of sockets */
static bool steer(const struct nf_transport *transport, struct nf_error *error)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct nf_header, lane)),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, LANE_STRIDE),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct nf_header, child)),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct nf_header, token)),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, transport->count),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_fprog program = {NF_LENGTH(code), code};

    return setsockopt(transport->sockets[0].fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                      sizeof program) == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot share the UDP port: %s", strerror(errno));
}

uint32_t nf_dataplane_credit(const struct nf_dataplane *dataplane,
                             const struct nf_node_config *configs, uint32_t count)
{
    const struct nf_transport *transport = &dataplane->transport;
    uint32_t children[NF_SOCKETS_MAX] = {0};
    uint64_t most = 1;

    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t child = 0; child < configs[i].children; child++)
            most = nf_max(most,
                          ++children[(child + LANE_STRIDE * configs[i].lane) % transport->count]);
    }
    return (uint32_t)nf_max(nf_udp_capacity(transport->sockets[0].buffer, configs->block) / most,
                            1);
}

static bool open_sockets(struct nf_transport *transport, struct nf_address address,
                         struct nf_udp_options options, struct nf_error *error)
{
    if (!nf_transport_open(transport, error))
        return false;
    do {
        if (!nf_transport_add(transport, NF_UDP_SHARED, address, (struct nf_ports){0}, options,
                              error))
            return false;
    } while (transport->count < NF_SOCKETS_MAX &&
             (uint64_t)transport->count * transport->sockets[0].buffer < BUFFER_WANTED);
    return transport->count == 1 || steer(transport, error);
}

static void release(struct nf_dataplane *dataplane)
{
    nf_transport_close(&dataplane->transport);
    sem_destroy(&dataplane->errand_done);
    free(dataplane);
}

struct nf_dataplane *nf_dataplane_start(struct nf_address address, struct nf_udp_options options,
                                        struct nf_error *error)
{
    struct nf_dataplane *dataplane = calloc(1, sizeof *dataplane);

    if (!dataplane) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    dataplane->receiver.receive = receive;
    dataplane->running = true;
    sem_init(&dataplane->errand_done, 0, 0);
    if (open_sockets(&dataplane->transport, address, options, error) &&
        nf_thread_start(&dataplane->thread, "netfold-fold", fold, dataplane, error))
        return dataplane;
    release(dataplane);
    return NULL;
}

static void halt(struct nf_dataplane *dataplane, void *argument)
{
    (void)argument;
    dataplane->running = false;
}

void nf_dataplane_stop(struct nf_dataplane *dataplane)
{
    if (!dataplane)
        return;
    on_fold_thread(dataplane, halt, NULL);
    pthread_join(dataplane->thread, NULL);
    release(dataplane);
}
