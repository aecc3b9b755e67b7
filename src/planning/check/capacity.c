/* The check sweeps through time, and tracks the load on each resource. A lit circuit is a negative
 * load on its pair of racks. Repeating loads count at their peak. That is exact among loads of one
 * period, and assumes that the peaks of different periods coincide. */
#include "planning/check/capacity.h"

#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define TOLERANCE 1e-6
#define REPEATING_MAX 256 /* The most repeating loads on one resource at a time. */

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

enum kind {
    PORTS,
    INGRESS,
    MEMORY,
    LINK, /* A worker's link to its rack. */
    PAIR,
};

struct repeating_load {
    const struct nf_time_window *when;
    double amount;
};

struct resource {
    enum kind kind;
    uint32_t nodes[2];
    double limit;
    double steady;
    double largest; /* The largest single load so far. */
    NF_LIST(struct repeating_load) repeating;
    const struct nf_sending *last_sending; /* The sending that last added a load, for errors. */
    bool has_changed;
};

/* The start or the end of a window. Exactly one of the three pointers is set. */
struct event {
    nf_time time; /* This comes first, because events are sorted by it. */
    double sign;
    const struct nf_timed_circuit *set;
    const struct nf_timed_circuit *lit;
    const struct nf_sending *sending;
};

struct sweep {
    struct nf_arena arena;
    const struct nf_workload *workload;
    const struct nf_racks *racks;
    struct nf_error *error;
    struct resource **resources; /* Each is allocated when it is first used. */
    NF_LIST(struct resource *) changed;
    NF_LIST(struct event) events;
};

/* ---- Resources ---- */

static double limit_of(const struct sweep *sweep, enum kind kind, uint32_t a, uint32_t b)
{
    const struct nf_topology *topology = sweep->racks->topology;
    const struct nf_topo_node *node = &topology->nodes.at[a];
    uint32_t arc = kind == PAIR ? nf_topo_find_arc(topology, a, b) : NF_NONE;

    switch (kind) {
    case PORTS:
        return node->optical_ports;
    case INGRESS:
        return node->agg_rate ? (double)node->agg_rate : INFINITY;
    case MEMORY:
        return node->agg_memory ? (double)node->agg_memory : INFINITY;
    case LINK:
        return (double)nf_racks_host_rate(sweep->racks, a);
    default:
        return arc == NF_NONE ? 0
                              : (double)nf_link_wired_rate(topology, &topology->links.at[arc / 2]);
    }
}

/* `b` is the second node of a PAIR, and is ignored for other kinds. */
static struct resource *resource_of(struct sweep *sweep, enum kind kind, uint32_t a, uint32_t b)
{
    const struct nf_racks *racks = sweep->racks;
    size_t place = kind * (size_t)racks->topology->nodes.count;
    struct resource **resource =
        &sweep->resources[place + (kind == PAIR ? racks->of[nf_min(a, b)] * racks->count +
                                                      racks->of[nf_max(a, b)]
                                                : a)];

    if (!*resource)
        *resource = nf_arena_copy(&sweep->arena,
                                  &(struct resource){kind, {a, b}, limit_of(sweep, kind, a, b)}, 1,
                                  sizeof **resource);
    return *resource;
}

static void add_load(struct sweep *sweep, struct resource *resource, const struct event *event,
                     const struct nf_time_window *when, double amount)
{
    resource->largest = fmax(resource->largest, amount);
    if (!resource->has_changed)
        NF_PUSH(&sweep->arena, sweep->changed, resource);
    resource->has_changed = true;
    resource->last_sending =
        event->sending && event->sign > 0 ? event->sending : resource->last_sending;
    if (when->every == 0) {
        resource->steady += event->sign * amount;
        return;
    }
    struct repeating_load *entry = resource->repeating.at;
    while (entry < resource->repeating.at + resource->repeating.count && entry->when != when)
        entry++;
    bool is_there = entry < resource->repeating.at + resource->repeating.count;
    if (event->sign < 0 && is_there)
        *entry = resource->repeating.at[--resource->repeating.count];
    else if (event->sign > 0 && is_there)
        entry->amount += amount;
    else if (event->sign > 0)
        NF_PUSH(&sweep->arena, resource->repeating, (struct repeating_load){when, amount});
}

static double load_at(const struct resource *resource, nf_time every, nf_time time)
{
    double load = 0;

    for (uint32_t i = 0; i < resource->repeating.count; i++) {
        const struct repeating_load *entry = &resource->repeating.at[i];

        if (entry->when->every == every &&
            (time % every + every - entry->when->from % every) % every < entry->when->length)
            load += entry->amount;
    }
    return load;
}

/* Within a period, the load rises only where a positive load starts or a negative one ends. */
static double peak_of(const struct resource *resource)
{
    const struct repeating_load *loads = resource->repeating.at;
    double load = resource->steady;

    for (uint32_t i = 0; i < resource->repeating.count; i++) {
        nf_time every = loads[i].when->every;
        double peak = -INFINITY;
        uint32_t j = 0;

        while (loads[j].when->every != every)
            j++;
        for (bool is_first = j == i; is_first && j < resource->repeating.count; j++) {
            const struct nf_time_window *when = loads[j].when;

            if (when->every == every)
                peak = fmax(peak, load_at(resource, every,
                                          when->from + (loads[j].amount < 0 ? when->length : 0)));
        }
        load += peak > -INFINITY ? peak : 0;
    }
    return load;
}

static bool refuse(const struct sweep *sweep, const struct resource *resource, double excess)
{
    const struct nf_topology *topology = sweep->racks->topology;
    const char *name = nf_topo_name(topology, resource->nodes[0]);
    const char *job =
        resource->last_sending ? sweep->workload->jobs.at[resource->last_sending->job].name : "";
    struct nf_quantity_text rate = nf_show_rate(excess);

    if (resource->kind == PORTS)
        return invalid(sweep->error, "'%s' has %.0f circuits, and %.0f ports", name,
                       resource->limit + excess, resource->limit);
    if (resource->kind == PAIR)
        return invalid(sweep->error,
                       "job '%s' and any others send %s more than the lit circuits between '%s' "
                       "and '%s' carry",
                       job, rate.text, name, nf_topo_name(topology, resource->nodes[1]));
    if (resource->kind == MEMORY)
        return invalid(
            sweep->error,
            "job '%s' and any others take %.0f bytes more than the memory of aggregator '%s'", job,
            excess, name);
    return invalid(sweep->error, "job '%s' and any others send %s more than %s '%s' takes", job,
                   rate.text, resource->kind == LINK ? "the link of" : "aggregator", name);
}

static bool check_changed(struct sweep *sweep)
{
    const struct nf_topology *topology = sweep->racks->topology;

    for (; sweep->changed.count > 0; sweep->changed.count--) {
        struct resource *resource = sweep->changed.at[sweep->changed.count - 1];
        double scale = resource->kind == PAIR ? resource->largest : 0;

        if (resource->repeating.count > REPEATING_MAX)
            return invalid(sweep->error, "more than %d repeating windows meet at '%s'",
                           REPEATING_MAX, nf_topo_name(topology, resource->nodes[0]));
        double excess = peak_of(resource) - resource->limit;
        if (excess > TOLERANCE * (resource->limit + scale))
            return refuse(sweep, resource, excess);
        resource->has_changed = false;
    }
    return true;
}

/* ---- What a tree takes ---- */

struct walk {
    uint32_t workers[NF_RACKS_MAX];
    uint32_t incoming[NF_RACKS_MAX]; /* The flows that each rack receives from its children. */
    double host_loads[NF_RACKS_MAX]; /* The load of all trees on each worker's link, by rack. */
};

/* A rack with workers or an aggregator sends one flow to its parent. Any other rack forwards all
 * the flows that it receives. */
static bool load_branch(struct sweep *sweep, const struct event *event,
                        const struct nf_branch *branch, double rate, struct walk *walk)
{
    const struct nf_time_window *when = &event->sending->when;
    const struct nf_topology *topology = sweep->racks->topology;
    uint32_t node = sweep->racks->nodes[branch->rack];
    uint32_t workers = walk->workers[branch->rack];
    bool is_root = branch->parent == branch->rack;
    bool folds = branch->aggregates || workers > 0;
    uint32_t outgoing = folds ? !is_root : walk->incoming[branch->rack];
    double edges = walk->incoming[branch->rack] + outgoing;

    if (branch->aggregates ? !topology->nodes.at[node].aggregates : is_root && !folds)
        return invalid(sweep->error, "'%s' has no aggregator%s", nf_topo_name(topology, node),
                       branch->aggregates ? ""
                                          : " or worker in the tree, so it cannot be the root");
    if (branch->aggregates) {
        add_load(sweep, resource_of(sweep, INGRESS, node, 0), event, when,
                 rate * (workers + edges));
        add_load(sweep, resource_of(sweep, MEMORY, node, 0), event, when,
                 rate * nf_topo_bytes_for_rate(topology, 0));
    }
    if (workers > 0)
        walk->host_loads[branch->rack] +=
            branch->aggregates ? rate : rate * (2 * (workers - 1) + edges) / workers;
    if (!is_root)
        add_load(sweep, resource_of(sweep, PAIR, node, sweep->racks->nodes[branch->parent]), event,
                 when, rate * outgoing);
    walk->incoming[branch->parent] += outgoing;
    walk->incoming[branch->rack] = 0;
    return true;
}

static bool load_sending(struct sweep *sweep, const struct event *event, struct walk *walk)
{
    const struct nf_racks *racks = sweep->racks;
    const struct nf_sending *sending = event->sending;
    const struct nf_training *job = &sweep->workload->jobs.at[sending->job];

    for (uint32_t i = 0; i < job->workers.count; i++)
        walk->workers[racks->of[job->workers.at[i]]]++;
    for (const struct nf_rack_tree *tree = sending->trees; tree < sending->trees + sending->count;
         tree++) {
        uint32_t reached = 0;

        for (uint32_t i = tree->count; i-- > 0;) {
            if (!load_branch(sweep, event, &tree->branches[i], (double)tree->rate, walk))
                return invalid(sweep->error, "job '%s': %s", job->name, sweep->error->message);
            reached += walk->workers[tree->branches[i].rack];
        }
        if (reached < job->workers.count)
            return invalid(sweep->error, "job '%s': a tree leaves out a rack with its workers",
                           job->name);
    }
    for (uint32_t i = 0; i < job->workers.count; i++) {
        uint32_t node = job->workers.at[i];

        if (racks->nodes[racks->of[node]] != node)
            add_load(sweep, resource_of(sweep, LINK, node, 0), event, &sending->when,
                     walk->host_loads[racks->of[node]]);
    }
    for (uint32_t i = 0; i < job->workers.count; i++)
        walk->host_loads[racks->of[job->workers.at[i]]] =
            walk->workers[racks->of[job->workers.at[i]]] = 0;
    return true;
}

static void load_circuit(struct sweep *sweep, const struct event *event)
{
    const struct nf_timed_circuit *circuit = event->set ? event->set : event->lit;
    uint32_t a = sweep->racks->nodes[circuit->ends[0]];
    uint32_t b = sweep->racks->nodes[circuit->ends[1]];

    if (event->lit) {
        add_load(sweep, resource_of(sweep, PAIR, a, b), event, &circuit->when,
                 -(double)nf_circuit_rate(sweep->racks->topology, a, b));
        return;
    }
    add_load(sweep, resource_of(sweep, PORTS, a, 0), event, &circuit->when, 1);
    add_load(sweep, resource_of(sweep, PORTS, b, 0), event, &circuit->when, 1);
}

/* ---- Time ---- */

static void add_events(struct sweep *sweep, struct event event, struct nf_time_window when)
{
    for (int side = 0; side < 2 && when.from < when.until; side++) {
        event.time = side ? when.until : when.from;
        event.sign = side ? -1 : 1;
        NF_PUSH(&sweep->arena, sweep->events, event);
    }
}

static int by_pair_and_start(const void *first, const void *second)
{
    const struct nf_timed_circuit *a = first;
    const struct nf_timed_circuit *b = second;
    int order = nf_compare_indices(&a->ends[0], &b->ends[0]);

    order = order ? order : nf_compare_indices(&a->ends[1], &b->ends[1]);
    return order ? order : nf_compare_numbers(&a->when.from, &b->when.from);
}

/* Merges each circuit into one between the same racks that ends just as it starts, since nothing is
 * reconfigured there. Returns how many circuits remain. */
static uint32_t merge_adjacent(struct nf_timed_circuit *circuits, uint32_t count,
                               struct nf_arena *arena)
{
    nf_numbers open = {0};
    uint32_t kept = 0;

    for (uint32_t i = 0; i < count; i++) {
        uint32_t *ends = circuits[i].ends;

        circuits[i] = (struct nf_timed_circuit){
            {(uint32_t)nf_min(ends[0], ends[1]), (uint32_t)nf_max(ends[0], ends[1])},
            circuits[i].when};
        if (circuits[i].when.length == circuits[i].when.every)
            circuits[i].when.every = circuits[i].when.length = 0;
    }
    qsort(circuits, count, sizeof *circuits, by_pair_and_start);
    for (uint32_t i = 0; i < count; i++) {
        struct nf_timed_circuit next = circuits[i];
        struct nf_timed_circuit *staying = NULL;

        for (uint32_t j = open.count; j-- > 0;) {
            struct nf_timed_circuit *earlier = &circuits[open.at[j]];

            if (earlier->ends[0] != next.ends[0] || earlier->ends[1] != next.ends[1] ||
                earlier->when.until < next.when.from)
                open.at[j] = open.at[--open.count];
            else if (earlier->when.until == next.when.from && next.when.every == 0)
                staying = earlier;
        }
        if (staying) {
            staying->when.until = next.when.until;
        } else if (next.when.from < next.when.until) {
            if (next.when.every == 0)
                NF_PUSH(arena, open, kept);
            circuits[kept++] = next;
        }
    }
    return kept;
}

/* Circuits that exist at time 0 are lit from the start. Returns the number of reconfigurations. */
static uint64_t add_circuits(struct sweep *sweep, const struct nf_schedule *schedule)
{
    struct nf_timed_circuit *circuits = nf_arena_copy(&sweep->arena, schedule->circuits.at,
                                                      schedule->circuits.count, sizeof *circuits);
    uint32_t count = merge_adjacent(circuits, schedule->circuits.count, &sweep->arena);
    struct nf_timed_circuit *lit = nf_arena_copy(&sweep->arena, circuits, count, sizeof *lit);
    nf_time delay = sweep->racks->topology->reconfigure;
    uint64_t made = 0;

    for (uint32_t i = 0; i < count; i++) {
        struct nf_time_window *when = &lit[i].when;

        add_events(sweep, (struct event){.set = &circuits[i]}, *when);
        if (when->every > 0) {
            made += nf_divide_up(when->until - when->from, when->every);
            when->from += delay;
            when->length -= nf_min(delay, when->length);
        } else if (when->from > 0) {
            made++;
            when->from += delay;
        }
        add_events(sweep, (struct event){.lit = &lit[i]}, *when);
    }
    return made;
}

bool nf_capacity_check(const struct nf_schedule *schedule, const struct nf_workload *workload,
                       uint64_t *made, struct nf_error *error)
{
    const struct nf_racks *racks = &workload->racks;
    struct sweep sweep = {{0}, workload, racks, error};
    struct walk *walk = NF_NEW(&sweep.arena, struct walk, 1);
    bool ok = true;

    sweep.resources =
        NF_NEW(&sweep.arena, struct resource *,
               PAIR * (size_t)racks->topology->nodes.count + (size_t)racks->count * racks->count);
    *made = add_circuits(&sweep, schedule);
    for (uint32_t i = 0; i < schedule->sendings.count; i++)
        add_events(&sweep, (struct event){.sending = &schedule->sendings.at[i]},
                   schedule->sendings.at[i].when);
    if (sweep.events.count > 0)
        qsort(sweep.events.at, sweep.events.count, sizeof *sweep.events.at, nf_compare_numbers);
    for (uint32_t i = 0; ok && i < sweep.events.count; i++) {
        const struct event *event = &sweep.events.at[i];

        if (event->sending)
            ok = load_sending(&sweep, event, walk);
        else
            load_circuit(&sweep, event);
        ok = ok && ((i + 1 < sweep.events.count && event[1].time == event->time) ||
                    check_changed(&sweep));
        if (!ok)
            nf_error_set(error, error->status, "at %" PRIu64 " ns, %s", event->time,
                         error->message);
    }
    nf_arena_free(&sweep.arena);
    return ok;
}
