#include "tools/doctor/status.h"

static json_t *ask(struct nf_rpc *rpc, struct nf_error *error)
{
    const struct nf_message *reply = nf_rpc_call(rpc, NF_MESSAGE(STATUS), NF_MSG_STATE, error);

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

json_t *nf_status_fetch(const struct nf_endpoint *controller, const struct nf_key *key,
                        struct nf_ports ports, struct nf_address *address, struct nf_error *error)
{
    struct nf_rpc rpc;
    json_t *state = NULL;

    if (nf_rpc_open(&rpc, "controller", controller, key, ports, NF_COMMAND_TIMEOUT, error)) {
        *address = *nf_reconnect_address(&rpc.server);
        state = ask(&rpc, error);
        localize_aggregators(state, address);
    }
    nf_rpc_close(&rpc);
    return state;
}
