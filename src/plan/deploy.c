#include "plan/deploy.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define SPARE_LANES 8 /* These lanes are kept free in a job with plugins. */

struct deployment {
    struct nf_plan *plan;
    const struct nf_stored_job *job;
    const uint32_t *nodes;
    const struct nf_tree_options *options;
    bool whole; /* Every worker of the stored plan has a rank. */
    /* These are indexed by group. A group is the ranks of one worker, or the ranks of one machine
     * that have no worker. */
    uint32_t *sizes;
    uint32_t *gateways;
    /* These are indexed by the plan's participants, which are its ranks and aggregators. */
    uint32_t *wanted; /* The parent that each should have. */
    uint32_t *children;
    uint32_t *turns; /* Where the search for a child with room continues. */
};

static uint32_t group_of(const struct deployment *deployment, uint32_t rank)
{
    uint32_t node = deployment->nodes[rank];

    return node != NF_ABSENT ? node
                             : deployment->job->workers + nf_plan_machine(deployment->plan, rank);
}

/* The ranks of a group take turns as its gateway, from tree to tree. */
static void pick_gateways(struct deployment *deployment, uint32_t turn)
{
    const struct nf_plan *plan = deployment->plan;
    uint32_t groups = deployment->job->workers + plan->ranks;

    memset(deployment->sizes, 0, groups * sizeof *deployment->sizes);
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        deployment->sizes[group_of(deployment, rank)]++;
    deployment->whole = true;
    for (uint32_t group = 0; group < groups; group++) {
        uint32_t size = deployment->sizes[group];

        deployment->whole &= size > 0 || group >= deployment->job->workers;
        deployment->gateways[group] = NF_ABSENT;
        deployment->sizes[group] = size > 0 ? turn % size : 0;
    }
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        if (deployment->sizes[group_of(deployment, rank)]-- == 0)
            deployment->gateways[group_of(deployment, rank)] = rank;
    }
}

/* Returns the rank or aggregator that stands for a stored node, or NF_ABSENT. */
static uint32_t participant_of(const struct deployment *deployment, uint32_t node)
{
    uint32_t aggregator = node - deployment->job->workers;

    if (node < deployment->job->workers)
        return deployment->gateways[node];
    return nf_tree_options_use(deployment->options, aggregator)
               ? deployment->plan->ranks + aggregator
               : NF_ABSENT;
}

/* Sets the wanted parents upwards from a rank's node, until it meets one that is already set. */
static void follow(struct deployment *deployment, const uint32_t *parents, uint32_t node)
{
    for (uint32_t participant = participant_of(deployment, node);
         participant != NF_ROOT && deployment->wanted[participant] == NF_ABSENT;
         participant = deployment->wanted[participant]) {
        do
            node = parents[node];
        while (node != NF_ROOT && participant_of(deployment, node) == NF_ABSENT);
        deployment->wanted[participant] =
            node == NF_ROOT ? NF_ROOT : participant_of(deployment, node);
    }
}

/* If some workers are missing, aggregators at the top may have nothing to fold, and are removed. */
static uint32_t lower_root(struct deployment *deployment, uint32_t root)
{
    const struct nf_plan *plan = deployment->plan;

    while (!deployment->whole && root >= plan->ranks) {
        uint32_t count = 0;
        uint32_t child = 0;

        for (uint32_t participant = 0; participant < plan->participants; participant++) {
            count += deployment->wanted[participant] == root;
            child = deployment->wanted[participant] == root ? participant : child;
        }
        if (count > 1)
            break;
        deployment->wanted[root] = NF_ABSENT;
        deployment->wanted[root = child] = NF_ROOT;
    }
    return root;
}

static void choose_parents(struct deployment *deployment, const struct nf_stored_tree *tree,
                           uint32_t turn)
{
    const struct nf_plan *plan = deployment->plan;
    uint32_t *wanted = deployment->wanted;
    uint32_t tops = 0;
    uint32_t root = NF_ABSENT;

    for (uint32_t participant = 0; participant < plan->participants; participant++)
        wanted[participant] = NF_ABSENT;
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        if (deployment->nodes[rank] != NF_ABSENT)
            follow(deployment, tree->parents, deployment->nodes[rank]);
    }
    for (uint32_t participant = 0; participant < plan->participants; participant++)
        tops += wanted[participant] == NF_ROOT;
    turn %= (uint32_t)nf_max(tops, 1);
    for (uint32_t participant = 0; participant < plan->participants; participant++) {
        if (wanted[participant] == NF_ROOT && turn-- == 0)
            root = participant;
    }
    for (uint32_t participant = 0; participant < plan->participants; participant++) {
        uint32_t gateway = participant < plan->ranks
                               ? deployment->gateways[group_of(deployment, participant)]
                               : participant;

        root = root == NF_ABSENT ? gateway : root;
        if (participant != gateway)
            wanted[participant] = gateway;
        else if (wanted[participant] == NF_ROOT ||
                 (wanted[participant] == NF_ABSENT && participant < plan->ranks))
            wanted[participant] = participant == root ? NF_ROOT : root;
    }
    lower_root(deployment, root);
}

static bool is_full(const struct deployment *deployment, uint32_t participant)
{
    return deployment->children[participant] + (participant < deployment->plan->ranks) ==
           NF_CHILDREN_MAX;
}

static uint32_t next_child(struct deployment *deployment, const uint32_t *parents, uint32_t parent)
{
    uint32_t *turn = &deployment->turns[parent];

    do
        *turn = (*turn + 1) % deployment->plan->participants;
    while (parents[*turn] != parent);
    return *turn;
}

/* Attaches the edges within machines first, then the others that fit, and then moves the rest
 * further down. */
static void attach_all(struct deployment *deployment, uint32_t *parents)
{
    const struct nf_plan *plan = deployment->plan;

    memset(deployment->children, 0, plan->participants * sizeof *deployment->children);
    for (uint32_t i = 0; i < 3 * plan->participants; i++) {
        uint32_t participant = i % plan->participants;
        uint32_t pass = i / plan->participants;
        uint32_t parent = deployment->wanted[participant];

        if (parent >= plan->participants)
            parents[participant] = parent;
        if (parent >= plan->participants || parents[participant] != NF_ABSENT ||
            (pass == 0 && !nf_plan_is_local(plan, participant, parent)))
            continue;
        while (pass == 2 && is_full(deployment, parent))
            parent = next_child(deployment, parents, parent);
        if (!is_full(deployment, parent)) {
            parents[participant] = parent;
            deployment->children[parent]++;
        }
    }
}

static bool is_quicker(const struct nf_stored_tree *a, const struct nf_stored_tree *b)
{
    return a->round_trip != b->round_trip ? a->round_trip < b->round_trip : a->depth < b->depth;
}

/* Picks the trees with the largest shares. The quickest goes first, because small operations use
 * the first. */
static uint32_t pick_trees(const struct nf_stored_job *job, uint32_t most, uint32_t *picked)
{
    const struct nf_stored_tree *trees = job->trees;
    uint32_t count = 0;

    for (uint32_t tree = 0; tree < job->tree_count; tree++) {
        uint32_t place = count;

        for (; place > 0 && trees[picked[place - 1]].share < trees[tree].share; place--) {
            if (place < most)
                picked[place] = picked[place - 1];
        }
        if (place < most && trees[tree].share > 0) {
            picked[place] = tree;
            count += count < most;
        }
    }
    for (uint32_t i = 1; i < count; i++) {
        uint32_t tree = picked[i];

        if (is_quicker(&trees[tree], &trees[picked[0]])) {
            picked[i] = picked[0];
            picked[0] = tree;
        }
    }
    return count;
}

static bool add_lanes(struct deployment *deployment, uint32_t *origins)
{
    struct nf_plan *plan = deployment->plan;
    uint32_t room = NF_LANES_MAX - (plan->catalog && plan->catalog->count > 0 ? SPARE_LANES : 0);
    uint32_t picked[NF_LANES_MAX] = {0};
    uint32_t count = pick_trees(deployment->job, room, picked);
    uint32_t flows = (uint32_t)nf_min(deployment->options->flows, room / nf_max(count, 1));

    for (uint32_t i = 0; i < count * flows; i++) {
        const struct nf_stored_tree *tree = &deployment->job->trees[picked[i / flows]];
        struct nf_plan_lane *lane = nf_plan_add_lane(plan);

        if (!lane)
            return false;
        lane->flow = i % NF_FLOWS_MAX;
        lane->turn = i;
        origins[i] = picked[i / flows];
        pick_gateways(deployment, lane->turn);
        choose_parents(deployment, tree, i);
        attach_all(deployment, lane->parents);
    }
    struct nf_plan_set *set = nf_plan_add_sets(plan, 0, NF_USUAL);
    set->in_step = true;
    set->paced = nf_max(deployment->job->rate / 8, 1);
    for (uint32_t i = 0; i < plan->lane_count; i++)
        set->shares[i] =
            (uint16_t)nf_max((uint64_t)(deployment->job->trees[origins[i]].share * UINT16_MAX), 1);
    return true;
}

bool nf_plan_deploy(struct nf_plan *plan, const struct nf_stored_job *job, const uint32_t *nodes,
                    const struct nf_tree_options *options, uint32_t *origins,
                    struct nf_error *error)
{
    size_t groups = (size_t)job->workers + plan->ranks;
    uint32_t *numbers = calloc(2 * groups + 3 * (size_t)plan->participants, sizeof *numbers);
    struct deployment deployment = {plan, job, nodes, options, .sizes = numbers};
    uint32_t unused[NF_LANES_MAX] = {0};

    if (!numbers)
        return nf_fail_memory(error);
    deployment.gateways = deployment.sizes + groups;
    deployment.wanted = deployment.gateways + groups;
    deployment.children = deployment.wanted + plan->participants;
    deployment.turns = deployment.children + plan->participants;
    bool ok = add_lanes(&deployment, origins ? origins : unused) || nf_fail_memory(error);
    free(numbers);
    return ok && nf_plan_add_spare_trees(plan, options->lacking, error);
}
