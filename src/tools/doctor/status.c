#include "tools/doctor/status.h"

#include "session/json.h"

#include <string.h>

static json_t *ask(struct nf_rpc *rpc, const struct nf_status *request, struct nf_error *error)
{
    const struct nf_message *reply =
        nf_rpc_call(rpc, NF_MESSAGE(STATUS, .status = *request), NF_MSG_STATE, error);

    if (!reply)
        return NULL;
    const struct nf_blob *document = reply->state.document;
    json_t *state =
        document ? json_loadb((const char *)document->data, document->size, 0, NULL) : NULL;
    if (json_is_object(state))
        return state;
    json_decref(state);
    nf_error_set(error, NETFOLD_ERR_INVALID, "%s: its state is malformed", rpc->server.name);
    return NULL;
}

static void localize(json_t *text, const struct nf_address *controller)
{
    struct nf_address address;

    if (nf_address_parse(json_string_value(text), &address))
        json_string_set(text, nf_endpoint_seen_by(address, controller).name);
}

/* The controller may know an aggregator on its own host only by a loopback address. */
static void localize_aggregators(json_t *state, const struct nf_address *controller)
{
    json_t *entry = NULL;
    size_t index = 0;

    json_array_foreach (json_object_get(state, "aggregators"), index, entry)
        localize(json_object_get(entry, "address"), controller);
    json_array_foreach (json_object_get(state, "jobs"), index, entry) {
        const json_t *addresses = json_object_get(entry, "aggregators");

        for (size_t i = 0; i < json_array_size(addresses); i++)
            localize(json_array_get(addresses, i), controller);
    }
}

static bool is_aggregators(const json_t *state)
{
    const char *daemon = json_string_value(json_object_get(state, "daemon"));

    return daemon && strcmp(daemon, "agg") == 0;
}

/* An aggregator may listen on every address, so it goes by the one that has answered. */
static void name_aggregator(json_t *state, const struct nf_address *address)
{
    json_t *job = NULL;
    size_t index = 0;

    json_object_set_new(json_array_get(json_object_get(state, "aggregators"), 0), "address",
                        nf_json_address(address));
    json_array_foreach (json_object_get(state, "jobs"), index, job)
        json_object_update_new(job, json_pack("{ss s[o]}", "state", "offloaded", "aggregators",
                                              nf_json_address(address)));
}

static json_t *fetch(const char *kind, const struct nf_endpoint *daemon, const struct nf_key *key,
                     struct nf_ports ports, const struct nf_status *request,
                     struct nf_address *address, struct nf_error *error)
{
    struct nf_rpc rpc;
    json_t *state = NULL;

    if (nf_rpc_open(&rpc, kind, daemon, key, ports, NF_COMMAND_TIMEOUT, error)) {
        *address = *nf_reconnect_address(&rpc.server);
        state = ask(&rpc, request, error);
        (is_aggregators(state) ? name_aggregator : localize_aggregators)(state, address);
    }
    nf_rpc_close(&rpc);
    return state;
}

json_t *nf_status_fetch(const struct nf_endpoint *controller, const struct nf_key *key,
                        struct nf_ports ports, struct nf_address *address, struct nf_error *error)
{
    json_t *state =
        fetch("controller", controller, key, ports, &(struct nf_status){0}, address, error);

    if (!is_aggregators(state))
        return state;
    json_decref(state);
    nf_error_set(error, NETFOLD_ERR_INVALID, "controller %s: it is an aggregator",
                 controller->name);
    return NULL;
}

json_t *nf_status_ask(const char *kind, const struct nf_endpoint *daemon, const struct nf_key *key,
                      const struct nf_status *request, struct nf_error *error)
{
    struct nf_address address;

    return fetch(kind, daemon, key, (struct nf_ports){0}, request, &address, error);
}

/* ---- Several aggregators ---- */

/* Two tenants may give their jobs the same id. Returns the list's size if the job is not in it. */
static size_t find_job(const json_t *list, const json_t *job)
{
    const json_t *other = NULL;
    size_t index = 0;

    json_array_foreach (list, index, other) {
        if (json_equal(json_object_get(other, "id"), json_object_get(job, "id")) &&
            json_equal(json_object_get(other, "tenant"), json_object_get(job, "tenant")))
            break;
    }
    return index;
}

static void merge_jobs(json_t *list, const json_t *more)
{
    json_t *job = NULL;
    size_t index = 0;

    json_array_foreach (more, index, job) {
        const json_t *same = json_array_get(list, find_job(list, job));

        if (same)
            json_array_extend(json_object_get(same, "aggregators"),
                              json_object_get(job, "aggregators"));
        else
            json_array_append(list, job);
    }
}

void nf_status_merge(json_t *state, json_t *more)
{
    json_t *running = json_object_get(state, "jobs");
    json_t *ended = json_object_get(state, "ended_jobs");
    const json_t *job = NULL;
    size_t index = 0;

    json_array_extend(json_object_get(state, "aggregators"), json_object_get(more, "aggregators"));
    merge_jobs(running, json_object_get(more, "jobs"));
    merge_jobs(ended, json_object_get(more, "ended_jobs"));
    json_array_foreach (running, index, job) /* It may have left only one of them. */
        json_array_remove(ended, find_job(ended, job));
    json_decref(more);
}
