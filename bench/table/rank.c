/* Usage: PROGRAM FOLDER [VARIANT]
 *
 * The rank sleeps on the pipe FOLDER/orders-RANK, and answers each order on FOLDER/answers. Its
 * buffers are files that all teams share, and that buffers.py fills and checks. */
#include "rank.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct answer {
    uint64_t process;
    uint64_t start_ns;
    uint64_t end_ns;
};

void rank_fail(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    _exit(1);
}

int rank_variable(const char *name)
{
    const char *text = getenv(name);

    if (!text)
        rank_fail("a variable that names the rank is missing");
    return (int)strtol(text, NULL, 10);
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A negative rank leaves the name without a number. */
static int open_file(const char *folder, const char *name, int rank)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, rank < 0 ? "%s/%s" : "%s/%s-%d", folder, name, rank);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        rank_fail(path);
    return fd;
}

static void *map_buffer(const char *name, int rank)
{
    int fd = open_file("/dev/shm", name, rank);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    void *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (buffer == MAP_FAILED)
        rank_fail("cannot map a buffer");
    close(fd);
    return buffer;
}

/* Ranks that wake together tend to land on the waker's core. So each sleeps on a core of its own,
 * as far as there are enough, and is free to move once it is awake. */
static bool await_order(int orders, int rank, struct order *order)
{
    cpu_set_t allowed;
    cpu_set_t own;

    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&own);
    for (int core = 0, skip = rank % CPU_COUNT(&allowed); skip >= 0; core++) {
        if (CPU_ISSET((size_t)core, &allowed) && skip-- == 0)
            CPU_SET((size_t)core, &own);
    }
    sched_setaffinity(0, sizeof own, &own);
    bool ordered = read(orders, order, sizeof *order) == sizeof *order;
    sched_setaffinity(0, sizeof allowed, &allowed);
    return ordered;
}

/* The second barrier keeps a rank awake while the others may need its progress. */
static void take_sample(struct order *order, int ranks, void *input, void *output,
                        struct answer *answer)
{
    team_prepare(order);
    team_barrier();
    answer->start_ns = now_ns();
    for (uint64_t i = 0; i < order->repeats; i++) {
        team_call(order, order->in_place ? output : input, output);
        order->root += order->root_step;
        order->root = order->root == (uint64_t)ranks ? 0 : order->root;
    }
    answer->end_ns = now_ns();
    team_barrier();
    team_restore(order);
}

int main(int argc, char **argv)
{
    struct answer answer = {.process = (uint64_t)getpid()};
    struct order order;
    int rank = 0;
    int ranks = 0;

    if (argc < 2)
        rank_fail("Usage: PROGRAM FOLDER [VARIANT]");
    team_join(argv[2], &rank, &ranks);
    void *input = map_buffer("input", rank);
    void *output = map_buffer("output", rank);
    int orders = open_file(argv[1], "orders", rank);
    int answers = open_file(argv[1], "answers", -1);

    while (write(answers, &answer, sizeof answer) > 0 && await_order(orders, rank, &order))
        take_sample(&order, ranks, input, output, &answer);
    return 1;
}
