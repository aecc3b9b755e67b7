#include "session/proposal.h"

#include "plan/deploy.h"
#include "plan/limits.h"
#include "plan/shards.h"
#include "session/isolation.h"
#include "session/rails.h"
#include "session/threads.h"

#include <stdio.h>
#include <stdlib.h>

#define DISAGREE "ranks 0 and %u disagree on NETFOLD_PLUGINS: "

static bool make_standard_trees(struct nf_tree_builder *builder, struct nf_plan *plan,
                                const struct nf_tree_options *options, struct nf_error *error)
{
    (void)builder;
    return nf_plan_make_trees(plan, options, error);
}

static bool set_standard_limits(struct nf_tree_builder *builder, struct nf_plan *plan,
                                uint32_t ports, uint32_t capacity, struct nf_error *error)
{
    (void)builder;
    return nf_plan_set_limits(plan, ports, capacity, error);
}

static void free_standard_trees(struct nf_tree_builder *builder, struct nf_plan *plan)
{
    (void)builder;
    nf_plan_free(plan);
}

struct nf_tree_builder nf_standard_trees = {make_standard_trees, set_standard_limits,
                                            free_standard_trees};

/* ---- Plugins, of which all ranks must have the same ---- */

static bool has_all(const struct nf_catalog *catalog, uint32_t rank,
                    const struct nf_catalog *others, uint32_t own_rank, struct nf_error *error)
{
    for (uint32_t i = 0; i < others->count; i++) {
        const struct nf_operator *entry = &others->operators[i];

        if (!nf_catalog_find(catalog, entry))
            return nf_fail(error, NETFOLD_ERR_MISMATCH,
                           DISAGREE "rank %u lacks %s for %s of %u bytes", own_rank, rank,
                           entry->name, nf_type_name(entry->type), entry->size);
    }
    return true;
}

static bool compare_plugins(const struct nf_session_config *config,
                            const struct nf_proposal *proposal, struct nf_error *error)
{
    const struct nf_catalog *own = config->catalog;
    struct nf_catalog leaders;

    nf_catalog_from_names(&leaders, proposal->operators, proposal->operators_count);
    if (!has_all(own, config->rank, &leaders, config->rank, error) ||
        !has_all(&leaders, NF_LEADER, own, config->rank, error))
        return false;
    for (uint32_t i = 0; i < own->count; i++) {
        const struct nf_operator *a = &leaders.operators[i];
        const struct nf_operator *b = &own->operators[i];

        if (a->version != b->version)
            return nf_fail(error, NETFOLD_ERR_MISMATCH,
                           DISAGREE "they have versions %u and %u of %s", config->rank, a->version,
                           b->version, a->name);
        if (a->commutative != b->commutative)
            return nf_fail(error, NETFOLD_ERR_MISMATCH, DISAGREE "%s commutes on only one of them",
                           config->rank, a->name);
    }
    return true;
}

/* ---- The options ---- */

/* Any rank may lead a later communicator, so each keeps what the leader has found. */
static void note_absence(struct nf_session *session, const struct nf_aggregator_info *aggregator)
{
    struct nf_unreachable_cache *cache = &session->config.notes->unreachable;

    session->pending->unaided = aggregator->absence == NF_UNNEEDED ? "the ranks share one host"
                                                                   : "no aggregator took the job";
    if (session->leader || aggregator->absence == NF_UNNEEDED)
        return;
    if (aggregator->absence == NF_PRESENT)
        nf_unreachable_remove(cache, aggregator->name);
    else
        nf_unreachable_report(cache, aggregator->name);
    if (aggregator->absence == NF_UNREACHABLE)
        nf_unreachable_add(cache, aggregator->name, nf_session_real_now(session));
}

/* A lane reaches one thread of an aggregator, and needs a port of its own at each rank. */
static struct nf_tree_options find_options(struct nf_session *session,
                                           const struct nf_proposal *proposal,
                                           bool missing[NF_AGGREGATORS_MAX])
{
    const struct nf_session_config *config = &session->config;
    struct nf_tree_options options = {
        missing,
        .measures = proposal->measures && session->peers->machine_count > 1,
        .flows = (uint32_t)nf_max(config->flows, 1),
        .duplex = proposal->duplex,
    };

    session->pending->unaided =
        config->controller ? "the controller gave it no aggregator" : "NETFOLD_AGG is not set";
    for (uint32_t i = 0; i < proposal->aggregators_count; i++) {
        const struct nf_aggregator_info *aggregator = &proposal->aggregators[i];

        note_absence(session, aggregator);
        missing[i] = aggregator->absence != NF_PRESENT;
        if (config->flows == 0)
            options.flows =
                (uint32_t)nf_max(options.flows, nf_min(aggregator->threads, config->port_count));
        options.lacking |= aggregator->lacks;
        for (uint64_t lacks = aggregator->lacks; lacks; lacks &= lacks - 1)
            session->pending->lacked_by[__builtin_ctzll(lacks)] = config->size + i;
    }
    if (config->flows == 0)
        options.flows = nf_rails_round_flows(
            session, nf_plan_round_flows(&session->template, options.flows, config->port_count));
    return options;
}

/* ---- The trees ---- */

/* It warns once, however many communicators the program makes. */
static void warn_of_unplanned(struct nf_session *session, uint32_t first, uint32_t count)
{
    struct nf_address address = nf_session_address(session, &session->peers->of[first], 0);
    bool *warned = &session->config.notes->warned_of_unplanned_ranks;
    char line[320];

    if (!session->leader || *warned)
        return;
    *warned = true;
    snprintf(line, sizeof line,
             "warning: %u of %u ranks match no worker of the plan by NETFOLD_NODE, address or "
             "hostname, first rank %u at %s. %s",
             count, session->config.size, first, nf_address_format(&address).text,
             count < session->config.size ? "They join each tree at its root, which may be slow"
                                          : "The job runs as if it had no plan");
    session->driver->log(session->driver, line);
}

/* Finds each rank's worker, in the proposal or else in its peer info. Returns whether any has one.
 */
static bool find_workers(struct nf_session *session, const struct nf_stored_job *job,
                         const struct nf_proposal *proposal, uint32_t *nodes)
{
    uint32_t unplanned = 0;
    uint32_t first = 0;

    for (uint32_t rank = session->config.size; rank-- > 0;) {
        uint32_t given = rank < proposal->nodes_count ? proposal->nodes[rank] : NF_ABSENT;
        uint32_t node = proposal->plan ? given : session->peers->of[rank].node;

        nodes[rank] = node < job->workers ? node : NF_ABSENT;
        unplanned += nodes[rank] == NF_ABSENT;
        first = nodes[rank] == NF_ABSENT ? rank : first;
    }
    if (unplanned > 0)
        warn_of_unplanned(session, first, unplanned);
    return unplanned < session->config.size;
}

/* A planner's trees fold in different orders, so threads must not change which of them an element
 * takes. If an aggregator is missing, even the lanes of one tree may differ. */
static void keep_order(struct nf_session *session, struct nf_tree_options *options)
{
    struct nf_plan *plan = &session->pending->plan;
    bool is_ordered = plan->modes.reproducible == NF_REPRODUCIBLE_ORDERED;

    if (is_ordered || plan->modes.reproducible == NF_REPRODUCIBLE_DEFAULT)
        plan->unshared_max = 0;
    if (is_ordered && session->config.flows == 0)
        options->flows = nf_rails_round_flows(session, 1);
}

/* `job` may be NULL. */
static bool make_trees(struct nf_session *session, const struct nf_stored_job *job,
                       const struct nf_proposal *proposal, struct nf_error *error)
{
    struct nf_tree_builder *builder = session->driver->trees;
    struct nf_epoch *epoch = session->pending;
    bool missing[NF_AGGREGATORS_MAX];
    struct nf_tree_options options = find_options(session, proposal, missing);
    uint32_t *nodes = job ? calloc(session->config.size, sizeof *nodes) : NULL;

    if (job && !nodes)
        return nf_fail_memory(error);
    epoch->planned = job && find_workers(session, job, proposal, nodes);
    if (epoch->planned)
        keep_order(session, &options);
    bool ok = epoch->planned ? nf_plan_deploy(&epoch->plan, job, nodes, &options, NULL, error)
                             : builder->make_trees(builder, &epoch->plan, &options, error);
    nf_plan_deal_lanes(&epoch->plan);
    if (epoch->planned)
        epoch->unaided = "as the plan has it";
    else if (ok && options.measures && nf_plan_has_aggregator(&epoch->plan, NF_LEAD_LANE))
        epoch->unaided = "by the measured split, or while measuring it";
    free(nodes);
    return ok;
}

static bool follow_controller(struct nf_session *session, const struct nf_proposal *proposal,
                              struct nf_error *error)
{
    json_t *entry = json_loadb((const char *)proposal->plan->data, proposal->plan->size, 0, NULL);
    struct nf_stored_job job = {0};
    bool ok =
        (entry || nf_fail(error, NETFOLD_ERR_INVALID, "the controller's plan is not JSON")) &&
        nf_stored_read(&job, entry, entry, error) &&
        (job.nodes - job.workers == proposal->aggregators_count ||
         nf_fail(error, NETFOLD_ERR_INVALID, "the controller's plan has other aggregators")) &&
        make_trees(session, &job, proposal, error);

    nf_stored_free(&job);
    json_decref(entry);
    return ok;
}

static bool make_stand_in(struct nf_session *session, const struct nf_proposal *proposal,
                          struct nf_error *error)
{
    bool missing[NF_AGGREGATORS_MAX];
    struct nf_tree_options options = find_options(session, proposal, missing);

    if (!session->running)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no plan to stand in for");
    return nf_plan_move_roots(&session->pending->plan, &session->running->plan, &options, error);
}

bool nf_pending_plan_make(struct nf_session *session, const struct nf_message *description,
                          struct nf_error *error)
{
    const struct nf_proposal *proposal = &description->proposal;

    if ((!session->running && !compare_plugins(&session->config, proposal, error)) ||
        !nf_threads_take(session, proposal->threads, error))
        return false;
    nf_pending_plan_free(session, session->pending);
    struct nf_epoch *epoch = session->pending = calloc(1, sizeof *epoch);
    if (!epoch || !(epoch->description = nf_message_copy(description)))
        return nf_fail_memory(error);
    epoch->plan = session->template;
    epoch->plan.epoch = (uint16_t)proposal->epoch;
    epoch->plan.block = proposal->block;
    epoch->plan.participants += proposal->aggregators_count;
    epoch->plan.is_isolated = proposal->isolated;
    if (proposal->isolated)
        nf_isolation_follow(session, proposal);
    if (proposal->stand_in)
        return make_stand_in(session, proposal, error);
    if (proposal->isolated)
        return make_trees(session, NULL, proposal, error);
    return proposal->plan ? follow_controller(session, proposal, error)
                          : make_trees(session, session->config.planned, proposal, error);
}

void nf_pending_plan_free(const struct nf_session *session, struct nf_epoch *epoch)
{
    struct nf_tree_builder *builder = epoch && (epoch->planned || nf_epoch_is_stand_in(epoch))
                                          ? &nf_standard_trees
                                          : session->driver->trees;

    if (!epoch)
        return;
    builder->free_trees(builder, &epoch->plan);
    nf_message_free(epoch->description);
    free(epoch);
}
