/* Stored trees, fitted to whichever ranks and aggregators turn up. */
#include "base/numbers.h"
#include "plan/deploy.h"
#include "plan/limits.h"
#include "test.h"

#include <stdio.h>

#define NODES_MAX 300
#define RANKS_MAX 400

static struct nf_error error;

static json_t *name_of(uint32_t node)
{
    return json_sprintf("n%u", node);
}

/* Each node hangs under a later one, and the aggregators, which come last, all have a worker. */
static json_t *draw_tree(uint32_t workers, uint32_t nodes, double share, uint64_t *random)
{
    json_t *parents = json_object();
    uint64_t spread = 1 + nf_draw_below(random, nodes);
    char name[16];

    for (uint32_t node = 0; node + 1 < nodes; node++) {
        uint64_t parent = nodes - 1 - nf_draw_below(random, nf_min(spread, nodes - 1 - node));

        snprintf(name, sizeof name, "n%u", node);
        json_object_set_new(parents, name,
                            name_of(node < nodes - workers ? workers + node : (uint32_t)parent));
    }
    return json_pack("{sf so}", "share", share, "parents", parents);
}

static struct nf_stored_job draw_job(uint32_t workers, uint32_t nodes, uint32_t trees,
                                     uint64_t *random)
{
    json_t *entry = json_pack("{s[] s[]}", "workers", "trees");
    struct nf_stored_job job;

    for (uint32_t i = 0; i < workers; i++)
        json_array_append_new(json_object_get(entry, "workers"), name_of(i));
    for (uint32_t i = 0; i < trees; i++)
        json_array_append_new(
            json_object_get(entry, "trees"),
            draw_tree(workers, nodes, 2.0 * (i + 1) / trees / (trees + 1), random));
    if (!nf_stored_read(&job, entry, entry, &error))
        fail_msg("%s", error.message);
    json_decref(entry);
    return job;
}

TEST(any_cast_gets_a_plan_that_runs)
{
    static uint32_t nodes[RANKS_MAX];
    static bool missing[NODES_MAX];
    uint64_t random = 1;

    for (int round = 0; round < 150; round++) {
        uint32_t workers = 2 + (uint32_t)nf_draw_below(&random, round % 3 ? 8 : NODES_MAX / 2 - 2);
        uint32_t aggregators = (uint32_t)nf_draw_below(&random, workers);
        uint32_t trees = 1 + (uint32_t)nf_draw_below(&random, round % 10 ? 4 : 80);
        struct nf_stored_job job = draw_job(workers, workers + aggregators, trees, &random);
        uint32_t ranks = 1 + (uint32_t)nf_draw_below(&random, round % 2 ? workers : RANKS_MAX);
        struct nf_plan plan = {.ranks = ranks, .participants = ranks + aggregators, .block = 1440};
        struct nf_tree_options options = {missing, .flows = 1 + (uint32_t)round % 3};

        for (uint32_t rank = 0; rank < ranks; rank++)
            nodes[rank] =
                nf_draw_below(&random, 5) ? (uint32_t)nf_draw_below(&random, workers) : NF_ABSENT;
        for (uint32_t i = 0; i < aggregators; i++)
            missing[i] = nf_draw_below(&random, 4) == 0;
        if (!nf_plan_deploy(&plan, &job, nodes, &options, NULL, &error) ||
            !nf_plan_set_limits(&plan, 8, 144, &error) || !nf_plan_check(&plan, &error))
            fail_msg("round %d: %s", round, error.message);
        for (uint32_t i = 0; i < aggregators * plan.lane_count; i++)
            assert_true(!missing[i % aggregators] ||
                        plan.lanes[i / aggregators].parents[ranks + i % aggregators] == NF_ABSENT);
        nf_plan_free(&plan);
        nf_stored_free(&job);
    }
}

TEST(a_whole_cast_gets_the_trees_and_shares_as_they_are)
{
    uint64_t random = 2;
    struct nf_stored_job job = draw_job(6, 9, 3, &random);
    struct nf_plan plan = {.ranks = 6, .participants = 9, .block = 1440};
    uint32_t origins[NF_LANES_MAX];

    assert_true(nf_plan_deploy(&plan, &job, (uint32_t[]){0, 1, 2, 3, 4, 5},
                               &(struct nf_tree_options){.flows = 1}, origins, &error));
    assert_int_equal(plan.lane_count, 3);
    for (uint32_t lane = 0; lane < 3; lane++) {
        const struct nf_stored_tree *tree = &job.trees[origins[lane]];

        assert_memory_equal(plan.lanes[lane].parents, tree->parents, 9 * sizeof(uint32_t));
        assert_int_equal(plan.sets[1].shares[lane], UINT16_MAX * (origins[lane] + 1) / 6);
        assert_true(tree->depth >= job.trees[origins[NF_LEAD_LANE]].depth);
    }
    assert_true(nf_plan_set_limits(&plan, 8, 144, &error));
    nf_plan_fit_memory(&plan, 8, NF_MIB);
    size_t memory = 0;
    for (uint32_t lane = 0; lane < 3; lane++) {
        struct nf_node_config node = nf_plan_node(&plan, lane, 8, 0);

        memory += nf_node_memory(&node);
    }
    assert_in_range(memory, NF_MIB / 2, NF_MIB);
    nf_plan_free(&plan);
    nf_stored_free(&job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cast_gets_a_plan_that_runs),
        cmocka_unit_test(a_whole_cast_gets_the_trees_and_shares_as_they_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
