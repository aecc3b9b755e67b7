/* The sparse calls of the public API, and the pairs of MINLOC and MAXLOC. */
#include "base/numbers.h"
#include "threads.h"
#include "tools/sim/sparse_call.h"

#include <math.h>

#define IN_FLIGHT 6

struct flight {
    struct nf_sparse_call call;
    struct nf_rows input;
    netfold_sparse result;
    netfold_request *request;
    int32_t dense; /* an ordinary call that follows it */
    netfold_request *dense_request;
};

static bool launch(struct flight *flight, netfold_comm *comm, uint64_t salt)
{
    struct nf_sparse_call *call = &flight->call;
    const struct nf_rows *input = &flight->input;

    *call = (struct nf_sparse_call){nf_mix(salt), RANKS, .most = salt % 3 ? 300 : 30000};
    nf_sparse_call_draw(call, (struct nf_modes){0});
    flight->dense = 1;
    return nf_sparse_call_input(call, (uint32_t)netfold_comm_rank(comm), &flight->input) &&
           !netfold_isparse_allreduce(comm, input->indices, input->values, input->count,
                                      call->length, call->width, call->type, call->op,
                                      &flight->result, &flight->request) &&
           !netfold_iallreduce(comm, &flight->dense, &flight->dense, 1, NETFOLD_INT32, NETFOLD_SUM,
                               &flight->dense_request);
}

static bool land(struct flight *flight)
{
    struct nf_rows expected;
    bool right = nf_sparse_call_result(&flight->call, &expected) &&
                 !netfold_wait(flight->dense_request) && !netfold_wait(flight->request) &&
                 flight->dense == RANKS && nf_sparse_call_matches(&expected, &flight->result);

    free(expected.copy);
    free(flight->input.copy);
    return right;
}

static netfold_status sum_many(struct rank *rank, netfold_comm *comm)
{
    struct flight flights[IN_FLIGHT] = {0};

    (void)rank;
    for (uint64_t round = 0; round < 10; round++) {
        for (uint64_t i = 0; i < IN_FLIGHT; i++)
            CHECK(launch(&flights[i], comm, round * IN_FLIGHT + i));
        for (uint64_t i = 0; i < IN_FLIGHT; i++)
            CHECK(land(&flights[i]));
    }
    for (uint64_t i = 0; i < IN_FLIGHT; i++)
        netfold_sparse_free(&flights[i].result);
    return NETFOLD_OK;
}

TEST(many_in_flight_with_results_that_are_used_again)
{
    run_job(sum_many, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status sum_one(netfold_comm *comm, uint64_t index, uint64_t length,
                              netfold_sparse *result)
{
    return netfold_sparse_allreduce(comm, &index, &(float){1}, 1, length, 1, NETFOLD_FLOAT32,
                                    NETFOLD_SUM, result);
}

static netfold_status pass_a_bad_index(struct rank *rank, netfold_comm *comm)
{
    netfold_sparse result = {0};

    CHECK(sum_one(comm, rank->number ? 10 : 9, 10, &result) == NETFOLD_ERR_INVALID);
    CHECK(strstr(netfold_last_error(), "call 1, rank 1 passed the index 10, which is out of range "
                                       "for a length of 10"));
    CHECK(sum_one(comm, 9, 10, &result) == NETFOLD_OK && result.count == 1);
    CHECK(result.indices[0] == 9 && *(float *)result.values == RANKS);
    netfold_status status = sum_one(comm, rank->number == 2 ? (uint64_t)-3 : 0, 10, &result);
    CHECK(result.count == 0);
    netfold_sparse_free(&result);
    return status;
}

TEST(a_bad_index_is_an_error_on_every_rank_and_the_job_goes_on)
{
    run_job(pass_a_bad_index, RANKS - 1);
    expect_all(NETFOLD_ERR_INVALID, "rank 2 passed the index -3");
}

static netfold_status pass_another_length(struct rank *rank, netfold_comm *comm)
{
    return sum_one(comm, 0, rank->number == 1 ? 1000001 : 1000000, &(netfold_sparse){0});
}

TEST(ranks_must_agree_on_the_length)
{
    run_job(pass_another_length, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "disagree on the length, width, type or operator");
}

static bool refused(netfold_status status, const char *words)
{
    return status == NETFOLD_ERR_INVALID && strstr(netfold_last_error(), words);
}

static netfold_status pass_bad_arguments(struct rank *rank, netfold_comm *comm)
{
    netfold_sparse sums = {0};
    netfold_op op = NETFOLD_SUM;
    uint64_t one = 1;

#define CALL(indices, count, width, type, op)                                                    \
    netfold_sparse_allreduce(comm, indices, &one, count, 5, width, NETFOLD_##type, NETFOLD_##op, \
                             &sums)
    (void)rank;
    CHECK(refused(CALL(&one, 1, 1, INT32, MAX), "only sum and avg"));
    CHECK(refused(CALL(&one, 1, 1, INT32_INT32, SUM), "sum does not apply to int32_int32"));
    CHECK(refused(CALL(&one, 1, 1, CUSTOM, SUM), "sum does not apply to custom"));
    CHECK(CALL(&one, 1, 0, INT32, SUM) == NETFOLD_OK && sums.count == 1);
    CHECK(refused(CALL(&one, 1, UINT64_MAX, INT32, SUM), "over 2^56 bytes"));
    CHECK(refused(CALL(&one, UINT64_MAX, 1, INT8, SUM), "over 2^56 bytes"));
    CHECK(refused(CALL(NULL, 1, 1, INT32, SUM), "the indices are NULL"));
    CHECK(refused(sum_one(comm, 0, 1, NULL), "the place for the result"));
    CHECK(CALL(NULL, 0, 1, INT32, SUM) == NETFOLD_OK && sums.count == 0);
    CHECK(CALL(&one, 1, 1, INT32, SUM) == NETFOLD_OK);
    CHECK(refused(CALL(sums.indices, 1, 1, INT32, SUM), "lies in the result's memory"));
    CHECK(refused(netfold_comm_operator(comm, "gcd", NETFOLD_INT32, 4, &op), "has none"));
    netfold_sparse_free(&sums);
    return NETFOLD_OK;
}

TEST(refuses_bad_arguments)
{
    run_job(pass_bad_arguments, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status locate(struct rank *rank, netfold_comm *comm)
{
    int me = rank->number;
    struct {
        double value;
        int32_t index;
    } least[4] = {{7, -me}, {me ? NAN : -INFINITY, 5 - me}, {me == 1 ? -0.0 : 0, me}, {me, me}},
      most[4];

    CHECK(!netfold_allreduce(comm, least, most, 4, NETFOLD_FLOAT64_INT32, NETFOLD_MAXLOC));
    CHECK(!netfold_allreduce(comm, least, least, 4, NETFOLD_FLOAT64_INT32, NETFOLD_MINLOC));
    CHECK(least[0].index == -2 && most[0].index == -2 && most[0].value == 7);
    CHECK(isnan(least[1].value) && least[1].index == 3 && isnan(most[1].value));
    CHECK(least[2].index == 0 && most[2].index == 0);
    CHECK(least[3].index == 0 && most[3].index == 2);
    return NETFOLD_OK;
}

TEST(the_lowest_index_wins_a_tie_and_a_nan_wins_over_numbers)
{
    run_job(locate, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_in_flight_with_results_that_are_used_again),
        cmocka_unit_test(a_bad_index_is_an_error_on_every_rank_and_the_job_goes_on),
        cmocka_unit_test(ranks_must_agree_on_the_length),
        cmocka_unit_test(refuses_bad_arguments),
        cmocka_unit_test(the_lowest_index_wins_a_tie_and_a_nan_wins_over_numbers),
    };

    prepare_threads();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
