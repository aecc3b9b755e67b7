#include "planning/draw/gantt.h"

#include "base/units.h"
#include "util/svg.h"

#include <math.h>

#define LEFT 150.0
#define WIDTH 900.0
#define TOP 70.0
#define ROW 16.0
#define SECTION_MAX 960.0 /* The rows of a taller section shrink to fit, and lose their labels. */
#define GAP 30.0
#define STRETCHES_MAX 300 /* A row with more intervals than this is drawn as a shade. */

#define COMPUTING "#c9ebdd"
#define SENDING "#0072b2"
#define WAITING "#f6d9a8"
#define LIT "#8c6bb1"
#define DARK "#d55e00"

struct chart {
    FILE *to;
    const struct nf_workload *workload;
    nf_time first;
    nf_time last;
    double y; /* The position of the current row. */
    double height;
    const struct nf_training *job;
    const struct nf_replay *replay;
    nf_time computed_until;
};

static double x_of(const struct chart *chart, nf_time time)
{
    return LEFT + WIDTH * (double)(nf_min(nf_max(time, chart->first), chart->last) - chart->first) /
                      (double)(chart->last - chart->first);
}

static void draw_bar(const struct chart *chart, nf_time from, nf_time until, const char *colour,
                     double shade)
{
    double x = x_of(chart, from);

    if (x_of(chart, until) - x >= 0.01)
        fprintf(chart->to,
                "<rect x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\" fill=\"%s\" "
                "opacity=\"%.2f\"/>\n",
                x, chart->y, x_of(chart, until) - x, 0.85 * chart->height, colour, shade);
}

static void label_row(const struct chart *chart, const char *text)
{
    if (chart->height >= 0.6 * ROW)
        nf_svg_text(chart->to, LEFT - 6, chart->y + 0.7 * chart->height, "end", text);
}

/* ---- Jobs ---- */

static void draw_stretch(void *context, nf_time from, nf_time until)
{
    struct chart *chart = context;

    if (chart->replay->ready != chart->computed_until)
        draw_bar(chart, chart->replay->ready - chart->job->compute, chart->replay->ready, COMPUTING,
                 1);
    chart->computed_until = chart->replay->ready;
    draw_bar(chart, from, until, SENDING, 1);
}

/* For a long job, the shade is the share of the time that it does not spend computing. */
static void draw_job(struct chart *chart, const struct nf_sending *sending,
                     const struct nf_sending *end, nf_time ended)
{
    const struct nf_training *job = chart->job = &chart->workload->jobs.at[sending->job];
    struct nf_replay replay = nf_replay_start(job);
    bool in_detail = job->iterations <= STRETCHES_MAX;
    nf_time drawn = job->arrival;
    uint64_t left = job->iterations;

    for (const struct nf_sending *each = sending; each < end; each++)
        in_detail &=
            each->when.every == 0 || (ended - job->arrival) / each->when.every <= STRETCHES_MAX;
    replay.watch = in_detail ? draw_stretch : NULL;
    replay.context = chart;
    chart->replay = &replay;
    chart->computed_until = NF_NEVER;
    label_row(chart, job->name);
    draw_bar(chart, job->arrival, ended, in_detail ? WAITING : COMPUTING, 1);
    for (; sending < end; sending++) {
        nf_time until = nf_min(sending->when.until, ended);

        nf_replay_run(&replay, job, sending->when, nf_sending_rate(sending));
        if (in_detail || until <= drawn ||
            (x_of(chart, until) - x_of(chart, drawn) < 2 && sending + 1 < end))
            continue;
        draw_bar(chart, drawn, until, SENDING,
                 fmax(1 - (double)(left - replay.iterations) * (double)job->compute /
                              (double)(until - drawn),
                      0));
        drawn = until;
        left = replay.iterations;
    }
}

static void draw_jobs(struct chart *chart, const struct nf_schedule *schedule,
                      const struct nf_score *score)
{
    for (uint32_t first = 0, end = 0; first < schedule->sendings.count; first = end) {
        const struct nf_sending *sendings = schedule->sendings.at;

        while (end < schedule->sendings.count && sendings[end].job == sendings[first].job)
            end++;
        draw_job(chart, sendings + first, sendings + end, score->ends[sendings[first].job]);
        chart->y += chart->height;
    }
}

/* ---- Circuits ---- */

static void draw_circuit(const struct chart *chart, struct nf_time_window when)
{
    nf_time delay = chart->workload->racks.topology->reconfigure;

    when.until = nf_min(when.until, chart->last);
    if (when.from < when.until && when.every > 0 &&
        (when.until - when.from) / when.every > STRETCHES_MAX) {
        draw_bar(chart, when.from, when.until, LIT, 0.5 * (double)when.length / (double)when.every);
        return;
    }
    for (nf_time from = when.from; from < when.until;
         from += when.every ? when.every : NF_HORIZON) {
        nf_time until = when.every ? nf_min(from + when.length, when.until) : when.until;
        nf_time lit = from > 0 || when.every ? nf_min(from + delay, until) : 0;

        draw_bar(chart, from, lit, DARK, 1);
        draw_bar(chart, lit, until, LIT, 0.5);
    }
}

static size_t pair_of(const struct nf_racks *racks, const struct nf_timed_circuit *circuit)
{
    return nf_min(circuit->ends[0], circuit->ends[1]) * racks->count +
           nf_max(circuit->ends[0], circuit->ends[1]);
}

/* Numbers the pairs of racks that have a circuit, from 1, into `rows`. Returns how many there
 * are. */
static uint32_t number_pairs(const struct nf_schedule *schedule, const struct nf_racks *racks,
                             uint32_t *rows)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < schedule->circuits.count; i++)
        rows[pair_of(racks, &schedule->circuits.at[i])] = 1;
    for (uint32_t pair = 0; pair < racks->count * racks->count; pair++)
        rows[pair] = rows[pair] ? ++count : 0;
    return count;
}

static void draw_circuits(struct chart *chart, const struct nf_schedule *schedule,
                          const uint32_t *rows, struct nf_arena *arena)
{
    const struct nf_racks *racks = &chart->workload->racks;
    double top = chart->y - chart->height;

    for (uint32_t pair = 0; pair < racks->count * racks->count; pair++) {
        chart->y = top + rows[pair] * chart->height;
        if (rows[pair])
            label_row(chart, nf_arena_print(arena, "%s – %s",
                                            nf_rack_node(racks, pair / racks->count)->name,
                                            nf_rack_node(racks, pair % racks->count)->name));
    }
    for (uint32_t i = 0; i < schedule->circuits.count; i++) {
        chart->y = top + rows[pair_of(racks, &schedule->circuits.at[i])] * chart->height;
        draw_circuit(chart, schedule->circuits.at[i].when);
    }
}

/* ---- The whole ---- */

/* 1, 2 or 5 times a power of ten, of seconds or, for a long span, of hours or days. */
static nf_time round_step(nf_time span)
{
    const nf_time hour = 3600 * NF_SECOND;
    nf_time step = span > 240 * hour ? 24 * hour : span > 10 * hour ? hour : 1;

    for (unsigned i = 0; span / step > 10; i++)
        step = i % 3 == 1 ? step / 2 * 5 : 2 * step;
    return step;
}

static void draw_frame(struct chart *chart, const char *title, double bottom)
{
    static const char *const legend[][2] = {
        {COMPUTING, "computing"}, {SENDING, "sending"},  {WAITING, "waiting"},
        {DARK, "a dark circuit"}, {LIT, "lit circuits"},
    };

    nf_svg_begin(chart->to, LEFT + WIDTH + 40, bottom + 10);
    nf_svg_text(chart->to, LEFT, 18, "start", title);
    for (size_t i = 0; i < NF_LENGTH(legend); i++) {
        fprintf(chart->to, "<rect x=\"%.0f\" y=\"28\" width=\"12\" height=\"10\" fill=\"%s\"/>\n",
                LEFT + 110 * (double)i, legend[i][0]);
        nf_svg_text(chart->to, LEFT + 110 * (double)i + 16, 37, "start", legend[i][1]);
    }
    nf_time step = round_step(chart->last - chart->first);
    for (nf_time time = nf_divide_up(chart->first, step) * step; time <= chart->last;
         time += step) {
        fprintf(chart->to, "<path d=\"M%.1f %.0fV%.0f\" stroke=\"#e4e4e4\"/>\n", x_of(chart, time),
                TOP - 6, bottom);
        nf_svg_text(chart->to, x_of(chart, time), TOP - 10, "middle",
                    nf_show_time(nf_seconds(time)).text);
    }
}

void nf_gantt_draw(const struct nf_schedule *schedule, const struct nf_workload *workload,
                   const struct nf_score *score, const char *title, FILE *to)
{
    struct nf_arena arena = {0};
    struct chart chart = {to, workload, workload->jobs.at->arrival, workload->jobs.at->arrival + 1,
                          TOP};
    uint32_t *rows =
        NF_NEW(&arena, uint32_t, (size_t)workload->racks.count * workload->racks.count);
    double pairs = number_pairs(schedule, &workload->racks, rows);
    double jobs = 0;

    for (uint32_t i = 0; i < schedule->sendings.count; i++) {
        jobs += i == 0 || schedule->sendings.at[i].job != schedule->sendings.at[i - 1].job;
        chart.last = nf_max(chart.last, score->ends[schedule->sendings.at[i].job]);
    }
    draw_frame(&chart, title,
               TOP + fmin(jobs * ROW, SECTION_MAX) + GAP + fmin(pairs * ROW, SECTION_MAX));
    chart.height = fmin(ROW, SECTION_MAX / fmax(jobs, 1));
    draw_jobs(&chart, schedule, score);
    chart.y += GAP;
    chart.height = fmin(ROW, SECTION_MAX / fmax(pairs, 1));
    draw_circuits(&chart, schedule, rows, &arena);
    fputs("</svg>\n", to);
    nf_arena_free(&arena);
}
