#include "client/comm.h"

#include "base/clock.h"
#include "client/leader.h"

#include <stdlib.h>

nf_time nf_comm_now(netfold_comm *comm)
{
    /* Some thread looks at the clock at least once a heartbeat. */
    nf_time longest_gap = 2 * comm->settings.timeout / NF_BEATS_IN_TIMEOUT;
    nf_time gap = nf_now() - comm->suspended - comm->now;

    if (gap > longest_gap)
        comm->suspended += gap - longest_gap;
    comm->now += nf_min(gap, longest_gap);
    if (gap >= comm->settings.timeout)
        comm->woke_at = comm->now;
    return comm->now;
}

bool nf_comm_init(netfold_comm *comm, struct nf_error *error)
{
    pthread_condattr_t monotonic;

    pthread_mutex_init(&comm->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&comm->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    comm->poller = NF_POLLER_CLOSED;
    comm->now = nf_now();
    comm->core_deadline = comm->give_up_at = NF_NEVER;
    return nf_transports_open(&comm->transport, error) && nf_poller_open(&comm->poller, error);
}

void nf_comm_free_request(netfold_request *request)
{
    if (request)
        nf_sparse_release(&request->sparse);
    free(request);
}

void nf_comm_close_data(netfold_comm *comm)
{
    nf_transports_close(&comm->transport);
    nf_poller_close(&comm->poller);
}

void nf_comm_free(netfold_comm *comm)
{
    while (comm->requests) {
        netfold_request *request = comm->requests;

        comm->requests = request->next;
        nf_comm_free_request(request);
    }
    nf_control_stop(&comm->control);
    nf_leader_destroy(comm->leader);
    nf_hub_destroy(comm->hub);
    nf_rank_destroy(comm->core);
    nf_comm_close_data(comm);
    nf_epoch_free(&comm->running);
    nf_epoch_free(&comm->draft);
    nf_settings_free(&comm->settings);
    free(comm->machines);
    free(comm->cards);
    pthread_cond_destroy(&comm->changed);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
}
