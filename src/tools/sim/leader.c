#include "tools/sim/leader.h"

#include <stdlib.h>

static struct nf_rank *core_of(const struct nf_sim_leader *leader, uint32_t rank)
{
    return nf_sim_host_core(leader->hosts[rank]);
}

/* Half are noticed at once, as by a closed connection. The ranks have to find the others silent. */
static void crash(struct nf_sim_leader *leader)
{
    const struct nf_plan *plan = &leader->world->plan;

    if (plan->hosts == plan->ranks)
        return;
    uint32_t host =
        plan->ranks + (uint32_t)nf_draw_below(&leader->random, plan->hosts - plan->ranks);
    if (!nf_sim_host_crash(leader->hosts[host]))
        return;
    leader->tally.crashes++;
    leader->tally.second_crashes += leader->step != NF_SIM_IDLE;
    if (nf_draw_chance(&leader->random, 0.5))
        leader->lost |= nf_plan_lanes_of(plan, host);
}

static void announce(struct nf_sim_leader *leader, enum nf_sim_step step, nf_time now)
{
    struct nf_sim_world *world = leader->world;
    nf_time spread = world->scenario->links.delay << nf_draw_below(&leader->random, 6);

    leader->step = step;
    leader->unheard = world->plan.ranks;
    leader->finished = 0;
    for (uint32_t rank = 0; rank < world->plan.ranks; rank++)
        nf_events_push(&world->events,
                       (struct nf_event){.at = now + nf_draw_below(&leader->random, spread + 1),
                                         .kind = NF_EVENT_STEP,
                                         .host = rank});
    if (step <= NF_SIM_REPLAY && nf_draw_chance(&leader->random, 0.25))
        crash(leader);
}

static void fence(struct nf_sim_leader *leader, nf_time now)
{
    leader->fenced = leader->lost;
    free(leader->holdings);
    leader->holdings = calloc(nf_rank_holdings_size(core_of(leader, 0), leader->fenced), 1);
    leader->world->events.out_of_memory |= !leader->holdings;
    leader->wants_plan = true;
    leader->tally.failovers++;
    announce(leader, NF_SIM_FENCE, now);
}

/* Other trees, windows and shares, with the aggregators back or without any. */
static void draw_plan(struct nf_sim_leader *leader)
{
    struct nf_sim_world *world = leader->world;
    struct nf_scenario scenario = *world->scenario;

    scenario.plan_seed = nf_random(&leader->random);
    scenario.aggregators *= nf_draw_chance(&leader->random, 0.75);
    scenario.window = 1U << nf_draw_below(&leader->random, 8);
    nf_plan_free(&leader->old_plan);
    leader->old_plan = world->plan;
    if (!nf_scenario_plan(&scenario, world->machines, &world->plan, &world->failure))
        return;
    world->plan.epoch = (uint16_t)(leader->old_plan.epoch + 2);
    for (uint32_t host = world->plan.ranks; host < world->plan.hosts; host++)
        world->events.out_of_memory |= !nf_sim_host_adopt_plan(leader->hosts[host]);
    leader->wants_plan = false;
    leader->tally.replans++;
}

static bool all_finished(struct nf_sim_leader *leader)
{
    while (leader->finished < leader->world->plan.ranks &&
           nf_rank_counters(core_of(leader, leader->finished))->operations >= leader->last)
        leader->finished++;
    return leader->finished == leader->world->plan.ranks;
}

/* The job runs on meanwhile, so now and then whole operations run on stand-ins. */
static nf_time draw_draft_time(struct nf_sim_leader *leader)
{
    return nf_draw_chance(&leader->random, 0.2) ? 1000 * leader->world->scenario->links.delay : 0;
}

/* Every rank has taken the step. */
static void go_on(struct nf_sim_leader *leader, nf_time now)
{
    bool may_fence = leader->step != NF_SIM_FENCE && leader->step != NF_SIM_BUILD;

    leader->lost &= nf_rank_offloaded_lanes(core_of(leader, 0));
    if (leader->lost && may_fence) {
        fence(leader, now);
    } else if (leader->step == NF_SIM_FINISH) {
        if (!all_finished(leader))
            return;
        draw_plan(leader);
        announce(leader, NF_SIM_BUILD, now);
    } else if (leader->step == NF_SIM_REPLAY) {
        announce(leader, NF_SIM_START, now);
    } else if (leader->step != NF_SIM_IDLE && leader->step != NF_SIM_START) {
        announce(leader, leader->step + 1, now);
    } else if (leader->wants_plan) {
        leader->last = 0;
        announce(leader, NF_SIM_HOLD, now + draw_draft_time(leader));
    } else {
        leader->step = NF_SIM_IDLE;
    }
}

static void upset(struct nf_sim_leader *leader)
{
    const struct nf_sim_world *world = leader->world;

    if (leader->upset_at == 0)
        leader->random = nf_mix(world->scenario->seed + 4);
    else if (nf_draw_chance(&leader->random, 0.7))
        crash(leader);
    else
        leader->wants_plan = true;
    leader->upset_at = world->network.packets + 1 +
                       nf_draw_below(&leader->random, 16U << nf_draw_below(&leader->random, 11));
    if (leader->upsets++ == world->scenario->upsets)
        leader->upset_at = UINT64_MAX;
}

void nf_sim_leader_watch(struct nf_sim_leader *leader, uint32_t host, nf_time now)
{
    const struct nf_sim_world *world = leader->world;

    if (world->network.packets >= leader->upset_at)
        upset(leader);
    if (host < world->plan.ranks && leader->step != NF_SIM_BUILD &&
        nf_rank_silent_lanes(core_of(leader, host)))
        leader->lost |= nf_plan_lanes_sharing_aggregators(
            &world->plan, nf_rank_silent_lanes(core_of(leader, host)));
    if (leader->unheard == 0)
        go_on(leader, now);
}

static bool take_step(struct nf_sim_leader *leader, uint32_t rank)
{
    struct nf_rank *core = core_of(leader, rank);

    switch (leader->step) {
    case NF_SIM_FENCE:
        nf_rank_fence(core, leader->fenced, leader->holdings);
        return true;
    case NF_SIM_REPLAY:
        return nf_sim_host_replay(leader->hosts[rank], leader->fenced, leader->holdings);
    case NF_SIM_HOLD:
        nf_rank_hold(core, nf_rank_begun(core));
        leader->last = nf_max(leader->last, nf_rank_begun(core));
        return true;
    case NF_SIM_BUILD:
        return nf_sim_host_adopt_plan(leader->hosts[rank]);
    default:
        nf_rank_hold(core, leader->step == NF_SIM_FINISH ? leader->last : UINT64_MAX);
        return true;
    }
}

void nf_sim_leader_reach(struct nf_sim_leader *leader, struct nf_event event)
{
    if (!nf_sim_host_interrupt(leader->hosts[event.host], event))
        return;
    leader->world->events.out_of_memory |= !take_step(leader, event.host);
    leader->unheard--;
}

void nf_sim_leader_release(struct nf_sim_leader *leader)
{
    free(leader->holdings);
    nf_plan_free(&leader->old_plan);
}
