/* The public API, with threads as ranks. */
#include "../../entries.h"
#include "client/comm.h"
#include "client/control_private.h"
#include "threads.h"

#include <stdbool.h>
#include <sys/resource.h>

#define BARRIERS 1000

static void *await(void *request)
{
    return netfold_wait(request) == NETFOLD_OK ? NULL : request;
}

static netfold_status wait_on_many_threads(struct rank *rank, netfold_comm *comm)
{
    pthread_t waiters[WAITERS];
    netfold_status status = NETFOLD_OK;

    for (int i = 0; i < WAITERS; i++) {
        netfold_request *request = NULL;

        for (int j = 0; j < COUNT; j++)
            rank->vectors[i][j] = (rank->number + 1) * (i + j);
        netfold_iallreduce(comm, rank->vectors[i], rank->vectors[i], COUNT, NETFOLD_INT32,
                           NETFOLD_SUM, &request);
        pthread_create(&waiters[i], NULL, await, request);
    }
    for (int i = 0; i < WAITERS; i++) {
        void *failed = NULL;

        pthread_join(waiters[i], &failed);
        status = failed ? NETFOLD_ERR_PEER : status;
    }
    return status;
}

TEST(several_threads_wait_on_one_communicator)
{
    run_job(wait_on_many_threads, RANKS - 1);
    expect_all(NETFOLD_OK, "");
    for (int i = 0; i < RANKS * WAITERS; i++) {
        for (int j = 0; j < COUNT; j++)
            assert_int_equal(ranks[i / WAITERS].vectors[i % WAITERS][j], 6 * (i % WAITERS + j));
    }
}

struct counted_wait {
    pthread_t thread;
    netfold_request *request;
    long sleeps;
};

static void *count_sleeps(void *argument)
{
    struct counted_wait *wait = argument;
    struct rusage usage;

    bool ok = netfold_wait(wait->request) == NETFOLD_OK && getrusage(RUSAGE_THREAD, &usage) == 0;
    wait->sleeps = ok ? usage.ru_nvcsw : BARRIERS;
    return NULL;
}

/* Two threads of rank 0 wait for the last barriers. One of them may drive the engine. */
static netfold_status wait_beside_traffic(struct rank *rank, netfold_comm *comm)
{
    struct counted_wait waits[2];

    for (int i = 0; i < BARRIERS; i++)
        CHECK((rank->number == 0 ? netfold_ibarrier(comm, &waits[i % 2].request)
                                 : netfold_barrier(comm)) == NETFOLD_OK);
    if (rank->number != 0)
        return NETFOLD_OK;
    for (int i = 0; i < 2; i++)
        pthread_create(&waits[i].thread, NULL, count_sleeps, &waits[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(waits[i].thread, NULL);
    CHECK(waits[0].sleeps < BARRIERS / 10 || waits[1].sleeps < BARRIERS / 10);
    return NETFOLD_OK;
}

TEST(a_waiting_thread_sleeps_through_other_operations)
{
    run_job(wait_beside_traffic, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status all_make_a_bad_call(struct rank *rank, netfold_comm *comm)
{
    if (netfold_allreduce(comm, NULL, NULL, 1, NETFOLD_INT32, NETFOLD_SUM) != NETFOLD_ERR_INVALID)
        return NETFOLD_ERR_SYSTEM;
    return netfold_allreduce(comm, rank->vectors, rank->vectors, 1, NETFOLD_INT32, NETFOLD_SUM);
}

static netfold_status one_makes_a_bad_call(struct rank *rank, netfold_comm *comm)
{
    if (rank->number == 1)
        return all_make_a_bad_call(rank, comm);
    return netfold_allreduce(comm, rank->vectors, rank->vectors, 1, NETFOLD_INT32, NETFOLD_SUM);
}

static netfold_status one_splits_badly(struct rank *rank, netfold_comm *comm)
{
    netfold_comm *part = NULL;

    if (rank->number == 1 && netfold_comm_split(comm, 0, 0, NULL) != NETFOLD_ERR_INVALID)
        return NETFOLD_ERR_SYSTEM;
    return netfold_comm_split(comm, 0, 0, &part);
}

TEST(a_refused_call_never_pairs_off_with_another)
{
    run_job(all_make_a_bad_call, RANKS - 1);
    expect_all(NETFOLD_OK, "");
    run_job(one_makes_a_bad_call, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "earlier call refused");
    run_job(one_splits_badly, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "earlier call refused");
}

TEST(every_rank_hears_of_a_duplicate_or_another_version)
{
    run_job(NULL, 0);
    expect_all(NETFOLD_ERR_MISMATCH, "two processes claim rank 0");
    version_step = 1;
    run_job(NULL, RANKS - 1);
    version_step = 0;
    expect_all(NETFOLD_ERR_VERSION, "rank 2 speaks protocol version 3");
}

TEST(communicators_leave_no_descriptor_behind)
{
    int descriptors = count_entries("/proc/self/fd");

    for (int i = 0; i < 20; i++) {
        run_job(NULL, RANKS - 1);
        expect_all(NETFOLD_OK, "");
    }
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static int alone(void *context, const void *mine, void *all, size_t size)
{
    memcpy(all, mine, size);
    return context ? 7 : 0;
}

static void expect_refusal(netfold_status status, const char *words)
{
    assert_int_equal(status, NETFOLD_ERR_INVALID);
    assert_contains(netfold_last_error(), words);
}

TEST(bad_arguments_are_named)
{
    netfold_comm *comm = NULL;
    float vector[4] = {1, 2, 3, 4};
    uint64_t counter = 0;

    expect_refusal(netfold_comm_create_with(2, 2, alone, NULL, &comm), "no rank 2");
    expect_refusal(netfold_comm_create_with(0, 1, NULL, NULL, &comm), "exchange function is NULL");
    assert_int_equal(netfold_comm_create_with(0, 1, alone, vector, &comm), NETFOLD_ERR_PEER);
    assert_contains(netfold_last_error(), "returned 7");
    expect_refusal(netfold_allreduce(NULL, vector, vector, 1, NETFOLD_FLOAT32, NETFOLD_SUM),
                   "NULL");
    expect_refusal(netfold_wait(NULL), "request is NULL");

    assert_int_equal(netfold_comm_create_with(0, 1, alone, NULL, &comm), NETFOLD_OK);
    expect_refusal(netfold_allreduce(comm, vector, vector, 1, 99, NETFOLD_SUM), "no type 99");
    expect_refusal(netfold_allreduce(comm, vector, vector, 1, NETFOLD_INT8, 99), "no operator 99");
    expect_refusal(netfold_allreduce(comm, vector, vector, 1, NETFOLD_FLOAT32, NETFOLD_BOR),
                   "bor does not apply to float32");
    expect_refusal(netfold_allreduce(comm, vector, vector + 1, 2, NETFOLD_FLOAT32, NETFOLD_SUM),
                   "overlap");
    expect_refusal(netfold_allreduce(comm, vector, vector, UINT64_MAX, NETFOLD_INT8, NETFOLD_SUM),
                   "2^56");
    expect_refusal(netfold_comm_counter(comm, "cats", &counter), "no counter 'cats'");

    assert_int_equal(netfold_allreduce(comm, vector, vector + 2, 2, NETFOLD_FLOAT32, NETFOLD_AVG),
                     0);
    assert_true(vector[2] == 1 && vector[3] == 2);
    assert_int_equal(netfold_comm_counter(comm, "contributed_bytes", &counter), NETFOLD_OK);
    assert_int_equal(counter, 8);
    netfold_comm_destroy(comm);
}

/* If it did, this would hang. The first step takes any news that joining has left. */
TEST(a_quiet_session_does_not_wait_for_its_engine)
{
    netfold_comm *comm = NULL;

    assert_int_equal(netfold_comm_create_with(0, 1, alone, NULL, &comm), NETFOLD_OK);
    pthread_mutex_lock(&nf_runtime_lock);
    nf_runtime_step(&comm->control->member);
    nf_data_job_lock(comm->data);
    nf_runtime_step(&comm->control->member);
    nf_data_job_unlock(comm->data);
    pthread_mutex_unlock(&nf_runtime_lock);
    assert_int_equal(netfold_barrier(comm), NETFOLD_OK);
    netfold_comm_destroy(comm);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(several_threads_wait_on_one_communicator),
        cmocka_unit_test(a_waiting_thread_sleeps_through_other_operations),
        cmocka_unit_test(a_refused_call_never_pairs_off_with_another),
        cmocka_unit_test(every_rank_hears_of_a_duplicate_or_another_version),
        cmocka_unit_test(communicators_leave_no_descriptor_behind),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(a_quiet_session_does_not_wait_for_its_engine),
    };

    prepare_threads();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
