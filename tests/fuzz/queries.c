/* The datagrams of queries, sealed, to a node and to a client. */
#include "fuzz.h"

#include "inference/query/asker.h"
#include "inference/server/desk.h"

static struct nf_post sealed_post(struct nf_sink *sink)
{
    static struct nf_seal seal;
    struct nf_error error;

    if (!seal.mac && !nf_seal_open(&seal, &(struct nf_key){0}, &error))
        abort();
    return (struct nf_post){sink, &seal};
}

struct listener {
    struct nf_sink sink;
    struct nf_desk desk;
    struct nf_asker asker;
    nf_time now;
};

static void hear(struct nf_sink *sink, const struct nf_send *send)
{
    struct listener *listener = NF_CONTAINER(sink, struct listener, sink);
    struct nf_packet packet = {*send->header, .payload = send->payload, .length = send->length};
    struct nf_post post = sealed_post(&nowhere);
    struct nf_datagram datagram;

    if (!nf_datagram_read(&datagram, post.seal, &packet))
        return;
    if (datagram.label.kind == NF_QUERY || datagram.label.kind == NF_POLL) {
        nf_desk_from_client(&listener->desk, &datagram, &post, listener->now);
    } else {
        nf_desk_from_upstream(&listener->desk, &datagram, listener->now);
        nf_asker_receive(&listener->asker, &datagram, listener->now);
    }
}

/* The greatest length stands for a whole piece. Only its start comes from the input. */
static void speak(struct listener *listener, struct input *input)
{
    static char piece[NF_PIECE_SIZE];
    struct nf_post post = sealed_post(&listener->sink);
    struct nf_datagram datagram = {.name = "m", .bytes = piece};
    uint8_t length = take_byte(input);

    datagram.length = length == UINT8_MAX ? NF_PIECE_SIZE : length;
    take(input, &datagram.label.id, sizeof datagram.label - sizeof datagram.label.tag);
    take(input, &datagram.wanted, sizeof datagram.wanted);
    take(input, piece, nf_min(length, sizeof(struct nf_contents)));
    datagram.name[1] = (char)datagram.label.zero;
    datagram.label.zero = 0;
    datagram.label.kind = NF_QUERY + datagram.label.kind % (NF_WAIT - NF_QUERY + 1);
    nf_datagram_send(&post, &datagram);
}

static struct nf_shelf *shelf_of_one_model(void)
{
    /* y = Relu(x), for any number of float32. */
    static const char model[] =
        "\10\7\72\65\12\14\12\1x\22\1y\42\4Relu\22\1g\132\20\12\1x\22\13\12\11\10\1\22\5\12\3\22\1n"
        "\142\20\12\1y\22\13\12\11\10\1\22\5\12\3\22\1n\102\4\12\0\20\15";
    static const struct nf_serving config = {{"m=relu.onnx"}, .backlog = NF_BACKLOG_DEFAULT};
    static struct nf_shelf shelf;
    struct nf_error error;

    if (shelf.count == 0) {
        as_file("relu.onnx", (struct input){(const uint8_t *)model, sizeof model - 1});
        if (!nf_shelf_open(&shelf, &config, &error))
            abort();
    }
    return &shelf;
}

static void feed_queries(struct input input)
{
    static struct listener only = {{hear}};
    struct listener *listener = &only;
    struct nf_desk *desk = &listener->desk;
    struct nf_asker *asker = &listener->asker;
    netfold_tensor tensor = {(float[1]){0}, NETFOLD_FLOAT32};
    struct nf_error error;

    desk->shelf = shelf_of_one_model();
    desk->upstream = sealed_post(take_byte(&input) % 2 ? &nowhere : NULL);
    nf_cases_start(&desk->cases);
    *asker = (struct nf_asker){sealed_post(&nowhere), "m", .timeout = NF_SECOND};
    nf_parcel_pack(&asker->query, &tensor, &error);
    nf_asker_start(asker, 0);
    while (input.size > 0) {
        listener->now += take_byte(&input) * NF_MILLISECOND;
        speak(listener, &input);
        while (nf_desk_can_work(desk, listener->now))
            nf_desk_work(desk, &listener->now);
        nf_cases_expire(&desk->cases, listener->now);
        nf_asker_tick(asker, listener->now);
    }
    if (nf_parcel_is_whole(&asker->answer))
        nf_parcel_unpack(&asker->answer, &tensor, &error);
    nf_parcel_free(&asker->query);
    nf_parcel_free(&asker->answer);
    nf_cases_clear(&desk->cases);
    /* Most cases have never been touched, and clearing those would take most of the time. */
    memset(desk, 0, (size_t)((char *)(desk->cases.all + desk->cases.used) - (char *)desk));
    listener->now = 0;
}

const struct target query_targets[] = {{"query", feed_queries}, {0}};
