#include "client/aggregators.h"

#include "base/clock.h"
#include "base/log.h"
#include "client/request.h"
#include "net/operators.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_AFTER (60 * NF_SECOND)

/* A program may make many communicators. It hears of a missing aggregator once, and waits for it at
 * most once in a while. The record of each place in NETFOLD_AGG is shared by the whole process. */
static struct record {
    struct nf_host_name name;
    bool warned;
    nf_time retry_at;
} records[NF_AGGREGATORS_MAX];
static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns with the lock. */
static struct record *lock_record(const netfold_comm *comm, uint32_t index)
{
    struct nf_host_name name = nf_comm_host_name(comm, comm->size + index);

    pthread_mutex_lock(&records_lock);
    if (strcmp(records[index].name.text, name.text) != 0)
        records[index] = (struct record){.name = name};
    return &records[index];
}

static bool says(const json_t *outcome, const char *word)
{
    return json_is_string(outcome) && strcmp(json_string_value(outcome), word) == 0;
}

void nf_aggregators_note(netfold_comm *comm, const json_t *outcomes)
{
    comm->unaided = "NETFOLD_AGG is not set";
    for (uint32_t i = 0; i < comm->settings.aggregator_count; i++) {
        const json_t *outcome = json_array_get(outcomes, i);
        struct record *record = lock_record(comm, i);

        record->warned |= says(outcome, "unreachable") || says(outcome, "full");
        if (says(outcome, "unreachable") && record->retry_at <= nf_now())
            record->retry_at = nf_now() + RETRY_AFTER;
        pthread_mutex_unlock(&records_lock);
        comm->unaided =
            says(outcome, "needless") ? "the ranks share one host" : "no aggregator took the job";
    }
}

/* A lane reaches one thread of an aggregator, and needs a port of its own at each rank. */
struct nf_tree_wishes nf_aggregators_wishes(netfold_comm *comm, const json_t *outcomes,
                                            bool missing[NF_AGGREGATORS_MAX])
{
    struct nf_tree_wishes wishes = {
        missing,
        .measures = comm->settings.measures && comm->machine_count > 1 &&
                    comm->settings.modes.reproducible != NF_REPRODUCIBLE_ORDERED,
        .flows = (uint32_t)nf_max(comm->settings.flows, 1),
    };

    for (uint32_t i = 0; i < comm->settings.aggregator_count; i++) {
        const json_t *answer = json_array_get(outcomes, i);
        uint32_t threads = 1;
        uint64_t lacking = 0;

        missing[i] = !json_is_object(answer);
        nf_message_number(answer, "threads", 1, UINT32_MAX, &threads);
        if (comm->settings.flows == 0)
            wishes.flows = (uint32_t)nf_max(wishes.flows, nf_min(threads, comm->transport.count));
        nf_message_bytes(answer, "lacks", &lacking, sizeof lacking);
        wishes.lacking |= lacking;
        for (; lacking; lacking &= lacking - 1)
            comm->lacked_by[__builtin_ctzll(lacking)] = comm->size + i;
    }
    return wishes;
}

/* Ranks that all share memory gain nothing from the network. An aggregator on their own loopback is
 * there to be tried out. */
static bool is_needless(const netfold_comm *comm, const struct nf_endpoint *endpoint)
{
    return comm->machine_count == 1 && comm->size > 1 &&
           !nf_address_is_loopback(&endpoint->addresses[0]);
}

static bool open_one(netfold_comm *comm, uint32_t index, uint64_t token, json_t **entry,
                     struct nf_error *error)
{
    struct nf_link *link = &comm->aggregators[index];
    uint32_t host = comm->size + index;
    struct nf_address address;
    json_t *reply = NULL;
    struct record record = *lock_record(comm, index);

    pthread_mutex_unlock(&records_lock);
    bool needless = is_needless(comm, &comm->settings.aggregators[index]);
    if (!comm->settings.require && (needless || nf_now() < record.retry_at)) {
        *entry = json_string(needless ? "needless" : "unreachable");
        return true;
    }
    snprintf(link->name, sizeof link->name, "%s", record.name.text);
    if (nf_reach(comm, link, &comm->settings.aggregators[index], 0, &address, error)) {
        json_t *request =
            json_pack("{ss so si so}", "type", "open", "token", nf_json_bytes(&token, sizeof token),
                      "host", (int)host, "operators", nf_json_operators(&comm->settings.catalog));

        reply = nf_request(comm, link, request, "opened", comm->settings.timeout, error);
    }
    if (reply) {
        nf_control_watch(&comm->control, link, comm->now);
        comm->memories[index] = (uint64_t)json_integer_value(json_object_get(reply, "memory"));
        if (json_object_set_new(reply, "ip", nf_json_bytes(address.ip, sizeof address.ip)) == 0)
            *entry = json_incref(reply);
        json_decref(reply);
        return true;
    }
    nf_link_close(link);
    /* A wrong key, version or list will not mend itself, so it is never just a warning. */
    bool passing = error->status == NETFOLD_ERR_NETWORK || error->status == NETFOLD_ERR_SYSTEM;
    if (!passing || comm->settings.require || nf_control_failed(&comm->control))
        return false;
    if (!record.warned)
        nf_log("warning: running without %s%s", error->message,
               comm->settings.modes.reproducible == NF_REPRODUCIBLE_ORDERED
                   ? ". That changes the plan, and can change the bits of ordered sums"
                   : "");
    *entry = json_string(error->status == NETFOLD_ERR_NETWORK ? "unreachable" : "full");
    return true;
}

json_t *nf_aggregators_open(netfold_comm *comm, uint64_t token, struct nf_error *error)
{
    uint32_t count = comm->settings.aggregator_count;
    json_t *addresses = json_array();

    comm->aggregators = count > 0 ? calloc(count, sizeof *comm->aggregators) : NULL;
    comm->memories = count > 0 ? calloc(count, sizeof *comm->memories) : NULL;
    bool ok = (addresses && ((comm->aggregators && comm->memories) || count == 0)) ||
              nf_fail_memory(error);
    for (uint32_t i = 0; ok && i < count; i++) {
        json_t *entry = NULL;

        ok = open_one(comm, i, token, &entry, error) &&
             (json_array_append_new(addresses, entry) == 0 || nf_fail_memory(error));
    }
    if (ok)
        return addresses;
    json_decref(addresses);
    return NULL;
}

static json_t *describe_nodes(const struct nf_plan *plan, uint32_t host)
{
    json_t *nodes = json_array();

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[host] == NF_ABSENT)
            continue;
        struct nf_node_config config = nf_plan_node(plan, lane, host);
        json_t *node = json_pack("{si si si si so*}", "lane", (int)lane, "flow", (int)config.flow,
                                 "children", (int)config.children, "window", (int)config.window,
                                 "place", config.root ? NULL : json_integer(config.child));
        if (json_array_append_new(nodes, node) != 0) {
            json_decref(nodes);
            return NULL;
        }
    }
    return json_pack("{ss si si sI so}", "type", "plan", "epoch", (int)plan->epoch, "block",
                     (int)plan->block, "first_sequence", (json_int_t)plan->first_sequence, "nodes",
                     nodes);
}

static bool install_one(netfold_comm *comm, uint32_t index, struct nf_error *error)
{
    struct nf_plan *plan = &comm->plan;
    uint32_t host = comm->size + index;
    uint32_t credit = 0;
    json_t *grant = nf_request(comm, &comm->aggregators[index], describe_nodes(plan, host), "grant",
                               comm->settings.timeout, error);
    bool ok = grant && (nf_message_number(grant, "credit", 1, UINT32_MAX, &credit) ||
                        nf_fail_message(error));

    json_decref(grant);
    for (uint32_t lane = 0; ok && lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[host] != NF_ABSENT)
            plan->lanes[lane].credit = (uint32_t)nf_min(plan->lanes[lane].credit, credit);
    }
    return ok;
}

/* A lane has one window at all its nodes, so that is settled before any is made. An aggregator
 * that gets no node hears so too, and frees its memory for other jobs. */
bool nf_aggregators_install(netfold_comm *comm, struct nf_error *error)
{
    for (uint32_t i = 0; i < comm->settings.aggregator_count; i++)
        nf_plan_fit_memory(&comm->plan, comm->size + i, comm->memories[i]);
    for (uint32_t i = 0; i < comm->settings.aggregator_count; i++) {
        if (comm->memories[i] > 0 && !install_one(comm, i, error))
            return false;
    }
    return true;
}
