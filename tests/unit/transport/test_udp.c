/* The UDP transport and its batching, over loopback. */
#include "base/clock.h"
#include "test.h"
#include "transport/transports.h"

#include <netinet/ip.h>

#define PACKETS 150
#define GROUPED 50 /* So few stay in the queue until it is flushed. */

struct collector {
    struct nf_receiver receiver;
    uint32_t count;
    uint8_t flags;
    uint8_t traffic_class;
    struct nf_route from;
};

static char payloads[PACKETS][1000];

/* Runs of full blocks, with short ones and bare headers between them. */
static uint32_t length_of(uint32_t sequence)
{
    if (sequence % 70 == 69)
        return 100;
    return sequence / 5 % 16 == 15 ? 0 : sizeof payloads[0];
}

static enum nf_verdict collect(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct collector *collector = NF_CONTAINER(receiver, struct collector, receiver);
    uint32_t sequence = collector->count++;

    assert_int_equal(packet->header.sequence, sequence);
    assert_int_equal(packet->length, length_of(sequence));
    assert_memory_equal(packet->payload, payloads[sequence], packet->length);
    collector->flags |= packet->header.flags;
    collector->traffic_class = packet->traffic_class;
    collector->from = *from;
    return NF_ACCEPTED;
}

static struct nf_address address_of(const char *text)
{
    struct nf_endpoint endpoint;
    struct nf_error error;

    assert_true(nf_endpoint_parse("", text, 0, &endpoint, &error));
    return endpoint.addresses[0];
}

static void open_at(struct nf_transports *transport, const char *address, bool batching)
{
    struct nf_error error;

    assert_true(nf_transports_open(transport, &error));
    assert_true(nf_udp_add_socket(transport->udp, NF_UDP, address_of(address), (struct nf_ports){0},
                                  (struct nf_udp_options){NF_BUFFER_DEFAULT, batching}, &error));
}

static void queue(struct nf_transports *from, const struct nf_route *route, uint32_t first,
                  uint8_t count)
{
    struct nf_sink *sink = &from->sink;

    for (uint32_t i = first; i < first + count; i++) {
        struct nf_header header = {.sequence = i, .version = NF_PROTOCOL_VERSION};

        memset(payloads[i], (int)i, sizeof payloads[i]);
        sink->send(sink, &(struct nf_send){route, &header, payloads[i], length_of(i), count});
    }
}

static uint64_t await_packets(struct nf_transports *transport)
{
    uint64_t ready = nf_poller_wait(&transport->poller, nf_now() + 30 * NF_SECOND);

    assert_int_not_equal(ready, 0);
    return ready;
}

static struct collector receive_all(struct nf_transports *to)
{
    struct collector collector = {.receiver.receive = collect};

    while (collector.count < PACKETS)
        nf_transports_poll(to, await_packets(to), &collector.receiver);
    return collector;
}

static struct collector pass(struct nf_transports *from, const struct nf_route *route,
                             struct nf_transports *to)
{
    queue(from, route, 0, PACKETS);
    nf_transports_flush(from);
    assert_int_equal(nf_tx_queue_refused(from->udp->tx_queue), 0);
    return receive_all(to);
}

/* The server has every address, and is asked at one that it would not pick for an answer. */
static void check_round_trip(bool client_batches, bool server_batches, const char *any)
{
    struct nf_transports client;
    struct nf_transports server;
    struct nf_route route = {.remote = address_of("127.0.0.5")};

    open_at(&client, "127.0.0.1", client_batches);
    open_at(&server, any, server_batches);
    route.remote.port = server.udp->sockets[0].port;
    struct collector asked = pass(&client, &route, &server);
    struct collector answered = pass(&server, &asked.from, &client);
    assert_memory_equal(&answered.from.remote, &route.remote, sizeof route.remote);
    assert_int_equal(asked.flags | answered.flags, 0);

    assert_true(nf_socket_set(client.udp->sockets[0].fd, SOL_IP, IP_TOS, IPTOS_ECN_CE));
    assert_int_equal(pass(&client, &route, &server).flags, NF_CONGESTED);
    nf_transports_close(&client);
    nf_transports_close(&server);
}

TEST(keeps_packets_and_their_order_with_and_without_batching)
{
    for (unsigned i = 0; i < 8; i++)
        check_round_trip(i & 1, i & 2, i & 4 ? "::" : "0.0.0.0");
}

/* Two routes to one socket take turns, a batch each. The sequences say what should arrive when. */
TEST(sends_each_routes_batches_together_on_request)
{
    struct nf_transports client;
    struct nf_transports server;
    struct nf_route routes[] = {{.remote = address_of("127.0.0.5")},
                                {.remote = address_of("127.0.0.6")}};

    open_at(&client, "127.0.0.1", true);
    open_at(&server, "0.0.0.0", true);
    routes[0].remote.port = routes[1].remote.port = server.udp->sockets[0].port;
    nf_tx_queue_group_by_route(client.udp->tx_queue);
    for (uint32_t first = 0; first < GROUPED / 2; first += 5) {
        queue(&client, &routes[0], first, 5);
        queue(&client, &routes[1], GROUPED / 2 + first, 5);
    }
    nf_transports_flush(&client);
    queue(&client, &routes[1], GROUPED, PACKETS - GROUPED);
    nf_transports_flush(&client);
    receive_all(&server);
    nf_transports_close(&client);
    nf_transports_close(&server);
}

/* An IPv6 socket has IPv4 peers too. */
TEST(a_packet_has_the_sockets_dscp_and_its_own_ecn)
{
    for (unsigned i = 0; i < 4; i++) {
        struct nf_transports set;
        struct nf_error error;
        struct collector collector = {.receiver.receive = collect};
        struct nf_route route = {.remote = address_of("127.0.0.1")};
        struct nf_header header = {.version = NF_PROTOCOL_VERSION};
        bool ect = i & 1;

        assert_true(nf_transports_open(&set, &error));
        assert_true(nf_udp_add_socket(set.udp, NF_UDP, address_of(i & 2 ? "::" : "0.0.0.0"),
                                      (struct nf_ports){0},
                                      (struct nf_udp_options){NF_BUFFER_MIN, .dscp = 26}, &error));
        route.remote.port = set.udp->sockets[0].port;
        set.sink.send(&set.sink,
                      &(struct nf_send){&route, &header, payloads[0], length_of(0), .ect = ect});
        nf_transports_flush(&set);
        nf_transports_poll(&set, await_packets(&set), &collector.receiver);
        assert_int_equal(collector.traffic_class, ect ? 0x6a : 0x68);
        nf_transports_close(&set);
    }
}

/* Linux refuses batches with EINVAL on a socket that sends no checksums. */
TEST(a_refused_batch_goes_out_in_single_packets)
{
    struct nf_transports client;
    struct nf_transports server;
    struct nf_route route = {.remote = address_of("127.0.0.1")};

    open_at(&client, "127.0.0.1", true);
    open_at(&server, "127.0.0.1", true);
    route.remote.port = server.udp->sockets[0].port;
    assert_true(nf_socket_set(client.udp->sockets[0].fd, SOL_SOCKET, SO_NO_CHECK, 1));
    pass(&client, &route, &server);
    assert_false(client.udp->sockets[0].gso);
    nf_transports_close(&client);
    nf_transports_close(&server);
}

/* Port 0 gives EINVAL too. */
TEST(a_refusal_for_another_reason_leaves_batching_on)
{
    struct nf_transports set;

    open_at(&set, "127.0.0.1", true);
    queue(&set, &(struct nf_route){.remote = address_of("127.0.0.1")}, 0, 10);
    nf_transports_flush(&set);
    assert_int_equal(nf_tx_queue_refused(set.udp->tx_queue), 10);
    assert_true(set.udp->sockets[0].gso);
    nf_transports_close(&set);
}

TEST(capacity_follows_the_mtu_and_the_buffer)
{
    struct nf_address v4 = address_of("127.0.0.1");
    struct nf_address v6 = address_of("::1");
    struct nf_transports set;

    assert_int_equal(nf_block_for_mtu(1500, &v4), 1408);
    assert_int_equal(nf_block_for_mtu(1500, &v6), 1376);
    assert_int_equal(nf_block_for_mtu(0, &v4), NF_BLOCK_MIN);
    assert_int_equal(nf_block_for_mtu(65536, &v4), NF_BLOCK_MAX);

    open_at(&set, "127.0.0.1", true);
    v4.port = set.udp->sockets[0].port;
    struct nf_route route = nf_transports_route(&set, &(struct nf_neighbour){.address = v4});
    struct nf_capacity small = nf_transports_capacity(&set, &route, 1024);
    struct nf_capacity large = nf_transports_capacity(&set, &route, UINT32_MAX);
    assert_int_equal(small.block, 1024);
    assert_int_equal(large.block, NF_BLOCK_MAX);
    assert_in_range(large.packets, 1, small.packets - 1);
    assert_false(small.lossless);
    nf_transports_close(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_packets_and_their_order_with_and_without_batching),
        cmocka_unit_test(sends_each_routes_batches_together_on_request),
        cmocka_unit_test(a_packet_has_the_sockets_dscp_and_its_own_ecn),
        cmocka_unit_test(a_refused_batch_goes_out_in_single_packets),
        cmocka_unit_test(a_refusal_for_another_reason_leaves_batching_on),
        cmocka_unit_test(capacity_follows_the_mtu_and_the_buffer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
