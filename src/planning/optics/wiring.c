/* The jobs are first connected in their order, each with the fewest circuits. Then each further
 * circuit goes where it most helps the racks with the least capacity. */
#include "planning/optics/wiring.h"

#include <math.h>
#include <string.h>

#define REUSE_BONUS 1.25 /* The preference for a circuit that already exists. */
/* The capacity that a rack is assumed to get through other racks, in circuits. */
#define DETOURS 0.3
/* A link with less capacity than this, in circuits, connects a job only if nothing else can. */
#define THIN 0.5
/* The discount on a pair's second circuit, for a job with more than two racks. */
#define REPEAT 0.2
#define FAR UINT16_MAX

struct wirer {
    struct nf_fabric *fabric;
    const struct nf_free_capacity *available;
    const uint16_t *old;
    nf_wiring wiring;
    uint16_t *ports;   /* Each rack's free ports. */
    uint32_t *islands; /* Each rack's connected component, or island. */
    /* For each pair of racks, the weight of the jobs that have workers in both. */
    double *attraction;
    double *scores;
};

static void merge(struct wirer *wirer, uint32_t pair)
{
    uint32_t kept = wirer->islands[wirer->fabric->ends[pair].a];
    uint32_t joined = wirer->islands[wirer->fabric->ends[pair].b];

    for (uint32_t rack = 0; kept != joined && rack < wirer->fabric->count; rack++)
        wirer->islands[rack] = wirer->islands[rack] == joined ? kept : wirer->islands[rack];
}

static void merge_links(struct wirer *wirer, double least)
{
    for (uint32_t pair = 0; pair < wirer->fabric->pairs; pair++) {
        double capacity = wirer->available->capacities[pair];

        if (capacity >= 1 && capacity >= least * nf_pair_rate(wirer->fabric, pair))
            merge(wirer, pair);
    }
}

static bool has_ports(const struct wirer *wirer, uint32_t pair)
{
    return wirer->ports[wirer->fabric->ends[pair].a] > 0 &&
           wirer->ports[wirer->fabric->ends[pair].b] > 0;
}

static void add(struct wirer *wirer, uint32_t pair)
{
    wirer->wiring[pair]++;
    wirer->ports[wirer->fabric->ends[pair].a]--;
    wirer->ports[wirer->fabric->ends[pair].b]--;
    merge(wirer, pair);
}

static double reuse_bonus(const struct wirer *wirer, uint32_t pair)
{
    return wirer->old && wirer->wiring[pair] < wirer->old[pair] ? REUSE_BONUS : 1;
}

/* ---- Connecting ---- */

struct island_set {
    uint32_t ports[NF_RACKS_MAX]; /* Each island's free ports. */
    bool needed[NF_RACKS_MAX];
    uint32_t count; /* The number of islands that are needed. */
};

/* A tree over c islands needs 2(c - 1) ports. If they have too few, other islands are added as
 * hubs. */
static bool gather_islands(const struct wirer *wirer, const struct nf_footprint *footprint,
                           struct island_set *island_set)
{
    uint32_t count = wirer->fabric->count;
    uint32_t ends = 0;

    island_set->count = 0;
    memset(island_set->ports, 0, count * sizeof *island_set->ports);
    memset(island_set->needed, 0, count * sizeof *island_set->needed);
    for (uint32_t rack = 0; rack < count; rack++) {
        island_set->ports[wirer->islands[rack]] += wirer->ports[rack];
        island_set->needed[wirer->islands[rack]] |= footprint->workers[rack] > 0;
    }
    for (uint32_t island = 0; island < count; island++) {
        if (island_set->needed[island] && island_set->ports[island] == 0)
            return false;
        island_set->count += island_set->needed[island];
        ends += island_set->needed[island] ? island_set->ports[island] : 0;
    }
    for (uint32_t island = 0; island < count && ends < 2 * (island_set->count - 1); island++) {
        if (island_set->needed[island] || island_set->ports[island] <= 2)
            continue;
        island_set->needed[island] = true;
        island_set->count++;
        ends += island_set->ports[island];
    }
    return ends >= 2 * (island_set->count - 1);
}

/* Only the last join may leave an island without a free port. The job's own racks are preferred. */
static uint32_t best_join(const struct wirer *wirer, const struct nf_footprint *footprint,
                          const struct island_set *island_set)
{
    uint32_t count = wirer->fabric->count;
    uint32_t best = NF_NONE;
    double best_worth = -1;
    uint32_t best_own = 0;

    for (uint32_t a = 0; a < count; a++) {
        uint32_t first = wirer->islands[a];

        for (uint32_t b = a + 1; island_set->needed[first] && wirer->ports[a] > 0 && b < count;
             b++) {
            uint32_t second = wirer->islands[b];

            if (first == second || !island_set->needed[second] || wirer->ports[b] == 0 ||
                (island_set->count > 2 &&
                 island_set->ports[first] + island_set->ports[second] == 2))
                continue;
            uint32_t pair = a * count + b;
            uint32_t own =
                (uint32_t)(nf_min(footprint->workers[a], 1) + nf_min(footprint->workers[b], 1));
            double worth = (wirer->attraction[pair] + 1e-30) * reuse_bonus(wirer, pair) *
                           (1 + 0.01 * (wirer->ports[a] + wirer->ports[b]));
            if (own > best_own || (own == best_own && worth > best_worth)) {
                best = pair;
                best_own = own;
                best_worth = worth;
            }
        }
    }
    wirer->fabric->steps += 10 * (uint64_t)count;
    return best;
}

static bool is_connected(const struct wirer *wirer, const struct nf_footprint *footprint)
{
    for (uint32_t i = 1; i < footprint->racks.count; i++) {
        if (wirer->islands[footprint->racks.at[i]] != wirer->islands[footprint->racks.at[0]])
            return false;
    }
    return true;
}

static void connect(struct wirer *wirer, const struct nf_footprint *footprint)
{
    struct island_set island_set;

    while (!is_connected(wirer, footprint) && gather_islands(wirer, footprint, &island_set))
        add(wirer, best_join(wirer, footprint, &island_set));
}

/* ---- Filling up ---- */

static double pull_of(const struct nf_demand *demand)
{
    return demand->weight / demand->footprint->racks.count;
}

static void attract(struct wirer *wirer, const struct nf_demand *demand, nf_numbers *pairs,
                    struct nf_arena *arena)
{
    const nf_numbers *racks = &demand->footprint->racks;

    for (uint32_t i = 0; i < racks->count; i++) {
        for (uint32_t j = 0; j < i; j++) {
            uint32_t pair = nf_pair_of(wirer->fabric, racks->at[i], racks->at[j]);

            if (wirer->scores[pair] == 0)
                NF_PUSH(arena, *pairs, pair);
            wirer->scores[pair] = 1;
            wirer->attraction[pair] += pull_of(demand);
        }
    }
}

/* Returns the marginal value to the job of more capacity at one of its racks. It is 0 once the
 * workers' links are the limit. */
static double need_at(const struct wirer *wirer, const struct nf_demand *demand, uint32_t rack)
{
    const struct nf_fabric *fabric = wirer->fabric;
    const nf_numbers *racks = &demand->footprint->racks;
    double rate = 0;

    for (uint32_t i = 0; i < racks->count; i++) {
        uint32_t pair = nf_pair_of(fabric, rack, racks->at[i]);
        double capacity =
            wirer->available->capacities[pair] +
            (wirer->wiring[pair] ? wirer->wiring[pair] * nf_pair_rate(fabric, pair) : 0);

        if (capacity > 0)
            rate += capacity * pull_of(demand) / wirer->attraction[pair];
    }
    if (rate >= 1.999 * (racks->count - 1) / racks->count * demand->footprint->host_rate)
        return 0;
    rate += DETOURS * fabric->port_rates[rack] + 1;
    return demand->weight * pull_of(demand) / (rate * rate);
}

static void score(struct wirer *wirer, const struct nf_demand *demand)
{
    const nf_numbers *racks = &demand->footprint->racks;
    uint32_t open[NF_RACKS_MAX]; /* The job's racks that have a free port. */
    double needs[NF_RACKS_MAX];
    uint32_t count = 0;

    for (uint32_t i = 0; i < racks->count; i++) {
        if (wirer->ports[racks->at[i]] > 0)
            open[count++] = racks->at[i];
    }
    for (uint32_t i = 0; count > 1 && i < count; i++) {
        needs[i] = need_at(wirer, demand, open[i]);
        for (uint32_t j = 0; j < i; j++) {
            uint32_t pair = nf_pair_of(wirer->fabric, open[i], open[j]);

            wirer->scores[pair] += (needs[i] + needs[j]) * pull_of(demand) /
                                   wirer->attraction[pair] /
                                   (racks->count > 2 ? 1 + REPEAT * wirer->wiring[pair] : 1);
        }
    }
    wirer->fabric->steps += 10 * ((uint64_t)count * racks->count + 1);
}

/* Returns the pair with the best score, or NF_NONE if all are 0. It resets the scores. */
static uint32_t take_best(struct wirer *wirer, const nf_numbers *pairs)
{
    uint32_t best = NF_NONE;
    double most = 0;

    for (uint32_t i = 0; i < pairs->count; i++) {
        uint32_t pair = pairs->at[i];
        double worth =
            wirer->scores[pair] > 0
                ? wirer->scores[pair] * nf_pair_rate(wirer->fabric, pair) * reuse_bonus(wirer, pair)
                : 0;

        best = worth > most ? pair : best;
        most = fmax(most, worth);
        wirer->scores[pair] = 0;
    }
    return best;
}

static void serve(struct wirer *wirer, const struct nf_demand *demands, uint32_t count,
                  struct nf_arena *arena)
{
    nf_numbers pairs = {0};
    bool all_connected = true;

    for (uint32_t i = 0; i < count; i++)
        attract(wirer, &demands[i], &pairs, arena);
    take_best(wirer, &pairs);
    for (uint32_t i = 0; i < count; i++) {
        connect(wirer, demands[i].footprint);
        all_connected &= is_connected(wirer, demands[i].footprint);
    }
    if (!all_connected)
        merge_links(wirer, 0);
    for (uint32_t i = 0; !all_connected && i < count; i++)
        connect(wirer, demands[i].footprint);
    for (;;) {
        for (uint32_t i = 0; i < count; i++) {
            if (is_connected(wirer, demands[i].footprint))
                score(wirer, &demands[i]);
        }
        uint32_t pair = take_best(wirer, &pairs);
        if (pair == NF_NONE)
            return;
        add(wirer, pair);
    }
}

nf_wiring nf_wire(struct nf_fabric *fabric, const struct nf_free_capacity *available,
                  const uint16_t *old, const struct nf_demand *demands, uint32_t count,
                  struct nf_arena *arena)
{
    struct wirer wirer = {
        fabric,
        available,
        old,
        NF_NEW(arena, uint16_t, fabric->pairs),
        nf_arena_copy(arena, available->ports, fabric->count, sizeof *available->ports),
        NF_NEW(arena, uint32_t, fabric->count),
        NF_NEW(arena, double, fabric->pairs),
        NF_NEW(arena, double, fabric->pairs),
    };

    for (uint32_t rack = 0; rack < fabric->count; rack++)
        wirer.islands[rack] = rack;
    merge_links(&wirer, THIN);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        end = nf_tier_end(demands, count, first);
        serve(&wirer, demands + first, end - first, arena);
    }
    for (uint32_t pair = 0; old && pair < fabric->pairs; pair++) {
        while (wirer.wiring[pair] < old[pair] && has_ports(&wirer, pair))
            add(&wirer, pair);
    }
    fabric->steps += 4 * (uint64_t)fabric->pairs + 500;
    return wirer.wiring;
}

/* ---- Without a demand ---- */

/* Ties are broken by the most free ports, and then by the fewest circuits. */
static uint32_t find_farthest(const struct nf_fabric *fabric, const uint16_t *ports,
                              const uint16_t *hops, const uint16_t *wiring)
{
    uint32_t best = NF_NONE;
    uint64_t most = 0;

    for (uint32_t a = 0; a < fabric->count; a++) {
        for (uint32_t b = a + 1; ports[a] > 0 && b < fabric->count; b++) {
            uint32_t pair = a * fabric->count + b;
            uint64_t worth = (uint64_t)hops[pair] << 32 | (uint64_t)(ports[a] + ports[b]) << 16 |
                             (FAR - wiring[pair]);

            best = ports[b] > 0 && worth > most ? pair : best;
            most = best == pair ? worth : most;
        }
    }
    return best;
}

nf_wiring nf_wire_evenly(const struct nf_fabric *fabric, struct nf_arena *arena)
{
    uint32_t count = fabric->count;
    nf_wiring wiring = NF_NEW(arena, uint16_t, fabric->pairs);
    uint16_t *ports = nf_arena_copy(arena, fabric->available.ports, count, sizeof *ports);
    /* This has entries for both orders of a pair. */
    uint16_t *hops = NF_NEW(arena, uint16_t, fabric->pairs);

    for (uint32_t pair = 0; pair < fabric->pairs; pair++)
        hops[pair] = pair / count == pair % count ? 0 : FAR;
    for (uint32_t pair = 0; (pair = find_farthest(fabric, ports, hops, wiring)) != NF_NONE;) {
        const uint16_t *from_a = hops + (size_t)(pair / count) * count;
        const uint16_t *from_b = hops + (size_t)(pair % count) * count;

        wiring[pair]++;
        ports[pair / count]--;
        ports[pair % count]--;
        for (uint32_t i = 0; i < count; i++) {
            for (uint32_t j = 0; j < count; j++)
                hops[i * count + j] = (uint16_t)nf_min(
                    hops[i * count + j],
                    1 + nf_min((uint64_t)from_a[i] + from_b[j], (uint64_t)from_b[i] + from_a[j]));
        }
    }
    return wiring;
}

/* ---- Variations ---- */

static void free_port(const struct nf_fabric *fabric, nf_wiring wiring, uint32_t rack,
                      uint64_t *random)
{
    uint64_t port = nf_draw_below(random, fabric->available.ports[rack]);
    uint64_t taken = 0;

    for (uint32_t other = 0; other < fabric->count; other++)
        taken += wiring[nf_pair_of(fabric, rack, other)];
    for (uint32_t other = 0; taken == fabric->available.ports[rack] && other < fabric->count;
         other++) {
        uint16_t *count = &wiring[nf_pair_of(fabric, rack, other)];

        if (port < *count) {
            --*count;
            return;
        }
        port -= *count;
    }
}

/* Draws a random rack, usually one of the job's. Returns NF_NONE if that has no optical port. */
static uint32_t draw_rack(const struct nf_fabric *fabric, const nf_numbers *racks, uint64_t *random)
{
    uint32_t rack = nf_draw_below(random, 8) > 0 ? racks->at[nf_draw_below(random, racks->count)]
                                                 : (uint32_t)nf_draw_below(random, fabric->count);

    return fabric->available.ports[rack] > 0 ? rack : NF_NONE;
}

static uint32_t draw_pair(const struct nf_fabric *fabric, const struct nf_demand *demands,
                          uint32_t count, uint64_t *random)
{
    for (uint32_t tries = 0; tries < 16 * count; tries++) {
        const nf_numbers *racks = &demands[nf_draw_below(random, count)].footprint->racks;
        uint32_t a = draw_rack(fabric, racks, random);
        uint32_t b = draw_rack(fabric, racks, random);

        if (racks->count > 1 && a != b && a != NF_NONE && b != NF_NONE)
            return nf_pair_of(fabric, a, b);
    }
    return NF_NONE;
}

nf_wiring nf_wiring_vary(const struct nf_fabric *fabric, const uint16_t *wiring,
                         const struct nf_demand *demands, uint32_t count, uint64_t *random,
                         struct nf_arena *arena)
{
    nf_wiring varied = nf_arena_copy(arena, wiring, fabric->pairs, sizeof *varied);
    const uint16_t *before = nf_ports_left(fabric, fabric->available.ports, wiring, arena);
    uint32_t pair = draw_pair(fabric, demands, count, random);
    uint32_t loose = NF_NONE;

    if (pair == NF_NONE)
        return varied;
    free_port(fabric, varied, fabric->ends[pair].a, random);
    free_port(fabric, varied, fabric->ends[pair].b, random);
    varied[pair]++;
    const uint16_t *after = nf_ports_left(fabric, fabric->available.ports, varied, arena);
    for (uint32_t rack = 0; rack < fabric->count; rack++) {
        if (after[rack] > before[rack] && loose != NF_NONE)
            varied[nf_pair_of(fabric, rack, loose)]++;
        loose = after[rack] > before[rack] ? rack : loose;
    }
    return varied;
}
