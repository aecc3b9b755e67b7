#include "stats.h"

#include "base/log.h"
#include "world.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic uint64_t calls[NF_CALL_KINDS][NF_ROUTE_COUNT];
static _Atomic uint64_t offloaded_bytes[NF_CALL_KINDS];

const char *nf_route_name(enum nf_route_taken taken)
{
    static const char *const reasons[NF_ROUTE_COUNT] = {
#define X(name, text) text,
        NF_ROUTES(X)
#undef X
    };

    return reasons[taken];
}

const char *nf_call_name(enum nf_call_kind kind)
{
    static const char *const names[NF_CALL_KINDS] = {
        "Allreduce", "Iallreduce", "Reduce",    "Reduce_scatter_block", "Ireduce_scatter_block",
        "Bcast",     "Barrier",    "Allgather", "Iallgather",
    };

    return names[kind];
}

void nf_stats_count(const struct nf_call *call, enum nf_route_taken taken)
{
    if (!nf_world.stats)
        return;
    calls[call->kind][taken]++;
    if (taken == NF_OFFLOADED)
        offloaded_bytes[call->kind] += call->size;
}

void nf_stats_print(void)
{
    for (enum nf_call_kind kind = 0; kind < NF_CALL_KINDS; kind++) {
        char rest[NF_ROUTE_COUNT * 64] = "";
        size_t length = 0;

        for (enum nf_route_taken taken = NF_OFFLOADED + 1; taken < NF_ROUTE_COUNT; taken++) {
            if (calls[kind][taken] > 0)
                length +=
                    (size_t)snprintf(rest + length, sizeof rest - length, "%s %" PRIu64 " (%s)",
                                     length ? "," : "; left to MPI:", (uint64_t)calls[kind][taken],
                                     nf_route_name(taken));
        }
        if (length > 0 || calls[kind][NF_OFFLOADED] > 0)
            nf_log("MPI_%s: %" PRIu64 " calls offloaded, %" PRIu64 " bytes%s", nf_call_name(kind),
                   (uint64_t)calls[kind][NF_OFFLOADED], (uint64_t)offloaded_bytes[kind], rest);
    }
}
