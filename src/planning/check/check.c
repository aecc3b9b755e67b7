#include "planning/check/check.h"

#include "base/units.h"
#include "planning/check/rules.h"
#include "planning/topo/circuits.h"

#include <math.h>
#include <string.h>

#define TOLERANCE 1e-6 /* Allows for the rounding of numbers in a plan file. */
#define AS_FULL 0.995

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* The load that a job puts on one limit for each bit a second of its rate. */
struct need {
    struct nf_limit *limit;
    double amount;
};

typedef NF_LIST(struct need) needs;

static void list_limits(struct nf_audit *audit)
{
    const struct nf_topology *topology = audit->topology;
    uint32_t arcs = 2 * topology->links.count;
    uint32_t nodes = topology->nodes.count;

    audit->limit_count = arcs + 2 * nodes;
    audit->limits = NF_NEW(&audit->arena, struct nf_limit, audit->limit_count);
    for (uint32_t arc = 0; arc < arcs; arc++)
        audit->limits[arc] =
            (struct nf_limit){NF_LIMIT_ARC, arc, (double)nf_arc_rate(topology, arc)};
    for (uint32_t node = 0; node < nodes; node++) {
        audit->limits[arcs + node] =
            (struct nf_limit){NF_LIMIT_INGRESS, node, (double)topology->nodes.at[node].agg_rate};
        audit->limits[arcs + nodes + node] =
            (struct nf_limit){NF_LIMIT_MEMORY, node, (double)topology->nodes.at[node].agg_memory};
    }
}

const char *nf_limit_name(struct nf_audit *audit, const struct nf_limit *limit)
{
    const struct nf_topology *topology = audit->topology;

    if (limit->kind == NF_LIMIT_ARC)
        return nf_arena_print(&audit->arena, "the %s from %s to %s (%s)",
                              topology->links.at[limit->which / 2].circuits ? "optical link"
                                                                            : "link",
                              nf_topo_name(topology, nf_arc_from(topology, limit->which)),
                              nf_topo_name(topology, nf_arc_to(topology, limit->which)),
                              nf_show_rate(limit->capacity).text);
    return nf_arena_print(
        &audit->arena, "the %s of aggregator %s (%s)",
        limit->kind == NF_LIMIT_INGRESS ? "rate" : "memory", nf_topo_name(topology, limit->which),
        limit->kind == NF_LIMIT_INGRESS ? nf_show_rate(limit->capacity).text
                                        : nf_spell_size((uint64_t)limit->capacity).text);
}

static bool read_rate(const json_t *entry, const char *key, double *rate, struct nf_error *error)
{
    const json_t *value = json_object_get(entry, key);

    *rate = json_number_value(value);
    return !value || json_is_null(value) || (json_is_number(value) && *rate >= 0) ||
           invalid(error, "\"%s\" is not a rate", key);
}

static bool read_jobs(struct nf_audit *audit, needs *all, struct nf_error *error)
{
    size_t count = json_array_size(json_object_get(audit->plan, "jobs"));
    double *taken = NF_NEW(&audit->arena, double, audit->limit_count);

    for (uint32_t i = 0; i < audit->topology->jobs.count; i++) {
        struct nf_audited_job *job = &audit->jobs[i];

        if (!nf_rules_apply(audit, i, taken, error) ||
            !read_rate(job->stored.entry, "rate_bps", &job->rate, error) ||
            !read_rate(job->stored.entry, "bound_bps", &job->bound, error))
            return false;
        for (uint32_t j = 0; j < audit->limit_count; j++) {
            if (taken[j] > 0)
                NF_PUSH(&audit->arena, all[i], (struct need){&audit->limits[j], taken[j]});
            audit->limits[j].load += taken[j] * job->rate;
            taken[j] = 0;
        }
    }
    return count == audit->topology->jobs.count ||
           invalid(error, "the plan has %zu jobs, and the topology %u", count,
                   audit->topology->jobs.count);
}

/* ---- Rates for the jobs that state none: all rise by their weights, until each meets a limit ----
 */

static double fullness(const struct nf_limit *limit)
{
    return limit->capacity > 0 ? limit->load / limit->capacity : 0;
}

/* Returns how much further the rising jobs' rates can grow, for a weight of 1, before a limit is
 * full. */
static double headroom(const struct nf_audit *audit, const needs *all, const bool *rising,
                       double *growth)
{
    double least = INFINITY;

    memset(growth, 0, audit->limit_count * sizeof *growth);
    for (uint32_t i = 0; i < audit->topology->jobs.count; i++) {
        for (uint32_t j = 0; rising[i] && j < all[i].count; j++)
            growth[all[i].at[j].limit - audit->limits] +=
                all[i].at[j].amount * audit->topology->jobs.at[i].weight;
    }
    for (uint32_t i = 0; i < audit->limit_count; i++) {
        if (growth[i] > 0 && audit->limits[i].capacity > 0)
            least = fmin(least, (audit->limits[i].capacity - audit->limits[i].load) / growth[i]);
    }
    return fmax(least, 0);
}

static void fill(struct nf_audit *audit, const needs *all)
{
    uint32_t count = audit->topology->jobs.count;
    double *growth = NF_NEW(&audit->arena, double, audit->limit_count);
    bool *rising = NF_NEW(&audit->arena, bool, count);

    for (uint32_t i = 0; i < count; i++)
        rising[i] = audit->jobs[i].rate == 0;
    for (double step = 0; (step = headroom(audit, all, rising, growth)) < INFINITY;) {
        for (uint32_t i = 0; i < audit->limit_count; i++)
            audit->limits[i].load += growth[i] * step;
        for (uint32_t i = 0; i < count; i++) {
            audit->jobs[i].rate += rising[i] ? step * audit->topology->jobs.at[i].weight : 0;
            for (uint32_t j = 0; rising[i] && j < all[i].count; j++)
                rising[i] = fullness(all[i].at[j].limit) < 1 - 1e-9;
        }
    }
}

/* ---- The verdict ---- */

/* If several limits are equally full, the bottleneck is the one that the job uses most. */
static void find_bottleneck(struct nf_audited_job *job, const needs *own)
{
    const struct need *worst = own->at;

    for (const struct need *need = own->at; need < own->at + own->count; need++) {
        double ahead = fullness(need->limit) - fullness(worst->limit);

        if (ahead > TOLERANCE || (ahead > -TOLERANCE && need->amount > worst->amount * 1.001))
            worst = need;
    }
    job->bottleneck = worst->limit;
    for (const struct need *need = own->at; need < own->at + own->count; need++)
        job->as_full += need != worst && fullness(need->limit) >= AS_FULL * fullness(worst->limit);
}

static void find_most_memory(struct nf_audited_job *job, const needs *own)
{
    for (const struct need *need = own->at; need < own->at + own->count; need++) {
        if (need->limit->kind == NF_LIMIT_MEMORY && need->amount * job->rate > job->memory) {
            job->memory = need->amount * job->rate;
            job->memory_at = need->limit->which;
        }
    }
}

static void state_addresses(struct nf_audit *audit)
{
    const struct nf_topology *topology = audit->topology;
    json_t *nodes = json_object_get(audit->plan, "nodes");

    if (!json_is_object(nodes))
        json_object_set_new(audit->plan, "nodes", nodes = json_object());
    for (uint32_t i = 0; i < topology->nodes.count; i++) {
        if (topology->nodes.at[i].address)
            json_object_set_new(nodes, nf_topo_name(topology, i),
                                json_pack("{ss}", "address", topology->nodes.at[i].address));
    }
}

/* The caller has already set the plan's circuits in the topology. */
static void state_circuits(const struct nf_audit *audit)
{
    if (nf_topo_is_optical(audit->topology))
        json_object_set_new(audit->plan, "circuits",
                            nf_circuits_describe(audit->topology, &audit->topology->circuits));
}

bool nf_audit_set_bound(struct nf_audit *audit, uint32_t job, double bound, struct nf_error *error)
{
    struct nf_audited_job *own = &audit->jobs[job];

    if (own->rate > bound * (1 + TOLERANCE))
        return invalid(error, "job '%s' has a rate of %.0f, above its bound of %.0f",
                       own->stored.name, own->rate, bound);
    /* The rate may exceed the bound by the tolerance. */
    own->bound = fmax(round(bound), own->rate);
    json_object_set_new(own->stored.entry, "bound_bps", json_integer((json_int_t)own->bound));
    return true;
}

static bool judge(struct nf_audit *audit, const needs *all, struct nf_error *error)
{
    for (uint32_t i = 0; i < audit->topology->jobs.count; i++) {
        struct nf_audited_job *job = &audit->jobs[i];

        find_bottleneck(job, &all[i]);
        find_most_memory(job, &all[i]);
        if (fullness(job->bottleneck) > 1 + TOLERANCE)
            return invalid(error, "job '%s' overloads %s: it would be %.6g%% full",
                           job->stored.name, nf_limit_name(audit, job->bottleneck),
                           100 * fullness(job->bottleneck));
        job->rate = floor(job->rate + fmin(job->rate * 1e-12, 0.5));
        json_object_set_new(job->stored.entry, "rate_bps", json_integer((json_int_t)job->rate));
        job->stored.rate = (uint64_t)job->rate;
        if (job->bound > 0 && !nf_audit_set_bound(audit, i, job->bound, error))
            return false;
    }
    return true;
}

struct nf_audit *nf_check(const struct nf_topology *topology, json_t *plan, struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_audit *audit = NF_NEW(&arena, struct nf_audit, 1);
    struct nf_audited_job *jobs = NF_NEW(&arena, struct nf_audited_job, topology->jobs.count);
    needs *all = NF_NEW(&arena, needs, topology->jobs.count);

    *audit = (struct nf_audit){arena, topology, plan, jobs};
    list_limits(audit);
    if (nf_topo_check_rates(topology, error) && read_jobs(audit, all, error)) {
        fill(audit, all);
        state_addresses(audit);
        state_circuits(audit);
        if (judge(audit, all, error))
            return audit;
    }
    nf_audit_destroy(audit);
    return NULL;
}

void nf_audit_destroy(struct nf_audit *audit)
{
    if (!audit)
        return;
    struct nf_arena arena = audit->arena;
    for (uint32_t i = 0; i < audit->topology->jobs.count; i++)
        nf_stored_free(&audit->jobs[i].stored);
    json_decref(audit->plan);
    nf_arena_free(&arena);
}
