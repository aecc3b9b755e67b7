#include "tools/sim/rank.h"

#include "base/run_clock.h"
#include "plan/limits.h"
#include "tools/sim/operators.h"
#include "tools/sim/plans.h"
#include "tools/sim/program.h"
#include "tools/sim/server.h"
#include "tools/sim/shards.h"
#include "tools/sim/site.h"

#include <string.h>

#define TIMEOUTS_TO_JOIN 4
#define OPERATIONS_AFTER_SHRINKING 2

/* What the program waits for. */
enum phase {
    JOINING,
    RUNNING,
    SHRINKING,
    LEAVING,
    ENDED,
};

struct rank {
    struct nf_sim_host host;
    enum phase phase;
    nf_time phase_began_at;
    bool departs; /* It leaves before its last operation. */
    bool leaves_at_once;
    struct nf_sim_fate fate;

    struct nf_session_driver driver;
    struct nf_sim_owner owner;
    struct nf_process_notes notes;
    struct nf_peer_info own; /* From the survivors' agreement on, it is for their job. */
    struct nf_key_pair key_pair;
    struct nf_session *session;
    uint32_t generation; /* The session's. */
    const struct nf_shrink_outcome *shrink;

    struct nf_endpoint master;
    struct nf_sim_server server;
    bool is_serving;
    bool has_answered;

    struct nf_run_clock clock;
    struct nf_datapath datapath;
    bool has_received; /* Since the datapath's last step. */
    struct nf_sim_program program;
};

static struct rank *rank_of(const struct nf_sim_host *host)
{
    return NF_CONTAINER(host, struct rank, host);
}

static struct rank *driven_by(struct nf_session_driver *driver)
{
    return NF_CONTAINER(driver, struct rank, driver);
}

static struct nf_sim_job *job_of(const struct rank *rank)
{
    return &rank->host.world->jobs[rank->generation];
}

/* ---- The data thread ---- */

static void read_clock(struct rank *rank)
{
    const struct nf_sim_world *world = rank->host.world;

    rank->datapath.now = nf_run_clock_advance(&rank->clock, world->now, world->timeout);
}

static void turn(struct rank *rank)
{
    struct nf_sim_host *host = &rank->host;
    struct nf_sim_world *world = host->world;

    read_clock(rank);
    nf_time deadline = nf_sim_shards_step(&rank->datapath);
    deadline = nf_min(deadline, nf_datapath_step(&rank->datapath));
    nf_sim_host_wake_data(host, nf_run_clock_real(&rank->clock, deadline));
    nf_sim_host_flush(host);
    if (rank->datapath.has_news && rank->session)
        nf_session_note_news(rank->session);
    if (rank->datapath.has_news)
        nf_sim_host_wake_control(
            host, world->now + nf_draw_below(&world->control_random, NF_SIM_WAKE_LATENCY));
    rank->has_received = rank->datapath.has_news = false;
}

static enum nf_verdict receive(struct nf_sim_host *host, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct rank *rank = rank_of(host);

    if (!rank->session || packet->header.token != rank->datapath.token)
        return NF_STALE;
    read_clock(rank);
    rank->has_received = true;
    return nf_sim_shards_receive(&rank->datapath, packet, from);
}

static void step_data(struct nf_sim_host *host)
{
    struct rank *rank = rank_of(host);
    bool runs = rank->phase == RUNNING && !nf_sim_program_has_ended(&rank->program);

    if (runs)
        nf_sim_program_start(&rank->program);
    if (rank->session)
        turn(rank);
    if (runs)
        nf_sim_host_wake_data(host, nf_sim_program_collect(&rank->program));
    if (runs && nf_sim_program_has_ended(&rank->program))
        nf_sim_host_wake_control(host, 0);
}

/* ---- What the session does to the world ---- */

/* The real data thread ends its turn before it gives up the lock. */
static struct nf_datapath *lock(struct nf_session_driver *driver)
{
    struct rank *rank = driven_by(driver);

    if (rank->has_received)
        turn(rank);
    read_clock(rank);
    return &rank->datapath;
}

static void unlock(struct nf_session_driver *driver, bool changed)
{
    struct rank *rank = driven_by(driver);

    if (!changed)
        return;
    turn(rank);
    if (rank->phase == RUNNING)
        nf_sim_host_wake_data(&rank->host, 0);
}

static bool open_master(struct nf_session_driver *driver, struct nf_endpoint *master,
                        struct nf_error *error)
{
    struct rank *rank = driven_by(driver);

    (void)master;
    (void)error;
    rank->is_serving = rank->host.number == NF_LEADER;
    return true;
}

static bool describe(struct nf_session_driver *driver, const struct nf_route_hints *hints,
                     enum nf_hint server, struct nf_meet *meet, struct nf_error *error)
{
    (void)hints;
    (void)server;
    (void)error;
    memcpy(meet->info, &driven_by(driver)->own, sizeof meet->info);
    return true;
}

static bool is_same_table(const struct nf_blob *a, const struct nf_blob *b)
{
    return a == b || (a && b && a->size == b->size && memcmp(a->data, b->data, a->size) == 0);
}

static const struct nf_peer_table *take_peers(struct nf_session_driver *driver,
                                              struct nf_blob *table, uint64_t *id,
                                              struct nf_error *error)
{
    struct rank *rank = driven_by(driver);
    struct nf_sim_world *world = rank->host.world;
    struct nf_peer_table *peers = &job_of(rank)->peers;

    if (!peers->table && !nf_peer_table_init(peers, table, &rank->own, error)) {
        nf_peer_table_free(peers);
        return NULL;
    }
    if (!is_same_table(peers->table, table))
        NF_SIM_FAIL(world, "rank %u goes on in a second job beside another", rank->host.number);
    else if (memcmp(&peers->of[rank->own.rank], &rank->own, sizeof rank->own) != 0)
        NF_SIM_FAIL(world, "rank %u is not in its place in the peer table", rank->host.number);
    if (world->failure.status != NETFOLD_OK) {
        *error = world->failure;
        return NULL;
    }
    *id = rank->datapath.token = nf_mix(world->scenario->seed + 5 + rank->generation) | 1;
    rank->datapath.rank = rank->own.rank;
    return peers;
}

static uint32_t route_block(struct nf_session_driver *driver, const struct nf_address *remote)
{
    (void)remote;
    return driven_by(driver)->host.world->scenario->block;
}

/* Edges within a machine are datagrams too. Ranks that begin together get a fixed first round trip,
 * so that their figures do not depend on how the joining went. Over links with delays they
 * keep what they have measured. */
static enum nf_readiness connect_local(struct nf_session_driver *driver,
                                       struct nf_rank_config *config, struct nf_error *error)
{
    struct nf_sim_world *world = driven_by(driver)->host.world;
    const struct nf_scenario *scenario = world->scenario;

    if (scenario->machines > 0 && nf_draw_chance(&world->control_random, 0.2)) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "the shared memory has not come");
        return NF_NOT_YET;
    }
    bool is_fixed = !scenario->staggered && !(scenario->site && scenario->site->has_delays);
    for (uint32_t lane = 0; is_fixed && lane < config->plan->lane_count; lane++)
        config->uplinks[lane].rtt = 2 * scenario->links.delay + NF_SIM_WAKE_LATENCY;
    return NF_READY;
}

static void ignore_line(struct nf_session_driver *driver, const char *line)
{
    (void)driver;
    (void)line;
}

/* The odd ranks of a job with threads could have one more. */
static void start_threads(struct nf_session_driver *driver, struct nf_thread_offer *offer)
{
    struct rank *rank = driven_by(driver);
    uint32_t threads = rank->host.world->scenario->threads;

    offer->count = threads > 1 ? threads + rank->own.rank % 2 : 1;
    nf_sim_shards_start(&rank->host, &rank->datapath, offer->count);
}

static bool keep_threads(struct nf_session_driver *driver, uint32_t count, uint32_t ports,
                         struct nf_error *error)
{
    (void)ports;
    (void)error;
    nf_sim_shards_keep(&driven_by(driver)->datapath, count);
    return true;
}

/* ---- Sessions ---- */

static void enter(struct rank *rank, enum phase phase)
{
    rank->phase = phase;
    rank->phase_began_at = rank->host.world->now;
}

static void draw_key(uint8_t key[NF_JOB_KEY_SIZE], uint64_t random)
{
    for (size_t i = 0; i < NF_JOB_KEY_SIZE; i++)
        key[i] = (uint8_t)nf_draw_below(&random, 256);
}

/* `table` may be NULL. */
static void join(struct rank *rank, struct nf_blob *table)
{
    static const struct nf_catalog no_plugins;
    const struct nf_sim_world *world = rank->host.world;
    const struct nf_scenario *scenario = world->scenario;
    struct nf_session_config config = {
        .rank = rank->own.rank,
        .size = rank->own.size,
        .timeout = world->timeout,
        .join_timeout = TIMEOUTS_TO_JOIN * world->timeout,
        .flows = (uint32_t)nf_max(scenario->flows, scenario->threads),
        .port_count = nf_plan_port_count(rank->own.size, scenario->flows),
        .measures = scenario->measures,
        .modes = scenario->modes,
        .is_clear = !scenario->encrypts,
        .key_pair = &rank->key_pair,
        .catalog = scenario->plugins ? &nf_sim_ranks_catalog : &no_plugins,
        .controller = scenario->controller ? &world->daemons[scenario->aggregators] : NULL,
        .aggregators = world->daemons,
        .aggregator_count = scenario->aggregators,
        .name = "simulation",
        .host = "",
        .notes = &rank->notes,
        .table = table,
        .master = &rank->master,
    };

    rank->generation = rank->own.generation;
    draw_key(config.random_key, nf_mix(scenario->seed + 9) + rank->generation);
    enter(rank, JOINING);
    nf_datapath_init(&rank->datapath, &rank->host.sink);
    rank->session = nf_need(nf_session_create(&config, &rank->driver, world->now));
}

static void add_counters(struct nf_counters *total, struct rank *rank)
{
    struct nf_counters counters = nf_datapath_counters(&rank->datapath);

    nf_counters_add(total, &counters);
}

static void end_session(struct rank *rank)
{
    if (!rank->session)
        return;
    if (rank->generation == 0 && nf_session_error(rank->session))
        rank->fate.error = *nf_session_error(rank->session);
    if (rank->host.is_running)
        nf_sim_host_flush(&rank->host);
    add_counters(&rank->host.counters, rank);
    nf_sim_shards_keep(&rank->datapath, 1);
    nf_datapath_free(&rank->datapath);
    nf_session_destroy(rank->session);
    nf_sim_owner_end(&rank->owner);
    nf_sim_program_free(&rank->program);
    rank->datapath = (struct nf_datapath){0};
    rank->session = NULL;
    rank->has_received = false;
}

/* ---- The program's calls. Each returns whether its wait is over. ---- */

static void stop(struct nf_sim_host *host)
{
    struct rank *rank = rank_of(host);

    end_session(rank);
    nf_sim_server_clear(&rank->server, NULL);
    host->world->ranks_ended += rank->phase != ENDED;
    rank->phase = ENDED;
}

/* Some processes have other communicators, and so keep their port open. */
static bool end_program(struct rank *rank)
{
    stop(&rank->host);
    if (nf_draw_chance(&rank->host.world->control_random, 0.7))
        nf_sim_host_stop(&rank->host, false, NF_NEVER);
    return true;
}

static bool await_joining(struct rank *rank)
{
    struct nf_sim_host *host = &rank->host;
    struct nf_sim_world *world = host->world;
    const struct nf_error *error = nf_session_error(rank->session);

    if (rank->is_serving || !(error || nf_session_has_started(rank->session)))
        return false;
    if (!nf_session_has_started(rank->session)) {
        nf_sim_check_error(host, job_of(rank), error, rank->phase_began_at,
                           2 * world->timeout * TIMEOUTS_TO_JOIN);
        return end_program(rank);
    }
    nf_sim_program_init(&rank->program, host, job_of(rank), &rank->datapath,
                        nf_session_template(rank->session));
    host->next_operation_at =
        job_of(rank)->scenario.staggered ? world->now + nf_sim_draw_stall(world) : NF_NEVER;
    nf_sim_host_wake_data(host, host->next_operation_at);
    enter(rank, RUNNING);
    return true;
}

static bool await_operations(struct rank *rank)
{
    struct nf_sim_world *world = rank->host.world;
    const struct nf_sim_job *job = job_of(rank);
    bool has_failed = rank->program.has_failed;
    bool awaits_others = !job->scenario.staggered && job->finished < job->scenario.ranks &&
                         !job->doomed_at && !nf_session_error(rank->session);

    if (!rank->leaves_at_once && (!nf_sim_program_has_ended(&rank->program) || awaits_others))
        return false;
    if (rank->departs)
        world->jobs[0].doomed_at = world->now; /* The others can know only from now on. */
    if (has_failed && world->shrinks && rank->generation == 0 && !rank->leaves_at_once) {
        enter(rank, SHRINKING);
        rank->fate.shrinking = NF_SIM_SHRINKING;
        rank->shrink = nf_session_shrink(rank->session, world->now);
    } else {
        enter(rank, LEAVING);
        nf_session_leave(rank->session, world->now);
    }
    return true;
}

static void join_survivors(struct rank *rank)
{
    struct nf_sim_world *world = rank->host.world;
    struct nf_scenario *scenario = &world->jobs[1].scenario;
    struct nf_blob *table = nf_blob_retain(rank->shrink->table);

    *scenario = *world->scenario;
    scenario->ranks = rank->own.size;
    scenario->operations = OPERATIONS_AFTER_SHRINKING;
    scenario->mismatch = false;
    scenario->staggered = true;
    world->tally.shrinks = 1;
    rank->fate.shrinking = NF_SIM_SHRUNK;
    end_session(rank);
    join(rank, table);
    nf_blob_release(table);
}

static bool await_survivors(struct rank *rank)
{
    const struct nf_shrink_outcome *shrink = rank->shrink;

    switch (shrink->state) {
    case NF_SHRINK_WORKING:
        return false;
    case NF_SHRINK_AGREED:
        rank->own.rank = shrink->rank;
        rank->own.size = shrink->size;
        rank->own.generation++;
        nf_session_shrink_exchange(rank->session, &rank->own, rank->host.world->now);
        return true;
    case NF_SHRINK_DONE:
        join_survivors(rank);
        return true;
    default:
        rank->fate.shrinking = NF_SIM_LEFT_OUT;
        rank->fate.shrink_error = shrink->error;
        return end_program(rank);
    }
}

static bool await_end(struct rank *rank)
{
    struct nf_sim_world *world = rank->host.world;
    const struct nf_error *error = nf_session_error(rank->session);

    if (world->now >
        rank->phase_began_at + 2 * world->timeout + world->scenario->stall + 2 * NF_SECOND)
        NF_SIM_FAIL(world, "rank %u takes over two timeouts to leave", rank->host.number);
    if (nf_session_state(rank->session) != NF_SESSION_ENDED)
        return false;
    if (error && !job_of(rank)->has_mismatch && nf_sim_count_faults(&world->tally) == 0)
        NF_SIM_FAIL(world, "rank %u cannot leave in good order: %s", rank->host.number,
                    error->message);
    return end_program(rank);
}

/* ---- The control thread ---- */

/* Rank 0's server closes once the rank has met the others, and it owes no answer. */
static nf_time step_server(struct rank *rank)
{
    static const struct nf_error stranger = {NETFOLD_ERR_MISMATCH, "it belongs to another job"};
    struct nf_rendezvous_server *server = &rank->server.rendezvous;
    nf_time deadline = nf_rendezvous_server_step(server, rank->host.world->now);

    rank->has_answered |= nf_rendezvous_server_owes_answers(server);
    if (nf_rendezvous_server_owes_answers(server) ||
        nf_session_state(rank->session) == NF_SESSION_MEETING)
        return deadline;
    rank->is_serving = false;
    nf_sim_server_clear(&rank->server,
                        rank->has_answered ? &stranger : nf_session_error(rank->session));
    return NF_NEVER;
}

static nf_time step_control(struct nf_sim_host *host)
{
    static bool (*const awaits[])(struct rank *) = {await_joining, await_operations,
                                                    await_survivors, await_end};
    struct rank *rank = rank_of(host);

    if (!rank->session)
        return NF_NEVER;
    read_clock(rank);
    nf_time deadline = nf_session_step(rank->session, host->world->now);
    if (rank->is_serving)
        deadline = nf_min(deadline, step_server(rank));
    return awaits[rank->phase](rank) ? 0 : deadline;
}

static void handle(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    nf_session_handle(rank_of(owner->host)->session, event, owner->host->world->now);
}

static bool listens(struct nf_sim_host *host, uint16_t port)
{
    return port != NF_SIM_MASTER_PORT || rank_of(host)->is_serving;
}

/* As in client/local_endpoint.c, a communicator that has been shrunk gives way to its successor. */
static bool accept_channel(struct nf_sim_host *host, struct nf_channel *channel, uint16_t port,
                           const struct nf_message *message)
{
    static const struct nf_error closed = {NETFOLD_ERR_PEER, "it no longer listens"};
    struct rank *rank = rank_of(host);
    const struct nf_session_id *to = nf_message_addressee(message);
    struct nf_channel_io *io = &rank->owner.io;
    bool is_here = to && rank->session && to->generation == rank->own.generation;

    if (port == NF_SIM_MASTER_PORT && rank->is_serving) {
        nf_sim_server_accept(&rank->server, channel, message);
        return true;
    }
    if (is_here && rank->generation != to->generation)
        return false;
    nf_sim_channel_adopt(channel, &rank->owner);
    if (is_here) {
        nf_session_accept(rank->session, channel, message, host->world->now);
    } else if (to) {
        io->send(io, channel, NF_MESSAGE(ABSENT, .absent = {rank->session != NULL}));
        io->close(io, channel, false);
    } else {
        nf_io_refuse(io, channel, &closed);
    }
    return true;
}

static void start(struct nf_sim_host *host)
{
    rank_of(host)->clock.now = host->world->now;
    join(rank_of(host), host->world->table);
}

/* ---- The whole ---- */

static struct nf_peer_info make_info(const struct nf_sim_host *host)
{
    const struct nf_sim_world *world = host->world;
    struct nf_peer_info info = nf_peer_blank();
    uint32_t machine = world->network.places[host->number].machine;

    info.rank = host->number;
    info.size = world->scenario->ranks;
    info.control_port = host->address.port;
    info.buffer = UINT32_MAX;
    info.timeout_ms = (uint32_t)(world->timeout / NF_MILLISECOND);
    info.modes = world->scenario->modes;
    info.is_clear = !world->scenario->encrypts;
    info.node = NF_NO_NODE;
    memcpy(info.secret, &(uint32_t){host->number + 1}, sizeof(uint32_t));
    memcpy(info.ip, host->address.ip, sizeof info.ip);
    memcpy(info.machine, &machine, sizeof machine);
    for (uint32_t i = 0; i < NF_FLOWS_MAX; i++)
        info.ports[i] = host->address.port;
    return info;
}

static void make_key_pair(struct rank *rank)
{
    struct nf_sim_world *world = rank->host.world;
    struct nf_error error;

    draw_key(rank->key_pair.private_key, nf_mix(world->scenario->seed + 10) + rank->host.number);
    if (!nf_key_pair_complete(&rank->key_pair, &error))
        NF_SIM_FAIL(world, "%s", error.message);
    memcpy(rank->own.secret, rank->key_pair.fingerprint, sizeof rank->own.secret);
}

void nf_sim_rank_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at)
{
    static const struct nf_sim_host_kind kind = {start,        stop,    listens,  accept_channel,
                                                 step_control, receive, step_data};
    struct rank *rank = NF_NEW(&world->arena, struct rank, 1);

    nf_sim_host_init(&rank->host, &kind, world, number, starts_at);
    nf_sim_owner_init(&rank->owner, &rank->host, handle);
    nf_sim_server_init(&rank->server, &rank->host);
    rank->driver = (struct nf_session_driver){&rank->owner.io,
                                              &world->plans->builder,
                                              lock,
                                              unlock,
                                              open_master,
                                              describe,
                                              take_peers,
                                              route_block,
                                              connect_local,
                                              ignore_line,
                                              NULL,
                                              start_threads,
                                              keep_threads};
    rank->own = make_info(&rank->host);
    if (world->scenario->encrypts)
        make_key_pair(rank);
    rank->master = (struct nf_endpoint){"master", 1, {world->hosts[NF_LEADER]->address}};
    rank->master.addresses[0].port = NF_SIM_MASTER_PORT;
}

const struct nf_peer_info *nf_sim_rank_info(const struct nf_sim_host *host)
{
    return &rank_of(host)->own;
}

const struct nf_sim_fate *nf_sim_rank_fate(const struct nf_sim_host *host)
{
    return &rank_of(host)->fate;
}

void nf_sim_add_counters(const struct nf_sim_host *host, struct nf_counters *total)
{
    nf_counters_add(total, &host->counters);
    if (host->number < host->world->scenario->ranks)
        add_counters(total, rank_of(host));
}

bool nf_sim_rank_depart(struct nf_sim_host *host, bool at_once)
{
    struct rank *rank = rank_of(host);
    struct nf_sim_program *program = &rank->program;

    if (rank->phase != RUNNING || (at_once ? program->ended : program->started) == program->limit)
        return false;
    program->limit = program->started;
    rank->departs = true;
    rank->leaves_at_once = at_once;
    nf_sim_host_wake_control(host, 0);
    return true;
}
