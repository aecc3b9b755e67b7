/* Sums a vector over the ranks of a job.
 *
 *     cc examples/allreduce.c -Iinclude -Lbuild/lib -lnetfold -Wl,-rpath,"$PWD/build/lib"
 *     build/bin/netfold run -n 4 -- ./a.out
 */
#include <netfold/netfold.h>
#include <stdio.h>

#define COUNT 1000000

static float gradient[COUNT];

int main(void)
{
    netfold_comm *comm = NULL;

    if (netfold_comm_create(&comm) != NETFOLD_OK) {
        fprintf(stderr, "%s\n", netfold_last_error());
        return 1;
    }
    int rank = netfold_comm_rank(comm);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(rank + 1);

    netfold_status status =
        netfold_allreduce(comm, gradient, gradient, COUNT, NETFOLD_FLOAT32, NETFOLD_SUM);
    if (status == NETFOLD_OK)
        printf("rank %d of %d: the sum is %g\n", rank, netfold_comm_size(comm),
               gradient[COUNT - 1]);
    else
        fprintf(stderr, "%s\n", netfold_last_error());
    netfold_comm_destroy(comm);
    return status != NETFOLD_OK;
}
