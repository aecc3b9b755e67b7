#include "client/plugins.h"

#include "base/log.h"

#include <stdatomic.h>

void nf_plugins_announce(netfold_comm *comm, netfold_op op)
{
    static _Atomic uint64_t announced;
    struct nf_datapath *datapath = nf_data_job_datapath(comm->data);
    const struct nf_operator *entry = nf_catalog_get(datapath->epoch->plan.catalog, op);
    uint64_t bit = entry ? UINT64_C(1) << (op - NETFOLD_FIRST_PLUGIN_OP) : 0;

    if (!(datapath->epoch->plan.spare_operators & bit) || datapath->epoch->plan.is_isolated ||
        !nf_plan_has_aggregator(&datapath->epoch->plan, NF_LEAD_LANE))
        return;
    uint32_t participant = datapath->epoch->lacked_by[op - NETFOLD_FIRST_PLUGIN_OP];
    datapath->unaided =
        participant ? "an aggregator lacks a plugin" : "an operator needs the ranks in order";
    if (comm->rank != NF_LEADER || atomic_fetch_or(&announced, bit) & bit)
        return;
    if (participant)
        nf_log_or_drop(
            "warning: the ranks fold %s themselves: %s lacks version %u of it in its --plugins",
            entry->name, nf_epoch_participant_name(datapath->epoch, participant).text,
            entry->version);
    else
        nf_log_or_drop("warning: the ranks fold %s themselves: it does not commute, and a host's "
                       "ranks are not consecutive",
                       entry->name);
}
