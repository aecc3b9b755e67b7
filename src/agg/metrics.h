/* The aggregator's /metrics and /healthz. */
#ifndef NF_AGG_METRICS_H
#define NF_AGG_METRICS_H

#include "agg/admission.h"

/* Their context is the admission. */
extern const struct nf_web_route nf_agg_routes[];

#endif
