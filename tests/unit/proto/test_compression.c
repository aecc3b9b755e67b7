/* When a job compresses. A model of a job gives results at one rate with compression, and at
 * another without. */
#include "proto/compression.h"
#include "test.h"

#define WINDOW 128
#define BATCH 16
#define BLOCK_TIME (40 * NF_MICROSECOND) /* Without compression. */

static struct job {
    struct nf_compression compression;
    nf_time now;
    uint64_t random;
    /* The batches in flight. */
    uint32_t oldest;
    struct {
        nf_time sent_at;
        bool flagged;
    } batches[WINDOW / BATCH];
} job;

static void start(enum nf_compress mode, uint32_t rank, uint64_t seed)
{
    job = (struct job){nf_compression_start(mode, rank), NF_SECOND, seed};
}

/* Compression makes the job `gain` times as fast, and each batch's time varies by half. Returns the
 * job's rate over that of the better way. */
static double run(double gain, nf_time duration, bool counts)
{
    nf_time end = job.now + duration;
    uint64_t blocks = 0;

    for (; job.now < end; blocks += BATCH) {
        __auto_type batch = &job.batches[job.oldest++ % NF_LENGTH(job.batches)];
        double time = BATCH * BLOCK_TIME * (0.75 + nf_draw_fraction(&job.random) / 2);

        job.now += (nf_time)(batch->flagged ? time / gain : time);
        for (unsigned i = 0; i < BATCH; i++)
            nf_compression_on_result(&job.compression,
                                     &(struct nf_result_timing){batch->flagged, counts, WINDOW,
                                                                batch->sent_at, job.now});
        batch->sent_at = job.now;
        batch->flagged = job.compression.enabled;
    }
    return (double)(blocks * BLOCK_TIME) / (double)duration / (gain > 1 ? gain : 1);
}

TEST(auto_comes_close_to_the_faster_way)
{
    static const double gains[] = {0.3, 0.7, 0.95, 1, 1.15, 1.5, 3};

    for (uint64_t seed = 0; seed < 10; seed++) {
        for (size_t i = 0; i < NF_LENGTH(gains); i++) {
            start(NF_COMPRESS_AUTO, 0, seed);
            run(gains[i], NF_SECOND / 4, true);
            assert_true(run(gains[i], 10 * NF_SECOND, true) > 0.98);
        }
    }
}

TEST(auto_follows_a_change_of_the_limit)
{
    start(NF_COMPRESS_AUTO, 0, 1);
    for (unsigned i = 0; i < 6; i++) {
        double gain = i % 2 ? 0.6 : 1.4;

        run(gain, 10 * NF_SECOND, true);
        assert_true(run(gain, 20 * NF_SECOND, true) > 0.98);
    }
}

TEST(results_that_show_no_rate_start_no_trial)
{
    start(NF_COMPRESS_AUTO, 0, 1);
    assert_true(run(2, 10 * NF_SECOND, false) < 0.51);
}

TEST(only_the_other_ranks_of_an_automatic_job_follow_the_flag)
{
    for (enum nf_compress mode = 0; mode < NF_COMPRESS_COUNT; mode++) {
        start(mode, 1, 0);
        for (unsigned i = 0; i < 4; i++) {
            nf_compression_on_result(&job.compression, &(struct nf_result_timing){i % 2});
            assert_int_equal(job.compression.enabled,
                             mode == NF_COMPRESS_AUTO ? i % 2 : mode == NF_COMPRESS_ON);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_comes_close_to_the_faster_way),
        cmocka_unit_test(auto_follows_a_change_of_the_limit),
        cmocka_unit_test(results_that_show_no_rate_start_no_trial),
        cmocka_unit_test(only_the_other_ranks_of_an_automatic_job_follow_the_flag),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
