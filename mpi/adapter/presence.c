/* MPI_Comm_create_group() is the one call in every MPI whose messages a program cannot receive by
 * accident, and that needs only some of the ranks. Each rank makes it with each of its two
 * neighbours. The call cannot be cancelled, so a watchdog thread ends the job if one never comes.
 */
#include "presence.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "base/units.h"
#include "base/variables.h"

#include <time.h>

/* The ranks leave MPI_Init() together, so a neighbour with the shim is never this late. */
#define TIMEOUT (10 * NF_SECOND)
#define TIMEOUT_FOR_A_RANK (10 * NF_MILLISECOND)
/* The second neighbour may be waiting for its own first one, and must get to name that rank. */
#define SECOND_NEIGHBOUR_DELAY (3 * NF_SECOND)
#define TICK (100 * NF_MILLISECOND)

#ifdef OPEN_MPI
/* Open MPI sends these messages with the caller's tag, where MPI_ANY_TAG would match them. It does
 * not match negative tags, which only this function takes. Open MPI's own are from -7 down. */
int ompi_comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made);
#define CREATE_GROUP ompi_comm_create_group
#define FIRST_TAG (-5)
#else
#define CREATE_GROUP PMPI_Comm_create_group
#define FIRST_TAG 28262 /* Any tag that a program is unlikely to use for a group of its own. */
#endif

struct watchdog {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool met;
    nf_time timeout;
    int rank;
    int neighbour;
};

/* It counts ticks, so that time in which the whole job was suspended does not count. */
static bool wait_for_neighbour(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    for (nf_time waited = 0; !watchdog->met && waited < watchdog->timeout; waited += TICK) {
        struct timespec deadline;

        clock_gettime(CLOCK_MONOTONIC, &deadline);
        nf_time nanoseconds = (nf_time)deadline.tv_nsec + TICK;
        deadline.tv_sec += (time_t)(nanoseconds / NF_SECOND);
        deadline.tv_nsec = (long)(nanoseconds % NF_SECOND);
        pthread_cond_timedwait(&watchdog->changed, &watchdog->lock, &deadline);
    }
    bool met = watchdog->met;
    pthread_mutex_unlock(&watchdog->lock);
    return met;
}

static void *watch(void *argument)
{
    struct watchdog *watchdog = argument;

    if (wait_for_neighbour(watchdog))
        return NULL;
    nf_log("rank %d runs without libnetfold-mpi.so, or without its adapter for this MPI: rank %d "
           "has waited for it for %.3g s. Install netfold on its host, and put netfold exec behind "
           "mpirun, or set LD_PRELOAD for every rank",
           watchdog->neighbour, watchdog->rank, nf_seconds(watchdog->timeout));
    PMPI_Abort(MPI_COMM_WORLD, 1);
    return NULL;
}

static MPI_Comm connect_ranks(int first, int last, int tag)
{
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Group world;
    MPI_Group members;

    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_range_incl(world, 1, (int[][3]){{first, last, 1}}, &members);
    CREATE_GROUP(MPI_COMM_WORLD, members, tag, &comm);
    PMPI_Group_free(&members);
    PMPI_Group_free(&world);
    return comm;
}

static void meet_neighbour(int rank, int neighbour, int tag, nf_time timeout)
{
    struct watchdog watchdog = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                .timeout = timeout,
                                .rank = rank,
                                .neighbour = neighbour};
    int first = rank < neighbour ? rank : neighbour;
    struct nf_error ignored;
    pthread_condattr_t monotonic;
    pthread_t thread;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&watchdog.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    bool watched = nf_thread_start(&thread, "netfold-watch", watch, &watchdog, &ignored);
    MPI_Comm pair = connect_ranks(first, first + 1, tag);
    pthread_mutex_lock(&watchdog.lock);
    watchdog.met = true;
    pthread_cond_signal(&watchdog.changed);
    pthread_mutex_unlock(&watchdog.lock);
    if (watched)
        pthread_join(thread, NULL);
    pthread_cond_destroy(&watchdog.changed);
    PMPI_Comm_free(&pair);
}

/* A bad value is reported when the ranks join. */
static nf_time find_timeout(int size)
{
    const char *text = nf_variable("NETFOLD_JOIN_TIMEOUT");
    nf_time timeout = 0;
    struct nf_error ignored;

    if (text && nf_parse_duration("", text, &timeout, &ignored))
        return timeout;
    return TIMEOUT + (nf_time)size * TIMEOUT_FOR_A_RANK;
}

MPI_Comm nf_presence_check(void)
{
    int rank = 0;
    int size = 0;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int turn = 0; turn < 2; turn++) {
        int neighbour = rank % 2 == turn ? rank + 1 : rank - 1;

        if (neighbour >= 0 && neighbour < size)
            meet_neighbour(rank, neighbour, FIRST_TAG + turn,
                           find_timeout(size) + (nf_time)turn * SECOND_NEIGHBOUR_DELAY);
    }
    return connect_ranks(0, size - 1, FIRST_TAG + 2);
}
