/* A rank that returns from MPI_Allgather() may still owe others their part of it,
 * which MPI sends only while it is called. So a second thread joins, and the
 * caller, who alone may call MPI, keeps doing so. */
#include "bootstrap.h"

#include "base/thread.h"
#include "world.h"

#include <semaphore.h>
#include <time.h>

struct bootstrap {
    MPI_Comm comm;
    int rank;
    int size;
    sem_t asked; /* Posted for the exchange, and again at the end. */
    sem_t answered;
    const void *mine; /* This is NULL if the join ended before the exchange. */
    void *all;
    size_t bytes;
    bool memory_checked; /* all_have_memory() has been called. */
    int result;
    netfold_comm *netfold;
    struct nf_error *error;
};

/* A rank that is out of memory has no room for the peers' information, and must not be waited
 * for. */
static bool all_have_memory(struct bootstrap *bootstrap, int own)
{
    bootstrap->memory_checked = true;
    nf_real.Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_LAND, bootstrap->comm);
    return own;
}

static int exchange_peer_info(void *context, const void *mine, void *all, size_t size)
{
    struct bootstrap *bootstrap = context;

    if (!all_have_memory(bootstrap, true))
        return MPI_ERR_NO_MEM;
    return nf_real.Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, bootstrap->comm);
}

static int ask_caller(void *context, const void *mine, void *all, size_t size)
{
    struct bootstrap *bootstrap = context;

    bootstrap->mine = mine;
    bootstrap->all = all;
    bootstrap->bytes = size;
    sem_post(&bootstrap->asked);
    while (sem_wait(&bootstrap->answered) != 0)
        continue;
    return bootstrap->result;
}

static void create(struct bootstrap *bootstrap, netfold_exchange_fn exchange)
{
    netfold_status status = netfold_comm_create_with(bootstrap->rank, bootstrap->size, exchange,
                                                     bootstrap, &bootstrap->netfold);

    if (status != NETFOLD_OK)
        nf_error_set(bootstrap->error, status, "%s", netfold_last_error());
}

static void *join(void *argument)
{
    struct bootstrap *bootstrap = argument;

    create(bootstrap, ask_caller);
    sem_post(&bootstrap->asked);
    return NULL;
}

static void await_joiner(struct bootstrap *bootstrap)
{
    static const struct timespec pause = {.tv_nsec = 200000};

    while (sem_trywait(&bootstrap->asked) != 0) {
        nf_world_progress();
        nanosleep(&pause, NULL);
    }
}

netfold_comm *nf_bootstrap(MPI_Comm comm, int rank, int size, struct nf_error *error)
{
    struct bootstrap bootstrap = {.comm = comm, .rank = rank, .size = size, .error = error};
    pthread_t thread;

    sem_init(&bootstrap.asked, 0, 0);
    sem_init(&bootstrap.answered, 0, 0);
    if (nf_thread_start(&thread, "netfold-join", join, &bootstrap, error)) {
        await_joiner(&bootstrap);
        if (bootstrap.mine) {
            bootstrap.result =
                exchange_peer_info(&bootstrap, bootstrap.mine, bootstrap.all, bootstrap.bytes);
            sem_post(&bootstrap.answered);
            await_joiner(&bootstrap);
        }
        pthread_join(thread, NULL);
    } else {
        /* This will fail too, but the other ranks will learn of it. */
        create(&bootstrap, exchange_peer_info);
    }
    if (!bootstrap.memory_checked)
        all_have_memory(&bootstrap, false);
    sem_destroy(&bootstrap.asked);
    sem_destroy(&bootstrap.answered);
    return bootstrap.netfold;
}
