#include "session/validation.h"

#include "plan/limits.h"
#include "plan/shards.h"
#include "session/rails.h"
#include "session/transport_choice.h"

#include <stdlib.h>
#include <string.h>

#define RUNNING_TIMEOUT (2500 * NF_MILLISECOND)
/* UDP gets some dozens of hellos in this time, which plain loss would not all take. */
#define FALLBACK_DELAY (200 * NF_MILLISECOND)
#define FALLBACK_DELAYS_IN_TIMEOUT 8  /* At least. */
#define FIRST_QUESTION NF_MILLISECOND /* To an aggregator, about its echoes. */

/* ---- Routes ---- */

static struct nf_route route_to_rank(const struct nf_session *session, const struct nf_plan *plan,
                                     uint32_t lane, uint32_t child, uint32_t parent)
{
    const struct nf_peer_info *peer = &session->peers->of[parent];
    uint32_t ports = session->config.port_count;
    struct nf_route route = {
        .remote =
            nf_session_address(session, peer, peer->ports[nf_plan_port(plan, lane, child, ports)]),
        .handle = nf_plan_port(plan, lane, parent, ports),
        .participant = (uint16_t)parent,
        .shard = (uint16_t)plan->lanes[lane].shard,
    };

    nf_rails_steer(session, plan, lane, child, parent, &route);
    return route;
}

struct nf_uplink nf_uplink_to_rank(const struct nf_session *session, const struct nf_plan *plan,
                                   uint32_t lane, uint32_t parent)
{
    if (parent >= plan->ranks)
        return (struct nf_uplink){.rtt = session->rtt};
    struct nf_route udp = route_to_rank(session, plan, lane, session->config.rank, parent);

    return (struct nf_uplink){nf_choose_untested(session, udp), session->rtt};
}

static bool is_beside_leader(const struct nf_session *session, uint32_t participant)
{
    if (participant >= session->config.size)
        return nf_address_is_loopback(&nf_epoch_aggregator(session->pending, participant)->address);
    struct nf_address own = nf_session_address(session, &session->peers->of[participant], 0);
    struct nf_address leaders = nf_session_address(session, &session->peers->of[NF_LEADER], 0);
    return memcmp(own.ip, leaders.ip, sizeof own.ip) == 0;
}

/* A leader that knows its own host only by a loopback address cannot say where that is. */
static struct nf_address find_aggregator(const struct nf_session *session, uint32_t child,
                                         const struct nf_aggregator_info *aggregator)
{
    if (is_beside_leader(session, child))
        return aggregator->address;
    if (nf_address_is_loopback(&aggregator->remote))
        return nf_session_address(session, &session->peers->of[NF_LEADER], aggregator->remote.port);
    return aggregator->remote;
}

static struct nf_route find_route(const struct nf_session *session, const struct nf_plan *plan,
                                  uint32_t lane, uint32_t child)
{
    uint32_t parent = plan->lanes[lane].parents[child];

    if (parent < plan->ranks)
        return route_to_rank(session, plan, lane, child, parent);
    struct nf_route route = {
        .remote = find_aggregator(session, child, nf_epoch_aggregator(session->pending, parent)),
        .handle = nf_plan_port(plan, lane, parent, session->config.port_count),
        .participant = (uint16_t)parent,
    };
    nf_rails_steer(session, plan, lane, child, parent, &route);
    return route;
}

/* ---- Which paths to validate ---- */

/* Asking the kernel takes several system calls, and ranks often share an address. An aggregator's
 * own MTU shows by trial. */
static uint32_t find_ceiling(struct nf_session *session, const struct nf_paths *paths,
                             uint32_t child, const struct nf_address *remote)
{
    uint32_t block = session->pending->plan.block;

    if (child != session->config.rank)
        return block;
    for (const struct nf_path *path = paths->at; path < paths->at + paths->count; path++) {
        if (memcmp(path->route.remote.ip, remote->ip, sizeof remote->ip) == 0)
            return path->pmtud.ceiling;
    }
    return (uint32_t)nf_min(session->driver->route_block(session->driver, remote), block);
}

static uint16_t local_port(const struct nf_session *session, const struct nf_path *path)
{
    return session->tree.context.own.ports[path->socket];
}

/* Edges between ranks do not change with the plan, so they are validated only when asked for. */
static void add_paths(struct nf_session *session, const struct nf_plan *plan, uint32_t child,
                      struct nf_paths *paths)
{
    struct nf_epoch *epoch = session->pending;
    bool is_own = child == session->config.rank;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint32_t parent = plan->lanes[lane].parents[child];

        if (parent >= plan->participants)
            continue;
        struct nf_route route = find_route(session, plan, lane, child);
        if (is_own && plan == &epoch->plan)
            epoch->uplinks[lane] =
                (struct nf_uplink){nf_choose_untested(session, route), session->rtt};
        if (nf_plan_is_local(plan, child, parent) ||
            (is_own && parent < plan->ranks && !epoch->description->proposal.all_paths))
            continue;
        struct nf_path *path = &paths->at[paths->count];
        *path = (struct nf_path){
            .pmtud = {route.remote},
            .route = route,
            .socket = route.handle,
            .hello = {.epoch = epoch->plan.epoch,
                      .lane = (uint8_t)lane,
                      .flow = (uint8_t)plan->lanes[lane].flow,
                      .child = parent < plan->ranks ? 0 : nf_plan_place(plan, lane, parent, child)},
            .parent = parent,
            .rtt = NF_NEVER,
            .is_used = plan == &epoch->plan,
        };
        nf_choose_for_path(session, path);
        if (!is_own || session->running ||
            !nf_path_cache_settle(&session->config.notes->paths, path, local_port(session, path),
                                  epoch->plan.block, nf_session_real_now(session)))
            path->pmtud.ceiling = find_ceiling(session, paths, child, &route.remote);
        paths->count++;
    }
}

/* Whether a job has an aggregator changes with time. So the ranks' own trees are tested even when
 * it does, and a firewall between ranks shows on the first run, not in a failover. */
static bool add_failover_paths(struct nf_session *session, struct nf_paths *paths,
                               struct nf_error *error)
{
    struct nf_tree_builder *builder = session->driver->trees;
    struct nf_tree_options options = {
        .flows = (uint32_t)nf_max(session->config.flows, session->template.threads)};
    struct nf_plan plan = session->template;

    plan.block = session->pending->plan.block;
    bool ok = builder->make_trees(builder, &plan, &options, error);
    nf_plan_deal_lanes(&plan);
    if (ok)
        add_paths(session, &plan, session->config.rank, paths);
    builder->free_trees(builder, &plan);
    return ok;
}

bool nf_validation_begin(struct nf_session *session, uint32_t child, struct nf_paths *paths,
                         struct nf_error *error)
{
    const struct nf_epoch *epoch = session->pending;
    bool is_own = child == session->config.rank;
    nf_time timeout = nf_connect_timeout(nf_session_timeout(session));

    *paths = (struct nf_paths){
        .at = reallocarray(NULL, epoch->plan.lane_count + (is_own ? NF_LANES_MAX : 0),
                           sizeof *paths->at),
        .interval = is_own ? NF_PMTUD_FIRST_INTERVAL : FIRST_QUESTION,
        .deadline = nf_session_now(session) +
                    (session->running ? nf_min(timeout, RUNNING_TIMEOUT) : timeout),
        .begun_at = nf_session_now(session),
        .fallback_delay = nf_min(FALLBACK_DELAY, timeout / FALLBACK_DELAYS_IN_TIMEOUT),
    };
    if (!paths->at)
        return nf_fail_memory(error);
    add_paths(session, &epoch->plan, child, paths);
    return !is_own || !epoch->description->proposal.all_paths ||
           !nf_plan_has_aggregator(&epoch->plan, NF_LEAD_LANE) ||
           add_failover_paths(session, paths, error);
}

/* ---- The verdict ---- */

/* Once the job runs, a dead path between ranks is left to the lanes and the links: it may be in an
 * outage, and they know how long that may last. */
static bool blame(const struct nf_session *session, uint32_t child, const struct nf_path *path,
                  struct nf_answer *answer)
{
    const struct nf_epoch *epoch = session->pending;
    bool is_own = child == session->config.rank;
    uint32_t culprit = is_own ? path->parent : child;
    bool is_rank = culprit < session->config.size;
    bool spares_tcp = is_own && path->pmtud.ceiling > 0 && session->config.transport == NF_ONLY_UDP;

    if (!session->running && (is_rank || session->config.require) && !answer->fatal) {
        answer->fatal = true;
        nf_error_set(&answer->fault, NETFOLD_ERR_NETWORK, "%s between %s and %s at %s%s",
                     path->pmtud.ceiling > 0 ? nf_choice_blocked(session) : "there is no route",
                     nf_epoch_participant_name(epoch, child).text,
                     nf_epoch_participant_name(epoch, path->parent).text,
                     nf_address_format(&path->route.remote).text,
                     spares_tcp ? ", though TCP gets through" : "");
    }
    if (is_rank)
        return true;
    if (answer->fault.status == NETFOLD_OK)
        nf_error_set(&answer->fault, NETFOLD_ERR_NETWORK,
                     "%s on one of its edges, as rank %u finds", nf_choice_blocked(session),
                     session->config.rank);
    if (!answer->bits)
        answer->bits =
            nf_blob_create(NULL, nf_bits_size(epoch->plan.participants - epoch->plan.ranks));
    if (answer->bits)
        nf_bits_set(answer->bits->data, culprit - epoch->plan.ranks);
    return answer->bits != NULL;
}

bool nf_validation_judge(struct nf_session *session, uint32_t child, const struct nf_paths *paths,
                         struct nf_answer *answer)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        const struct nf_path *path = &paths->at[i];

        if (path->pmtud.found.block < NF_BLOCK_MIN) {
            if (!blame(session, child, path, answer))
                return false;
            continue;
        }
        if (path->route.transport == NF_TRANSPORT_UDP)
            answer->block = (uint32_t)nf_min(answer->block, path->pmtud.found.block);
        answer->path_faults |= nf_path_test_faults(&path->test);
        if (child != session->config.rank)
            continue;
        if (!path->is_cached)
            nf_path_cache_add(&session->config.notes->paths, path, local_port(session, path),
                              nf_session_real_now(session));
        if (path->is_used)
            session->pending->uplinks[path->hello.lane].rtt = path->rtt;
        if (!session->running)
            session->rtt = nf_max(session->rtt, path->rtt);
    }
    nf_choice_conclude(session, child, paths, answer);
    return true;
}
