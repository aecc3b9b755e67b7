/* Sums of floats whose bits depend on nothing but the inputs.
 *
 * The ranks agree on each element's largest exponent, line their values up under it as integers,
 * add those, and round once. All of it is integer arithmetic, so a thread's rounding mode and its
 * treatment of subnormals play no part either. */
#ifndef NF_REDUCE_INVARIANT_H
#define NF_REDUCE_INVARIANT_H

#include "reduce/codec.h"

/* For one of the four real types. */
const struct nf_codec *nf_invariant_codec(unsigned type);

#endif
