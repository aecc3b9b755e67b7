/* The latest points of a graph. A new one takes the place of the oldest. */
#ifndef NF_DAEMON_HISTORY_H
#define NF_DAEMON_HISTORY_H

#include "base/numbers.h"

#define NF_HISTORY_POINTS 300
#define NF_HISTORY_VALUES 4

/* The history's owner gives the values their meaning. */
struct nf_history_point {
    nf_time time;
    float values[NF_HISTORY_VALUES];
};

/* A zeroed one is empty. */
struct nf_history {
    uint64_t added;
    struct nf_history_point points[NF_HISTORY_POINTS];
};

static inline void nf_history_add(struct nf_history *history, struct nf_history_point point)
{
    history->points[history->added++ % NF_HISTORY_POINTS] = point;
}

static inline uint32_t nf_history_count(const struct nf_history *history)
{
    return (uint32_t)nf_min(history->added, NF_HISTORY_POINTS);
}

/* The oldest has the index 0. */
static inline const struct nf_history_point *nf_history_at(const struct nf_history *history,
                                                           uint32_t index)
{
    uint64_t oldest = history->added - nf_history_count(history);

    return &history->points[(oldest + index) % NF_HISTORY_POINTS];
}

#endif
