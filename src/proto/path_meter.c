#include "proto/path_meter.h"

#include "base/median.h"

#include <string.h>

#define TRAIN_INTERVAL (200 * NF_MILLISECOND)
/* Only a burst shows the capacity of a link that is not the bottleneck, so it gets a train sooner.
 */
#define BURST_INTERVAL (100 * NF_MILLISECOND)
#define QUEUED_MIN (100 * NF_MICROSECOND)   /* A shorter delay may be no queue. */
#define GAP_MIN (20 * NF_MICROSECOND)       /* The stamps are in microseconds. */
#define HEADERS (NF_OVERHEAD + 8 + 20 + 14) /* With those of UDP, IPv4 and Ethernet. */
#define TRAINS_FOR_AGGREGATOR 3

/* The kilobytes that follow each hello of a train but the last. The first gaps suit a slow link,
 * and the last ones outlast a shaper's token bucket. */
static const uint32_t gaps[] = {25, 25, 25, 50, 75, 125, 200, 325, 525};

static struct nf_train *train_of(struct nf_path_meter *meter, uint32_t number)
{
    return &meter->trains[number % NF_TRAINS_KEPT];
}

/* ---- Sending ---- */

static void begin_train(struct nf_path_meter *meter, const struct nf_send *contribution)
{
    meter->train++;
    meter->train_at = *meter->now;
    meter->lane = contribution->header->lane;
    *train_of(meter, meter->train) =
        (struct nf_train){meter->train, contribution->route->participant};
}

/* A hello has its lane's header, so that it takes the same socket at the parent. It must not come
 * between a packet and its repetition. */
static __attribute__((noinline)) void send_hello_before(struct nf_path_meter *meter,
                                                        const struct nf_send *send)
{
    struct nf_header header = *send->header;

    if (!nf_goes_up(&header) || header.kind == NF_PROBE || send->repeats ||
        (meter->hellos > 0 && header.lane != meter->lane))
        return;
    if (meter->hellos == 0)
        begin_train(meter, send);
    struct nf_timing_note note = {*meter->now, meter->sent_bytes + meter->sent_packets * HEADERS,
                                  meter->train, meter->hellos};

    meter->hello_due = meter->hellos < NF_LENGTH(gaps)
                           ? meter->sent_bytes + UINT64_C(1000) * gaps[meter->hellos]
                           : UINT64_MAX;
    meter->hellos++;
    header.kind = NF_HELLO;
    header.purpose = NF_PURPOSE_TIMING;
    header.flags = 0;
    meter->next->send(meter->next, &(struct nf_send){send->route, &header, &note, sizeof note, 1});
}

static void count_and_send(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_path_meter *meter = NF_CONTAINER(sink, struct nf_path_meter, sink);

    if (nf_route_crosses_network(send->route)) {
        if (meter->sent_bytes >= meter->hello_due)
            send_hello_before(meter, send);
        meter->sent_bytes += send->length;
        meter->sent_packets++;
    }
    meter->next->send(meter->next, send);
}

void nf_path_meter_init(struct nf_path_meter *meter, struct nf_sink *next, const nf_time *now)
{
    *meter = (struct nf_path_meter){{count_and_send}, next, .now = now};
}

void nf_path_meter_begin_plan(struct nf_path_meter *meter, const struct nf_rank_config *config)
{
    memset(meter->trains, 0, sizeof meter->trains);
    for (uint32_t lane = 0; lane < config->plan->lane_count; lane++)
        meter->least_rtts[lane] = config->uplinks[lane].rtt;
}

void nf_path_meter_step(struct nf_path_meter *meter, bool was_idle)
{
    if (*meter->now >= meter->train_at + (was_idle ? BURST_INTERVAL : TRAIN_INTERVAL))
        meter->hello_due = meter->hellos = 0;
}

/* ---- Echoes ---- */

static nf_time less(nf_time time, nf_time part)
{
    return time - nf_min(time, part);
}

static bool has_queued(const struct nf_train *train)
{
    return train->echoes > 0 && train->in_links / train->echoes >= QUEUED_MIN;
}

/* The link was busy between two hellos if the second left while the first stood in a queue. That
 * queue may have been the parent's, though. So the link must also have spread the two out, or the
 * last train, which mostly went to another parent, must have queued too. */
static void measure_capacity(struct nf_path_meter *meter, struct nf_train *train,
                             const struct nf_timing_note *note)
{
    const struct nf_timing_note *first = &train->last;
    nf_time left_apart = note->sent_at - first->sent_at;
    nf_time came_apart = (uint32_t)(note->arrival.at_us - first->arrival.at_us) * NF_MICROSECOND;

    if (train->echoes == 0 || note->index != first->index + 1 ||
        train->last_in_links < nf_max(left_apart, QUEUED_MIN) || came_apart < GAP_MIN)
        return;
    if (2 * came_apart < 3 * left_apart && !has_queued(train_of(meter, train->number - 1)))
        return;
    meter->capacity_count += !train->has_capacity;
    train->has_capacity = true;
    meter->capacities[(meter->capacity_count - 1) % NF_CAPACITIES_KEPT] =
        (uint64_t)(8 * (nf_uint128)(note->sent_bytes - first->sent_bytes) * NF_SECOND / came_apart);
}

enum nf_verdict nf_path_meter_take_echo(struct nf_path_meter *meter, const struct nf_packet *echo)
{
    struct nf_timing_note note;

    if (echo->length != sizeof note)
        return NF_MALFORMED;
    memcpy(&note, echo->payload, sizeof note);
    struct nf_train *train = train_of(meter, note.train);
    if (train->number != note.train)
        return NF_STALE;
    nf_time in_parent = note.arrival.queued_us * NF_MICROSECOND;
    nf_time in_rank = echo->arrival.queued_us * NF_MICROSECOND;
    nf_time rtt = less(less(*meter->now, note.sent_at), in_parent + in_rank);
    nf_time *least = &meter->least_rtts[echo->header.lane];

    /* TCP has no stamps, so there the echoes' spacing stands for the hellos'. */
    if (note.arrival.at_us == 0)
        note.arrival.at_us = (uint32_t)(*meter->now / NF_MICROSECOND);
    measure_capacity(meter, train, &note);
    train->rtt = *least = rtt > 0 ? nf_min(*least, rtt) : *least;
    train->last = note;
    train->last_in_links = less(rtt, *least);
    train->echoes++;
    train->in_links += train->last_in_links;
    train->in_parent += in_parent;
    train->in_rank += in_rank;
    return NF_ACCEPTED;
}

/* ---- Reading ---- */

/* Returns 0 for a parent that has had too few trains. */
static nf_time usual_time_in(const struct nf_path_meter *meter, uint32_t parent)
{
    nf_time times[NF_TRAINS_KEPT];
    size_t count = 0;

    for (const struct nf_train *each = meter->trains; each < meter->trains + NF_TRAINS_KEPT;
         each++) {
        if (each->echoes > 0 && each->parent == parent)
            times[count++] = each->in_parent / each->echoes;
    }
    return count >= TRAINS_FOR_AGGREGATOR ? nf_lower_median(times, count) : 0;
}

struct nf_path_findings nf_path_meter_read(const struct nf_path_meter *meter, uint32_t ranks)
{
    struct nf_path_findings findings = {0};
    nf_time rtts[NF_TRAINS_KEPT];
    nf_time in_links[NF_TRAINS_KEPT];
    nf_time in_rank[NF_TRAINS_KEPT];
    uint64_t capacities[NF_CAPACITIES_KEPT];
    size_t count = 0;

    for (const struct nf_train *each = meter->trains; each < meter->trains + NF_TRAINS_KEPT;
         each++) {
        if (each->echoes == 0)
            continue;
        rtts[count] = each->rtt;
        in_links[count] = each->in_links / each->echoes;
        in_rank[count++] = each->in_rank / each->echoes;
        nf_time in_aggregator = each->parent >= ranks ? usual_time_in(meter, each->parent) : 0;
        if (in_aggregator > findings.in_aggregator) {
            findings.in_aggregator = in_aggregator;
            findings.aggregator = each->parent;
        }
    }
    memcpy(capacities, meter->capacities, sizeof capacities);
    findings.rtt = nf_lower_median(rtts, count);
    findings.in_links = nf_lower_median(in_links, count);
    findings.in_rank = nf_lower_median(in_rank, count);
    findings.capacity =
        nf_upper_median(capacities, nf_min(meter->capacity_count, NF_CAPACITIES_KEPT));
    return findings;
}
