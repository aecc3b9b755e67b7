#include "tools/sim/faults.h"

#include "proto/congestion.h"
#include "tools/sim/aggregator.h"
#include "tools/sim/controller.h"
#include "tools/sim/rank.h"

#define TRIES 8 /* To draw a fault that can happen at this moment. */

static nf_time time_after(const struct nf_sim_world *world, nf_time duration)
{
    return duration == NF_NEVER ? NF_NEVER : world->now + duration;
}

static bool is_aggregator(const struct nf_sim_host *host)
{
    const struct nf_scenario *scenario = host->world->scenario;

    return host->number - scenario->ranks < scenario->aggregators;
}

/* ---- Faults that a job must survive ---- */

void nf_sim_crash(struct nf_sim_host *daemon, bool silently, nf_time downtime)
{
    struct nf_sim_world *world = daemon->world;

    world->tally.faults[is_aggregator(daemon) ? NF_FAULT_CRASH : NF_FAULT_CONTROLLER_CRASH]++;
    world->tally.second_crashes += is_aggregator(daemon) && world->is_recovering;
    nf_sim_host_stop(daemon, silently, time_after(world, downtime));
}

void nf_sim_reset(struct nf_channel *channel, bool both_ends)
{
    nf_sim_channel_host(channel)->world->tally.faults[NF_FAULT_RESET]++;
    nf_sim_channel_reset(channel, both_ends);
}

/* Notes a silence that lasts until then. The job gets as long again to recover from it. */
static void begin_silence(struct nf_sim_world *world, enum nf_sim_fault kind, nf_time until)
{
    world->tally.faults[kind]++;
    world->calm_at = world->outage_calm_at =
        until == NF_NEVER ? NF_NEVER : 2 * until - world->now + NF_SECOND;
}

/* Cuts a span of machines off from the others. */
static void cut(struct nf_sim_world *world, enum nf_sim_fault kind, struct nf_span machines,
                nf_time duration)
{
    struct nf_sim_network *network = &world->network;

    for (struct nf_sim_place *place = network->places; place < network->places + world->host_count;
         place++)
        place->is_beyond_cut = place->machine >= machines.first && place->machine < machines.end;
    network->cut_until[NF_SIM_CONTROL] = time_after(world, duration);
    network->cut_until[NF_SIM_DATA] = kind == NF_FAULT_PARTITION ? 0 : time_after(world, duration);
    begin_silence(world, kind, time_after(world, duration));
}

static uint32_t machine_of(const struct nf_sim_host *host)
{
    return host->world->network.places[host->number].machine;
}

void nf_sim_cut_off(struct nf_sim_host *host, nf_time duration)
{
    cut(host->world, NF_FAULT_OUTAGE, (struct nf_span){machine_of(host), machine_of(host) + 1},
        duration);
}

/* The job takes seconds to see the black hole. */
void nf_sim_lower_mtu(struct nf_sim_host *host, uint32_t mtu)
{
    struct nf_sim_world *world = host->world;

    for (uint32_t i = 0; i < world->host_count; i++) {
        if (world->network.places[i].machine == machine_of(host))
            world->network.places[i].mtu = (uint32_t)nf_min(world->network.places[i].mtu, mtu);
    }
    begin_silence(world, NF_FAULT_MTU, world->now + 4 * NF_SECOND);
}

/* ---- Faults that end a job ---- */

static void doom(struct nf_sim_world *world)
{
    world->jobs[0].doomed_at = world->now;
    world->shrinks = true;
}

void nf_sim_kill(struct nf_sim_host *rank, bool silently)
{
    rank->world->tally.faults[NF_FAULT_KILL]++;
    doom(rank->world);
    nf_sim_host_stop(rank, silently, NF_NEVER);
}

bool nf_sim_depart(struct nf_sim_host *rank, bool at_once)
{
    if (!nf_sim_rank_depart(rank, at_once))
        return false;
    rank->world->tally.faults[NF_FAULT_DEPARTURE]++;
    doom(rank->world);
    return true;
}

void nf_sim_split(struct nf_sim_world *world, uint32_t first_beyond, nf_time duration)
{
    cut(world, NF_FAULT_SPLIT, (struct nf_span){first_beyond, UINT32_MAX}, duration);
    doom(world);
}

/* ---- Drawing them. Each function returns whether its fault could happen. ---- */

static bool toss(struct nf_sim_faults *faults)
{
    return nf_draw_chance(&faults->random, 0.5);
}

/* Any order of magnitude is as likely, and the longest is well represented. */
static nf_time draw_duration(struct nf_sim_faults *faults, nf_time longest)
{
    nf_time limit = toss(faults) ? longest : longest >> nf_draw_below(&faults->random, 16);

    return toss(faults) ? limit : 1 + nf_draw_below(&faults->random, limit);
}

static nf_time draw_outage(struct nf_sim_faults *faults)
{
    return draw_duration(faults, faults->world->timeout * 9 / 10);
}

/* Returns NULL unless the host that it draws is running. */
static struct nf_sim_host *draw_host(struct nf_sim_faults *faults, uint32_t first, uint32_t count)
{
    struct nf_sim_host *host =
        count > 0 ? faults->world->hosts[first + nf_draw_below(&faults->random, count)] : NULL;

    return host && host->is_running ? host : NULL;
}

/* A job behind NAT needs an aggregator, so one of them must always come back. */
static bool is_indispensable(const struct nf_sim_host *daemon)
{
    const struct nf_scenario *scenario = daemon->world->scenario;

    return scenario->nat &&
           (scenario->controller || daemon->number == scenario->ranks + scenario->aggregators - 1);
}

static bool crash_aggregator(struct nf_sim_faults *faults)
{
    const struct nf_scenario *scenario = faults->world->scenario;
    struct nf_sim_host *host = draw_host(faults, scenario->ranks, scenario->aggregators);
    bool silently = toss(faults);

    if (!host)
        return false;
    bool stays_away = nf_draw_chance(&faults->random, 0.2) && !is_indispensable(host);
    nf_time downtime = stays_away ? NF_NEVER : NF_MILLISECOND << nf_draw_below(&faults->random, 13);
    if (!nf_sim_host_may_be_absent(host, stays_away ? 0 : downtime))
        return false;
    nf_sim_crash(host, silently, downtime);
    return true;
}

static bool freeze_daemon(struct nf_sim_faults *faults, struct nf_sim_host *host)
{
    const struct nf_sim_world *world = faults->world;
    nf_time duration =
        draw_duration(faults, world->scenario->nat ? world->timeout * 3 / 4 : 2 * world->timeout);

    if (!nf_sim_host_may_be_absent(host, duration))
        return false;
    host->frozen_until = world->now + duration;
    return true;
}

static bool disturb_daemon(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    struct nf_sim_world *world = faults->world;
    const struct nf_scenario *scenario = world->scenario;
    uint32_t count =
        scenario->aggregators + (kind == NF_FAULT_DAEMON_FREEZE && scenario->controller);
    struct nf_sim_host *host = draw_host(faults, scenario->ranks, count);

    if (!host || world->now < host->frozen_until)
        return false;
    if (kind == NF_FAULT_DAEMON_FREEZE && !freeze_daemon(faults, host))
        return false;
    if (kind == NF_FAULT_DRAIN && !nf_sim_host_may_be_absent(host, 0))
        return false;
    if (kind == NF_FAULT_DRAIN)
        nf_sim_aggregator_drain(host, world->now + draw_duration(faults, NF_SECOND) / 4);
    else if (kind == NF_FAULT_REFUSAL)
        nf_sim_aggregator_refuse_nodes(host);
    world->tally.faults[kind]++;
    return true;
}

static uint64_t draw_assignment(struct nf_sim_faults *faults)
{
    const struct nf_scenario *scenario = faults->world->scenario;
    uint64_t aggregators = toss(faults) ? UINT64_MAX : nf_random(&faults->random);

    if (scenario->nat)
        aggregators |= UINT64_C(1) << nf_draw_below(&faults->random, scenario->aggregators);
    return aggregators;
}

static bool use_controller(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    struct nf_sim_world *world = faults->world;
    struct nf_sim_host *host =
        draw_host(faults, world->host_count - 1, world->scenario->controller);

    if (!host || world->now < host->frozen_until)
        return false;
    if (kind == NF_FAULT_CONTROLLER_CRASH) {
        bool silently = toss(faults);
        nf_time downtime =
            draw_duration(faults, world->scenario->nat ? world->timeout / 2 : world->timeout);

        if (!nf_sim_host_may_be_absent(host, downtime))
            return false;
        nf_sim_crash(host, silently, downtime);
        return true;
    }
    if (kind == NF_FAULT_REASSIGN)
        nf_sim_controller_assign(host, draw_assignment(faults));
    else if (kind == NF_FAULT_WEIGHT)
        nf_sim_controller_set_weight(host,
                                     (uint32_t)nf_draw_below(&faults->random, NF_WEIGHT_FULL + 1));
    else
        nf_sim_controller_hold(host);
    world->tally.faults[kind]++;
    return true;
}

/* Returns an end that is open, or NULL. */
static struct nf_channel *draw_channel(struct nf_sim_faults *faults)
{
    const struct nf_sim_world *world = faults->world;
    uint64_t first = nf_random(&faults->random) >> 1;
    bool dialling = toss(faults);

    for (uint32_t i = 0; i < world->channels.count; i++) {
        struct nf_channel *channel = world->channels.at[(first + i) % world->channels.count];

        channel = dialling ? channel : nf_sim_channel_peer(channel);
        if (nf_sim_channel_is_open(channel))
            return channel;
    }
    return NULL;
}

static bool disturb_channel(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    struct nf_sim_world *world = faults->world;
    struct nf_channel *channel = draw_channel(faults);

    if (channel && kind == NF_FAULT_RESET) {
        nf_sim_reset(channel, toss(faults));
    } else if (channel) {
        nf_time until = world->now + draw_duration(faults, world->timeout / 2);

        nf_sim_channel_delay(channel, until);
        begin_silence(world, kind, until);
    }
    return channel != NULL;
}

/* Half of the splits heal, at about the time when the ranks shrink the job. */
static bool disturb_network(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    struct nf_sim_world *world = faults->world;
    struct nf_sim_host *host = world->hosts[nf_draw_below(&faults->random, world->host_count)];
    bool parts_ranks = host->number < world->scenario->ranks && machine_of(host) > 0;

    if (kind == NF_FAULT_OUTAGE)
        nf_sim_cut_off(host, draw_outage(faults));
    else if (kind == NF_FAULT_PARTITION)
        cut(world, kind, (struct nf_span){0, machine_of(host) + 1}, draw_outage(faults));
    else if (kind == NF_FAULT_MTU)
        nf_sim_lower_mtu(host, toss(faults) ? 576 : 1280);
    else if (parts_ranks)
        nf_sim_split(world, machine_of(host),
                     toss(faults)
                         ? NF_NEVER
                         : world->timeout + nf_draw_below(&faults->random, 3 * world->timeout));
    return kind != NF_FAULT_SPLIT || parts_ranks;
}

static bool remove_rank(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    uint32_t ranks = faults->world->scenario->ranks;
    struct nf_sim_host *host =
        draw_host(faults, 0, toss(faults) ? ranks : (uint32_t)nf_min(ranks, 2));

    if (host && kind == NF_FAULT_KILL)
        nf_sim_kill(host, toss(faults));
    return host && (kind == NF_FAULT_KILL || nf_sim_depart(host, toss(faults)));
}

static bool cause(struct nf_sim_faults *faults, enum nf_sim_fault kind)
{
    const struct nf_sim_world *world = faults->world;

    if (kind >= NF_FAULT_DELAY && world->now < world->calm_at)
        return false;
    switch (kind) {
    case NF_FAULT_CRASH:
        return crash_aggregator(faults);
    case NF_FAULT_DRAIN:
    case NF_FAULT_REFUSAL:
    case NF_FAULT_DAEMON_FREEZE:
        return disturb_daemon(faults, kind);
    case NF_FAULT_REASSIGN:
    case NF_FAULT_CONTROLLER_CRASH:
    case NF_FAULT_WEIGHT:
    case NF_FAULT_HOLD:
        return use_controller(faults, kind);
    case NF_FAULT_RESET:
    case NF_FAULT_DELAY:
        return disturb_channel(faults, kind);
    case NF_FAULT_KILL:
    case NF_FAULT_DEPARTURE:
        return remove_rank(faults, kind);
    default:
        return disturb_network(faults, kind);
    }
}

/* ---- When they come ---- */

static uint32_t kinds_of(const struct nf_scenario *scenario)
{
    return scenario->fault_kinds ? scenario->fault_kinds : NF_PLAN_FAULTS;
}

/* Crashes are the commonest, because a failover has the most moments at which to go wrong. */
static enum nf_sim_fault draw_kind(struct nf_sim_faults *faults)
{
    uint32_t kinds = kinds_of(faults->world->scenario);
    enum nf_sim_fault kind = NF_FAULT_CRASH;

    if (kinds >> kind & 1 && nf_draw_chance(&faults->random, 0.3))
        return kind;
    do
        kind = (enum nf_sim_fault)nf_draw_below(&faults->random, NF_FAULT_KINDS);
    while (!(kinds >> kind & 1));
    return kind;
}

/* A rank sends or gets about two messages in each step. */
static void draw_moment(struct nf_sim_faults *faults)
{
    const struct nf_sim_world *world = faults->world;
    uint64_t *random = &faults->random;
    uint64_t packets = 8U << nf_draw_below(random, 10);
    uint64_t messages = (uint64_t)world->host_count << nf_draw_below(random, 7);

    faults->at_packets = world->network.packets + 1 + nf_draw_below(random, packets);
    faults->at_messages = world->messages + 1 + nf_draw_below(random, messages);
}

static void arm(struct nf_sim_faults *faults)
{
    const struct nf_sim_world *world = faults->world;
    const struct nf_scenario *scenario = world->scenario;
    bool disturbs_joining = scenario->staggered && nf_mix(scenario->seed + 6) % 3 == 0;

    if (!disturbs_joining && world->network.packets == 0)
        return;
    faults->is_armed = true;
    faults->random = nf_mix(scenario->seed + 4);
    faults->left = scenario->faults;
    draw_moment(faults);
}

/* Nothing more happens to a job that is doomed, so that its survivors' fate is certain. */
void nf_sim_faults_step(struct nf_sim_faults *faults)
{
    const struct nf_sim_world *world = faults->world;
    bool begins_recovery = world->is_recovering > faults->was_recovering;

    faults->was_recovering = world->is_recovering;
    if (!faults->is_armed)
        arm(faults);
    if (!faults->is_armed || world->jobs[0].doomed_at)
        return;
    if (begins_recovery && kinds_of(world->scenario) >> NF_FAULT_CRASH & 1 &&
        nf_draw_chance(&faults->random, 0.25))
        crash_aggregator(faults);
    if (faults->left == 0 ||
        (world->network.packets < faults->at_packets && world->messages < faults->at_messages))
        return;
    for (int tries = 0; tries < TRIES && !cause(faults, draw_kind(faults));)
        tries++;
    faults->left--;
    draw_moment(faults);
}
