/* The calls that wait and test. With none of netfold's requests among the handles,
 * they are MPI's. */
#include "requests.h"
#include "world.h"

#include <sched.h>

/* For a call that completes at most one request. */
static int conclude_one(int result, int count, const MPI_Request handles[])
{
    int index = 0;
    int failure = nf_requests_take_failure(count, handles, &index);

    return failure == MPI_SUCCESS ? result : failure;
}

/* For a call that filled in `filled` statuses: those of `indices`, or with NULL of all in order. */
static int conclude_many(int result, int count, const MPI_Request handles[], const int *filled,
                         const int indices[], MPI_Status statuses[])
{
    int index = 0;

    for (int failure;
         (failure = nf_requests_take_failure(count, handles, &index)) != MPI_SUCCESS;) {
        for (int i = 0; statuses != MPI_STATUSES_IGNORE && i < *filled; i++) {
            if ((indices ? indices[i] : i) == index)
                statuses[i].MPI_ERROR = failure;
            else if (result == MPI_SUCCESS)
                statuses[i].MPI_ERROR = MPI_SUCCESS;
        }
        result = MPI_ERR_IN_STATUS;
    }
    return result;
}

int nf_Test(MPI_Request *handle, int *flag, MPI_Status *status)
{
    nf_requests_settle(1, handle, false);
    return conclude_one(nf_real.Test(handle, flag, status), 1, handle);
}

int nf_Testany(int count, MPI_Request handles[], int *index, int *flag, MPI_Status *status)
{
    nf_requests_settle(count, handles, false);
    return conclude_one(nf_real.Testany(count, handles, index, flag, status), count, handles);
}

int nf_Testall(int count, MPI_Request handles[], int *flag, MPI_Status statuses[])
{
    nf_requests_settle(count, handles, false);
    int result = nf_real.Testall(count, handles, flag, statuses);
    return conclude_many(result, count, handles, &count, NULL, statuses);
}

int nf_Testsome(int count, MPI_Request handles[], int *filled, int indices[], MPI_Status statuses[])
{
    nf_requests_settle(count, handles, false);
    int result = nf_real.Testsome(count, handles, filled, indices, statuses);
    return conclude_many(result, count, handles, filled, indices, statuses);
}

/* In these four the handles stay, so a failure is told by the call that releases it. */

int nf_Request_get_status(MPI_Request handle, int *flag, MPI_Status *status)
{
    nf_requests_settle(1, &handle, false);
    return conclude_one(nf_real.Request_get_status(handle, flag, status), 1, &handle);
}

int nf_Request_get_status_all(int count, const MPI_Request handles[], int *flag,
                              MPI_Status statuses[])
{
    nf_requests_settle(count, handles, false);
    int result = nf_real.Request_get_status_all(count, handles, flag, statuses);
    return conclude_one(result, count, handles);
}

int nf_Request_get_status_any(int count, const MPI_Request handles[], int *index, int *flag,
                              MPI_Status *status)
{
    nf_requests_settle(count, handles, false);
    int result = nf_real.Request_get_status_any(count, handles, index, flag, status);
    return conclude_one(result, count, handles);
}

int nf_Request_get_status_some(int count, const MPI_Request handles[], int *filled, int indices[],
                               MPI_Status statuses[])
{
    nf_requests_settle(count, handles, false);
    int result = nf_real.Request_get_status_some(count, handles, filled, indices, statuses);
    return conclude_one(result, count, handles);
}

int nf_Wait(MPI_Request *handle, MPI_Status *status)
{
    nf_requests_settle(1, handle, true);
    return conclude_one(nf_real.Wait(handle, status), 1, handle);
}

/* These three poll both sides, as MPI polls its own, for as long as one of netfold's is running. */

int nf_Waitall(int count, MPI_Request handles[], MPI_Status statuses[])
{
    for (int flag = 0; nf_requests_settle(count, handles, count == 1); sched_yield()) {
        int result = nf_real.Testall(count, handles, &flag, statuses);

        if (result != MPI_SUCCESS || flag)
            return conclude_many(result, count, handles, &count, NULL, statuses);
    }
    int result = nf_real.Waitall(count, handles, statuses);
    return conclude_many(result, count, handles, &count, NULL, statuses);
}

int nf_Waitany(int count, MPI_Request handles[], int *index, MPI_Status *status)
{
    for (int flag = 0; nf_requests_settle(count, handles, false); sched_yield()) {
        int result = nf_real.Testany(count, handles, index, &flag, status);

        if (result != MPI_SUCCESS || flag)
            return conclude_one(result, count, handles);
    }
    return conclude_one(nf_real.Waitany(count, handles, index, status), count, handles);
}

int nf_Waitsome(int count, MPI_Request handles[], int *filled, int indices[], MPI_Status statuses[])
{
    for (; nf_requests_settle(count, handles, false); sched_yield()) {
        int result = nf_real.Testsome(count, handles, filled, indices, statuses);

        if (result != MPI_SUCCESS || *filled != 0)
            return conclude_many(result, count, handles, filled, indices, statuses);
    }
    int result = nf_real.Waitsome(count, handles, filled, indices, statuses);
    return conclude_many(result, count, handles, filled, indices, statuses);
}
