/* The controller: it admits jobs, gives them aggregators and trees, and changes those as the
 * cluster changes. Running jobs go on without it. */
#ifndef NF_CONTROLLER_CONTROLLER_H
#define NF_CONTROLLER_CONTROLLER_H

#include "daemon/daemon.h"
#include "planning/optics/driver.h"
#include "planning/topo/load.h"

#define NF_CONTROLLER_HTTP_PORT 9410

struct nf_controller_config {
    struct nf_daemon_config daemon;
    const char *policy;   /* A file, or NULL. */
    const char *topology; /* A file or a generator, or NULL. */
    struct nf_topo_options options;
    struct nf_topology *loaded; /* Replaces those two. The controller takes it over. */
    struct nf_ocs_config ocs;
};

struct nf_controller;

/* Listens, and fills in the ports that were 0. */
struct nf_controller *nf_controller_create(struct nf_controller_config *config,
                                           struct nf_error *error);

/* Serves until SIGINT or SIGTERM, and reads its files again on SIGHUP. */
void nf_controller_run(struct nf_controller *controller);

/* Serves its HTTP routes on this listening socket too, which it then owns. It must have a port for
 * them already. */
bool nf_controller_serve_http(struct nf_controller *controller, int listener,
                              struct nf_error *error);

void nf_controller_destroy(struct nf_controller *controller);

#endif
