/* One of a job's successive plans, as a rank holds it. */
#ifndef NF_SESSION_EPOCH_H
#define NF_SESSION_EPOCH_H

#include "proto/rank.h"
#include "session/message.h"

struct nf_epoch {
    struct nf_plan plan;
    struct nf_message *description; /* The leader's "proposal", which lists the aggregators. */
    struct nf_uplink uplinks[NF_LANES_MAX];
    uint32_t lacked_by[NF_OPERATORS_MAX]; /* For each operator, an aggregator without it, or 0. */
    bool planned;                         /* The trees are a planner's. */
    uint32_t tcp_edges;                   /* Those of all participants. */
    const char *unaided;                  /* Why ranks fold, where they do. */

    /* In the leader, for a stand-in: as in the message "install". */
    uint32_t skipped[NF_LANES_MAX];
    uint32_t datagram_max;
};

static inline const struct nf_aggregator_info *nf_epoch_aggregator(const struct nf_epoch *epoch,
                                                                   uint32_t participant)
{
    return &epoch->description->proposal.aggregators[participant - epoch->plan.ranks];
}

/* Whether it has the trees of the epoch before it, with other aggregators at their roots. */
static inline bool nf_epoch_is_stand_in(const struct nf_epoch *epoch)
{
    return epoch && epoch->description && epoch->description->proposal.stand_in;
}

struct nf_participant_name {
    char text[NF_DAEMON_NAME_SIZE];
};

/* "rank 3" or "aggregator host:port". */
struct nf_participant_name nf_epoch_participant_name(const struct nf_epoch *epoch,
                                                     uint32_t participant);

#endif
