#include "proto/wire.h"

#include <string.h>

enum nf_verdict nf_packet_parse(struct nf_packet *packet, const void *datagram, size_t size)
{
    if (size < NF_HEADER_SIZE)
        return NF_SHORT;
    memcpy(&packet->header, datagram, NF_HEADER_SIZE);
    if (packet->header.version != NF_PROTOCOL_VERSION)
        return NF_OTHER_VERSION;
    if (size > NF_OVERHEAD + NF_BLOCK_MAX)
        return NF_MALFORMED;
    packet->payload = (const char *)datagram + NF_HEADER_SIZE;
    packet->length = (uint32_t)(size - NF_HEADER_SIZE);
    packet->traffic_class = 0;
    packet->arrival = (struct nf_arrival_time){0};
    return NF_ACCEPTED;
}

const char *nf_verdict_name(enum nf_verdict verdict)
{
    static const char *const names[NF_VERDICT_COUNT] = {
        "accepted",      "duplicate",   "stale",     "short",
        "other_version", "unknown_job", "malformed", "damaged",
    };

    return names[verdict];
}

const char *nf_collective_name(unsigned collective)
{
    static const char *const names[NF_COLLECTIVE_COUNT] = {
        "allreduce", "reduce",           "broadcast", "barrier",       "reduce-scatter",
        "allgather", "sparse allreduce", "task",      "reduce by key",
    };

    return collective < NF_COLLECTIVE_COUNT ? names[collective] : "unknown";
}
