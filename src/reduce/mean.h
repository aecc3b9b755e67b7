/* Averages of integers. Their sum need not fit their type, so each travels in a wider field of one
 * long sum, and the ranks divide. */
#ifndef NF_REDUCE_MEAN_H
#define NF_REDUCE_MEAN_H

#include "reduce/codec.h"

/* For one of the eight integer types. */
const struct nf_codec *nf_mean_codec(unsigned type);

#endif
