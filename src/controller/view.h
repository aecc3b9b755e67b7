/* The controller's state as JSON, for `netfold status`, the page and the metrics. */
#ifndef NF_CONTROLLER_VIEW_H
#define NF_CONTROLLER_VIEW_H

#include "controller/state.h"

/* docs/operating.md lists the keys. A tenant, unless empty, sees only what is its own. The topology
 * and the trees come only with `whole`. */
json_t *nf_view_state(struct nf_controller *controller, const char *tenant, bool whole);

#endif
