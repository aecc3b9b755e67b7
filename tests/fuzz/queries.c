/* The datagrams of queries, with valid tags, to a node and to a client. */
#include "fuzz.h"

#include "inference/query/client.h"
#include "inference/runner/pieces.h"
#include "inference/server/dispatcher.h"

#define PIECE_START 72 /* Enough for a message's head and a small value. */

static struct nf_query_peer sealed_post(struct nf_sink *sink)
{
    static struct nf_query_cipher cipher;
    struct nf_error error;

    if (!cipher.aead && !nf_query_cipher_open(&cipher, &(struct nf_key){0}, &error))
        abort();
    return (struct nf_query_peer){sink, &cipher};
}

struct listener {
    struct nf_sink sink;
    struct nf_dispatcher dispatcher;
    struct nf_query_client client;
    nf_time now;
};

static void hear(struct nf_sink *sink, const struct nf_send *send)
{
    struct listener *listener = NF_CONTAINER(sink, struct listener, sink);
    struct nf_packet packet = {*send->header, .payload = send->payload, .length = send->length};
    struct nf_query_peer peer = sealed_post(&nowhere);
    struct nf_query_datagram datagram;

    if (!nf_query_datagram_read(&datagram, peer.cipher, &packet))
        return;
    if (nf_query_is_request(datagram.header.kind)) {
        nf_dispatcher_from_client(&listener->dispatcher, &datagram, peer, listener->now);
    } else {
        nf_dispatcher_from_upstream(&listener->dispatcher, &datagram, listener->now);
        nf_query_client_receive(&listener->client, &datagram, listener->now);
    }
}

/* The greatest length stands for a whole piece. Only its start comes from the input. */
static void next_request(struct listener *listener, struct input *input)
{
    static char piece[NF_PIECE_SIZE];
    struct nf_query_peer peer = sealed_post(&listener->sink);
    struct nf_query_datagram datagram = {.name = "m", .bytes = piece};
    uint8_t length = take_byte(input);

    datagram.length = length == UINT8_MAX ? NF_PIECE_SIZE : length;
    take(input, &datagram.header.id, sizeof(uint64_t));
    take(input, &datagram.header.size, sizeof datagram.header - sizeof datagram.header.id);
    take(input, &datagram.wanted, sizeof datagram.wanted);
    take(input, piece, nf_min(length, PIECE_START));
    datagram.name[1] = (char)datagram.header.flags;
    datagram.header.flags &= NF_QUERY_UNBATCHED;
    if (datagram.header.kind != NF_RETRY)
        datagram.header.kind = NF_QUERY + datagram.header.kind % (NF_WAIT - NF_QUERY + 1);
    if (datagram.header.version % 4 != 1)
        peer.cookie =
            nf_cookie_make(&listener->dispatcher.cookies, &peer.route.remote, listener->now);
    nf_query_datagram_send(&peer, &datagram);
}

static struct nf_model_registry *shelf_of_one_model(void)
{
    /* y = Relu(x), for any number of float32. */
    static const char model[] =
        "\10\7\72\65\12\14\12\1x\22\1y\42\4Relu\22\1g\132\20\12\1x\22\13\12\11\10\1\22\5\12\3\22\1n"
        "\142\20\12\1y\22\13\12\11\10\1\22\5\12\3\22\1n\102\4\12\0\20\15";
    static const struct nf_serving config = {{"m=relu.onnx"}, .backlog = NF_BACKLOG_DEFAULT};
    static struct nf_model_registry registry;
    struct nf_error error;

    if (registry.count == 0) {
        as_file("relu.onnx", (struct input){(const uint8_t *)model, sizeof model - 1});
        if (!nf_model_registry_open(&registry, &config, &error))
            abort();
    }
    return &registry;
}

static void feed_queries(struct input input)
{
    static struct listener only = {{hear}};
    struct listener *listener = &only;
    struct nf_dispatcher *dispatcher = &listener->dispatcher;
    struct nf_query_client *client = &listener->client;
    netfold_value value = {NULL, {(float[1]){0}, NETFOLD_FLOAT32}};
    struct nf_values outputs;
    struct nf_error error;

    dispatcher->registry = shelf_of_one_model();
    dispatcher->upstream = sealed_post(take_byte(&input) % 2 ? &nowhere : NULL);
    nf_request_table_init(&dispatcher->table);
    *client = (struct nf_query_client){sealed_post(&nowhere), "m", .timeout = NF_SECOND};
    nf_query_message_pack(&client->query, &value, 1, NF_QUERY_MESSAGE_DATA_MAX, &error);
    nf_query_client_start(client, 1, 0);
    while (input.size > 0) {
        listener->now += take_byte(&input) * NF_MILLISECOND;
        next_request(listener, &input);
        while (nf_dispatcher_can_work(dispatcher, listener->now))
            nf_dispatcher_work(dispatcher, &listener->now);
        nf_request_table_expire(&dispatcher->table, listener->now);
        nf_query_client_tick(client, listener->now);
    }
    if (nf_query_message_is_complete(&client->answer))
        nf_query_message_unpack(&client->answer, &outputs, NF_QUERY_MESSAGE_DATA_MAX, &error);
    nf_query_message_free(&client->query);
    nf_query_message_free(&client->answer);
    nf_request_table_clear(&dispatcher->table);
    /* Most entries have never been used, and clearing those would take most of the time. */
    memset(dispatcher, 0,
           (size_t)((char *)(dispatcher->table.all + dispatcher->table.used) - (char *)dispatcher));
    listener->now = 0;
}

static bool echo(void *context, const struct nf_values *inputs, struct nf_values *outputs,
                 struct nf_error *error)
{
    (void)context;
    (void)error;
    outputs->count = inputs->count;
    memcpy(outputs->at, inputs->at, inputs->count * sizeof *inputs->at);
    return true;
}

/* Values that can be read must come out the same when they are written, also after they have been
 * cut into rows and stacked. */
static void feed_values(struct input input)
{
    static const netfold_tensor names = {"a\0b", NETFOLD_STRING, 1, {2}};
    static struct nf_values values;
    static struct nf_values again;
    const netfold_value *ordered[NF_VALUES_MAX];
    struct nf_query_message first = {0};
    struct nf_query_message second = {0};
    struct nf_arena arena = {0};
    struct nf_pieces pieces = {echo, NULL, 1, &arena, &(struct nf_meter){0}};
    struct nf_error error;
    const uint64_t limit = 8 * NF_KIB;

    if (!passed(nf_values_read(&values, input.bytes, input.size, limit, &error), &error))
        return;
    passed(nf_values_order(&values, &names, ordered, &error), &error);
    if (nf_query_message_pack(&first, values.at, values.count, limit, &error) &&
        (!nf_query_message_unpack(&first, &values, limit, &error) ||
         (passed(nf_pieces_run(&pieces, &values, &again, &error), &error) &&
          (!nf_query_message_pack(&second, again.at, again.count, limit, &error) ||
           second.size != first.size || memcmp(first.head, second.head, first.size) != 0))))
        abort();
    nf_query_message_free(&first);
    nf_query_message_free(&second);
    nf_arena_free(&arena);
}

const struct target query_targets[] = {{"query", feed_queries}, {"values", feed_values}, {0}};
