/* When a path changes from UDP to its fallback. */
#include "session/paths.h"
#include "test.h"

#define DELAY (200 * NF_MILLISECOND)
#define BLOCK 1408

static struct nf_path path;
static struct nf_paths paths;

static void next_round(nf_time late_by)
{
    assert_true(nf_paths_begin_round(&paths, paths.round_at + late_by));
}

static void await_first_hello_over_tcp(nf_time delay)
{
    path = (struct nf_path){.pmtud.ceiling = BLOCK, .fallback.route.transport = NF_TRANSPORT_TCP};
    paths =
        (struct nf_paths){&path, 1, .interval = NF_PMTUD_FIRST_INTERVAL, .fallback_delay = delay};
    do
        next_round(0);
    while (!nf_path_tries_fallback(&paths, &path));
    assert_true(paths.last_round_at >= delay);
}

static void echo_over_tcp(void)
{
    assert_true(nf_path_tries_fallback(&paths, &path));
    path.fallback.has_echoed = true;
}

static nf_time time_to_fall_back(nf_time delay)
{
    await_first_hello_over_tcp(delay);
    while (path.route.transport == NF_TRANSPORT_UDP && paths.rounds < 100) {
        echo_over_tcp();
        next_round(0);
    }
    return paths.last_round_at;
}

TEST(a_path_on_which_only_tcp_echoes_takes_it_soon)
{
    assert_true(time_to_fall_back(DELAY) < 3 * DELAY);
    assert_true(nf_path_test_has_settled(&path.test));
    assert_true(time_to_fall_back(DELAY / 5) < DELAY + DELAY / 5);
}

TEST(a_child_that_stalls_after_an_echo_keeps_udp)
{
    await_first_hello_over_tcp(DELAY);
    echo_over_tcp();
    next_round(10 * DELAY);
    assert_int_equal(path.route.transport, NF_TRANSPORT_UDP);
}

TEST(a_parent_that_stalls_after_its_backlog_keeps_udp)
{
    await_first_hello_over_tcp(DELAY);
    for (int round = 0; round < 20; round++) {
        if (round < 2)
            echo_over_tcp();
        next_round(0);
    }
    nf_pmtud_add_echo(&path.pmtud, BLOCK);
    path.fallback.has_echoed = true;
    next_round(0);
    assert_int_equal(path.route.transport, NF_TRANSPORT_UDP);
    assert_false(nf_path_tries_fallback(&paths, &path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_on_which_only_tcp_echoes_takes_it_soon),
        cmocka_unit_test(a_child_that_stalls_after_an_echo_keeps_udp),
        cmocka_unit_test(a_parent_that_stalls_after_its_backlog_keeps_udp),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
