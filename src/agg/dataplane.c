#include "agg/dataplane.h"

#include "daemon/event_log.h"
#include "transport/udp_divert.h"
#include "transport/udp_self_test.h"

#include <errno.h>
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Stock Linux gives a socket 208 KiB. So the port gets as many sockets as make up this much, and a
 * filter spreads the children over them. */
#define BUFFER_WANTED (8 * NF_MIB)
#define SHARED_SOCKETS_MAX 32
#define LANE_STRIDE 7
/* A probe counts against no quota, and each stream that a sealer remembers takes a cipher. */
#define STREAMS_WITHOUT_PLAN 64

struct nf_dataplane {
    struct nf_address local; /* Its port is 0. */
    struct nf_udp_options options;
    const struct nf_xdp *xdp;
    uint32_t threads;
    uint32_t sockets;             /* How many each thread has on the shared port. */
    struct nf_udp_socket queries; /* It is closed once the server has taken it. */
    struct nf_error unsteered;    /* Why there is only one socket, if the kernel is the reason. */
    struct nf_error unstarted;    /* Why there are fewer threads, if some could not start. */
    struct nf_worker workers[];
};

/* The token spreads the jobs over the threads. */
static uint32_t thread_of(const struct nf_dataplane *dataplane, uint64_t token, uint8_t flow)
{
    return (flow + (uint32_t)(uint8_t)token) % dataplane->threads;
}

/* ---- Jobs ---- */

static void free_shards(const struct nf_dataplane *dataplane, struct nf_job *job)
{
    for (uint32_t i = 0; i < dataplane->threads; i++)
        nf_sealer_free(&job->shards[i].sealer);
    free(job->shards);
    job->shards = NULL;
}

static bool make_shards(struct nf_dataplane *dataplane, struct nf_job *job, struct nf_error *error)
{
    job->shards = calloc(dataplane->threads, sizeof *job->shards);
    if (!job->shards)
        return nf_fail_memory(error);
    for (uint32_t i = 0; i < dataplane->threads; i++) {
        struct nf_job_shard *shard = &job->shards[i];

        shard->token = job->token;
        nf_sealer_init(&shard->sealer, &dataplane->workers[i].transports.sink);
        shard->sealer.received_max = STREAMS_WITHOUT_PLAN;
        if (!nf_sealing_open(&job->sealing, &shard->sealer, i, error)) {
            free_shards(dataplane, job);
            return false;
        }
    }
    return true;
}

bool nf_dataplane_add(struct nf_dataplane *dataplane, struct nf_job *job, struct nf_error *error)
{
    if (nf_worker_has_job(dataplane->workers, job->token))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the token is in use");
    if (!make_shards(dataplane, job, error))
        return false;
    for (uint32_t i = 0; i < dataplane->threads; i++)
        nf_worker_add(&dataplane->workers[i], &job->shards[i]);
    return true;
}

void nf_dataplane_adopt(struct nf_dataplane *dataplane, int fd, const struct nf_preface *preface)
{
    struct nf_worker *worker =
        &dataplane->workers[thread_of(dataplane, preface->token, preface->flow)];

    if (nf_worker_has_job(worker, preface->token))
        nf_worker_adopt(worker, fd, preface->token);
    else
        nf_close(&fd);
}

bool nf_dataplane_probe_path(struct nf_dataplane *dataplane, struct nf_job *job,
                             struct nf_probe_round *probe, struct nf_error *error)
{
    uint32_t thread = thread_of(dataplane, job->token, probe->flow);

    return nf_worker_probe_path(&dataplane->workers[thread], &job->shards[thread], probe,
                                dataplane->local, dataplane->options, error);
}

bool nf_dataplane_install(struct nf_dataplane *dataplane, struct nf_job *job,
                          const struct nf_node_config *configs, uint32_t count,
                          struct nf_error *error)
{
    const struct nf_xdp *xdp =
        job->sealing.is_clear && configs->datagram_max == 0 ? dataplane->xdp : NULL;

    for (struct nf_job_shard *shard = job->shards; shard < job->shards + dataplane->threads;
         shard++)
        nf_worker_clear(&dataplane->workers[shard - job->shards], shard, configs);
    nf_xdp_region_close(&job->region);
    if (xdp && !nf_xdp_region_open(xdp, &job->region, error))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        struct nf_node_config config = configs[i];
        uint32_t thread = thread_of(dataplane, config.token, config.flow);
        const struct nf_parent_path *path = &job->shards[thread].paths[config.lane];

        if (!config.root && !path->open)
            return nf_fail(error, NETFOLD_ERR_INVALID, "the plan is malformed");
        if (!config.root && !path->validated)
            return nf_fail(error, NETFOLD_ERR_NETWORK,
                           "the parent at %s has not shown that it takes part in the job",
                           nf_address_format(&path->route.remote).text);
        config.traffic_class =
            nf_traffic_class(dataplane->options.dscp, !(config.path_faults & NF_PATH_BREAKS_ECN));
        config.parent = path->route;
        config.parent.participant = configs[i].parent.participant;
        struct nf_node *node = nf_worker_make_node(&dataplane->workers[thread],
                                                   &job->shards[thread], &job->region, &config);
        if (!node)
            return nf_fail_memory(error);
        nf_worker_install(&dataplane->workers[thread], &job->shards[thread], config.lane, node);
    }
    return !xdp || nf_xdp_publish(xdp, job->token, &job->region, error);
}

void nf_dataplane_remove(struct nf_dataplane *dataplane, struct nf_job *job)
{
    for (uint32_t i = 0; i < dataplane->threads; i++)
        nf_worker_remove(&dataplane->workers[i], &job->shards[i]);
    free_shards(dataplane, job);
    if (dataplane->xdp)
        nf_xdp_withdraw(dataplane->xdp, job->token);
    nf_xdp_region_close(&job->region);
}

uint32_t nf_dataplane_threads(const struct nf_dataplane *dataplane)
{
    return dataplane->threads;
}

struct nf_worker_counts nf_dataplane_count(struct nf_dataplane *dataplane, uint32_t thread)
{
    return nf_worker_count(&dataplane->workers[thread]);
}

nf_time nf_dataplane_cpu_time(const struct nf_dataplane *dataplane, uint32_t thread)
{
    struct timespec time = {0};
    clockid_t clock = 0;

    if (pthread_getcpuclockid(dataplane->workers[thread].thread, &clock) == 0)
        clock_gettime(clock, &time);
    return (nf_time)time.tv_sec * NF_SECOND + (nf_time)time.tv_nsec;
}

struct nf_worker_counts nf_dataplane_total(struct nf_dataplane *dataplane)
{
    struct nf_xdp_counts kernel = nf_xdp_count(dataplane->xdp);
    struct nf_worker_counts total = {
        {kernel.folded_bytes, kernel.result_bytes, kernel.resent_bytes}, .refused = kernel.unsent};

    memcpy(total.verdicts, kernel.verdicts, sizeof kernel.verdicts);
    for (uint32_t thread = 0; thread < dataplane->threads; thread++) {
        struct nf_worker_counts own = nf_dataplane_count(dataplane, thread);

#define X(name, help) total.counters.name += own.counters.name;
        NF_NODE_COUNTERS(X)
#undef X
        for (unsigned verdict = 0; verdict < NF_VERDICT_COUNT; verdict++)
            total.verdicts[verdict] += own.verdicts[verdict];
        total.refused += own.refused;
    }
    return total;
}

/* ---- Sockets ---- */

uint32_t nf_dataplane_buffer(const struct nf_dataplane *dataplane)
{
    return dataplane->workers->transports.udp->sockets[0].buffer;
}

/* The kernel numbers a port's sockets in the order in which they were bound. A packet goes to
 *     thread_of() * sockets + (child + LANE_STRIDE * lane + the token's first byte) mod sockets.
 * A query goes to the socket after those, which is the server's. The filter sees only the first
 * packet of a GRO batch. That is enough, because each flow has a port of its own at the child. */
static bool steer(const struct nf_dataplane *dataplane, struct nf_error *error)
{
#define LOAD(field) BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct nf_header, field))
#define ADD(field) \
    BPF_STMT(BPF_MISC | BPF_TAX, 0), LOAD(field), BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0)
    struct sock_filter code[] = {
        LOAD(kind),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NF_QUERY, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NF_POLL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, dataplane->threads * dataplane->sockets),
        LOAD(flow),
        ADD(token),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, dataplane->threads),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, dataplane->sockets),
        BPF_STMT(BPF_ST, 0),
        LOAD(lane),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, LANE_STRIDE),
        ADD(child),
        ADD(token),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, dataplane->sockets),
        BPF_STMT(BPF_LDX | BPF_MEM, 0),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
#undef ADD
#undef LOAD
    struct sock_fprog program = {NF_LENGTH(code), code};

    return setsockopt(dataplane->workers->transports.udp->sockets[0].fd, SOL_SOCKET,
                      SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot share the UDP port: %s", strerror(errno));
}

uint32_t nf_dataplane_credit(const struct nf_dataplane *dataplane,
                             const struct nf_node_config *configs, uint32_t count)
{
    uint32_t buffer = nf_dataplane_buffer(dataplane);
    uint16_t children[NF_THREADS_MAX][SHARED_SOCKETS_MAX] = {0};
    uint64_t most = 1;

    for (const struct nf_node_config *config = configs; config < configs + count; config++) {
        uint16_t *sockets = children[thread_of(dataplane, config->token, config->flow)];

        for (uint32_t child = 0; child < config->children; child++)
            most =
                nf_max(most, ++sockets[(child + LANE_STRIDE * config->lane) % dataplane->sockets]);
    }
    return (uint32_t)nf_max(nf_packets_for_buffer(buffer, configs->block) / most, 1);
}

static bool open_sockets(struct nf_dataplane *dataplane, struct nf_udp *udp,
                         struct nf_address address, struct nf_error *error)
{
    do {
        if (!nf_udp_add_socket(udp, NF_UDP_SHARED, address, (struct nf_ports){0},
                               dataplane->options, error))
            return false;
        if (dataplane->sockets == 0)
            dataplane->sockets = (uint32_t)nf_min(
                nf_divide_up(BUFFER_WANTED / dataplane->threads, udp->sockets[0].buffer),
                SHARED_SOCKETS_MAX);
    } while (udp->socket_count < dataplane->sockets);
    return true;
}

static bool share_port(struct nf_dataplane *dataplane, struct nf_address address,
                       struct nf_error *error)
{
    for (uint32_t i = 0; i < dataplane->threads; i++) {
        if (!open_sockets(dataplane, dataplane->workers[i].transports.udp, address, error))
            return false;
    }
    return nf_udp_socket_open(&dataplane->queries, NF_UDP_SHARED, address, (struct nf_ports){0},
                              dataplane->options, error) &&
           steer(dataplane, error);
}

/* Without the filter, the kernel would deal packets out by their source. */
static bool open_lone_socket(struct nf_dataplane *dataplane, struct nf_address address,
                             struct nf_error *error)
{
    struct nf_udp_socket *udp =
        nf_udp_add_socket(dataplane->workers->transports.udp, NF_UDP, address, (struct nf_ports){0},
                          dataplane->options, error);

    dataplane->sockets = 1;
    return udp && nf_udp_divert_queries(udp, &dataplane->queries, error);
}

struct nf_udp_socket nf_dataplane_take_query_socket(struct nf_dataplane *dataplane)
{
    struct nf_udp_socket taken = dataplane->queries;

    dataplane->queries = NF_UDP_SOCKET_CLOSED;
    return taken;
}

/* ---- The whole ---- */

static bool set_up(struct nf_dataplane *dataplane, struct nf_address address, uint32_t threads,
                   struct nf_error *error)
{
    bool steers = nf_udp_steering_works(&dataplane->unsteered);
    bool ok = true;

    while (ok && dataplane->threads < (steers ? threads : 1))
        ok = nf_worker_open(&dataplane->workers[dataplane->threads++], error);
    ok = ok && (steers ? share_port : open_lone_socket)(dataplane, address, error);
    for (uint32_t i = 0; ok && i < dataplane->threads; i++) {
        struct nf_worker *worker = &dataplane->workers[i];

        nf_tcp_configure(worker->transports.tcp, (struct nf_ports){0}, dataplane->options.dscp);
        ok = nf_worker_start(worker, error);
    }
    return ok;
}

static struct nf_dataplane *allocate(struct nf_address address, struct nf_udp_options options,
                                     uint32_t threads, const struct nf_xdp *xdp,
                                     struct nf_error *error)
{
    size_t size = sizeof(struct nf_dataplane) + threads * sizeof(struct nf_worker);
    struct nf_dataplane *dataplane = aligned_alloc(NF_CACHE_LINE, size);

    if (!dataplane) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    memset(dataplane, 0, size);
    dataplane->local = address;
    dataplane->local.port = 0;
    dataplane->options = options;
    dataplane->xdp = xdp;
    dataplane->queries = NF_UDP_SOCKET_CLOSED;
    return dataplane;
}

static uint32_t count_running(const struct nf_dataplane *dataplane)
{
    uint32_t count = 0;

    while (count < dataplane->threads && dataplane->workers[count].running)
        count++;
    return count;
}

/* The sockets and their filter depend on the threads, so with fewer it starts over. It leaves room
 * for the thread that answers queries. */
struct nf_dataplane *nf_dataplane_start(struct nf_address address, struct nf_udp_options options,
                                        uint32_t threads, const struct nf_xdp *xdp,
                                        struct nf_error *error)
{
    struct nf_error unstarted = {0};

    for (struct nf_dataplane *dataplane;
         (dataplane = allocate(address, options, threads, xdp, error));) {
        if (set_up(dataplane, address, threads, error)) {
            dataplane->unstarted = unstarted;
            return dataplane;
        }
        uint32_t running = count_running(dataplane);
        nf_dataplane_stop(dataplane);
        if (running < 2)
            break;
        threads = running - 1;
        unstarted = *error;
    }
    return NULL;
}

void nf_dataplane_announce(const struct nf_dataplane *dataplane)
{
    if (dataplane->unsteered.status != NETFOLD_OK)
        nf_log_event(NF_WARNING, "folding on one socket and one thread", "{so}", "reason",
                     nf_json_text(dataplane->unsteered.message));
    if (dataplane->unstarted.status != NETFOLD_OK)
        nf_log_event(NF_WARNING, "folding on fewer threads", "{siso}", "threads",
                     (int)dataplane->threads, "reason", nf_json_text(dataplane->unstarted.message));
    if (dataplane->options.batching && !nf_udp_batches_work())
        nf_log_event(NF_WARNING, "sending single packets", "{ss}", "reason",
                     "the kernel refuses or drops UDP batches");
}

void nf_dataplane_stop(struct nf_dataplane *dataplane)
{
    if (!dataplane)
        return;
    for (uint32_t i = 0; i < dataplane->threads; i++)
        nf_worker_close(&dataplane->workers[i]);
    nf_udp_socket_close(&dataplane->queries);
    free(dataplane);
}
