#include "session/stall.h"

#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

#define STALL (3 * NF_SECOND)
#define SURVEYS_TO_SILENCE 2
#define RANKS_LISTED 4

/* The ranks that hold a call up in one way. */
struct culprits {
    uint32_t count;
    uint32_t ranks[RANKS_LISTED];
};

/* A parent that waits for one child answers a survey late, and so does each rank above it. So a
 * reading may be a survey older for each level that it has come up. */
static bool is_silent(const struct nf_evidence *evidence, uint32_t rank)
{
    uint32_t depth = 0;

    for (uint32_t each = rank; each != NF_LEADER; each = nf_tree_parent(each))
        depth++;
    return evidence->latest[rank].survey + nf_max(depth, SURVEYS_TO_SILENCE) < evidence->survey;
}

/* Nothing is known of the ranks below a silent one in the control tree. */
static struct culprits find_culprits(const struct nf_evidence *evidence, uint64_t ordinal,
                                     bool silent)
{
    struct culprits culprits = {0};

    for (uint32_t rank = 0; rank < evidence->size; rank++) {
        bool counts = is_silent(evidence, rank)
                          ? silent && !is_silent(evidence, nf_tree_parent(rank))
                          : !silent && evidence->latest[rank].started < ordinal;

        if (counts && culprits.count < RANKS_LISTED)
            culprits.ranks[culprits.count] = rank;
        culprits.count += counts;
    }
    return culprits;
}

/* Within one host, and outside netfold, a large call shows no progress until it ends. */
static bool is_held_up(const struct nf_evidence *evidence, const struct nf_reading *waiter)
{
    return (evidence->machine_count > 1 && !waiter->is_outside) ||
           find_culprits(evidence, waiter->ended + 1, true).count > 0 ||
           find_culprits(evidence, waiter->ended + 1, false).count > 0;
}

const struct nf_reading *nf_stall_find(const struct nf_evidence *evidence)
{
    const struct nf_reading *waiter = NULL;

    for (uint32_t rank = 0; rank < evidence->size; rank++) {
        const struct nf_reading *each = &evidence->latest[rank];

        if (each->waiting >= STALL && !is_silent(evidence, rank) &&
            (!waiter || each->ended < waiter->ended ||
             (each->ended == waiter->ended && each->waiting > waiter->waiting)))
            waiter = each;
    }
    return waiter && is_held_up(evidence, waiter) ? waiter : NULL;
}

struct rank_list {
    char text[RANKS_LISTED * (sizeof(struct nf_rank_label) + 2) + 32];
};

/* "rank 3 (a)", "ranks 3 (a) and 5 (b)" or "ranks 3 (a), 4 (b), 5 (c), 6 (d) and 7 more". */
static struct rank_list list_ranks(const struct nf_evidence *evidence,
                                   const struct culprits *culprits)
{
    struct rank_list list;
    size_t length =
        (size_t)snprintf(list.text, sizeof list.text, culprits->count > 1 ? "ranks" : "rank");

    for (uint32_t i = 0; i < nf_min(culprits->count, RANKS_LISTED); i++) {
        const char *separator = i == 0 ? " " : i + 1 == culprits->count ? " and " : ", ";

        length += (size_t)snprintf(list.text + length, sizeof list.text - length, "%s%s", separator,
                                   nf_evidence_label(evidence, culprits->ranks[i]).text);
    }
    if (culprits->count > RANKS_LISTED)
        snprintf(list.text + length, sizeof list.text - length, " and %u more",
                 culprits->count - RANKS_LISTED);
    return list;
}

void nf_stall_explain(const struct nf_evidence *evidence, const struct nf_reading *waiter,
                      struct nf_job_verdict *verdict)
{
    uint64_t ordinal = waiter->ended + 1;
    struct culprits silent = find_culprits(evidence, ordinal, true);
    struct culprits absent = find_culprits(evidence, ordinal, false);
    char wait[NF_CALL_NAME_SIZE + 96];

    snprintf(wait, sizeof wait,
             "call %" PRIu64 ", %s of %" PRIu64 " bytes, has waited %" PRIu64 " s", ordinal,
             waiter->call, waiter->bytes, waiter->waiting / NF_SECOND);
    if (silent.count > 0)
        nf_verdict_set(verdict, NETFOLD_CAUSE_STALL, silent.ranks[0],
                       "%s for %s, which %s not answer", wait, list_ranks(evidence, &silent).text,
                       silent.count > 1 ? "do" : "does");
    else if (absent.count > 0)
        nf_verdict_set(verdict, NETFOLD_CAUSE_STALL, absent.ranks[0],
                       "%s for %s, which %s not made it", wait, list_ranks(evidence, &absent).text,
                       absent.count > 1 ? "have" : "has");
    else
        nf_verdict_set(verdict, NETFOLD_CAUSE_STALL, NF_NO_RANK,
                       "%s for the network, since every rank has made it", wait);
}
