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

json_t *nf_status_fetch(const struct nf_endpoint *controller, const struct nf_key *key,
                        struct nf_ports ports, struct nf_address *address, struct nf_error *error)
{
    struct nf_rpc rpc;
    json_t *state = NULL;

    if (nf_rpc_open(&rpc, "controller", controller, key, ports, NF_COMMAND_TIMEOUT, error)) {
        *address = *nf_reconnect_address(&rpc.server);
        state = ask(&rpc, error);
    }
    nf_rpc_close(&rpc);
    return state;
}
