/* The session, in a small simulated job with an aggregator and a controller.
 *
 * The input's first byte picks the job. Each further step lets the job run, has time jump at a
 * host, causes a fault, or forges a valid message to a rank, on any channel or on a new one. A job
 * that is lied to may fail or stand still. It must not crash, leak, spin, or send a malformed
 * message. */
#include "fuzz.h"

#include "support/control.h"
#include "tools/sim/controller.h"
#include "tools/sim/sim.h"

#include <stdio.h>

#define RANKS 3
#define HOSTS (RANKS + 2)
#define STEPS_MAX 64
#define LAST_EVENTS 600

struct run {
    struct nf_sim sim;
    struct nf_sim_owner stranger;
    uint64_t sequences[HOSTS][HOSTS]; /* The last that each host has sent to each. */
    struct nf_message *latest[NF_MESSAGE_TYPES];
};

static void observe(void *context, struct nf_channel *channel, const struct nf_message *message)
{
    struct run *run = context;
    uint64_t *last = &run->sequences[nf_sim_channel_host(channel)->number]
                                    [nf_sim_channel_host(nf_sim_channel_peer(channel))->number];

    *last = nf_max(*last, message->sequence);
    nf_message_free(run->latest[message->type]);
    run->latest[message->type] = nf_message_copy(message);
}

static void ignore(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    (void)owner;
    (void)event;
}

static void check(struct nf_sim_world *world)
{
    if (world->failure.status == NF_SIM_MISUSE) {
        fprintf(stderr, "%s\n", world->failure.message);
        abort();
    }
    world->failure.status = NETFOLD_OK;
}

static void handle_events(struct run *run, uint32_t count)
{
    while (count-- > 0 && nf_sim_step(&run->sim))
        check(&run->sim.world);
}

/* Returns an open end that a rank has, or NULL. */
static struct nf_channel *pick_channel(const struct nf_sim_world *world, uint8_t choice)
{
    for (uint32_t i = 0; i < 2 * world->channels.count; i++) {
        uint32_t index = (choice + i) % (2 * world->channels.count);
        struct nf_channel *end = world->channels.at[index / 2];

        end = index % 2 ? nf_sim_channel_peer(end) : end;
        if (nf_sim_channel_is_open(end) && nf_sim_channel_host(end)->number < RANKS &&
            nf_sim_channel_host(nf_sim_channel_peer(end)) != nf_sim_channel_host(end))
            return end;
    }
    return NULL;
}

/* Half repeat a message of the job's own, whose fields fit its plans. */
static struct nf_message *make_message(const struct run *run, struct input *input)
{
    uint8_t choice = take_byte(input);
    const struct nf_message *earlier = run->latest[choice / 2 % NF_MESSAGE_TYPES];

    return choice % 2 && earlier ? nf_message_copy(earlier) : generate_message(input);
}

/* A message that is `numbered` takes the place of its link's next. */
static void forge(struct run *run, struct nf_channel *to, struct input *input, bool numbered)
{
    struct nf_message *message = make_message(run, input);
    struct nf_channel *from = nf_sim_channel_peer(to);

    if (numbered)
        message->sequence =
            ++run->sequences[nf_sim_channel_host(from)->number][nf_sim_channel_host(to)->number];
    nf_sim_channel_inject(from, message);
    nf_message_free(message);
}

static void dial(struct run *run, const struct nf_sim_host *rank, struct input *input)
{
    struct nf_channel_io *io = &run->stranger.io;
    struct nf_message *message = make_message(run, input);
    struct nf_error error;
    struct nf_channel *channel =
        io->dial(io, &(struct nf_dial){rank->address, .timeout = NF_SECOND}, &error);

    nf_sim_channel_inject(channel, message);
    nf_message_free(message);
}

static void take_step(struct run *run, struct input *input)
{
    struct nf_sim_world *world = &run->sim.world;
    uint8_t kind = take_byte(input) % 12;
    uint8_t choice = take_byte(input);
    struct nf_channel *channel = pick_channel(world, choice);
    struct nf_sim_host *rank = world->hosts[choice % RANKS];

    if (kind < 3)
        handle_events(run, 1U + choice);
    else if (kind < 6 && channel)
        forge(run, channel, input, kind < 5);
    else if (kind == 6)
        dial(run, rank, input);
    else if (kind == 7)
        world->hosts[choice % HOSTS]->frozen_until = world->now + (NF_MILLISECOND << choice / 12);
    else if (kind == 8 && channel)
        nf_sim_reset(channel, choice > INT8_MAX);
    else if (kind == 9)
        nf_sim_crash(world->hosts[RANKS + choice % 2], choice & 2, choice * NF_MILLISECOND);
    else if (kind == 10 && choice & 4)
        nf_sim_kill(rank, choice & 8);
    else if (kind == 10)
        nf_sim_depart(rank, choice & 8);
    else if (kind == 11)
        nf_sim_controller_assign(world->hosts[HOSTS - 1], choice);
}

static void fuzz_session(struct input input)
{
    uint8_t job = take_byte(&input);
    struct run run = {0};
    struct nf_scenario scenario = {
        .ranks = RANKS,
        .aggregators = 1,
        .flows = 1,
        .measures = job & 1,
        .random_trees = job & 2,
        .block = 64,
        .window = 2,
        .links = {.delay = NF_MILLISECOND},
        .timeout = NF_SECOND,
        .meets = job & 4,
        .controller = true,
        .uses_codec = job & 8,
        .staggered = true,
        .operations = 8,
        .depth = 2,
        .pause = 20 * NF_MILLISECOND,
        .bytes = 512,
        .uniform = true,
        .observe = observe,
        .context = &run,
    };

    nf_sim_init(&run.sim, &scenario);
    nf_sim_owner_init(&run.stranger, run.sim.world.hosts[HOSTS - 1], ignore);
    for (int step = 0; step < STEPS_MAX && input.size > 0; step++) {
        take_step(&run, &input);
        check(&run.sim.world);
    }
    handle_events(&run, LAST_EVENTS);
    nf_sim_free(&run.sim);
    check(&run.sim.world);
    for (unsigned type = 0; type < NF_MESSAGE_TYPES; type++)
        nf_message_free(run.latest[type]);
}

const struct target session_targets[] = {{"session", fuzz_session}, {0}};
