#include "agg/admission.h"

#include "agg/requests.h"
#include "base/clock.h"
#include "channel/operators.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* When a leader vanishes, the other ranks may still need to ask for their last results. */
#define ORPHAN_KEPT (2 * NF_SECOND)
#define RULING_PATIENCE (5 * NF_SECOND)
#define PROBE_KEPT (10 * NF_SECOND)
#define UNSEATED_MAX 256 /* probes and waiting jobs, for one key */
/* A job takes a lane for each thread that it is offered. With less than this, a lane is slow. */
#define MEMORY_FOR_A_THREAD NF_MIB

enum state {
    WAITING,
    PROBING,
    SEATED
};

struct nf_lease {
    struct nf_handler handler;
    struct nf_admission *admission;
    struct nf_lease *next;
    struct nf_channel *channel; /* NULL in an orphan */
    enum state state;
    nf_time ends_at;
    uint64_t id;             /* the job's */
    struct nf_address asked; /* the first that the leader lists for this aggregator */
    char key[NF_KEY_NAME_MAX + 1];
    struct nf_job job;
};

static bool is_tenants(const struct nf_lease *lease)
{
    return nf_key_tenant(lease->key).text[0] != '\0';
}

/* The leader is told `why`, unless that is NULL. */
static void end_lease(struct nf_lease *lease, const struct nf_error *why)
{
    struct nf_admission *admission = lease->admission;
    struct nf_lease **link = &admission->leases;

    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    if (why && lease->channel)
        nf_channel_send(lease->channel, nf_message_from_error(why));
    nf_channel_close(lease->channel);
    if (lease->job.shards)
        nf_dataplane_remove(admission->dataplane, &lease->job);
    admission->turned_away += why && lease->state == WAITING;
    if (lease->state == SEATED) {
        admission->jobs--;
        admission->changes++;
    }
    free(lease);
}

static void take_message(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_lease *lease = NF_CONTAINER(handler, struct nf_lease, handler);
    const struct nf_admission *admission = lease->admission;
    struct nf_error error = {NETFOLD_ERR_SYSTEM, "out of memory"};
    bool greeting = nf_message_is(message, "greet");

    if (nf_daemon_answer_beat(channel, message))
        return;
    if (lease->state != SEATED || !(greeting || nf_message_is(message, "plan"))) {
        end_lease(lease, NULL); /* "close", or something that this version does not know */
        return;
    }
    json_t *answer = greeting ? nf_request_greet(admission->dataplane, &lease->job, message, &error)
                              : nf_request_plan(admission->dataplane, &lease->job,
                                                admission->config->job_memory, message, &error);
    if (answer)
        nf_channel_send(channel, answer);
    else
        end_lease(lease, &error);
}

static void orphan(struct nf_handler *handler, struct nf_channel *channel,
                   const struct nf_error *why)
{
    struct nf_lease *lease = NF_CONTAINER(handler, struct nf_lease, handler);

    (void)channel;
    (void)why;
    lease->channel = NULL;
    lease->ends_at = lease->state == SEATED ? nf_now() + ORPHAN_KEPT : 0;
}

/* ---- Letting one in ---- */

/* Returns a bit for each of the job's operators that has no function here. */
static uint64_t supply_functions(struct nf_catalog *wanted, const struct nf_catalog *plugins)
{
    uint64_t lacking = 0;

    for (uint32_t i = 0; i < wanted->count; i++) {
        const struct nf_operator *own = nf_catalog_find(plugins, &wanted->operators[i]);

        if (own && own->version == wanted->operators[i].version)
            wanted->operators[i].fold = own->fold;
        else
            lacking |= UINT64_C(1) << i;
    }
    return lacking;
}

static json_t *describe_offer(struct nf_lease *lease)
{
    const struct nf_admission *admission = lease->admission;
    const struct nf_agg_config *config = admission->config;
    uint64_t lacking = supply_functions(&lease->job.catalog, admission->plugins);
    uint64_t threads =
        nf_min(config->threads, nf_divide_up(config->job_memory, MEMORY_FOR_A_THREAD));

    return json_pack("{ss si so so so so*}", "type", "opened", "threads", (int)threads, "memory",
                     nf_json_count(config->job_memory), "buffer",
                     nf_json_count(nf_dataplane_buffer(admission->dataplane)), "lacks",
                     nf_json_bytes(&lacking, sizeof lacking), "advertise",
                     nf_address_is_any(&config->advertise) ? NULL
                                                           : nf_json_address(&config->advertise));
}

static bool has_room(const struct nf_admission *admission, struct nf_error *error)
{
    if (admission->draining)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "it is draining");
    return (admission->jobs + 1) * admission->config->job_memory <= admission->config->memory ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "its memory is taken by other jobs");
}

static void let_in(struct nf_lease *lease, enum state state)
{
    struct nf_admission *admission = lease->admission;
    struct nf_error error;

    if ((state == SEATED && !has_room(admission, &error)) ||
        !nf_dataplane_add(admission->dataplane, &lease->job, &error)) {
        end_lease(lease, &error);
        return;
    }
    lease->state = state;
    lease->ends_at = state == SEATED ? NF_NEVER : nf_now() + PROBE_KEPT;
    if (state == SEATED) {
        admission->jobs++;
        admission->admitted++;
        admission->changes++;
    }
    nf_channel_send(lease->channel, describe_offer(lease));
}

/* A leader that comes again has lost its last channel, though this side may not know yet. Returns
 * whether the job has a lease here already, by way of another of this host's addresses. */
static bool is_twin(struct nf_lease *lease)
{
    for (struct nf_lease *other = lease->next; other; other = other->next) {
        if (other->id != lease->id || other->state == PROBING ||
            strcmp(nf_key_tenant(other->key).text, nf_key_tenant(lease->key).text) != 0)
            continue;
        if (other->channel && memcmp(&other->asked, &lease->asked, sizeof lease->asked) != 0)
            return true;
        end_lease(other, NULL);
        break;
    }
    return false;
}

static bool may_ask(const struct nf_lease *lease, struct nf_error *error)
{
    uint32_t unseated = 0;

    for (const struct nf_lease *other = lease->next; other; other = other->next)
        unseated += other->state != SEATED && strcmp(other->key, lease->key) == 0;
    return unseated < UNSEATED_MAX ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "it has %d other requests with this key",
                   UNSEATED_MAX);
}

static bool read_request(struct nf_lease *lease, const json_t *request, struct nf_error *error)
{
    return (nf_message_bytes(request, "token", &lease->job.token, sizeof lease->job.token) &&
            (nf_message_is(request, "probe") ||
             (nf_message_bytes(request, "job", &lease->id, sizeof lease->id) &&
              nf_message_address(request, "asked", &lease->asked))) &&
            nf_message_operators(request, &lease->job.catalog)) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
}

static void ask_controller(struct nf_lease *lease)
{
    struct nf_link *controller = lease->admission->controller;

    lease->ends_at = nf_link_ready(controller) ? nf_now() + RULING_PATIENCE : 0;
    nf_link_send(controller, json_pack("{ss so so}", "type", "may", "job",
                                       nf_json_bytes(&lease->id, sizeof lease->id), "key",
                                       nf_json_text(lease->key)));
}

void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const json_t *request)
{
    struct nf_lease *lease = calloc(1, sizeof *lease);
    struct nf_error error;

    if (!lease) {
        (void)nf_fail_memory(&error);
        nf_channel_refuse(channel, &error);
        return;
    }
    *lease = (struct nf_lease){{take_message, orphan}, admission, admission->leases, channel};
    admission->leases = lease;
    snprintf(lease->key, sizeof lease->key, "%s", nf_channel_key(channel));
    nf_channel_adopt(channel, &lease->handler);
    if (!read_request(lease, request, &error) || !may_ask(lease, &error)) {
        end_lease(lease, &error);
    } else if (nf_message_is(request, "probe")) {
        let_in(lease, PROBING);
    } else if (is_twin(lease)) {
        nf_channel_send(channel, json_pack("{ss}", "type", "twin"));
        end_lease(lease, NULL);
    } else if (is_tenants(lease)) {
        ask_controller(lease);
    } else {
        let_in(lease, SEATED);
    }
}

void nf_admission_rule(struct nf_admission *admission, uint64_t job, const char *key,
                       const struct nf_error *refusal)
{
    for (struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->id != job || lease->state == PROBING || strcmp(lease->key, key) != 0)
            continue;
        if (refusal)
            end_lease(lease, refusal);
        else if (lease->state == WAITING && lease->channel)
            let_in(lease, SEATED);
        return;
    }
}

/* ---- All of them ---- */

json_t *nf_admission_describe(const struct nf_admission *admission)
{
    json_t *leases = json_object();

    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        json_t *id = lease->state == SEATED ? nf_json_bytes(&lease->id, sizeof lease->id) : NULL;

        if (id)
            json_object_set_new(leases, json_string_value(id), nf_json_text(lease->key));
        json_decref(id);
    }
    return leases;
}

void nf_admission_drain(struct nf_admission *admission)
{
    admission->draining = true;
    admission->changes++;
    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->state == SEATED && lease->channel)
            nf_channel_send(lease->channel, json_pack("{ss}", "type", "drain"));
    }
}

nf_time nf_admission_tick(struct nf_admission *admission)
{
    static const struct nf_error unruled = {NETFOLD_ERR_SYSTEM, "its controller does not answer"};
    nf_time now = nf_now();
    nf_time deadline = NF_NEVER;

    for (struct nf_lease *lease = admission->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        if (lease->ends_at <= now)
            end_lease(lease, lease->state == WAITING ? &unruled : NULL);
        else
            deadline = nf_min(deadline, lease->ends_at);
    }
    return deadline;
}

void nf_admission_clear(struct nf_admission *admission)
{
    for (struct nf_lease *lease = admission->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        end_lease(lease, NULL);
    }
}
