/* It sweeps through time, and keeps an account for each limit. A lit circuit is a credit on its
 * racks' account. What repeats is booked at its peak: exactly among claims of one period, and as if
 * the peaks of different periods met. */
#include "planning/check/ledger.h"

#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define TOLERANCE 1e-6
#define REPEATING_MAX 256 /* claims on one account at a time */

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

enum kind {
    PORTS,
    INTAKE,
    MEMORY,
    LINK, /* of a worker */
    PAIR,
};

struct claim {
    const struct nf_window *when;
    double amount;
};

struct account {
    enum kind kind;
    uint32_t nodes[2];
    double limit;
    double steady;
    double largest; /* claim so far */
    NF_LIST(struct claim) repeating;
    const struct nf_sending *claimant; /* the latest */
    bool is_due;
};

/* One of the three pointers is set. */
struct event {
    nf_time time; /* first, for sorting */
    double sign;
    const struct nf_timed_circuit *set;
    const struct nf_timed_circuit *lit;
    const struct nf_sending *sending;
};

struct ledger {
    struct nf_arena arena;
    const struct nf_workload *workload;
    const struct nf_racks *racks;
    struct nf_error *error;
    struct account **accounts; /* made when they are first needed */
    NF_LIST(struct account *) due;
    NF_LIST(struct event) events;
};

/* ---- Accounts ---- */

static double limit_of(const struct ledger *ledger, enum kind kind, uint32_t a, uint32_t b)
{
    const struct nf_topology *topology = ledger->racks->topology;
    const struct nf_topo_node *node = &topology->nodes.at[a];
    uint32_t arc = kind == PAIR ? nf_topo_find_arc(topology, a, b) : NF_NONE;

    switch (kind) {
    case PORTS:
        return node->optical_ports;
    case INTAKE:
        return node->agg_rate ? (double)node->agg_rate : INFINITY;
    case MEMORY:
        return node->agg_memory ? (double)node->agg_memory : INFINITY;
    case LINK:
        return (double)nf_racks_host_rate(ledger->racks, a);
    default:
        return arc == NF_NONE ? 0
                              : (double)nf_link_wired_rate(topology, &topology->links.at[arc / 2]);
    }
}

/* `b` is the other node of a pair. */
static struct account *account_of(struct ledger *ledger, enum kind kind, uint32_t a, uint32_t b)
{
    const struct nf_racks *racks = ledger->racks;
    size_t place = kind * (size_t)racks->topology->nodes.count;
    struct account **account =
        &ledger->accounts[place + (kind == PAIR ? racks->of[nf_min(a, b)] * racks->count +
                                                      racks->of[nf_max(a, b)]
                                                : a)];

    if (!*account)
        *account = nf_arena_copy(&ledger->arena,
                                 &(struct account){kind, {a, b}, limit_of(ledger, kind, a, b)}, 1,
                                 sizeof **account);
    return *account;
}

static void book(struct ledger *ledger, struct account *account, const struct event *event,
                 const struct nf_window *when, double amount)
{
    account->largest = fmax(account->largest, amount);
    if (!account->is_due)
        NF_PUSH(&ledger->arena, ledger->due, account);
    account->is_due = true;
    account->claimant = event->sending && event->sign > 0 ? event->sending : account->claimant;
    if (when->every == 0) {
        account->steady += event->sign * amount;
        return;
    }
    struct claim *claim = account->repeating.at;
    while (claim < account->repeating.at + account->repeating.count && claim->when != when)
        claim++;
    bool is_there = claim < account->repeating.at + account->repeating.count;
    if (event->sign < 0 && is_there)
        *claim = account->repeating.at[--account->repeating.count];
    else if (event->sign > 0 && is_there)
        claim->amount += amount;
    else if (event->sign > 0)
        NF_PUSH(&ledger->arena, account->repeating, (struct claim){when, amount});
}

static double load_at(const struct account *account, nf_time every, nf_time time)
{
    double load = 0;

    for (uint32_t i = 0; i < account->repeating.count; i++) {
        const struct claim *claim = &account->repeating.at[i];

        if (claim->when->every == every &&
            (time % every + every - claim->when->from % every) % every < claim->when->length)
            load += claim->amount;
    }
    return load;
}

/* A period's load rises only where a claim starts or a credit ends. */
static double peak_of(const struct account *account)
{
    const struct claim *claims = account->repeating.at;
    double load = account->steady;

    for (uint32_t i = 0; i < account->repeating.count; i++) {
        nf_time every = claims[i].when->every;
        double peak = -INFINITY;
        uint32_t j = 0;

        while (claims[j].when->every != every)
            j++;
        for (bool is_first = j == i; is_first && j < account->repeating.count; j++) {
            const struct nf_window *when = claims[j].when;

            if (when->every == every)
                peak = fmax(peak, load_at(account, every,
                                          when->from + (claims[j].amount < 0 ? when->length : 0)));
        }
        load += peak > -INFINITY ? peak : 0;
    }
    return load;
}

static bool refuse(const struct ledger *ledger, const struct account *account, double excess)
{
    const struct nf_topology *topology = ledger->racks->topology;
    const char *name = nf_topo_name(topology, account->nodes[0]);
    const char *job =
        account->claimant ? ledger->workload->jobs.at[account->claimant->job].name : "";
    struct nf_quantity_text rate = nf_show_rate(excess);

    if (account->kind == PORTS)
        return invalid(ledger->error, "'%s' has %.0f circuits, and %.0f ports", name,
                       account->limit + excess, account->limit);
    if (account->kind == PAIR)
        return invalid(ledger->error,
                       "job '%s' and any others send %s more than the lit circuits between '%s' "
                       "and '%s' carry",
                       job, rate.text, name, nf_topo_name(topology, account->nodes[1]));
    if (account->kind == MEMORY)
        return invalid(
            ledger->error,
            "job '%s' and any others take %.0f bytes more than the memory of aggregator '%s'", job,
            excess, name);
    return invalid(ledger->error, "job '%s' and any others send %s more than %s '%s' takes", job,
                   rate.text, account->kind == LINK ? "the link of" : "aggregator", name);
}

static bool settle(struct ledger *ledger)
{
    const struct nf_topology *topology = ledger->racks->topology;

    for (; ledger->due.count > 0; ledger->due.count--) {
        struct account *account = ledger->due.at[ledger->due.count - 1];
        double scale = account->kind == PAIR ? account->largest : 0;

        if (account->repeating.count > REPEATING_MAX)
            return invalid(ledger->error, "more than %d repeating windows meet at '%s'",
                           REPEATING_MAX, nf_topo_name(topology, account->nodes[0]));
        double excess = peak_of(account) - account->limit;
        if (excess > TOLERANCE * (account->limit + scale))
            return refuse(ledger, account, excess);
        account->is_due = false;
    }
    return true;
}

/* ---- What a tree takes ---- */

struct walk {
    uint32_t workers[NF_RACKS_MAX];
    uint32_t incoming[NF_RACKS_MAX]; /* flows from its children */
    double host_loads[NF_RACKS_MAX]; /* of all the trees, on each worker's link */
};

/* A rack with workers or an aggregator sends one flow up. Any other passes on those that come. */
static bool book_branch(struct ledger *ledger, const struct event *event,
                        const struct nf_branch *branch, double rate, struct walk *walk)
{
    const struct nf_window *when = &event->sending->when;
    const struct nf_topology *topology = ledger->racks->topology;
    uint32_t node = ledger->racks->nodes[branch->rack];
    uint32_t workers = walk->workers[branch->rack];
    bool is_root = branch->parent == branch->rack;
    bool folds = branch->aggregates || workers > 0;
    uint32_t outgoing = folds ? !is_root : walk->incoming[branch->rack];
    double edges = walk->incoming[branch->rack] + outgoing;

    if (branch->aggregates ? !topology->nodes.at[node].aggregates : is_root && !folds)
        return invalid(ledger->error, "'%s' has no aggregator%s", nf_topo_name(topology, node),
                       branch->aggregates ? ""
                                          : " or worker in the tree, so it cannot be the root");
    if (branch->aggregates) {
        book(ledger, account_of(ledger, INTAKE, node, 0), event, when, rate * (workers + edges));
        book(ledger, account_of(ledger, MEMORY, node, 0), event, when,
             rate * nf_topo_bytes_for_rate(topology));
    }
    if (workers > 0)
        walk->host_loads[branch->rack] +=
            branch->aggregates ? rate : rate * (2 * (workers - 1) + edges) / workers;
    if (!is_root)
        book(ledger, account_of(ledger, PAIR, node, ledger->racks->nodes[branch->parent]), event,
             when, rate * outgoing);
    walk->incoming[branch->parent] += outgoing;
    walk->incoming[branch->rack] = 0;
    return true;
}

static bool book_sending(struct ledger *ledger, const struct event *event, struct walk *walk)
{
    const struct nf_racks *racks = ledger->racks;
    const struct nf_sending *sending = event->sending;
    const struct nf_training *job = &ledger->workload->jobs.at[sending->job];

    for (uint32_t i = 0; i < job->workers.count; i++)
        walk->workers[racks->of[job->workers.at[i]]]++;
    for (const struct nf_rack_tree *tree = sending->trees; tree < sending->trees + sending->count;
         tree++) {
        uint32_t reached = 0;

        for (uint32_t i = tree->count; i-- > 0;) {
            if (!book_branch(ledger, event, &tree->branches[i], (double)tree->rate, walk))
                return invalid(ledger->error, "job '%s': %s", job->name, ledger->error->message);
            reached += walk->workers[tree->branches[i].rack];
        }
        if (reached < job->workers.count)
            return invalid(ledger->error, "job '%s': a tree leaves out a rack with its workers",
                           job->name);
    }
    for (uint32_t i = 0; i < job->workers.count; i++) {
        uint32_t node = job->workers.at[i];

        if (racks->nodes[racks->of[node]] != node)
            book(ledger, account_of(ledger, LINK, node, 0), event, &sending->when,
                 walk->host_loads[racks->of[node]]);
    }
    for (uint32_t i = 0; i < job->workers.count; i++)
        walk->host_loads[racks->of[job->workers.at[i]]] =
            walk->workers[racks->of[job->workers.at[i]]] = 0;
    return true;
}

static void book_circuit(struct ledger *ledger, const struct event *event)
{
    const struct nf_timed_circuit *circuit = event->set ? event->set : event->lit;
    uint32_t a = ledger->racks->nodes[circuit->ends[0]];
    uint32_t b = ledger->racks->nodes[circuit->ends[1]];

    if (event->lit) {
        book(ledger, account_of(ledger, PAIR, a, b), event, &circuit->when,
             -(double)nf_circuit_rate(ledger->racks->topology, a, b));
        return;
    }
    book(ledger, account_of(ledger, PORTS, a, 0), event, &circuit->when, 1);
    book(ledger, account_of(ledger, PORTS, b, 0), event, &circuit->when, 1);
}

/* ---- Time ---- */

static void add_events(struct ledger *ledger, struct event event, struct nf_window when)
{
    for (int side = 0; side < 2 && when.from < when.until; side++) {
        event.time = side ? when.until : when.from;
        event.sign = side ? -1 : 1;
        NF_PUSH(&ledger->arena, ledger->events, event);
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

/* A circuit that starts where one of the same racks ends is that one, staying. Returns how many are
 * left. */
static uint32_t join_up(struct nf_timed_circuit *circuits, uint32_t count, struct nf_arena *arena)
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

/* Those that are there from time 0 on are lit from the start. Returns how many are made. */
static uint64_t add_circuits(struct ledger *ledger, const struct nf_schedule *schedule)
{
    struct nf_timed_circuit *circuits = nf_arena_copy(&ledger->arena, schedule->circuits.at,
                                                      schedule->circuits.count, sizeof *circuits);
    uint32_t count = join_up(circuits, schedule->circuits.count, &ledger->arena);
    struct nf_timed_circuit *lit = nf_arena_copy(&ledger->arena, circuits, count, sizeof *lit);
    nf_time delay = ledger->racks->topology->reconfigure;
    uint64_t made = 0;

    for (uint32_t i = 0; i < count; i++) {
        struct nf_window *when = &lit[i].when;

        add_events(ledger, (struct event){.set = &circuits[i]}, *when);
        if (when->every > 0) {
            made += nf_divide_up(when->until - when->from, when->every);
            when->from += delay;
            when->length -= nf_min(delay, when->length);
        } else if (when->from > 0) {
            made++;
            when->from += delay;
        }
        add_events(ledger, (struct event){.lit = &lit[i]}, *when);
    }
    return made;
}

bool nf_ledger_check(const struct nf_schedule *schedule, const struct nf_workload *workload,
                     uint64_t *made, struct nf_error *error)
{
    const struct nf_racks *racks = &workload->racks;
    struct ledger ledger = {{0}, workload, racks, error};
    struct walk *walk = NF_NEW(&ledger.arena, struct walk, 1);
    bool ok = true;

    ledger.accounts =
        NF_NEW(&ledger.arena, struct account *,
               PAIR * (size_t)racks->topology->nodes.count + (size_t)racks->count * racks->count);
    *made = add_circuits(&ledger, schedule);
    for (uint32_t i = 0; i < schedule->sendings.count; i++)
        add_events(&ledger, (struct event){.sending = &schedule->sendings.at[i]},
                   schedule->sendings.at[i].when);
    if (ledger.events.count > 0)
        qsort(ledger.events.at, ledger.events.count, sizeof *ledger.events.at, nf_compare_numbers);
    for (uint32_t i = 0; ok && i < ledger.events.count; i++) {
        const struct event *event = &ledger.events.at[i];

        if (event->sending)
            ok = book_sending(&ledger, event, walk);
        else
            book_circuit(&ledger, event);
        ok = ok &&
             ((i + 1 < ledger.events.count && event[1].time == event->time) || settle(&ledger));
        if (!ok)
            nf_error_set(error, error->status, "at %" PRIu64 " ns, %s", event->time,
                         error->message);
    }
    nf_arena_free(&ledger.arena);
    return ok;
}
