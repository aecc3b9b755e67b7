/* Joining in two steps, options, and taking memory back, with threads as ranks. */
#include "threads.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char handles[RANKS][NETFOLD_HANDLE_SIZE];
static netfold_options options[RANKS];

static void *be_rank_in_two_steps(void *argument)
{
    struct rank *rank = argument;
    const void *all[RANKS] = {handles[0], handles[1], handles[2]};
    netfold_listener *listener = NULL;
    netfold_comm *comm = NULL;

    rank->status = netfold_listen(&options[rank->number], handles[rank->number], &listener);
    pthread_barrier_wait(&barrier);
    if (rank->status == NETFOLD_OK)
        rank->status = netfold_comm_connect(listener, rank->number, RANKS, all, &comm);
    netfold_listener_close(listener);
    if (rank->status == NETFOLD_OK)
        rank->status = rank->body(rank, comm);
    snprintf(rank->message, sizeof rank->message, "%s", rank->status ? netfold_last_error() : "");
    netfold_comm_destroy(comm);
    return NULL;
}

/* Rank 1 has `second`, and the others `common`. */
static void run_in_two_steps(netfold_status (*body)(struct rank *, netfold_comm *),
                             netfold_options common, netfold_options second)
{
    pthread_t threads[RANKS];

    for (int i = 0; i < RANKS; i++) {
        ranks[i].number = i;
        ranks[i].body = body;
        options[i] = i == 1 ? second : common;
        pthread_create(&threads[i], NULL, be_rank_in_two_steps, &ranks[i]);
    }
    for (int i = 0; i < RANKS; i++)
        pthread_join(threads[i], NULL);
}

static const netfold_options defaults = NETFOLD_OPTIONS_INIT;

static netfold_status sum(struct rank *rank, netfold_comm *comm)
{
    int32_t *vector = rank->vectors[0];

    for (int i = 0; i < COUNT; i++)
        vector[i] = (rank->number + 1) * i;
    netfold_status status =
        netfold_allreduce(comm, vector, vector, COUNT, NETFOLD_INT32, NETFOLD_SUM);
    for (int i = 0; status == NETFOLD_OK && i < COUNT; i++)
        CHECK(vector[i] == 6 * i);
    return status;
}

TEST(ranks_join_from_handles_that_name_no_rank)
{
    run_in_two_steps(sum, defaults, defaults);
    expect_all(NETFOLD_OK, "");
}

static netfold_status sum_in_a_part_without_shared_memory(struct rank *rank, netfold_comm *comm)
{
    netfold_comm *part = NULL;
    netfold_status status = netfold_comm_split(comm, 0, 0, &part);
    bool is_apart = netfold_comm_host(comm, 2) == 2 && netfold_comm_host(part, 2) == 2;

    status = status == NETFOLD_OK ? sum(rank, part) : status;
    netfold_comm_destroy(part);
    CHECK(is_apart);
    return status;
}

TEST(options_take_the_place_of_variables_also_in_sub_communicators)
{
    netfold_options given = defaults;

    given.shared_memory = NETFOLD_OFF;
    given.wire = "native";
    given.key_file = "";
    given.timeout = 60;
    setenv("NETFOLD_SHM", "on", 1);
    setenv("NETFOLD_WIRE", "no such format", 1);
    setenv("NETFOLD_KEY_FILE", "/no/such/file", 1);
    setenv("NETFOLD_TIMEOUT", "never", 1);
    run_in_two_steps(sum_in_a_part_without_shared_memory, given, given);
    unsetenv("NETFOLD_SHM");
    unsetenv("NETFOLD_WIRE");
    unsetenv("NETFOLD_KEY_FILE");
    unsetenv("NETFOLD_TIMEOUT");
    expect_all(NETFOLD_OK, "");
}

static void expect_refusal(netfold_options second, const char *words)
{
    run_in_two_steps(sum, defaults, second);
    for (int i = 0; i < RANKS; i++) {
        assert_contains(ranks[i].message, words);
        assert_int_equal(ranks[i].status, i == 1 ? NETFOLD_ERR_INVALID : NETFOLD_ERR_PEER);
    }
}

TEST(every_rank_hears_of_one_ranks_bad_options)
{
    size_t size = sizeof defaults;

    expect_refusal((netfold_options){0}, "start from NETFOLD_OPTIONS_INIT");
    expect_refusal((netfold_options){size, .wire = "int3"}, "NETFOLD_WIRE");
    expect_refusal((netfold_options){size, .timeout = -1}, "timeout of -1");
    expect_refusal((netfold_options){size, .require = 7}, "no netfold_switch");
    expect_refusal((netfold_options){size, .require = NETFOLD_ON}, "an aggregator is required");
}

TEST(a_later_releases_options_do_until_they_ask_for_more)
{
    struct {
        netfold_options known;
        uint64_t added;
    } later = {{sizeof later}};
    netfold_comm *comm = NULL;

    setenv("NETFOLD_RANK", "0", 1);
    setenv("NETFOLD_SIZE", "1", 1);
    assert_int_equal(netfold_comm_create_from(&later.known, 0, 0, NULL, NULL, &comm), NETFOLD_OK);
    netfold_comm_destroy(comm);
    later.added = 1;
    assert_int_equal(netfold_comm_create_from(&later.known, 0, 0, NULL, NULL, &comm),
                     NETFOLD_ERR_INVALID);
    assert_contains(netfold_last_error(), "needs a later release");
}

TEST(a_listener_serves_once_or_not_at_all)
{
    const void *all[] = {handles[0]};
    netfold_listener *listener = NULL;
    netfold_comm *comm = NULL;

    assert_int_equal(netfold_listen(NULL, handles[0], &listener), NETFOLD_OK);
    netfold_listener_close(listener);
    assert_int_equal(netfold_listen(NULL, handles[0], &listener), NETFOLD_OK);
    assert_int_equal(netfold_comm_connect(listener, 1, 1, all, &comm), NETFOLD_ERR_INVALID);
    assert_int_equal(netfold_comm_connect(listener, 0, 1, all, &comm), NETFOLD_OK);
    netfold_comm_destroy(comm);
    assert_int_equal(netfold_comm_connect(listener, 0, 1, all, &comm), NETFOLD_ERR_INVALID);
    assert_contains(netfold_last_error(), "used before");
    netfold_listener_close(listener);
}

/* Rank 0's sum cannot end before it takes the memory back, since the others have not begun. */
static netfold_status reclaim_under_an_operation(struct rank *rank, netfold_comm *comm)
{
    int32_t *vectors = calloc(2 * (size_t)COUNT, sizeof *vectors);
    size_t size = COUNT * sizeof *vectors;
    netfold_request *request = NULL;
    netfold_status beside = NETFOLD_OK;

    netfold_barrier(comm);
    pthread_barrier_wait(&barrier);
    if (rank->number == 0) {
        netfold_iallreduce(comm, vectors, vectors, COUNT, NETFOLD_INT32, NETFOLD_SUM, &request);
        beside = netfold_comm_reclaim(comm, vectors + COUNT, size) | netfold_comm_check(comm);
        netfold_comm_reclaim(comm, vectors + COUNT - 1, size);
    }
    free(vectors);
    pthread_barrier_wait(&barrier);
    netfold_status status = request ? netfold_wait(request) : NETFOLD_OK;
    for (int i = 0; status == NETFOLD_OK && i < 60000; i++) {
        usleep(1000);
        status = netfold_comm_check(comm);
    }
    return beside == NETFOLD_OK ? status : NETFOLD_ERR_SYSTEM;
}

TEST(memory_that_is_taken_back_fails_only_the_operations_that_need_it)
{
    run_in_two_steps(reclaim_under_an_operation, defaults, defaults);
    expect_all(NETFOLD_ERR_ABORTED, "rank 0 took back the memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_join_from_handles_that_name_no_rank),
        cmocka_unit_test(options_take_the_place_of_variables_also_in_sub_communicators),
        cmocka_unit_test(every_rank_hears_of_one_ranks_bad_options),
        cmocka_unit_test(a_later_releases_options_do_until_they_ask_for_more),
        cmocka_unit_test(a_listener_serves_once_or_not_at_all),
        cmocka_unit_test(memory_that_is_taken_back_fails_only_the_operations_that_need_it),
    };

    prepare_threads();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
