/* The controller: it admits jobs, gives them aggregators and trees, and changes those as the
 * cluster changes. No job needs it to go on. */
#ifndef NF_CONTROLLER_CONTROLLER_H
#define NF_CONTROLLER_CONTROLLER_H

#include "daemon/daemon.h"
#include "planning/optics/driver.h"
#include "planning/topo/load.h"

#define NF_CONTROLLER_HTTP_PORT 9410

struct nf_controller_config {
    struct nf_daemon_config daemon;
    const char *policy;   /* a file, or NULL */
    const char *topology; /* a file or a generator, or NULL */
    struct nf_topo_options options;
    struct nf_topology *loaded; /* in place of those two; the controller takes it */
    struct nf_ocs_config ocs;
};

struct nf_controller;

/* Listens, and fills in the ports that were 0. */
struct nf_controller *nf_controller_create(struct nf_controller_config *config,
                                           struct nf_error *error);

/* Serves until SIGINT or SIGTERM, and reads its files again on SIGHUP. */
void nf_controller_run(struct nf_controller *controller);

void nf_controller_destroy(struct nf_controller *controller);

#endif
