#include "client/stats.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
    uint32_t tcp_edges;            /* The most that a communicator's last plan had. */
    uint64_t busiest;              /* The most bytes that a communicator has had. */
    struct nf_job_verdict verdict; /* That one's. */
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

/* Only a leader knows the other ranks' bytes. After a failure its own may be more recent. */
static struct nf_counters count_all_ranks(struct nf_datapath *datapath)
{
    struct nf_counters counters = nf_datapath_counters(datapath);

    if (datapath->job_totals.contributed_bytes >= counters.contributed_bytes) {
#define COPY(kind, name) counters.name = datapath->job_totals.name;
        NF_FIELDS_totals(COPY)
#undef COPY
    }
    return counters;
}

void nf_stats_close(const netfold_comm *comm)
{
    struct nf_datapath *datapath = nf_data_job_datapath(comm->data);
    struct nf_counters counters = count_all_ranks(datapath);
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
    if (counters.contributed_bytes >= totals.busiest &&
        strcmp(datapath->verdict.text, NF_IDLE_VERDICT) != 0) {
        totals.busiest = counters.contributed_bytes;
        totals.verdict = datapath->verdict;
    }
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
    if (totals.verdict.text[0])
        nf_log("verdict: %s", totals.verdict.text);
}
