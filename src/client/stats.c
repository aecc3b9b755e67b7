#include "client/stats.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

static struct totals {
    uint32_t open;
    bool wanted;
    char first[128]; /* A description of the first communicator. */
    const char *unaided;
    uint64_t communicators;
    uint64_t operations;
    uint64_t offloaded;
    uint64_t kept;
    uint64_t resent;
    uint64_t saved;
    uint32_t tcp_edges; /* The most that a communicator's last plan had. */
} totals;

void nf_stats_open(const netfold_comm *comm)
{
    const struct nf_datapath *datapath = nf_data_job_datapath(comm->data);

    if (totals.open == 0) {
        const struct nf_plan *plan = &datapath->epoch->plan;
        char threads[32] = "";

        if (plan->threads > 1)
            snprintf(threads, sizeof threads, " on %u threads", plan->threads);
        totals = (struct totals){.wanted = comm->settings.stats && comm->rank == NF_LEADER};
        snprintf(totals.first, sizeof totals.first,
                 "%u ranks on %u hosts, %u lanes%s, %u-byte blocks", comm->size,
                 comm->peers.machine_count, plan->lane_count, threads, plan->block);
    }
    totals.open++;
    totals.communicators++;
}

void nf_stats_close(const netfold_comm *comm)
{
    struct nf_datapath *datapath = nf_data_job_datapath(comm->data);
    struct nf_counters counters = nf_datapath_counters(datapath);
    uint64_t kept = counters.contributed_bytes - counters.offloaded_bytes;
    char why[64] = "";
    char tcp[64] = "";

    totals.operations += counters.operations;
    totals.offloaded += counters.offloaded_bytes;
    totals.kept += kept;
    totals.resent += counters.resent_bytes;
    totals.saved += counters.saved_bytes;
    totals.tcp_edges = (uint32_t)nf_max(totals.tcp_edges, datapath->epoch->tcp_edges);
    if (kept > 0)
        totals.unaided = datapath->unaided;
    if (--totals.open > 0 || !totals.wanted)
        return;
    if (totals.unaided)
        snprintf(why, sizeof why, " (%s)", totals.unaided);
    if (totals.tcp_edges > 0)
        snprintf(tcp, sizeof tcp, "; TCP on %u edge%s", totals.tcp_edges,
                 totals.tcp_edges > 1 ? "s" : "");
    nf_log("%" PRIu64 " operations: %" PRIu64 " bytes offloaded, %" PRIu64
           " folded by the ranks%s, %" PRIu64 " sent again, %" PRIu64
           " saved by compression; %s%s%s",
           totals.operations, totals.offloaded, totals.kept, why, totals.resent, totals.saved,
           totals.communicators > 1 ? "the first communicator had " : "", totals.first, tcp);
}
