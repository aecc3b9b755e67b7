#include "session/grants.h"

#include "plan/limits.h"
#include "session/daemons.h"
#include "session/validation.h"

static uint32_t participant_of(const struct nf_session *session,
                               const struct nf_lease_client *lease)
{
    return session->config.size + lease->place;
}

/* ---- Path validation ---- */

bool nf_grants_begin_validation(struct nf_session *session, struct nf_leases *leases)
{
    struct nf_error ignored;

    NF_EACH_LEASE (lease, leases) {
        if (lease->proposed &&
            !nf_validation_begin(session, participant_of(session, lease), &lease->paths, &ignored))
            return false;
    }
    return true;
}

/* The aggregator sends the round, and tells what came back of the earlier ones. */
static void ask_for_round(const struct nf_session *session, struct nf_lease_client *lease)
{
    struct nf_path_probe probes[NF_LANES_MAX];
    uint32_t sizes[NF_LANES_MAX][NF_PROBE_SIZES_MAX];

    for (uint32_t i = 0; i < lease->paths.count; i++) {
        const struct nf_path *path = &lease->paths.at[i];

        probes[i] = (struct nf_path_probe){
            path->hello.lane,
            path->hello.flow,
            path->route.remote,
            sizes[i],
            nf_pmtud_sizes(&path->pmtud, lease->paths.rounds == 1, sizes[i]),
            .participant = path->parent,
            .shard = path->route.shard,
            .over_tcp = path->route.transport == NF_TRANSPORT_TCP,
            .fallback_port =
                nf_path_tries_fallback(&lease->paths, path) ? path->fallback.route.remote.port : 0};
    }
    nf_lease_ask(lease, NF_MESSAGE(VALIDATE, .validate = {session->pending->plan.epoch, probes,
                                                          lease->paths.count}));
}

static bool has_validated(struct nf_session *session, struct nf_leases *leases,
                          struct nf_lease_client *lease)
{
    struct nf_paths *paths = &lease->paths;

    if (paths->rounds > 0 && !nf_lease_await(session, leases, lease, NF_MSG_VALIDATED,
                                             paths->deadline + NF_PMTUD_LAST_INTERVAL))
        return false;
    for (uint32_t i = 0;
         paths->rounds > 0 && i < nf_min(paths->count, lease->reply->validated.paths_count); i++) {
        const struct nf_path_result *found = &lease->reply->validated.paths[i];

        paths->at[i].pmtud.found = *found;
        paths->at[i].test = (struct nf_path_test){found->tested, found->faults};
        paths->at[i].fallback.has_echoed = found->fallback_echoed;
    }
    if (nf_paths_have_settled(paths) || nf_session_is_past(session, paths->deadline))
        return true;
    if (nf_paths_begin_round(paths, nf_session_now(session)))
        ask_for_round(session, lease);
    else
        nf_session_wake_by(session, paths->round_at);
    return false;
}

bool nf_grants_await_validation(struct nf_session *session, struct nf_leases *leases)
{
    bool all = true;

    NF_EACH_LEASE (lease, leases)
        all &= has_validated(session, leases, lease);
    return all;
}

bool nf_grants_judge_validation(struct nf_session *session, struct nf_leases *leases,
                                struct nf_answer *answer)
{
    bool ok = true;

    NF_EACH_LEASE (lease, leases) {
        ok &= nf_validation_judge(session, participant_of(session, lease), &lease->paths, answer);
        nf_paths_free(&lease->paths);
    }
    return ok;
}

void nf_grants_ping(struct nf_leases *leases)
{
    NF_EACH_LEASE (lease, leases) {
        if (lease->proposed)
            nf_lease_ask(lease, NF_MESSAGE(VALIDATE));
    }
}

/* ---- Nodes and credits ---- */

static void ask_to_install(const struct nf_epoch *epoch, uint32_t participant,
                           struct nf_lease_client *lease)
{
    const struct nf_plan *plan = &epoch->plan;
    struct nf_node_spec nodes[NF_LANES_MAX];
    uint32_t count = 0;

    for (uint64_t lanes = lease->lanes; lanes; lanes &= lanes - 1) {
        uint32_t lane = (uint32_t)__builtin_ctzll(lanes);
        struct nf_node_config node = nf_plan_node(plan, lane, participant, 0);

        nodes[count++] =
            (struct nf_node_spec){lane,
                                  node.flow,
                                  node.children,
                                  node.window,
                                  node.pool,
                                  node.root,
                                  node.root ? 0 : node.child,
                                  node.root ? 0 : plan->lanes[lane].parents[participant],
                                  epoch->skipped[lane]};
    }
    nf_lease_ask(lease, NF_MESSAGE(INSTALL, .install = {participant, plan->epoch, plan->block,
                                                        plan->first_sequence, nodes, count,
                                                        plan->path_faults, epoch->datagram_max}));
}

/* An aggregator that gets no node has its lease ended, which frees its memory for other jobs. */
static void install(struct nf_session *session, struct nf_leases *leases,
                    struct nf_lease_client *lease)
{
    const struct nf_plan *plan = &session->pending->plan;

    lease->lanes =
        lease->place == NF_ABSENT ? 0 : nf_plan_lanes_of(plan, participant_of(session, lease));
    lease->unneeded |= lease->proposed && !lease->lanes && !nf_epoch_is_stand_in(session->pending);
    lease->installed = lease->proposed = lease->proposed && lease->lanes;
    if (lease->installed)
        ask_to_install(session->pending, participant_of(session, lease), lease);
    else
        leases->lost |= lease->lanes;
}

static void install_all(struct nf_session *session, struct nf_leases *leases)
{
    leases->lost = 0;
    NF_EACH_LEASE (lease, leases)
        install(session, leases, lease);
}

static uint64_t memory_at(const struct nf_session *session, const struct nf_lease_client *lease)
{
    return nf_plan_stretch_memory(&session->pending->plan, lease->offer.memory, lease->offer.loan);
}

/* Any aggregator of an isolated job may have to take over all lanes, with their windows. So each
 * fills only its part of the smallest memory. */
static uint64_t find_memory_limit(const struct nf_session *session, const struct nf_leases *leases)
{
    uint64_t least = UINT64_MAX;
    uint64_t count = 0;

    NF_EACH_LEASE (lease, leases) {
        if (session->is_isolated && lease->proposed) {
            least = nf_min(least, memory_at(session, lease));
            count++;
        }
    }
    return least / nf_max(count, 1);
}

/* A lane has one window at all its nodes, so that is settled before any is made. */
bool nf_grants_request(struct nf_session *session, struct nf_leases *leases, struct nf_error *error)
{
    struct nf_tree_builder *builder = session->driver->trees;
    struct nf_plan *plan = &session->pending->plan;
    uint64_t limit = find_memory_limit(session, leases);

    if (!builder->set_limits(builder, plan, session->config.port_count,
                             nf_packets_for_buffer(session->peers->buffer, plan->block), error))
        return false;
    NF_EACH_LEASE (lease, leases) {
        if (lease->proposed)
            nf_plan_fit_memory(plan, participant_of(session, lease),
                               nf_min(memory_at(session, lease), limit));
    }
    install_all(session, leases);
    return true;
}

void nf_grants_request_stand_in(struct nf_session *session, struct nf_leases *leases,
                                const struct nf_blob *holdings)
{
    NF_EACH_SHARD (each, nf_session_lock(session))
        nf_rank_find_replay_starts(each->core, holdings->data, session->pending->skipped);
    nf_session_unlock(session, false);
    install_all(session, leases);
}

bool nf_grants_await(struct nf_session *session, struct nf_leases *leases,
                     enum nf_message_type answer, nf_time deadline)
{
    bool all = true;

    NF_EACH_LEASE (lease, leases)
        all &= nf_lease_await(session, leases, lease, answer, deadline);
    return all;
}

void nf_grants_collect(struct nf_session *session, struct nf_leases *leases,
                       struct nf_lane_limits *limits)
{
    const struct nf_plan *plan = &session->pending->plan;

    for (uint32_t i = 0; i < plan->lane_count; i++)
        limits[i] = (struct nf_lane_limits){plan->lanes[i].window, plan->lanes[i].credit,
                                            plan->lanes[i].pool};
    NF_EACH_LEASE (lease, leases) {
        if (!lease->installed)
            continue;
        for (uint64_t lanes = lease->lanes; lanes; lanes &= lanes - 1) {
            uint32_t *credit = &limits[__builtin_ctzll(lanes)].credit;

            *credit =
                (uint32_t)nf_min(*credit, nf_plan_stretch_credit(plan, lease->reply->grant.credit));
        }
        nf_daemon_note_return(session, lease->reconnect.name);
    }
}
