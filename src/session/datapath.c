#include "session/datapath.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>

#define KEEPALIVE_EPOCH 0 /* No plan has it, because theirs are odd. */
#define LINKS_MAX 32
#define ECHOES_MAX 2048 /* That is more than a round of hellos on every path draws. */

void nf_datapath_init(struct nf_datapath *datapath, struct nf_sink *sink)
{
    *datapath = (struct nf_datapath){.awaited = NF_NO_LIMIT, .allowed = NF_NO_LIMIT};
    datapath->shard.first = &datapath->shard;
    datapath->verdict = NF_NO_VERDICT;
    nf_sealer_init(&datapath->sealer, sink);
    nf_path_meter_init(&datapath->path_meter, &datapath->sealer.sink, &datapath->now);
}

void nf_datapath_free(struct nf_datapath *datapath)
{
    nf_rank_destroy(datapath->core);
    nf_paths_free(&datapath->paths);
    free(datapath->echoes);
    nf_sealer_free(&datapath->sealer);
}

/* ---- Hellos ---- */

struct hello {
    struct nf_header header;
    struct nf_hello_note payload[NF_BLOCK_MAX / sizeof(struct nf_hello_note)];
};

/* The result points into `hello`. */
static struct nf_send write_hello(const struct nf_datapath *datapath, struct hello *hello,
                                  const struct nf_route *route, struct nf_header header,
                                  uint32_t index, uint32_t size)
{
    memset(hello->payload, 0, size);
    hello->payload->sent_at = datapath->now;
    hello->payload->index = index;
    hello->header = header;
    hello->header.token = datapath->token;
    hello->header.version = NF_PROTOCOL_VERSION;
    hello->header.kind = NF_HELLO;
    return (struct nf_send){route, &hello->header, hello->payload, size, 1};
}

static void send_hello(struct nf_datapath *datapath, const struct nf_route *route,
                       struct nf_header header, uint32_t index, uint32_t size)
{
    struct hello hello;
    struct nf_send send = write_hello(datapath, &hello, route, header, index, size);

    datapath->sealer.sink.send(&datapath->sealer.sink, &send);
}

/* The first round does not wait for the path's MTU, so a sound path needs no second. */
static void test_path(struct nf_datapath *datapath, uint32_t index)
{
    const struct nf_path *path = &datapath->paths.at[index];
    uint32_t size = datapath->paths.rounds == 1 ? path->pmtud.ceiling : path->pmtud.found.block;
    struct hello hello;

    nf_path_test_send(&path->test, &datapath->sealer.sink,
                      write_hello(datapath, &hello, &path->route, path->hello, index, size));
}

/* A short queue drops the end of a burst, so each round begins with another path. */
void nf_datapath_probe_paths(struct nf_datapath *datapath)
{
    uint64_t first = nf_mix(datapath->paths.rounds + datapath->rank) >> 1;

    for (uint32_t turn = 0; turn < datapath->paths.count; turn++) {
        uint32_t index = (uint32_t)((first + turn) % datapath->paths.count);
        const struct nf_path *path = &datapath->paths.at[index];
        uint32_t sizes[NF_PROBE_SIZES_MAX];
        uint32_t count = nf_pmtud_sizes(&path->pmtud, datapath->paths.rounds == 1, sizes);

        if (count == 0 && nf_path_needs_timing(path))
            sizes[count++] = NF_BLOCK_MIN;
        for (uint32_t i = 0; i < count; i++)
            send_hello(datapath, &path->route, path->hello, index, sizes[i]);
        if (nf_path_tries_fallback(&datapath->paths, path))
            send_hello(datapath, &path->fallback.route, path->hello, index, NF_BLOCK_MIN);
    }
    for (uint32_t turn = 0; turn < datapath->paths.count; turn++)
        test_path(datapath, (uint32_t)((first + turn) % datapath->paths.count));
}

void nf_datapath_send_keepalive(struct nf_datapath *datapath, const struct nf_route *route,
                                uint32_t link)
{
    send_hello(datapath, route, (struct nf_header){.epoch = KEEPALIVE_EPOCH}, link, NF_BLOCK_MIN);
}

static enum nf_verdict judge_echo(struct nf_datapath *datapath, const struct nf_echo *echo)
{
    const struct nf_packet *packet = &echo->packet;
    uint32_t index = echo->note.index;

    if (packet->header.epoch == KEEPALIVE_EPOCH && index < LINKS_MAX) {
        datapath->status.echoed |= 1U << index;
        datapath->has_news = true;
        return NF_ACCEPTED;
    }
    struct nf_path *path = index < datapath->paths.count ? &datapath->paths.at[index] : NULL;
    if (!path || path->hello.epoch != packet->header.epoch)
        return NF_STALE;
    if (echo->transport != path->route.transport) {
        path->fallback.has_echoed = true;
        return NF_ACCEPTED;
    }
    nf_paths_note_rtt(&datapath->paths, path,
                      echo->came_at - nf_min(echo->came_at, echo->note.sent_at));
    if (!nf_path_test_take_echo(&path->test, packet)) {
        path->timings += packet->length == NF_BLOCK_MIN;
        nf_pmtud_add_echo(&path->pmtud, packet->length);
    }
    datapath->has_news |= nf_paths_have_settled(&datapath->paths);
    return NF_ACCEPTED;
}

/* The first shard sends all hellos, also from the others' sockets, where their echoes then arrive.
 * One that finds no room is lost. */
static enum nf_verdict keep_echo(struct nf_datapath *datapath, const struct nf_echo *echo)
{
    if (!datapath->echoes)
        datapath->echoes = reallocarray(NULL, ECHOES_MAX, sizeof *datapath->echoes);
    if (datapath->echoes && datapath->echo_count < ECHOES_MAX)
        datapath->echoes[datapath->echo_count++] = *echo;
    datapath->has_news = true;
    return NF_ACCEPTED;
}

static enum nf_verdict take_echo(struct nf_datapath *datapath, const struct nf_packet *packet,
                                 const struct nf_route *from)
{
    struct nf_echo echo = {*packet, .transport = from->transport, .came_at = datapath->now};

    if (packet->header.purpose == NF_PURPOSE_TIMING)
        return nf_path_meter_take_echo(&datapath->path_meter, packet);
    if (packet->length < NF_BLOCK_MIN)
        return NF_MALFORMED;
    memcpy(&echo.note, packet->payload, sizeof echo.note);
    echo.packet.payload = NULL;
    return (datapath->shard.index > 0 ? keep_echo : judge_echo)(datapath, &echo);
}

/* ---- The core ---- */

static enum nf_verdict deliver(void *context, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_datapath *datapath = context;

    if (packet->header.kind == NF_HELLO)
        return nf_echo(&datapath->sealer.sink, packet, from);
    if (packet->header.kind == NF_ECHO)
        return take_echo(datapath, packet, from);
    nf_path_meter_count(&datapath->path_meter, packet, from);
    return datapath->core ? nf_rank_receive(datapath->core, packet, from, datapath->now) : NF_STALE;
}

enum nf_verdict nf_datapath_receive(struct nf_datapath *datapath, const struct nf_packet *packet,
                                    const struct nf_route *from)
{
    enum nf_verdict verdict = nf_unseal(&datapath->sealer, packet, from, deliver, datapath);

    if (verdict == NF_DAMAGED && datapath->core)
        nf_rank_count_damage(datapath->core);
    return verdict;
}

static void watch_for_overlap(struct nf_datapath *datapath, const struct nf_operation *operation)
{
    struct nf_datapath_status *status = &datapath->status;

    if (!status->overlaps &&
        nf_overlap_detect(&datapath->overlap_detector, operation, status->started, status->ended))
        status->overlaps = datapath->has_news = true;
}

static void note_call(struct nf_datapath *datapath)
{
    datapath->has_news |= datapath->status.is_watched;
    datapath->status.is_watched = false;
}

void nf_datapath_start(struct nf_datapath *datapath, struct nf_operation *operation)
{
    if (nf_datapath_has_failed(datapath)) {
        operation->state = NF_FAILED;
        return;
    }
    datapath->has_news |= ++datapath->status.started > datapath->allowed;
    if (nf_datapath_is_expecting(datapath)) {
        datapath->outer.has_operation = true;
        datapath->outer.operations++;
    }
    note_call(datapath);
    watch_for_overlap(datapath, operation);
    nf_rank_start(datapath->core, operation);
}

static void take_core_error(struct nf_datapath *datapath)
{
    const struct nf_error *error = nf_rank_error(datapath->core);
    uint32_t silent = nf_rank_silent_parent(datapath->core);

    datapath->error = *error;
    datapath->has_news = true;
    if (silent != NF_ABSENT && silent != NF_ROOT)
        nf_error_set(&datapath->error, error->status, "from rank %u by way of %s, %s",
                     datapath->rank, nf_epoch_participant_name(datapath->epoch, silent).text,
                     error->message);
}

static nf_time step_core(struct nf_datapath *datapath)
{
    struct nf_datapath_status *status = &datapath->status;
    struct nf_rank *core = datapath->core;
    nf_time deadline = nf_rank_step(core, datapath->now);
    uint64_t silent = nf_rank_silent_lanes(core);
    bool black_hole = nf_rank_sees_black_hole(core);

    status->ended = nf_rank_counters(core)->operations;
    datapath->has_news |= (silent & ~status->silent) || black_hole > status->black_hole;
    status->silent = silent;
    status->black_hole = black_hole;
    if (status->ended >= datapath->awaited) {
        datapath->awaited = NF_NO_LIMIT;
        datapath->has_news = true;
    }
    if (nf_rank_error(core) && !nf_datapath_has_failed(datapath))
        take_core_error(datapath);
    return deadline;
}

static void meter_calls(struct nf_datapath *datapath)
{
    struct nf_call_progress progress = nf_call_progress_of(nf_rank_oldest(datapath->core));

    if (progress.ordinal == 0 && nf_datapath_is_expecting(datapath))
        progress.ordinal = UINT64_MAX; /* No operation has it. */
    nf_call_meter_observe(&datapath->call_meter, progress, datapath->now);
}

nf_time nf_datapath_step(struct nf_datapath *datapath)
{
    if (!datapath->core)
        return NF_NEVER;
    nf_path_meter_step(&datapath->path_meter, datapath->was_idle);
    nf_time deadline = step_core(datapath);

    datapath->was_idle = deadline == NF_NEVER;
    meter_calls(datapath);
    return deadline;
}

void nf_datapath_step_untimed(struct nf_datapath *datapath)
{
    step_core(datapath);
}

void nf_datapath_expect(struct nf_datapath *datapath, const char *call, uint64_t bytes)
{
    struct nf_outer_calls *outer = &datapath->outer;

    outer->bare += nf_datapath_is_expecting(datapath) && !outer->has_operation;
    nf_utf8_copy(outer->name, sizeof outer->name, call ? call : "");
    outer->bytes = bytes;
    outer->has_operation = false;
    outer->started += nf_datapath_is_expecting(datapath);
    note_call(datapath);
    meter_calls(datapath);
}

/* ---- Shards ---- */

void nf_datapath_add_shard(struct nf_datapath *first, struct nf_datapath *further,
                           const struct nf_shard_driver *driver)
{
    struct nf_shard *last = &first->shard;

    while (last->next)
        last = last->next;
    last->next = &further->shard;
    first->shard.driver = further->shard.driver = driver;
    further->shard.first = &first->shard;
    further->shard.index = last->index + 1;
    further->rank = first->rank;
    further->token = first->token;
}

struct nf_datapath *nf_datapath_next_shard(struct nf_datapath *datapath)
{
    struct nf_shard *shard = &datapath->shard;
    struct nf_shard *next = shard->next;

    if (shard->index > 0)
        shard->driver->unlock(shard);
    if (!next)
        return NULL;
    next->driver->lock(next);
    return NF_CONTAINER(next, struct nf_datapath, shard);
}

/* The two clocks may differ, but agree on an echo's age. */
static void pass_echoes(struct nf_datapath *further, struct nf_datapath *first)
{
    for (uint32_t i = 0; i < further->echo_count; i++) {
        struct nf_echo *echo = &further->echoes[i];

        echo->came_at = first->now - (further->now - echo->came_at);
        judge_echo(first, echo);
    }
    free(further->echoes);
    further->echoes = NULL;
    further->echo_count = 0;
}

struct nf_datapath_status nf_datapath_gather(struct nf_datapath *first)
{
    struct nf_datapath_status all = first->status;

    NF_EACH_SHARD (each, first) {
        pass_echoes(each, first);
        all.offloaded |= each->core ? nf_rank_offloaded_lanes(each->core) : 0;
        all.silent |= each->status.silent;
        all.black_hole |= each->status.black_hole;
        if (nf_datapath_has_failed(each) && !nf_datapath_has_failed(first))
            first->error = each->error;
    }
    all.echoed = first->status.echoed;
    first->status.echoed = 0;
    return all;
}

struct nf_counters nf_datapath_counters(struct nf_datapath *first)
{
    struct nf_counters total = {0};

    if (!first->core)
        return total;
    NF_EACH_SHARD (each, first) {
        if (each->core)
            nf_counters_add(&total, nf_rank_counters(each->core));
    }
    /* Every shard has counted the same changes. */
    total.failovers = nf_rank_counters(first->core)->failovers;
    total.replans = nf_rank_counters(first->core)->replans;
    return total;
}

/* ---- Readings ---- */

static void read_calls(struct nf_datapath *first, struct nf_reading *reading)
{
    const struct nf_operation *oldest = nf_rank_oldest(first->core);
    const struct nf_call_meter *meter = &first->call_meter;
    bool is_outer = nf_datapath_is_expecting(first);

    meter_calls(first);
    reading->started = nf_datapath_calls(first);
    reading->ended =
        reading->started - (is_outer ? 1 : first->status.started - first->status.ended);
    reading->operations = first->status.ended;
    reading->bare_calls = first->outer.bare;
    reading->is_outside = is_outer && !oldest;
    reading->active = meter->active;
    reading->waited = meter->waited;
    reading->waited_squared = meter->waited_squared;
    reading->waiting = meter->progress.ordinal > 0 ? first->now - meter->progressed_at : 0;
    if (is_outer) {
        memcpy(reading->call, first->outer.name, sizeof reading->call);
        reading->bytes = first->outer.bytes;
    } else if (oldest) {
        nf_utf8_copy(reading->call, sizeof reading->call,
                     nf_collective_name(oldest->sparse ? NF_SPARSE_ALLREDUCE : oldest->collective));
        reading->bytes = oldest->bytes;
    }
}

/* The shards share the link, so its capacity is the sum of what each finds. */
struct nf_reading nf_datapath_read(struct nf_datapath *first)
{
    struct nf_counters counters = nf_datapath_counters(first);
    struct nf_path_medians found = nf_path_meter_read(&first->path_meter, first->epoch->plan.ranks);
    struct nf_reading reading = {
        .rank = first->rank,
        .delays = {found.rtt, found.in_links, found.in_rank, found.in_aggregator, found.aggregator},
#define COPY(kind, name) .totals.name = counters.name,
        NF_FIELDS_totals(COPY)
#undef COPY
    };

    read_calls(first, &reading);
    NF_EACH_SHARD (each, first) {
        const struct nf_path_meter *meter = &each->path_meter;

        reading.sent_bytes += meter->sent_bytes;
        reading.result_bytes += meter->result_bytes;
        reading.repaired_bytes += meter->repaired_bytes;
        reading.delays.capacity += nf_path_meter_read(meter, first->epoch->plan.ranks).capacity;
    }
    return reading;
}
