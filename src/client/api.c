/* The public functions about communicators, and the last error. */
#include "client/api.h"

#include "client/lifetime.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct nf_error last_error;

netfold_status nf_api_fail(const struct nf_error *error)
{
    last_error = *error;
    return error->status;
}

netfold_status nf_api_fail_with_job(const netfold_comm *comm)
{
    return nf_api_fail(&nf_data_job_datapath(comm->data)->error);
}

netfold_status nf_api_refuse_null(const char *name)
{
    nf_error_set(&last_error, NETFOLD_ERR_INVALID, "%s is NULL", name);
    return NETFOLD_ERR_INVALID;
}

bool nf_api_lock(netfold_comm *comm)
{
    if (!comm)
        return nf_fail(&last_error, NETFOLD_ERR_INVALID, "the communicator is NULL");
    if (nf_lifetime_is_inherited(comm))
        return nf_fail(&last_error, NETFOLD_ERR_INVALID,
                       "the communicator belongs to the process that forked this one");
    nf_data_job_lock(comm->data);
    return true;
}

netfold_status nf_api_unlock(netfold_comm *comm, netfold_status status)
{
    nf_data_job_unlock(comm->data);
    return status;
}

const char *netfold_version(void)
{
    return NF_VERSION;
}

const char *netfold_last_error(void)
{
    return last_error.message;
}

netfold_status nf_api_give_up(netfold_comm *comm, netfold_status status, const char *format, ...)
{
    struct nf_error error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    nf_error_set(&error, status, "%s", error.message);
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_api_unlock(comm, NETFOLD_OK);
    nf_control_abort(comm->control, &error);
    return netfold_comm_check(comm);
}

/* It is no failed call, so it leaves the last error alone. */
void netfold_comm_abort(netfold_comm *comm, const char *reason)
{
    struct nf_error before = last_error;

    nf_api_give_up(comm, NETFOLD_ERR_ABORTED, "rank %d gave up: %s", netfold_comm_rank(comm),
                   reason ? reason : "it does not say why");
    last_error = before;
}

netfold_status netfold_comm_reclaim(netfold_comm *comm, const void *memory, size_t size)
{
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    bool is_needed = nf_requests_need(comm->requests, memory, size);
    nf_api_unlock(comm, NETFOLD_OK);
    if (!is_needed)
        return NETFOLD_OK;
    return nf_api_give_up(comm, NETFOLD_ERR_ABORTED,
                          "rank %u took back the memory of an operation that had not ended",
                          comm->rank);
}

netfold_status netfold_comm_check(netfold_comm *comm)
{
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    bool failed = nf_datapath_has_failed(nf_data_job_datapath(comm->data));
    return nf_api_unlock(comm, failed ? nf_api_fail_with_job(comm) : NETFOLD_OK);
}

void netfold_comm_destroy(netfold_comm *comm)
{
    if (comm)
        nf_lifetime_end(comm);
}

int netfold_comm_rank(const netfold_comm *comm)
{
    return comm ? (int)comm->rank : -1;
}

int netfold_comm_size(const netfold_comm *comm)
{
    return comm ? (int)comm->size : -1;
}

int netfold_comm_host(const netfold_comm *comm, int rank)
{
    return rank >= 0 && rank < netfold_comm_size(comm) ? (int)comm->peers.machines[rank] : -1;
}

const char *netfold_comm_address(const netfold_comm *comm)
{
    return comm ? comm->address.text : "";
}

netfold_status netfold_comm_operator(netfold_comm *comm, const char *name, netfold_type type,
                                     size_t size, netfold_op *op)
{
    struct nf_operator wanted = {.type = type, .size = (uint32_t)nf_min(size, UINT32_MAX)};

    if (!comm || !name || !op)
        return nf_api_refuse_null(comm ? "the operator's name or place" : "the communicator");
    const struct nf_catalog *catalog = comm->template->catalog;
    bool whole = snprintf(wanted.name, sizeof wanted.name, "%s", name) < NF_OPERATOR_NAME_SIZE;
    const struct nf_operator *found = whole ? nf_catalog_find(catalog, &wanted) : NULL;
    if (found) {
        *op = (netfold_op)(NETFOLD_FIRST_PLUGIN_OP + (found - catalog->operators));
        return NETFOLD_OK;
    }
    nf_error_set(&last_error, NETFOLD_ERR_INVALID,
                 "there is no operator '%.64s' for %s of %zu bytes; NETFOLD_PLUGINS has%s", name,
                 nf_type_name(type), size, catalog->count > 0 ? "" : " none");
    for (const struct nf_operator *entry = catalog->operators;
         entry < catalog->operators + catalog->count; entry++)
        nf_error_set(&last_error, NETFOLD_ERR_INVALID, "%s %s (%s, %u)", last_error.message,
                     entry->name, nf_type_name(entry->type), entry->size);
    return NETFOLD_ERR_INVALID;
}

static const uint64_t *find_counter(const struct nf_counters *counters, const char *name)
{
    const struct {
        const char *name;
        const uint64_t *value;
    } table[] = {
#define X(field, help) {#field, &counters->field},
        NF_NODE_COUNTERS(X) NF_RANK_COUNTERS(X)
#undef X
    };

    for (size_t i = 0; i < NF_LENGTH(table); i++) {
        if (strcmp(table[i].name, name) == 0)
            return table[i].value;
    }
    nf_error_set(&last_error, NETFOLD_ERR_INVALID, "there is no counter '%.64s'", name);
    return NULL;
}

netfold_status netfold_comm_counter(netfold_comm *comm, const char *name, uint64_t *value)
{
    if (!name || !value)
        return nf_api_refuse_null("the counter's name or place");
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    struct nf_counters counters = nf_datapath_counters(nf_data_job_datapath(comm->data));
    const uint64_t *counter = find_counter(&counters, name);
    if (counter)
        *value = *counter;
    return nf_api_unlock(comm, counter ? NETFOLD_OK : NETFOLD_ERR_INVALID);
}

netfold_status netfold_comm_verdict(netfold_comm *comm, netfold_verdict *verdict)
{
    if (!verdict)
        return nf_api_refuse_null("the verdict's place");
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    const struct nf_job_verdict *latest = &nf_data_job_datapath(comm->data)->verdict;
    verdict->cause = (netfold_cause)latest->cause;
    verdict->rank = latest->rank < comm->size ? (int)latest->rank : -1;
    memcpy(verdict->text, latest->text, sizeof verdict->text);
    return nf_api_unlock(comm, NETFOLD_OK);
}

netfold_status netfold_comm_expect(netfold_comm *comm, const char *call, uint64_t size)
{
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_data_job_expect(comm->data, call, size);
    return nf_api_unlock(comm, NETFOLD_OK);
}
