/* The addresses that an aggregator offers to jobs whose ranks have several interfaces. */
#ifndef NF_AGG_SUBNETS_H
#define NF_AGG_SUBNETS_H

#include "agg/aggregator.h"
#include "session/messages.h"

/* Returns how many there are: none if the operator has named the one address to use. */
uint32_t nf_agg_list_subnets(const struct nf_agg_config *config,
                             struct nf_subnet subnets[NF_SUBNETS_MAX]);

#endif
