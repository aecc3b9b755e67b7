#include "client/plugins.h"

#include "base/log.h"
#include "channel/operators.h"

#include <stdatomic.h>

#define DISAGREE "ranks 0 and %u disagree on NETFOLD_PLUGINS: "

static bool has_all(const struct nf_catalog *catalog, uint32_t rank,
                    const struct nf_catalog *others, uint32_t own_rank, struct nf_error *error)
{
    for (uint32_t i = 0; i < others->count; i++) {
        const struct nf_operator *entry = &others->operators[i];

        if (!nf_catalog_find(catalog, entry))
            return nf_fail(error, NETFOLD_ERR_MISMATCH,
                           DISAGREE "rank %u lacks %s for %s of %u bytes", own_rank, rank,
                           entry->name, nf_type_name(entry->type), entry->size);
    }
    return true;
}

bool nf_plugins_compare(const netfold_comm *comm, const json_t *message, struct nf_error *error)
{
    const struct nf_catalog *own = &comm->settings.catalog;
    struct nf_catalog leaders;

    if (!nf_message_operators(message, &leaders))
        return nf_fail_message(error);
    if (!has_all(own, comm->rank, &leaders, comm->rank, error) ||
        !has_all(&leaders, NF_LEADER, own, comm->rank, error))
        return false;
    for (uint32_t i = 0; i < own->count; i++) {
        const struct nf_operator *a = &leaders.operators[i];
        const struct nf_operator *b = &own->operators[i];

        if (a->version != b->version)
            return nf_fail(error, NETFOLD_ERR_MISMATCH,
                           DISAGREE "they have versions %u and %u of %s", comm->rank, a->version,
                           b->version, a->name);
        if (a->commutative != b->commutative)
            return nf_fail(error, NETFOLD_ERR_MISMATCH, DISAGREE "%s commutes on only one of them",
                           comm->rank, a->name);
    }
    return true;
}

void nf_plugins_announce(netfold_comm *comm, netfold_op op)
{
    static _Atomic uint64_t announced;
    const struct nf_operator *entry = nf_catalog_get(comm->running.plan.catalog, op);
    uint64_t bit = entry ? UINT64_C(1) << (op - NETFOLD_FIRST_PLUGIN_OP) : 0;

    if (!(comm->running.plan.spare_operators & bit) ||
        !nf_plan_has_aggregator(&comm->running.plan, NF_LEAD_LANE))
        return;
    uint32_t host = comm->running.lacked_by[op - NETFOLD_FIRST_PLUGIN_OP];
    comm->running.unaided =
        host ? "an aggregator lacks a plugin" : "an operator needs the ranks in order";
    if (comm->rank != NF_LEADER || atomic_fetch_or(&announced, bit) & bit)
        return;
    if (host)
        nf_log_or_drop(
            "warning: the ranks fold %s themselves: %s lacks version %u of it in its --plugins",
            entry->name, nf_epoch_host_name(&comm->running, host).text, entry->version);
    else
        nf_log_or_drop(
            "warning: the ranks fold %s themselves: it does not commute, and a host's ranks are "
            "not consecutive",
            entry->name);
}
