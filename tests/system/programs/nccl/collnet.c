/* A rank that stands in for NCCL's proxy, and checks every result of the plugin's CollNet.
 *
 * Usage, with NETFOLD_RANK and NETFOLD_SIZE: nccl-collnet VERSION FOLDER [RANK:]COMMAND[=NUMBER]...
 *
 * VERSION is 8 or 11, and FOLDER is an empty one that the ranks share. A command leaves its last 8
 * calls outstanding, so without `drain` at the end the group is torn down in mid-operation. An
 * error from the plugin is printed, and ends the commands.
 */
#include "base/clock.h"
#include "collnet_proxy.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP_CALLS (4 * (size_t)STEPS)
#define TYPE_COUNT 12 /* NCCL's last two are 8-bit floats. */

static struct proxy proxy;
static bool lingers;
static size_t call_size = (size_t)512 * 1024;

static void set_size(size_t size)
{
    call_size = size;
}

static void sum(size_t calls)
{
    for (size_t i = 0; i < calls && !proxy.error; i++)
        proxy_start(&proxy,
                    (struct collnet_call){ALLREDUCE, NCCL_FLOAT32, NCCL_SUM, .size = call_size});
}

static void drain(size_t unused)
{
    (void)unused;
    proxy_drain(&proxy);
}

/* Rank 0 prints the slowest rank's time as JSON. */
static void time_sums(size_t calls)
{
    char name[32];

    sum(WARM_UP_CALLS);
    proxy_drain(&proxy);
    nf_time start = nf_now();
    sum(calls);
    proxy_drain(&proxy);
    nf_time slowest = nf_now() - start;
    snprintf(name, sizeof name, "time-%zu", proxy.started);
    publish(proxy.folder, name, proxy.rank, &slowest, sizeof slowest);
    if (proxy.rank != 0 || proxy.error)
        return;
    for (int rank = 1; rank < proxy.ranks; rank++) {
        nf_time time;

        fetch(proxy.folder, name, rank, &time, sizeof time);
        slowest = time > slowest ? time : slowest;
    }
    printf("{\"bytes\": %zu, \"mbits\": %.1f, \"summed_bytes\": %zu}\n", call_size,
           (double)(calls * call_size) * 8e3 / (double)slowest,
           (WARM_UP_CALLS + calls) * call_size);
}

static void expect_refusal(struct collnet_call call)
{
    void *request = NULL;

    call.input = call.output = proxy.buffer;
    EXPECT(proxy.collnet.start(proxy.group, &call, &request) == NCCL_INVALID_ARGUMENT && !request);
}

/* An allreduce of each type with each operator, which is refused unless netfold has both. */
static void fold_all(size_t unused)
{
    (void)unused;
    for (enum nccl_type type = 0; type < TYPE_COUNT; type++) {
        for (enum nccl_op op = 0; op <= NCCL_AVG; op++) {
            struct collnet_call call = {ALLREDUCE, type, op, .count = 1, .size = call_size};
            int supported = -1;

            CALL(proxy.collnet.reduce_support(type, op, &supported));
            EXPECT(supported == (type <= NCCL_BFLOAT16 && op != NCCL_AVG));
            if (supported)
                proxy_start(&proxy, call);
            else
                expect_refusal(call);
        }
    }
}

static void misuse(size_t unused)
{
    size_t total = 8 * (size_t)proxy.ranks;
    void *region = NULL;

    (void)unused;
    expect_refusal((struct collnet_call){ALLGATHER, .rank_size = 8, .offset = 4, .size = total});
    expect_refusal((struct collnet_call){ALLGATHER, .rank_size = 0, .size = 8});
    expect_refusal((struct collnet_call){REDUCE_SCATTER, NCCL_INT32, .rank_size = 8, .size = 6});
    expect_refusal(
        (struct collnet_call){REDUCE_SCATTER, .op = NCCL_AVG, .rank_size = 8, .size = total});
    EXPECT(proxy.collnet.reg_mr(proxy.group, proxy.buffer, 8, 2 /* A GPU's. */, &region) ==
           NCCL_INVALID_ARGUMENT);
}

/* NCCL walks over the whole vector in windows of one size, wherever the ranks' parts end. */
static void walk_windows(struct collnet_call call)
{
    size_t total = call.rank_size * (size_t)proxy.ranks;

    for (; call.offset < total; call.offset += call.size) {
        call.size = nf_min(call_size, total - call.offset);
        proxy_start(&proxy, call);
    }
}

static void allgather(size_t rank_size)
{
    walk_windows((struct collnet_call){ALLGATHER, NCCL_UINT8, NCCL_SUM, .rank_size = rank_size});
}

static void reduce_scatter(size_t rank_size)
{
    walk_windows(
        (struct collnet_call){REDUCE_SCATTER, NCCL_FLOAT32, NCCL_SUM, .rank_size = rank_size});
    walk_windows(
        (struct collnet_call){REDUCE_SCATTER, NCCL_INT64, NCCL_MIN, .rank_size = rank_size});
}

/* The oldest call must not end in so many tests. */
static void expect_pending(size_t tests)
{
    for (size_t i = 0; i < tests; i++)
        EXPECT(!proxy_poll(&proxy) && !proxy.error);
}

/* Waits until every rank has come to the meeting of this number. It makes no call of the plugin. */
static void meet(size_t number)
{
    char name[32];
    char sign = 0;

    snprintf(name, sizeof name, "meeting-%zu", number);
    publish(proxy.folder, name, proxy.rank, &sign, 1);
    for (int rank = 0; rank < proxy.ranks; rank++)
        fetch(proxy.folder, name, rank, &sign, 1);
}

/* The group will stay open, without its buffer, until every rank has freed its own. */
static void linger(size_t unused)
{
    (void)unused;
    lingers = true;
}

static void await_free(size_t rank)
{
    char sign;

    fetch(proxy.folder, "freed", (int)rank, &sign, 1);
}

/* Waits for a line of standard input. */
static void pause_for_line(size_t unused)
{
    (void)unused;
    puts("paused");
    fflush(stdout);
    EXPECT(getchar() == '\n');
}

static void kill_process(size_t process)
{
    EXPECT(process > 0 && kill((pid_t)process, SIGKILL) == 0);
}

static void die(size_t unused)
{
    (void)unused;
    raise(SIGKILL);
}

static const struct {
    const char *name;
    void (*run)(size_t number);
} commands[] = {
    {"bytes", set_size},
    {"sum", sum},
    {"drain", drain},
    {"time", time_sums},
    {"folds", fold_all},
    {"misuse", misuse},
    {"allgather", allgather},
    {"reduce_scatter", reduce_scatter},
    {"pending", expect_pending},
    {"meet", meet},
    {"pause", pause_for_line},
    {"kill", kill_process},
    {"die", die},
    {"linger", linger},
    {"await_free", await_free},
};

static void run_command(char *word)
{
    char *name = word;
    long rank = strtol(word, &name, 10);

    if (*name == ':' && rank != proxy.rank)
        return;
    char *number = name + (*name == ':');
    name = strsep(&number, "=");
    for (size_t i = 0; i < NF_LENGTH(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            commands[i].run(number ? strtoul(number, NULL, 10) : 0);
            return;
        }
    }
    fail("there is no command %s", name);
}

static void *progress(void *words)
{
    for (char **word = words; *word && !proxy.error; word++)
        run_command(*word);
    return NULL;
}

static void run_thread(void *(*run)(void *), char **words)
{
    pthread_t thread;

    EXPECT(pthread_create(&thread, NULL, run, words) == 0 && pthread_join(thread, NULL) == 0);
}

/* NCCL's service thread stops the progress thread before it closes anything. */
static void *serve(void *words)
{
    proxy_connect(&proxy);
    if (proxy.error)
        return NULL;
    run_thread(progress, words);
    proxy_free_buffer(&proxy);
    publish(proxy.folder, "freed", proxy.rank, "", 1);
    for (size_t rank = 0; lingers && rank < (size_t)proxy.ranks; rank++)
        await_free(rank);
    proxy_close(&proxy);
    return NULL;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int number_of(const char *text)
{
    EXPECT(text);
    return (int)strtol(text, NULL, 10);
}

int main(int count, char **words)
{
    EXPECT(count >= 3);
    proxy = (struct proxy){.collnet = open_collnet(number_of(words[1])),
                           .folder = words[2],
                           .rank = number_of(getenv("NETFOLD_RANK")),
                           .ranks = number_of(getenv("NETFOLD_SIZE"))};
    /* Under NCCL, the plugin learns these from connect() alone. */
    unsetenv("NETFOLD_RANK");
    unsetenv("NETFOLD_SIZE");
    unsetenv("NETFOLD_JOB");
    int descriptors = count_descriptors() + !!getenv("NETFOLD_TRACE"); /* A trace stays open. */
    run_thread(serve, words + 3);
    finalize_collnet();
    EXPECT(count_descriptors() == descriptors);
    fprintf(stderr, "checked=%zu\n", proxy.checked);
    return proxy.error != NCCL_SUCCESS;
}
