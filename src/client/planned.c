#include "client/planned.h"

#include "base/process.h"
#include "base/variables.h"
#include "net/address.h"
#include "session/peers.h"

#include <string.h>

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
    struct nf_host_name host = nf_host_name();

    for (enum clue clue = given ? BY_WHOLE_NAME : BY_OWN_ADDRESS; clue < CLUE_COUNT; clue++) {
        for (uint32_t node = 0; node < job->workers; node++) {
            if (matches(job, node, clue, own, given ? given : host.text))
                return (uint16_t)node;
        }
    }
    return NF_NO_NODE;
}
