/* The doctor's model and its report, on made-up measurements. */
#include "test.h"
#include "tools/doctor/job_report.h"

#define LINK 100e9

/* Each host has one rank, a path to the one aggregator, and one to the next host. The last `slow`
 * hosts of every second one have a quarter of the others' links. */
static struct nf_job_report survey_star(struct nf_arena *arena, uint32_t hosts, uint32_t slow,
                                        double intake)
{
    static const struct nf_aggregator_info aggregator = {"aggregator a"};
    uint32_t *host_of = NF_NEW(arena, uint32_t, hosts);
    double *links = NF_NEW(arena, double, hosts);
    struct nf_job_report report = {{hosts, hosts, host_of, 1, &aggregator, .ring_rate = LINK / 2},
                                   .hosts = NF_NEW(arena, const char *, hosts)};
    struct nf_path_survey *survey = &report.survey;

    survey->rate = slow > 0 ? LINK / 4 : intake;
    for (uint32_t i = 0; i < hosts; i++) {
        host_of[i] = i;
        report.hosts[i] = "node";
        links[i] = i % 2 == 1 && i + 2 * slow >= hosts ? LINK / 4 : LINK;
    }
    for (uint32_t i = 0; i < hosts; i++) {
        uint32_t next = (i + 1) % hosts;
        double rate = links[i] < intake ? links[i] : intake;

        NF_PUSH(arena, survey->paths,
                (struct nf_surveyed_path){i, hosts, .rate = rate, .share = 1, .allows = rate});
        NF_PUSH(arena, survey->paths,
                (struct nf_surveyed_path){i, next, NF_WAY_RING,
                                          .rate = links[i] < links[next] ? links[i] : links[next]});
    }
    report.analysis = nf_model_analyse(survey, arena);
    return report;
}

TEST(the_mix_is_the_closed_form_for_spare_hosts)
{
    assert_float_equal((float)nf_model_mix(25, 400.0 / 6, 4), 75, 0.01);
    assert_float_equal((float)nf_model_mix(50, 400.0 / 6, 4), 83.33F, 0.01);
    assert_true(nf_model_mix(100, 400.0 / 6, 4) == 0);
}

TEST(aggregators_get_shares_by_their_rates)
{
    double alike[] = {10, 12, 0.1};
    double uneven[] = {10, 30};

    assert_true(nf_model_balance(alike, 3) && alike[0] == 0.5 && alike[1] == 0.5 && alike[2] == 0);
    assert_true(nf_model_balance(uneven, 2) && uneven[0] == 0.25 && uneven[1] == 0.75);
    assert_false(nf_model_balance((double[]){0, 0}, 2));
}

TEST(finds_the_bottleneck_and_spares_a_slow_hosts_neighbours)
{
    struct nf_arena arena = {0};
    struct nf_analysis slow = survey_star(&arena, 8, 1, LINK / 2).analysis;

    assert_int_equal(slow.bottleneck, NF_BOTTLENECK_HOST);
    assert_int_equal(slow.fullest->rank, 7);
    for (uint32_t host = 0; host < 8; host++)
        assert_int_equal(slow.links[host].is_slow, host == 7);
    assert_int_equal(survey_star(&arena, 8, 0, LINK).analysis.bottleneck, NF_BOTTLENECK_HOSTS);
    assert_int_equal(survey_star(&arena, 8, 0, LINK / 8).analysis.bottleneck, NF_BOTTLENECK_SHARED);
    nf_arena_free(&arena);
}

TEST(the_report_on_a_thousand_ranks_fits_a_screen)
{
    struct nf_arena arena = {0};
    struct nf_job_report report = survey_star(&arena, 1000, 100, LINK);
    struct nf_doctor *doctor = NF_NEW(&arena, struct nf_doctor, 1);
    const char *text = "";

    for (uint32_t i = 0; i < 50; i++)
        report.survey.paths.at[i].is_dead = true;
    doctor->arena = &arena;
    nf_doctor_judge_job(doctor, &report);
    assert_true(doctor->findings.count <= 20);
    for (uint32_t i = 0; i < doctor->findings.count; i++)
        text = nf_arena_print(&arena, "%s%s\n", text, doctor->findings.at[i].text);
    assert_contains(text, "100 hosts have slow links");
    assert_contains(text, "as on 45 more paths");
    assert_contains(text, "the link of rank 801 (node) is the limit");
    nf_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mix_is_the_closed_form_for_spare_hosts),
        cmocka_unit_test(aggregators_get_shares_by_their_rates),
        cmocka_unit_test(finds_the_bottleneck_and_spares_a_slow_hosts_neighbours),
        cmocka_unit_test(the_report_on_a_thousand_ranks_fits_a_screen),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
