/* One of a job's successive plans, as a rank holds it. */
#ifndef NF_CLIENT_EPOCH_H
#define NF_CLIENT_EPOCH_H

#include "channel/message.h"
#include "proto/rank.h"

/* Zero is none. */
struct nf_epoch {
    struct nf_plan plan;
    json_t *aggregators; /* as the leader has described them */
    struct nf_uplink uplinks[NF_LANES_MAX];
    uint32_t lacked_by[NF_OPERATORS_MAX]; /* for each operator: an aggregator without it, or 0 */
    bool planned;                         /* the trees are a planner's */
    const char *unaided;                  /* why ranks fold, where they do */
};

void nf_epoch_free(struct nf_epoch *epoch);

/* "rank 3" or "aggregator host:port". */
struct nf_host_name {
    char text[288];
};
struct nf_host_name nf_epoch_host_name(const struct nf_epoch *epoch, uint32_t host);

#endif
