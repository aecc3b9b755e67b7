#include "tools/doctor/streams.h"

#include "base/clock.h"
#include "util/arena.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The window stops growing once hellos wait so long in queues, which then keep the link busy. */
#define ENOUGH_QUEUED (10 * NF_MILLISECOND)
#define TAIL_PROBE_DELAY (10 * NF_MILLISECOND)
#define TAIL_PROBE_DELAY_MAX (200 * NF_MILLISECOND)
#define SILENCE_MAX (2 * NF_SECOND) /* For so long after a run, echoes are awaited. */
#define OVERRUN_MAX 4               /* A delivery is cut off after so many times its duration. */
#define WINDOW_MIN 2
#define BATCHES_IN_WINDOW 4

/* The start of a hello's payload. */
struct note {
    nf_time sent_at;
    uint64_t sent; /* The stream's full-size hellos so far, with this one if it is such. */
    uint64_t is_tail_probe;
};

_Static_assert(sizeof(struct note) <= NF_BLOCK_MIN, "the smallest hello has room for it");

/* A stream in one run. It counts only full-size hellos. */
struct progress {
    uint64_t quota;
    uint64_t window;
    uint64_t sent;
    uint64_t settled; /* Those that have been echoed, or overtaken by a later one's echo. */
    uint64_t delivered;
    nf_time delivered_at;
    uint64_t warm_up; /* Those that were delivered before the timing began. */
    nf_time warm_at;
    nf_time rtt;       /* The latest. */
    nf_time backoff;   /* It doubles with each tail probe, until an echo comes. */
    nf_time active_at; /* When it last sent or heard anything. */
};

struct run {
    struct nf_receiver receiver;
    struct nf_streams *streams;
    struct progress *of; /* Each stream's. */
    nf_time now;
    nf_time begun_at;
    nf_time warm_until;
    nf_time ends_at;
    uint64_t window_wanted; /* By all streams together, or 0 while they explore. */
    uint32_t turn;          /* The stream that may send next. */
    struct note payload[NF_BLOCK_MAX / sizeof(struct note) + 1];
};

static uint64_t in_flight(const struct progress *progress)
{
    return progress->sent - progress->settled;
}

/* Returns how many more hellos it would send now, if the windows allowed. A run does not end
 * without one echo, since only a dead path may have no rate. */
static uint64_t wanted(const struct run *run, const struct progress *progress)
{
    if (run->now >= run->ends_at && progress->delivered > 0)
        return 0;
    return progress->quota - nf_min(progress->quota, progress->delivered + in_flight(progress));
}

/* ---- Echoes ---- */

static void settle(struct run *run, uint32_t index, const struct note *note)
{
    struct progress *progress = &run->of[index];
    struct nf_loss loss = {note->sent_at, progress->rtt, run->streams->at[index].least_rtt};

    for (; progress->settled + !note->is_tail_probe < note->sent; progress->settled++)
        nf_congestion_on_loss(&run->streams->congestion, loss, run->now);
    progress->settled = nf_max(progress->settled, note->sent);
}

static void count_delivery(struct run *run, uint32_t index, const struct note *note)
{
    struct nf_congestion *congestion = &run->streams->congestion;
    struct progress *progress = &run->of[index];
    nf_time least = run->streams->at[index].least_rtt;

    progress->delivered++;
    progress->delivered_at = run->now;
    if (run->now < run->warm_until) {
        progress->warm_up = progress->delivered;
        progress->warm_at = run->now;
    }
    nf_congestion_on_rtt(congestion, progress->rtt, least, run->now);
    nf_congestion_on_delivery(congestion, run->now);
    if (run->window_wanted > 0 ? congestion->window < run->window_wanted
                               : progress->rtt < least + nf_max(ENOUGH_QUEUED, least / 4))
        nf_congestion_on_result(congestion, note->sent_at, true);
}

static enum nf_verdict take_echo(void *context, const struct nf_packet *echo,
                                 const struct nf_route *from)
{
    struct run *run = context;
    uint32_t index = echo->header.signature;
    struct note note;

    (void)from;
    if (index >= run->streams->count || echo->length < sizeof note)
        return NF_MALFORMED;
    struct nf_stream *stream = &run->streams->at[index];
    struct progress *progress = &run->of[index];

    memcpy(&note, echo->payload, sizeof note);
    if (note.sent_at < run->begun_at || note.sent > progress->sent)
        return NF_STALE;
    progress->active_at = run->now = nf_now();
    progress->rtt = run->now - note.sent_at;
    progress->backoff = 0;
    stream->least_rtt = nf_min(stream->least_rtt, progress->rtt);
    settle(run, index, &note);
    if (!note.is_tail_probe)
        count_delivery(run, index, &note);
    return NF_ACCEPTED;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct run *run = NF_CONTAINER(receiver, struct run, receiver);
    const struct nf_prober *prober = &run->streams->prober;

    if (packet->header.kind != NF_ECHO || packet->header.token != prober->token)
        return NF_STALE;
    return nf_unseal(prober->sealer, packet, from, take_echo, run);
}

/* ---- Hellos ---- */

/* With a count of 0, it sends a tail probe: a small hello, whose echo shows what was lost. */
static void send_hellos(struct run *run, uint32_t index, uint32_t count)
{
    const struct nf_prober *prober = &run->streams->prober;
    const struct nf_stream *stream = &run->streams->at[index];
    struct progress *progress = &run->of[index];
    struct nf_header hello = nf_prober_hello(prober, stream->path, index);
    struct nf_send send = {&stream->path->route, &hello, run->payload,
                           count > 0 ? stream->block : NF_BLOCK_MIN,
                           run->streams->batches ? count : 1};

    hello.batch = (uint8_t)send.batch;
    for (uint32_t i = 0; i < nf_max(count, 1); i++) {
        progress->sent += count > 0;
        run->payload[0] = (struct note){run->now, progress->sent, count == 0};
        prober->sealer->sink.send(&prober->sealer->sink, &send);
    }
    progress->active_at = run->now;
    nf_congestion_on_send(&run->streams->congestion, count, run->now);
}

/* Returns the size of the stream's next batch, or 0 if its part of the window has no room. */
static uint32_t next_batch(const struct run *run, uint32_t index, double total_weight)
{
    const struct nf_congestion *congestion = &run->streams->congestion;
    const struct nf_stream *stream = &run->streams->at[index];
    const struct progress *progress = &run->of[index];
    uint64_t part = (uint64_t)(nf_congestion_window(congestion) * stream->weight / total_weight);
    uint64_t window = nf_max(nf_min(part, progress->window), WINDOW_MIN);
    uint64_t batch = nf_min(NF_BATCH_BYTES_MAX / (NF_OVERHEAD + stream->block),
                            nf_min(nf_congestion_batch(congestion), window / BATCHES_IN_WINDOW));

    batch = nf_min(nf_min(nf_max(batch, 1), NF_BATCH_PACKETS_MAX), wanted(run, progress));
    return in_flight(progress) + batch <= window ? (uint32_t)batch : 0;
}

/* The streams take turns. Returns when the pacer lets more go, if it has held any back. */
static nf_time send_batches(struct run *run)
{
    struct nf_streams *streams = run->streams;
    double total_weight = 0;

    for (uint32_t i = 0; i < streams->count; i++)
        total_weight += wanted(run, &run->of[i]) > 0 ? streams->at[i].weight : 0;
    for (uint32_t idle = 0; total_weight > 0 && idle < streams->count;) {
        uint32_t batch = next_batch(run, run->turn, total_weight);

        if (batch > 0 && !nf_congestion_may_send(&streams->congestion, run->now))
            return streams->congestion.pacer.next_at;
        if (batch > 0)
            send_hellos(run, run->turn, batch);
        idle = batch > 0 ? 0 : idle + 1;
        run->turn = (run->turn + 1) % streams->count;
    }
    return NF_NEVER;
}

static nf_time tail_probe_at(const struct progress *progress)
{
    return progress->active_at + nf_max(progress->rtt, TAIL_PROBE_DELAY) + progress->backoff;
}

/* Returns when the next is due. */
static nf_time send_tail_probes(struct run *run)
{
    nf_time next = NF_NEVER;

    for (uint32_t i = 0; i < run->streams->count; i++) {
        struct progress *progress = &run->of[i];

        if (in_flight(progress) == 0)
            continue;
        if (run->now >= tail_probe_at(progress)) {
            send_hellos(run, i, 0);
            progress->backoff =
                nf_double_within(progress->backoff, TAIL_PROBE_DELAY, TAIL_PROBE_DELAY_MAX);
        }
        next = nf_min(next, tail_probe_at(progress));
    }
    return next;
}

/* ---- A run ---- */

static bool is_over(const struct run *run)
{
    for (uint32_t i = 0; i < run->streams->count; i++) {
        if (in_flight(&run->of[i]) > 0 || wanted(run, &run->of[i]) > 0)
            return run->now >= run->ends_at + SILENCE_MAX;
    }
    return true;
}

/* No echo can come in a run's first round trip, so that is left out of its time. */
static void conclude(const struct run *run, struct nf_stream *stream,
                     const struct progress *progress)
{
    bool is_warm = progress->warm_up > 0 && progress->delivered > progress->warm_up;
    uint64_t timed = progress->delivered - (is_warm ? progress->warm_up : 0);
    nf_time since = is_warm ? progress->warm_at : run->begun_at + stream->least_rtt;
    nf_time time = progress->delivered_at - nf_min(since, progress->delivered_at);

    /* A thread that has waited for a processor reads many echoes at once. */
    if (run->warm_until > run->begun_at)
        time = nf_max(time, run->ends_at - run->warm_until);
    stream->is_silent = in_flight(progress) > 0 || (progress->sent > 0 && timed == 0);
    stream->rate = 8.0 * (double)(timed * stream->block) / nf_seconds(nf_max(time, NF_MICROSECOND));
    stream->loss = (double)(progress->sent - nf_min(progress->delivered, progress->sent)) /
                   (double)nf_max(progress->sent, 1);
}

static nf_time thread_time(void)
{
    struct timespec time = {0};

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (nf_time)time.tv_sec * NF_SECOND + (nf_time)time.tv_nsec;
}

static void drive(struct run *run)
{
    struct nf_transports *transports = run->streams->prober.transports;

    while (!is_over(run)) {
        nf_time deadline = send_batches(run);

        deadline = nf_min(nf_min(deadline, send_tail_probes(run)), run->ends_at + SILENCE_MAX);
        nf_transports_flush(transports);
        nf_transports_poll(transports, nf_poller_wait(&transports->poller, deadline),
                           &run->receiver);
        nf_transports_flush(transports);
        run->now = nf_now();
    }
}

struct run_options {
    double rate;   /* For which the windows are sized, or 0 to leave them to the queues. */
    nf_time quota; /* Each stream ends with what it carries at that rate in this time, unless 0. */
    nf_time warm_up;
    nf_time limit;
};

static void begin_stream(struct run *run, uint32_t index, const struct run_options *options)
{
    const struct nf_stream *stream = &run->streams->at[index];
    struct progress *progress = &run->of[index];
    double hellos = options->rate * stream->weight / 8 / stream->block; /* In a second. */
    nf_time rtt = nf_max(stream->least_rtt, run->streams->long_rtt) * 5 / 4 + 2 * ENOUGH_QUEUED;

    *progress = (struct progress){UINT64_MAX, stream->window, .rtt = stream->least_rtt};
    if (options->quota > 0)
        progress->quota = (uint64_t)(hellos * nf_seconds(options->quota)) + 1;
    if (options->rate > 0) {
        progress->window = nf_min((uint64_t)(hellos * nf_seconds(rtt)) + 1, stream->window);
        run->window_wanted += progress->window;
    }
}

static void run_streams(struct nf_streams *streams, struct run_options options)
{
    struct nf_congestion *congestion = &streams->congestion;
    struct progress *of = nf_need(calloc(streams->count + 1, sizeof *of));
    nf_time now = nf_now();
    nf_time used = thread_time();
    struct run run = {{receive}, streams, of, now, now, now + options.warm_up, now + options.limit};

    for (uint32_t i = 0; i < streams->count; i++) {
        if (streams->at[i].weight > 0 && streams->at[i].block > 0)
            begin_stream(&run, i, &options);
    }
    nf_congestion_restart(congestion);
    if (run.window_wanted > 0 && !nf_congestion_was_met(congestion))
        congestion->window = (uint32_t)nf_max(run.window_wanted, congestion->min_window);
    drive(&run);
    for (uint32_t i = 0; i < streams->count; i++)
        conclude(&run, &streams->at[i], &of[i]);
    streams->busy = (double)(thread_time() - used) / (double)nf_max(run.now - now, options.limit);
    free(of);
}

void nf_streams_explore(struct nf_streams *streams, nf_time duration)
{
    uint32_t running = 0;
    uint32_t window = 0;

    for (uint32_t i = 0; i < streams->count; i++) {
        running += streams->at[i].weight > 0;
        window += streams->at[i].window;
    }
    nf_congestion_init(&streams->congestion, running, (uint32_t)nf_max(window, WINDOW_MIN),
                       streams->long_rtt, &streams->counters);
    run_streams(streams, (struct run_options){.warm_up = duration / 2, .limit = duration});
}

void nf_streams_run_for(struct nf_streams *streams, double rate, nf_time duration)
{
    run_streams(streams, (struct run_options){rate, .warm_up = duration / 2, .limit = duration});
}

void nf_streams_deliver(struct nf_streams *streams, double rate, nf_time duration)
{
    run_streams(streams, (struct run_options){rate, duration, .limit = OVERRUN_MAX * duration});
}
