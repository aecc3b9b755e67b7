#include "tools/doctor/job_report.h"

#include "base/units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NAMED_MAX 5       /* Of each kind of fault. The others are counted. */
#define AGGREGATORS_MAX 8 /* More than these are summed up together. */
#define BEHIND_RING 0.8
#define NOTABLE_LOSS 0.005
#define NOTABLE_SPREAD 0.7 /* A path with less of the median rate is named. */

struct writer {
    struct nf_doctor *doctor;
    struct nf_arena *arena;
    const struct nf_job_report *report;
    const struct nf_path_survey *survey;
};

const char *nf_job_report_name(const struct nf_job_report *report, uint32_t participant,
                               struct nf_arena *arena)
{
    if (participant >= report->survey.ranks)
        return report->survey.aggregators[participant - report->survey.ranks].name;
    return nf_arena_print(arena, "rank %u (%s)", participant, report->hosts[participant]);
}

static const char *name_of(const struct writer *writer, uint32_t participant)
{
    return nf_job_report_name(writer->report, participant, writer->arena);
}

static const char *ends_of(const struct writer *writer, const struct nf_surveyed_path *path)
{
    return nf_arena_print(writer->arena, "from %s to %s", name_of(writer, path->from),
                          name_of(writer, path->to));
}

static const char *plural(uint32_t count)
{
    return count == 1 ? "" : "s";
}

/* ---- The job ---- */

static void report_members(const struct writer *writer)
{
    const struct nf_path_survey *survey = writer->survey;
    uint32_t present = 0;

    for (uint32_t i = 0; i < survey->aggregator_count; i++)
        present += survey->aggregators[i].absence == NF_PRESENT;
    nf_doctor_report(
        writer->doctor, "job", NF_SEVERITY_OK, "%u ranks on %u host%s have joined, with %s",
        survey->ranks, survey->hosts, plural(survey->hosts),
        present > 0 ? nf_arena_print(writer->arena, "%u aggregator%s", present, plural(present))
                    : nf_arena_print(writer->arena, "no aggregator: %s", survey->unaided));
    if (survey->is_isolated)
        nf_doctor_report(writer->doctor, "job", NF_SEVERITY_WARNING,
                         "the ranks cannot reach each other, so the job depends on its "
                         "aggregators\nif there is no NAT, open the ranks' ports to each other");
}

static void report_absences(const struct writer *writer)
{
    for (uint32_t i = 0; i < writer->survey->aggregator_count; i++) {
        const struct nf_aggregator_info *aggregator = &writer->survey->aggregators[i];

        if (aggregator->absence == NF_UNREACHABLE)
            nf_doctor_report(writer->doctor, "job", NF_SEVERITY_PROBLEM,
                             "the job leaves out %s, which some ranks do not reach\nstart it, or "
                             "open its port to every host; the job's warning says what failed",
                             aggregator->name);
        else if (aggregator->absence == NF_NO_ROOM)
            nf_doctor_report(writer->doctor, "job", NF_SEVERITY_WARNING,
                             "the job leaves out %s, which did not admit it\nthe job's warning "
                             "gives its reason",
                             aggregator->name);
    }
}

/* ---- Groups of paths ---- */

struct group {
    NF_LIST(double) rates;
    const struct nf_surveyed_path *slowest;
    nf_time least_rtt;
    const struct nf_surveyed_path *longest;
    uint32_t least_mtu;
    uint32_t most_mtu;
    const struct nf_surveyed_path *lossiest;
};

static void add_to_group(struct group *group, const struct nf_surveyed_path *path,
                         struct nf_arena *arena)
{
    if (group->rates.count == 0)
        *group = (struct group){{0}, path, path->rtt, path, UINT32_MAX, 0, path};
    NF_PUSH(arena, group->rates, path->rate);
    group->slowest = path->rate < group->slowest->rate ? path : group->slowest;
    group->least_rtt = nf_min(group->least_rtt, path->rtt);
    group->longest = path->rtt > group->longest->rtt ? path : group->longest;
    group->least_mtu = (uint32_t)nf_min(group->least_mtu, path->mtu > 0 ? path->mtu : UINT32_MAX);
    group->most_mtu = (uint32_t)nf_max(group->most_mtu, path->mtu);
    group->lossiest = path->loss > group->lossiest->loss ? path : group->lossiest;
}

static const char *span(const struct writer *writer, const char *least, const char *most)
{
    if (strcmp(least, most) == 0)
        return nf_arena_print(writer->arena, "%s", least);
    return nf_arena_print(writer->arena, "%s to %s", least, most);
}

static const char *describe_mtu(const struct writer *writer, const struct group *group)
{
    if (group->most_mtu == 0)
        return "over TCP";
    return span(writer, nf_arena_print(writer->arena, "MTU %u", group->least_mtu),
                nf_arena_print(writer->arena, "MTU %u", group->most_mtu));
}

static void report_group(const struct writer *writer, struct group *group, const char *what)
{
    uint32_t count = group->rates.count;

    if (count == 0)
        return;
    double median = nf_median(group->rates.at, count);
    nf_doctor_report(writer->doctor, "paths", NF_SEVERITY_OK, "%u %s: %s, round trip %s, %s", count,
                     what,
                     span(writer, nf_show_rate(group->rates.at[0]).text,
                          nf_show_rate(group->rates.at[count - 1]).text),
                     span(writer, nf_show_time(nf_seconds(group->least_rtt)).text,
                          nf_show_time(nf_seconds(group->longest->rtt)).text),
                     describe_mtu(writer, group));
    if (group->slowest->rate < NOTABLE_SPREAD * median)
        nf_doctor_report(writer->doctor, "paths", NF_SEVERITY_OK, "... the slowest is %s",
                         ends_of(writer, group->slowest));
    if (group->longest->rtt > NF_LONG_RTT && group->longest->rtt > 2 * group->least_rtt)
        nf_doctor_report(writer->doctor, "paths", NF_SEVERITY_OK, "... the longest is %s",
                         ends_of(writer, group->longest));
    if (group->lossiest->loss > NOTABLE_LOSS)
        nf_doctor_report(writer->doctor, "paths", NF_SEVERITY_OK,
                         "... under this load, the one %s loses the most, %.1f%%",
                         ends_of(writer, group->lossiest), 100 * group->lossiest->loss);
}

static void report_groups(const struct writer *writer)
{
    const struct nf_path_survey *survey = writer->survey;
    bool is_each = survey->aggregator_count <= AGGREGATORS_MAX;
    struct group aggregators[AGGREGATORS_MAX] = {0};
    struct group trees = {0};
    struct group ring = {0};

    for (uint32_t i = 0; i < survey->paths.count; i++) {
        const struct nf_surveyed_path *path = &survey->paths.at[i];
        struct group *group = path->way == NF_WAY_RING ? &ring : &trees;

        if (path->to >= survey->ranks)
            group = &aggregators[is_each ? path->to - survey->ranks : 0];
        if (!path->is_dead)
            add_to_group(group, path, writer->arena);
    }
    for (uint32_t i = 0; i < nf_min(survey->aggregator_count, AGGREGATORS_MAX); i++)
        report_group(writer, &aggregators[i],
                     nf_arena_print(writer->arena, "to %s, all at once",
                                    is_each ? survey->aggregators[i].name : "the aggregators"));
    report_group(writer, &trees, "between ranks, all at once");
    report_group(writer, &ring, "to the next host, in turns");
}

/* ---- Faults ---- */

/* A ring's path may be a tree's too, and is then named once. */
static bool is_repeated(const struct nf_path_survey *survey, const struct nf_surveyed_path *path,
                        bool (*has_fault)(const struct nf_surveyed_path *))
{
    for (const struct nf_surveyed_path *other = path; other > survey->paths.at;) {
        if ((--other)->from != path->from)
            break;
        if (other->to == path->to && has_fault(other))
            return true;
    }
    return false;
}

/* Returns how many paths have the fault, and fills in the first few. */
static uint32_t find_faults(const struct nf_path_survey *survey,
                            bool (*has_fault)(const struct nf_surveyed_path *),
                            const struct nf_surveyed_path *first[NAMED_MAX])
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < survey->paths.count; i++) {
        const struct nf_surveyed_path *path = &survey->paths.at[i];

        if (!has_fault(path) || is_repeated(survey, path, has_fault))
            continue;
        if (count < NAMED_MAX)
            first[count] = path;
        count++;
    }
    return count;
}

static bool is_dead(const struct nf_surveyed_path *path)
{
    return path->is_dead;
}

static bool is_black_hole(const struct nf_surveyed_path *path)
{
    return path->route_mtu > 0;
}

static bool is_over_tcp(const struct nf_surveyed_path *path)
{
    return path->over_tcp && !path->is_dead;
}

static const char *and_others(const struct writer *writer, uint32_t count)
{
    return count > 1 ? nf_arena_print(writer->arena, ", as on %u more path%s", count - 1,
                                      plural(count - 1))
                     : "";
}

static void report_faults(const struct writer *writer)
{
    struct nf_doctor *doctor = writer->doctor;
    const struct nf_surveyed_path *first[NAMED_MAX];
    uint32_t count = find_faults(writer->survey, is_dead, first);

    for (uint32_t i = 0; i < nf_min(count, NAMED_MAX); i++)
        nf_doctor_report(doctor, "reach", NF_SEVERITY_PROBLEM,
                         "no echo comes back on the path %s%s\ncheck that both still run, and the "
                         "routes and firewalls between them",
                         ends_of(writer, first[i]),
                         i == NAMED_MAX - 1 ? and_others(writer, count - i) : "");
    count = find_faults(writer->survey, is_black_hole, first);
    if (count > 0)
        nf_doctor_report(doctor, "mtu", NF_SEVERITY_WARNING,
                         "the route %s has an MTU of %u, but only packets of %u bytes get "
                         "through%s\ngive every link on the way one MTU; until then, jobs use "
                         "smaller packets",
                         ends_of(writer, first[0]), first[0]->route_mtu, first[0]->mtu,
                         and_others(writer, count));
    count = find_faults(writer->survey, is_over_tcp, first);
    if (count > 0 && doctor->settings.transport != NF_ONLY_TCP)
        nf_doctor_report(doctor, "reach", NF_SEVERITY_WARNING,
                         "UDP does not pass %s%s, so data takes TCP, which works\nopen the UDP "
                         "ports, or set NETFOLD_TRANSPORT=tcp to join sooner",
                         ends_of(writer, first[0]), and_others(writer, count));
}

static int compare_links(const void *a, const void *b)
{
    return nf_compare_reals(&((const struct nf_host_link *)a)->rate,
                            &((const struct nf_host_link *)b)->rate);
}

static void report_slow_links(const struct writer *writer)
{
    const struct nf_analysis *analysis = &writer->report->analysis;
    NF_LIST(struct nf_host_link) slow = {0};

    for (uint32_t host = 0; host < writer->survey->hosts; host++) {
        if (analysis->links[host].is_slow)
            NF_PUSH(writer->arena, slow, analysis->links[host]);
    }
    if (slow.count > 0)
        qsort(slow.at, slow.count, sizeof *slow.at, compare_links);
    for (uint32_t i = 0; i < nf_min(slow.count, NAMED_MAX); i++)
        nf_doctor_report(writer->doctor, "link", NF_SEVERITY_WARNING,
                         "the link of %s carries %s, and the median host's %s\ncheck its speed "
                         "and errors with ethtool, and what else runs there",
                         name_of(writer, slow.at[i].rank), nf_show_rate(slow.at[i].rate).text,
                         nf_show_rate(analysis->median_link).text);
    if (slow.count > NAMED_MAX)
        nf_doctor_report(writer->doctor, "link", NF_SEVERITY_WARNING,
                         "%u hosts have slow links in all\n--json lists them", slow.count);
}

/* ---- The prediction ---- */

static void report_bottleneck(const struct writer *writer)
{
    const struct nf_analysis *analysis = &writer->report->analysis;
    const struct nf_host_link *fullest = analysis->fullest;

    if (analysis->bottleneck == NF_BOTTLENECK_HOST)
        nf_doctor_report(writer->doctor, "limit", NF_SEVERITY_OK, "the link of %s is the limit",
                         name_of(writer, fullest->rank));
    else if (analysis->bottleneck == NF_BOTTLENECK_HOSTS)
        nf_doctor_report(writer->doctor, "limit", NF_SEVERITY_OK,
                         "the hosts' links are the limit: the fullest carries %s, and %.2f times "
                         "the vector",
                         nf_show_rate(fullest->rate).text, fullest->copies);
    else if (analysis->bottleneck == NF_BOTTLENECK_SHARED)
        nf_doctor_report(writer->doctor, "limit", NF_SEVERITY_OK,
                         "the hosts' links have room; the limit is %s on the path %s",
                         analysis->slowest->to < writer->survey->ranks
                             ? "a shared link or a processor"
                             : "a shared link or the aggregator",
                         ends_of(writer, analysis->slowest));
}

static void report_prediction(const struct writer *writer)
{
    const struct nf_path_survey *survey = writer->survey;
    const char *gain = "";

    if (survey->rate == 0) {
        nf_doctor_report(writer->doctor, "rate", NF_SEVERITY_WARNING,
                         "no rate is predicted\nmend the dead paths first");
        return;
    }
    if (survey->ring_rate > 0)
        gain =
            nf_arena_print(writer->arena, ", %.2f times a ring's %s",
                           survey->rate / survey->ring_rate, nf_show_rate(survey->ring_rate).text);
    report_bottleneck(writer);
    nf_doctor_report(writer->doctor, "rate", NF_SEVERITY_OK,
                     "a large allreduce should reach %s (%.3g GB/s)%s",
                     nf_show_rate(survey->rate).text, survey->rate / 8e9, gain);
    if (survey->rate < BEHIND_RING * survey->ring_rate && !survey->was_cpu_bound &&
        writer->report->analysis.bottleneck == NF_BOTTLENECK_SHARED)
        nf_doctor_report(writer->doctor, "rate", NF_SEVERITY_WARNING,
                         "the job's trees load that path more than a ring would\ngive a controller "
                         "the topology, or set NETFOLD_PLAN from 'netfold plan'");
    if (survey->was_cpu_bound)
        nf_doctor_report(writer->doctor, "rate", NF_SEVERITY_WARNING,
                         "the doctor's one thread was fully busy, so the paths may carry "
                         "more\n'netfold bench allreduce' times the job with all its threads");
}

void nf_doctor_judge_job(struct nf_doctor *doctor, const struct nf_job_report *report)
{
    struct writer writer = {doctor, doctor->arena, report, &report->survey};

    report_members(&writer);
    report_absences(&writer);
    if (report->survey.paths.count == 0) {
        nf_doctor_report(doctor, "paths", NF_SEVERITY_WARNING,
                         "no path between ranks was tested, since they share one host's "
                         "memory\nstart ranks on several hosts");
        return;
    }
    report_groups(&writer);
    report_faults(&writer);
    report_slow_links(&writer);
    report_prediction(&writer);
}
