/* What the controller serves over HTTP: its page, its state, /metrics and /healthz. */
#ifndef NF_CONTROLLER_ROUTES_H
#define NF_CONTROLLER_ROUTES_H

#include "daemon/web.h"

/* Their context is the controller. */
extern const struct nf_web_route nf_controller_routes[];

/* Accepts the token of any key that the control port accepts. */
bool nf_controller_authorize(void *context, const char *authorization,
                             struct nf_tenant_name *tenant, struct nf_error *error);

#endif
