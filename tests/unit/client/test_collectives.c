/* Every collective through the public API, with threads as ranks, in shared memory and over UDP. */
#include "base/floats.h"
#include "base/numbers.h"
#include "threads.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>

#define GUARD (-7)

/* cmocka cannot fail from another thread. */
#define require(condition)                   \
    do {                                     \
        if (!(condition))                    \
            return broken(comm, #condition); \
    } while (0)

static netfold_status broken(netfold_comm *comm, const char *condition)
{
    netfold_comm_abort(comm, condition);
    return netfold_barrier(comm);
}

static int32_t value(int rank, int index)
{
    return (rank + 1) * 1000003 + index;
}

static int32_t sum(int index)
{
    return 6 * 1000003 + RANKS * index;
}

/* Returns the rank's input. Its output is all guards. */
static int32_t *fill(struct rank *rank)
{
    for (int i = 0; i < COUNT; i++) {
        rank->vectors[0][i] = value(rank->number, i);
        rank->vectors[1][i] = GUARD;
    }
    return rank->vectors[0];
}

static netfold_status try_reduce(struct rank *rank, netfold_comm *comm, int count, bool in_place)
{
    int root = count % RANKS;
    int32_t *input = fill(rank);
    int32_t *output = in_place ? input : rank->vectors[1];

    require(
        !netfold_reduce(comm, input, output, (uint64_t)count, NETFOLD_INT32, NETFOLD_SUM, root));
    for (int i = 0; i <= count; i++) {
        int32_t before = in_place ? value(rank->number, i) : GUARD;

        require(output[i] == (rank->number == root && i < count ? sum(i) : before));
    }
    return NETFOLD_OK;
}

static netfold_status try_broadcast(struct rank *rank, netfold_comm *comm, int count, bool other)
{
    int root = (count + other) % RANKS;
    int32_t *buffer = fill(rank);

    require(!netfold_broadcast(comm, buffer, sizeof *buffer * (size_t)count, root));
    for (int i = 0; i <= count; i++)
        require(buffer[i] == value(i < count ? root : rank->number, i));
    return NETFOLD_OK;
}

static netfold_status try_reduce_scatter(struct rank *rank, netfold_comm *comm, int count,
                                         bool in_place)
{
    int first = rank->number * count;
    int32_t *input = fill(rank);
    int32_t *output = in_place ? input + first : rank->vectors[1];

    require(
        !netfold_reduce_scatter(comm, input, output, (uint64_t)count, NETFOLD_INT32, NETFOLD_SUM));
    for (int i = 0; i < count; i++)
        require(output[i] == sum(first + i));
    require(output[count] == (in_place ? value(rank->number, first + count) : GUARD));
    require(first == 0 || input[first - 1] == value(rank->number, first - 1));
    return NETFOLD_OK;
}

static netfold_status try_allgather(struct rank *rank, netfold_comm *comm, int count, bool in_place)
{
    int first = rank->number * count;
    int end = RANKS * count;
    int32_t *input = fill(rank);
    int32_t *output = in_place ? input : rank->vectors[1];

    require(!netfold_allgather(comm, input + first, output, sizeof *input * (size_t)count));
    for (int i = 0; i < end; i++)
        require(output[i] == value(i / count, i));
    require(output[end] == (in_place ? value(rank->number, end) : GUARD));
    return NETFOLD_OK;
}

static netfold_status try_all(struct rank *rank, netfold_comm *comm)
{
    static const int counts[] = {0, 1, 2, 744, 2232, 2233, COUNT / RANKS - 1};
    netfold_status status = netfold_barrier(comm);

    for (size_t i = 0; i < 2 * NF_LENGTH(counts) && !status; i++) {
        int count = counts[i / 2];

        if (try_reduce(rank, comm, count, i % 2) || try_broadcast(rank, comm, count, i % 2) ||
            try_reduce_scatter(rank, comm, count, i % 2) || try_allgather(rank, comm, count, i % 2))
            status = NETFOLD_ERR_ABORTED;
    }
    return status;
}

TEST(each_gives_the_right_ranks_the_right_elements)
{
    run_job(try_all, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status split_and_sum(struct rank *rank, netfold_comm *comm)
{
    netfold_comm *part = comm;
    int32_t number = rank->number;

    require(!netfold_comm_split(comm, number == 1 ? -1 : 5, -number, &part));
    require((part == NULL) == (number == 1));
    bool right =
        !part ||
        (netfold_comm_rank(part) == (number == 0) && netfold_comm_size(part) == 2 &&
         !netfold_allreduce(part, &number, &number, 1, NETFOLD_INT32, NETFOLD_SUM) && number == 2);
    netfold_comm_destroy(part);
    require(right);

    require(!netfold_comm_split(comm, rank->number / 2, 0, &part));
    right = netfold_comm_rank(part) == rank->number % 2 && !netfold_barrier(part);
    netfold_comm_destroy(part);
    require(right);
    require(netfold_comm_host(comm, 2) == (getenv("NETFOLD_SHM") ? 2 : 0));
    return netfold_barrier(comm);
}

TEST(sub_communicators_follow_color_and_key)
{
    run_job(split_and_sum, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status differ_in_collective(struct rank *rank, netfold_comm *comm)
{
    return rank->number == 2 ? netfold_barrier(comm) : netfold_broadcast(comm, NULL, 0, 0);
}

static netfold_status differ_in_root(struct rank *rank, netfold_comm *comm)
{
    return netfold_broadcast(comm, rank->vectors, sizeof rank->vectors, rank->number == 2);
}

static netfold_status differ_in_shape(struct rank *rank, netfold_comm *comm)
{
    uint64_t own = 1 + (rank->number == 2);

    /* A refused call uses the shape up, and so does one that runs. */
    require(!netfold_comm_set_shape(comm, own));
    require(netfold_broadcast(comm, NULL, 0, RANKS) == NETFOLD_ERR_INVALID);
    require(!netfold_barrier(comm));
    require(!netfold_comm_set_shape(comm, 7) && !netfold_barrier(comm));
    require(rank->number == 0 || !netfold_comm_set_shape(comm, 0));
    require(!netfold_barrier(comm));
    require(!netfold_comm_set_shape(comm, own));
    return netfold_broadcast(comm, rank->vectors, sizeof rank->vectors, 0);
}

TEST(ranks_that_disagree_all_hear_of_it)
{
    run_job(differ_in_collective, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "disagree on the collective");
    run_job(differ_in_root, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "the count or the root");
    run_job(differ_in_shape, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "rank 2 disagree on the shape or");
}

static netfold_status make_bad_calls(struct rank *rank, netfold_comm *comm)
{
    int32_t *vector = rank->vectors[0];

    require(netfold_broadcast(comm, vector, 4, RANKS) == NETFOLD_ERR_INVALID);
    require(netfold_reduce(comm, vector, vector, 1, NETFOLD_INT32, NETFOLD_SUM, -1) ==
            NETFOLD_ERR_INVALID);
    require(strstr(netfold_last_error(), "there is no root -1 among 3 ranks"));
    require(netfold_allgather(comm, vector + (rank->number + 1) % RANKS, vector, 4) ==
            NETFOLD_ERR_INVALID);
    require(netfold_allgather(comm, vector, vector, UINT64_C(1) << 55) == NETFOLD_ERR_INVALID);
    require(netfold_reduce_scatter(comm, vector, NULL, 1, NETFOLD_INT32, NETFOLD_SUM) ==
            NETFOLD_ERR_INVALID);
    return netfold_reduce(comm, vector, rank->number ? NULL : vector, 1, NETFOLD_INT32, NETFOLD_SUM,
                          0);
}

TEST(bad_roots_and_buffers_are_refused)
{
    run_job(make_bad_calls, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

/* Rank 2 never comes to the first barrier, so only the abort can end it. */
static netfold_status give_up(struct rank *rank, netfold_comm *comm)
{
    netfold_request *request = NULL;
    int done = 1;

    if (rank->number == 1)
        netfold_barrier(comm);
    if (rank->number == 0) {
        require(!netfold_ibarrier(comm, &request));
        require(!netfold_wait_for(request, 0.02, &done) && !done);
        require(!netfold_wait_for(request, NAN, &done) && !done);
        netfold_comm_abort(comm, "enough");
        require(netfold_test(request, &done) == NETFOLD_ERR_ABORTED && done);
    }
    pthread_barrier_wait(&barrier);
    return netfold_barrier(comm);
}

TEST(a_wait_can_time_out_and_an_abort_reaches_everyone)
{
    run_job(give_up, RANKS - 1);
    expect_all(NETFOLD_ERR_ABORTED, "rank 0 gave up: enough");
}

/* Even elements round, and odd ones are subnormal. Each rank folds a part of them. */
static netfold_status sum_in_another_float_mode(struct rank *rank, netfold_comm *comm)
{
    static const float inputs[2][RANKS] = {{1, 0x1p-30F, 0}, {FLT_TRUE_MIN, FLT_TRUE_MIN, 0}};
    static const float sums[2] = {1, 2 * FLT_TRUE_MIN};
    int32_t *vector = rank->vectors[0];

    for (int i = 0; i < COUNT; i++)
        memcpy(&vector[i], &inputs[i % 2][rank->number], sizeof(float));
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    uint64_t mode = nf_float_mode();
    require(netfold_allreduce(comm, vector, vector, COUNT, NETFOLD_FLOAT32, NETFOLD_SUM) ==
            NETFOLD_OK);
    require(nf_float_mode() == mode);
    for (int i = 0; i < COUNT; i++) {
        int32_t bits = 0;

        memcpy(&bits, &sums[i % 2], sizeof bits);
        require(vector[i] == bits);
    }
    return netfold_barrier(comm);
}

TEST(the_callers_floating_point_mode_changes_no_bit)
{
    run_job(sum_in_another_float_mode, RANKS - 1);
    expect_all(NETFOLD_OK, "");
    fesetround(FE_UPWARD); /* which the ranks' threads inherit */
    run_job(sum_in_another_float_mode, RANKS - 1);
    fesetround(FE_TONEAREST);
    expect_all(NETFOLD_OK, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gives_the_right_ranks_the_right_elements),
        cmocka_unit_test(sub_communicators_follow_color_and_key),
        cmocka_unit_test(ranks_that_disagree_all_hear_of_it),
        cmocka_unit_test(bad_roots_and_buffers_are_refused),
        cmocka_unit_test(a_wait_can_time_out_and_an_abort_reaches_everyone),
        cmocka_unit_test(the_callers_floating_point_mode_changes_no_bit),
    };

    prepare_threads();
    int failures = cmocka_run_group_tests_name("shared memory", tests, NULL, NULL);
    setenv("NETFOLD_SHM", "off", 1);
    return failures + cmocka_run_group_tests_name("UDP", tests, NULL, NULL);
}
