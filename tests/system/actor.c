/* A rank that follows a script: actor STEP...
 *
 * "2:sleep=1" is a step for rank 2 alone. The first step that needs a communicator joins the job.
 * Every result is checked. The actor prints "ok", or "error STATUS: MESSAGE", and then exits. */
#include "base/clock.h"
#include "reduce/sample.h"
#include "session/causes.h"
#include "tools/sim/operators.h"
#include "tools/sim/sparse_call.h"

#include <inttypes.h>
#include <netfold/netfold.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define BURST_MAX 64
/* The reference takes time for every rank's every element, so long vectors repeat. A prime, so that
 * no misplaced block or stripe fits. */
#define PERIOD UINT64_C(16411)

struct call {
    struct nf_sample sample;
    char *memory; /* the input, the output and the expected result, each at an odd address */
    char *output;
    char *expected;
    netfold_request *request;
};

static netfold_comm *job;
static bool tracing; /* prints when each operation ends */
static bool judging; /* prints each new verdict between the sums of "busy" */
static struct {
    double compute; /* seconds of sleep before each of those sums */
    double late;    /* and so many more, once the monotonic clock has reached `late_from` */
    nf_time late_from;
} delays;
static struct nf_sample next = {.type = NETFOLD_FLOAT32, .op = NETFOLD_SUM};

_Noreturn static void quit(int status, const char *message)
{
    printf("error %d: %s\n", status, message);
    exit(1);
}

static void must(netfold_status status)
{
    if (status != NETFOLD_OK)
        quit((int)status, netfold_last_error());
}

static netfold_comm *comm(void)
{
    if (!job)
        must(netfold_comm_create(&job));
    return job;
}

/* A bad mode is reported when the rank joins. */
static struct nf_modes modes(void)
{
    struct nf_modes read = {0};
    struct nf_error ignored;

    (void)nf_modes_read(&read, &ignored);
    return read;
}

static void repeat_period(char *vector, size_t period, size_t size)
{
    for (size_t at = period; at < size; at += period)
        memcpy(vector + at, vector, nf_min(period, size - at));
}

/* Calls take turns at being in place. Returns the input. */
static const char *prepare(struct call *call, uint64_t count)
{
    size_t size = count * nf_type_size(next.type);

    next.ranks = (uint32_t)netfold_comm_size(comm());
    next.count = count;
    next.coarse = nf_sample_is_coarse(modes(), next.type, next.op);
    next.quantized = nf_quantized_choose(modes().wire, next.type, next.op,
                                         size / nf_type_size(nf_type_part(next.type)));
    next.salt += UINT64_C(1) << 56;
    *call = (struct call){.sample = next, .memory = calloc(3 * size + 1, 1)};
    char *input = call->memory + 1;
    call->output = next.salt >> 56 & 1 ? input : input + size;
    call->expected = input + 2 * size;
    next.count = nf_min(count, PERIOD);
    nf_sample_input(&next, (uint32_t)netfold_comm_rank(job), input);
    nf_sample_result(&next, call->expected);
    next.count = count;
    repeat_period(input, PERIOD * nf_type_size(next.type), size);
    repeat_period(call->expected, PERIOD * nf_type_size(next.type), size);
    if (count == 0)
        call->output = input = NULL;
    return input;
}

static void finish(struct call *call, netfold_status status)
{
    size_t size = call->sample.count * nf_type_size(call->sample.type);
    bool right = !call->output || memcmp(call->output, call->expected, size) == 0;

    free(call->memory);
    must(status);
    if (!right)
        quit(-1, "the result is wrong");
}

static void reduce(uint64_t count)
{
    struct call call;
    const char *input = prepare(&call, count);

    finish(&call, netfold_allreduce(job, input, call.output, count, next.type, next.op));
    if (tracing)
        printf("at=%" PRIu64 "\n", nf_now());
}

static void reduce_every_kind(uint64_t count)
{
    for (unsigned pair = 0; pair < NF_TYPE_COUNT * NF_OP_COUNT; pair++) {
        next.type = pair / NF_OP_COUNT;
        next.op = pair % NF_OP_COUNT;
        if (nf_op_applies(next.op, next.type))
            reduce(count);
    }
    next.type = NETFOLD_FLOAT32;
    next.op = NETFOLD_SUM;
}

static void reduce_repeatedly(uint64_t times)
{
    while (times-- > 0)
        reduce(20000);
}

/* Starts many of different sizes, and ends them newest first, by waiting and by testing. */
static void burst(uint64_t calls)
{
    static struct call all[BURST_MAX];

    for (uint64_t i = 0; i < calls; i++) {
        const char *input = prepare(&all[i], i % 4 * i * 997);

        must(netfold_iallreduce(job, input, all[i].output, next.count, next.type, next.op,
                                &all[i].request));
    }
    for (uint64_t i = calls; i-- > 0;) {
        netfold_status status = i % 2 ? netfold_wait(all[i].request) : NETFOLD_OK;

        for (int done = (int)(i % 2); !done; usleep(100))
            status = netfold_test(all[i].request, &done);
        finish(&all[i], status);
    }
}

/* Makes no call that could drive the operation until the engine's thread has finished it. */
static void in_background(uint64_t count)
{
    static struct call call;
    const char *input = prepare(&call, count);
    uint64_t before = 0;
    uint64_t finished = 0;

    must(netfold_comm_counter(job, "operations", &before));
    must(netfold_iallreduce(job, input, call.output, count, next.type, next.op, &call.request));
    for (; finished <= before; usleep(1000))
        must(netfold_comm_counter(job, "operations", &finished));
    finish(&call, netfold_wait(call.request));
}

/* Bytes, in place, that differ between any two places 2^31 apart. */
static void huge(uint64_t count)
{
    unsigned ranks = (unsigned)netfold_comm_size(comm());
    uint8_t *vector = calloc(count, 1);

    for (uint64_t i = 0; i < count; i++)
        vector[i] = (uint8_t)(i + (i >> 24));
    must(netfold_allreduce(job, vector, vector, count, NETFOLD_UINT8, NETFOLD_SUM));
    for (uint64_t i = 0; i < count; i++) {
        if (vector[i] != (uint8_t)(ranks * (i + (i >> 24))))
            quit(-1, "the result is wrong");
    }
    free(vector);
}

/* Values whose sum's rounding depends on the order. */
static void fill_inexact(float *vector, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        vector[i] = 1 / (float)(1 + i % 1000 + 7 * (uint64_t)netfold_comm_rank(comm()));
}

/* Prints a hash of the sum's bits. */
static void inexact(uint64_t count)
{
    float *vector = calloc(count, sizeof *vector);
    uint64_t hash = 0;

    fill_inexact(vector, count);
    must(netfold_allreduce(job, vector, vector, count, NETFOLD_FLOAT32, NETFOLD_SUM));
    for (uint64_t i = 0; i < count * sizeof *vector; i++)
        hash = hash * 31 + ((const uint8_t *)vector)[i];
    printf("hash=%" PRIu64 "\n", hash);
    free(vector);
}

static void print_new_verdict(void)
{
    static netfold_verdict last;
    netfold_verdict verdict;

    must(netfold_comm_verdict(comm(), &verdict));
    if (strcmp(verdict.text, last.text) != 0)
        printf("verdict=%" PRIu64 " %s %d %s\n", nf_now(), nf_cause_name(verdict.cause),
               verdict.rank, verdict.text);
    last = verdict;
}

static void between_sums(void)
{
    double seconds = delays.compute + (nf_now() >= delays.late_from ? delays.late : 0);

    if (judging)
        print_new_verdict();
    if (seconds > 0)
        usleep((useconds_t)(seconds * 1e6));
}

/* Sums two vectors in turn and in place, until the test writes a line to rank 0. The element after
 * them tells all ranks of that. */
static void keep_busy(uint64_t count, float *const inputs[2], float *const results[2])
{
    static float *vector;

    vector = calloc(count + 1, sizeof *vector);
    puts("paused");
    for (unsigned turn = 0; vector[count] == 0; turn ^= 1) {
        between_sums();
        memcpy(vector, inputs[turn], count * sizeof *vector);
        vector[count] = netfold_comm_rank(job) == 0
                            ? (float)poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0)
                            : 0;
        must(netfold_allreduce(job, vector, vector, count + 1, NETFOLD_FLOAT32, NETFOLD_SUM));
        if (memcmp(vector, results[turn], count * sizeof *vector) !=
            0) // NOLINT(*-memory-comparison,cert-*): the bits count
            quit(-1, "the result is wrong");
        if (tracing)
            printf("at=%" PRIu64 "\n", nf_now());
    }
    free(vector);
    if (netfold_comm_rank(job) == 0)
        getchar();
}

static void busy(uint64_t count)
{
    static float *memory;
    unsigned quantized = nf_quantized_choose(modes().wire, NETFOLD_FLOAT32, NETFOLD_SUM, count);

    /* The element after the vector must not share a scale with it. */
    count += quantized ? -count % NF_GROUP : 0;
    memory = calloc(4 * count, sizeof *memory);
    for (uint64_t i = 0; i < 2; i++) {
        struct nf_sample sample = {.type = NETFOLD_FLOAT32,
                                   .op = NETFOLD_SUM,
                                   .ranks = (uint32_t)netfold_comm_size(comm()),
                                   .count = count,
                                   .salt = i << 56,
                                   .quantized = quantized};

        nf_sample_input(&sample, (uint32_t)netfold_comm_rank(job), memory + i * count);
        nf_sample_result(&sample, memory + (2 + i) * count);
    }
    keep_busy(count, (float *[]){memory, memory + count},
              (float *[]){memory + 2 * count, memory + 3 * count});
    free(memory);
}

/* The same with inexact sums, which must keep the bits of the first. */
static void steady(uint64_t count)
{
    static float *input;

    input = calloc(2 * count, sizeof *input);
    fill_inexact(input, count);
    must(netfold_allreduce(job, input, input + count, count, NETFOLD_FLOAT32, NETFOLD_SUM));
    keep_busy(count, (float *[]){input, input}, (float *[]){input + count, input + count});
    free(input);
}

/* Waits in barriers until one fails, and goes on with the ranks that are left. */
static void survive(uint64_t unused)
{
    netfold_comm *old = comm();

    (void)unused;
    while (netfold_barrier(old) == NETFOLD_OK)
        usleep(1000);
    printf("at=%" PRIu64 "\nfailed: %s\n", nf_now(), netfold_last_error());
    must(netfold_comm_shrink(old, &job));
    netfold_comm_destroy(old);
    printf("rank %d of %d\n", netfold_comm_rank(job), netfold_comm_size(job));
}

/* Short jobs, one after another. */
static void churn(uint64_t jobs)
{
    while (jobs-- > 0) {
        reduce(1000);
        netfold_comm_destroy(job);
        job = NULL;
    }
}

static netfold_comm *split_off(void)
{
    netfold_comm *part = NULL;

    must(netfold_comm_split(comm(), 0, 0, &part));
    return part;
}

/* Keeps so many communicators, and then has a sum under way on all of them at once. */
static void hold(uint64_t count)
{
    struct held {
        netfold_comm *comm;
        netfold_request *request;
        uint64_t value;
    } *parts = calloc(count, sizeof *parts);

    for (uint64_t i = 0; i < count; i++)
        parts[i] = (struct held){split_off(), .value = i};
    for (struct held *part = parts; part < parts + count; part++)
        must(netfold_iallreduce(part->comm, &part->value, &part->value, 1, NETFOLD_UINT64,
                                NETFOLD_SUM, &part->request));
    for (uint64_t i = 0; i < count; i++) {
        must(netfold_wait(parts[i].request));
        if (parts[i].value != i * (uint64_t)netfold_comm_size(job))
            quit(-1, "the result is wrong");
    }
    free(parts);
}

/* Makes and frees so many communicators, and prints the median time of one. */
static void cycle(uint64_t count)
{
    uint64_t *times = calloc(count, sizeof *times);

    for (uint64_t i = 0; i < count; i++) {
        nf_time start = nf_now();

        netfold_comm_destroy(split_off());
        times[i] = nf_now() - start;
    }
    qsort(times, count, sizeof *times, nf_compare_numbers);
    printf("cycle_ns=%" PRIu64 "\n", times[count / 2]);
    free(times);
}

/* Takes all descriptors but so many. */
static void leave_descriptors(uint64_t count)
{
    int last = -1;

    for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
        last = fd;
    while (count-- > 0)
        close(last--);
}

/* With the plugin of programs/plugin.c. The vectors are not aligned as a plugin is promised. */
static void multiply(uint64_t count)
{
    size_t size = count * NF_SIM_ELEMENT_SIZE;
    netfold_op op = NETFOLD_SUM;

    must(netfold_comm_operator(comm(), "multiply", NETFOLD_CUSTOM, NF_SIM_ELEMENT_SIZE, &op));
    char *memory = malloc(2 * size + 4);
    char *vector = memory + 4;
    nf_sim_operator_input(count, (uint32_t)netfold_comm_rank(job), vector, count);
    nf_sim_operator_result(&nf_sim_ranks_catalog.operators[1], count,
                           (uint32_t)netfold_comm_size(job), vector + size, count);
    netfold_status status = netfold_allreduce(job, vector, vector, count, NETFOLD_CUSTOM, op);
    bool right = memcmp(vector, vector + size, size) == 0;
    free(memory);
    must(status);
    if (!right)
        quit(-1, "the result is wrong");
}

static void sum_sparse(uint64_t calls)
{
    static netfold_sparse result;

    for (uint64_t salt = 1; salt <= calls; salt++) {
        struct nf_sparse_call call = {nf_mix(salt), (uint32_t)netfold_comm_size(comm()),
                                      .most = 20000};
        static struct nf_rows input;
        static struct nf_rows expected;

        nf_sparse_call_draw(&call, modes());
        if (!nf_sparse_call_input(&call, (uint32_t)netfold_comm_rank(job), &input) ||
            !nf_sparse_call_result(&call, &expected))
            quit(-1, "out of memory");
        must(netfold_sparse_allreduce(job, input.indices, input.values, input.count, call.length,
                                      call.width, call.type, call.op, &result));
        if (!nf_sparse_call_matches(&expected, &result))
            quit(-1, "the result is wrong");
        free(input.copy);
        free(expected.copy);
    }
}

/* Runs at most so many small operations, until every rank has sent one to an aggregator. */
static void await_offload(uint64_t most)
{
    uint64_t before = 0;
    uint64_t since = 0;

    must(netfold_comm_counter(comm(), "offloaded_bytes", &before));
    for (int32_t offloads = 0; !offloads && most-- > 0; poll(NULL, 0, 10)) {
        must(netfold_comm_counter(job, "offloaded_bytes", &since));
        offloads = since > before;
        must(netfold_allreduce(job, &offloads, &offloads, 1, NETFOLD_INT32, NETFOLD_MIN));
    }
}

static void print_counter(const char *name)
{
    uint64_t value = 0;

    must(netfold_comm_counter(comm(), name, &value));
    printf("%s=%" PRIu64 "\n", name, value);
}

static void fork_a_child(void)
{
    int status = 0;

    comm();
    if (fork() == 0)
        exit(netfold_allreduce(job, NULL, NULL, 0, NETFOLD_INT8, NETFOLD_SUM) !=
             NETFOLD_ERR_INVALID);
    if (wait(&status) < 0 || status != 0)
        quit(-1, "a forked child could use the communicator");
}

static void fork_while_summing(uint64_t count)
{
    struct call call;
    const char *input = prepare(&call, count);

    must(netfold_iallreduce(job, input, call.output, count, next.type, next.op, &call.request));
    fork_a_child();
    finish(&call, netfold_wait(call.request));
}

/* Takes back the memory of a sum that is under way, and of a second, which no other rank starts. */
static void reclaim(uint64_t count)
{
    float *vector = calloc(2 * count, sizeof *vector);
    netfold_request *requests[2];
    int done = 0;

    for (uint64_t i = 0; i < 2; i++)
        must(netfold_iallreduce(comm(), vector + i * count, vector + i * count, count,
                                NETFOLD_FLOAT32, NETFOLD_SUM, &requests[i]));
    must(netfold_wait_for(requests[1], 0.005, &done));
    netfold_status status = netfold_comm_reclaim(job, vector, 2 * count * sizeof *vector);
    memset(vector, 0xff, 2 * count * sizeof *vector);
    usleep(20000);
    for (const uint8_t *byte = (uint8_t *)vector; byte < (uint8_t *)(vector + count); byte += 64) {
        if (*byte != 0xff)
            quit(-1, "memory was written after it had been taken back");
    }
    free(vector);
    must(status);
}

static void exit_at_signal(int number)
{
    (void)number;
    exit(0); // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): as many programs do
}

static void *join_another_job(void *unused)
{
    netfold_comm *another = NULL;

    if (netfold_comm_create(&another) != NETFOLD_OK)
        puts(netfold_last_error());
    return unused;
}

static pthread_t joiner;

/* As the destructor of a static thread pool does. */
static void await_joiner(void)
{
    pthread_join(joiner, NULL);
}

static bool play_operation(const char *name, uint64_t number)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t);
    } steps[] = {
        {"sum", reduce},
        {"every", reduce_every_kind},
        {"repeat", reduce_repeatedly},
        {"burst", burst},
        {"background", in_background},
        {"huge", huge},
        {"inexact", inexact},
        {"multiply", multiply},
        {"sparse", sum_sparse},
        {"busy", busy},
        {"steady", steady},
        {"survive", survive},
        {"churn", churn},
        {"hold", hold},
        {"reclaim", reclaim},
        {"fork-while-summing", fork_while_summing},
        {"cycle", cycle},
        {"await-offload", await_offload},
        {"descriptors", leave_descriptors},
    };

    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (strcmp(steps[i].name, name) == 0) {
            steps[i].run(number);
            return true;
        }
    }
    return false;
}

static void play(const char *name, const char *value)
{
    uint64_t number = strtoull(value, NULL, 10);

    if (!strcmp(name, "join")) {
        comm();
    } else if (!strcmp(name, "leave")) {
        netfold_comm_destroy(job);
        job = NULL;
    } else if (!strcmp(name, "trace")) {
        tracing = true;
    } else if (!strcmp(name, "judge")) {
        judging = true;
    } else if (!strcmp(name, "compute")) {
        delays.compute = strtod(value, NULL);
    } else if (!strcmp(name, "late")) {
        delays.late = strtod(value, NULL);
    } else if (!strcmp(name, "late-from")) {
        delays.late_from = number;
    } else if (!strcmp(name, "type")) {
        next.type = (netfold_type)number;
    } else if (!strcmp(name, "op")) {
        next.op = (netfold_op)number;
    } else if (!strcmp(name, "counter")) {
        print_counter(value);
    } else if (!strcmp(name, "sleep")) {
        usleep((useconds_t)(strtod(value, NULL) * 1e6));
    } else if (!strcmp(name, "pause")) { /* until the test writes a line */
        puts("paused");
        getchar();
    } else if (!strcmp(name, "system")) {
        if (system(value) != 0) // NOLINT(cert-env33-c): the test's own command
            quit(-1, "the command failed");
    } else if (!strcmp(name, "fork")) {
        fork_a_child();
    } else if (!strcmp(name, "worker")) { /* a child that outlives this process */
        if (fork() == 0)
            _exit(getchar());
    } else if (!strcmp(name, "exit-at")) {
        signal((int)number, exit_at_signal);
    } else if (!strcmp(name, "join-another")) {
        join_another_job(NULL);
    } else if (!strcmp(name, "start-joiner")) {
        pthread_create(&joiner, NULL, join_another_job, NULL);
    } else if (!strcmp(name, "await-joiner-at-exit")) {
        atexit(await_joiner);
    } else if (!strcmp(name, "raise")) {
        raise((int)number);
    } else if (!play_operation(name, number)) {
        quit(-1, "unknown step");
    }
}

int main(int argc, char **argv)
{
    const char *rank = getenv("NETFOLD_RANK");

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        char *step = argv[i];

        if (step[0] >= '0' && step[0] <= '9' && strcmp(strsep(&step, ":"), rank ? rank : "") != 0)
            continue;
        const char *name = strsep(&step, "=");
        play(name, step ? step : "");
    }
    puts("ok");
    return 0; /* without netfold_comm_destroy(), unless the script had "leave" */
}
