/* The cases with two processes. Each prints what it measured as JSON. */
#include "base/clock.h"
#include "net_cases.h"
#include "net_plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH 8     /* As in NCCL. */
#define STRIDE 4096 /* Checking every byte would take longer than moving it. */

struct run {
    int rank;
    const char *folder;
    size_t size;
    nf_time duration;
    const char *command; /* NULL unless this rank has one. */
};

static struct end open_end(const struct run *run, bool sends)
{
    char handle[NCCL_HANDLE_SIZE];

    if (sends) {
        fetch(run->folder, "handle", 1 - run->rank, handle, sizeof handle);
        return open_sender(handle, DEPTH * run->size);
    }
    void *listener = net_listen(handle);
    publish(run->folder, "handle", run->rank, handle, sizeof handle);
    return open_receiver(listener, DEPTH * run->size);
}

static char *slot(const struct run *run, const struct end *end, unsigned message)
{
    return end->buffer + message % DEPTH * run->size;
}

static nccl_result complete(const struct run *run, unsigned message, void *request, int *size)
{
    nccl_result result = net_wait(request, size);

    if (message == 0 && run->command)
        EXPECT(system(run->command) == 0); /* NOLINT(cert-env33-c): running it is the purpose. */
    return result;
}

/* An empty message ends the stream. */
static nccl_result send_stream(const struct run *run, const struct end *end)
{
    void *requests[DEPTH];
    nf_time deadline = nf_now() + run->duration;
    nccl_result result = NCCL_SUCCESS;
    unsigned posted = 0;

    for (unsigned done = 0; result == NCCL_SUCCESS; done++) {
        for (; posted < done + DEPTH && nf_now() < deadline; posted++) {
            fill(slot(run, end, posted), run->size, STRIDE, posted);
            requests[posted % DEPTH] = net_post(end, slot(run, end, posted), run->size);
        }
        if (done == posted)
            return net_wait(net_post(end, end->buffer, 0), NULL);
        result = complete(run, done, requests[done % DEPTH], NULL);
    }
    return result;
}

static nccl_result receive_stream(const struct run *run, const struct end *end)
{
    void *requests[DEPTH];
    nf_time start = nf_now();
    unsigned done = 0;

    for (unsigned posted = 0;; done++) {
        int size = 0;

        for (; posted < done + DEPTH; posted++)
            requests[posted % DEPTH] = net_post(end, slot(run, end, posted), run->size);
        nccl_result result = complete(run, done, requests[done % DEPTH], &size);
        if (result != NCCL_SUCCESS)
            return result;
        if (size == 0)
            break;
        EXPECT((size_t)size == run->size);
        check(slot(run, end, done), run->size, STRIDE, done);
    }
    printf("{\"mbits\": %.1f}\n", 8e3 * done * (double)run->size / (double)(nf_now() - start));
    return NCCL_SUCCESS;
}

static void stream(const struct run *run)
{
    struct end end = open_end(run, run->rank == 0);
    nccl_result result = end.sends ? send_stream(run, &end) : receive_stream(run, &end);

    if (result != NCCL_SUCCESS)
        printf("rank %d: error %d\n", run->rank, result);
    close_end(&end);
}

static int move(const struct end *end, size_t size)
{
    int moved = 0;

    CALL(net_wait(net_post(end, end->buffer, size), &moved));
    return moved;
}

/* Rank 1 answers each message until an empty one comes. */
static void ping(const struct run *run)
{
    struct end there = open_end(run, run->rank == 0);
    struct end back = open_end(run, run->rank == 1);
    nf_time start = nf_now();
    unsigned rounds = 0;

    for (; move(&there, run->rank == 1 || nf_now() - start < run->duration ? run->size : 0);
         rounds++)
        move(&back, run->size);
    if (run->rank == 0)
        printf("{\"one_way_us\": %.2f}\n", (double)(nf_now() - start) / 2e3 / rounds);
    close_end(&there);
    close_end(&back);
}

bool run_between_hosts(const char *name, int count, char **arguments)
{
    const char *rank = getenv("NETFOLD_RANK");

    if (strcmp(name, "stream") != 0 && strcmp(name, "ping") != 0)
        return false;
    EXPECT(rank && (count == 3 || count == 5));
    struct run run = {
        .rank = (int)strtol(rank, NULL, 10),
        .folder = arguments[0],
        .size = strtoul(arguments[1], NULL, 10),
        .duration = strtoul(arguments[2], NULL, 10) * NF_MILLISECOND,
        .command = count == 5 && strcmp(arguments[3], rank) == 0 ? arguments[4] : NULL,
    };
    (strcmp(name, "ping") == 0 ? ping : stream)(&run);
    return true;
}
