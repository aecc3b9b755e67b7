/* What the controller serves over HTTP: its page, its state, /metrics and /healthz. */
#ifndef NF_CONTROL_ROUTES_H
#define NF_CONTROL_ROUTES_H

#include "daemon/web.h"

/* Their context is the controller. */
extern const struct nf_web_route nf_controller_routes[];

#endif
