#include "session/verdict.h"

#include "base/median.h"
#include "base/units.h"
#include "proto/path_meter.h"
#include "session/stall.h"

#include <stdio.h>

#define LATE_SHARE 0.1 /* Of the window. */
#define LATE_CALLS 2.5 /* Ranks often begin their first calls far apart. */
#define QUEUE_MIN (100 * NF_MICROSECOND)
#define OUTLYING_QUEUE_MIN NF_MILLISECOND
#define SLOW_LINK_SHARE 0.7 /* Of the median link's capacity. */
#define LOSS_MIN 0.01
#define LOSS_BYTES_MIN (32 * NF_KIB)
#define PARTS 1000000 /* Losses are compared in parts of this. */

/* A host's link is shared by its ranks. */
struct link {
    uint32_t rank; /* The one that has sent most, whose delays stand for all. */
    uint64_t bytes[NF_DIRECTIONS];
    uint64_t lost[NF_DIRECTIONS];
    uint64_t capacity;
};

struct analysis {
    const struct nf_evidence *evidence;
    struct nf_job_verdict *verdict;
    struct link *links; /* One for each machine. */
    uint64_t *values;   /* Room for one of each rank, to find a median. */
    size_t value_count;
    uint64_t calls; /* These three are of the window. */
    nf_time active; /* The median rank's. */
    nf_time waited;
};

#define GROWTH(analysis, rank, field) NF_GROWTH((analysis)->evidence, rank, field)
#define EACH_RANK(rank, analysis) for (uint32_t rank = 0; rank < (analysis)->evidence->size; rank++)
#define EACH_LINK(link, analysis)                     \
    for (const struct link *link = (analysis)->links; \
         link < (analysis)->links + (analysis)->evidence->machine_count; link++)

static void add_value(struct analysis *analysis, uint64_t value)
{
    analysis->values[analysis->value_count++] = value;
}

/* Uses up the values that were added. Of two in the middle, `pick` should take the healthier. */
static uint64_t median(struct analysis *analysis, uint64_t (*pick)(uint64_t *, size_t))
{
    size_t count = analysis->value_count;

    analysis->value_count = 0;
    return pick(analysis->values, count);
}

static double ratio(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (double)nf_min(part, whole) / (double)whole : 0;
}

static const struct nf_path_delays *delays_of(const struct analysis *analysis, uint32_t rank)
{
    return &analysis->evidence->latest[rank].delays;
}

/* A verdict has two significant digits, which is as much as it knows. */
static double rounded(double value)
{
    char text[32];

    snprintf(text, sizeof text, "%.1e", value);
    return strtod(text, NULL);
}

static struct nf_quantity_text show_time(double time)
{
    return nf_show_time(rounded(time / NF_SECOND));
}

static struct nf_quantity_text show_rate(uint64_t rate)
{
    return nf_show_rate(rounded((double)rate));
}

/* ---- A late rank ---- */

/* A late rank both spends less time in calls, and waits less for their first results. */
static nf_time lateness_of(const struct analysis *analysis, uint32_t rank)
{
    return nf_min(nf_excess(analysis->active, GROWTH(analysis, rank, active)),
                  nf_excess(analysis->waited, GROWTH(analysis, rank, waited)));
}

static double squares_of(const struct analysis *analysis, uint32_t rank)
{
    const struct nf_evidence *evidence = analysis->evidence;

    return evidence->latest[rank].waited_squared -
           (evidence->base ? evidence->base[rank].waited_squared : 0);
}

/* If a rank is late by d in n calls, in which it waits for w itself, then the others' waits sum to
 * n * d more than its own, and their squares to n * d * (d + 2 * w) more. Returns that n. */
static double count_late_calls(const struct analysis *analysis, uint32_t late)
{
    uint32_t usual = 0;

    while (GROWTH(analysis, usual, waited) != analysis->waited)
        usual++;
    double own = (double)GROWTH(analysis, late, waited);
    double excess = (double)analysis->waited - own;
    double delay = (squares_of(analysis, usual) - squares_of(analysis, late)) / excess -
                   2 * own / (double)analysis->calls;

    return delay * (double)analysis->calls > excess ? excess / delay : (double)analysis->calls;
}

static bool blame_late_rank(struct analysis *analysis)
{
    uint32_t late = 0;

    EACH_RANK (rank, analysis)
        late = lateness_of(analysis, rank) > lateness_of(analysis, late) ? rank : late;
    nf_time lateness = lateness_of(analysis, late);
    if (ratio(lateness, GROWTH(analysis, late, elapsed)) < LATE_SHARE || analysis->calls == 0)
        return false;
    double calls = count_late_calls(analysis, late);

    return calls >= LATE_CALLS &&
           nf_verdict_set(
               analysis->verdict, NETFOLD_CAUSE_LATE_RANK, late,
               "rank %s arrives %s late in %g%% of the calls",
               nf_evidence_label(analysis->evidence, late).text,
               show_time((double)nf_excess(analysis->waited, GROWTH(analysis, late, waited)) /
                         calls)
                   .text,
               rounded(100 * calls / (double)analysis->calls));
}

/* ---- Links ---- */

/* The payload that the rank has sent in a second of its calls, without the waits for late ranks. */
static uint64_t rate_of(const struct analysis *analysis, uint32_t rank)
{
    nf_time waits =
        nf_excess(GROWTH(analysis, rank, waited), analysis->calls * delays_of(analysis, rank)->rtt);

    return nf_bit_rate(GROWTH(analysis, rank, sent_bytes),
                       nf_excess(GROWTH(analysis, rank, active), waits));
}

/* A copy is never compressed, so it is set against the bytes that would have gone without that. */
static struct link link_of_rank(const struct analysis *analysis, uint32_t rank)
{
    uint64_t sent = GROWTH(analysis, rank, sent_bytes);

    return (struct link){
        rank,
        {sent + GROWTH(analysis, rank, totals.saved_bytes), GROWTH(analysis, rank, result_bytes)},
        {sent > 0 ? GROWTH(analysis, rank, totals.resent_bytes) : 0,
         GROWTH(analysis, rank, repaired_bytes)},
        sent > 0 ? delays_of(analysis, rank)->capacity : 0,
    };
}

static void sum_links(struct analysis *analysis)
{
    EACH_RANK (rank, analysis) {
        struct link *link = &analysis->links[analysis->evidence->machines[rank]];
        struct link own = link_of_rank(analysis, rank);

        if (link->bytes[NF_UPLINK] == 0 ||
            GROWTH(analysis, rank, sent_bytes) > GROWTH(analysis, link->rank, sent_bytes))
            link->rank = rank;
        for (unsigned direction = 0; direction < NF_DIRECTIONS; direction++) {
            link->bytes[direction] += own.bytes[direction];
            link->lost[direction] += own.lost[direction];
        }
        link->capacity += own.capacity;
    }
}

static uint64_t usual_capacity(struct analysis *analysis, const struct link *except)
{
    EACH_LINK (link, analysis) {
        if (link != except && link->capacity > 0)
            add_value(analysis, link->capacity);
    }
    return median(analysis, nf_lower_median);
}

static const struct link *fullest_link(const struct analysis *analysis)
{
    const struct link *fullest = analysis->links;

    EACH_LINK (link, analysis) {
        if (delays_of(analysis, link->rank)->in_links >
            delays_of(analysis, fullest->rank)->in_links)
            fullest = link;
    }
    return fullest;
}

/* Returns NULL if no link's capacity is known. */
static const struct link *slowest_link(const struct analysis *analysis)
{
    const struct link *slowest = NULL;

    EACH_LINK (link, analysis) {
        if (link->capacity > 0 && (!slowest || link->capacity < slowest->capacity))
            slowest = link;
    }
    return slowest;
}

/* Among equal links, the one that has once fallen behind keeps the only queue. So a queue alone
 * blames a link only where the others have never had one to be measured by. */
static bool blame_slow_link(struct analysis *analysis)
{
    const struct link *slow = slowest_link(analysis);

    if (!slow)
        return false;
    const struct nf_path_delays *delays = delays_of(analysis, slow->rank);
    struct nf_rank_label label = nf_evidence_label(analysis->evidence, slow->rank);

    EACH_LINK (link, analysis)
        add_value(analysis, delays_of(analysis, link->rank)->in_links);
    nf_time usual_queue = median(analysis, nf_lower_median);
    uint64_t usual = usual_capacity(analysis, slow);
    uint64_t carried =
        nf_bit_rate(GROWTH(analysis, slow->rank, sent_bytes), GROWTH(analysis, slow->rank, active));

    if (delays->in_links < nf_max(nf_max(3 * usual_queue / 2, delays->in_rank), OUTLYING_QUEUE_MIN))
        return false;
    if (usual > 0)
        return ratio(nf_max(slow->capacity, carried), usual) < SLOW_LINK_SHARE &&
               nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_SLOW_LINK, slow->rank,
                              "the link of rank %s carries %s, and the others %s", label.text,
                              show_rate(slow->capacity).text, show_rate(usual).text);
    return delays->in_links >= 8 * nf_max(usual_queue, OUTLYING_QUEUE_MIN / 2) &&
           nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_SLOW_LINK, slow->rank,
                          "the link of rank %s carries %s, and no other is full", label.text,
                          show_rate(slow->capacity).text);
}

static double loss_of(const struct link *link, enum nf_direction direction)
{
    return link->lost[direction] < LOSS_BYTES_MIN
               ? 0
               : ratio(link->lost[direction], link->bytes[direction]);
}

static double usual_loss(struct analysis *analysis, enum nf_direction direction)
{
    EACH_LINK (link, analysis)
        add_value(analysis, (uint64_t)(PARTS * loss_of(link, direction)));
    return (double)median(analysis, nf_lower_median) / PARTS;
}

/* Where ranks fold, one host's loss shows at its peers too, but divided among them. Two such hosts
 * have only one path, whose ends cannot be told apart. */
static bool blame_lossy_link(struct analysis *analysis, double least)
{
    const struct link *lossy = analysis->links;
    enum nf_direction way = NF_UPLINK;

    EACH_LINK (link, analysis) {
        for (enum nf_direction direction = NF_UPLINK; direction < NF_DIRECTIONS; direction++) {
            if (loss_of(link, direction) > loss_of(lossy, way)) {
                lossy = link;
                way = direction;
            }
        }
    }
    double loss = loss_of(lossy, way);
    if (loss < least || loss < 3 * usual_loss(analysis, way))
        return false;
    if (analysis->evidence->machine_count == 2 &&
        GROWTH(analysis, lossy->rank, totals.offloaded_bytes) == 0)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_LOSS, NF_NO_RANK,
                              "the path %s rank %s loses %g%%", way == NF_UPLINK ? "from" : "to",
                              nf_evidence_label(analysis->evidence, lossy->rank).text,
                              rounded(100 * loss));
    return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_LOSS, lossy->rank,
                          "the %s of rank %s loses %g%%", way == NF_UPLINK ? "uplink" : "downlink",
                          nf_evidence_label(analysis->evidence, lossy->rank).text,
                          rounded(100 * loss));
}

/* ---- Where the longest queue stands ---- */

/* Returns the delays of the median rank among those that send to an aggregator, or NULL. */
static const struct nf_path_delays *usual_aggregator(struct analysis *analysis)
{
    const struct nf_plan *plan = &analysis->evidence->epoch->plan;

    EACH_RANK (rank, analysis) {
        if (delays_of(analysis, rank)->in_aggregator > 0)
            add_value(analysis, delays_of(analysis, rank)->in_aggregator);
    }
    nf_time usual = median(analysis, nf_lower_median);
    EACH_RANK (rank, analysis) {
        const struct nf_path_delays *delays = delays_of(analysis, rank);

        if (usual > 0 && delays->in_aggregator == usual && delays->aggregator >= plan->ranks &&
            delays->aggregator < plan->participants)
            return delays;
    }
    return NULL;
}

/* Ranks that share processors queue by turns. So one of them is blamed only for a far longer queue
 * than any other's, and only if the calls are as slow. */
static bool blame_processor(struct analysis *analysis, nf_time in_links)
{
    const struct nf_path_delays *aggregator = usual_aggregator(analysis);
    uint32_t busiest = 0;
    nf_time runner_up = 0;

    EACH_RANK (rank, analysis) {
        if (delays_of(analysis, rank)->in_rank > delays_of(analysis, busiest)->in_rank)
            busiest = rank;
    }
    EACH_RANK (rank, analysis)
        runner_up = nf_max(runner_up, rank == busiest ? 0 : delays_of(analysis, rank)->in_rank);
    nf_time in_rank = delays_of(analysis, busiest)->in_rank;

    if (aggregator && aggregator->in_aggregator >= nf_max(nf_max(in_links, in_rank), QUEUE_MIN))
        return nf_verdict_set(
            analysis->verdict, NETFOLD_CAUSE_AGGREGATOR, NF_NO_RANK,
            "the processor of %s is the limit: packets wait %s for it",
            nf_epoch_participant_name(analysis->evidence->epoch, aggregator->aggregator).text,
            show_time((double)aggregator->in_aggregator).text);
    if (in_rank < nf_max(in_links, QUEUE_MIN))
        return false;
    if (in_rank >= nf_max(8 * runner_up, OUTLYING_QUEUE_MIN) &&
        analysis->active >= analysis->calls * in_rank)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_PROCESSOR, busiest,
                              "the processor of rank %s is the limit: packets wait %s for it",
                              nf_evidence_label(analysis->evidence, busiest).text,
                              show_time((double)in_rank).text);
    return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_PROCESSOR, NF_NO_RANK,
                          "the ranks' processors are the limit");
}

/* No single rank is at fault. */
static bool find_common_limit(struct analysis *analysis)
{
    const struct nf_path_delays *fullest = delays_of(analysis, fullest_link(analysis)->rank);
    double up = usual_loss(analysis, NF_UPLINK);
    double down = usual_loss(analysis, NF_DOWNLINK);
    double loss = up > down ? up : down;
    double busy = rounded(100 * ratio(analysis->active, GROWTH(analysis, NF_LEADER, elapsed)));
    uint64_t capacity = usual_capacity(analysis, NULL);

    if (analysis->evidence->machine_count == 1 && fullest->rtt == 0)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_PROCESSOR, NF_NO_RANK,
                              "the ranks share one host, whose processors are the limit");
    if (blame_processor(analysis, fullest->in_links))
        return true;
    if (loss >= 2 * LOSS_MIN)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_LOSS, NF_NO_RANK,
                              "the paths of most ranks lose %g%%", rounded(100 * loss));
    if (fullest->rtt == 0)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_IDLE, NF_NO_RANK, NF_IDLE_VERDICT);
    if (fullest->in_links >= QUEUE_MIN)
        return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_LINK_LIMIT, NF_NO_RANK,
                              "at the link's limit%s%s; calls take %g%% of the time",
                              capacity > 0 ? " of " : "",
                              capacity > 0 ? show_rate(capacity).text : "", busy);
    return nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_LATENCY, NF_NO_RANK,
                          "no link is full, so the round trip is the limit; calls take %g%% of "
                          "the time",
                          busy);
}

/* ---- The whole ---- */

static struct nf_rank_summary summarise(const struct analysis *analysis, uint32_t rank)
{
    const struct nf_path_delays *delays = delays_of(analysis, rank);
    struct link link = link_of_rank(analysis, rank);
    struct nf_rank_summary summary = {
        .rank = rank,
        .late = lateness_of(analysis, rank) / nf_max(analysis->calls, 1),
        .rate = rate_of(analysis, rank),
        .capacity = delays->capacity,
        .uplink_loss = ratio(link.lost[NF_UPLINK], link.bytes[NF_UPLINK]),
        .downlink_loss = ratio(link.lost[NF_DOWNLINK], link.bytes[NF_DOWNLINK]),
        .rtt = delays->rtt + delays->in_links + delays->in_rank + delays->in_aggregator,
    };

    snprintf(summary.host, sizeof summary.host, "%s", analysis->evidence->latest[rank].host);
    return summary;
}

/* What is known of the paths is then old. */
static bool find_bare_calls(struct analysis *analysis)
{
    return 2 * GROWTH(analysis, NF_LEADER, bare_calls) > analysis->calls &&
           nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_IDLE, NF_NO_RANK,
                          "no rank is late, and netfold carries too few of the calls to say more");
}

/* A slow link with a short queue loses a little too. */
static void judge(struct analysis *analysis)
{
    const struct nf_reading *waiter = nf_stall_find(analysis->evidence);

    if (waiter)
        nf_stall_explain(analysis->evidence, waiter, analysis->verdict);
    else if (analysis->calls == 0 && analysis->active == 0)
        nf_verdict_set(analysis->verdict, NETFOLD_CAUSE_IDLE, NF_NO_RANK, NF_IDLE_VERDICT);
    else if (!blame_late_rank(analysis) && !find_bare_calls(analysis) &&
             !blame_lossy_link(analysis, 2 * LOSS_MIN) && !blame_slow_link(analysis) &&
             !blame_lossy_link(analysis, LOSS_MIN))
        find_common_limit(analysis);
}

bool nf_verdict_reach(const struct nf_evidence *evidence, struct nf_job_verdict *verdict,
                      struct nf_rank_summary *summaries)
{
    struct analysis analysis = {evidence, verdict,
                                calloc(evidence->machine_count, sizeof *analysis.links),
                                calloc(evidence->size, sizeof *analysis.values),
                                .calls = NF_GROWTH(evidence, NF_LEADER, ended)};
    bool has_memory = analysis.links && analysis.values;

    if (has_memory) {
        EACH_RANK (rank, &analysis)
            add_value(&analysis, GROWTH(&analysis, rank, active));
        analysis.active = median(&analysis, nf_upper_median);
        EACH_RANK (rank, &analysis)
            add_value(&analysis, GROWTH(&analysis, rank, waited));
        analysis.waited = median(&analysis, nf_upper_median);
        sum_links(&analysis);
        judge(&analysis);
        EACH_RANK (rank, &analysis)
            summaries[rank] = summarise(&analysis, rank);
    }
    free(analysis.links);
    free(analysis.values);
    return has_memory;
}
