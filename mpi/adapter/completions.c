/* The calls that test and wait. While one of netfold's requests is incomplete, another rank may
 * need this one to advance it, so those that would block poll both sides. Otherwise they are MPI's.
 */
#include "requests.h"

#include <sched.h>

/* ---- Testing ---- */

int nf_Test(MPI_Request *handle, int *flag, MPI_Status *status)
{
    nf_requests_advance();
    return nf_real.Test(handle, flag, status);
}

int nf_Testany(int count, MPI_Request handles[], int *index, int *flag, MPI_Status *status)
{
    nf_requests_advance();
    return nf_real.Testany(count, handles, index, flag, status);
}

int nf_Testall(int count, MPI_Request handles[], int *flag, MPI_Status statuses[])
{
    nf_requests_advance();
    return nf_real.Testall(count, handles, flag, statuses);
}

int nf_Testsome(int count, MPI_Request handles[], int *filled, int indices[], MPI_Status statuses[])
{
    nf_requests_advance();
    return nf_real.Testsome(count, handles, filled, indices, statuses);
}

int nf_Request_get_status(MPI_Request handle, int *flag, MPI_Status *status)
{
    nf_requests_advance();
    return nf_real.Request_get_status(handle, flag, status);
}

/* ---- MPI 4.1's, which are made of the call above where MPI lacks them ---- */

static MPI_Status *status_at(MPI_Status statuses[], int index)
{
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[index];
}

/* Lists up to `most` requests that have completed. With none active, `*filled` is MPI_UNDEFINED. */
static int list_completed(int count, const MPI_Request handles[], int most, int *filled,
                          int indices[], MPI_Status statuses[])
{
    bool active = false;
    int result = MPI_SUCCESS;

    *filled = 0;
    for (int i = 0, flag = 0; i < count && *filled < most && result == MPI_SUCCESS; i++) {
        if (handles[i] == MPI_REQUEST_NULL)
            continue;
        active = true;
        result = nf_real.Request_get_status(handles[i], &flag, status_at(statuses, *filled));
        if (flag)
            indices[(*filled)++] = i;
    }
    *filled = active ? *filled : MPI_UNDEFINED;
    return result;
}

int nf_Request_get_status_all(int count, const MPI_Request handles[], int *flag,
                              MPI_Status statuses[])
{
    int result = MPI_SUCCESS;

    nf_requests_advance();
    if (nf_real.Request_get_status_all)
        return nf_real.Request_get_status_all(count, handles, flag, statuses);
    *flag = 1;
    for (int i = 0; i < count && *flag && result == MPI_SUCCESS; i++)
        result = nf_real.Request_get_status(handles[i], flag, status_at(statuses, i));
    return result;
}

int nf_Request_get_status_any(int count, const MPI_Request handles[], int *index, int *flag,
                              MPI_Status *status)
{
    int filled = 0;

    nf_requests_advance();
    if (nf_real.Request_get_status_any)
        return nf_real.Request_get_status_any(count, handles, index, flag, status);
    *index = MPI_UNDEFINED;
    int result = list_completed(count, handles, 1, &filled, index, status);
    *flag = filled != 0;
    if (filled == MPI_UNDEFINED) /* The standard requires an empty status here. */
        return nf_real.Request_get_status(MPI_REQUEST_NULL, flag, status);
    return result;
}

int nf_Request_get_status_some(int count, const MPI_Request handles[], int *filled, int indices[],
                               MPI_Status statuses[])
{
    nf_requests_advance();
    if (nf_real.Request_get_status_some)
        return nf_real.Request_get_status_some(count, handles, filled, indices, statuses);
    return list_completed(count, handles, count, filled, indices, statuses);
}

/* ---- Waiting ---- */

int nf_Wait(MPI_Request *handle, MPI_Status *status)
{
    for (int flag = 0; nf_requests_advance(); sched_yield()) {
        int result = nf_real.Test(handle, &flag, status);

        if (result != MPI_SUCCESS || flag)
            return result;
    }
    return nf_real.Wait(handle, status);
}

int nf_Waitall(int count, MPI_Request handles[], MPI_Status statuses[])
{
    for (int flag = 0; nf_requests_advance(); sched_yield()) {
        int result = nf_real.Testall(count, handles, &flag, statuses);

        if (result != MPI_SUCCESS || flag)
            return result;
    }
    return nf_real.Waitall(count, handles, statuses);
}

int nf_Waitany(int count, MPI_Request handles[], int *index, MPI_Status *status)
{
    for (int flag = 0; nf_requests_advance(); sched_yield()) {
        int result = nf_real.Testany(count, handles, index, &flag, status);

        if (result != MPI_SUCCESS || flag)
            return result;
    }
    return nf_real.Waitany(count, handles, index, status);
}

int nf_Waitsome(int count, MPI_Request handles[], int *filled, int indices[], MPI_Status statuses[])
{
    for (; nf_requests_advance(); sched_yield()) {
        int result = nf_real.Testsome(count, handles, filled, indices, statuses);

        if (result != MPI_SUCCESS || *filled != 0)
            return result;
    }
    return nf_real.Waitsome(count, handles, filled, indices, statuses);
}

/* ---- Point-to-point calls that wait for another rank ---- */

int nf_Send(const void *buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm)
{
    MPI_Request request;

    if (!nf_requests_advance())
        return nf_real.Send(buffer, count, type, rank, tag, comm);
    int result = PMPI_Isend(buffer, count, type, rank, tag, comm, &request);
    return result == MPI_SUCCESS ? nf_Wait(&request, MPI_STATUS_IGNORE) : result;
}

int nf_Ssend(const void *buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm)
{
    MPI_Request request;

    if (!nf_requests_advance())
        return nf_real.Ssend(buffer, count, type, rank, tag, comm);
    int result = PMPI_Issend(buffer, count, type, rank, tag, comm, &request);
    return result == MPI_SUCCESS ? nf_Wait(&request, MPI_STATUS_IGNORE) : result;
}

int nf_Recv(void *buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,
            MPI_Status *status)
{
    MPI_Request request;

    if (!nf_requests_advance())
        return nf_real.Recv(buffer, count, type, rank, tag, comm, status);
    int result = PMPI_Irecv(buffer, count, type, rank, tag, comm, &request);
    return result == MPI_SUCCESS ? nf_Wait(&request, status) : result;
}

int nf_Sendrecv(const void *send, int send_count, MPI_Datatype send_type, int destination,
                int send_tag, void *receive, int count, MPI_Datatype type, int source, int tag,
                MPI_Comm comm, MPI_Status *status)
{
    MPI_Request request;

    if (!nf_requests_advance())
        return nf_real.Sendrecv(send, send_count, send_type, destination, send_tag, receive, count,
                                type, source, tag, comm, status);
    int result = PMPI_Isend(send, send_count, send_type, destination, send_tag, comm, &request);
    if (result != MPI_SUCCESS)
        return result;
    result = nf_Recv(receive, count, type, source, tag, comm, status);
    int sent = nf_Wait(&request, MPI_STATUS_IGNORE);
    return result == MPI_SUCCESS ? sent : result;
}

int nf_Probe(int rank, int tag, MPI_Comm comm, MPI_Status *status)
{
    for (int flag = 0; nf_requests_advance(); sched_yield()) {
        int result = PMPI_Iprobe(rank, tag, comm, &flag, status);

        if (result != MPI_SUCCESS || flag)
            return result;
    }
    return nf_real.Probe(rank, tag, comm, status);
}
