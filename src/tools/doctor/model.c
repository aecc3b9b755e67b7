#include "tools/doctor/model.h"

#include <math.h>
#include <stdlib.h>

/* These three are the thresholds of proto/calibration.c. */
#define UNEVEN 1.3
#define NEGLIGIBLE 0.05
#define LINK_FILLED 0.88

#define SLOW_LINK 0.7 /* Of the median. */
#define FULL_LINK 0.8

double nf_median(double *values, uint32_t count)
{
    qsort(values, count, sizeof *values, nf_compare_reals);
    return values[count / 2];
}

bool nf_model_balance(double *lanes, uint32_t count)
{
    double most = 0;
    double least = INFINITY;
    double total = 0;

    for (uint32_t i = 0; i < count; i++)
        most = fmax(most, lanes[i]);
    for (uint32_t i = 0; i < count; i++) {
        lanes[i] = lanes[i] < NEGLIGIBLE * most ? 0 : lanes[i];
        least = lanes[i] > 0 ? fmin(least, lanes[i]) : least;
    }
    for (uint32_t i = 0; i < count; i++) {
        lanes[i] = lanes[i] > 0 && most <= UNEVEN * least ? most : lanes[i];
        total += lanes[i];
    }
    for (uint32_t i = 0; total > 0 && i < count; i++)
        lanes[i] /= total;
    return total > 0;
}

/* A byte on an aggregator's tree takes 1 of a host's link, and on the ranks' trees 2(n-1)/n. */
double nf_model_mix(double aggregators, double ranks, uint32_t hosts)
{
    double taken = hosts > 1 ? aggregators * hosts / (2.0 * (hosts - 1)) : INFINITY;

    return aggregators > 0 && taken < LINK_FILLED * ranks ? aggregators + ranks - taken : 0;
}

/* A link carries at least what either path to a neighbour did, and what those to the aggregators
 * did together. */
static struct nf_host_link *find_links(const struct nf_path_survey *survey, struct nf_arena *arena)
{
    struct nf_host_link *links = NF_NEW(arena, struct nf_host_link, survey->hosts);
    double *to_aggregators = NF_NEW(arena, double, survey->hosts);

    for (uint32_t rank = survey->ranks; rank-- > 0;)
        links[survey->host_of[rank]].rank = rank;
    for (uint32_t i = 0; i < survey->paths.count; i++) {
        const struct nf_surveyed_path *path = &survey->paths.at[i];
        uint32_t host = survey->host_of[path->from];
        double alone = path->way == NF_WAY_RING ? path->rate : 0;

        if (path->to < survey->ranks) {
            struct nf_host_link *far = &links[survey->host_of[path->to]];

            far->rate = fmax(far->rate, alone);
            far->copies += path->share;
        } else {
            to_aggregators[host] += path->rate;
        }
        links[host].rate = fmax(links[host].rate, fmax(alone, to_aggregators[host]));
        links[host].copies += path->share;
    }
    return links;
}

static double use_of(const struct nf_path_survey *survey, const struct nf_host_link *link)
{
    return link->rate > 0 ? survey->rate * link->copies / link->rate : 0;
}

static void find_bottleneck(const struct nf_path_survey *survey, struct nf_analysis *analysis)
{
    analysis->fullest = analysis->links;
    for (uint32_t host = 0; host < survey->hosts; host++) {
        if (use_of(survey, &analysis->links[host]) > use_of(survey, analysis->fullest))
            analysis->fullest = &analysis->links[host];
    }
    for (uint32_t i = 0; i < survey->paths.count; i++) {
        const struct nf_surveyed_path *path = &survey->paths.at[i];

        if (path->share > 0 && (!analysis->slowest || path->allows < analysis->slowest->allows))
            analysis->slowest = path;
    }
    if (!analysis->slowest)
        analysis->bottleneck = NF_BOTTLENECK_UNKNOWN;
    else if (use_of(survey, analysis->fullest) < FULL_LINK)
        analysis->bottleneck = NF_BOTTLENECK_SHARED;
    else
        analysis->bottleneck =
            analysis->fullest->is_slow ? NF_BOTTLENECK_HOST : NF_BOTTLENECK_HOSTS;
}

struct nf_analysis nf_model_analyse(const struct nf_path_survey *survey, struct nf_arena *arena)
{
    struct nf_analysis analysis = {find_links(survey, arena)};
    double *rates = NF_NEW(arena, double, survey->hosts);

    for (uint32_t host = 0; host < survey->hosts; host++)
        rates[host] = analysis.links[host].rate;
    analysis.median_link = nf_median(rates, survey->hosts);
    for (struct nf_host_link *link = analysis.links; link < analysis.links + survey->hosts; link++)
        link->is_slow = link->rate > 0 && link->rate < SLOW_LINK * analysis.median_link;
    find_bottleneck(survey, &analysis);
    return analysis;
}
