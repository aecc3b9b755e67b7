/* Folds float32 packets from memory on one thread and on two, and prints Gbit/s as JSON.
 *
 * "node" is the aggregator's own code, with a lane for each thread. The other three share one bare
 * slot, so that only the way of dividing the work differs:
 *   owned    a block always reaches the same thread, and takes no lock
 *   locked   a child always reaches the same thread, and a block has one buffer with a lock
 *   buffers  the same with a buffer for each thread, which the last contribution merges
 * The last two are Flare's. As there, each thread starts at another place in the window. */
#include "base/clock.h"
#include "proto/node.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHILDREN 8
#define BLOCK 1440
#define FLOATS (BLOCK / sizeof(float))
#define WINDOW 512
#define BURST 32     /* packets from one child at a time, as GRO brings them */
#define WINDOWS 2000 /* in a run */
#define RUNS 21
#define THREADS_MAX 2
#define PAGE 4096 /* as far as a processor prefetches */

struct buffer {
    _Alignas(NF_CACHE_LINE) atomic_flag busy;
    bool used;
    _Alignas(NF_CACHE_LINE) float total[FLOATS];
};

struct slot {
    _Alignas(NF_CACHE_LINE) atomic_uint lap; /* how often it has been completed */
    atomic_uint arrived;
    struct buffer buffers[THREADS_MAX];
};

struct thread {
    _Alignas(PAGE) struct datagram {
        struct nf_header header;
        float floats[FLOATS];
    } datagrams[BURST];
    struct nf_sink sink;
    struct nf_counters counters;
    unsigned number;
    unsigned count;
    uint64_t results;
    uint64_t wrong;
};

static struct slot slots[THREADS_MAX][2 * WINDOW];
static struct thread threads[THREADS_MAX];
static nf_combine_fn add;
static atomic_bool stopping;

static void check(struct thread *thread, const float *result)
{
    thread->results++;
    thread->wrong += result[0] != CHILDREN || result[FLOATS - 1] != CHILDREN;
}

/* Threads that share nothing stop together, so that neither is timed while it runs alone. */
static bool goes_on(const struct thread *thread)
{
    if (thread->results >= WINDOWS * WINDOW / thread->count)
        stopping = true;
    return !atomic_load_explicit(&stopping, memory_order_relaxed);
}

static void take_result(struct nf_sink *sink, const struct nf_send *send)
{
    if (send->route->handle == 0)
        check(NF_CONTAINER(sink, struct thread, sink), send->payload);
}

static void *run_node(void *argument)
{
    struct thread *thread = argument;
    struct nf_node_config config = {
        .children = CHILDREN, .window = WINDOW, .block = BLOCK, .root = true};
    struct nf_node *node = nf_node_create(&config, &thread->sink, &thread->counters);

    for (uint32_t i = 0; node && goes_on(thread); i++) {
        struct nf_route from = {.handle = i % CHILDREN};
        struct nf_packet packet;

        for (uint32_t at = 0; at < BURST; at++) {
            thread->datagrams[at].header.child = (uint16_t)from.handle;
            thread->datagrams[at].header.sequence = i / CHILDREN * BURST + at;
        }
        for (uint32_t at = 0; at < BURST; at++) {
            if (nf_packet_parse(&packet, &thread->datagrams[at], sizeof(struct datagram)) ==
                NF_ACCEPTED)
                nf_node_receive(node, &packet, &from);
        }
    }
    nf_node_destroy(node);
    return NULL;
}

static void fold_into(struct buffer *buffer, const float *packet)
{
    if (buffer->used)
        add(buffer->total, packet, FLOATS);
    else
        memcpy(buffer->total, packet, BLOCK);
    buffer->used = true;
}

static void *run_owned(void *argument)
{
    struct thread *thread = argument;

    for (uint32_t first = 0; goes_on(thread); first += BURST) {
        for (uint32_t i = 0; i < CHILDREN * BURST; i++) {
            struct buffer *buffer =
                slots[thread->number][(first + i % BURST) % (2 * WINDOW)].buffers;

            fold_into(buffer, thread->datagrams[i % BURST].floats);
            if (i / BURST == CHILDREN - 1) {
                check(thread, buffer->total);
                buffer->used = false;
            }
        }
    }
    return NULL;
}

static void fold_shared(struct thread *thread, uint32_t sequence, bool locks)
{
    struct slot *slot = &slots[0][sequence % (2 * WINDOW)];
    struct buffer *buffer = &slot->buffers[locks ? 0 : thread->number];

    while (atomic_load_explicit(&slot->lap, memory_order_acquire) != sequence / (2 * WINDOW))
        continue;
    while (locks && atomic_flag_test_and_set_explicit(&buffer->busy, memory_order_acquire))
        continue;
    fold_into(buffer, thread->datagrams[sequence % BURST].floats);
    if (locks)
        atomic_flag_clear_explicit(&buffer->busy, memory_order_release);
    if (atomic_fetch_add(&slot->arrived, 1) + 1 < CHILDREN)
        return;
    for (struct buffer *other = slot->buffers; other < slot->buffers + THREADS_MAX; other++) {
        if (other != buffer && other->used)
            add(buffer->total, other->total, FLOATS);
        other->used = false;
    }
    check(thread, buffer->total);
    atomic_store_explicit(&slot->arrived, 0, memory_order_relaxed);
    atomic_fetch_add(&slot->lap, 1);
}

static void run_shared(struct thread *thread, bool locks)
{
    uint32_t stagger = thread->number * WINDOW / thread->count;

    for (uint32_t done = 0; done < WINDOWS * WINDOW; done += BURST) {
        uint32_t first = done / WINDOW * WINDOW + (done + stagger) % WINDOW;

        for (uint32_t i = 0; i < CHILDREN / thread->count * BURST; i++)
            fold_shared(thread, first + i % BURST, locks);
    }
}

static void *run_locked(void *thread)
{
    run_shared(thread, true);
    return NULL;
}

static void *run_buffers(void *thread)
{
    run_shared(thread, false);
    return NULL;
}

static void prepare(struct thread *thread, unsigned number, unsigned count)
{
    *thread = (struct thread){.sink.send = take_result, .number = number, .count = count};
    for (struct datagram *at = thread->datagrams; at < thread->datagrams + BURST; at++) {
        at->header = (struct nf_header){.weight = 1,
                                        .version = NF_PROTOCOL_VERSION,
                                        .kind = NF_CONTRIBUTION,
                                        .type = NETFOLD_FLOAT32};
        for (size_t i = 0; i < FLOATS; i++)
            at->floats[i] = 1;
    }
}

/* On a processor of its own. A run is too short to wait for the scheduler to find that out. */
static void start_thread(pthread_t *id, void *(*run)(void *), struct thread *thread, unsigned place)
{
    cpu_set_t processors;
    pthread_attr_t attributes;
    unsigned seen = 0;

    sched_getaffinity(0, sizeof processors, &processors);
    for (size_t processor = 0; processor < CPU_SETSIZE; processor++) {
        if (CPU_ISSET(processor, &processors) && seen++ != place)
            CPU_CLR(processor, &processors);
    }
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof processors, &processors);
    if (pthread_create(id, &attributes, run, thread) != 0) {
        fputs("This needs two processors\n", stderr);
        exit(1);
    }
    pthread_attr_destroy(&attributes);
}

static double gigabits(void *(*run)(void *), unsigned count, unsigned turn)
{
    pthread_t ids[THREADS_MAX];
    uint64_t results = 0;
    uint64_t wrong = 0;

    stopping = false;
    memset(slots, 0, sizeof slots);
    for (unsigned i = 0; i < count; i++)
        prepare(&threads[i], i, count);
    nf_time start = nf_now();
    for (unsigned i = 0; i < count; i++)
        start_thread(&ids[i], run, &threads[i], (turn + i) % THREADS_MAX);
    for (unsigned i = 0; i < count; i++) {
        pthread_join(ids[i], NULL);
        results += threads[i].results;
        wrong += threads[i].wrong;
    }
    if (wrong > 0 || results == 0) {
        fputs("Some sums are wrong\n", stderr);
        exit(1);
    }
    return 8.0 * CHILDREN * BLOCK * (double)results / (double)(nf_now() - start);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void)
{
    static const struct {
        const char *name;
        void *(*run)(void *);
    } ways[] = {
        {"node", run_node}, {"owned", run_owned}, {"locked", run_locked}, {"buffers", run_buffers}};
    double rates[NF_LENGTH(ways) * THREADS_MAX][RUNS];

    add = nf_kernels_fastest()->of[NETFOLD_FLOAT32].fold[NETFOLD_SUM];
    for (unsigned run = 0; run < RUNS; run++) {
        for (unsigned i = 0; i < NF_LENGTH(rates); i++)
            rates[i][run] = gigabits(ways[i / THREADS_MAX].run, 1 + i % THREADS_MAX, run);
    }
    for (unsigned i = 0; i < NF_LENGTH(rates); i++)
        qsort(rates[i], RUNS, sizeof **rates, compare);
    for (size_t way = 0; way < NF_LENGTH(ways); way++)
        printf("%s\"%s\": [%.1f, %.1f]", way == 0 ? "{" : ", ", ways[way].name,
               rates[2 * way][RUNS / 2], rates[2 * way + 1][RUNS / 2]);
    puts("}");
    return 0;
}
