/* How a job treats floats. All its ranks agree on this. */
#ifndef NF_REDUCE_MODES_H
#define NF_REDUCE_MODES_H

#include "base/error.h"

enum nf_reproducible {
    NF_REPRODUCIBLE_DEFAULT,   /* floats are folded in the order of the ranks */
    NF_REPRODUCIBLE_OFF,       /* in the order of arrival */
    NF_REPRODUCIBLE_ORDERED,   /* as by default, and a controller does not move the job's trees */
    NF_REPRODUCIBLE_INVARIANT, /* sums do not depend on any order */
    NF_REPRODUCIBLE_COUNT
};

enum nf_wire {
    NF_WIRE_NATIVE,
    NF_WIRE_BF16,
    NF_WIRE_FIXED32,
    NF_WIRE_COUNT
};

struct nf_modes {
    uint8_t reproducible;
    uint8_t wire;
};

/* "unknown" for a value outside the enumeration. */
const char *nf_reproducible_name(unsigned mode);
const char *nf_wire_name(unsigned mode);

/* From NETFOLD_REPRODUCIBLE and NETFOLD_WIRE. */
bool nf_modes_read(struct nf_modes *modes, struct nf_error *error);

/* The same, but each name that is not NULL takes the place of its variable. */
bool nf_modes_choose(struct nf_modes *modes, const char *reproducible, const char *wire,
                     struct nf_error *error);

#endif
