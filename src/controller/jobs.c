#include "controller/jobs.h"

#include "base/clock.h"
#include "daemon/journal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JOBS_MAX 4096        /* of one tenant */
#define PLANNED_JOBS_MAX 256 /* of those */
#define RANKS_PATIENCE (20 * NF_SECOND)
#define REPORT_PATIENCE (2 * NF_SECOND) /* after which its last throughput no longer counts */
#define SILENCE (60 * NF_SECOND)        /* a leader that was only suspended dials again */
#define CLAIM_BYTES_A_NODE 2048
#define CROSSING (20 * NF_MILLISECOND) /* a report may have left before an assignment came */
#define WEIGHT_MIN 0.01
#define WEIGHT_MAX 1000

struct nf_admitted *nf_jobs_find(const struct nf_controller *controller, const char *id)
{
    struct nf_admitted *job = controller->jobs;

    while (job && strcmp(job->id, id) != 0)
        job = job->next;
    return job;
}

bool nf_job_has(const struct nf_admitted *job, const struct nf_registered *aggregator)
{
    const json_t *address = NULL;
    size_t index = 0;

    json_array_foreach (nf_job_aggregators(job), index, address) {
        if (strcmp(json_string_value(address), aggregator->address.text) == 0)
            return true;
    }
    return false;
}

double nf_job_weight(const struct nf_admitted *job)
{
    double usual = nf_policy_quota(&job->controller->policy, job->tenant.text).weight;

    if (job->asked_weight <= 0)
        return usual;
    return fmin(fmax(job->asked_weight, WEIGHT_MIN), job->tenant.text[0] ? usual : WEIGHT_MAX);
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
        nf_journal(NF_INFO, "job gone", "{ss so so}", "id", job->id, "name",
                   nf_json_text(job->name), "why", nf_json_text(why));
    if (refusal)
        nf_channel_send(job->channel, nf_message_from_error(refusal));
    nf_channel_close(job->channel);
    controller->changed = true;
    controller->switching.due |= job->workers != NULL;
    controller->planning.due |= job->workers || json_array_size(nf_job_aggregators(job)) > 0;
    json_t *parts[] = {job->ranks,      job->claim, job->workers, job->nodes,
                       job->assignment, job->usage, job->traffic, job->report};
    for (size_t i = 0; i < NF_LENGTH(parts); i++)
        json_decref(parts[i]);
    free(job);
}

/* The planner's time grows with the jobs. Later ones are served as if they matched no nodes. */
static bool has_room_in_plan(const struct nf_admitted *job)
{
    uint32_t all = 0;
    uint32_t tenants = 0;

    for (const struct nf_admitted *other = job->controller->jobs; other; other = other->next) {
        all += other != job && other->workers;
        tenants +=
            other != job && other->workers && strcmp(other->tenant.text, job->tenant.text) == 0;
    }
    return all < NF_TOPO_JOBS_MAX && tenants < PLANNED_JOBS_MAX;
}

nf_numbers nf_job_workers(const struct nf_admitted *job, struct nf_arena *arena)
{
    nf_numbers workers = {0};

    for (size_t i = 0; i < json_array_size(job->workers); i++)
        NF_PUSH(arena, workers,
                nf_topo_find(job->controller->map.topology,
                             json_string_value(json_array_get(job->workers, i))));
    return workers;
}

void nf_job_find_paths(struct nf_admitted *job)
{
    struct nf_arena arena = {0};
    nf_numbers workers = nf_job_workers(job, &arena);
    const uint32_t *hops =
        workers.at ? nf_topo_survey(job->controller->map.topology, workers.at, 1, &arena).hops
                   : NULL;

    job->stranded = false;
    for (uint32_t i = 0; hops && i < workers.count; i++)
        job->stranded |= hops[workers.at[i]] == NF_NONE;
    nf_arena_free(&arena);
}

/* A rank on a node that the first cannot reach counts as one without a node. */
static void locate(struct nf_admitted *job)
{
    const struct nf_map *map = &job->controller->map;
    struct nf_arena arena = {0};
    uint32_t *places =
        map->topology ? NF_NEW(&arena, uint32_t, map->topology->nodes.count) : NULL; /* plus one */
    const uint32_t *hops = NULL;
    json_t *workers = json_array();
    json_t *nodes = json_array();

    for (uint32_t rank = 0; places && rank < job->size; rank++) {
        uint32_t node = nf_map_find(map, json_array_get(job->ranks, rank));

        if (node != NF_NONE && !hops)
            hops = nf_topo_reach(map->topology, node, &arena);
        if (node != NF_NONE && hops[node] != NF_NONE && places[node] == 0) {
            json_array_append_new(workers, json_string(nf_topo_name(map->topology, node)));
            places[node] = (uint32_t)json_array_size(workers);
        }
        json_array_append_new(nodes,
                              json_integer(node == NF_NONE ? -1 : (json_int_t)places[node] - 1));
    }
    if (json_array_size(workers) < 2 || !has_room_in_plan(job))
        nf_json_put(&workers, NULL);
    nf_json_put(&job->workers, workers);
    nf_json_put(&job->nodes, nodes);
    nf_json_put(&job->usage, NULL);
    nf_json_put(&job->traffic, NULL);
    nf_arena_free(&arena);
    job->controller->changed = true;
    job->controller->planning.due |= workers != NULL;
    job->controller->switching.due |= workers != NULL;
    nf_job_find_paths(job);
}

/* Rebuilds what an earlier controller gave the job, with no more in it than one would give. */
static json_t *copy_claim(const struct nf_admitted *job, json_t *given)
{
    const json_t *addresses = json_object_get(given, "aggregators");
    json_t *plan = json_object_get(given, "plan");
    json_t *seen = json_object();
    json_t *claim = json_pack("{ss s[]}", "type", "assign", "aggregators");

    for (size_t i = 0; i < nf_min(json_array_size(addresses), NF_AGGREGATORS_MAX); i++) {
        struct nf_address address = {0};

        nf_address_parse(json_string_value(json_array_get(addresses, i)), &address);
        if (!json_object_get(seen, nf_address_format(&address).text))
            json_array_append_new(json_object_get(claim, "aggregators"), nf_json_address(&address));
        json_object_set_new(seen, nf_address_format(&address).text, json_true());
    }
    size_t most = CLAIM_BYTES_A_NODE *
                  (json_array_size(job->workers) + nf_min(json_object_size(seen), job->size) + 1);
    if (plan && job->workers && json_equal(job->nodes, json_object_get(given, "nodes")) &&
        json_dumpb(plan, NULL, 0, JSON_COMPACT) <= most)
        json_object_update_new(claim, json_pack("{sO sO}", "plan", plan, "nodes", job->nodes));
    else if (plan || (json_object_size(seen) == 0 && !job->ordered))
        nf_json_put(&claim, json_object()); /* which does not hold */
    json_decref(seen);
    return claim;
}

/* Keeps only what is needed of each rank, however much a peer has sent. */
static void take_ranks(struct nf_admitted *job, const json_t *message)
{
    const json_t *ranks = json_object_get(message, "ranks");

    job->ranks = json_array();
    for (uint32_t i = 0; i < job->size; i++) {
        const json_t *rank = json_array_get(ranks, i);
        struct nf_address address = {0};

        nf_message_address(rank, "address", &address);
        json_array_append_new(job->ranks,
                              json_pack("{so so sb}", "address", nf_json_address(&address), "name",
                                        nf_json_count(nf_message_count(rank, "name")), "named",
                                        json_is_true(json_object_get(rank, "named"))));
    }
    locate(job);
    if (json_object_get(message, "assignment"))
        job->claim = copy_claim(job, json_object_get(message, "assignment"));
}

static void take_report(struct nf_admitted *job, const json_t *message)
{
    static const char *const kept[] = {"epoch",           "operations",   "contributed_bytes",
                                       "offloaded_bytes", "resent_bytes", "timeouts",
                                       "failovers",       "replans"};
    uint64_t bytes = nf_message_count(message, "contributed_bytes");
    nf_time now = nf_now();

    if (bytes > job->contributed.bytes)
        job->active_at = now;
    nf_odometer_read(&job->contributed, bytes, now);
    if (!json_is_true(json_object_get(message, "moving")) && now > job->assigned_at + CROSSING)
        nf_json_put(&job->traffic, json_incref(job->usage));
    if (job->clearing > 0 && nf_message_count(message, "cleared") == job->clearing) {
        job->clearing = 0;
        job->controller->changed = true;
    }
    nf_json_put(&job->report, json_object());
    for (size_t i = 0; i < NF_LENGTH(kept); i++)
        json_object_set_new(job->report, kept[i],
                            nf_json_count(nf_message_count(message, kept[i])));
}

static void take_message(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_admitted *job = NF_CONTAINER(handler, struct nf_admitted, handler);

    job->heard_at = nf_now();
    if (nf_daemon_answer_beat(channel, message))
        return;
    if (nf_message_is(message, "ranks") && !job->ranks)
        take_ranks(job, message);
    else if (nf_message_is(message, "report"))
        take_report(job, message);
    else if (nf_message_is(message, "close"))
        remove_job(job, "it has ended", NULL);
}

static void lose(struct nf_handler *handler, struct nf_channel *channel, const struct nf_error *why)
{
    struct nf_admitted *job = NF_CONTAINER(handler, struct nf_admitted, handler);

    (void)channel;
    job->channel = NULL;
    remove_job(job, why->message, NULL);
}

static bool read_request(struct nf_admitted *job, const json_t *request, struct nf_error *error)
{
    uint64_t id = 0;

    if (!nf_message_bytes(request, "job", &id, sizeof id) ||
        !nf_message_number(request, "size", 1, NF_RANKS_MAX, &job->size) ||
        !nf_message_number(request, "hosts", 1, job->size, &job->hosts))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
    json_t *spelling = nf_json_bytes(&id, sizeof id);
    snprintf(job->id, sizeof job->id, "%s", spelling ? json_string_value(spelling) : "");
    json_decref(spelling);
    snprintf(job->name, sizeof job->name, "%s", nf_message_text(request, "name"));
    snprintf(job->key, sizeof job->key, "%s", nf_channel_key(job->channel));
    job->tenant = nf_key_tenant(job->key);
    job->asked_weight = json_number_value(json_object_get(request, "weight"));
    job->ordered = json_is_true(json_object_get(request, "ordered"));
    job->require = json_is_true(json_object_get(request, "require"));
    job->running = json_is_true(json_object_get(request, "running"));
    job->admitted_at = job->active_at = job->heard_at = nf_now();
    job->weight = job->running ? UINT32_MAX : 0;
    return true;
}

/* A leader that comes again has lost its last channel, though this side may not know yet. */
static bool make_room(struct nf_admitted *job, struct nf_error *error)
{
    struct nf_admitted *earlier = nf_jobs_find(job->controller, job->id);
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

void nf_jobs_add(struct nf_controller *controller, struct nf_channel *channel,
                 const json_t *request)
{
    struct nf_admitted *job = calloc(1, sizeof *job);
    struct nf_error error;

    if (job)
        *job = (struct nf_admitted){{take_message, lose}, controller, NULL, channel};
    if (!(job ? read_request(job, request, &error) && make_room(job, &error)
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
    nf_journal(NF_INFO, "job admitted", "{ss so ss si sf}", "id", job->id, "name",
               nf_json_text(job->name), "tenant", job->tenant.text, "ranks", (int)job->size,
               "weight", nf_job_weight(job));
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
        if (now > job->contributed.read_at + REPORT_PATIENCE)
            job->contributed.rate = 0;
        if (!job->ranks && now > job->admitted_at + RANKS_PATIENCE)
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
}
