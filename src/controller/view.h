/* The controller's state as JSON, for `netfold status`, the page and the metrics. */
#ifndef NF_CONTROLLER_VIEW_H
#define NF_CONTROLLER_VIEW_H

#include "controller/state.h"
#include "daemon/job_view.h"

/* docs/diagnosing.md lists the keys. The topology, the trees and the aggregators' history come only
 * with `whole`, which is not for tenants. */
json_t *nf_view_state(struct nf_controller *controller, struct nf_job_view view, bool whole);

#endif
