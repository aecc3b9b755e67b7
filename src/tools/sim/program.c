#include "tools/sim/program.h"

#include <stdlib.h>

nf_time nf_sim_draw_stall(struct nf_sim_world *world)
{
    const struct nf_scenario *scenario = world->scenario;

    if (!nf_draw_chance(&world->data_random, scenario->stalls / scenario->ranks))
        return 0;
    return scenario->stall - nf_draw_below(&world->data_random, scenario->stall / 2 + 1);
}

/* A dead rank is noticed within 9/8 of the timeout, and a lane that is cut within 5/4. A rank that
 * freezes takes longer, and it may do so at each operation in flight. */
static nf_time error_bound(const struct nf_sim_world *world)
{
    const struct nf_scenario *scenario = world->scenario;

    return world->timeout * 5 / 4 + 2 * NF_SECOND +
           (scenario->stalls > 0 ? (scenario->depth + 1) * scenario->stall : 0);
}

/* If a channel breaks, a rank that has seen a mismatch may exit before it has said so. */
void nf_sim_check_error(const struct nf_sim_host *host, const struct nf_sim_job *job,
                        const struct nf_error *error, nf_time since, nf_time allowance)
{
    struct nf_sim_world *world = host->world;
    nf_time waited = world->now - nf_max(since, job->doomed_at);
    bool is_mismatch = job->has_mismatch && (error->status == NETFOLD_ERR_MISMATCH ||
                                             nf_sim_count_faults(&world->tally) > 0);

    if (!is_mismatch && !job->doomed_at)
        NF_SIM_FAIL(world, "rank %u fails without a cause: %s", host->number, error->message);
    else if (!is_mismatch && waited > error_bound(world) + allowance)
        NF_SIM_FAIL(world, "rank %u waited %.0f s for its error: %s", host->number,
                    nf_seconds(waited), error->message);
}

static void draw_calls(struct nf_sim_world *world, struct nf_sim_job *job,
                       const struct nf_plan *template)
{
    job->calls = NF_NEW(&world->arena, struct nf_sim_call, job->scenario.operations);
    for (uint32_t i = 0; i < job->scenario.operations; i++) {
        if (!nf_sim_call_draw(&job->calls[i], &job->scenario, template, i))
            (void)nf_fail_memory(&world->failure);
    }
}

void nf_sim_program_init(struct nf_sim_program *program, struct nf_sim_host *host,
                         struct nf_sim_job *job, struct nf_datapath *datapath,
                         const struct nf_plan *template)
{
    uint32_t operations = job->scenario.operations;

    *program = (struct nf_sim_program){
        host,      job, datapath, template, nf_need(calloc(operations, sizeof *program->parts)),
        operations};
    if (job->joined++ == 0)
        draw_calls(host->world, job, template);
}

void nf_sim_program_free(struct nf_sim_program *program)
{
    for (uint32_t i = program->ended; i < program->started; i++)
        nf_sim_part_release(&program->parts[i]);
    free(program->parts);
    *program = (struct nf_sim_program){0};
}

static bool is_mismatched(const struct nf_sim_program *program, uint32_t index)
{
    return program->job->scenario.mismatch && index == program->job->scenario.operations - 1;
}

static bool may_start(const struct nf_sim_program *program)
{
    const struct nf_scenario *scenario = &program->job->scenario;
    bool awaits_pair = scenario->sharded && scenario->uniform && program->started % 2 == 0 &&
                       program->started > program->ended;

    return program->started < program->limit && !awaits_pair &&
           program->started - program->ended < scenario->depth;
}

static void freeze(struct nf_sim_host *host, nf_time duration)
{
    struct nf_sim_world *world = host->world;

    if (duration == 0 || world->now < world->outage_calm_at)
        return;
    host->frozen_until = world->now + duration;
    world->calm_at = nf_max(world->calm_at, host->frozen_until + duration);
}

void nf_sim_program_start(struct nf_sim_program *program)
{
    struct nf_sim_host *host = program->host;
    struct nf_sim_world *world = host->world;
    uint32_t rank = program->datapath->rank;

    if (!may_start(program) || world->now < host->next_operation_at)
        return;
    struct nf_sim_call call = program->job->calls[program->started];
    if (is_mismatched(program, program->started) &&
        call.salt / 8 % program->template->ranks == rank) {
        call = nf_sim_call_alter(call);
        program->job->has_mismatch = true;
    }
    struct nf_sim_part *part = &program->parts[program->started++];
    if (!nf_sim_part_prepare(part, &call, program->template, rank,
                             world->scenario->site || nf_draw_chance(&world->data_random, 0.5))) {
        (void)nf_fail_memory(&world->failure);
        return;
    }
    nf_datapath_start(program->datapath, &part->operation);
    program->started_at = world->now;
    host->next_operation_at = world->now + world->scenario->pause + nf_sim_draw_stall(world);
    freeze(host, nf_sim_draw_stall(world));
}

static void check_outcome(struct nf_sim_program *program, uint32_t index)
{
    struct nf_sim_host *host = program->host;
    const struct nf_sim_part *part = &program->parts[index];
    const char *fault = NULL;

    if (part->operation.state == NF_FAILED) {
        nf_sim_check_error(host, program->job, &program->datapath->error, program->started_at, 0);
        program->has_failed = true;
        program->limit = program->started;
    } else if (is_mismatched(program, index)) {
        fault = "a mismatch went unseen";
    } else if (!nf_sim_part_is_right(part, &program->job->calls[index],
                                     program->job->scenario.ranks)) {
        fault = "the result is wrong";
    }
    if (fault)
        NF_SIM_FAIL(host->world, "rank %u, operation %u: %s", host->number, index + 1, fault);
}

nf_time nf_sim_program_collect(struct nf_sim_program *program)
{
    struct nf_sim_world *world = program->host->world;
    struct nf_sim_job *job = program->job;

    while (program->ended < program->started &&
           program->parts[program->ended].operation.state != NF_RUNNING) {
        check_outcome(program, program->ended);
        nf_sim_part_release(&program->parts[program->ended++]);
        if (program->ended + 1 == job->scenario.operations)
            world->last_started_at = world->now;
        job->finished += program->ended == job->scenario.operations && !program->has_failed;
    }
    return may_start(program) ? program->host->next_operation_at : NF_NEVER;
}
