/* Shows on standard error how far a long run has come. A short one shows nothing. */
#ifndef NF_UTIL_METER_H
#define NF_UTIL_METER_H

#include "base/numbers.h"

struct nf_meter {
    const char *what; /* NULL for one that stays silent */
    nf_time since;    /* the start, and then the last report */
    bool shown;
};

/* A fraction of 1 ends it. */
void nf_meter_show(struct nf_meter *meter, double fraction);

/* For bytes. `total` is 0 if it is not known. */
void nf_meter_count(struct nf_meter *meter, uint64_t done, uint64_t total);

#endif
