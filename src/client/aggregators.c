#include "client/aggregators.h"

#include "base/log.h"
#include "client/request.h"

#include <stdio.h>
#include <stdlib.h>

/* Sets `*entry` to the aggregator's address, or to JSON's null. */
static bool open_one(netfold_comm *comm, uint32_t index, uint64_t token, json_t **entry,
                     struct nf_error *error)
{
    struct nf_link *link = &comm->aggregators[index];
    uint32_t host = comm->size + index;
    struct nf_address address;
    json_t *reply = NULL;

    snprintf(link->name, sizeof link->name, "%s", nf_comm_host_name(comm, host).text);
    if (nf_reach(comm, link, &comm->settings.aggregators[index], 0, &address, error)) {
        json_t *request = json_pack("{ss so si}", "type", "open", "token",
                                    nf_json_bytes(&token, sizeof token), "host", (int)host);

        reply = nf_request(comm, link, request, "opened", comm->settings.timeout, error);
    }
    if (reply) {
        json_decref(reply);
        nf_control_watch(&comm->control, link, comm->now);
        *entry = json_pack("{so}", "ip", nf_json_bytes(address.ip, sizeof address.ip));
        return true;
    }
    nf_link_close(link);
    /* A wrong key, version or list will not mend itself, so it is never just a warning. */
    bool passing = error->status == NETFOLD_ERR_NETWORK || error->status == NETFOLD_ERR_SYSTEM;
    if (!passing || comm->settings.require || nf_control_failed(&comm->control))
        return false;
    nf_log("warning: running without %s", error->message);
    *entry = json_null();
    return true;
}

json_t *nf_aggregators_open(netfold_comm *comm, uint64_t token, struct nf_error *error)
{
    uint32_t count = comm->settings.aggregator_count;
    json_t *addresses = json_array();

    comm->aggregators = count > 0 ? calloc(count, sizeof *comm->aggregators) : NULL;
    bool ok = (addresses && (comm->aggregators || count == 0)) || nf_fail_memory(error);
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
    uint64_t window = NF_WINDOW_MAX;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint32_t children = nf_plan_children(plan, lane, host);

        if (children == 0)
            continue;
        window = nf_min(window, plan->lanes[lane].window);
        json_t *node = json_pack("{si si}", "lane", (int)lane, "children", (int)children);
        if (json_array_append_new(nodes, node) != 0) {
            json_decref(nodes);
            return NULL;
        }
    }
    return json_pack("{ss si si sI si so}", "type", "plan", "epoch", (int)plan->epoch, "block",
                     (int)plan->block, "first_sequence", (json_int_t)plan->first_sequence, "window",
                     (int)window, "nodes", nodes);
}

static bool install_one(netfold_comm *comm, uint32_t index, struct nf_error *error)
{
    struct nf_plan *plan = &comm->plan;
    uint32_t host = comm->size + index;
    uint32_t window = 0;
    uint32_t credit = 0;
    json_t *grant = nf_request(comm, &comm->aggregators[index], describe_nodes(plan, host), "grant",
                               comm->settings.timeout, error);
    bool ok = grant && ((nf_message_number(grant, "window", 1, NF_WINDOW_MAX, &window) &&
                         nf_message_number(grant, "credit", 1, UINT32_MAX, &credit)) ||
                        nf_fail_message(error));

    json_decref(grant);
    for (uint32_t lane = 0; ok && lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[host] != NF_ABSENT) {
            plan->lanes[lane].window = window;
            plan->lanes[lane].credit = (uint32_t)nf_min(plan->lanes[lane].credit, credit);
        }
    }
    return ok;
}

bool nf_aggregators_install(netfold_comm *comm, struct nf_error *error)
{
    for (uint32_t i = 0; i < comm->settings.aggregator_count; i++) {
        if (comm->aggregators[i].channel && !install_one(comm, i, error))
            return false;
    }
    return true;
}
