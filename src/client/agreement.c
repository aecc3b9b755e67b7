#include "client/agreement.h"

#include "client/aggregators.h"
#include "client/edges.h"
#include "client/planned.h"
#include "client/plugins.h"
#include "client/progress.h"
#include "client/sharing.h"
#include "net/operators.h"

#include <string.h>

#define FIRST_EPOCH 1

struct agreement {
    netfold_comm *comm;
    struct nf_rank_config core;
    uint32_t offer; /* for the next round */
};

/* The leader decides, from the least offer, and every rank acts on the decision. */
struct round {
    json_t *(*decide)(netfold_comm *comm, uint32_t least, struct nf_error *error);
    bool (*act)(struct agreement *agreement, const json_t *decision, struct nf_error *error);
};

/* Passes on what Jansson built, or says why that is NULL. */
static json_t *built(json_t *decision, struct nf_error *error)
{
    if (!decision)
        (void)nf_fail_memory(error);
    return decision;
}

/* ---- Round 1: the token and the aggregators. Then each rank tests its edges. ---- */

static json_t *decide_on_job(netfold_comm *comm, uint32_t least, struct nf_error *error)
{
    uint64_t token = 0;

    if (!nf_random_bytes(&token, sizeof token, error))
        return NULL;
    json_t *aggregators = nf_aggregators_open(comm, token, error);
    if (!aggregators)
        return NULL;
    return built(json_pack("{so si si so so}", "token", nf_json_bytes(&token, sizeof token),
                           "epoch", FIRST_EPOCH, "block", (int)least, "aggregators", aggregators,
                           "operators", nf_json_operators(&comm->settings.catalog)),
                 error);
}

/* Of this rank's addresses for an aggregator, the one most like the leader's. */
static struct nf_address pick_address(const struct nf_endpoint *endpoint, const json_t *leaders)
{
    struct nf_address like = {0};
    struct nf_address best = endpoint->addresses[0];

    nf_message_bytes(leaders, "ip", like.ip, sizeof like.ip);
    for (unsigned i = endpoint->count; i-- > 0;) {
        if (memcmp(endpoint->addresses[i].ip, like.ip, sizeof like.ip) == 0)
            return endpoint->addresses[i];
        if (nf_address_is_v4(&endpoint->addresses[i]) == nf_address_is_v4(&like))
            best = endpoint->addresses[i];
    }
    return best;
}

/* For a rank or an aggregator. */
static bool find_routes(const netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                        const json_t *aggregators, struct nf_uplink *uplinks,
                        struct nf_error *error)
{
    uint32_t ports = comm->transport.count;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        struct nf_route *route = &uplinks[lane].route;
        uint32_t parent = plan->lanes[lane].parents[child];

        if (parent >= plan->hosts)
            continue;
        route->socket = nf_plan_port(plan, lane, parent, ports);
        if (parent < plan->ranks) {
            const struct nf_card *card = &comm->cards[parent];

            route->remote =
                nf_card_address(card, card->ports[nf_plan_port(plan, lane, child, ports)]);
            continue;
        }
        const struct nf_endpoint *endpoint = &comm->settings.aggregators[parent - plan->ranks];
        if (endpoint->count == 0)
            return nf_fail(error, NETFOLD_ERR_NETWORK, "rank %u cannot resolve aggregator %s",
                           comm->rank, endpoint->name);
        route->remote = pick_address(endpoint, json_array_get(aggregators, parent - plan->ranks));
    }
    return true;
}

/* A parent that the leader reaches over loopback lives on the leader's host. */
static void see_from_afar(const netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                          struct nf_uplink *uplinks)
{
    if (child < plan->ranks ||
        nf_address_is_loopback(comm->settings.aggregators[child - plan->ranks].addresses))
        return;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        struct nf_address *parent = &uplinks[lane].route.remote;

        if (nf_address_is_loopback(parent))
            *parent = nf_card_address(&comm->cards[NF_LEADER], parent->port);
    }
}

static bool try_edges(netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                      const json_t *aggregators, struct nf_uplink *uplinks, uint32_t *block,
                      struct nf_error *error)
{
    if (!find_routes(comm, plan, child, aggregators, uplinks, error))
        return false;
    see_from_afar(comm, plan, child, uplinks);
    return nf_edges_test(comm, plan, child, uplinks, block, error);
}

static bool try_for_aggregators(netfold_comm *comm, const json_t *aggregators, uint32_t *block,
                                struct nf_error *error)
{
    struct nf_uplink uplinks[NF_LANES_MAX] = {0};

    for (uint32_t host = comm->size; host < comm->plan.hosts; host++) {
        if (!try_edges(comm, &comm->plan, host, aggregators, uplinks, block, error))
            return false;
    }
    return true;
}

/* Whether a job gets an aggregator depends on other jobs. So the ranks' own trees are tested even
 * when it does, and a firewall between ranks shows on the first run, not on a busy day. */
static bool try_without_aggregators(netfold_comm *comm, uint32_t *block, struct nf_error *error)
{
    struct nf_plan plan = {.ranks = comm->size, .hosts = comm->size, .machines = comm->machines};
    struct nf_uplink uplinks[NF_LANES_MAX] = {0};
    struct nf_tree_wishes wishes = {.flows = (uint32_t)nf_max(comm->settings.flows, 1)};
    bool ok = nf_plan_make_trees(&plan, &wishes, error) &&
              try_edges(comm, &plan, comm->rank, NULL, uplinks, block, error);

    nf_plan_free(&plan);
    return ok;
}

static bool test_trees(struct agreement *agreement, const json_t *job, struct nf_error *error)
{
    netfold_comm *comm = agreement->comm;
    struct nf_plan *plan = &comm->plan;
    const json_t *aggregators = json_object_get(job, "aggregators");
    bool missing[NF_AGGREGATORS_MAX];
    uint32_t epoch = 0;

    if (!nf_message_bytes(job, "token", &plan->token, sizeof plan->token) ||
        !nf_message_number(job, "epoch", 1, UINT16_MAX, &epoch) ||
        !nf_message_number(job, "block", NF_BLOCK_MIN, NF_BLOCK_MAX, &agreement->offer))
        return nf_fail_message(error);
    if (!nf_plugins_compare(comm, job, error))
        return false;
    plan->epoch = (uint16_t)epoch;
    plan->modes = comm->settings.modes;
    plan->catalog = &comm->settings.catalog;
    plan->ranks = comm->size;
    plan->hosts = comm->size + comm->settings.aggregator_count;
    plan->machines = comm->machines;
    plan->first_sequence = NF_FIRST_SEQUENCE;
    nf_aggregators_note(comm, aggregators);
    struct nf_tree_wishes wishes = nf_aggregators_wishes(comm, aggregators, missing);
    if (!nf_planned_make_trees(comm, &wishes, error) ||
        !try_edges(comm, plan, comm->rank, aggregators, agreement->core.uplinks, &agreement->offer,
                   error) ||
        (comm->rank == NF_LEADER &&
         !try_for_aggregators(comm, aggregators, &agreement->offer, error)))
        return false;
    return !nf_plan_has_aggregator(plan, NF_LEAD_LANE) ||
           try_without_aggregators(comm, &agreement->offer, error);
}

/* ---- Round 2: the block size and the grants. Then each rank builds its core. ---- */

static json_t *describe_limits(const struct nf_plan *plan)
{
    json_t *lanes = json_array();

    for (uint32_t i = 0; i < plan->lane_count; i++)
        json_array_append_new(lanes, json_pack("{si si}", "window", (int)plan->lanes[i].window,
                                               "credit", (int)plan->lanes[i].credit));
    return json_pack("{si so}", "block", (int)plan->block, "lanes", lanes);
}

static json_t *decide_on_limits(netfold_comm *comm, uint32_t block, struct nf_error *error)
{
    uint32_t buffer = UINT32_MAX;

    for (uint32_t rank = 0; rank < comm->size; rank++)
        buffer = (uint32_t)nf_min(buffer, comm->cards[rank].buffer);
    comm->plan.block = (uint32_t)nf_max(block, NF_BLOCK_MIN);
    if (!nf_plan_set_limits(&comm->plan, comm->transport.count, nf_udp_capacity(buffer, block),
                            error) ||
        !nf_aggregators_install(comm, error))
        return NULL;
    return built(describe_limits(&comm->plan), error);
}

static bool build_core(struct agreement *agreement, const json_t *limits, struct nf_error *error)
{
    netfold_comm *comm = agreement->comm;
    struct nf_plan *plan = &comm->plan;

    if (!nf_message_number(limits, "block", 0, UINT32_MAX, &plan->block))
        return nf_fail_message(error);
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        const json_t *lane = json_array_get(json_object_get(limits, "lanes"), i);

        if (!nf_message_number(lane, "window", 0, UINT32_MAX, &plan->lanes[i].window) ||
            !nf_message_number(lane, "credit", 0, UINT32_MAX, &plan->lanes[i].credit))
            return nf_fail_message(error);
    }
    if (!nf_plan_check(plan, error))
        return false;
    agreement->core.plan = plan;
    agreement->core.rank = comm->rank;
    agreement->core.sink = nf_outbox_sink(comm->transport.outbox);
    /* A little longer than the control tree waits, which can say who is dead. */
    agreement->core.patience = comm->settings.timeout + comm->settings.timeout / 4;
    if (!nf_sharing_start(comm, &agreement->core, error))
        return false;
    comm->core = nf_rank_create(&agreement->core);
    return comm->core || nf_fail_memory(error);
}

/* ---- Round 3: everyone is ready, so no data can come too early. ---- */

static json_t *decide_to_start(netfold_comm *comm, uint32_t least, struct nf_error *error)
{
    (void)comm;
    (void)least;
    return built(json_object(), error);
}

static bool lead(netfold_comm *comm, const struct round *round, struct nf_error *error)
{
    uint32_t least = 0;

    while (!nf_control_gathered(&comm->control, &least)) {
        if (!nf_progress_pause(comm, NF_NEVER, error))
            return false;
    }
    json_t *decision = round->decide(comm, least, error);
    if (decision)
        nf_control_announce(&comm->control, decision);
    return decision != NULL;
}

static bool play(struct agreement *agreement, const struct round *round, struct nf_error *error)
{
    netfold_comm *comm = agreement->comm;
    json_t *decision = NULL;
    bool alive = true;

    nf_control_offer(&comm->control, agreement->offer);
    if (comm->rank == NF_LEADER && !lead(comm, round, error))
        return false;
    /* A decision that came just before a failure still counts. */
    while (!(decision = nf_control_take(&comm->control)) && alive)
        alive = nf_progress_pause(comm, NF_NEVER, error);
    bool ok = decision && (!round->act || round->act(agreement, decision, error));
    json_decref(decision);
    return ok;
}

bool nf_agree_on_plan(netfold_comm *comm, struct nf_error *error)
{
    static const struct round rounds[] = {
        {decide_on_job, test_trees},
        {decide_on_limits, build_core},
        {decide_to_start, NULL},
    };
    struct agreement agreement = {.comm = comm, .offer = nf_edges_guess(comm)};

    for (size_t i = 0; i < NF_LENGTH(rounds); i++) {
        if (!play(&agreement, &rounds[i], error))
            return false;
    }
    return true;
}
