/* How a job treats and sends its values. All its ranks agree on this. */
#ifndef NF_REDUCE_MODES_H
#define NF_REDUCE_MODES_H

#include "base/error.h"

enum nf_reproducible {
    NF_REPRODUCIBLE_DEFAULT,   /* Floats are folded in the order of the ranks. */
    NF_REPRODUCIBLE_OFF,       /* Floats are folded in the order of arrival. */
    NF_REPRODUCIBLE_ORDERED,   /* As the default, and a controller does not move the job's trees. */
    NF_REPRODUCIBLE_INVARIANT, /* Sums do not depend on any order. */
    NF_REPRODUCIBLE_COUNT
};

enum nf_wire {
    NF_WIRE_NATIVE,
    NF_WIRE_BF16,
    NF_WIRE_FIXED32,
    NF_WIRE_INT8,
    NF_WIRE_INT4,
    NF_WIRE_COUNT
};

enum nf_compress {
    NF_COMPRESS_AUTO,
    NF_COMPRESS_ON,
    NF_COMPRESS_OFF,
    NF_COMPRESS_COUNT
};

struct nf_modes {
    uint8_t reproducible;
    uint8_t wire;
    uint8_t compress;
};

/* These return "unknown" for a value outside the enumeration. */
const char *nf_reproducible_name(unsigned mode);
const char *nf_wire_name(unsigned mode);
const char *nf_compress_name(unsigned mode);

/* Reads NETFOLD_REPRODUCIBLE, NETFOLD_WIRE and NETFOLD_COMPRESS. */
bool nf_modes_read(struct nf_modes *modes, struct nf_error *error);

/* As nf_modes_read(), but each option that is not NULL overrides its variable. */
bool nf_modes_choose(struct nf_modes *modes, const netfold_options *options,
                     struct nf_error *error);

#endif
