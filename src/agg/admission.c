#include "agg/admission.h"

#include "agg/requests.h"
#include "agg/subnets.h"
#include "base/clock.h"
#include "daemon/event_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* When a leader vanishes, the other ranks may still need to ask for their last results. */
#define ORPHAN_KEPT (2 * NF_SECOND)
#define AUTHORIZATION_TIMEOUT (5 * NF_SECOND)
#define PROBE_KEPT (10 * NF_SECOND)
#define PENDING_MAX 256 /* Probes and waiting jobs, for one key. */
/* A job takes a lane for each thread that it is offered. With less than this, a lane is slow. */
#define MEMORY_FOR_A_THREAD NF_MIB
/* A job is offered one part in this many of the unused memory, so several can take the offer. */
#define LOAN_PARTS 8

enum state {
    WAITING,  /* For the controller's authorization. */
    PROBING,  /* Hellos are echoed, but there is no region. */
    ADMITTED, /* The job has a region. */
};

struct nf_lease {
    struct nf_handler handler;
    struct nf_admission *admission;
    struct nf_lease *next;
    struct nf_channel *channel; /* NULL once the leader has vanished. */
    enum state state;
    nf_time ends_at;
    struct nf_leaseholder holder;
    struct nf_address asked; /* The first address that the leader lists for this aggregator. */
    struct nf_job job;
    uint64_t loan;                /* The bytes that its nodes take beyond its region. */
    struct nf_job_record *record; /* NULL for a probe. */
};

/* Returns NULL if the lease is not worth remembering: only a diagnosis names the job. */
static const char *outcome_of(const struct nf_lease *lease, const struct nf_error *why)
{
    if (lease->state != ADMITTED || lease->record->diagnosed_at == 0)
        return NULL;
    if (why)
        return why->message;
    return lease->channel ? "it has left" : "its leader has vanished";
}

/* The leader is told `why`, unless that is NULL. */
static void end_lease(struct nf_lease *lease, const struct nf_error *why)
{
    struct nf_admission *admission = lease->admission;
    struct nf_lease **link = &admission->leases;

    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    nf_job_record_close(lease->record, &admission->ended, outcome_of(lease, why));
    if (why && lease->channel)
        nf_channel_send(lease->channel, NF_MESSAGE(REFUSAL, .refusal = {*why}));
    nf_channel_close(lease->channel);
    if (lease->job.shards)
        nf_dataplane_remove(admission->dataplane, &lease->job);
    admission->turned_away += why && lease->state == WAITING;
    if (lease->state == ADMITTED) {
        admission->jobs--;
        admission->lent -= lease->loan;
        admission->changes++;
    }
    explicit_bzero(&lease->job.sealing, sizeof lease->job.sealing);
    free(lease);
}

uint64_t nf_admission_reserved(const struct nf_admission *admission)
{
    return admission->jobs * admission->config->job_memory + admission->lent;
}

/* A tenant's quota counts regions, and the kernel's engine has room for no more than one. */
static uint64_t lendable(const struct nf_lease *lease)
{
    const struct nf_admission *admission = lease->admission;

    if (!admission->config->lends || admission->xdp || nf_key_is_tenants(lease->holder.key))
        return 0;
    return admission->config->memory - nf_admission_reserved(admission) + lease->loan;
}

static bool install(struct nf_lease *lease, const struct nf_install *request,
                    struct nf_error *error)
{
    struct nf_admission *admission = lease->admission;
    uint64_t region = admission->config->job_memory;
    uint64_t memory = region + nf_min(lendable(lease), NF_LOAN_MAX);

    if (!nf_request_install(admission->dataplane, &lease->job, &memory, request, lease->channel,
                            error))
        return false;
    admission->lent -= lease->loan;
    lease->loan = memory - nf_min(memory, region);
    admission->lent += lease->loan;
    return true;
}

static bool take_diagnosis(struct nf_lease *lease, const struct nf_diagnosis *diagnosis,
                           struct nf_error *error)
{
    if (diagnosis->ranks_count > NF_AGGREGATOR_SUMMARIES_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the diagnosis lists more than %d ranks",
                       NF_AGGREGATOR_SUMMARIES_MAX);
    return nf_job_record_take(lease->record, diagnosis, error);
}

static bool answer_request(struct nf_lease *lease, const struct nf_message *request,
                           struct nf_error *error)
{
    const struct nf_admission *admission = lease->admission;

    if (lease->state == ADMITTED && request->type == NF_MSG_VALIDATE)
        return nf_request_validate(admission->dataplane, &lease->job, &request->validate,
                                   lease->channel, error);
    if (lease->state == ADMITTED && request->type == NF_MSG_INSTALL)
        return install(lease, &request->install, error);
    if (lease->record && request->type == NF_MSG_DIAGNOSIS)
        return take_diagnosis(lease, &request->diagnosis, error);
    *error = nf_message_unexpected(request);
    return false;
}

static void handle_event(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_lease *lease = NF_CONTAINER(handler, struct nf_lease, handler);
    const struct nf_message *message = event->message;
    struct nf_error error;

    if (event->kind == NF_CHANNEL_CLOSED) {
        lease->channel = NULL;
        lease->ends_at = lease->state == ADMITTED ? nf_now() + ORPHAN_KEPT : 0;
    } else if (message->type == NF_MSG_CLOSE || message->type == NF_MSG_REFUSAL) {
        end_lease(lease, NULL);
    } else if (!nf_daemon_answer_heartbeat(lease->channel, message) &&
               !answer_request(lease, message, &error)) {
        end_lease(lease, &error);
    }
}

/* ---- Admitting a job ---- */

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

static void send_offer(struct nf_lease *lease)
{
    const struct nf_admission *admission = lease->admission;
    const struct nf_agg_config *config = admission->config;
    uint64_t lacking = supply_functions(&lease->job.catalog, admission->plugins);
    struct nf_subnet subnets[NF_SUBNETS_MAX];
    uint64_t threads = nf_min(nf_dataplane_threads(admission->dataplane),
                              nf_divide_up(config->job_memory, MEMORY_FOR_A_THREAD));

    struct nf_opened offer = {(uint32_t)threads, config->job_memory,
                              nf_dataplane_buffer(admission->dataplane), lacking};

    offer.loan = nf_min(lendable(lease) / LOAN_PARTS, NF_LOAN_MAX);
    if (lease->state == PROBING)
        offer.source = *nf_channel_peer(lease->channel);
    if (!nf_address_is_any(&config->advertise))
        offer.advertise = config->advertise;
    offer.subnets = subnets;
    offer.subnets_count = nf_agg_list_subnets(config, subnets);
    nf_channel_send(lease->channel, NF_MESSAGE(OPENED, .opened = offer));
}

static bool has_room(const struct nf_admission *admission, struct nf_error *error)
{
    if (admission->draining)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "it is draining");
    uint64_t unused = admission->config->memory - nf_admission_reserved(admission);

    return (admission->jobs < NF_LEASES_MAX && unused >= admission->config->job_memory) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "its memory is taken by other jobs");
}

static bool is_allowed(const struct nf_lease *lease, struct nf_error *error)
{
    return !lease->job.sealing.is_clear || !lease->admission->config->requires_encryption ||
           nf_fail(error, NETFOLD_ERR_INVALID, "its operator forbids NETFOLD_ENCRYPT=off");
}

static void admit(struct nf_lease *lease, enum state state)
{
    struct nf_admission *admission = lease->admission;
    struct nf_error error;

    if (!is_allowed(lease, &error) || (state == ADMITTED && !has_room(admission, &error)) ||
        !nf_dataplane_add(admission->dataplane, &lease->job, &error)) {
        end_lease(lease, &error);
        return;
    }
    lease->state = state;
    lease->ends_at = state == ADMITTED ? NF_NEVER : nf_now() + PROBE_KEPT;
    if (state == ADMITTED) {
        admission->jobs++;
        admission->admitted++;
        admission->changes++;
    }
    if (state == ADMITTED && admission->xdp && !lease->job.sealing.is_clear)
        nf_log_event(NF_INFO, "a job is folded by the threads", "{ss}", "why",
                     "XDP cannot decrypt, and takes only jobs with NETFOLD_ENCRYPT=off");
    send_offer(lease);
}

/* A leader that reconnects has lost its last channel, though this side may not know yet. Returns
 * whether the job has a lease here already, by way of another of this host's addresses. */
static bool is_duplicate(struct nf_lease *lease)
{
    for (struct nf_lease *other = lease->next; other; other = other->next) {
        if (other->holder.job != lease->holder.job || other->state == PROBING ||
            strcmp(nf_key_tenant(other->holder.key).text, nf_key_tenant(lease->holder.key).text) !=
                0)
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
    uint32_t pending = 0;

    for (const struct nf_lease *other = lease->next; other; other = other->next)
        pending += other->state != ADMITTED && strcmp(other->holder.key, lease->holder.key) == 0;
    return pending < PENDING_MAX || nf_fail(error, NETFOLD_ERR_SYSTEM,
                                            "it has %d other requests with this key", PENDING_MAX);
}

static void ask_controller(struct nf_lease *lease)
{
    struct nf_reconnect *controller = lease->admission->controller;

    lease->ends_at = controller->ready ? nf_now() + AUTHORIZATION_TIMEOUT : 0;
    nf_reconnect_send(controller, NF_MESSAGE(AUTHORIZE, .authorize = lease->holder));
}

static void open_lease(struct nf_lease *lease, const struct nf_open *request)
{
    struct nf_error error;

    lease->job.token = request->token;
    lease->job.sealing = request->sealing;
    lease->holder.job = request->job;
    lease->asked = request->asked;
    nf_catalog_from_names(&lease->job.catalog, request->operators, request->operators_count);
    if (is_duplicate(lease)) {
        nf_channel_send(lease->channel, NF_MESSAGE(DUPLICATE));
        end_lease(lease, NULL);
        return;
    }
    lease->record = nf_job_record_open(&lease->admission->ended, request->job, lease->holder.key);
    if (!lease->record) {
        (void)nf_fail_memory(&error);
        end_lease(lease, &error);
    } else if (nf_key_is_tenants(lease->holder.key)) {
        ask_controller(lease);
    } else {
        admit(lease, ADMITTED);
    }
}

void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const struct nf_message *request)
{
    struct nf_lease *lease = calloc(1, sizeof *lease);
    struct nf_error error;

    if (!lease) {
        (void)nf_fail_memory(&error);
        nf_channel_refuse(channel, &error);
        return;
    }
    *lease = (struct nf_lease){{handle_event}, admission, admission->leases, channel};
    admission->leases = lease;
    snprintf(lease->holder.key, sizeof lease->holder.key, "%s", nf_channel_key(channel));
    nf_channel_adopt(channel, &lease->handler);
    if (!may_ask(lease, &error)) {
        end_lease(lease, &error);
    } else if (request->type == NF_MSG_PROBE) {
        lease->job.token = request->probe.token;
        lease->job.sealing = request->probe.sealing;
        admit(lease, PROBING);
    } else {
        open_lease(lease, &request->open);
    }
}

void nf_admission_authorize(struct nf_admission *admission, const struct nf_authorization *answer)
{
    for (struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->holder.job != answer->holder.job || lease->state == PROBING ||
            strcmp(lease->holder.key, answer->holder.key) != 0)
            continue;
        if (answer->refusal.status != NETFOLD_OK)
            end_lease(lease, &answer->refusal);
        else if (lease->state == WAITING && lease->channel)
            admit(lease, ADMITTED);
        return;
    }
}

/* ---- All leases ---- */

bool nf_admission_has_job(const struct nf_admission *admission, const char *key, uint64_t job)
{
    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->state == ADMITTED && lease->holder.job == job &&
            strcmp(lease->holder.key, key) == 0)
            return true;
    }
    return false;
}

struct nf_lease_report nf_admission_describe(const struct nf_admission *admission,
                                             struct nf_arena *arena)
{
    struct nf_lease_report leases = {NF_NEW(arena, struct nf_leaseholder, admission->jobs), 0,
                                     admission->draining};

    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->state == ADMITTED)
            leases.holders[leases.holders_count++] = lease->holder;
    }
    return leases;
}

json_t *nf_admission_list_jobs(const struct nf_admission *admission, struct nf_job_view *view,
                               const char *key)
{
    json_t *list = json_array();

    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->state == ADMITTED && nf_job_view_shows(view, lease->record) &&
            (!key || strcmp(key, lease->holder.key) == 0))
            json_array_insert_new(list, 0, nf_job_view_describe(view, lease->record));
    }
    return list;
}

uint64_t nf_admission_count_cause(const struct nf_admission *admission, netfold_cause cause)
{
    uint64_t count = 0;

    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next)
        count += lease->state == ADMITTED && lease->record->last.verdict.cause == cause;
    return count;
}

void nf_admission_drain(struct nf_admission *admission)
{
    admission->draining = true;
    admission->changes++;
    for (const struct nf_lease *lease = admission->leases; lease; lease = lease->next) {
        if (lease->state == ADMITTED && lease->channel)
            nf_channel_send(lease->channel, NF_MESSAGE(DRAIN));
    }
}

nf_time nf_admission_tick(struct nf_admission *admission)
{
    static const struct nf_error unanswered = {NETFOLD_ERR_SYSTEM,
                                               "its controller does not answer"};
    nf_time now = nf_now();
    nf_time deadline = NF_NEVER;

    for (struct nf_lease *lease = admission->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        if (lease->ends_at <= now)
            end_lease(lease, lease->state == WAITING ? &unanswered : NULL);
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
    nf_ended_jobs_clear(&admission->ended);
}
