#include "planning/optics/joint.h"

#include "planning/optics/wiring.h"

#include <math.h>
#include <string.h>

#define SEARCH_STEPS UINT64_C(100000000) /* A step is about a nanosecond of work. */
#define HASTY_STEPS UINT64_C(20000000)
#define TRIES_MAX 2000
#define GAIN 0.995 /* A variation is taken if its cost is below this fraction of the best. */
/* Lit circuits are changed only if the cost falls below this fraction. */
#define GAIN_TO_CHANGE 0.95
#define PRICE_OF_CHANGE 0.02 /* The relative penalty for each lit circuit that is removed. */
#define FINALISTS 3
/* In a larger topology, planning for several candidates takes too long. */
#define JUDGED_NODES_MAX 200

struct search {
    struct nf_arena arena;
    struct nf_racks racks;
    struct nf_fabric fabric;
    struct nf_demand *demands;
    uint32_t count;
    nf_wiring old;
    nf_wiring finalists[FINALISTS]; /* The best is first. The later ones may be NULL. */
    double least;
};

static nf_numbers members_of(const struct nf_topo_job *job, struct nf_arena *arena)
{
    nf_numbers members = {0};

    for (uint32_t i = 0; i < job->workers.count + job->servers.count; i++)
        NF_PUSH(arena, members,
                i < job->workers.count ? job->workers.at[i]
                                       : job->servers.at[i - job->workers.count]);
    return members;
}

static double cost_of(struct search *search, const uint16_t *wiring)
{
    struct nf_fabric *fabric = &search->fabric;
    struct nf_arena arena = {0};
    double cost = 0;
    double gone = 0;

    nf_divide_capacity(fabric, nf_capacities_with(fabric, &fabric->available, wiring, &arena),
                       search->demands, search->count, &arena);
    for (uint32_t i = 0; i < search->count; i++)
        cost += nf_demand_cost(&search->demands[i], search->demands[i].rate);
    for (uint32_t pair = 0; pair < fabric->pairs; pair++)
        gone += fmax(search->old[pair] - wiring[pair], 0);
    nf_arena_free(&arena);
    return cost * (1 + PRICE_OF_CHANGE * gone / fmax(search->count, 1));
}

static void consider(struct search *search, const uint16_t *wiring, double gain)
{
    double cost = cost_of(search, wiring);

    if (search->finalists[0] && cost >= gain * search->least)
        return;
    memmove(search->finalists + 1, search->finalists, (FINALISTS - 1) * sizeof *search->finalists);
    search->finalists[0] =
        nf_arena_copy(&search->arena, wiring, search->fabric.pairs, sizeof *wiring);
    search->least = cost;
}

static bool prepare(struct search *search, const struct nf_topology *topology,
                    struct nf_error *error)
{
    struct nf_arena *arena = &search->arena;

    if (!nf_racks_find(&search->racks, topology, arena, error))
        return false;
    search->fabric = nf_fabric_make(&search->racks, true, arena);
    search->old = NF_NEW(arena, uint16_t, search->fabric.pairs);
    for (uint32_t i = 0; i < topology->circuits.count; i++) {
        const uint32_t *ends = topology->circuits.at[i].ends;

        search->old[nf_pair_of(&search->fabric, search->racks.of[ends[0]],
                               search->racks.of[ends[1]])]++;
    }
    search->demands = NF_NEW(arena, struct nf_demand, topology->jobs.count);
    for (const struct nf_topo_job *job = topology->jobs.at;
         job < topology->jobs.at + topology->jobs.count; job++) {
        nf_numbers members = members_of(job, arena);
        struct nf_footprint footprint = nf_footprint_of(&search->fabric, &members, arena);

        if (footprint.racks.count > 1 && footprint.ceiling > 0)
            search->demands[search->count++] = (struct nf_demand){
                nf_arena_copy(arena, &footprint, 1, sizeof footprint), job->weight};
    }
    return true;
}

static void explore(struct search *search, uint64_t seed, uint64_t steps)
{
    struct nf_fabric *fabric = &search->fabric;
    uint64_t random = nf_mix(seed);

    consider(search,
             nf_wire(fabric, &fabric->available, search->old, search->demands, search->count,
                     &search->arena),
             GAIN);
    for (int tries = 0; search->count > 0 && tries < TRIES_MAX && fabric->steps < steps; tries++) {
        struct nf_arena arena = {0};

        consider(search,
                 nf_wiring_vary(fabric, search->finalists[0], search->demands, search->count,
                                &random, &arena),
                 GAIN);
        nf_arena_free(&arena);
    }
}

static nf_circuits list_circuits(const struct search *search, const uint16_t *wiring,
                                 struct nf_arena *arena)
{
    uint32_t count = search->racks.count;
    nf_circuits circuits = {0};

    for (uint32_t pair = 0; pair < search->fabric.pairs; pair++) {
        for (uint32_t i = 0; i < wiring[pair]; i++)
            NF_PUSH(arena, circuits,
                    (struct nf_circuit){
                        {search->racks.nodes[pair / count], search->racks.nodes[pair % count]}});
    }
    return circuits;
}

/* Variations add circuits at random, so this removes the new ones that do not lower the cost. */
static void drop_needless(struct search *search)
{
    nf_wiring wiring = search->finalists[0];
    uint64_t steps = 2 * search->fabric.steps + HASTY_STEPS;

    for (uint32_t pair = 0; pair < search->fabric.pairs && search->fabric.steps < steps; pair++) {
        while (wiring[pair] > search->old[pair]) {
            wiring[pair]--;
            if (cost_of(search, wiring) > search->least * (1 + 1e-9)) {
                wiring[pair]++;
                break;
            }
        }
    }
}

/* Leaves out the jobs that cannot be connected. Their cost is so high that it would hide the other
 * jobs' gains. */
static void drop_unserved(struct search *search)
{
    struct nf_fabric *fabric = &search->fabric;
    const uint16_t *wirings[] = {search->old,
                                 nf_wire(fabric, &fabric->available, search->old, search->demands,
                                         search->count, &search->arena)};
    bool *served = NF_NEW(&search->arena, bool, search->count);
    uint32_t kept = 0;

    for (size_t i = 0; i < NF_LENGTH(wirings); i++) {
        cost_of(search, wirings[i]);
        for (uint32_t job = 0; job < search->count; job++)
            served[job] |= search->demands[job].rate > 0;
    }
    for (uint32_t job = 0; job < search->count; job++) {
        if (served[job])
            search->demands[kept++] =
                (struct nf_demand){search->demands[job].footprint, search->demands[job].weight};
    }
    search->count = kept;
}

bool nf_circuits_propose(const struct nf_topology *topology, nf_circuits *circuits,
                         struct nf_arena *arena, struct nf_error *error)
{
    struct search search = {0};
    bool ok = prepare(&search, topology, error);

    if (ok) {
        drop_unserved(&search);
        explore(&search, 1, HASTY_STEPS);
        drop_needless(&search);
        *circuits = list_circuits(&search,
                                  search.least < GAIN_TO_CHANGE * cost_of(&search, search.old)
                                      ? search.finalists[0]
                                      : search.old,
                                  arena);
    }
    nf_arena_free(&search.arena);
    return ok;
}

/* ---- With the planner ---- */

static bool check_jobs(struct search *search, const struct nf_topology *topology,
                       struct nf_error *error)
{
    for (const struct nf_topo_job *job = topology->jobs.at;
         job < topology->jobs.at + topology->jobs.count; job++) {
        nf_numbers members = members_of(job, &search->arena);

        if (!nf_racks_can_join(&search->racks, &members, error))
            return nf_topo_fail(topology, job->line, error,
                                "job '%.64s' can never be connected: %s", job->name,
                                error->message);
    }
    return true;
}

/* Computes the search's cost from the full planner's rates. It is infinite if planning fails. */
static double judge(struct nf_topology *topology, struct nf_planner_options options)
{
    struct nf_error ignored;
    struct nf_planner *planner = nf_planner_create(topology, options, &ignored);
    struct nf_audit *audit = planner ? nf_planner_run(planner, *nf_algorithms, &ignored) : NULL;
    double cost = audit ? 0 : INFINITY;

    for (uint32_t i = 0; audit && i < topology->jobs.count; i++)
        cost += topology->jobs.at[i].weight * topology->jobs.at[i].weight / audit->jobs[i].rate;
    nf_audit_destroy(audit);
    nf_planner_destroy(planner);
    return cost;
}

static bool set_finalist(struct search *search, struct nf_topology *topology, size_t index,
                         struct nf_error *error)
{
    nf_circuits circuits = list_circuits(search, search->finalists[index], &search->arena);

    return nf_topo_set_circuits(topology, &circuits, error);
}

static size_t find_winner(struct search *search, struct nf_topology *topology,
                          struct nf_planner_options options)
{
    struct nf_error ignored;
    double least = INFINITY;
    size_t winner = 0;

    for (size_t i = 0; topology->nodes.count <= JUDGED_NODES_MAX && search->finalists[1] &&
                       i < FINALISTS && search->finalists[i];
         i++) {
        double cost =
            set_finalist(search, topology, i, &ignored) ? judge(topology, options) : INFINITY;

        winner = cost < GAIN * least ? i : winner;
        least = winner == i ? cost : least;
    }
    return winner;
}

bool nf_circuits_choose(struct nf_topology *topology, struct nf_planner_options options,
                        struct nf_error *error)
{
    struct search search = {0};
    bool ok = prepare(&search, topology, error) && check_jobs(&search, topology, error);

    if (ok)
        explore(&search, options.seed, SEARCH_STEPS);
    ok = ok && set_finalist(&search, topology, find_winner(&search, topology, options), error) &&
         (nf_topo_check_paths(topology, error) ||
          nf_fail(error, NETFOLD_ERR_INVALID,
                  "%s: the ports that the other jobs leave are too few; 'netfold optics schedule' "
                  "lets jobs take turns",
                  error->message));
    nf_arena_free(&search.arena);
    return ok;
}
