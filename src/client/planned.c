#include "client/planned.h"

#include "base/log.h"
#include "plan/deploy.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool nf_planned_read(struct nf_stored_job *job, const char *path, struct nf_error *error)
{
    json_t *plan = nf_plan_load(path, error);
    bool several = json_array_size(json_object_get(plan, "jobs")) > 1;
    const char *name = several ? nf_variable("NETFOLD_JOB") : NULL;
    json_t *entry = plan ? nf_plan_find_job(plan, name, error) : NULL;
    bool ok =
        entry &&
        (!several || name ||
         nf_fail(error, NETFOLD_ERR_INVALID, "it has several jobs: name one in NETFOLD_JOB")) &&
        nf_stored_read(job, plan, entry, error);

    if (!ok)
        nf_error_set(error, error->status, "NETFOLD_PLAN: %s%s%s", plan ? path : "",
                     plan ? ": " : "", error->message);
    json_decref(plan);
    return ok;
}

/* ---- Which node this is ---- */

static bool is_local(struct nf_address *address)
{
    struct nf_address local;
    struct nf_error ignored;
    uint32_t mtu = 0;

    address->port = NF_DEFAULT_PORT;
    return nf_route_lookup(address, &local, &mtu, &ignored) &&
           memcmp(local.ip, address->ip, sizeof local.ip) == 0;
}

/* Either may have a domain that the other leaves out. */
static bool is_same_host(const char *a, const char *b)
{
    size_t length = a && b ? nf_min(strlen(a), strlen(b)) : 0;

    return length > 0 && strncasecmp(a, b, length) == 0 && strchr(".", a[length]) &&
           strchr(".", b[length]);
}

enum clue {
    BY_OWN_ADDRESS,
    BY_ANY_ADDRESS,
    BY_WHOLE_NAME,
    BY_SHORT_NAME,
    CLUE_COUNT
};

static bool matches(const struct nf_stored_job *job, uint32_t node, enum clue clue,
                    const struct nf_address *own, const char *name)
{
    const char *text = nf_stored_address(job, node);
    struct nf_address address;

    if (clue == BY_WHOLE_NAME)
        return strcasecmp(name, nf_stored_name(job, node)) == 0;
    if (clue == BY_SHORT_NAME)
        return is_same_host(name, nf_stored_name(job, node)) || is_same_host(name, text);
    return nf_address_parse(text, &address) &&
           (clue == BY_OWN_ADDRESS ? memcmp(address.ip, own->ip, sizeof own->ip) == 0
                                   : is_local(&address));
}

uint16_t nf_planned_find_node(const struct nf_stored_job *job, const struct nf_address *own)
{
    const char *given = nf_variable("NETFOLD_NODE");
    char hostname[HOST_NAME_MAX + 1] = "";

    gethostname(hostname, sizeof hostname - 1);
    for (enum clue clue = given ? BY_WHOLE_NAME : BY_OWN_ADDRESS; clue < CLUE_COUNT; clue++) {
        for (uint32_t node = 0; node < job->workers; node++) {
            if (matches(job, node, clue, own, given ? given : hostname))
                return (uint16_t)node;
        }
    }
    return NF_CARD_NO_NODE;
}

/* ---- The trees ---- */

/* Once, however many communicators the program makes. */
static void warn(const netfold_comm *comm, uint32_t first, uint32_t strangers)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct nf_address address = nf_card_address(&comm->cards[first], 0);

    if (comm->rank == NF_LEADER && !atomic_flag_test_and_set(&warned))
        nf_log_or_drop(
            "warning: %u of %u ranks match no worker of the plan by NETFOLD_NODE, address or "
            "hostname, first rank %u at %s. %s",
            strangers, comm->size, first, nf_address_format(&address).text,
            strangers < comm->size ? "They join each tree at its root, which may be slow"
                                   : "The job runs as if it had no plan");
}

/* `given` has each rank's worker, or else the cards have. */
static bool deploy(netfold_comm *comm, const struct nf_stored_job *job, const json_t *given,
                   const struct nf_tree_options *wishes, struct nf_error *error)
{
    struct nf_epoch *draft = &comm->draft;
    uint32_t *nodes = job->plan ? calloc(comm->size, sizeof *nodes) : NULL;
    uint32_t strangers = 0;
    uint32_t first = 0;

    if (job->plan && !nodes)
        return nf_fail_memory(error);
    for (uint32_t rank = comm->size; nodes && rank-- > 0;) {
        uint64_t node = given ? (uint64_t)json_integer_value(json_array_get(given, rank))
                              : comm->cards[rank].node;

        nodes[rank] = node < job->workers ? (uint32_t)node : NF_ABSENT;
        strangers += nodes[rank] == NF_ABSENT;
        first = nodes[rank] == NF_ABSENT ? rank : first;
    }
    if (strangers > 0)
        warn(comm, first, strangers);
    bool follows = nodes && strangers < comm->size;
    bool ok = follows ? nf_plan_deploy(&draft->plan, job, nodes, wishes, NULL, error)
                      : nf_plan_make_trees(&draft->plan, wishes, error);
    draft->planned = follows;
    if (follows)
        draft->unaided = "as the plan has it";
    else if (ok && wishes->measures && nf_plan_has_aggregator(&draft->plan, NF_LEAD_LANE))
        draft->unaided = "by the measured split, or while measuring it";
    free(nodes);
    return ok;
}

bool nf_planned_make_trees(netfold_comm *comm, json_t *step, const struct nf_tree_options *wishes,
                           struct nf_error *error)
{
    json_t *entry = json_object_get(step, "plan");
    struct nf_stored_job job;

    if (!entry)
        return deploy(comm, &comm->settings.planned, NULL, wishes, error);
    bool ok = nf_stored_read(&job, entry, entry, error) &&
              (job.nodes - job.workers == comm->draft.plan.hosts - comm->size ||
               nf_fail_message(error)) &&
              deploy(comm, &job, json_object_get(step, "nodes"), wishes, error);
    nf_stored_free(&job);
    return ok;
}
