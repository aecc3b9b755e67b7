/* A job whose ranks are threads, and meet through an exchange function. */
#ifndef NF_TESTS_THREADS_H
#define NF_TESTS_THREADS_H

#include "test.h"

#include <netfold/netfold.h>
#include <pthread.h>
#include <stdio.h>

#define RANKS 3
#define COUNT 50000
#define WAITERS 4

/* For a rank's thread, where cmocka cannot assert. */
#define CHECK(condition) \
    if (!(condition))    \
    return NETFOLD_ERR_ABORTED

struct rank {
    int number; /* its place in the exchange */
    int claims; /* the rank that it says it is */
    netfold_status (*body)(struct rank *rank, netfold_comm *comm);
    netfold_status status;
    char message[400];
    int32_t vectors[WAITERS][COUNT];
};

static struct rank ranks[RANKS];
static pthread_barrier_t barrier;
static char table[RANKS * 1024];
static int version_step; /* added to the last rank's protocol version */

static int exchange(void *context, const void *mine, void *all, size_t size)
{
    int number = ((struct rank *)context)->number;
    char *info = memcpy(table + (size_t)number * size, mine, size);

    info[4] = (char)(info[4] + (number == RANKS - 1 ? version_step : 0));
    pthread_barrier_wait(&barrier);
    memcpy(all, table, RANKS * size);
    pthread_barrier_wait(&barrier);
    return 0;
}

static void *be_rank(void *argument)
{
    struct rank *rank = argument;
    netfold_comm *comm = NULL;

    rank->status = netfold_comm_create_with(rank->claims, RANKS, exchange, rank, &comm);
    if (rank->status == NETFOLD_OK && rank->body)
        rank->status = rank->body(rank, comm);
    snprintf(rank->message, sizeof rank->message, "%s", rank->status ? netfold_last_error() : "");
    netfold_comm_destroy(comm);
    return NULL;
}

static inline void run_job(netfold_status (*body)(struct rank *, netfold_comm *), int last_claims)
{
    pthread_t threads[RANKS];

    for (int i = 0; i < RANKS; i++) {
        ranks[i].number = i;
        ranks[i].claims = i == RANKS - 1 ? last_claims : i;
        ranks[i].body = body;
        pthread_create(&threads[i], NULL, be_rank, &ranks[i]);
    }
    for (int i = 0; i < RANKS; i++)
        pthread_join(threads[i], NULL);
}

static void expect_all(netfold_status status, const char *words)
{
    for (int i = 0; i < RANKS; i++) {
        assert_contains(ranks[i].message, words);
        assert_int_equal(ranks[i].status, status);
    }
}

static void prepare_threads(void)
{
    clearenv();
    setenv("NETFOLD_IFACE", "lo", 1);
    pthread_barrier_init(&barrier, NULL, RANKS);
}

#endif
