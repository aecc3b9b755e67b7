#include "support/trace.h"

#include "test.h"

#include <stdio.h>

#define NAME_SIZE 16

static struct trace current;
static nf_time started_at;

/* ---- Writing ---- */

static void name_host(const struct nf_sim_host *host, char name[NAME_SIZE])
{
    const struct nf_scenario *scenario = host->world->scenario;

    if (host->number < scenario->ranks)
        snprintf(name, NAME_SIZE, "r%u", host->number);
    else if (host->number < scenario->ranks + scenario->aggregators)
        snprintf(name, NAME_SIZE, "a%u", host->number - scenario->ranks);
    else
        snprintf(name, NAME_SIZE, "c");
}

static const char *describe(struct nf_arena *arena, const struct nf_message *message)
{
    uint32_t present = 0;

    switch (message->type) {
    case NF_MSG_PROPOSAL:
        for (uint32_t i = 0; i < message->proposal.aggregators_count; i++)
            present += message->proposal.aggregators[i].absence == NF_PRESENT;
        return nf_arena_print(arena, " aggregators=%u epoch=%u%s", present, message->proposal.epoch,
                              message->proposal.stand_in   ? " stand_in"
                              : message->proposal.isolated ? " isolated"
                                                           : "");
    case NF_MSG_BUILD:
        return nf_arena_print(arena, " block=%u", message->build.block);
    case NF_MSG_FENCE:
        return nf_arena_print(arena, " lanes=%#llx black_hole=%d",
                              (unsigned long long)message->fence.lanes, message->fence.black_hole);
    case NF_MSG_TROUBLE:
        if (message->trouble.outage)
            return " outage";
        return message->trouble.black_hole ? " black_hole" : " silent";
    case NF_MSG_CLEAR:
        return message->clear.hold ? " hold" : " release";
    case NF_MSG_FAILURE:
        return nf_arena_print(arena, " %s", message->failure.error.message);
    case NF_MSG_REFUSAL:
        return nf_arena_print(arena, " %s", message->refusal.error.message);
    default:
        return "";
    }
}

static void observe(void *context, struct nf_channel *channel, const struct nf_message *message)
{
    struct trace *trace = context;
    struct trace_line line = {.channel = channel};
    char from[NAME_SIZE];
    char to[NAME_SIZE];

    if (nf_message_is_periodic(message))
        return;
    name_host(nf_sim_channel_host(channel), from);
    name_host(nf_sim_channel_host(nf_sim_channel_peer(channel)), to);
    snprintf(line.text, sizeof line.text, "%s > %s %s%.200s", from, to, nf_message_name(message),
             describe(&trace->arena, message));
    NF_PUSH(&trace->arena, trace->lines, line);
}

/* ---- Reading ---- */

static void step(struct trace *trace, const char *awaited)
{
    if (!nf_sim_step(&trace->sim))
        fail_msg("the job has ended before '%s': %s", awaited, trace->sim.world.failure.message);
}

static const struct trace_line *next_line(struct trace *trace, const char *awaited)
{
    while (trace->read == trace->lines.count)
        step(trace, awaited);
    trace->channel = trace->lines.at[trace->read].channel;
    return &trace->lines.at[trace->read++];
}

static bool matches(const char *text, const char *line)
{
    size_t length = strlen(line);

    return strncmp(text, line, length) == 0 && (text[length] == '\0' || text[length] == ' ');
}

static bool have_same_hosts(const char *a, const char *b)
{
    char names[4][NAME_SIZE];

    assert_int_equal(sscanf(a, "%15s > %15s", names[0], names[1]), 2);
    assert_int_equal(sscanf(b, "%15s > %15s", names[2], names[3]), 2);
    return (strcmp(names[0], names[2]) == 0 && strcmp(names[1], names[3]) == 0) ||
           (strcmp(names[0], names[3]) == 0 && strcmp(names[1], names[2]) == 0);
}

static bool is_followed(const char *text, const char *const *lines)
{
    while (*lines && !have_same_hosts(text, *lines))
        lines++;
    return *lines != NULL;
}

void expect_lines(struct trace *trace, const char *const *lines)
{
    for (const char *const *line = lines; *line;) {
        const char *text = next_line(trace, *line)->text;

        if (!is_followed(text, lines))
            continue;
        if (!matches(text, *line))
            fail_msg("line %td is '%s', and not '%s'", line - lines + 1, text, *line);
        line++;
    }
}

void skip_to(struct trace *trace, const char *line)
{
    while (!matches(next_line(trace, line)->text, line))
        continue;
}

/* ---- Running ---- */

struct nf_scenario small_job(uint32_t ranks, uint32_t aggregators)
{
    return (struct nf_scenario){
        .ranks = ranks,
        .aggregators = aggregators,
        .flows = 1,
        .block = 1440,
        .window = 4,
        .first_sequence = NF_FIRST_SEQUENCE,
        .links = {.delay = 100 * NF_MICROSECOND},
        .timeout = 30 * NF_SECOND,
        .uses_codec = true,
        .staggered = true,
        .operations = 8,
        .depth = 1,
        .pause = 150 * NF_MILLISECOND,
        .bytes = 128 * NF_KIB,
        .uniform = true,
    };
}

struct trace *start(struct nf_scenario scenario)
{
    if (current.sim.world.scenario) {
        nf_sim_free(&current.sim);
        nf_arena_free(&current.arena);
    }
    current = (struct trace){scenario};
    current.scenario.observe = observe;
    current.scenario.context = &current;
    nf_sim_init(&current.sim, &current.scenario);
    started_at = current.sim.world.now;
    return &current;
}

void run_into_operation(struct trace *trace)
{
    while (trace->sim.world.jobs[0].joined < trace->scenario.ranks)
        step(trace, "all ranks have joined");
    uint64_t packets = trace->sim.world.network.packets + 20 * (uint64_t)trace->scenario.ranks;
    while (trace->sim.world.network.packets < packets)
        step(trace, "an operation");
    trace->read = trace->lines.count;
}

void run_for(struct trace *trace, nf_time duration)
{
    nf_time until = trace->sim.world.now + duration;

    /* An event without effect, so that the clock stops there. */
    nf_events_push(&trace->sim.world.events,
                   (struct nf_event){.at = until, .kind = NF_EVENT_WAKE_CONTROL});
    while (trace->sim.world.now < until)
        step(trace, "the time is up");
    trace->read = trace->lines.count;
}

const struct nf_sim_report *finish(struct trace *trace)
{
    struct nf_error error;

    if (!nf_sim_finish(&trace->sim, &error))
        fail_msg("seed %llu: %s", (unsigned long long)trace->scenario.seed, error.message);
    return &trace->sim.report;
}

struct nf_sim_host *host(struct trace *trace, const char *name)
{
    const struct nf_scenario *scenario = &trace->scenario;
    uint32_t first =
        name[0] == 'r' ? 0 : scenario->ranks + (name[0] == 'c' ? scenario->aggregators : 0);

    return trace->sim.world.hosts[first + strtoul(name + 1, NULL, 10)];
}

double elapsed(const struct trace *trace)
{
    return nf_seconds(trace->sim.world.now - started_at);
}
