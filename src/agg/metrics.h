/* The aggregator's /metrics page, in Prometheus's text format. */
#ifndef NF_AGG_METRICS_H
#define NF_AGG_METRICS_H

#include "agg/admission.h"

#include <event2/event.h>
#include <event2/http.h>

/* Listens, and fills in the port. Returns NULL on failure; evhttp_free() ends it. */
struct evhttp *nf_metrics_serve(struct event_base *base, struct nf_address *address,
                                struct nf_admission *admission, struct nf_error *error);

#endif
