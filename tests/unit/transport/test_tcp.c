/* The TCP transport, over loopback. The tests accept connections as a control port would. */
#include "base/clock.h"
#include "test.h"
#include "transport/tcp_stream.h"
#include "transport/transports.h"

#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#define TOKEN 0x1122334455667788
#define HANG_MS 30000
#define BULK 3000 /* So many full packets are more than two sockets hold. */

struct end {
    struct nf_receiver receiver;
    struct nf_transports set;
    uint32_t count; /* Also the sequence that must come next. */
    struct nf_route from;
    enum nf_verdict verdict;
};

static struct end child;
static struct end parent;
static int listener = -1;
static struct nf_route upwards;
static char payload[NF_BLOCK_MAX];

static uint32_t length_of(uint32_t sequence)
{
    return sequence % 16 == 3 ? sequence % 61 : NF_BLOCK_MAX - sequence % 7;
}

static enum nf_verdict collect(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct end *end = NF_CONTAINER(receiver, struct end, receiver);

    assert_int_equal(packet->header.sequence, end->count);
    assert_int_equal(packet->length, length_of(end->count));
    assert_memory_equal(packet->payload, payload, packet->length);
    end->count++;
    end->from = *from;
    return end->verdict;
}

static int set_up(void **state)
{
    struct nf_neighbour neighbour = {.rank = 5, .over_tcp = true};
    struct nf_error error;

    (void)state;
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (char)nf_mix(i);
    child = parent = (struct end){{collect}};
    assert_true(nf_transports_open(&child.set, &error));
    assert_true(nf_transports_open(&parent.set, &error));
    assert_true(nf_address_parse("127.0.0.1", &neighbour.address));
    listener = nf_socket_open(NF_TCP_LISTEN, &neighbour.address, (struct nf_ports){0}, &error);
    upwards = nf_transports_route(&child.set, &neighbour);
    return listener < 0;
}

static int tear_down(void **state)
{
    (void)state;
    nf_transports_close(&child.set);
    nf_transports_close(&parent.set);
    nf_close(&listener);
    return 0;
}

static void queue(struct end *end, const struct nf_route *route, uint32_t first, uint32_t count)
{
    for (uint32_t i = first; i < first + count; i++) {
        struct nf_header header = {TOKEN, .sequence = i, .lane = 3, .flow = 2,
                                   .version = NF_PROTOCOL_VERSION};

        end->set.sink.send(&end->set.sink,
                           &(struct nf_send){route, &header, payload, length_of(i), 1});
    }
    assert_true(nf_transports_flush(&end->set));
}

static bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1;
}

static void turn(struct end *end)
{
    nf_transports_poll(&end->set, nf_poller_wait(&end->set.poller, 0), &end->receiver);
    nf_transports_flush(&end->set);
}

static void await_turn(struct end *end)
{
    assert_true(is_readable(end->set.poller.fd, HANG_MS));
    turn(end);
}

static void run_until(const struct end *end, uint32_t count)
{
    while (end->count < count) {
        struct pollfd both[] = {{child.set.poller.fd, POLLIN}, {parent.set.poller.fd, POLLIN}};

        assert_true(poll(both, 2, HANG_MS) > 0);
        turn(&child);
        turn(&parent);
    }
}

static int accept_one(void)
{
    assert_true(is_readable(listener, HANG_MS));
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static void accept_child(void)
{
    struct nf_preface expected = {NF_PREFACE_MAGIC, 5, 0, 2, TOKEN};
    struct nf_preface preface;
    int fd = accept_one();

    while (!is_readable(fd, 1))
        turn(&child);
    assert_int_equal(recv(fd, &preface, sizeof preface, MSG_WAITALL), sizeof preface);
    assert_memory_equal(&preface, &expected, sizeof preface);
    nf_tcp_adopt(parent.set.tcp, fd, TOKEN);
}

static void connect_child(void)
{
    queue(&child, &upwards, 0, 1);
    accept_child();
    run_until(&parent, 1);
}

/* Returns the test's own end of a connection that the parent has adopted. */
static int connect_raw(void)
{
    struct nf_error error;
    int fd = nf_socket_connect(&upwards.remote, upwards.local, (struct nf_ports){0}, &error);

    nf_tcp_adopt(parent.set.tcp, accept_one(), TOKEN);
    return fd;
}

static bool is_closed(int fd, int milliseconds)
{
    char byte = 0;

    return is_readable(fd, milliseconds) && recv(fd, &byte, 1, 0) <= 0;
}

/* The packet with the sequence 3. */
struct __attribute__((packed)) frame {
    uint16_t size;
    uint16_t complement;
    struct nf_header header;
    char payload[3];
};

static struct frame good_frame(void)
{
    uint16_t size = NF_HEADER_SIZE + 3;

    parent.count = 3;
    return (struct frame){size,
                          (uint16_t)~size,
                          {TOKEN, .sequence = 3, .version = NF_PROTOCOL_VERSION},
                          {payload[0], payload[1], payload[2]}};
}

static void send_raw(int fd, const void *bytes, size_t size)
{
    assert_int_equal(send(fd, bytes, size, MSG_NOSIGNAL), size);
    await_turn(&parent);
}

TEST(full_sockets_lose_nothing_in_either_direction)
{
    assert_true(nf_route_crosses_network(&upwards));
    connect_child();
    queue(&child, &upwards, 1, BULK);
    queue(&parent, &parent.from, 0, BULK);
    run_until(&parent, 1 + BULK);
    run_until(&child, BULK);
    assert_memory_equal(&child.from, &upwards, sizeof upwards);
    assert_false(nf_route_is_dialled(&parent.from));
    assert_false(is_readable(listener, 0));
}

TEST(a_child_that_does_not_read_is_not_read_and_holds_up_no_other)
{
    connect_child();
    queue(&parent, &parent.from, 0, BULK);
    queue(&child, &upwards, 1, 1);
    turn(&parent);
    assert_int_equal(parent.count, 1);

    struct frame frame = good_frame();
    int other = connect_raw();
    assert_int_equal(send(other, &frame, sizeof frame, 0), sizeof frame);
    while (parent.count < 4)
        await_turn(&parent);
    close(other);
    parent.count = 1;
    run_until(&parent, 2);
}

TEST(a_jobs_backlog_is_bounded)
{
    uint32_t most = nf_transports_capacity(&parent.set, &upwards, NF_BLOCK_MAX).packets;
    size_t bytes = 0;
    uint32_t kept = 0;

    connect_child();
    for (; bytes < NF_TCP_JOB_BACKLOG; kept++)
        bytes += NF_FRAME_PREFIX + NF_HEADER_SIZE + length_of(kept);
    assert_true(kept >= most);
    queue(&parent, &parent.from, 0, kept + 100);
    run_until(&child, kept);
    queue(&parent, &parent.from, kept, 1); /* It would come too late if the excess had been kept. */
    run_until(&child, kept + 1);
    turn(&child);
    assert_int_equal(child.count, kept + 1);
}

TEST(a_frame_may_come_byte_by_byte)
{
    struct frame frame = good_frame();
    int fd = connect_raw();

    for (size_t i = 0; i < sizeof frame; i++) {
        assert_int_equal(parent.count, 3);
        send_raw(fd, (char *)&frame + i, 1);
    }
    assert_int_equal(parent.count, 4);
    close(fd);
}

static void expect_closed_by(struct frame frame, enum nf_verdict verdict)
{
    uint64_t before = parent.receiver.verdicts[verdict];
    int fd = connect_raw();

    send_raw(fd, &frame, sizeof frame);
    assert_int_equal(parent.receiver.verdicts[verdict], before + 1);
    assert_true(is_closed(fd, HANG_MS));
    close(fd);
}

TEST(a_damaged_stream_is_closed)
{
    static const uint16_t sizes[] = {NF_HEADER_SIZE - 1, NF_OVERHEAD + NF_BLOCK_MAX + 1};
    struct frame frame = good_frame();

    frame.size ^= 0x100;
    expect_closed_by(frame, NF_DAMAGED);
    for (size_t i = 0; i < NF_LENGTH(sizes); i++)
        expect_closed_by((struct frame){sizes[i], (uint16_t)~sizes[i]}, NF_DAMAGED);
    frame = good_frame();
    frame.header.token++;
    expect_closed_by(frame, NF_UNKNOWN_JOB);
    parent.verdict = NF_DAMAGED;
    expect_closed_by(good_frame(), NF_DAMAGED);
}

TEST(strangers_are_few_and_do_not_stay)
{
    int strangers[NF_TCP_STRANGERS_MAX + 1];

    connect_child();
    for (size_t i = 0; i < NF_LENGTH(strangers); i++)
        strangers[i] = connect_raw();
    assert_true(is_closed(strangers[0], HANG_MS));
    while (!is_closed(strangers[NF_TCP_STRANGERS_MAX], 10))
        turn(&parent);
    for (size_t i = 0; i < NF_LENGTH(strangers); i++) {
        assert_true(is_closed(strangers[i], HANG_MS));
        close(strangers[i]);
    }
    queue(&child, &upwards, 1, 1);
    run_until(&parent, 2);
}

/* A rank's control thread adopts them, while its data engine may have no reason for a turn. */
TEST(strangers_that_give_way_are_freed_without_a_turn)
{
    for (int i = 0; i < NF_TCP_STRANGERS_MAX; i++)
        close(connect_raw());
    size_t before = mallinfo2().uordblks;

    for (int i = 0; i < 100; i++)
        close(connect_raw());
    assert_true(mallinfo2().uordblks < before + (size_t)10 * NF_FRAME_MAX);
}

TEST(the_child_dials_again_and_the_old_handle_leads_nowhere)
{
    connect_child();
    struct nf_route old = parent.from;

    nf_tcp_remove_job(parent.set.tcp, TOKEN);
    await_turn(&child);
    do
        queue(&child, &upwards, 1, 1);
    while (!is_readable(listener, 100));
    accept_child();
    run_until(&parent, 2);
    queue(&parent, &old, 7, 1);
    queue(&parent, &parent.from, 0, 1);
    run_until(&child, 1);
}

TEST(it_dials_from_the_routes_address)
{
    struct nf_address source;

    assert_true(nf_address_parse("127.0.0.9", &source));
    memcpy(upwards.local, source.ip, sizeof source.ip);
    connect_child();
    assert_memory_equal(parent.from.remote.ip, source.ip, sizeof source.ip);
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDS(full_sockets_lose_nothing_in_either_direction),
        WITH_ENDS(a_child_that_does_not_read_is_not_read_and_holds_up_no_other),
        WITH_ENDS(a_jobs_backlog_is_bounded),
        WITH_ENDS(a_frame_may_come_byte_by_byte),
        WITH_ENDS(a_damaged_stream_is_closed),
        WITH_ENDS(strangers_are_few_and_do_not_stay),
        WITH_ENDS(strangers_that_give_way_are_freed_without_a_turn),
        WITH_ENDS(the_child_dials_again_and_the_old_handle_leads_nowhere),
        WITH_ENDS(it_dials_from_the_routes_address),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
