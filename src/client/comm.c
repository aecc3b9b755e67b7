#include "client/comm.h"

#include <stdlib.h>

void nf_comm_free(netfold_comm *comm)
{
    if (!comm)
        return;
    nf_control_destroy(comm->control);
    nf_requests_destroy(comm->requests);
    nf_settings_free(&comm->settings);
    free(comm);
}
