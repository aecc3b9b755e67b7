#include "plan/stored.h"

#include "base/numbers.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define FILE_SIZE_MAX (256 * NF_MIB)
#define TREES_MAX 4096
#define PLACES_MAX (64 * NF_MIB) /* The limit on trees times nodes. */
/* The shares may miss 1 by this much, so that three shares of 0.33 pass. */
#define SHARES_OFF_MAX 0.011

#define ROUND_TRIP "round_trip_seconds"
#define ROUND_TRIP_MAX 1e9

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

json_t *nf_plan_parse(const char *text, const char *source, struct nf_error *error)
{
    json_error_t why;
    json_t *plan = json_loads(text, JSON_REJECT_DUPLICATES, &why);
    const json_t *version = json_object_get(plan, "version");

    if (!plan)
        (void)nf_fail_at(error, source, why.line, "this is not a plan in JSON: %s", why.text);
    else if (!json_is_number(version))
        (void)invalid(error, "%s: a plan needs a \"version\"", source);
    else if (json_number_value(version) != NF_PLAN_VERSION)
        nf_error_set(error, NETFOLD_ERR_VERSION,
                     "%s: the plan has version %g, and this netfold reads version %d", source,
                     json_number_value(version), NF_PLAN_VERSION);
    else if (json_array_size(json_object_get(plan, "jobs")) == 0)
        (void)invalid(error, "%s: the plan has no list of \"jobs\"", source);
    else
        return plan;
    json_decref(plan);
    return NULL;
}

json_t *nf_plan_load(const char *path, struct nf_error *error)
{
    char *text = nf_text_load(path, FILE_SIZE_MAX, error);
    json_t *plan = text ? nf_plan_parse(text, path, error) : NULL;

    free(text);
    return plan;
}

json_t *nf_plan_find_job(const json_t *plan, const char *name, struct nf_error *error)
{
    json_t *entry = NULL;
    size_t index = 0;

    json_array_foreach (json_object_get(plan, "jobs"), index, entry) {
        const char *own = json_string_value(json_object_get(entry, "name"));

        if (!name || (own && strcmp(own, name) == 0))
            return entry;
    }
    (void)invalid(error, "the plan has no job '%.64s'", name);
    return NULL;
}

/* ---- Nodes ---- */

static uint32_t number_of(const struct nf_stored_job *job, const char *name)
{
    const json_t *number = json_object_get(job->numbers, name);

    return number ? (uint32_t)json_integer_value(number) : NF_ABSENT;
}

static bool add_node(struct nf_stored_job *job, const char *name, struct nf_error *error)
{
    if (!name)
        return invalid(error, "a node's name is not a text");
    if (number_of(job, name) != NF_ABSENT)
        return true;
    return (json_array_append_new(job->names, json_string_nocheck(name)) == 0 &&
            json_object_set_new_nocheck(job->numbers, name, json_integer(job->nodes++)) == 0) ||
           nf_fail_memory(error);
}

static bool list_nodes(struct nf_stored_job *job, const json_t *trees, struct nf_error *error)
{
    const json_t *workers = json_object_get(job->entry, "workers");
    const char *child = NULL;
    json_t *item = NULL;
    json_t *parent = NULL;
    size_t index = 0;

    json_array_foreach (workers, index, item) {
        if (!add_node(job, json_string_value(item), error))
            return false;
    }
    job->workers = job->nodes;
    if (job->workers == 0 || job->workers != index || job->workers > NF_RANKS_MAX)
        return invalid(error,
                       "\"workers\" is not a list of 1 to %d different names; "
                       "'netfold plan --check FILE --json' fills it in",
                       NF_RANKS_MAX);
    json_array_foreach (trees, index, item) {
        json_object_foreach (json_object_get(item, "parents"), child, parent) {
            if (!add_node(job, json_string_value(parent), error) || !add_node(job, child, error))
                return false;
        }
    }
    return (uint64_t)job->nodes * index <= PLACES_MAX || invalid(error, "it is too large");
}

/* ---- Trees ---- */

/* `depths` must start zeroed. It holds a node's depth plus one, once that is known. */
static bool measure_node(const struct nf_stored_job *job, struct nf_stored_tree *tree,
                         uint32_t node, uint32_t *depths, struct nf_error *error)
{
    uint32_t steps = 0;
    uint32_t above = node;

    for (; depths[above] == 0; above = tree->parents[above]) {
        if (++steps > job->nodes)
            return invalid(error, "'%.64s' is in a cycle", nf_stored_name(job, above));
    }
    for (uint32_t depth = depths[above] + steps; node != above; node = tree->parents[node]) {
        tree->depth = (uint32_t)nf_max(tree->depth, depth - 1);
        depths[node] = depth--;
    }
    return true;
}

static bool measure_tree(const struct nf_stored_job *job, struct nf_stored_tree *tree,
                         const uint32_t *children, uint32_t *depths, struct nf_error *error)
{
    for (uint32_t node = 0; node < job->nodes; node++) {
        bool works = node < job->workers;

        if (tree->parents[node] == NF_ABSENT && works)
            return invalid(error, "worker '%.64s' is missing", nf_stored_name(job, node));
        if (tree->parents[node] == NF_ABSENT)
            continue;
        if (children[node] == 0 && !works)
            return invalid(error, "'%.64s' is no worker, and has no children",
                           nf_stored_name(job, node));
        if (!measure_node(job, tree, node, depths, error))
            return false;
        tree->fan_in = (uint32_t)nf_max(tree->fan_in, children[node] + works);
    }
    return true;
}

static bool read_parents(const struct nf_stored_job *job, struct nf_stored_tree *tree,
                         json_t *parents, uint32_t *counts, struct nf_error *error)
{
    const char *child = NULL;
    json_t *parent = NULL;

    for (uint32_t node = 0; node < job->nodes; node++)
        tree->parents[node] = NF_ABSENT;
    json_object_foreach (parents, child, parent) {
        uint32_t above = number_of(job, json_string_value(parent));

        tree->parents[number_of(job, child)] = above;
        counts[above]++;
    }
    tree->root = NF_ABSENT;
    for (uint32_t node = 0; node < job->nodes; node++) {
        if (counts[node] == 0 || tree->parents[node] != NF_ABSENT)
            continue;
        if (tree->root != NF_ABSENT)
            return invalid(error, "both '%.64s' and '%.64s' have no parent",
                           nf_stored_name(job, tree->root), nf_stored_name(job, node));
        tree->root = node;
        tree->parents[node] = NF_ROOT;
        counts[job->nodes + node] = 1;
    }
    return measure_tree(job, tree, counts, counts + job->nodes, error);
}

static bool read_tree(const struct nf_stored_job *job, struct nf_stored_tree *tree,
                      const json_t *entry, struct nf_error *error)
{
    const json_t *share = json_object_get(entry, "share");
    json_t *parents = json_object_get(entry, "parents");
    const json_t *round_trip = json_object_get(entry, ROUND_TRIP);
    double seconds = json_number_value(round_trip);

    tree->share = json_number_value(share);
    tree->routes = json_object_get(entry, "routes");
    if (!json_is_number(share) || tree->share < 0)
        return invalid(error, "\"share\" is not a number from 0 to 1");
    if (round_trip && !(json_is_number(round_trip) && seconds >= 0 && seconds <= ROUND_TRIP_MAX))
        return invalid(error, "\"" ROUND_TRIP "\" is not a number of seconds");
    tree->round_trip = (nf_time)(seconds * 1e9 + 0.5);
    if (json_object_size(parents) == 0)
        return invalid(error, "\"parents\" does not map each node to its parent");
    uint32_t *counts = calloc(2 * (size_t)job->nodes, sizeof *counts);
    tree->parents = calloc(job->nodes, sizeof *tree->parents);
    bool ok = counts && tree->parents ? read_parents(job, tree, parents, counts, error)
                                      : nf_fail_memory(error);
    free(counts);
    return ok;
}

static bool read_trees(struct nf_stored_job *job, struct nf_error *error)
{
    const json_t *trees = json_object_get(job->entry, "trees");
    size_t count = json_array_size(trees);
    double total = 0;

    if (count == 0 || count > TREES_MAX)
        return invalid(error, "\"trees\" is not a list of 1 to %d", TREES_MAX);
    job->trees = calloc(count, sizeof *job->trees);
    if (!job->trees || !job->names || !job->numbers)
        return nf_fail_memory(error);
    if (!list_nodes(job, trees, error))
        return false;
    while (job->tree_count < count) {
        struct nf_stored_tree *tree = &job->trees[job->tree_count];

        if (!read_tree(job, tree, json_array_get(trees, job->tree_count++), error))
            return nf_fail(error, error->status, "tree %u: %s", job->tree_count, error->message);
        total += tree->share;
    }
    if (total < 1 - SHARES_OFF_MAX || total > 1 + SHARES_OFF_MAX)
        return invalid(error, "the shares add up to %g, not 1", total);
    for (size_t i = 0; i < count; i++)
        job->trees[i].share /= total;
    return true;
}

bool nf_stored_read(struct nf_stored_job *job, json_t *plan, json_t *entry, struct nf_error *error)
{
    const char *name = json_string_value(json_object_get(entry, "name"));
    double rate = json_number_value(json_object_get(entry, "rate_bps"));

    *job =
        (struct nf_stored_job){json_incref(plan),     entry,
                               name ? name : "",      rate > 0 && rate < 1e18 ? (uint64_t)rate : 0,
                               .names = json_array(), .numbers = json_object()};
    return read_trees(job, error) ||
           nf_fail(error, error->status, "job '%.64s': %s", job->name, error->message);
}

void nf_stored_free(struct nf_stored_job *job)
{
    for (uint32_t i = 0; i < job->tree_count; i++)
        free(job->trees[i].parents);
    free(job->trees);
    json_decref(job->names);
    json_decref(job->numbers);
    json_decref(job->plan);
    *job = (struct nf_stored_job){0};
}

const char *nf_stored_address(const struct nf_stored_job *job, uint32_t node)
{
    const json_t *nodes = json_object_get(job->plan, "nodes");

    return json_string_value(
        json_object_get(json_object_get(nodes, nf_stored_name(job, node)), "address"));
}

void nf_stored_set_round_trip(struct nf_stored_job *job, uint32_t tree, nf_time round_trip)
{
    json_t *entry = json_array_get(json_object_get(job->entry, "trees"), tree);

    job->trees[tree].round_trip = round_trip;
    if (round_trip > 0)
        json_object_set_new(entry, ROUND_TRIP, json_real(nf_seconds(round_trip)));
    else
        json_object_del(entry, ROUND_TRIP);
}

uint32_t nf_stored_hash(const struct nf_stored_job *job)
{
    uint64_t hash = nf_mix(job->rate) + job->workers;

    for (uint32_t node = 0; node < job->nodes; node++) {
        for (const char *at = nf_stored_name(job, node); *at; at++)
            hash = nf_mix(hash + (uint8_t)*at);
    }
    for (uint32_t i = 0; i < job->tree_count; i++) {
        uint64_t share = 0;

        memcpy(&share, &job->trees[i].share, sizeof share);
        hash = nf_mix(hash + share) + job->trees[i].round_trip;
        for (uint32_t node = 0; node < job->nodes; node++)
            hash = nf_mix(hash + job->trees[i].parents[node]);
    }
    return (uint32_t)hash;
}
