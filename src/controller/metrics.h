/* The controller's /metrics, which are a part of its state in Prometheus's format. */
#ifndef NF_CONTROLLER_METRICS_H
#define NF_CONTROLLER_METRICS_H

#include "daemon/web.h"

bool nf_controller_write_metrics(struct evbuffer *page, void *controller,
                                 const struct nf_web_request *request);

#endif
