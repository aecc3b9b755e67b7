#include "world.h"

#include "base/clock.h"
#include "base/log.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define POKE_INTERVAL NF_MILLISECOND

struct nf_world nf_world;

/* A probe that finds nothing runs MPI's progress engine; in MPICH, not on MPI_COMM_SELF. */
void nf_world_progress(void)
{
    int found = 0;

    PMPI_Iprobe(MPI_ANY_SOURCE, NF_UNUSED_TAG, nf_world.all, &found, MPI_STATUS_IGNORE);
}

/* The interval runs on from one wait to the next, or a loop of quick ones would starve MPI. */
netfold_status nf_world_wait(netfold_request *request)
{
    static _Thread_local nf_time poked_at;
    netfold_status status = NETFOLD_OK;

    for (int done = 0; !done && status == NETFOLD_OK;) {
        if (nf_now() - poked_at >= POKE_INTERVAL) {
            poked_at = nf_now();
            nf_world_progress();
        }
        status = netfold_wait_for(request, nf_seconds(POKE_INTERVAL), &done);
    }
    return status;
}

/* MPI has few codes to give, and a communicator that cannot join gives the same error at each call.
 */
int nf_world_error(const char *message)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char last[MPI_MAX_ERROR_STRING];
    static int error_class = MPI_SUCCESS;
    static int last_code = MPI_ERR_OTHER;
    char text[MPI_MAX_ERROR_STRING];

    snprintf(text, sizeof text, "netfold: %s", message);
    pthread_mutex_lock(&lock);
    if (strcmp(text, last) != 0) {
        nf_log("%s", message);
        memcpy(last, text, sizeof last);
        if ((error_class == MPI_SUCCESS && PMPI_Add_error_class(&error_class) != MPI_SUCCESS) ||
            PMPI_Add_error_code(error_class, &last_code) != MPI_SUCCESS ||
            PMPI_Add_error_string(last_code, text) != MPI_SUCCESS)
            last_code = MPI_ERR_OTHER;
    }
    int code = last_code;
    pthread_mutex_unlock(&lock);
    return code;
}

int nf_world_raise(MPI_Comm comm, int code)
{
    if (code != MPI_SUCCESS)
        PMPI_Comm_call_errhandler(comm, code);
    return code;
}
