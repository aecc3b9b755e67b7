#include "inference/runner/worker.h"

#include "base/clock.h"
#include "base/units.h"
#include "inference/model/onnx.h"
#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD_LIMIT (120 * NF_SECOND)
#define SERVED_LIMIT (60 * NF_SECOND)
#define CHECK_PERIOD (100 * NF_MILLISECOND) /* How often a wait looks at the clock. */
#define KEPT_MAX (16 * NF_MIB) /* The most of a room that keeps its pages between queries. */

#define WORKER(pointer) NF_CONTAINER(pointer, struct worker, runner)

enum phase {
    STOPPED,
    LOADING,
    LOADED,
    RUNNING /* It has the queue's first query. */
};

struct worker {
    struct nf_runner runner;
    const struct nf_runner_host *host;
    struct nf_model_worker_setup setup;
    nf_time limit; /* For a query. 0 is none. */
    struct nf_file memory;
    char *rooms;
    struct nf_query_message names; /* The first process's first answer. */
    struct nf_poller poller;       /* For waiting outside a server's loop. */

    pid_t pid;
    int socket;
    enum phase phase;
    nf_time since; /* When the phase began. */
    bool is_quick; /* The last query took so little time that polling beats sleeping. */
    struct nf_query *queue;
    struct nf_query **end;
    bool has_ended; /* The queue's first query has. */
    uint64_t queries;
};

static bool fail_system(const char *what, int failure, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot %s for ONNX Runtime: %s", what,
                   nf_errno_text(failure));
}

static void enter(struct worker *worker, enum phase phase)
{
    worker->phase = phase;
    worker->since = nf_now();
}

/* ---- The process ---- */

/* Returns its status, as waitpid() gives it. */
static int stop(struct worker *worker)
{
    int status = 0;

    if (worker->pid > 0) {
        kill(worker->pid, SIGKILL);
        while (waitpid(worker->pid, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    nf_close(&worker->socket);
    worker->pid = 0;
    enter(worker, STOPPED);
    return status;
}

/* No variable but these reaches it, so none can make ONNX Runtime take settings from a model. Its
 * signals are blocked, so that it outlasts a SIGTERM to the whole service as the aggregator does.
 * Returns an errno. */
static int spawn(struct worker *worker, int socket)
{
    char *arguments[] = {"netfold", NF_MODEL_WORKER_ARGUMENT, NULL};
    char *variables[] = {"ORT_DISABLE_TELEMETRY=1", NULL, NULL};
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t all;

    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "LD_LIBRARY_PATH=", strlen("LD_LIBRARY_PATH=")) == 0)
            variables[1] = *entry;
    }
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, stop() could kill a process id's next owner. */
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&files);
    bool listed =
        posix_spawn_file_actions_adddup2(&files, worker->memory.fd, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0;
    int failure = listed ? posix_spawn(&worker->pid, "/proc/self/exe", &files, &attributes,
                                       arguments, variables)
                         : ENOMEM;
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* A server's poller is woken only by each edge, since an idle worker's socket is not read. */
static bool watch(struct worker *worker, struct nf_error *error)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u32 = NF_POLLER_SLOTS};

    return nf_poller_add(&worker->poller, worker->socket, 0, error) &&
           (!worker->host ||
            epoll_ctl(worker->host->poller->fd, EPOLL_CTL_ADD, worker->socket, &event) == 0 ||
            fail_system("watch a socket", errno, error));
}

static bool tell(const struct worker *worker, const void *message, size_t size)
{
    return send(worker->socket, message, size, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

static bool start(struct worker *worker, struct nf_error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_system("make a socket", errno, error);
    worker->socket = ends[0];
    int failure =
        tell(worker, &worker->setup, sizeof worker->setup) ? spawn(worker, ends[1]) : errno;
    close(ends[1]);
    enter(worker, LOADING);
    if (failure ? fail_system("start a process", failure, error) : watch(worker, error))
        return true;
    stop(worker);
    return false;
}

/* ---- Its answers ---- */

static void release_pages(char *room, uint64_t size)
{
    if (size > KEPT_MAX)
        madvise(room + KEPT_MAX, size - KEPT_MAX, MADV_REMOVE);
}

static bool describe_end(int status, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "ONNX Runtime's process has ended: %s",
                   WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it may be out of memory");
}

/* Returns whether the phase has ended, with an answer or else an error. The answer is copied before
 * anything in it is read, since the process could change it. */
static bool take_answer(struct worker *worker, struct nf_query_message *answer,
                        struct nf_error *error)
{
    nf_time limit = worker->phase == LOADING ? LOAD_LIMIT : worker->limit;
    uint64_t room = nf_model_worker_room(&worker->setup);
    uint64_t size = 0;
    ssize_t got = recv(worker->socket, &size, sizeof size, MSG_DONTWAIT);
    nf_time taken = nf_now() - worker->since;

    if (got < 0 && errno == EAGAIN) {
        if (limit == 0 || taken < limit)
            return false;
        stop(worker);
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "ONNX Runtime took longer than its limit of %s",
                     nf_show_time(nf_seconds(limit)).text);
    } else if (got != sizeof size || size < sizeof *answer->head || size > room) {
        describe_end(stop(worker), error);
    } else {
        worker->is_quick = taken < NF_SPIN_TIME;
        if (nf_query_message_copy(answer, worker->rooms + room, (uint32_t)size, error) &&
            nf_query_message_check(answer, error))
            answer->head->engine = NF_ENGINE_ONNXRUNTIME;
        else
            nf_query_message_free(answer);
        release_pages(worker->rooms + room, size);
        if (worker->phase == LOADING && !answer->head)
            stop(worker);
        else
            enter(worker, LOADED);
    }
    return true;
}

/* If a restart fails, the first query gets its error, and the next one tries again. */
static void poll_worker(struct nf_runner *runner)
{
    struct worker *worker = WORKER(runner);
    struct nf_query_message names = {0};

    if (worker->phase != LOADING && worker->phase != RUNNING)
        return;
    struct nf_inference *first = NF_CONTAINER(worker->queue, struct nf_inference, query);
    if (worker->phase == RUNNING)
        worker->has_ended = take_answer(worker, &first->answer, &first->query.error);
    else if (take_answer(worker, &names, &first->query.error))
        worker->has_ended = worker->phase == STOPPED;
    nf_query_message_free(&names);
}

/* ---- Queries ---- */

static bool submit(struct nf_runner *runner, struct nf_inference *inference)
{
    struct worker *worker = WORKER(runner);

    *worker->end = &inference->query;
    worker->end = &inference->query.next;
    return true;
}

/* A process that has ended while it was idle is no fault of this query's. */
static void begin(struct worker *worker, const struct nf_inference *inference)
{
    struct nf_model_worker_request request = {inference->message->size,
                                              (uint64_t)inference->query.rows};

    memcpy(worker->rooms, inference->message->head, request.size);
    enter(worker, RUNNING);
    if (!tell(worker, &request, sizeof request))
        stop(worker);
}

static struct nf_inference *step(struct nf_runner *runner)
{
    struct worker *worker = WORKER(runner);
    struct nf_inference *first = NF_CONTAINER(worker->queue, struct nf_inference, query);

    if (!worker->has_ended && worker->phase == LOADED)
        begin(worker, first);
    if (!worker->has_ended && worker->phase == STOPPED)
        worker->has_ended = !start(worker, &first->query.error);
    if (!worker->has_ended)
        return NULL;
    release_pages(worker->rooms, first->message->size);
    worker->has_ended = false;
    worker->queries++;
    worker->queue = first->query.next;
    if (!worker->queue)
        worker->end = &worker->queue;
    return first;
}

static enum nf_runner_state state(const struct nf_runner *runner)
{
    const struct worker *worker = WORKER(runner);

    if (!worker->queue)
        return NF_RUNNER_IDLE;
    if (worker->has_ended)
        return NF_RUNNER_ENDED;
    if (worker->phase == STOPPED || worker->phase == LOADED)
        return NF_RUNNER_READY;
    return worker->is_quick && nf_now() < worker->since + NF_SPIN_TIME ? NF_RUNNER_IMMINENT
                                                                       : NF_RUNNER_WAITING;
}

/* Returns false if the server is stopping. */
static bool await_news(struct worker *worker, struct nf_error *error)
{
    if (state(&worker->runner) == NF_RUNNER_IMMINENT)
        nf_poller_wait_eagerly(&worker->poller, nf_now() + CHECK_PERIOD);
    else
        nf_poller_wait(&worker->poller, nf_now() + CHECK_PERIOD);
    if (!worker->host || !worker->host->stops)
        return true;
    stop(worker);
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "the server is stopping");
}

static void run(struct nf_runner *runner, struct nf_inference *inference, struct nf_meter *meter)
{
    struct worker *worker = WORKER(runner);

    (void)meter;
    submit(runner, inference);
    while (!step(runner)) {
        worker->has_ended = !await_news(worker, &inference->query.error);
        poll_worker(runner);
    }
}

static struct nf_engine_counts counts(const struct nf_runner *runner)
{
    return (struct nf_engine_counts){WORKER(runner)->queries, WORKER(runner)->queries};
}

/* ---- Opening ---- */

static void close_worker(struct nf_runner *runner)
{
    struct worker *worker = WORKER(runner);

    stop(worker);
    if (worker->rooms != MAP_FAILED)
        munmap(worker->rooms, 2 * nf_model_worker_room(&worker->setup));
    nf_file_close(&worker->memory);
    nf_poller_close(&worker->poller);
    nf_query_message_free(&worker->names);
    free(worker);
}

/* The file keeps the model, so a restart runs what was loaded, whatever is on the disk by then. */
static bool share(struct worker *worker, const struct nf_onnx_bytes *model, struct nf_error *error)
{
    uint64_t rooms = 2 * nf_model_worker_room(&worker->setup);
    struct rlimit limit;

    /* Past this limit, ftruncate() would kill the process with SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && rooms + model->size > limit.rlim_cur)
        return nf_fail(error, NETFOLD_ERR_SYSTEM,
                       "'ulimit -f' forbids the memory that is shared with ONNX Runtime");
    int fd = memfd_create("netfold-model", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    worker->memory = (struct nf_file){"the model's copy in memory", fd, .is_open = fd >= 0};
    worker->setup.model_size = model->size;
    if (fd < 0 || ftruncate(fd, (off_t)(rooms + model->size)) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) != 0 ||
        (worker->rooms = mmap(NULL, rooms, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
            MAP_FAILED)
        return fail_system("share memory", errno, error);
    return nf_file_write(&worker->memory, model->at, model->size, rooms, error) &&
           (EVP_Digest(model->at, model->size, worker->runner.digest, NULL, EVP_sha256(), NULL) ||
            nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot compute SHA-256"));
}

static bool load(struct worker *worker, struct nf_error *error)
{
    struct nf_values names;

    if (!nf_poller_open(&worker->poller, error) || !start(worker, error))
        return false;
    while (await_news(worker, error) && !take_answer(worker, &worker->names, error))
        continue;
    if (worker->phase != LOADED ||
        !nf_query_message_unpack(&worker->names, &names, worker->setup.data_max, error))
        return false;
    if (names.count != 1 || names.at->tensor.type != NETFOLD_STRING || names.at->tensor.axes != 1)
        return describe_end(stop(worker), error);
    worker->runner.input_names = names.at->tensor;
    return true;
}

struct nf_runner *nf_model_worker_open(const char *path, const char *library,
                                       const struct nf_engine_settings *settings,
                                       const struct nf_runner_host *host, uint64_t data_max,
                                       struct nf_error *error)
{
    static const struct nf_runner_operations operations = {submit, step,   state,       poll_worker,
                                                           run,    counts, close_worker};
    struct worker *worker = malloc(sizeof *worker);
    struct nf_onnx_bytes model = {0};
    struct nf_file file = {0};

    if (!worker) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    *worker = (struct worker){
        {&operations, NF_ENGINE_ONNXRUNTIME, data_max},
        host,
        {data_max, .threads = (int)settings->threads, .niceness = host ? NF_SERVING_NICENESS : 0},
        .limit = host && settings->limit == 0 ? SERVED_LIMIT : settings->limit,
        .rooms = MAP_FAILED,
        .poller = NF_POLLER_CLOSED,
        .socket = -1,
        .end = &worker->queue};
    snprintf(worker->setup.library, sizeof worker->setup.library, "%s", library);
    bool opened = nf_file_open(&file, path, error);
    bool ok = opened && nf_onnx_embed(&model, &file, error) && share(worker, &model, error);
    nf_file_close(&file);
    free(model.at);
    if (ok && load(worker, error))
        return &worker->runner;
    if (opened)
        nf_error_locate(error, path, 0);
    close_worker(&worker->runner);
    return NULL;
}
