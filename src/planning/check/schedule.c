#include "planning/check/schedule.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>

#define FILE_SIZE_MAX (1024 * NF_MIB)
#define RATE_MAX 1e15
#define TREES_MAX 4096 /* The most trees in one entry. */

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

struct reading {
    struct nf_schedule *schedule;
    const struct nf_workload *workload;
    struct nf_error *error;
};

/* ---- Reading ---- */

/* Leaves `time` unchanged if the key is missing. */
static bool read_time(const json_t *entry, const char *key, nf_time *time, struct nf_error *error)
{
    const json_t *value = json_object_get(entry, key);

    if (!value || json_is_null(value))
        return true;
    if (!json_is_number(value) || json_number_value(value) < 0 || json_number_value(value) > 0x1p62)
        return invalid(error, "\"%s\" is not a number from 0 to 2^62", key);
    *time = nf_min(json_is_integer(value) ? (nf_time)json_integer_value(value)
                                          : (nf_time)llround(json_real_value(value)),
                   NF_HORIZON);
    return true;
}

static bool read_window(const json_t *entry, struct nf_time_window *when, struct nf_error *error)
{
    *when = (struct nf_time_window){NF_NEVER, NF_HORIZON};
    if (!read_time(entry, "from_ns", &when->from, error) ||
        !read_time(entry, "until_ns", &when->until, error) ||
        !read_time(entry, "every_ns", &when->every, error) ||
        !read_time(entry, "length_ns", &when->length, error))
        return false;
    if (when->from > when->until)
        return invalid(error, "it needs a \"from_ns\", which is not after \"until_ns\"");
    return (when->length <= when->every && !when->length == !when->every) ||
           invalid(error, "\"every_ns\" goes with a \"length_ns\" that is no longer");
}

static bool read_rack(const struct reading *reading, const char *name, uint16_t *rack)
{
    const struct nf_racks *racks = &reading->workload->racks;
    uint32_t node = name ? nf_topo_find(racks->topology, name) : NF_NONE;

    if (node == NF_NONE || racks->nodes[racks->of[node]] != node)
        return invalid(reading->error, "'%.64s' is no rack", name ? name : "");
    *rack = (uint16_t)racks->of[node];
    return true;
}

/* Lists the racks from the root down. `places` must be zeroed, and receives each rack's index plus
 * one. */
static bool read_branches(const struct reading *reading, json_t *parents, struct nf_rack_tree *tree,
                          uint16_t *places)
{
    struct nf_branch given[NF_RACKS_MAX]; /* Index 0 is unused, so that 0 can mean none. */
    uint16_t firsts[NF_RACKS_MAX] = {0};  /* The index in `given` of each rack's first child. */
    uint16_t siblings[NF_RACKS_MAX];      /* The index of each entry's next sibling. */
    uint16_t count = 1;
    const char *name = NULL;
    json_t *parent = NULL;

    json_object_foreach (parents, name, parent) {
        struct nf_branch branch = {0};

        if (!read_rack(reading, name, &branch.rack) ||
            !read_rack(reading, json_string_value(parent), &branch.parent))
            return false;
        given[count++] = branch;
    }
    for (uint16_t i = count; --i > 0;) {
        siblings[i] = firsts[given[i].parent];
        firsts[given[i].parent] = i;
    }
    places[tree->branches->rack] = 1;
    for (uint32_t done = 0; done < tree->count; done++) {
        for (uint16_t i = firsts[tree->branches[done].rack]; i > 0; i = siblings[i]) {
            if (places[given[i].rack] > 0)
                continue;
            tree->branches[tree->count++] = given[i];
            places[given[i].rack] = (uint16_t)tree->count;
        }
    }
    return tree->count == count ||
           invalid(reading->error, "its \"parents\" do not all lead to its \"root\"");
}

static bool read_tree(const struct reading *reading, const json_t *entry, struct nf_rack_tree *tree)
{
    json_t *parents = json_object_get(entry, "parents");
    const json_t *aggregators = json_object_get(entry, "aggregators");
    double rate = json_number_value(json_object_get(entry, "rate_bps"));
    uint16_t places[NF_RACKS_MAX] = {0};

    if (rate < 1 || rate > RATE_MAX || json_object_size(parents) >= NF_RACKS_MAX ||
        (parents && !json_is_object(parents)) || (aggregators && !json_is_array(aggregators)))
        return invalid(reading->error, "a tree has a \"rate_bps\" from 1 up, an object of "
                                       "\"parents\" and a list of \"aggregators\"");
    *tree = (struct nf_rack_tree){
        (uint64_t)rate, 1,
        NF_NEW(&reading->schedule->arena, struct nf_branch, json_object_size(parents) + 1)};
    if (!read_rack(reading, json_string_value(json_object_get(entry, "root")),
                   &tree->branches->rack))
        return invalid(reading->error, "its \"root\" %s", reading->error->message);
    tree->branches->parent = tree->branches->rack;
    if (!read_branches(reading, parents, tree, places))
        return false;
    for (size_t i = 0; i < json_array_size(aggregators); i++) {
        const char *name = json_string_value(json_array_get(aggregators, i));
        uint16_t rack = 0;

        if (!read_rack(reading, name, &rack))
            return false;
        if (places[rack] == 0)
            return invalid(reading->error, "the aggregator '%s' is not in the tree", name);
        tree->branches[places[rack] - 1].aggregates = true;
    }
    return true;
}

static bool read_sending(const struct reading *reading, const json_t *entry)
{
    struct nf_schedule *schedule = reading->schedule;
    const char *name = json_string_value(json_object_get(entry, "job"));
    const json_t *job = name ? json_object_get(reading->workload->numbers, name) : NULL;
    const json_t *trees = json_object_get(entry, "trees");
    size_t count = json_array_size(trees);

    if (!job)
        return invalid(reading->error, "there is no job '%.64s'", name ? name : "");
    if (count == 0 || count > TREES_MAX)
        return invalid(reading->error, "it needs 1 to %d \"trees\"", TREES_MAX);
    struct nf_sending sending = {(uint32_t)json_integer_value(job), (uint32_t)count,
                                 NF_NEW(&schedule->arena, struct nf_rack_tree, count)};
    for (size_t i = 0; i < count; i++) {
        if (!read_tree(reading, json_array_get(trees, i), &sending.trees[i]))
            return invalid(reading->error, "tree %zu: %s", i + 1, reading->error->message);
    }
    if (!read_window(entry, &sending.when, reading->error))
        return false;
    NF_PUSH(&schedule->arena, schedule->sendings, sending);
    return true;
}

static bool read_circuit(const struct reading *reading, const json_t *entry)
{
    const struct nf_racks *racks = &reading->workload->racks;
    struct nf_circuit circuit;
    struct nf_time_window when;

    if (!nf_circuit_read(racks->topology, entry, &circuit, reading->error) ||
        !read_window(entry, &when, reading->error))
        return false;
    NF_PUSH(
        &reading->schedule->arena, reading->schedule->circuits,
        (struct nf_timed_circuit){{racks->of[circuit.ends[0]], racks->of[circuit.ends[1]]}, when});
    return true;
}

static bool read_list(const struct reading *reading, const json_t *root, const char *key,
                      bool (*read)(const struct reading *, const json_t *))
{
    const json_t *list = json_object_get(root, key);

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!read(reading, json_array_get(list, i)))
            return invalid(reading->error, "entry %zu of \"%s\": %s", i + 1, key,
                           reading->error->message);
    }
    return json_is_array(list) || invalid(reading->error, "it has no list of \"%s\"", key);
}

bool nf_schedule_load(struct nf_schedule *schedule, const struct nf_workload *workload,
                      const char *path, struct nf_error *error)
{
    struct reading reading = {schedule, workload, error};
    char *text = nf_text_load(path, FILE_SIZE_MAX, error);
    json_error_t why;

    if (!text)
        return false;
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &why);
    free(text);
    if (!root)
        return nf_fail_at(error, path, why.line, "this is not a schedule in JSON: %s", why.text);
    bool ok =
        (json_number_value(json_object_get(root, "version")) == NF_SCHEDULE_VERSION ||
         invalid(error, "this netfold reads schedules of \"version\" %d", NF_SCHEDULE_VERSION)) &&
        read_list(&reading, root, "circuits", read_circuit) &&
        read_list(&reading, root, "sends", read_sending);
    json_decref(root);
    return ok || invalid(error, "%s: %s", path, error->message);
}

/* ---- Writing: an entry to a line, since there may be millions ---- */

static void write_entry(FILE *to, json_t *entry, struct nf_time_window when, bool first)
{
    json_object_set_new(entry, "from_ns", json_integer((json_int_t)when.from));
    json_object_set_new(entry, "until_ns", json_integer((json_int_t)when.until));
    if (when.every > 0) {
        json_object_set_new(entry, "every_ns", json_integer((json_int_t)when.every));
        json_object_set_new(entry, "length_ns", json_integer((json_int_t)when.length));
    }
    char *text = nf_need(json_dumps(entry, JSON_COMPACT));
    fprintf(to, "%s\n    %s", first ? "" : ",", text);
    free(text);
    json_decref(entry);
}

static json_t *describe_tree(const struct nf_racks *racks, const struct nf_rack_tree *tree)
{
    json_t *parents = json_object();
    json_t *aggregators = json_array();

    for (const struct nf_branch *branch = tree->branches; branch < tree->branches + tree->count;
         branch++) {
        const char *name = nf_rack_node(racks, branch->rack)->name;

        if (branch > tree->branches)
            json_object_set_new(parents, name,
                                json_string(nf_rack_node(racks, branch->parent)->name));
        if (branch->aggregates)
            json_array_append_new(aggregators, json_string(name));
    }
    return json_pack("{sI ss so so}", "rate_bps", (json_int_t)tree->rate, "root",
                     nf_rack_node(racks, tree->branches->rack)->name, "parents", parents,
                     "aggregators", aggregators);
}

static void write_workers(const struct nf_workload *workload, FILE *to)
{
    json_t *workers = json_object();

    for (const struct nf_training *job = workload->jobs.at;
         job < workload->jobs.at + workload->jobs.count; job++) {
        json_t *names = json_array();

        for (uint32_t i = 0; i < job->workers.count; i++)
            json_array_append_new(
                names, json_string(nf_topo_name(workload->racks.topology, job->workers.at[i])));
        json_object_set_new(workers, job->name, names);
    }
    json_dumpf(workers, to, JSON_COMPACT);
    json_decref(workers);
}

void nf_schedule_write(const struct nf_schedule *schedule, const struct nf_workload *workload,
                       const char *policy, FILE *to)
{
    const struct nf_racks *racks = &workload->racks;

    fprintf(to,
            "{\n  \"version\": %d,\n  \"policy\": \"%s\",\n  \"workers\": ", NF_SCHEDULE_VERSION,
            policy);
    write_workers(workload, to);
    fputs(",\n  \"circuits\": [", to);
    for (uint32_t i = 0; i < schedule->circuits.count; i++) {
        const struct nf_timed_circuit *circuit = &schedule->circuits.at[i];

        write_entry(to,
                    json_pack("{ss ss}", "a", nf_rack_node(racks, circuit->ends[0])->name, "b",
                              nf_rack_node(racks, circuit->ends[1])->name),
                    circuit->when, i == 0);
    }
    fputs("\n  ],\n  \"sends\": [", to);
    for (uint32_t i = 0; i < schedule->sendings.count; i++) {
        const struct nf_sending *sending = &schedule->sendings.at[i];
        json_t *trees = json_array();

        for (uint32_t j = 0; j < sending->count; j++)
            json_array_append_new(trees, describe_tree(racks, &sending->trees[j]));
        write_entry(
            to, json_pack("{ss so}", "job", workload->jobs.at[sending->job].name, "trees", trees),
            sending->when, i == 0);
    }
    fputs("\n  ]\n}\n", to);
}
