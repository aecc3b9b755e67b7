#include "controller/jobs.h"

#include "base/clock.h"
#include "daemon/event_log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JOBS_MAX 4096        /* For one tenant. */
#define PLANNED_JOBS_MAX 256 /* For one tenant. */
#define RANKS_TIMEOUT (20 * NF_SECOND)
#define REPORT_TIMEOUT (2 * NF_SECOND) /* After this, a job's last throughput no longer counts. */
#define SILENCE (60 * NF_SECOND)       /* A leader that was only suspended dials again. */
#define CLAIM_BYTES_A_NODE 2048
#define CROSSING (20 * NF_MILLISECOND) /* A report may have left before an assignment came. */
#define WEIGHT_MIN 0.01
#define WEIGHT_MAX 1000

struct nf_admitted *nf_jobs_find(const struct nf_controller *controller, uint64_t id)
{
    struct nf_admitted *job = controller->jobs;

    while (job && job->request.job != id)
        job = job->next;
    return job;
}

const struct nf_assignment *nf_job_assignment(const struct nf_admitted *job)
{
    static const struct nf_assignment empty;

    return job->assignment ? &job->assignment->assign : &empty;
}

bool nf_assignment_has(const struct nf_assignment *assignment, const struct nf_address *address)
{
    for (uint32_t i = 0; i < assignment->aggregators_count; i++) {
        if (memcmp(&assignment->aggregators[i].address, address, sizeof *address) == 0)
            return true;
    }
    return false;
}

bool nf_assignment_lists_same(const struct nf_assignment *a, const struct nf_assignment *b)
{
    return a->aggregators_count == b->aggregators_count &&
           (a->aggregators_count == 0 ||
            memcmp(a->aggregators, b->aggregators, a->aggregators_count * sizeof *a->aggregators) ==
                0);
}

bool nf_job_fits_plan(const struct nf_admitted *job, const struct nf_assignment *assignment)
{
    return assignment->plan && nf_job_has_workers(job) &&
           assignment->nodes_count == job->nodes.count &&
           memcmp(assignment->nodes, job->nodes.at, job->nodes.count * sizeof *job->nodes.at) == 0;
}

double nf_job_weight(const struct nf_admitted *job)
{
    double usual = nf_policy_quota(&job->controller->policy, job->tenant.text).weight;

    if (job->request.weight <= 0)
        return usual;
    return fmin(fmax(job->request.weight, WEIGHT_MIN), job->tenant.text[0] ? usual : WEIGHT_MAX);
}

/* The leader is told `refusal`, unless that is NULL. */
static void remove_job(struct nf_admitted *job, const char *why, const struct nf_error *refusal)
{
    struct nf_controller *controller = job->controller;
    struct nf_admitted **link = &controller->jobs;

    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    if (why)
        nf_log_event(NF_INFO, "job gone", "{ss so so}", "id", job->record->id, "name",
                     nf_json_text(job->request.name), "why", nf_json_text(why));
    if (refusal)
        nf_channel_send(job->channel, NF_MESSAGE(REFUSAL, .refusal = {*refusal}));
    nf_channel_close(job->channel);
    controller->changed = true;
    controller->switching.due |= nf_job_has_workers(job);
    controller->planning.due |=
        nf_job_has_workers(job) || nf_job_assignment(job)->aggregators_count > 0;
    nf_job_record_close(job->record, &controller->ended, why);
    nf_message_free(job->claim);
    nf_message_free(job->assignment);
    nf_arena_free(&job->arena);
    free(job);
}

/* The planner's time grows with the jobs. Later ones are served as if they matched no nodes. */
static bool has_room_in_plan(const struct nf_admitted *job)
{
    uint32_t all = 0;
    uint32_t tenants = 0;

    for (const struct nf_admitted *other = job->controller->jobs; other; other = other->next) {
        all += other != job && nf_job_has_workers(other);
        tenants += other != job && nf_job_has_workers(other) &&
                   strcmp(other->tenant.text, job->tenant.text) == 0;
    }
    return all < NF_TOPO_JOBS_MAX && tenants < PLANNED_JOBS_MAX;
}

void nf_job_find_paths(struct nf_admitted *job)
{
    struct nf_arena arena = {0};
    const uint32_t *hops =
        nf_job_has_workers(job)
            ? nf_topo_survey(job->controller->map.topology, job->workers.at, 1, &arena).hops
            : NULL;

    job->stranded = false;
    for (uint32_t i = 0; hops && i < job->workers.count; i++)
        job->stranded |= hops[job->workers.at[i]] == NF_NONE;
    nf_arena_free(&arena);
}

/* A rank on a node that the first rank cannot reach counts as one without a node. */
static void find_workers(struct nf_admitted *job, const struct nf_map *map)
{
    struct nf_arena arena = {0};
    /* For each node, one more than its index among the workers, or 0. */
    uint32_t *places = NF_NEW(&arena, uint32_t, map->topology->nodes.count);
    const uint32_t *hops = NULL;

    for (uint32_t rank = 0; rank < job->request.size; rank++) {
        uint32_t node = nf_map_find(map, &job->ranks[rank]);

        if (node != NF_NONE && !hops)
            hops = nf_topo_reach(map->topology, node, &arena);
        if (node != NF_NONE && hops[node] != NF_NONE && places[node] == 0) {
            NF_PUSH(&job->arena, job->workers, node);
            places[node] = job->workers.count;
        }
        NF_PUSH(&job->arena, job->nodes,
                node == NF_NONE || places[node] == 0 ? UINT32_MAX : places[node] - 1);
    }
    nf_arena_free(&arena);
}

static void locate(struct nf_admitted *job)
{
    struct nf_controller *controller = job->controller;

    job->workers.count = job->nodes.count = job->usage.count = job->traffic.count = 0;
    if (controller->map.topology)
        find_workers(job, &controller->map);
    if (job->workers.count < 2 || !has_room_in_plan(job))
        job->workers.count = 0;
    controller->changed = true;
    controller->planning.due |= nf_job_has_workers(job);
    controller->switching.due |= nf_job_has_workers(job);
    nf_job_find_paths(job);
}

/* Copies what an earlier controller gave the job. Returns NULL if no controller would give that. */
static struct nf_message *copy_claim(const struct nf_admitted *job,
                                     const struct nf_assignment *given)
{
    struct nf_assigned_aggregator aggregators[NF_AGGREGATORS_MAX];
    struct nf_assignment claim = {aggregators};

    for (uint32_t i = 0; i < given->aggregators_count; i++) {
        if (!nf_assignment_has(&claim, &given->aggregators[i].address))
            aggregators[claim.aggregators_count++] = given->aggregators[i];
    }
    size_t plan_size_max =
        CLAIM_BYTES_A_NODE *
        (job->workers.count + nf_min(claim.aggregators_count, job->request.size) + 1);
    if (nf_job_fits_plan(job, given) && given->plan->size <= plan_size_max) {
        claim.plan = given->plan;
        claim.nodes = given->nodes;
        claim.nodes_count = given->nodes_count;
    } else if (given->plan || (claim.aggregators_count == 0 && !job->request.ordered)) {
        return NULL;
    }
    return nf_message_copy(NF_MESSAGE(ASSIGN, .assign = claim));
}

static bool take_ranks(struct nf_admitted *job, const struct nf_ranks *ranks,
                       struct nf_error *error)
{
    if (ranks->ranks_count != job->request.size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the job has %u ranks, and lists %u",
                       job->request.size, ranks->ranks_count);
    job->ranks = nf_arena_copy(&job->arena, ranks->ranks, ranks->ranks_count, sizeof *job->ranks);
    locate(job);
    job->has_claim = ranks->assigned;
    job->claim = ranks->assigned ? copy_claim(job, &ranks->assignment) : NULL;
    return true;
}

static void take_report(struct nf_admitted *job, const struct nf_report *report)
{
    nf_time now = nf_now();

    if (report->contributed_bytes > job->contributed.bytes)
        job->active_at = now;
    nf_rate_meter_read(&job->contributed, report->contributed_bytes, now);
    if (!report->moving && now > job->assigned_at + CROSSING)
        NF_COPY_LIST(&job->arena, job->traffic, job->usage);
    if (job->pending_clear > 0 && report->cleared == job->pending_clear) {
        job->pending_clear = 0;
        job->controller->changed = true;
    }
    job->epoch = report->epoch;
}

static void take_message(struct nf_admitted *job, const struct nf_message *message)
{
    struct nf_error error;

    job->heard_at = nf_now();
    if (message->type == NF_MSG_RANKS && !job->ranks) {
        if (!take_ranks(job, &message->ranks, &error))
            remove_job(job, error.message, &error);
    } else if (message->type == NF_MSG_REPORT) {
        take_report(job, &message->report);
    } else if (message->type == NF_MSG_DIAGNOSIS) {
        if (!nf_job_record_take(job->record, &message->diagnosis, &error))
            remove_job(job, error.message, &error);
    } else if (message->type == NF_MSG_CLOSE) {
        remove_job(job, "it has ended", NULL);
    } else if (message->type == NF_MSG_REFUSAL) {
        remove_job(job, message->refusal.error.message, NULL);
    } else if (!nf_daemon_answer_heartbeat(job->channel, message)) {
        error = nf_message_unexpected(message);
        remove_job(job, error.message, &error);
    }
}

static void handle_event(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_admitted *job = NF_CONTAINER(handler, struct nf_admitted, handler);

    if (event->kind == NF_CHANNEL_CLOSED) {
        job->channel = NULL;
        remove_job(job, event->why.message, NULL);
    } else {
        take_message(job, event->message);
    }
}

static bool read_request(struct nf_admitted *job, const struct nf_admit *request,
                         struct nf_error *error)
{
    if (request->hosts > request->size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the job has more hosts than ranks");
    job->request = *request;
    snprintf(job->key, sizeof job->key, "%s", nf_channel_key(job->channel));
    job->tenant = nf_key_tenant(job->key);
    job->admitted_at = job->active_at = job->heard_at = nf_now();
    job->weight = request->running ? UINT32_MAX : 0;
    return true;
}

/* A leader that reconnects has lost its last channel, though this side may not know yet. */
static bool make_room(struct nf_admitted *job, struct nf_error *error)
{
    struct nf_admitted *earlier = nf_jobs_find(job->controller, job->request.job);
    uint32_t count = 0;

    if (earlier && strcmp(earlier->key, job->key) != 0)
        return nf_fail(error, NETFOLD_ERR_KEY, "that job has another key");
    if (earlier)
        remove_job(earlier, "it has come again", NULL);
    for (const struct nf_admitted *other = job->controller->jobs; other; other = other->next)
        count += strcmp(other->tenant.text, job->tenant.text) == 0;
    return count < JOBS_MAX ||
           nf_fail(error, NETFOLD_ERR_NETWORK, "this tenant has %d jobs already", JOBS_MAX);
}

static bool open_record(struct nf_admitted *job, struct nf_error *error)
{
    job->record = nf_job_record_open(&job->controller->ended, job->request.job, job->key);
    if (!job->record)
        return nf_fail_memory(error);
    memcpy(job->record->name, job->request.name, sizeof job->record->name);
    job->record->size = job->request.size;
    job->record->hosts = job->request.hosts;
    return true;
}

void nf_jobs_add(struct nf_controller *controller, struct nf_channel *channel,
                 const struct nf_admit *request)
{
    struct nf_admitted *job = calloc(1, sizeof *job);
    struct nf_error error;

    if (job)
        *job = (struct nf_admitted){{handle_event}, controller, NULL, channel};
    if (!(job ? read_request(job, request, &error) && make_room(job, &error) &&
                    open_record(job, &error)
              : nf_fail_memory(&error))) {
        controller->refused++;
        nf_channel_refuse(channel, &error);
        free(job);
        return;
    }
    struct nf_admitted **end = &controller->jobs;
    while (*end)
        end = &(*end)->next;
    *end = job;
    controller->admitted++;
    nf_channel_adopt(channel, &job->handler);
    nf_channel_trust(channel);
    nf_log_event(NF_INFO, "job admitted", "{ss so ss si sf}", "id", job->record->id, "name",
                 nf_json_text(job->request.name), "tenant", job->tenant.text, "ranks",
                 (int)job->request.size, "weight", nf_job_weight(job));
}

void nf_jobs_refresh(struct nf_controller *controller)
{
    struct nf_error error;

    for (struct nf_admitted *job = controller->jobs, *next = NULL; job; job = next) {
        next = job->next;
        if (!nf_policy_allows(&controller->policy, job->key, &error))
            remove_job(job, error.message, &error);
        else if (job->ranks)
            locate(job);
    }
}

void nf_jobs_expire(struct nf_controller *controller, nf_time now)
{
    for (struct nf_admitted *job = controller->jobs, *next = NULL; job; job = next) {
        next = job->next;
        if (now > job->contributed.read_at + REPORT_TIMEOUT)
            job->contributed.rate = 0;
        if (!job->ranks && now > job->admitted_at + RANKS_TIMEOUT)
            remove_job(job, "it never named its ranks", NULL);
        else if (now > job->heard_at + SILENCE && !nf_channel_has_input(job->channel))
            remove_job(job, "it is silent", NULL);
    }
}

void nf_jobs_clear(struct nf_controller *controller)
{
    for (struct nf_admitted *job = controller->jobs, *next = NULL; job; job = next) {
        next = job->next;
        remove_job(job, NULL, NULL);
    }
    nf_ended_jobs_clear(&controller->ended);
}
