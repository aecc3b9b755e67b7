/* How many threads a process takes, and which lanes, ports and operations each gets. */
#include "base/cores.h"
#include "net/thread_count.h"
#include "plan/limits.h"
#include "plan/shards.h"
#include "plan/trees.h"
#include "proto/operation.h"
#include "test.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define GBIT UINT64_C(1000000000)

/* ---- Cores ---- */

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static uint32_t quota(const char *membership)
{
    char text[128];

    snprintf(text, sizeof text, "%s", membership);
    return nf_cgroup_quota(text, ".");
}

TEST(the_least_quota_above_a_cgroup_counts)
{
    char folder[] = "/tmp/netfold-cgroups-XXXXXX";

    assert_int_equal(chdir(mkdtemp(folder)), 0);
    assert_int_equal(mkdir("pod", 0700) | mkdir("pod/box", 0700) | mkdir("small", 0700) |
                         mkdir("cpu,cpuacct", 0700) | mkdir("cpu,cpuacct/free", 0700),
                     0);
    write_file("pod/cpu.max", "350000 100000\n");
    write_file("pod/box/cpu.max", "max 100000\n");
    write_file("small/cpu.max", "20000 100000\n");
    write_file("cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
    write_file("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file("cpu,cpuacct/free/cpu.cfs_quota_us", "-1\n");
    write_file("cpu,cpuacct/free/cpu.cfs_period_us", "100000\n");

    assert_int_equal(quota("0::/\n"), NF_NO_QUOTA);
    assert_int_equal(quota("0::/pod/box\n"), 3);
    assert_int_equal(quota("0::/small\n"), 1);
    assert_int_equal(quota("5:memory:/small\n4:cpu,cpuacct:/free\n0::/\n"), 2);
    assert_int_equal(quota("4:cpu,cpuacct:/docker/unseen\n"), 2);
    assert_int_equal(quota("3:cpuset:/\nnonsense\n\n"), NF_NO_QUOTA);
    assert_int_equal(chdir("/"), 0);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TEST(the_default_follows_the_link_and_the_cores)
{
    struct nf_cores many = {64, 64, NF_NO_QUOTA};

    assert_int_equal(nf_default_threads(0, many, 1), 1);
    assert_int_equal(nf_default_threads(10 * GBIT, many, 1), 1);
    assert_int_equal(nf_default_threads(25 * GBIT, many, 1), 2);
    assert_int_equal(nf_default_threads(100 * GBIT, many, 1), 5);
    assert_int_equal(nf_default_threads(800 * GBIT, many, 1), 8);
    assert_int_equal(nf_default_threads(100 * GBIT, many, 8), 1);
    assert_int_equal(nf_default_threads(400 * GBIT, (struct nf_cores){64, 64, 6}, 2), 3);
    assert_int_equal(nf_default_threads(400 * GBIT, (struct nf_cores){4, 4, NF_NO_QUOTA}, 8), 1);
    /* Ranks that are pinned apart do not share their cores. */
    assert_int_equal(nf_default_threads(400 * GBIT, (struct nf_cores){4, 64, NF_NO_QUOTA}, 2), 4);
}

/* ---- Lanes ---- */

static void make_plan(struct nf_plan *plan, uint32_t ranks, uint32_t aggregators, uint32_t threads,
                      uint32_t flows)
{
    struct nf_error error;

    *plan = (struct nf_plan){.ranks = ranks,
                             .participants = ranks + aggregators,
                             .block = 1408,
                             .threads = threads,
                             .unshared_max = NF_UNSHARED_MAX};
    assert_true(nf_plan_make_trees(
        plan, &(struct nf_tree_options){.measures = true, .flows = flows}, &error));
    nf_plan_deal_lanes(plan);
}

/* A GRO batch goes to one thread of an aggregator as a whole, so flows must not share a port. */
static void check_ports(const struct nf_plan *plan, uint32_t ports, uint32_t neighbour)
{
    uint32_t shards = 0;
    uint32_t of_tree = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint32_t port = nf_plan_port(plan, lane, neighbour, ports);

        of_tree = plan->lanes[lane].flow == 0 ? 0 : of_tree;
        assert_true(port < ports && port % plan->threads == plan->lanes[lane].shard);
        assert_false(nf_plan_has_aggregator(plan, lane) && of_tree >> port & 1);
        of_tree |= 1U << port;
        shards |= 1U << plan->lanes[lane].shard;
    }
    assert_int_equal(shards, (1U << plan->threads) - 1);
}

TEST(every_thread_gets_lanes_and_reads_their_ports)
{
    static const uint32_t sizes[] = {2, 5, 8, 40};
    struct nf_plan plan;

    for (uint32_t i = 0; i < 3 * NF_LENGTH(sizes); i++) {
        for (uint32_t threads = 2; threads <= 8; threads++) {
            for (uint32_t flows = threads; flows <= 9; flows++) {
                uint32_t ports = nf_plan_port_count(sizes[i / 3], flows);

                make_plan(&plan, sizes[i / 3], i % 3, threads, flows);
                for (uint32_t neighbour = 0; neighbour < 4; neighbour++)
                    check_ports(&plan, ports, neighbour);
                nf_plan_free(&plan);
            }
        }
    }
}

static uint64_t blocks_on_further_threads(const struct nf_plan *plan, uint64_t bytes)
{
    struct nf_operation operation = {NULL, NULL, bytes, NETFOLD_UINT8, NETFOLD_SUM};
    uint64_t blocks = 0;

    nf_operation_lay_out(&operation, plan, 0);
    nf_operation_prepare(&operation, plan, 1);
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        blocks +=
            plan->lanes[lane].shard > 0 ? nf_span_size(nf_operation_stripe(&operation, lane)) : 0;
    return blocks;
}

TEST(only_large_operations_leave_the_callers_thread)
{
    struct nf_plan plan;

    for (uint32_t aggregators = 0; aggregators < 2; aggregators++) {
        make_plan(&plan, 4, aggregators, 4, 4);
        assert_int_equal(blocks_on_further_threads(&plan, 16), 0);
        assert_int_equal(blocks_on_further_threads(&plan, NF_UNSHARED_MAX), 0);
        assert_int_equal(blocks_on_further_threads(&plan, UINT64_C(1601) * plan.block), 1200);
        nf_plan_free(&plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_quota_above_a_cgroup_counts),
        cmocka_unit_test(the_default_follows_the_link_and_the_cores),
        cmocka_unit_test(every_thread_gets_lanes_and_reads_their_ports),
        cmocka_unit_test(only_large_operations_leave_the_callers_thread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
