/* Times a rank's calls. No operation has a result before every rank has begun it, so the rank that
 * comes last waits least. That shows who is late without a common clock. */
#ifndef NF_PROTO_CALL_METER_H
#define NF_PROTO_CALL_METER_H

#include "proto/direct.h"

/* What the rank's oldest call has come to. All zero means that none is running. */
struct nf_call_progress {
    uint64_t ordinal;
    uint64_t missing; /* Blocks without a result. */
    bool has_result;
};

/* Zero is a rank that has made no call. */
struct nf_call_meter {
    struct nf_call_progress progress;
    nf_time observed_at;
    nf_time progressed_at;
    nf_time waiting_since;
    nf_time active;        /* How long calls have been running. */
    nf_time waited;        /* The sum of the waits for a first result that have ended. */
    double waited_squared; /* The sum of their squares, which tells long waits from many. */
};

/* `oldest` may be NULL. On the direct path, an operation has its result only when it ends. */
static inline struct nf_call_progress nf_call_progress_of(const struct nf_operation *oldest)
{
    if (!oldest)
        return (struct nf_call_progress){0};
    return (struct nf_call_progress){oldest->ordinal, oldest->missing,
                                     oldest->lead_done && !nf_operation_is_direct(oldest)};
}

/* Returns the ordinal of the call that has no result yet, or 0. */
static inline uint64_t nf_call_awaited(struct nf_call_progress progress)
{
    return progress.has_result ? 0 : progress.ordinal;
}

/* Call it whenever the progress may have changed, and before reading the meter. */
static inline void nf_call_meter_observe(struct nf_call_meter *meter,
                                         struct nf_call_progress progress, nf_time now)
{
    uint64_t was_awaited = nf_call_awaited(meter->progress);

    if (meter->progress.ordinal > 0)
        meter->active += now - meter->observed_at;
    if (progress.ordinal != meter->progress.ordinal || progress.missing != meter->progress.missing)
        meter->progressed_at = now;
    if (nf_call_awaited(progress) != was_awaited) {
        nf_time wait = was_awaited > 0 ? now - meter->waiting_since : 0;

        meter->waited += wait;
        meter->waited_squared += (double)wait * (double)wait;
        meter->waiting_since = now;
    }
    meter->progress = progress;
    meter->observed_at = now;
}

#endif
