#include "agg/admission.h"

#include "base/clock.h"
#include "net/operators.h"
#include "proto/plan.h"

#include <stdlib.h>

/* When a leader vanishes, the other ranks may still need to ask for their last results. */
#define ORPHAN_KEPT (2 * NF_SECOND)
/* A job takes a lane for each thread that it is offered. With less than this, a lane is slow. */
#define MEMORY_FOR_A_THREAD NF_MIB

struct nf_lease {
    struct nf_handler handler;
    struct nf_admission *admission;
    struct nf_lease *next;
    struct nf_channel *channel; /* NULL in an orphan */
    nf_time ends_at;
    uint64_t reserved; /* bytes */
    bool planned;
    struct nf_job job;
    struct nf_catalog catalog; /* the job's operators, with this aggregator's functions */
};

static void reserve(struct nf_lease *lease, uint64_t bytes)
{
    lease->admission->reserved += bytes - lease->reserved;
    lease->reserved = bytes;
}

static void end_lease(struct nf_lease *lease)
{
    struct nf_admission *admission = lease->admission;
    struct nf_lease **link = &admission->leases;

    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    nf_channel_close(lease->channel);
    nf_dataplane_remove(admission->dataplane, &lease->job);
    reserve(lease, 0);
    admission->jobs--;
    free(lease);
}

/* Returns the number of nodes, or 0. */
static uint32_t read_nodes(const struct nf_lease *lease, const json_t *plan,
                           struct nf_node_config configs[NF_LANES_MAX])
{
    const json_t *nodes = json_object_get(plan, "nodes");
    struct nf_node_config config = {
        .token = lease->job.token, .host = lease->job.host, .catalog = &lease->catalog};
    uint32_t epoch = 0;
    uint32_t count = 0;

    if (!nf_message_number(plan, "epoch", 0, UINT16_MAX, &epoch) ||
        !nf_message_number(plan, "first_sequence", 0, UINT32_MAX, &config.first_sequence) ||
        !nf_message_number(plan, "block", NF_BLOCK_MIN, NF_BLOCK_MAX, &config.block) ||
        config.block % NF_BLOCK_ALIGN != 0)
        return 0;
    config.epoch = (uint16_t)epoch;
    /* Lanes come in rising order, so none comes twice and all fit. */
    for (uint32_t lane = 0; count < json_array_size(nodes); lane++) {
        const json_t *node = json_array_get(nodes, count);
        uint32_t flow = 0;
        uint32_t place = 0;

        if (!nf_message_number(node, "lane", lane, NF_LANES_MAX - 1, &lane) ||
            !nf_message_number(node, "flow", 0, UINT8_MAX, &flow) ||
            !nf_message_number(node, "children", 1, NF_CHILDREN_MAX, &config.children) ||
            !nf_message_number(node, "window", 1, NF_WINDOW_MAX, &config.window) ||
            config.window != nf_power_below(config.window))
            return 0;
        config.root = !nf_message_number(node, "place", 0, NF_CHILDREN_MAX - 1, &place);
        config.child = (uint16_t)place;
        config.lane = (uint8_t)lane;
        config.flow = (uint8_t)flow;
        configs[count++] = config;
    }
    return count;
}

static bool grant(struct nf_lease *lease, const json_t *plan, struct nf_error *error)
{
    struct nf_dataplane *dataplane = lease->admission->dataplane;
    const json_t *nodes = json_object_get(plan, "nodes");
    struct nf_node_config configs[NF_LANES_MAX] = {0};
    uint32_t count = read_nodes(lease, plan, configs);
    uint64_t memory = 0;

    lease->planned = true;
    if (!json_is_array(nodes) || count != json_array_size(nodes))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the plan is malformed");
    for (uint32_t i = 0; i < count; i++)
        memory += nf_node_memory(&configs[i]);
    if (memory > lease->reserved)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "its --job-memory is too little for %u lanes",
                       count);
    if (!nf_dataplane_install(dataplane, &lease->job, configs, count, error))
        return false;
    reserve(lease, memory);
    nf_channel_send(lease->channel, json_pack("{ss si}", "type", "grant", "credit",
                                              (int)nf_dataplane_credit(dataplane, configs, count)));
    return true;
}

static bool read_greeting(const json_t *entry, struct nf_greeting *greeting)
{
    const json_t *sizes = json_object_get(entry, "sizes");
    uint32_t lane = 0;
    uint32_t flow = 0;
    uint32_t port = 0;
    bool ok = nf_message_number(entry, "lane", 0, NF_LANES_MAX - 1, &lane) &&
              nf_message_number(entry, "flow", 0, NF_FLOWS_MAX - 1, &flow) &&
              nf_message_number(entry, "port", 1, UINT16_MAX, &port);

    *greeting = (struct nf_greeting){(uint8_t)lane, (uint8_t)flow, {.port = (uint16_t)port}};
    for (size_t i = 0; i < nf_min(json_array_size(sizes), NF_HELLO_SIZES_MAX); i++)
        greeting->sizes[i] =
            (uint32_t)nf_min((uint64_t)json_integer_value(json_array_get(sizes, i)), NF_BLOCK_MAX);
    return ok && nf_message_bytes(entry, "ip", greeting->parent.ip, sizeof greeting->parent.ip);
}

/* An aggregator has no timer, so the leader asks again until enough has come back. */
static bool greet(struct nf_lease *lease, const json_t *request, struct nf_error *error)
{
    const json_t *lanes = json_object_get(request, "lanes");
    json_t *answers = json_array();
    bool ok = true;

    for (size_t i = 0; ok && i < nf_min(json_array_size(lanes), NF_LANES_MAX); i++) {
        struct nf_greeting greeting;

        ok = (read_greeting(json_array_get(lanes, i), &greeting) ||
              nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed")) &&
             nf_dataplane_greet(lease->admission->dataplane, &lease->job, &greeting, error);
        json_array_append_new(answers, json_pack("{si sI sI}", "block", (int)greeting.echoes.block,
                                                 "count", (json_int_t)greeting.echoes.count, "host",
                                                 (json_int_t)greeting.echoes.answerer));
    }
    if (ok)
        nf_channel_send(lease->channel, json_pack("{ss sO}", "type", "echoes", "lanes", answers));
    json_decref(answers);
    return ok;
}

static void take_message(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_lease *lease = NF_CONTAINER(handler, struct nf_lease, handler);
    bool greeting = nf_message_is(message, "greet");
    struct nf_error error;

    if (nf_message_is(message, "beat")) {
        nf_channel_send(channel, json_pack("{ss}", "type", "beat"));
    } else if (!(greeting || nf_message_is(message, "plan")) || lease->planned) {
        end_lease(lease); /* "close", or something that this version does not know */
    } else if (!(greeting ? greet : grant)(lease, message, &error)) {
        nf_channel_send(channel, nf_message_from_error(&error));
        /* After a sound request the leader closes, so it does not take the aggregator for dead. */
        if (error.status == NETFOLD_ERR_INVALID)
            end_lease(lease);
    }
}

static void orphan(struct nf_handler *handler, struct nf_channel *channel,
                   const struct nf_error *why)
{
    struct nf_lease *lease = NF_CONTAINER(handler, struct nf_lease, handler);

    (void)channel;
    (void)why;
    lease->channel = NULL;
    lease->ends_at = nf_now() + ORPHAN_KEPT;
}

static bool admit(struct nf_admission *admission, struct nf_lease *lease, const json_t *request,
                  struct nf_error *error)
{
    struct nf_job *job = &lease->job;

    if (!nf_message_bytes(request, "token", &job->token, sizeof job->token) ||
        !nf_message_number(request, "host", 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX, &job->host) ||
        !nf_message_operators(request, &lease->catalog))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
    if (admission->reserved + admission->job_memory > admission->memory)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "its memory is taken by other jobs");
    return nf_dataplane_add(admission->dataplane, job, error);
}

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

void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const json_t *request)
{
    struct nf_lease *lease = calloc(1, sizeof *lease);
    struct nf_error error;

    if (!(lease ? admit(admission, lease, request, &error) : nf_fail_memory(&error))) {
        admission->turned_away++;
        nf_channel_refuse(channel, &error);
        free(lease);
        return;
    }
    lease->handler = (struct nf_handler){take_message, orphan};
    lease->admission = admission;
    lease->next = admission->leases;
    lease->channel = channel;
    lease->ends_at = NF_NEVER;
    admission->leases = lease;
    admission->jobs++;
    admission->admitted++;
    reserve(lease, admission->job_memory);
    nf_channel_adopt(channel, &lease->handler);

    uint64_t lacking = supply_functions(&lease->catalog, admission->plugins);
    uint64_t threads = nf_min(nf_dataplane_threads(admission->dataplane),
                              nf_divide_up(admission->job_memory, MEMORY_FOR_A_THREAD));
    nf_channel_send(channel, json_pack("{ss si sI so}", "type", "opened", "threads", (int)threads,
                                       "memory", (json_int_t)admission->job_memory, "lacks",
                                       nf_json_bytes(&lacking, sizeof lacking)));
}

nf_time nf_admission_tick(struct nf_admission *admission)
{
    nf_time now = nf_now();
    nf_time deadline = NF_NEVER;

    for (struct nf_lease *lease = admission->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        if (lease->ends_at <= now)
            end_lease(lease);
        else
            deadline = nf_min(deadline, lease->ends_at);
    }
    return deadline;
}

void nf_admission_clear(struct nf_admission *admission)
{
    for (struct nf_lease *lease = admission->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        end_lease(lease);
    }
}
