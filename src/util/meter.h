/* Shows on standard error how far a long run has come. A short one shows nothing. */
#ifndef NF_UTIL_METER_H
#define NF_UTIL_METER_H

#include "base/numbers.h"

struct nf_meter {
    const char *what; /* The label, or NULL for a meter that stays silent. */
    nf_time since;    /* The time of the start, and later of the last report. */
    bool shown;
};

/* A fraction of 1 ends the meter. */
void nf_meter_show(struct nf_meter *meter, double fraction);

/* Shows a count, such as of bytes. `total` is 0 if it is unknown. */
void nf_meter_count(struct nf_meter *meter, uint64_t done, uint64_t total);

#endif
