/* InArt, by Liu et al. (WWW 2024). A worker's flow to a server goes there directly, or through one
 * aggregating switch.
 *
 * Phase 1 splits the model over the servers, without the links. Phase 2 relaxes each flow's choice
 * to fractions, minimises the time for that split, and draws the choices with those probabilities.
 */
#include "planning/planner/algorithms.h"
#include "planning/planner/lp.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FLOWS_MAX 20000
/* The most pairs of a flow and a switch. Each flow still gets at least one. */
#define PAIRS_MAX 6000
#define PATHS_MAX 4
#define DRAWS_MAX 2000 /* The most random roundings, of which the best is kept. */
#define DRAWN_FLOWS_MAX 1000000

/* One way for a worker or a switch to send. Each is a column of the LP. */
struct option {
    uint32_t parent;
    nf_numbers path;
    nf_uses uses;
    double chance;
};

/* The options of a worker's flow to one server, or of a switch's. */
struct flow {
    uint32_t sender;
    uint32_t first;
    uint32_t end;
    /* For a worker, the row that makes its probabilities add up to 1. One row for each switch
     * follows it. */
    uint32_t row;
    nf_numbers rows; /* For a switch, the rows of the flows that may pass through it. */
    uint32_t drawn;  /* The option that was drawn, or NF_NONE. */
    uint32_t kept;
};

struct inart {
    struct nf_arena arena;
    struct nf_problem *problem;
    const struct nf_task *task;
    nf_numbers servers;
    nf_numbers switches;
    double *shares;
    struct nf_lp *lp;
    uint32_t senders;    /* The number of senders: the workers, and then the switches. */
    struct flow *flows;  /* One for each server and sender. */
    uint32_t *sender_of; /* Each switch's index among the senders, by node. */
    NF_LIST(struct option) options;
};

/* With the choices relaxed, server s receives x_s f times a count of flows that is the same for
 * all. At the Lagrangian's stationary point every multiplier is positive, so every server is full:
 * the shares are in proportion to what the servers have free. */
static void split_model(struct inart *inart)
{
    double total = 0;

    inart->shares = NF_NEW(&inart->arena, double, inart->servers.count);
    for (uint32_t i = 0; i < inart->servers.count; i++)
        total += inart->shares[i] = nf_node_ingress(inart->problem, inart->servers.at[i]);
    for (uint32_t i = 0; i < inart->servers.count; i++)
        inart->shares[i] /= total;
}

/* ---- The relaxation. Resource r is row r, and the time is the last column. ---- */

static struct flow *flow_of(const struct inart *inart, uint32_t server, uint32_t sender)
{
    return &inart->flows[(size_t)server * inart->senders + sender];
}

/* The switches with the shortest detour, and of those the nearest. */
static nf_numbers nearest_switches(struct inart *inart, uint32_t server, const uint32_t *to_worker,
                                   const uint32_t *to_server, uint32_t most)
{
    struct nf_arena arena = {0};
    uint64_t *keys = NF_NEW(&arena, uint64_t, inart->switches.count);
    nf_numbers nearest = {0};

    for (uint32_t i = 0; i < inart->switches.count; i++) {
        uint64_t node = inart->switches.at[i];

        keys[i] = (uint64_t)(to_worker[node] + to_server[node]) << 42 |
                  (uint64_t)to_worker[node] << 21 | node;
    }
    qsort(keys, inart->switches.count, sizeof *keys, nf_compare_numbers);
    for (uint32_t i = 0; i < inart->switches.count && nearest.count < most; i++) {
        if (keys[i] % (1 << 21) != server)
            NF_PUSH(&inart->arena, nearest, (uint32_t)(keys[i] % (1 << 21)));
    }
    nf_arena_free(&arena);
    return nearest;
}

/* Adds a column for each path. Its coefficient is 1 in the flow's `row` and in `also`, which may be
 * NF_NONE, and -1 in each of the flow's `rows`. */
static void add_options(struct inart *inart, struct flow *flow, uint32_t parent, double share,
                        uint32_t also)
{
    struct nf_problem *problem = inart->problem;
    nf_paths paths = nf_candidate_paths(problem, flow->sender, parent, PATHS_MAX, &inart->arena);

    for (uint32_t i = 0; i < paths.count; i++) {
        const nf_uses *uses =
            nf_edge_uses(problem, inart->task, flow->sender, parent, &paths.at[i]);
        struct option option = {parent, paths.at[i], *uses};

        option.uses.at = nf_arena_copy(&inart->arena, uses->at, uses->count, sizeof *uses->at);
        nf_lp_add_column(inart->lp, 0, 1);
        for (const struct nf_use *use = uses->at; use < uses->at + uses->count; use++)
            nf_lp_enter(inart->lp, use->resource,
                        use->amount * share * inart->task->ceiling /
                            problem->capacities[use->resource]);
        for (uint32_t j = 0; j < flow->rows.count; j++)
            nf_lp_enter(inart->lp, flow->rows.at[j], -1);
        if (flow->rows.count == 0)
            nf_lp_enter(inart->lp, flow->row, 1);
        if (also != NF_NONE)
            nf_lp_enter(inart->lp, also, 1);
        NF_PUSH(&inart->arena, inart->options, option);
    }
    flow->end = inart->options.count;
}

/* A switch forwards as much as any one flow that passes through it. Returns each flow's
 * switches. */
static nf_numbers *add_rows(struct inart *inart)
{
    const struct nf_topology *topology = inart->problem->topology;
    const nf_numbers *workers = &inart->task->job->workers;
    uint64_t flows = nf_max((uint64_t)workers->count * inart->servers.count, 1);
    nf_numbers *ways = NF_NEW(&inart->arena, nf_numbers, flows);
    const uint32_t **to_servers = NF_NEW(&inart->arena, const uint32_t *, inart->servers.count);

    for (uint32_t i = 0; i < inart->problem->resources; i++)
        nf_lp_add_row(inart->lp, -NF_LP_UNBOUNDED, 0);
    for (uint32_t i = 0; i < inart->servers.count; i++)
        to_servers[i] = nf_topo_survey(topology, &inart->servers.at[i], 1, &inart->arena).hops;
    for (uint32_t worker = 0; worker < workers->count; worker++) {
        struct nf_arena arena = {0};
        const uint32_t *to_worker = nf_topo_survey(topology, &workers->at[worker], 1, &arena).hops;

        for (uint32_t server = 0; server < inart->servers.count; server++) {
            nf_numbers *switches = &ways[server * workers->count + worker];

            if (workers->at[worker] == inart->servers.at[server])
                continue;
            flow_of(inart, server, worker)->row = nf_lp_add_row(inart->lp, 1, 1);
            *switches =
                nearest_switches(inart, inart->servers.at[server], to_worker, to_servers[server],
                                 (uint32_t)nf_max(PAIRS_MAX / flows, 1));
            for (uint32_t i = 0; i < switches->count; i++)
                NF_PUSH(&inart->arena,
                        flow_of(inart, server, inart->sender_of[switches->at[i]])->rows,
                        nf_lp_add_row(inart->lp, -NF_LP_UNBOUNDED, 0));
        }
        nf_arena_free(&arena);
    }
    return ways;
}

static bool relax(struct inart *inart)
{
    const nf_numbers *workers = &inart->task->job->workers;
    const nf_numbers *ways = add_rows(inart);

    for (uint32_t i = 0; i < inart->servers.count * inart->senders; i++) {
        uint32_t server = i / inart->senders;
        uint32_t sender = i % inart->senders;
        struct flow *flow = &inart->flows[i];
        bool works = sender < workers->count;

        flow->sender = works ? workers->at[sender] : inart->switches.at[sender - workers->count];
        flow->first = flow->end = inart->options.count;
        if (flow->row > 0 || flow->rows.count > 0)
            add_options(inart, flow, inart->servers.at[server], inart->shares[server], NF_NONE);
        for (uint32_t j = 0; works && j < ways[server * workers->count + sender].count; j++)
            add_options(inart, flow, ways[server * workers->count + sender].at[j],
                        inart->shares[server], flow->row + 1 + j);
    }
    nf_lp_add_column(inart->lp, -1, NF_LP_UNBOUNDED);
    for (uint32_t i = 0; i < inart->problem->resources; i++)
        nf_lp_enter(inart->lp, i, -1);
    if (!nf_lp_solve(inart->lp, &inart->problem->steps))
        return false;
    for (uint32_t i = 0; i < inart->options.count; i++)
        inart->options.at[i].chance = nf_lp_value(inart->lp, i);
    return true;
}

/* ---- Rounding ---- */

static const struct option *draw(struct inart *inart, struct flow *flow, uint64_t *random)
{
    const struct option *options = inart->options.at;
    double lot = 0;

    for (uint32_t i = flow->first; i < flow->end; i++)
        lot += options[i].chance;
    lot *= nf_draw_fraction(random);
    flow->drawn = flow->first;
    while (flow->drawn + 1 < flow->end && (lot -= options[flow->drawn].chance) >= 0)
        flow->drawn++;
    return &options[flow->drawn];
}

static void draw_all(struct inart *inart, uint64_t *random, double *loads)
{
    for (uint32_t i = 0; i < inart->servers.count * inart->senders; i++)
        inart->flows[i].drawn = NF_NONE;
    for (uint32_t server = 0; server < inart->servers.count; server++) {
        double rate = inart->shares[server] * inart->task->job->weight;

        for (uint32_t worker = 0; worker < inart->task->job->workers.count; worker++) {
            struct flow *flow = flow_of(inart, server, worker);

            while (flow->sender != inart->servers.at[server] && flow->drawn == NF_NONE) {
                const struct option *option = draw(inart, flow, random);

                nf_uses_add(&option->uses, rate, loads);
                if (option->parent != inart->servers.at[server])
                    flow = flow_of(inart, server, inart->sender_of[option->parent]);
            }
        }
    }
}

static void round_off(struct inart *inart, const double *loads)
{
    struct nf_problem *problem = inart->problem;
    uint32_t flows = inart->servers.count * inart->senders;
    double *trial = NF_NEW(&inart->arena, double, problem->resources);
    uint64_t random = nf_mix(problem->seed + inart->task->number);
    double least = INFINITY;

    for (uint64_t i = 0; i < nf_min(DRAWS_MAX, nf_divide_up(DRAWN_FLOWS_MAX, nf_max(flows, 1)));
         i++) {
        memcpy(trial, loads, problem->resources * sizeof *trial);
        draw_all(inart, &random, trial);
        double fullness = nf_fullness(problem, trial);
        for (uint32_t j = 0; fullness < least && j < flows; j++)
            inart->flows[j].kept = inart->flows[j].drawn;
        least = fmin(least, fullness);
    }
}

static void make_trees(struct inart *inart, double *loads, nf_stripes *stripes)
{
    for (uint32_t server = 0; server < inart->servers.count; server++) {
        struct nf_tree *tree =
            nf_tree_create(inart->problem, inart->task, inart->servers.at[server]);

        for (uint32_t sender = 0; sender < inart->senders; sender++) {
            const struct flow *flow = flow_of(inart, server, sender);

            if (flow->kept == NF_NONE)
                continue;
            tree->parents[flow->sender] = inart->options.at[flow->kept].parent;
            nf_tree_set_path(inart->problem, tree, flow->sender,
                             &inart->options.at[flow->kept].path);
        }
        nf_tree_finish(inart->problem, tree);
        nf_uses_add(&tree->uses, inart->shares[server] * inart->task->job->weight, loads);
        NF_PUSH(&inart->problem->arena, *stripes, (struct nf_stripe){tree, inart->shares[server]});
    }
}

bool nf_split_inart(struct nf_problem *problem, const struct nf_task *task, double *loads,
                    nf_stripes *stripes, struct nf_error *error)
{
    struct inart inart = {{0}, problem, task, nf_servers_of(problem, task)};

    inart.senders = task->job->workers.count;
    if (inart.senders * inart.servers.count > FLOWS_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "inart takes up to %d flows, and job '%s' has %u workers times %u servers",
                       FLOWS_MAX, task->job->name, inart.senders, inart.servers.count);
    inart.sender_of = NF_NEW(&inart.arena, uint32_t, problem->topology->nodes.count);
    for (uint32_t i = inart.senders; i < task->participants.count; i++) {
        if (!problem->topology->nodes.at[task->participants.at[i]].is_switch)
            continue;
        inart.sender_of[task->participants.at[i]] = inart.senders++;
        NF_PUSH(&inart.arena, inart.switches, task->participants.at[i]);
    }
    inart.flows = NF_NEW(&inart.arena, struct flow, (size_t)inart.servers.count * inart.senders);
    inart.lp = nf_lp_create();
    split_model(&inart);
    bool ok = relax(&inart) ||
              nf_fail(error, NETFOLD_ERR_SYSTEM, "Clp could not solve inart's relaxation");
    if (ok) {
        round_off(&inart, loads);
        make_trees(&inart, loads, stripes);
    }
    nf_lp_destroy(inart.lp);
    nf_arena_free(&inart.arena);
    return ok;
}
