/* The tests of batches and ECN, over a path that is a function call. */
#include "test.h"
#include "proto/path_test.h"

#define BLOCK 1408
#define ROUNDS_MAX 100

struct direction {
    struct nf_sink sink;
    struct path *path;
    bool drops_batches;
    bool drops_ect;
    bool clears_ect;
    unsigned marks; /* So many more ECT packets are marked. */
};

struct path {
    struct direction ways[2]; /* Hellos take the first, and echoes the second. */
    struct nf_path_test test;
    unsigned down_for; /* So many rounds are lost whole. */
    unsigned rounds;
};

static void carry(struct nf_sink *sink, const struct nf_send *send)
{
    struct direction *way = NF_CONTAINER(sink, struct direction, sink);
    struct path *path = way->path;
    struct nf_packet packet = {*send->header, send->payload, send->length,
                               nf_traffic_class(10, send->ect && !way->clears_ect)};

    if (path->rounds < path->down_for || (way->drops_batches && send->batch > 1) ||
        (way->drops_ect && send->ect))
        return;
    if (send->ect && way->marks > 0) {
        way->marks--;
        packet.traffic_class |= NF_ECN_CE;
    }
    if (packet.header.kind == NF_HELLO)
        nf_echo(&path->ways[1].sink, &packet, send->route);
    else
        assert_true(nf_path_test_take_echo(&path->test, &packet));
}

static uint32_t find_faults(struct path *path)
{
    static const char zeros[BLOCK];
    struct nf_send hello = {&(struct nf_route){0}, &(struct nf_header){.kind = NF_HELLO}, zeros,
                            BLOCK};

    for (unsigned i = 0; i < 2; i++) {
        path->ways[i].sink.send = carry;
        path->ways[i].path = path;
    }
    for (; !nf_path_test_has_settled(&path->test); path->rounds++) {
        assert_true(path->rounds < ROUNDS_MAX);
        nf_path_test_send(&path->test, &path->ways[0].sink, hello);
    }
    return nf_path_test_faults(&path->test);
}

static void expect_either_way(struct direction way, uint32_t faults, unsigned rounds)
{
    for (unsigned i = 0; i < 2; i++) {
        struct path path = {0};

        path.ways[i] = way;
        assert_int_equal(find_faults(&path), faults);
        assert_int_equal(path.rounds, rounds);
    }
}

TEST(a_sound_path_takes_one_round)
{
    expect_either_way((struct direction){0}, 0, 1);
}

TEST(finds_each_fault_in_either_direction)
{
    expect_either_way((struct direction){.drops_batches = true}, NF_PATH_DROPS_BATCHES, 6);
    expect_either_way((struct direction){.drops_ect = true}, NF_PATH_BREAKS_ECN, 6);
    expect_either_way((struct direction){.marks = ROUNDS_MAX}, NF_PATH_BREAKS_ECN, 6);
    expect_either_way((struct direction){.clears_ect = true}, NF_PATH_BREAKS_ECN, 1);
    expect_either_way((struct direction){.drops_batches = true, .clears_ect = true}, NF_PATH_FAULTS,
                      6);
}

TEST(congestion_and_outages_are_no_faults)
{
    expect_either_way((struct direction){.marks = 5}, 0, 6);
    assert_int_equal(find_faults(&(struct path){.down_for = 50}), 0);
}

TEST(what_is_untested_is_not_relied_on)
{
    struct nf_path_test test = {0};

    assert_false(nf_path_test_take_echo(&test, &(struct nf_packet){{.kind = NF_ECHO}}));
    assert_int_equal(nf_path_test_faults(&test), NF_PATH_FAULTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_path_takes_one_round),
        cmocka_unit_test(finds_each_fault_in_either_direction),
        cmocka_unit_test(congestion_and_outages_are_no_faults),
        cmocka_unit_test(what_is_untested_is_not_relied_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
