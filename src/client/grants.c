#include "client/grants.h"

#include "base/log.h"
#include "client/absences.h"
#include "client/leader.h"

#define PATIENCE NF_SECOND /* once the job runs, since it stands still meanwhile */

/* After a cut, UDP gets through seconds before a TCP connection that is backing off. */
bool nf_grants_call_roll(netfold_comm *comm, struct nf_roster *roster)
{
    nf_time deadline = nf_comm_now(comm) + PATIENCE;

    for (struct nf_member *member = roster->members; member; member = member->next) {
        if (member->drafted)
            nf_roster_ask(member, json_pack("{ss s[]}", "type", "greet", "lanes"));
    }
    for (struct nf_member *member = roster->members; member; member = member->next) {
        if (member->drafted)
            nf_roster_await(comm, roster, member, "echoes", deadline, nf_leader_is_overtaken);
    }
    return !nf_leader_is_overtaken(comm);
}

static json_t *describe_nodes(const struct nf_plan *plan, uint32_t host)
{
    json_t *nodes = json_array();

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[host] == NF_ABSENT)
            continue;
        struct nf_node_config config = nf_plan_node(plan, lane, host, 0);
        json_t *node =
            json_pack("{si si si si si so*}", "lane", (int)lane, "flow", (int)config.flow,
                      "children", (int)config.children, "window", (int)config.window, "pool",
                      (int)config.pool, "place", config.root ? NULL : json_integer(config.child));
        if (json_array_append_new(nodes, node) != 0) {
            json_decref(nodes);
            return NULL;
        }
    }
    return json_pack("{ss si si si sI so}", "type", "plan", "host", (int)host, "epoch",
                     (int)plan->epoch, "block", (int)plan->block, "first_sequence",
                     (json_int_t)plan->first_sequence, "nodes", nodes);
}

/* One that gets no node has its lease ended, which frees its memory for other jobs. */
static void install(netfold_comm *comm, struct nf_member *member)
{
    const struct nf_plan *plan = &comm->draft.plan;
    uint32_t host = comm->size + member->place;

    member->lanes = member->place == NF_ABSENT ? 0 : nf_plan_lanes_of(plan, host);
    member->installed = member->drafted && member->lanes;
    member->needless |= member->drafted && !member->lanes;
    if (member->installed)
        nf_roster_ask(member, describe_nodes(plan, host));
    else
        comm->control.lost |= member->lanes;
}

static void take_grant(struct nf_plan *plan, struct nf_member *member, const json_t *grant)
{
    uint64_t credit = nf_max(nf_message_count(grant, "credit"), 1);

    for (uint64_t lanes = member->lanes; lanes; lanes &= lanes - 1) {
        struct nf_plan_lane *lane = &plan->lanes[__builtin_ctzll(lanes)];

        lane->credit = (uint32_t)nf_min(lane->credit, credit);
    }
    if (nf_absence_end(member->tether.link.name))
        nf_log_or_drop("%s is back", member->tether.link.name);
}

static json_t *describe_limits(const struct nf_plan *plan)
{
    json_t *lanes = json_array();

    for (uint32_t i = 0; i < plan->lane_count; i++)
        json_array_append_new(lanes, json_pack("{si si si}", "window", (int)plan->lanes[i].window,
                                               "credit", (int)plan->lanes[i].credit, "pool",
                                               (int)plan->lanes[i].pool));
    return json_pack("{ss si so}", "type", "build", "block", (int)plan->block, "lanes", lanes);
}

/* A lane has one window at all its nodes, so that is settled before any is made. */
static bool set_limits(netfold_comm *comm, const struct nf_roster *roster, struct nf_error *error)
{
    struct nf_plan *plan = &comm->draft.plan;
    uint32_t buffer = UINT32_MAX;

    for (uint32_t rank = 0; rank < comm->size; rank++)
        buffer = (uint32_t)nf_min(buffer, comm->cards[rank].buffer);
    if (!nf_plan_set_limits(plan, comm->transport.udp->socket_count,
                            nf_packets_for_buffer(buffer, plan->block), error))
        return false;
    for (const struct nf_member *member = roster->members; member; member = member->next) {
        if (member->drafted)
            nf_plan_fit_memory(plan, comm->size + member->place,
                               nf_message_count(member->lease, "memory"));
    }
    return true;
}

json_t *nf_grants_obtain(netfold_comm *comm, struct nf_roster *roster, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + (comm->core ? PATIENCE : comm->settings.timeout);

    if (!set_limits(comm, roster, error))
        return NULL;
    comm->control.epoch = comm->draft.plan.epoch;
    comm->control.lost = comm->control.silent = 0;
    for (struct nf_member *member = roster->members; member; member = member->next)
        install(comm, member);
    for (struct nf_member *member = roster->members; member; member = member->next) {
        const json_t *grant = member->installed
                                  ? nf_roster_await(comm, roster, member, "grant", deadline, NULL)
                                  : NULL;

        if (grant)
            take_grant(&comm->draft.plan, member, grant);
    }
    json_t *step = describe_limits(&comm->draft.plan);
    if (!step)
        (void)nf_fail_memory(error);
    return step;
}
