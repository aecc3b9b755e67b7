/* The public functions that query models. They drive a query client on the caller's thread. */
#include "base/clock.h"
#include "base/keywords.h"
#include "client/api.h"
#include "inference/query/client.h"
#include "transport/rx_queue.h"
#include "transport/tx_queue.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TIMEOUT_USUAL 5 /* In seconds. */
#define TIMEOUT_MAX 1e7

struct netfold_model {
    struct nf_receiver receiver;
    struct nf_query_client client;
    struct nf_query_cipher cipher;
    struct nf_endpoint endpoint;
    unsigned address; /* The index of the endpoint's address that is in use. */
    bool proven;      /* That address has replied at least once. */
    int refusal;      /* The errno of the last ICMP error during this query. */
    pid_t owner;      /* The process that opened the socket. A forked child needs its own. */
    struct nf_udp_options options;
    struct nf_udp_socket udp;
    struct nf_rx_queue *rx_queue;
    struct nf_tx_queue *tx_queue;
    uint64_t answers;
    uint64_t passed_on;
    uint64_t modelled;
    uint64_t onnxruntime;
    struct nf_values outputs;
};

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    netfold_model *model = NF_CONTAINER(receiver, netfold_model, receiver);
    struct nf_query_datagram datagram;

    (void)from;
    if (!nf_query_datagram_read(&datagram, &model->cipher, packet))
        return NF_MALFORMED;
    nf_query_client_receive(&model->client, &datagram, nf_now());
    return NF_ACCEPTED;
}

/* The socket is connected so that it receives ICMP errors for a closed port. */
static bool connect_socket(netfold_model *model, struct nf_error *error)
{
    struct nf_address remote = model->endpoint.addresses[model->address];
    union nf_sockaddr name;

    nf_close(&model->udp.fd);
    model->owner = 0;
    if (!nf_udp_socket_open(&model->udp, NF_UDP, (struct nf_address){0}, (struct nf_ports){0},
                            model->options, error))
        return false;
    socklen_t length = nf_address_to_sockaddr(&remote, model->udp.family, &name);
    if (connect(model->udp.fd, &name.any, length) != 0)
        return nf_fail(error, NETFOLD_ERR_NETWORK, "%s", strerror(errno));
    model->client.peer.route.remote = remote;
    model->client.peer.cookie = 0;
    model->owner = getpid();
    return true;
}

static bool give_up(const netfold_model *model, struct nf_error *error)
{
    const struct nf_query_client *client = &model->client;
    double seconds = nf_seconds(client->timeout);

    if (model->refusal)
        return nf_fail(error, NETFOLD_ERR_NETWORK, "%s", strerror(model->refusal));
    if (client->wait_reason.status != NETFOLD_OK)
        return nf_fail(error, client->wait_reason.status, "no answer for %g s: %s", seconds,
                       client->wait_reason.message);
    return nf_fail(error, NETFOLD_ERR_NETWORK, "no answer for %g s: %s", seconds,
                   client->heard
                       ? "it has gone, or the path drops packets of 1280 bytes"
                       : "it cannot be reached, or has another key than NETFOLD_KEY_FILE");
}

/* A server that has answered before may be restarting, so its closed port is no reason to stop. */
static bool await_answer(netfold_model *model, struct nf_error *error)
{
    struct nf_query_client *client = &model->client;
    nf_uint128 id = 0;

    if (!nf_random_bytes(&id, sizeof id, error))
        return false;
    model->refusal = 0;
    nf_query_client_start(client, id, nf_now());
    while (!nf_query_message_is_complete(&client->answer)) {
        struct pollfd wait = {model->udp.fd, POLLIN};

        nf_tx_queue_flush(model->tx_queue);
        poll(&wait, 1, nf_poll_timeout(nf_query_client_deadline(client)));
        if (wait.revents & POLLERR)
            model->refusal = nf_socket_get(wait.fd, SOL_SOCKET, SO_ERROR);
        if (wait.revents & POLLIN) {
            model->refusal = 0;
            nf_rx_queue_read(model->rx_queue, &model->udp, 0, &model->receiver);
        }
        model->proven |= client->heard;
        if ((model->refusal && !model->proven) || !nf_query_client_tick(client, nf_now()))
            return give_up(model, error);
    }
    return true;
}

/* Tries the name's addresses until one has answered. */
static bool ask(netfold_model *model, struct nf_error *error)
{
    for (unsigned tries = 1;; tries++) {
        if ((model->owner == getpid() || connect_socket(model, error)) &&
            await_answer(model, error))
            return true;
        if (model->proven || tries >= model->endpoint.count)
            return false;
        model->address = (model->address + 1) % model->endpoint.count;
        model->owner = 0;
    }
}

/* Sends the query that has been packed, and unpacks its answer, which has at least one value. */
static bool exchange(netfold_model *model, struct nf_error *error)
{
    return (ask(model, error) &&
            nf_query_message_unpack(&model->client.answer, &model->outputs,
                                    NF_QUERY_MESSAGE_DATA_MAX, error) &&
            (model->outputs.count > 0 ||
             nf_fail(error, NETFOLD_ERR_INVALID, "the model has no output"))) ||
           nf_fail(error, error->status, "%s: %s", model->endpoint.name, error->message);
}

static bool run(netfold_model *model, const netfold_value *inputs, size_t count,
                struct nf_error *error)
{
    struct nf_query_client *client = &model->client;

    if (!nf_query_message_pack(&client->query, inputs, count, NF_QUERY_MESSAGE_DATA_MAX, error) ||
        !exchange(model, error))
        return false;
    model->answers++;
    model->passed_on += client->hops > 0;
    model->modelled += client->answer.head->engine == NF_ENGINE_PHOTONIC;
    model->onnxruntime += client->answer.head->engine == NF_ENGINE_ONNXRUNTIME;
    return true;
}

netfold_status netfold_model_run(netfold_model *model, const netfold_value *inputs,
                                 size_t input_count, const netfold_value **outputs,
                                 size_t *output_count)
{
    struct nf_error error;

    if (!model || (!inputs && input_count > 0) || !outputs || !output_count)
        return nf_api_refuse_null(model ? "an argument" : "the model");
    if (!run(model, inputs, input_count, &error))
        return nf_api_fail(&error);
    *outputs = model->outputs.at;
    *output_count = model->outputs.count;
    return NETFOLD_OK;
}

netfold_status netfold_model_query(netfold_model *model, const netfold_tensor *input,
                                   netfold_tensor *output)
{
    struct nf_error error;

    if (!model || !input || !output)
        return nf_api_refuse_null(model ? "a tensor" : "the model");
    if (!run(model, &(netfold_value){.tensor = *input}, 1, &error))
        return nf_api_fail(&error);
    *output = model->outputs.at->tensor;
    if (output->type == NETFOLD_BOOL)
        output->type = NETFOLD_UINT8;
    return NETFOLD_OK;
}

netfold_status netfold_model_input_names(netfold_model *model, netfold_tensor *names)
{
    struct nf_error error;

    if (!model || !names)
        return nf_api_refuse_null(model ? "the place for the names" : "the model");
    if (!nf_query_message_pack(&model->client.query, NULL, 0, 0, &error))
        return nf_api_fail(&error);
    model->client.query.head->asks_names = true;
    if (!exchange(model, &error))
        return nf_api_fail(&error);
    *names = model->outputs.at->tensor;
    return NETFOLD_OK;
}

static bool find_server(const char *via, struct nf_endpoint *endpoint, struct nf_error *error)
{
    const char *list = nf_variable("NETFOLD_AGG");
    char first[sizeof endpoint->name];

    if (via)
        return nf_endpoint_parse("the server", via, NF_DEFAULT_PORT, endpoint, error);
    if (!list)
        return nf_fail(error, NETFOLD_ERR_INVALID, "no server is given, and NETFOLD_AGG is empty");
    list += strspn(list, NF_LIST_SEPARATORS);
    snprintf(first, sizeof first, "%.*s", (int)strcspn(list, NF_LIST_SEPARATORS), list);
    return nf_endpoint_parse("NETFOLD_AGG", first, NF_DEFAULT_PORT, endpoint, error);
}

static bool set_up(netfold_model *model, const char *via, const char *name, double timeout,
                   struct nf_error *error)
{
    struct nf_key key;

    model->receiver.receive = receive;
    model->udp.fd = -1;
    model->rx_queue = nf_rx_queue_create();
    model->tx_queue = nf_tx_queue_create(&model->udp);
    if (!model->rx_queue || !model->tx_queue)
        return nf_fail_memory(error);
    if (!(timeout >= 0 && timeout <= TIMEOUT_MAX))
        return nf_fail(error, NETFOLD_ERR_INVALID, "a timeout is from 0 to %.0f s", TIMEOUT_MAX);
    model->client.peer = (struct nf_query_peer){nf_tx_queue_sink(model->tx_queue), &model->cipher};
    model->client.timeout = (nf_time)((timeout > 0 ? timeout : TIMEOUT_USUAL) * NF_SECOND);
    snprintf(model->client.name, sizeof model->client.name, "%s", name);
    return nf_model_name_check(name, error) && find_server(via, &model->endpoint, error) &&
           nf_settings_read_udp(&model->options, error) &&
           nf_key_load(&key, nf_variable("NETFOLD_KEY_FILE"), error) &&
           nf_query_cipher_open(&model->cipher, &key, error);
}

netfold_status netfold_model_open(const char *via, const char *name, double timeout,
                                  netfold_model **model)
{
    struct nf_error error;

    if (!model)
        return nf_api_refuse_null("the place for the model");
    *model = NULL;
    if (!name)
        return nf_api_refuse_null("the name");
    netfold_environment_check(0);
    netfold_model *made = calloc(1, sizeof *made);
    if (made ? set_up(made, via, name, timeout, &error) : nf_fail_memory(&error)) {
        *model = made;
        return NETFOLD_OK;
    }
    netfold_model_close(made);
    return nf_api_fail(&error);
}

static uint64_t count_dropped(const netfold_model *model)
{
    const uint64_t *verdicts = model->receiver.verdicts;

    return verdicts[NF_SHORT] + verdicts[NF_OTHER_VERSION] + verdicts[NF_MALFORMED];
}

netfold_status netfold_model_counter(const netfold_model *model, const char *name, uint64_t *value)
{
    static const char *const names[] = {"answers",     "passed_on",        "modelled",
                                        "onnxruntime", "resent_datagrams", "dropped_datagrams",
                                        NULL};
    struct nf_error error;
    unsigned index = 0;

    if (!model || !name || !value)
        return nf_api_refuse_null("an argument");
    if (!nf_find_key("a model's handle", name, names, &index, &error))
        return nf_api_fail(&error);
    *value =
        (const uint64_t[]){model->answers,     model->passed_on,     model->modelled,
                           model->onnxruntime, model->client.resent, count_dropped(model)}[index];
    return NETFOLD_OK;
}

void netfold_model_close(netfold_model *model)
{
    if (!model)
        return;
    nf_close(&model->udp.fd);
    nf_query_cipher_close(&model->cipher);
    nf_query_message_free(&model->client.query);
    nf_query_message_free(&model->client.answer);
    free(model->rx_queue);
    free(model->tx_queue);
    free(model);
}
