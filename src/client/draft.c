#include "client/draft.h"

#include "client/absences.h"
#include "client/edges.h"
#include "client/planned.h"
#include "client/plugins.h"

#include <stdlib.h>
#include <string.h>

/* ---- The trees ---- */

static bool take_job(netfold_comm *comm, const json_t *step, struct nf_error *error)
{
    struct nf_plan *blank = &comm->blank;

    if (!nf_message_bytes(step, "token", &blank->token, sizeof blank->token) ||
        !nf_message_number(step, "block", NF_BLOCK_MIN, NF_BLOCK_MAX, &blank->block))
        return nf_fail_message(error);
    return nf_plugins_compare(comm, step, error);
}

/* Any rank may lead a later communicator, so each keeps what the leader has found. */
static void note_absence(netfold_comm *comm, const json_t *aggregator)
{
    const char *missing = nf_message_text(aggregator, "missing");
    const char *name = nf_message_text(aggregator, "name");

    if (strcmp(missing, "needless") == 0) {
        comm->draft.unaided = "the ranks share one host";
        return;
    }
    comm->draft.unaided = "no aggregator took the job";
    if (comm->rank != NF_LEADER && missing[0])
        nf_absence_note(name, strcmp(missing, "unreachable") == 0);
    else if (comm->rank != NF_LEADER)
        nf_absence_end(name);
}

/* A lane reaches one thread of an aggregator, and needs a port of its own at each rank. */
static struct nf_tree_options find_wishes(netfold_comm *comm, const json_t *step,
                                          bool missing[NF_AGGREGATORS_MAX])
{
    struct nf_tree_options wishes = {
        missing,
        .measures = json_is_true(json_object_get(step, "measures")) && comm->machine_count > 1,
        .flows = (uint32_t)nf_max(comm->settings.flows, 1),
    };

    comm->draft.unaided = comm->settings.controller.name[0] ? "the controller gave it no aggregator"
                                                            : "NETFOLD_AGG is not set";
    for (uint32_t i = 0; i < json_array_size(comm->draft.aggregators); i++) {
        const json_t *aggregator = json_array_get(comm->draft.aggregators, i);
        uint64_t threads = nf_message_count(aggregator, "threads");
        uint64_t lacking = 0;

        note_absence(comm, aggregator);
        missing[i] = json_object_get(aggregator, "missing") != NULL;
        if (comm->settings.flows == 0)
            wishes.flows =
                (uint32_t)nf_max(wishes.flows, nf_min(threads, comm->transport.udp->socket_count));
        nf_message_bytes(aggregator, "lacks", &lacking, sizeof lacking);
        wishes.lacking |= lacking;
        for (; lacking; lacking &= lacking - 1)
            comm->draft.lacked_by[__builtin_ctzll(lacking)] = comm->size + i;
    }
    return wishes;
}

static bool make_trees(netfold_comm *comm, json_t *step, struct nf_error *error)
{
    struct nf_epoch *draft = &comm->draft;
    bool missing[NF_AGGREGATORS_MAX];

    nf_epoch_free(draft);
    draft->aggregators = json_incref(json_object_get(step, "aggregators"));
    if (json_array_size(draft->aggregators) > NF_AGGREGATORS_MAX)
        return nf_fail_message(error);
    draft->plan = comm->blank;
    draft->plan.epoch = (uint16_t)nf_message_count(step, "epoch");
    draft->plan.hosts += (uint32_t)json_array_size(draft->aggregators);
    struct nf_tree_options wishes = find_wishes(comm, step, missing);
    return nf_planned_make_trees(comm, step, &wishes, error);
}

/* ---- The edges ---- */

struct nf_uplink nf_draft_uplink(const netfold_comm *comm, const struct nf_plan *plan,
                                 uint32_t lane, uint32_t child, uint32_t parent)
{
    uint32_t ports = comm->transport.udp->socket_count;
    struct nf_uplink uplink = {.route.handle = nf_plan_port(plan, lane, parent, ports),
                               .rtt = comm->rtt};

    if (parent < plan->ranks) {
        const struct nf_card *card = &comm->cards[parent];

        uplink.route.remote =
            nf_card_address(card, card->ports[nf_plan_port(plan, lane, child, ports)]);
    }
    return uplink;
}

static bool is_beside_leader(const netfold_comm *comm, uint32_t host)
{
    struct nf_address address = {0};

    if (host < comm->size)
        return memcmp(comm->cards[host].ip, comm->cards[NF_LEADER].ip, sizeof address.ip) == 0;
    nf_message_address(json_array_get(comm->draft.aggregators, host - comm->size), "address",
                       &address);
    return nf_address_is_loopback(&address);
}

/* For a rank or an aggregator. */
static void find_uplinks(const netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                         struct nf_uplink *uplinks)
{
    const char *key = is_beside_leader(comm, child) ? "address" : "afar";

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint32_t parent = plan->lanes[lane].parents[child];

        if (parent >= plan->hosts)
            continue;
        uplinks[lane] = nf_draft_uplink(comm, plan, lane, child, parent);
        if (parent >= plan->ranks)
            nf_message_address(json_array_get(comm->draft.aggregators, parent - plan->ranks), key,
                               &uplinks[lane].route.remote);
    }
}

static bool test(netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                 struct nf_uplink *uplinks, struct nf_findings *findings, struct nf_error *error)
{
    find_uplinks(comm, plan, child, uplinks);
    return nf_edges_test(comm, plan, child, uplinks, findings, error);
}

/* Whether a job has an aggregator changes with time. So the ranks' own trees are tested even when
 * it does, and a firewall between ranks shows on the first run, not in a failover. */
static bool test_without_aggregators(netfold_comm *comm, struct nf_findings *findings,
                                     struct nf_error *error)
{
    struct nf_plan plan = {.epoch = comm->draft.plan.epoch,
                           .ranks = comm->size,
                           .hosts = comm->size,
                           .machines = comm->machines};
    struct nf_uplink uplinks[NF_LANES_MAX] = {0};
    struct nf_tree_options wishes = {.flows = (uint32_t)nf_max(comm->settings.flows, 1)};
    bool ok = nf_plan_make_trees(&plan, &wishes, error) &&
              test(comm, &plan, comm->rank, uplinks, findings, error);

    nf_plan_free(&plan);
    return ok;
}

static bool test_all(netfold_comm *comm, struct nf_findings *findings, struct nf_error *error)
{
    const struct nf_plan *plan = &comm->draft.plan;
    struct nf_uplink uplinks[NF_LANES_MAX] = {0};

    if (!test(comm, plan, comm->rank, comm->draft.uplinks, findings, error))
        return false;
    for (uint32_t host = comm->size; comm->leader && host < plan->hosts; host++) {
        if (!test(comm, plan, host, uplinks, findings, error))
            return false;
    }
    return comm->core || !nf_plan_has_aggregator(plan, NF_LEAD_LANE) ||
           test_without_aggregators(comm, findings, error);
}

bool nf_draft_make(netfold_comm *comm, json_t *step, struct nf_offer *offer, struct nf_error *error)
{
    if (!(comm->core || take_job(comm, step, error)) || !make_trees(comm, step, error))
        return false;
    offer->size = nf_bits_size(comm->draft.plan.hosts - comm->size);
    offer->bits = calloc(offer->size + 1, 1);
    struct nf_findings findings = {comm->blank.block, offer->bits};
    if (!offer->bits)
        return nf_fail_memory(error);
    bool ok = test_all(comm, &findings, error);
    offer->least =
        findings.any_unreached ? comm->rank : (uint64_t)findings.block << NF_DRAFT_BLOCK_SHIFT;
    return ok;
}
