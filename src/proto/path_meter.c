#include "proto/path_meter.h"

#include "base/median.h"

#include <string.h>

#define TRAIN_INTERVAL (200 * NF_MILLISECOND)
/* Only a burst shows the capacity of a link that is not the bottleneck, so it gets a train sooner.
 */
#define BURST_INTERVAL (100 * NF_MILLISECOND)
#define QUEUED_MIN NF_MILLISECOND     /* A shorter delay may be the time that sending takes. */
#define GAP_MIN (20 * NF_MICROSECOND) /* The stamps are in microseconds. */
#define BYTES_MIN 20000               /* Between two hellos. */
#define HELLOS_IN_BUCKET 4            /* So many may pass a shaper at once. */
#define TRAINS_MIN 3                  /* The first calls of a job are no sample of the rest. */

/* The kilobytes that follow each hello of a train but the last. The first gaps suit a slow link,
 * and the last ones outlast a shaper's token bucket. */
static const uint32_t gaps[] = {25, 25, 25, 50, 75, 125, 200, 325, 525};

static struct nf_train *train_of(struct nf_path_meter *meter, uint32_t number)
{
    return &meter->trains[number % NF_TRAINS_KEPT];
}

/* ---- Sending ---- */

/* A hello has its lane's header, so that it takes the same socket at the parent. */
static __attribute__((noinline)) void consider_lane(struct nf_path_meter *meter,
                                                    const struct nf_send *send, uint32_t distance)
{
    meter->next_distance = distance;
    meter->next_way = (struct nf_hello_way){*send->route, *send->header};
    meter->next_way.header.kind = NF_HELLO;
    meter->next_way.header.purpose = NF_PURPOSE_TIMING;
    meter->next_way.header.flags = meter->next_way.header.batch = 0;
}

static bool begin_train(struct nf_path_meter *meter)
{
    if (meter->next_distance == NF_LANES_MAX)
        return false;
    meter->way = meter->next_way;
    meter->next_distance = NF_LANES_MAX;
    meter->train++;
    meter->train_at = *meter->now;
    *train_of(meter, meter->train) = (struct nf_train){meter->train, meter->way.route.participant};
    return true;
}

static __attribute__((noinline)) void send_hello(struct nf_path_meter *meter)
{
    if (meter->hellos == 0 && !begin_train(meter))
        return;
    struct nf_timing_note note = {*meter->now, meter->wire_bytes[NF_UPLINK], meter->train,
                                  meter->hellos};

    meter->hello_due = meter->hellos < NF_LENGTH(gaps)
                           ? meter->sent_bytes + UINT64_C(1000) * gaps[meter->hellos]
                           : UINT64_MAX;
    meter->hellos++;
    meter->next->send(meter->next, &(struct nf_send){&meter->way.route, &meter->way.header, &note,
                                                     sizeof note, 1});
}

/* A hello must not come between a packet and its repetition. */
static void count_and_send(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_path_meter *meter = NF_CONTAINER(sink, struct nf_path_meter, sink);

    if (nf_route_crosses_network(send->route)) {
        uint32_t distance = (send->header->lane - meter->way.header.lane - 1U) % NF_LANES_MAX;
        uint8_t kind = send->header->kind;

        if (distance < meter->next_distance &&
            (kind == NF_CONTRIBUTION || kind == NF_CONTRIBUTIONS))
            consider_lane(meter, send, distance);
        if (meter->sent_bytes >= meter->hello_due && !send->repeats)
            send_hello(meter);
        meter->sent_bytes += send->length;
        meter->wire_bytes[NF_UPLINK] += NF_WIRE_HEADERS + send->length;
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
    meter->hello_due = meter->hellos = 0;
    meter->next_distance = NF_LANES_MAX;
    for (uint32_t lane = 0; lane < config->plan->lane_count; lane++)
        meter->bases[lane].rtt = config->uplinks[lane].rtt;
}

void nf_path_meter_step(struct nf_path_meter *meter, bool was_idle)
{
    if (*meter->now >= meter->train_at + (was_idle ? BURST_INTERVAL : TRAIN_INTERVAL))
        meter->hello_due = meter->hellos = 0;
}

/* ---- Echoes ---- */

/* Returns the part of a round trip's `queued` time that was on the way to the parent. The base is
 * kept within what each echo allows, so it follows a clock that drifts or jumps. */
static nf_time split_off_forward(struct nf_base_delay *base, const struct nf_timing_note *note,
                                 nf_time queued)
{
    uint32_t forward_us = note->arrival.at_us - (uint32_t)(note->sent_at / NF_MICROSECOND);
    uint32_t excess_us =
        nf_reached(forward_us, base->forward_us) ? forward_us - base->forward_us : 0;

    excess_us = (uint32_t)nf_min(excess_us, queued / NF_MICROSECOND);
    base->forward_us = forward_us - excess_us;
    return excess_us * NF_MICROSECOND;
}

/* Returns the bits a second that passed between two hellos, or 0 if that says nothing.
 *
 * The link was busy throughout if the second left while the first stood in a queue. But that queue
 * may have been on the parent's link. So either this link must have spread out the later part of a
 * burst, or else the last train, which went to another parent if any, must have queued too. */
static uint64_t rate_between(struct nf_path_meter *meter, const struct nf_train *train,
                             enum nf_direction direction, const struct nf_passage *second,
                             nf_time left_apart)
{
    const struct nf_passage *first = &train->last[direction];
    uint64_t bytes = nf_excess(second->wire_bytes, first->wire_bytes);
    nf_time came_apart = (second->arrived_us - first->arrived_us) * NF_MICROSECOND;
    bool was_busy = first->queued >= nf_max(nf_max(left_apart, came_apart / 4), QUEUED_MIN);
    bool is_own = direction == NF_UPLINK && 2 * came_apart >= 3 * left_apart
                      ? train->last_index >= HELLOS_IN_BUCKET
                      : train_of(meter, train->number - 1)->last[direction].queued >= QUEUED_MIN;

    return was_busy && is_own && came_apart >= GAP_MIN && bytes >= BYTES_MIN
               ? nf_bit_rate(bytes, came_apart)
               : 0;
}

/* A train's later pairs are further apart, so each replaces the one before. */
static void measure_capacity(struct nf_path_meter *meter, struct nf_train *train,
                             const struct nf_passage passages[NF_DIRECTIONS], nf_time left_apart)
{
    for (enum nf_direction direction = NF_UPLINK; direction < NF_DIRECTIONS; direction++) {
        struct nf_link_rates *rates = &meter->rates[direction];
        uint64_t rate = rate_between(meter, train, direction, &passages[direction], left_apart);

        if (rate == 0)
            continue;
        rates->count += !train->has_rate[direction];
        train->has_rate[direction] = true;
        rates->latest[(rates->count - 1) % NF_RATES_KEPT] = rate;
    }
}

/* TCP has no stamps. There all the delay counts as the uplink's, and the echoes' spacing stands for
 * the hellos'. */
static void find_passages(struct nf_path_meter *meter, const struct nf_packet *echo,
                          const struct nf_timing_note *note, nf_time queued,
                          struct nf_passage passages[NF_DIRECTIONS])
{
    struct nf_base_delay *base = &meter->bases[echo->header.lane];
    bool is_stamped = note->arrival.at_us != 0;
    nf_time forward = is_stamped ? split_off_forward(base, note, queued) : queued;

    passages[NF_UPLINK] = (struct nf_passage){
        forward, is_stamped ? note->arrival.at_us : (uint32_t)(*meter->now / NF_MICROSECOND),
        note->sent_bytes};
    passages[NF_DOWNLINK] =
        (struct nf_passage){queued - forward, echo->arrival.at_us, meter->wire_bytes[NF_DOWNLINK]};
}

enum nf_verdict nf_path_meter_take_echo(struct nf_path_meter *meter, const struct nf_packet *echo)
{
    struct nf_passage passages[NF_DIRECTIONS];
    struct nf_timing_note note;

    if (echo->length != sizeof note)
        return NF_MALFORMED;
    memcpy(&note, echo->payload, sizeof note);
    struct nf_train *train = train_of(meter, note.train);
    if (train->number != note.train)
        return NF_STALE;
    nf_time in_parent = note.arrival.queued_us * NF_MICROSECOND;
    nf_time in_rank = echo->arrival.queued_us * NF_MICROSECOND;
    nf_time rtt = nf_excess(nf_excess(*meter->now, note.sent_at), in_parent + in_rank);
    nf_time *least = &meter->bases[echo->header.lane].rtt;

    train->rtt = *least = rtt > 0 ? nf_min(*least, rtt) : *least;
    find_passages(meter, echo, &note, nf_excess(rtt, *least), passages);
    if (train->echoes > 0 && note.index == train->last_index + 1)
        measure_capacity(meter, train, passages, note.sent_at - train->last_sent_at);
    memcpy(train->last, passages, sizeof passages);
    train->last_index = note.index;
    train->last_sent_at = note.sent_at;
    train->echoes++;
    train->in_links += nf_excess(rtt, *least);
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
    return count >= TRAINS_MIN ? nf_lower_median(times, count) : 0;
}

static uint64_t usual_rate(struct nf_link_rates rates)
{
    return nf_upper_median(rates.latest, nf_min(rates.count, NF_RATES_KEPT));
}

/* No burst vouches for the downlink's rates, so one of them alone does not count. */
static uint64_t capacity_of(const struct nf_path_meter *meter)
{
    uint64_t up = usual_rate(meter->rates[NF_UPLINK]);
    uint64_t down = meter->rates[NF_DOWNLINK].count > 1 ? usual_rate(meter->rates[NF_DOWNLINK]) : 0;

    return up > 0 && down > 0 ? nf_min(up, down) : up + down;
}

struct nf_path_medians nf_path_meter_read(const struct nf_path_meter *meter, uint32_t ranks)
{
    struct nf_path_medians findings = {0};
    nf_time rtts[NF_TRAINS_KEPT];
    nf_time in_links[NF_TRAINS_KEPT];
    nf_time in_rank[NF_TRAINS_KEPT];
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
    if (count < TRAINS_MIN)
        return findings;
    findings.rtt = nf_lower_median(rtts, count);
    findings.in_links = nf_lower_median(in_links, count);
    findings.in_rank = nf_lower_median(in_rank, count);
    findings.capacity = capacity_of(meter);
    return findings;
}
