#include "client/track.h"

#include "base/clock.h"
#include "base/process.h"
#include "client/trace.h"
#include "session/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Keeps the code that writes events out of the way of the calls that write none. */
#define COLD __attribute__((cold, noinline))

#define CALLS_MAX 256 /* Those that start while so many are in flight are left out. */
#define LONG_SLICE NF_MILLISECOND
#define TALLY_INTERVAL (10 * NF_MILLISECOND)

/* An operation or a wait. Its beginning and its end are two events, so one that hangs is seen.
 *
 * Reading the clock twice would slow the quickest calls by a fifth. So while the trace has no room,
 * a slice takes its time from the engine's next turn, and is shown only if it turns out long. */
struct slice {
    nf_time since; /* 0 until a turn has seen it. */
    bool is_shown;
};

struct call {
    struct slice slice;
    uint64_t ordinal;
    uint64_t bytes;
    enum nf_collective collective;
};

struct nf_track {
    uint32_t id;
    uint32_t waiters;
    struct slice wait;
    uint64_t ended_before_wait;
    nf_time paused_at; /* When the wait timed out, or 0 if it has not. */
    uint64_t ended;    /* Operations. */
    uint64_t left_out;
    nf_time next_tally;

    struct { /* What the trace has been told. */
        uint64_t left_out;
        uint64_t resent_bytes;
        uint64_t failovers;
        uint64_t plans;
        bool has_ended;
    } told;
    struct call calls[CALLS_MAX];
};

/* A JSON string, with its quotes. A byte can become six. */
struct quoted {
    char text[6 * sizeof(struct nf_error)];
};

static struct quoted quote(const char *text)
{
    struct quoted quoted = {""};
    json_t *string = nf_json_text(text);
    size_t size = json_dumpb(string, quoted.text, sizeof quoted.text, JSON_ENCODE_ANY);

    json_decref(string);
    return size > 0 && size < sizeof quoted.text ? quoted : (struct quoted){"\"\""};
}

/* The numbers of a job's ranks are consecutive, so that a viewer lists them together and in order.
 */
struct nf_track *nf_track_create(uint64_t token, uint32_t rank)
{
    struct nf_track *track = nf_trace_is_on() ? calloc(1, sizeof *track) : NULL;

    if (track)
        track->id = 1 + (uint32_t)(nf_mix(token) % (INT32_MAX - NF_RANKS_MAX)) + rank;
    return track;
}

void nf_track_name(const struct nf_track *track, const char *job, uint32_t rank, uint32_t size)
{
    struct nf_error title;

    nf_error_set(&title, NETFOLD_OK, "rank %u of %u (%s, pid %d): %s", rank, size,
                 nf_host_name().text, getpid(), job);
    nf_trace_add('M', track->id, nf_now(), "\"name\":\"process_name\",\"args\":{\"name\":%s}",
                 quote(title.message).text);
    nf_trace_add('M', track->id, nf_now(),
                 "\"name\":\"thread_name\",\"args\":{\"name\":\"rank %u\"}", rank);
}

/* Whether a slice that is not shown has gone on for so long that it must be. */
static bool has_grown_long(struct slice *slice, nf_time now)
{
    if (slice->since == 0)
        slice->since = now;
    return !slice->is_shown && now >= slice->since + LONG_SLICE;
}

/* ---- Operations. They may overlap, so they are asynchronous slices. ---- */

#define CALL_MEMBERS "\"cat\":\"netfold\",\"name\":\"%s\",\"id2\":{\"local\":\"%u\"}"

static COLD void show_call(struct nf_track *track, struct call *call, nf_time since)
{
    call->slice = (struct slice){since, true};
    nf_trace_add('b', track->id, since,
                 CALL_MEMBERS ",\"args\":{\"call\":%" PRIu64 ",\"bytes\":%" PRIu64 "}",
                 nf_collective_name(call->collective), (unsigned)(call - track->calls),
                 call->ordinal, call->bytes);
}

static COLD void show_end(const struct nf_track *track, const struct call *call)
{
    nf_trace_add('e', track->id, nf_now(), CALL_MEMBERS, nf_collective_name(call->collective),
                 (unsigned)(call - track->calls));
}

void nf_track_start(struct nf_track *track, const struct nf_datapath *datapath,
                    const struct nf_operation *operation)
{
    uint64_t ordinal = datapath->status.started + 1;
    struct call *call = &track->calls[ordinal % CALLS_MAX];

    if (ordinal - track->ended > CALLS_MAX || nf_datapath_has_failed(datapath))
        return;
    *call = operation->sparse
                ? (struct call){.ordinal = ordinal, .collective = NF_SPARSE_ALLREDUCE}
                : (struct call){{0}, ordinal, operation->bytes, operation->collective};
    if (nf_trace_has_room())
        show_call(track, call, nf_now());
}

/* The first that the track has not seen end, or NULL. */
static struct call *oldest_call(struct nf_track *track)
{
    struct call *call = &track->calls[(track->ended + 1) % CALLS_MAX];

    return call->ordinal == track->ended + 1 ? call : NULL;
}

/* Operations end in the order in which they start. */
static inline void end_calls(struct nf_track *track, uint64_t ended)
{
    for (; track->ended < ended; track->ended++) {
        const struct call *call = oldest_call(track);

        if (call && call->slice.is_shown)
            show_end(track, call);
        else
            track->left_out++;
    }
}

static void observe_calls(struct nf_track *track, const struct nf_datapath *datapath, nf_time now)
{
    const struct nf_datapath_status *status = &datapath->status;
    struct call *call = oldest_call(track);

    if (call && has_grown_long(&call->slice, now))
        show_call(track, call, call->slice.since);
    end_calls(track, nf_rank_error(datapath->core) ? status->started : status->ended);
    call = oldest_call(track);
    if (call && call->slice.since == 0)
        call->slice.since = now;
}

/* ---- Waiting ----
 *
 * The MPI shim and Python wait in a loop of short timeouts. That shows as one wait, or it would
 * take all the room in the trace. So a wait that times out only pauses, until it is clear that no
 * other follows. */

static COLD void show_wait(struct nf_track *track, nf_time since)
{
    track->wait = (struct slice){since, true};
    nf_trace_add('B', track->id, since, "\"name\":\"waiting\"");
}

static void close_wait(struct nf_track *track)
{
    if (track->wait.is_shown)
        nf_trace_add('E', track->id, track->paused_at ? track->paused_at : nf_now(),
                     "\"name\":\"waiting\"");
    track->wait = (struct slice){0};
    track->paused_at = 0;
}

static bool has_waited_in_vain(const struct nf_track *track)
{
    return track->ended == track->ended_before_wait && !track->told.has_ended;
}

static bool may_resume_wait(const struct nf_track *track, nf_time now)
{
    return has_waited_in_vain(track) && now < track->paused_at + LONG_SLICE;
}

void nf_track_begin_wait(struct nf_track *track)
{
    if (track->waiters++ > 0)
        return;
    if (track->paused_at && !may_resume_wait(track, nf_now()))
        close_wait(track);
    track->paused_at = 0;
    track->ended_before_wait = track->ended;
    if (!track->wait.is_shown && nf_trace_has_room())
        show_wait(track, track->wait.since ? track->wait.since : nf_now());
}

/* An operation on the direct path may have ended without a turn. */
void nf_track_end_wait(struct nf_track *track, const struct nf_datapath *datapath)
{
    end_calls(track, datapath->status.ended);
    if (--track->waiters > 0)
        return;
    if (has_waited_in_vain(track))
        track->paused_at = nf_now();
    else
        close_wait(track);
}

/* ---- What befalls the job ---- */

/* These can change with every packet, so they are summed over an interval. */
static void tally(struct nf_track *track, const struct nf_datapath *datapath, nf_time now)
{
    uint64_t resent = nf_rank_counters(datapath->core)->resent_bytes;

    if (resent == track->told.resent_bytes && track->left_out == track->told.left_out)
        return;
    if (resent > track->told.resent_bytes)
        nf_trace_add('i', track->id, now,
                     "\"name\":\"retransmission\",\"args\":{\"bytes\":%" PRIu64 ",\"thread\":%u}",
                     resent - track->told.resent_bytes, datapath->shard.index);
    if (track->left_out > track->told.left_out)
        nf_trace_add('C', track->id, now, "\"name\":\"calls\",\"args\":{\"left out\":%" PRIu64 "}",
                     track->left_out);
    track->told.resent_bytes = resent;
    track->told.left_out = track->left_out;
    track->next_tally = now + TALLY_INTERVAL;
}

static void show_plan(const struct nf_track *track, const struct nf_datapath *datapath, nf_time now)
{
    const struct nf_plan *plan = &datapath->epoch->plan;
    uint32_t offloaded = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        offloaded += nf_plan_has_aggregator(plan, lane);
    bool ranks_fold = offloaded < plan->lane_count && datapath->unaided;
    nf_trace_add('i', track->id, now,
                 "\"name\":\"plan\",\"args\":{\"lanes\":%u,\"offloaded lanes\":%u,\"block\":%u,"
                 "\"why ranks fold\":%s}",
                 plan->lane_count, offloaded, plan->block,
                 quote(ranks_fold ? datapath->unaided : "").text);
}

static void observe_changes(struct nf_track *track, const struct nf_datapath *datapath, nf_time now)
{
    const struct nf_counters *counters = nf_rank_counters(datapath->core);

    if (counters->failovers > track->told.failovers)
        nf_trace_add('i', track->id, now, "\"name\":\"failover\"");
    track->told.failovers = counters->failovers;
    if (counters->replans + 1 > track->told.plans)
        show_plan(track, datapath, now);
    track->told.plans = counters->replans + 1;
    if (nf_datapath_has_failed(datapath) && !track->told.has_ended) {
        nf_trace_add('i', track->id, now, "\"name\":\"end\",\"args\":{\"reason\":%s}",
                     quote(datapath->error.message).text);
        track->told.has_ended = true;
    }
}

void nf_track_observe(struct nf_track *track, const struct nf_datapath *datapath, nf_time now,
                      bool is_idle)
{
    if (!datapath->core)
        return;
    if (datapath->shard.index == 0) {
        observe_calls(track, datapath, now);
        if (track->waiters > 0 && has_grown_long(&track->wait, now))
            show_wait(track, track->wait.since);
        observe_changes(track, datapath, now);
        if (track->paused_at && !may_resume_wait(track, now))
            close_wait(track);
    }
    /* An idle job may not be stepped again for long, and one that has ended never. */
    if (now >= track->next_tally || (is_idle && (track->told.has_ended || nf_trace_has_room())))
        tally(track, datapath, now);
}
