/* Whole ranks on a network whose MTU falls: detection, small datagrams, and a smaller block. */
#include "proto/bundle.h"
#include "proto/rank.h"
#include "proto/sparse.h"
#include "test.h"

#define RANKS 3
#define AGGREGATOR RANKS
#define HOSTS (RANKS + 2)
#define BLOCK 256
#define SMALL_BLOCK 64 /* The largest payload that passes the black hole. */
#define COUNT 1283     /* The last block is small. */
#define DELAY (100 * NF_MICROSECOND)
#define SILENCE (3 * NF_SECOND)
#define TIMEOUT (30 * NF_SECOND)
#define IN_FLIGHT_MAX 4096
#define NOBODY UINT32_MAX

struct datagram {
    uint32_t from;
    uint32_t to;
    uint32_t size;
    char bytes[NF_HEADER_SIZE + BLOCK];
};

static struct host {
    struct nf_sink sink;
    struct nf_rank *rank;
    struct nf_node *node; /* In an aggregator. */
    struct nf_reassembly *reassembly;
    struct nf_counters counters;
    struct nf_operation operation;
    int32_t vector[COUNT];
    uint32_t largest[HOSTS]; /* The largest payload that was sent to each host. */
} hosts[HOSTS];

static struct network {
    struct datagram in_flight[IN_FLIGHT_MAX];
    unsigned count;
    uint32_t hole_from; /* The directed edge that loses large packets. */
    uint32_t hole_to;
    bool hole_everywhere;
    uint32_t cut; /* The host that nothing reaches or leaves. */
    double loss;
    bool shuffles; /* It also duplicates and reorders. */
    uint64_t random;
} network;

static struct nf_plan first_plan;
static struct nf_plan second_plan;
static struct nf_plan *plan;
static nf_time now;

static struct nf_route route_between(uint32_t own, uint32_t other)
{
    return (struct nf_route){.transport = nf_plan_is_local(plan, own, other) ? NF_TRANSPORT_SHM
                                                                             : NF_TRANSPORT_UDP,
                             .handle = other};
}

static void transmit(struct nf_sink *sink, const struct nf_send *send)
{
    struct host *host = NF_CONTAINER(sink, struct host, sink);
    struct datagram datagram = {(uint32_t)(host - hosts), send->route->handle,
                                NF_HEADER_SIZE + send->length};
    bool in_hole = network.hole_everywhere ||
                   (datagram.from == network.hole_from && datagram.to == network.hole_to);

    host->largest[datagram.to] = (uint32_t)nf_max(host->largest[datagram.to], send->length);
    if ((in_hole && send->length > SMALL_BLOCK) || datagram.from == network.cut ||
        datagram.to == network.cut || nf_draw_fraction(&network.random) < network.loss)
        return;
    memcpy(datagram.bytes, send->header, NF_HEADER_SIZE);
    if (send->length > 0)
        memcpy(datagram.bytes + NF_HEADER_SIZE, send->payload, send->length);
    do {
        assert_true(network.count < IN_FLIGHT_MAX);
        uint64_t place =
            network.shuffles ? nf_draw_below(&network.random, network.count + 1) : network.count;

        network.in_flight[network.count++] = network.in_flight[place];
        network.in_flight[place] = datagram;
    } while (network.shuffles && nf_draw_fraction(&network.random) < 0.1);
}

static enum nf_verdict deliver_to_node(void *node, const struct nf_packet *packet,
                                       const struct nf_route *from)
{
    return nf_node_receive(node, packet, from);
}

static void deliver(void)
{
    static struct datagram arriving[IN_FLIGHT_MAX];
    unsigned count = network.count;

    memcpy(arriving, network.in_flight, count * sizeof *arriving);
    network.count = 0;
    for (const struct datagram *datagram = arriving; datagram < arriving + count; datagram++) {
        const struct host *host = &hosts[datagram->to];
        struct nf_route from = route_between(datagram->to, datagram->from);
        struct nf_packet packet;

        assert_int_equal(nf_packet_parse(&packet, datagram->bytes, datagram->size), NF_ACCEPTED);
        assert_true((host->rank ? nf_rank_receive(host->rank, &packet, &from, now)
                                : nf_unbundle(host->reassembly, &packet, &from, deliver_to_node,
                                              host->node)) <= NF_STALE);
    }
    for (const struct host *host = hosts + RANKS; host < hosts + HOSTS; host++) {
        if (host->node)
            nf_node_flush(host->node);
    }
}

/* The ranks that see a black hole, as bits. */
static unsigned witnesses(void)
{
    unsigned ranks = 0;

    for (uint32_t i = 0; i < RANKS; i++)
        ranks |= (unsigned)nf_rank_sees_black_hole(hosts[i].rank) << i;
    return ranks;
}

/* Runs for that long. Returns the ranks that saw a black hole at any time, as bits. */
static unsigned run(nf_time duration)
{
    unsigned seen = 0;

    for (nf_time end = now + duration; now < end;) {
        nf_time next = end;

        deliver();
        for (uint32_t i = 0; i < RANKS; i++)
            next = nf_min(next, nf_rank_step(hosts[i].rank, now));
        seen |= witnesses();
        now = network.count > 0 ? now + DELAY : nf_max(next, now + 1);
    }
    return seen;
}

static struct nf_uplink uplink_to(void *context, uint32_t lane, uint32_t parent)
{
    (void)lane;
    return (struct nf_uplink){route_between((uint32_t)((struct host *)context - hosts), parent),
                              2 * DELAY};
}

static struct nf_rank *create_rank(uint32_t number)
{
    struct nf_rank_config config = {plan, number, &hosts[number].sink, TIMEOUT};

    config.uplinks[0] = uplink_to(&hosts[number], 0, plan->lanes[0].parents[number]);
    return nf_rank_create(&config);
}

/* Makes a plan of one lane. `base` has its block, and any settings. */
static void make_plan(struct nf_plan base, const uint32_t parents[HOSTS])
{
    struct nf_error error;

    plan = plan ? &second_plan : &first_plan;
    *plan = base;
    plan->epoch = plan == &first_plan ? 1 : 3;
    plan->ranks = RANKS;
    plan->participants = HOSTS;
    plan->set_count = plan->sets[0].shares[0] = 1;
    struct nf_plan_lane *lane = nf_plan_add_lane(plan);
    memcpy(lane->parents, parents, HOSTS * sizeof *parents);
    lane->window = lane->credit = lane->pool = 64;
    assert_true(nf_plan_check(plan, &error));
}

static const uint32_t star[HOSTS] = {NF_ROOT, 0, 0, NF_ABSENT, NF_ABSENT};
static const uint32_t chain[HOSTS] = {NF_ROOT, 0, 1, NF_ABSENT, NF_ABSENT};
static const uint32_t offloaded[HOSTS] = {3, 3, 3, NF_ROOT, NF_ABSENT};
static const uint32_t two_levels[HOSTS] = {4, 3, 3, 4, NF_ROOT};

static int tear_down(void **state)
{
    (void)state;
    for (struct host *host = hosts; host < hosts + HOSTS; host++) {
        nf_rank_destroy(host->rank);
        nf_node_destroy(host->node);
        free(host->reassembly);
    }
    memset(hosts, 0, sizeof hosts);
    nf_plan_free(&first_plan);
    nf_plan_free(&second_plan);
    plan = NULL;
    return 0;
}

static void set_up_with(struct nf_plan base, const uint32_t parents[HOSTS])
{
    tear_down(NULL);
    base.block = BLOCK;
    make_plan(base, parents);
    network = (struct network){.hole_from = NOBODY, .cut = NOBODY, .random = 1};
    now = NF_SECOND;
    for (uint32_t i = 0; i < HOSTS; i++) {
        hosts[i].sink.send = transmit;
        if (i < RANKS) {
            hosts[i].rank = create_rank(i);
        } else if (parents[i] != NF_ABSENT) {
            struct nf_node_config config = nf_plan_node(plan, 0, i, 0);

            config.parent = (struct nf_route){.transport = NF_TRANSPORT_UDP, .handle = parents[i]};
            hosts[i].reassembly = nf_reassembly_create(BLOCK);
            hosts[i].node = nf_node_create(&config, &hosts[i].sink, &hosts[i].counters);
        }
    }
}

static void set_up(const uint32_t parents[HOSTS])
{
    set_up_with((struct nf_plan){0}, parents);
}

/* Operations are laid out on the first plan, as the library does it. */
static void start(uint32_t rank, struct nf_operation *operation)
{
    nf_operation_lay_out(operation, &first_plan, rank);
    nf_rank_start(hosts[rank].rank, operation);
}

static void start_sum(uint32_t rank)
{
    struct host *host = &hosts[rank];

    for (int32_t i = 0; i < COUNT; i++)
        host->vector[i] = i << rank;
    host->operation =
        (struct nf_operation){host->vector, host->vector, COUNT, NETFOLD_INT32, NETFOLD_SUM};
    start(rank, &host->operation);
}

static void start_sums(void)
{
    for (uint32_t rank = 0; rank < RANKS; rank++)
        start_sum(rank);
}

static void expect_sums(void)
{
    for (const struct host *host = hosts; host < hosts + RANKS; host++) {
        assert_int_equal(host->operation.state, NF_SUCCEEDED);
        for (int32_t i = 0; i < COUNT; i++)
            assert_int_equal(host->vector[i], 7 * i);
    }
}

/* What the leader does about a black hole. */
static void fall_back(void)
{
    uint64_t lanes = nf_rank_offloaded_lanes(hosts[0].rank);
    uint8_t holdings[64] = {0};

    for (uint32_t i = 0; i < RANKS; i++)
        nf_rank_fence(hosts[i].rank, lanes, holdings);
    for (uint32_t i = 0; i < RANKS; i++) {
        assert_true(nf_rank_replay(hosts[i].rank, lanes, holdings, uplink_to, &hosts[i]));
        nf_rank_limit_datagrams(hosts[i].rank, SMALL_BLOCK);
    }
}

static const struct hole {
    const uint32_t *parents;
    uint32_t from;
    uint32_t to;
    unsigned witnesses; /* The ranks below the edge. */
} holes[] = {
    {star, 1, 0, 2},      {star, 0, 1, 2},      {chain, 1, 0, 6},      {chain, 0, 1, 6},
    {offloaded, 2, 3, 4}, {offloaded, 3, 2, 4}, {two_levels, 3, 4, 6}, {two_levels, 4, 3, 6},
};

static void open_hole(const struct hole *hole)
{
    set_up(hole->parents);
    network.hole_from = hole->from;
    network.hole_to = hole->to;
    start_sums();
}

TEST(the_ranks_below_a_black_hole_see_it_and_small_datagrams_pass_it)
{
    for (const struct hole *hole = holes; hole < holes + NF_LENGTH(holes); hole++) {
        open_hole(hole);
        assert_int_equal(run(SILENCE - NF_MILLISECOND), 0);
        assert_int_equal(run(SILENCE / 6), hole->witnesses);
        network.hole_everywhere = true;
        fall_back();
        assert_int_equal(witnesses(), 0);
        assert_int_equal(run(SILENCE), 0);
        expect_sums();
    }
}

TEST(a_black_hole_that_nothing_mends_fails_by_the_timeout)
{
    for (const struct hole *hole = holes; hole < holes + NF_LENGTH(holes); hole++) {
        open_hole(hole);
        run(TIMEOUT + NF_SECOND);
        for (uint32_t i = 0; i < RANKS; i++)
            assert_int_equal(hosts[i].operation.state == NF_FAILED, hole->witnesses >> i & 1);
    }
}

TEST(only_a_lower_limit_restarts_the_timeout)
{
    open_hole(&holes[0]);
    run(TIMEOUT / 2);
    nf_rank_limit_datagrams(hosts[1].rank, 2 * SMALL_BLOCK);
    run(TIMEOUT - NF_SECOND);
    assert_int_equal(hosts[1].operation.state, NF_RUNNING);
    nf_rank_limit_datagrams(hosts[1].rank, 2 * SMALL_BLOCK);
    run(2 * NF_SECOND);
    assert_int_equal(hosts[1].operation.state, NF_FAILED);
}

TEST(random_loss_a_late_rank_and_an_outage_are_no_black_hole)
{
    const uint32_t *trees[] = {star, chain, offloaded, two_levels};

    for (uint64_t seed = 0; seed < 200; seed++) {
        set_up(trees[seed % NF_LENGTH(trees)]);
        network.random = seed;
        network.loss = 0.2;
        start_sum(0);
        start_sum(1);
        assert_int_equal(run(3 * SILENCE), 0);
        start_sum(2);
        assert_int_equal(run(seed % 7 * DELAY), 0);
        network.cut = (uint32_t)(seed % HOSTS);
        assert_int_equal(run(3 * SILENCE), 0);
        network.cut = NOBODY;
        assert_int_equal(run(2 * TIMEOUT), 0);
        expect_sums();
    }
}

TEST(small_datagrams_survive_loss_duplication_and_reordering)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        set_up(seed % 2 ? star : chain);
        network.random = seed;
        network.loss = 0.05;
        network.shuffles = network.hole_everywhere = true;
        start_sums();
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            run(10 * DELAY);
            nf_rank_limit_datagrams(hosts[rank].rank, SMALL_BLOCK);
        }
        run(TIMEOUT);
        expect_sums();
    }
}

TEST(packets_in_shared_memory_or_to_an_aggregator_stay_whole)
{
    static const uint32_t machines[RANKS] = {0, 0, 1};
    const uint32_t *trees[] = {offloaded, star};

    for (size_t tree = 0; tree < NF_LENGTH(trees); tree++) {
        set_up_with((struct nf_plan){.machines = machines}, trees[tree]);
        for (uint32_t rank = 0; rank < RANKS; rank++)
            nf_rank_limit_datagrams(hosts[rank].rank, SMALL_BLOCK);
        start_sums();
        run(NF_SECOND);
        expect_sums();
        bool is_star = trees[tree] == star;

        assert_int_equal(hosts[2].largest[is_star ? 0 : AGGREGATOR], is_star ? SMALL_BLOCK : BLOCK);
    }
    assert_int_equal(hosts[0].largest[2], SMALL_BLOCK);
    assert_true(hosts[0].largest[1] == BLOCK && hosts[1].largest[0] == BLOCK);
}

/* ---- A plan with a smaller block ---- */

static void hold_all(void)
{
    for (uint32_t i = 0; i < RANKS; i++) {
        nf_rank_hold(hosts[i].rank, 0);
        nf_rank_limit_datagrams(hosts[i].rank, NF_BLOCK_MIN);
    }
}

static void shrink_block(void)
{
    run(DELAY);
    make_plan(
        (struct nf_plan){.block = SMALL_BLOCK, .modes = plan->modes, .catalog = plan->catalog},
        chain);
    for (uint32_t i = 0; i < RANKS; i++) {
        struct nf_rank *successor = create_rank(i);

        nf_rank_succeed(successor, hosts[i].rank);
        nf_rank_hold(successor, UINT64_MAX);
        hosts[i].rank = successor;
    }
    network.hole_everywhere = true;
}

TEST(queued_coded_operations_and_tasks_take_the_smaller_block)
{
    static float values[RANKS][2][COUNT];
    struct nf_operation operations[RANKS][2];

    set_up_with((struct nf_plan){.modes.reproducible = NF_REPRODUCIBLE_INVARIANT}, star);
    hold_all();
    start_sums();
    for (uint32_t i = 0; i < 2 * RANKS; i++) {
        float *own = values[i / 2][i % 2];

        for (uint32_t k = 0; k < COUNT; k++)
            own[k] = (float)k;
        operations[i / 2][i % 2] =
            (struct nf_operation){own,
                                  own,
                                  COUNT,
                                  NETFOLD_FLOAT32,
                                  NETFOLD_SUM,
                                  i % 2 ? NF_TASK : NF_ALLREDUCE,
                                  .role = {NF_ALL_BYTES, true, .senders = RANKS}};
        start(i / 2, &operations[i / 2][i % 2]);
    }
    shrink_block();
    run(NF_SECOND);
    expect_sums();
    for (uint32_t i = 0; i < 2 * RANKS; i++) {
        assert_true(operations[i / 2][i % 2].state == NF_SUCCEEDED &&
                    operations[i / 2][i % 2].codec);
        for (uint32_t k = 0; k < COUNT; k++)
            assert_true(values[i / 2][i % 2][k] == (float)(RANKS * k));
    }
    assert_int_equal(hosts[1].largest[0], SMALL_BLOCK);
}

TEST(sparse_operations_take_the_smaller_block)
{
    static uint64_t indices[COUNT];
    static int32_t ones[COUNT];
    struct nf_sparse sparse[RANKS];
    netfold_sparse results[RANKS] = {0};

    for (uint64_t i = 0; i < COUNT; i++) {
        indices[i] = 100 * i;
        ones[i] = 1;
    }
    set_up(star);
    hold_all();
    for (uint32_t i = 0; i < RANKS; i++) {
        sparse[i] = (struct nf_sparse){{.indices = indices,
                                        .values = (char *)ones,
                                        .count = COUNT,
                                        .width = 1,
                                        .type = NETFOLD_INT32},
                                       UINT64_C(100) * COUNT,
                                       NETFOLD_SUM,
                                       &results[i]};
        if (i == RANKS - 1)
            shrink_block();
        assert_true(nf_sparse_begin(&hosts[i].operation, &sparse[i], &first_plan, i));
        nf_rank_start(hosts[i].rank, &hosts[i].operation);
    }
    run(NF_SECOND);
    for (uint32_t i = 0; i < RANKS; i++) {
        assert_true(hosts[i].operation.state == NF_SUCCEEDED && results[i].count == COUNT);
        for (uint64_t k = 0; k < COUNT; k++)
            assert_true(results[i].indices[k] == 100 * k &&
                        ((int32_t *)results[i].values)[k] == RANKS);
        nf_sparse_release(&sparse[i]);
        free(results[i].indices);
        free(results[i].values);
    }
}

TEST(an_element_that_no_longer_fits_is_an_error)
{
    static const struct nf_catalog catalog = {
        .count = 1, .operators = {{.type = NETFOLD_CUSTOM, .size = 2 * SMALL_BLOCK}}};
    struct nf_operation wide[2];

    set_up_with((struct nf_plan){.catalog = &catalog}, star);
    hold_all();
    for (uint32_t i = 0; i < 2; i++)
        wide[i] = (struct nf_operation){hosts[i].vector, hosts[i].vector, 1, NETFOLD_CUSTOM,
                                        NETFOLD_FIRST_PLUGIN_OP};
    start(0, &wide[0]);
    start_sum(0);
    shrink_block();
    start(1, &wide[1]);
    run(DELAY);
    assert_int_equal(hosts[0].operation.state, NF_FAILED);
    for (uint32_t i = 0; i < 2; i++) {
        assert_int_equal(wide[i].state, NF_FAILED);
        assert_contains(nf_rank_error(hosts[i].rank)->message, "128 bytes no longer fits");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ranks_below_a_black_hole_see_it_and_small_datagrams_pass_it),
        cmocka_unit_test(a_black_hole_that_nothing_mends_fails_by_the_timeout),
        cmocka_unit_test(only_a_lower_limit_restarts_the_timeout),
        cmocka_unit_test(random_loss_a_late_rank_and_an_outage_are_no_black_hole),
        cmocka_unit_test(small_datagrams_survive_loss_duplication_and_reordering),
        cmocka_unit_test(packets_in_shared_memory_or_to_an_aggregator_stay_whole),
        cmocka_unit_test(queued_coded_operations_and_tasks_take_the_smaller_block),
        cmocka_unit_test(sparse_operations_take_the_smaller_block),
        cmocka_unit_test(an_element_that_no_longer_fits_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, tear_down);
}
