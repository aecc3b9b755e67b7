/* Which memory a communicator's requests need, as netfold_comm_reclaim() asks. */
#include "client/requests.h"
#include "plan/trees.h"
#include "proto/calibration_run.h"
#include "test.h"
#include "util/arena.h"

#include <stdlib.h>

#define RANKS 4
#define SEGMENT (256 * NF_KIB)

static char input[RANKS * SEGMENT + 1];
static char output[RANKS * SEGMENT + 1];

static void expect_needed(const struct nf_requests *requests, const char *buffer, uint64_t size)
{
    assert_true(nf_requests_need(requests, buffer, 1));
    assert_true(nf_requests_need(requests, buffer + size - 1, 1));
    assert_false(nf_requests_need(requests, buffer + size, 1));
}

static void expect_buffers_needed_in_first_stage(enum nf_collective collective, uint64_t read,
                                                 uint64_t written)
{
    struct nf_plan plan = {.ranks = RANKS, .participants = RANKS + 1, .block = 1408};
    struct nf_tree_options options = {.measures = true, .flows = 1, .duplex = true};
    struct nf_calibration_run run = {0};
    struct nf_error error;
    struct nf_requests *requests = nf_need(nf_requests_create());
    netfold_request *request = nf_need(calloc(1, sizeof *request));
    struct nf_operation *operation = &request->operation;

    assert_true(nf_plan_make_trees(&plan, &options, &error));
    nf_calibration_run_init(&run, &plan);
    *operation =
        (struct nf_operation){input, output, SEGMENT, NETFOLD_UINT8, NETFOLD_BOR, collective};
    nf_operation_lay_out(operation, &plan, 1);
    nf_requests_add(requests, request);
    nf_operation_prepare(operation, &plan, 1);
    nf_calibration_run_consider(&run, operation, 1);
    assert_true(nf_operation_is_staged(operation) && operation->bytes == 0);
    expect_needed(requests, input, read);
    expect_needed(requests, output, written);
    operation->state = NF_SUCCEEDED;
    assert_false(nf_requests_need(requests, input, read));
    nf_requests_destroy(requests);
    nf_plan_free(&plan);
}

/* An allreduce is timed in slices, and the other two wait for a trial. The first stage is empty. */
TEST(an_operation_in_stages_needs_all_of_the_callers_buffers)
{
    expect_buffers_needed_in_first_stage(NF_ALLREDUCE, SEGMENT, SEGMENT);
    expect_buffers_needed_in_first_stage(NF_ALLGATHER, SEGMENT, RANKS * SEGMENT);
    expect_buffers_needed_in_first_stage(NF_REDUCE_SCATTER, RANKS * SEGMENT, SEGMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operation_in_stages_needs_all_of_the_callers_buffers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
