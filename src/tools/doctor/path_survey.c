#include "tools/doctor/path_survey.h"

#include "tools/doctor/model.h"
#include "tools/doctor/streams.h"

#include <math.h>
#include <string.h>

#define ROUND_TRIPS_IN_TEST 14 /* On a long path, the window takes half of these to open. */
#define STRETCHED_MAX (3 * NF_SECOND)
#define TRIES_MAX 3
#define GUESS_TOO_LOW 1.3
#define UNFAIR_MAX 8
#define CPU_BOUND 0.9

/* What the last tests have shown of an edge. */
struct outcome {
    double rate;
    double loss;
    double share;
    double allows;
    bool is_dead;
};

struct surveyor {
    struct nf_path_survey *survey;
    struct nf_arena *arena;
    netfold_comm *comm;
    nf_time duration;
    bool ok; /* No collective has failed. After one has, the tests are skipped. */
    struct nf_edges edges;
    struct nf_transports transports;
    struct nf_sealer sealer;
    struct nf_streams streams;
    struct nf_stream stream_of[NF_EDGES_MAX];
    struct outcome outcome_of[NF_EDGES_MAX];
    double busy;
};

/* ---- Agreeing ---- */

static void fold(struct surveyor *surveyor, double *values, uint32_t count, netfold_op op)
{
    surveyor->ok = surveyor->ok && netfold_allreduce(surveyor->comm, values, values, count,
                                                     NETFOLD_FLOAT64, op) == NETFOLD_OK;
}

static double fold_one(struct surveyor *surveyor, double value, netfold_op op)
{
    fold(surveyor, &value, 1, op);
    return value;
}

static bool start_together(struct surveyor *surveyor)
{
    surveyor->ok = surveyor->ok && netfold_barrier(surveyor->comm) == NETFOLD_OK;
    return surveyor->ok;
}

/* A controller may change the plan at any time, and all ranks must read the same. */
static void read_edges(struct surveyor *surveyor)
{
    double epochs[2] = {0, 1};

    while (epochs[0] != -epochs[1] && start_together(surveyor)) {
        nf_edges_read(&surveyor->edges, surveyor->comm, surveyor->arena);
        epochs[0] = surveyor->edges.plan.epoch;
        epochs[1] = -epochs[0];
        fold(surveyor, epochs, 2, NETFOLD_MAX);
    }
}

/* ---- Sockets and paths ---- */

/* Each of the job's sockets gets one of the doctor's beside it, as far as NETFOLD_PORTS allows. */
static bool open_sockets(struct surveyor *surveyor, const struct nf_doctor *doctor,
                         struct nf_error *error)
{
    const struct nf_settings *settings = &doctor->settings;
    struct nf_udp *udp = surveyor->transports.udp;
    struct nf_edges *edges = &surveyor->edges;

    nf_tcp_configure(surveyor->transports.tcp, settings->ports, settings->udp.dscp);
    for (uint32_t i = 0; i < edges->count; i++) {
        struct nf_route *route = &edges->paths[i].route;

        if (route->transport != NF_TRANSPORT_UDP)
            continue;
        while (udp->socket_count <= route->handle &&
               nf_udp_add_socket(udp, NF_UDP, doctor->local, settings->ports, settings->udp, error))
            continue;
        if (udp->socket_count == 0)
            return false;
        route->handle %= udp->socket_count;
    }
    return true;
}

/* The doctor is a sender of its own, numbered after the rank's threads, so no nonce repeats. */
static bool open_prober(struct surveyor *surveyor, const struct nf_doctor *doctor,
                        struct nf_error *error)
{
    struct nf_edges *edges = &surveyor->edges;

    surveyor->streams = (struct nf_streams){
        .prober = {&surveyor->transports, &surveyor->sealer, edges->plan.token},
        .at = surveyor->stream_of,
        .count = edges->count,
        .long_rtt = edges->plan.long_rtt,
        .batches = !(edges->plan.path_faults & NF_PATH_DROPS_BATCHES),
    };
    return open_sockets(surveyor, doctor, error) &&
           nf_sealer_open(&surveyor->sealer, edges->plan.is_clear ? NULL : edges->job_key,
                          nf_rank_sender(surveyor->comm->rank, NF_SHARDS_MAX), error);
}

static void discover(struct surveyor *surveyor)
{
    struct nf_edges *edges = &surveyor->edges;

    for (struct nf_probed_path *path = edges->paths; path < edges->paths + edges->count; path++)
        path->ceiling =
            nf_transports_capacity(&surveyor->transports, &path->route, NF_BLOCK_MAX).block;
    nf_probe_paths(&surveyor->streams.prober, edges->paths, edges->count);
}

static void find_paths(struct surveyor *surveyor)
{
    struct nf_edges *edges = &surveyor->edges;
    bool falls_back = false;

    discover(surveyor);
    for (uint32_t i = 0; i < edges->count; i++) {
        if (edges->paths[i].findings.block == 0 && edges->at[i].fallback.remote.port != 0) {
            edges->paths[i].route = edges->at[i].fallback;
            falls_back = true;
        }
    }
    if (falls_back)
        discover(surveyor);
    for (uint32_t i = 0; i < edges->count; i++) {
        const struct nf_probed_path *path = &edges->paths[i];
        uint32_t block = (uint32_t)nf_min(path->findings.block, edges->plan.block);

        surveyor->stream_of[i] =
            (struct nf_stream){path, block, edges->at[i].window, .least_rtt = path->findings.rtt};
        surveyor->outcome_of[i].is_dead = block == 0;
    }
}

/* ---- Rate tests ---- */

/* The part of the vector that takes each way. */
struct split {
    double of[NF_WAY_RING + 1];
};

static void weigh(struct surveyor *surveyor, struct split split)
{
    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        const struct nf_edge *edge = &surveyor->edges.at[i];

        surveyor->stream_of[i].weight = edge->share * split.of[edge->way];
    }
}

/* A dead edge is not tried again, since each try would wait for it. */
static void note_silence(struct surveyor *surveyor)
{
    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        if (surveyor->stream_of[i].is_silent) {
            surveyor->outcome_of[i].is_dead = true;
            surveyor->stream_of[i].block = 0;
        }
    }
}

static void note_rates(struct surveyor *surveyor)
{
    note_silence(surveyor);
    surveyor->busy = fmax(surveyor->busy, surveyor->streams.busy);
    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        if (surveyor->stream_of[i].weight > 0) {
            surveyor->outcome_of[i].rate = surveyor->stream_of[i].rate;
            surveyor->outcome_of[i].loss = surveyor->stream_of[i].loss;
        }
    }
}

static void explore(struct surveyor *surveyor, struct split split, nf_time duration)
{
    weigh(surveyor, split);
    if (start_together(surveyor))
        nf_streams_explore(&surveyor->streams, duration);
    note_rates(surveyor);
}

/* Returns what this rank's weighted edges allow together, by their noted rates. */
static double allowed_by_all(const struct surveyor *surveyor)
{
    double rate = 0;
    double weight = 0;

    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        rate += surveyor->stream_of[i].weight > 0 ? surveyor->outcome_of[i].rate : 0;
        weight += surveyor->stream_of[i].weight;
    }
    return weight > 0 ? rate / weight : INFINITY;
}

/* Notes the rates of the split's edges while all are busy. The ranks' mean rate sizes the windows,
 * except at a rank so slow that those would stand in its queue for long. */
static void measure_edges(struct surveyor *surveyor, struct split split)
{
    explore(surveyor, split, surveyor->duration / 2);
    double own = allowed_by_all(surveyor);
    double sums[2] = {isinf(own) ? 0 : own, !isinf(own)};

    fold(surveyor, sums, 2, NETFOLD_SUM);
    if (surveyor->ok && sums[0] > 0)
        nf_streams_run_for(&surveyor->streams, fmin(sums[0] / sums[1], UNFAIR_MAX * own),
                           surveyor->duration);
    note_rates(surveyor);
}

/* Returns a first guess at the rate of an allreduce with that split. */
static double estimate(struct surveyor *surveyor, struct split split)
{
    weigh(surveyor, split);
    return fold_one(surveyor, allowed_by_all(surveyor), NETFOLD_MIN);
}

static double allowed_by(const struct surveyor *surveyor, uint32_t edge)
{
    const struct nf_stream *stream = &surveyor->stream_of[edge];

    if (stream->weight == 0)
        return INFINITY;
    return surveyor->outcome_of[edge].is_dead ? 0 : stream->rate / stream->weight;
}

/* Returns the rate of an allreduce with that split, or 0 if an edge is dead or there is none. Each
 * edge delivers its share of a fixed amount. So an edge that gets more than its part of a link ends
 * early and leaves the link to the others, and the result does not depend on fairness. */
static double predict(struct surveyor *surveyor, struct split split, double guess)
{
    weigh(surveyor, split);
    for (uint32_t tries = 0; tries < TRIES_MAX; tries++) {
        double least = INFINITY;

        if (guess == 0 || isinf(guess) || !start_together(surveyor))
            return 0;
        nf_streams_deliver(&surveyor->streams, guess, surveyor->duration);
        note_silence(surveyor);
        for (uint32_t i = 0; i < surveyor->edges.count; i++)
            least = fmin(least, allowed_by(surveyor, i));
        least = fold_one(surveyor, least, NETFOLD_MIN);
        bool was_brief = least > GUESS_TOO_LOW * guess;
        guess = least;
        if (!was_brief)
            break;
    }
    return guess;
}

/* A job that calibrates its shares keeps the fastest split, and so does this. */
static double consider(struct surveyor *surveyor, struct split split, double guess)
{
    double rate = predict(surveyor, split, guess);

    if (rate <= surveyor->survey->rate)
        return rate;
    surveyor->survey->rate = rate;
    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        surveyor->outcome_of[i].share = surveyor->stream_of[i].weight;
        surveyor->outcome_of[i].allows = allowed_by(surveyor, i);
    }
    return rate;
}

/* Gives the aggregators' lanes their shares by the rates that they have shown. */
static void balance_aggregators(struct surveyor *surveyor)
{
    struct nf_edges *edges = &surveyor->edges;
    double lanes[NF_LANES_MAX] = {0};

    for (uint32_t i = 0; i < edges->count; i++) {
        if (edges->at[i].peer >= edges->plan.ranks)
            lanes[edges->paths[i].hello.lane] = surveyor->outcome_of[i].rate;
    }
    fold(surveyor, lanes, NF_LANES_MAX, NETFOLD_SUM);
    if (!nf_model_balance(lanes, NF_LANES_MAX))
        return;
    for (uint32_t i = 0; i < edges->count; i++) {
        if (edges->at[i].way == NF_WAY_PLAN)
            edges->at[i].share = lanes[edges->paths[i].hello.lane];
    }
}

static void test_plan(struct surveyor *surveyor)
{
    struct split plan = {.of[NF_WAY_PLAN] = 1};
    struct split ranks = {.of[NF_WAY_RANKS] = 1};

    measure_edges(surveyor, plan);
    if (surveyor->edges.calibrates)
        balance_aggregators(surveyor);
    double usual = consider(surveyor, plan, estimate(surveyor, plan));
    if (!surveyor->edges.calibrates)
        return;
    measure_edges(surveyor, ranks);
    double own = consider(surveyor, ranks, estimate(surveyor, ranks));
    double both = nf_model_mix(usual, own, surveyor->survey->hosts);
    if (both > 0)
        consider(surveyor, (struct split){{usual / both, 1 - usual / both}}, both);
}

/* The hosts take turns, so that each has one path busy, which then shows what its link carries. */
static void test_ring(struct surveyor *surveyor)
{
    const struct nf_path_survey *survey = surveyor->survey;
    uint32_t host = survey->host_of[surveyor->comm->rank];
    uint32_t turns = 2 + survey->hosts % 2;
    uint32_t own_turn = host == survey->hosts - 1 ? turns - 1 : host % 2;
    struct split ring = {.of[NF_WAY_RING] = 1};
    struct outcome *last = &surveyor->outcome_of[nf_max(surveyor->edges.count, 1) - 1];

    for (uint32_t turn = 0; turn < turns; turn++)
        explore(surveyor, (struct split){.of[NF_WAY_RING] = turn == own_turn}, surveyor->duration);
    struct outcome alone = *last;
    measure_edges(surveyor, ring);
    surveyor->survey->ring_rate = predict(surveyor, ring, estimate(surveyor, ring));
    last->rate = alone.rate;
    last->loss = alone.loss;
}

/* ---- Gathering ---- */

static struct nf_surveyed_path describe(const struct surveyor *surveyor, uint32_t edge)
{
    const struct nf_probed_path *probed = &surveyor->edges.paths[edge];
    const struct nf_address *remote = &probed->route.remote;
    const struct outcome *outcome = &surveyor->outcome_of[edge];
    uint32_t block = probed->findings.block;
    struct nf_surveyed_path path = {
        .from = surveyor->comm->rank,
        .to = surveyor->edges.at[edge].peer,
        .way = surveyor->edges.at[edge].way,
        .over_tcp = probed->route.transport == NF_TRANSPORT_TCP,
        .is_dead = outcome->is_dead,
        .rtt = surveyor->stream_of[edge].least_rtt,
        .rate = outcome->rate,
        .loss = outcome->loss,
        .share = outcome->share,
        .allows = outcome->share > 0 ? outcome->allows : INFINITY,
    };
    struct nf_address local;
    struct nf_error ignored;
    uint32_t route_mtu = 0;

    if (path.over_tcp || block == 0)
        return path;
    path.mtu = nf_packet_for_block(block, remote);
    if (!nf_route_lookup(remote, &local, &route_mtu, &ignored))
        return path;
    if (block < probed->ceiling)
        path.route_mtu = route_mtu;
    else if (block < NF_BLOCK_MAX)
        path.mtu = route_mtu;
    return path;
}

/* Adds another lane's edge to a path. */
static void merge(struct nf_surveyed_path *path, const struct nf_surveyed_path *edge)
{
    path->mtu = (uint32_t)nf_min(path->mtu, edge->mtu);
    path->route_mtu = (uint32_t)nf_max(path->route_mtu, edge->route_mtu);
    path->over_tcp |= edge->over_tcp;
    path->is_dead |= edge->is_dead;
    path->rtt = nf_min(path->rtt, edge->rtt);
    path->rate += edge->rate;
    path->loss = fmax(path->loss, edge->loss);
    path->share += edge->share;
    path->allows = fmin(path->allows, edge->allows);
}

static uint32_t list_paths(const struct surveyor *surveyor, struct nf_surveyed_path *paths)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < surveyor->edges.count; i++) {
        struct nf_surveyed_path edge = describe(surveyor, i);
        uint32_t place = 0;

        while (place < count && (paths[place].to != edge.to || paths[place].way != edge.way))
            place++;
        if (place < count)
            merge(&paths[place], &edge);
        else
            paths[count++] = edge;
    }
    return count;
}

/* Each rank has as many places as any needs. One that it leaves zero leads from rank 0 to itself.
 */
static void gather_paths(struct surveyor *surveyor)
{
    struct nf_path_survey *survey = surveyor->survey;
    struct nf_surveyed_path own[NF_EDGES_MAX] = {0};
    size_t places = (size_t)fold_one(surveyor, list_paths(surveyor, own), NETFOLD_MAX);
    struct nf_surveyed_path *all =
        NF_NEW(surveyor->arena, struct nf_surveyed_path, places * survey->ranks);

    surveyor->ok = surveyor->ok &&
                   netfold_allgather(surveyor->comm, own, all, places * sizeof *own) == NETFOLD_OK;
    if (!surveyor->ok || surveyor->comm->rank != NF_LEADER)
        return;
    for (size_t i = 0; i < places * survey->ranks; i++) {
        if (all[i].from != all[i].to)
            NF_PUSH(surveyor->arena, survey->paths, all[i]);
    }
}

/* ---- The whole ---- */

static void describe_job(struct surveyor *surveyor)
{
    const struct nf_peer_table *peers = &surveyor->comm->peers;
    const struct nf_edges *edges = &surveyor->edges;

    *surveyor->survey = (struct nf_path_survey){
        .ranks = peers->size,
        .hosts = peers->machine_count,
        .host_of =
            nf_arena_copy(surveyor->arena, peers->machines, peers->size, sizeof *peers->machines),
        .aggregator_count = edges->plan.participants - edges->plan.ranks,
        .aggregators = edges->aggregators,
        .unaided = edges->unaided,
        .is_isolated = edges->plan.is_isolated,
    };
}

/* Rank 0's duration counts. */
static void run_tests(struct surveyor *surveyor, nf_time duration)
{
    nf_time stretched = nf_min(ROUND_TRIPS_IN_TEST * surveyor->edges.plan.long_rtt, STRETCHED_MAX);
    nf_time own = surveyor->comm->rank == NF_LEADER ? nf_max(duration, stretched) : 0;

    surveyor->duration = (nf_time)fold_one(surveyor, (double)own, NETFOLD_MAX);
    find_paths(surveyor);
    test_plan(surveyor);
    if (nf_edges_have_ring(&surveyor->edges, surveyor->comm))
        test_ring(surveyor);
    surveyor->survey->was_cpu_bound = fold_one(surveyor, surveyor->busy, NETFOLD_MAX) > CPU_BOUND;
    gather_paths(surveyor);
}

bool nf_path_survey_take(struct nf_path_survey *survey, struct nf_doctor *doctor,
                         netfold_comm *comm, nf_time duration)
{
    struct surveyor *surveyor = NF_NEW(doctor->arena, struct surveyor, 1);
    struct nf_error error;

    surveyor->survey = survey;
    surveyor->arena = doctor->arena;
    surveyor->comm = comm;
    surveyor->ok = true;
    read_edges(surveyor);
    nf_sealer_init(&surveyor->sealer, &surveyor->transports.sink);
    if (nf_transports_open(&surveyor->transports, &error) &&
        open_prober(surveyor, doctor, &error)) {
        describe_job(surveyor);
        run_tests(surveyor, duration);
    } else {
        netfold_comm_abort(comm, error.message);
        surveyor->ok = false;
    }
    nf_transports_close(&surveyor->transports);
    nf_sealer_free(&surveyor->sealer);
    explicit_bzero(surveyor->edges.job_key, sizeof surveyor->edges.job_key);
    return surveyor->ok;
}
