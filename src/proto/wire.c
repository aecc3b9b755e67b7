#include "proto/wire.h"

#include <string.h>

enum nf_verdict nf_packet_parse(struct nf_packet *packet, const void *datagram, size_t size)
{
    if (size < NF_HEADER_SIZE)
        return NF_SHORT;
    memcpy(&packet->header, datagram, NF_HEADER_SIZE);
    if (packet->header.version != NF_PROTOCOL_VERSION)
        return NF_OTHER_VERSION;
    if (size > NF_HEADER_SIZE + NF_BLOCK_MAX)
        return NF_MALFORMED;
    packet->payload = (const char *)datagram + NF_HEADER_SIZE;
    packet->length = (uint32_t)(size - NF_HEADER_SIZE);
    if (packet->header.flags & NF_MISMATCH && packet->length != sizeof(struct nf_mismatch))
        return NF_MALFORMED;
    return NF_ACCEPTED;
}

static bool is_run(const struct nf_header *header)
{
    return header->kind >= NF_CONTRIBUTION_RUN && header->kind < NF_RESULT_RUN + NF_RUN_MAX;
}

uint32_t nf_run_length(const struct nf_header *run)
{
    return is_run(run) ? run->kind % NF_RUN_MAX + 1U : 1;
}

struct nf_header nf_run_member(const struct nf_header *run, uint32_t index)
{
    struct nf_header member = *run;

    if (is_run(run))
        member.kind = run->kind < NF_RESULT_RUN ? NF_CONTRIBUTION : NF_RESULT;
    member.sequence += index;
    if (member.kind == NF_RESULT)
        member.stamp += index;
    return member;
}

bool nf_run_extend(struct nf_header *run, const struct nf_header *next)
{
    uint32_t length = nf_run_length(run);
    struct nf_header expected = nf_run_member(run, length);

    if ((next->kind != NF_CONTRIBUTION && next->kind != NF_RESULT) || length == NF_RUN_MAX ||
        memcmp(&expected, next, sizeof expected) != 0)
        return false;
    run->kind = (uint8_t)((next->kind == NF_RESULT ? NF_RESULT_RUN : NF_CONTRIBUTION_RUN) + length);
    return true;
}

const char *nf_verdict_name(enum nf_verdict verdict)
{
    static const char *const names[NF_VERDICT_COUNT] = {
        "accepted", "duplicate", "stale", "short", "other_version", "unknown_job", "malformed",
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
