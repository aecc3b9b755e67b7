/* A rank that returns from MPI_Allgather() may still owe others their part of it,
 * which MPI sends only while it is called. So a second thread joins, and the
 * caller, who alone may call MPI, keeps doing so. */
#include "meet.h"

#include "base/thread.h"
#include "world.h"

#include <semaphore.h>
#include <time.h>

struct meeting {
    MPI_Comm comm;
    int rank;
    int size;
    sem_t asked; /* for the exchange, and then again at the end */
    sem_t answered;
    const void *mine; /* NULL if the join ended before the exchange */
    void *all;
    size_t bytes;
    bool polled; /* by all_have_room() */
    int result;
    netfold_comm *netfold;
    struct nf_error *error;
};

/* A rank that is out of memory has no room for the cards, and must not be waited for. */
static bool all_have_room(struct meeting *meeting, int own)
{
    meeting->polled = true;
    nf_real.Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_LAND, meeting->comm);
    return own;
}

static int swap_cards(void *context, const void *mine, void *all, size_t size)
{
    struct meeting *meeting = context;

    if (!all_have_room(meeting, true))
        return MPI_ERR_NO_MEM;
    return nf_real.Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, meeting->comm);
}

static int ask_caller(void *context, const void *mine, void *all, size_t size)
{
    struct meeting *meeting = context;

    meeting->mine = mine;
    meeting->all = all;
    meeting->bytes = size;
    sem_post(&meeting->asked);
    while (sem_wait(&meeting->answered) != 0)
        continue;
    return meeting->result;
}

static void create(struct meeting *meeting, netfold_exchange_fn exchange)
{
    netfold_status status = netfold_comm_create_with(meeting->rank, meeting->size, exchange,
                                                     meeting, &meeting->netfold);

    if (status != NETFOLD_OK)
        nf_error_set(meeting->error, status, "%s", netfold_last_error());
}

static void *join(void *argument)
{
    struct meeting *meeting = argument;

    create(meeting, ask_caller);
    sem_post(&meeting->asked);
    return NULL;
}

static void await_joiner(struct meeting *meeting)
{
    static const struct timespec pause = {.tv_nsec = 200000};

    while (sem_trywait(&meeting->asked) != 0) {
        nf_world_poke();
        nanosleep(&pause, NULL);
    }
}

netfold_comm *nf_meet(MPI_Comm comm, int rank, int size, struct nf_error *error)
{
    struct meeting meeting = {.comm = comm, .rank = rank, .size = size, .error = error};
    pthread_t thread;

    sem_init(&meeting.asked, 0, 0);
    sem_init(&meeting.answered, 0, 0);
    if (nf_thread_start(&thread, "netfold-join", join, &meeting, error)) {
        await_joiner(&meeting);
        if (meeting.mine) {
            meeting.result = swap_cards(&meeting, meeting.mine, meeting.all, meeting.bytes);
            sem_post(&meeting.answered);
            await_joiner(&meeting);
        }
        pthread_join(thread, NULL);
    } else {
        create(&meeting, swap_cards); /* it will fail too, but the other ranks will hear */
    }
    if (!meeting.polled)
        all_have_room(&meeting, false);
    sem_destroy(&meeting.asked);
    sem_destroy(&meeting.answered);
    return meeting.netfold;
}
