/* Takahashi and Matsuyama's heuristic, which repeatedly joins the nearest of the job's racks to the
 * tree. */
#include "planning/optics/steiner.h"

#include <math.h>

struct search {
    struct nf_residual_graph *residual;
    const struct nf_footprint *footprint;
    struct nf_rack_tree *tree;
    double distances[NF_RACKS_MAX];
    uint16_t parents[NF_RACKS_MAX];
    uint16_t frontier[NF_RACKS_MAX];
    uint32_t waiting;
    bool is_waiting[NF_RACKS_MAX];
    bool in_tree[NF_RACKS_MAX];
};

struct nf_residual_graph nf_residual_graph_make(struct nf_fabric *fabric, const double *free,
                                                struct nf_arena *arena)
{
    struct nf_residual_graph residual = {fabric, free, NF_NEW(arena, double, fabric->resources), 1,
                                         NF_NEW(arena, nf_numbers, fabric->count)};

    for (uint32_t a = 0; a < fabric->count; a++) {
        for (uint32_t b = a + 1; b < fabric->count; b++) {
            if (free[a * fabric->count + b] < 1)
                continue;
            NF_PUSH(arena, residual.neighbours[a], b);
            NF_PUSH(arena, residual.neighbours[b], a);
        }
    }
    fabric->steps += fabric->resources + 200;
    return residual;
}

/* A resource's price rises steeply with its load, so that trees spread out before they take long
 * detours. */
static double price_of(const struct nf_residual_graph *residual, uint32_t resource)
{
    double free = residual->free[resource];

    if (free < residual->least)
        return INFINITY;
    double fullness = 0.5 + residual->loads[resource] / free;
    return fullness * fullness * fullness / free;
}

static double aggregating_price(const struct nf_residual_graph *residual, uint32_t rack,
                                uint32_t inputs)
{
    return price_of(residual, nf_rack_ingress(residual->fabric, rack)) * inputs +
           price_of(residual, nf_rack_memory(residual->fabric, rack));
}

static void reach(struct search *search, uint32_t rack, double distance)
{
    search->distances[rack] = distance;
    if (!search->is_waiting[rack])
        search->frontier[search->waiting++] = (uint16_t)rack;
    search->is_waiting[rack] = true;
}

static uint32_t take_nearest(struct search *search)
{
    uint32_t best = 0;

    for (uint32_t i = 1; i < search->waiting; i++)
        best = search->distances[search->frontier[i]] < search->distances[search->frontier[best]]
                   ? i
                   : best;
    uint32_t rack = search->frontier[best];
    search->frontier[best] = search->frontier[--search->waiting];
    search->is_waiting[rack] = false;
    return rack;
}

/* Adds the path to a rack to the tree. Later branches may start at no cost from any rack on it that
 * can fold. */
static void join(struct search *search, uint32_t rack)
{
    struct nf_rack_tree *tree = search->tree;
    uint32_t length = 0;

    for (uint32_t at = rack; !search->in_tree[at]; at = search->parents[at], length++)
        search->in_tree[at] = true;
    tree->count += length;
    for (uint32_t i = 1; i <= length; i++, rack = search->parents[rack]) {
        tree->branches[tree->count - i] = (struct nf_branch){(uint16_t)rack, search->parents[rack]};
        if (search->footprint->workers[rack] > 0 ||
            aggregating_price(search->residual, rack, 1) < INFINITY)
            reach(search, rack, 0);
    }
}

static void relax_neighbours(struct search *search, uint32_t rack)
{
    struct nf_residual_graph *residual = search->residual;
    const nf_numbers *neighbours = &residual->neighbours[rack];

    for (uint32_t i = 0; i < neighbours->count; i++) {
        uint32_t next = neighbours->at[i];
        double distance =
            search->distances[rack] + price_of(residual, nf_pair_of(residual->fabric, rack, next));

        if (!search->in_tree[next] && distance < search->distances[next]) {
            search->parents[next] = (uint16_t)rack;
            reach(search, next, distance);
        }
    }
    residual->fabric->steps += 30 + 12 * neighbours->count + 4 * search->waiting;
}

/* An aggregator is used where that is cheaper than folding at the workers, or where flows meet. */
static bool choose_aggregators(const struct nf_residual_graph *residual,
                               const struct nf_footprint *footprint, struct nf_rack_tree *tree)
{
    const struct nf_fabric *fabric = residual->fabric;
    double hosts[NF_RACKS_MAX];
    uint32_t edges[NF_RACKS_MAX];
    uint32_t flows[NF_RACKS_MAX];
    double all = 0;

    for (uint32_t i = 0; i < tree->count; i++)
        hosts[tree->branches[i].rack] = 0;
    for (uint32_t i = 0; i < footprint->linked.count; i++) {
        double price = price_of(residual, fabric->pairs + footprint->linked.at[i]);

        hosts[fabric->racks->of[footprint->linked.at[i]]] += price;
        all += price;
    }
    nf_tree_count_flows(footprint, tree, edges, flows);
    for (uint32_t i = 0; i < tree->count; i++) {
        struct nf_branch *branch = &tree->branches[i];
        uint32_t workers = footprint->workers[branch->rack];
        double price = aggregating_price(residual, branch->rack, workers + edges[i]);

        branch->aggregates =
            workers == 0 ? flows[i] > 1 && price < INFINITY
                         : price < hosts[branch->rack] * (nf_folding_load(workers, edges[i]) - 1);
    }
    return all < INFINITY;
}

bool nf_steiner_tree(struct nf_residual_graph *residual, const struct nf_footprint *footprint,
                     uint32_t root, struct nf_rack_tree *tree)
{
    struct search search;
    uint32_t missing = footprint->racks.count - 1;

    search.residual = residual;
    search.footprint = footprint;
    search.tree = tree;
    search.waiting = tree->count = 0;
    for (uint32_t rack = 0; rack < residual->fabric->count; rack++) {
        search.distances[rack] = INFINITY;
        search.is_waiting[rack] = search.in_tree[rack] = false;
    }
    search.parents[root] = (uint16_t)root;
    join(&search, root);
    while (missing > 0 && search.waiting > 0) {
        uint32_t rack = take_nearest(&search);

        if (search.in_tree[rack] || footprint->workers[rack] == 0) {
            relax_neighbours(&search, rack);
        } else {
            join(&search, rack);
            missing--;
        }
    }
    residual->fabric->steps += residual->fabric->count + 20 * (uint64_t)footprint->linked.count +
                               60 * (uint64_t)tree->count + 200;
    return missing == 0 && choose_aggregators(residual, footprint, tree);
}
