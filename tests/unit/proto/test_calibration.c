/* Share calibration over a job's life, on a network whose times come from a formula. */
#include "plan/trees.h"
#include "proto/calibration_run.h"
#include "test.h"

#define RANKS 4
#define LINK 125e6 /* Bytes a second. */
#define ROUND_TRIP 100e-6
#define DISTURBANCE 1.5 /* Seconds from the job's start. */
#define LARGE (16 * NF_MIB)
#define PLAIN_GROUP 128 /* The bytes of 32 float32 values, */
#define INT4_GROUP 18   /* and the bytes that they take on the int4 wire. */

/* The rates of the two kinds of tree, as fractions of a host's link. */
struct rates {
    double aggregators[2]; /* The second is 0 if there is only one. */
    double ranks;
};

#define RANKS_ALONE (2.0 / 3)

struct job {
    struct rates disturbed;
    struct rates usual;
    struct nf_plan plan;
    struct nf_calibration_run run;
    struct nf_lane_times times[NF_LANES_MAX];
    double now;
    unsigned stages; /* Those that calibration added. */
};

static struct job job;

static void start_job(struct rates disturbed, struct rates usual)
{
    struct nf_error error;

    nf_plan_free(&job.plan);
    job = (struct job){
        disturbed,
        usual,
        {.ranks = RANKS, .participants = RANKS + 1 + (usual.aggregators[1] > 0), .block = 1440}};
    assert_true(nf_plan_make_trees(
        &job.plan, &(struct nf_tree_options){.measures = true, .flows = 1}, &error));
    nf_calibration_init(&job.run.calibration, &job.plan);
}

static int free_job(void **state)
{
    (void)state;
    nf_plan_free(&job.plan);
    return 0;
}

static nf_time in_nanoseconds(double seconds)
{
    return (nf_time)(seconds * 1e9);
}

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double bytes_on_link(const struct nf_operation *operation)
{
    return (double)operation->bytes * (operation->quantized ? (double)INT4_GROUP / PLAIN_GROUP : 1);
}

/* A lane is as slow as its own trees, or as the hosts' links, which all lanes share. */
static void carry(const struct nf_operation *operation, double latency)
{
    const struct rates *rates = job.now < DISTURBANCE ? &job.disturbed : &job.usual;
    double alone[3] = {0}; /* Seconds on each aggregator's trees, and on the ranks'. */
    uint32_t kinds[NF_LANES_MAX];
    double on_links = 0;
    double longest = 0;

    for (uint32_t lane = 0; lane < job.plan.lane_count; lane++) {
        uint32_t root = nf_plan_root(&job.plan, lane);
        double seconds = bytes_on_link(operation) * nf_operation_share(operation, lane) /
                         operation->total_share / LINK;

        kinds[lane] = root < RANKS ? 2 : root - RANKS;
        alone[kinds[lane]] +=
            seconds / (root < RANKS ? rates->ranks : rates->aggregators[root - RANKS]);
        on_links += root < RANKS ? seconds / RANKS_ALONE : seconds;
    }
    for (uint32_t lane = 0; lane < job.plan.lane_count; lane++) {
        double seconds = latency + larger(alone[kinds[lane]], on_links);

        if (nf_operation_share(operation, lane) == 0)
            continue;
        job.times[lane].finished = in_nanoseconds(job.now + seconds);
        job.times[lane].busy += in_nanoseconds(seconds);
        longest = larger(longest, seconds);
    }
    job.now += longest;
}

/* Returns a sum that puts about so many bytes on a link. */
static struct nf_operation prepare_sum(uint64_t bytes)
{
    static char vector[LARGE];
    struct nf_operation operation = {vector, vector, bytes, NETFOLD_UINT8, NETFOLD_SUM};

    if (job.plan.modes.wire == NF_WIRE_INT4) {
        operation.type = NETFOLD_FLOAT32;
        operation.count = bytes / INT4_GROUP * PLAIN_GROUP / sizeof(float);
    }
    nf_operation_lay_out(&operation, &job.plan, 0);
    nf_operation_prepare(&operation, &job.plan, 1);
    return operation;
}

/* Sums that overlap hide their round trips, unless calibration runs them in stages. */
static void sum(uint64_t bytes, bool overlaps)
{
    struct nf_operation operation = prepare_sum(bytes);

    operation.next = overlaps ? &operation : NULL;
    nf_calibration_run_consider(&job.run, &operation, 0);
    if (!operation.calibrating)
        carry(&operation, overlaps ? 0 : ROUND_TRIP);
    for (; operation.calibrating; job.stages++) {
        carry(&operation, ROUND_TRIP);
        nf_calibration_run_advance(&job.run, job.times, 0, in_nanoseconds(job.now));
        for (uint32_t lane = 0; lane < job.plan.lane_count; lane++)
            job.times[lane].busy = 0;
    }
}

/* Runs sums until that second of the job. Returns their rate, in thousandths of a link. */
static unsigned run_until(double end, uint64_t bytes, bool overlaps)
{
    double start = job.now;
    uint64_t total = 0;

    for (; job.now < end; total += bytes)
        sum(bytes, overlaps);
    return (unsigned)(1000 * (double)total / (job.now - start) / LINK);
}

/* The small ones are as NCCL's calls are. */
static const struct {
    uint64_t bytes;
    bool overlaps;
} workloads[] = {{LARGE, false}, {512 * NF_KIB, false}, {512 * NF_KIB, true}, {32 * NF_KIB, true}};

TEST(a_slow_start_is_corrected_within_seconds)
{
    static const struct rates cases[][2] = {
        {{{0.05}, RANKS_ALONE}, {{1}, RANKS_ALONE}},
        {{{0.5}, RANKS_ALONE}, {{1}, RANKS_ALONE}},
        {{{0.5, 0.01}, RANKS_ALONE}, {{0.5, 0.5}, RANKS_ALONE}},
        {{{0.25}, 0.05}, {{0.25}, RANKS_ALONE}},
        {{{0.25}, 0.3}, {{0.25}, RANKS_ALONE}},
    };

    for (size_t i = 0; i < NF_LENGTH(cases) * NF_LENGTH(workloads); i++) {
        const struct rates *rates = cases[i / NF_LENGTH(workloads)];
        uint64_t bytes = workloads[i % NF_LENGTH(workloads)].bytes;
        bool overlaps = workloads[i % NF_LENGTH(workloads)].overlaps;

        start_job(rates[1], rates[1]);
        run_until(8, bytes, overlaps);
        unsigned undisturbed = run_until(20, bytes, overlaps);
        start_job(rates[0], rates[1]);
        run_until(8, bytes, overlaps);
        unsigned rate = run_until(20, bytes, overlaps);
        if (rate < undisturbed * 97 / 100)
            fail_msg("case %zu runs at %u in place of %u", i, rate, undisturbed);
    }
}

TEST(a_job_whose_aggregator_fills_the_links_is_never_checked)
{
    struct rates fast = {{1}, RANKS_ALONE};

    for (size_t i = 0; i < NF_LENGTH(workloads); i++) {
        start_job(fast, fast);
        run_until(1, workloads[i].bytes, workloads[i].overlaps);
        job.stages = 0;
        run_until(35, workloads[i].bytes, workloads[i].overlaps);
        assert_int_equal(job.stages, 0);
    }
}

TEST(checks_cost_a_steady_job_with_a_slow_aggregator_almost_nothing)
{
    static const struct rates cases[] = {
        {{0.02}, RANKS_ALONE}, {{0.25}, RANKS_ALONE}, {{0.5, 0.01}, RANKS_ALONE}};

    for (size_t i = 0; i < NF_LENGTH(cases) * NF_LENGTH(workloads); i++) {
        uint64_t bytes = workloads[i % NF_LENGTH(workloads)].bytes;
        bool overlaps = workloads[i % NF_LENGTH(workloads)].overlaps;

        start_job(cases[i / NF_LENGTH(workloads)], cases[i / NF_LENGTH(workloads)]);
        while (job.now < 1 || job.run.calibration.phase != NF_SETTLED)
            sum(bytes, overlaps);
        job.stages = 0;
        unsigned unchecked = run_until(job.now + 0.5, bytes, overlaps);
        assert_int_equal(job.stages, 0);
        unsigned rate = run_until(50, bytes, overlaps);
        assert_true(job.stages > 0);
        if (rate < unchecked * 995 / 1000)
            fail_msg("case %zu runs at %u in place of %u", i, rate, unchecked);
    }
}

TEST(a_quantized_sum_is_small_if_its_packets_are)
{
    struct rates fast = {{1}, RANKS_ALONE};

    start_job(fast, fast);
    job.plan.modes.wire = NF_WIRE_INT4;
    uint64_t small = job.plan.sets[0].bytes_max;

    assert_true(prepare_sum(small).bytes > 7 * small);
    assert_ptr_equal(prepare_sum(small).set, &job.plan.sets[0]);
    assert_ptr_equal(prepare_sum(small + INT4_GROUP).set, job.run.calibration.set);
}

/* Slices that were sized by the vector would be too brief to time, and checks would come early. */
TEST(quantized_sums_are_calibrated_as_plain_sums_of_the_same_load)
{
    static const uint64_t loads[] = {2 * NF_MIB, 512 * NF_KIB, 32 * NF_KIB};
    struct rates slow = {{0.25}, RANKS_ALONE};

    for (size_t i = 0; i < 2 * NF_LENGTH(loads); i++) {
        start_job(slow, slow);
        unsigned plain_rate = run_until(20, loads[i / 2], i % 2);
        unsigned plain_stages = job.stages;
        uint64_t measured = job.run.calibration.rates[NF_MIX];

        start_job(slow, slow);
        job.plan.modes.wire = NF_WIRE_INT4;
        assert_in_range(run_until(20, loads[i / 2], i % 2), plain_rate - 5, plain_rate + 5);
        assert_in_range(job.stages, plain_stages * 9 / 10, plain_stages * 11 / 10);
        assert_in_range(100 * job.run.calibration.rates[NF_MIX] / nf_max(measured, 1), 97, 103);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_start_is_corrected_within_seconds),
        cmocka_unit_test(a_job_whose_aggregator_fills_the_links_is_never_checked),
        cmocka_unit_test(checks_cost_a_steady_job_with_a_slow_aggregator_almost_nothing),
        cmocka_unit_test(a_quantized_sum_is_small_if_its_packets_are),
        cmocka_unit_test(quantized_sums_are_calibrated_as_plain_sums_of_the_same_load),
    };

    return cmocka_run_group_tests(tests, NULL, free_job);
}
