/* The worker's side: it loads one model, and answers its parent's requests. */
#include "base/process.h"
#include "inference/runner/confine.h"
#include "inference/runner/onnxruntime.h"
#include "inference/runner/worker.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET STDIN_FILENO
#define MEMORY STDOUT_FILENO
#define MODEL_GROWTH_MAX 8 /* Loading may take this multiple of the model's size. */

struct process {
    struct nf_model_worker_setup setup;
    struct nf_message_head *query;
    struct nf_message_head *answer;
    struct nf_poller poller;
    struct nf_onnxruntime *model;
};

/* Sends the error if `values` is NULL. */
static void reply(const struct process *process, const netfold_value *values, size_t count,
                  struct nf_error *error)
{
    struct nf_message_head *head = process->answer;
    uint64_t size = 0;

    *head = (struct nf_message_head){0};
    if (values && nf_values_measure(values, count, process->setup.data_max, &size, error)) {
        nf_values_write(values, count, head + 1);
    } else {
        head->status = (uint8_t)error->status;
        size = strlen(error->message);
        memcpy(head + 1, error->message, size);
    }
    size += sizeof *head;
    send(SOCKET, &size, sizeof size, MSG_NOSIGNAL);
}

static bool map_rooms(struct process *process)
{
    uint64_t room = nf_model_worker_room(&process->setup);
    void *rooms = mmap(NULL, 2 * room, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY, 0);

    if (rooms == MAP_FAILED)
        return false;
    process->query = rooms;
    process->answer = process->query + room / sizeof *process->query;
    return true;
}

/* ONNX Runtime sees the model only once the process is confined. */
static bool load(struct process *process, struct nf_error *error)
{
    const struct nf_model_worker_setup *setup = &process->setup;
    size_t mapped = nf_max(setup->model_size, 1);
    void *bytes = mmap(NULL, mapped, PROT_READ, MAP_PRIVATE, MEMORY,
                       (off_t)(2 * nf_model_worker_room(setup)));

    if (bytes == MAP_FAILED)
        return nf_fail_memory(error);
    dup2(STDERR_FILENO, MEMORY);
    bool ok = nf_poller_open(&process->poller, error) &&
              nf_poller_add(&process->poller, SOCKET, 0, error) &&
              (process->model = nf_onnxruntime_start(setup->library, error)) &&
              nf_confine(NF_MODEL_MEMORY_MAX + MODEL_GROWTH_MAX * setup->model_size, error) &&
              nf_onnxruntime_load(process->model, bytes, setup->model_size, setup->threads, error);
    munmap(bytes, mapped);
    return ok;
}

static void answer(const struct process *process, struct nf_model_worker_request request)
{
    struct nf_query_message query = {process->query, (uint32_t)request.size};
    struct nf_values inputs;
    struct nf_values outputs;
    struct nf_error error;

    if (nf_query_message_unpack(&query, &inputs, process->setup.data_max, &error) &&
        nf_onnxruntime_run(process->model, &inputs, request.rows, &outputs, &error))
        reply(process, outputs.at, outputs.count, &error);
    else
        reply(process, NULL, 0, &error);
    nf_onnxruntime_release(process->model);
}

/* It ends without running exit handlers, since ONNX Runtime's could need what is now forbidden. */
_Noreturn void nf_model_worker_main(void)
{
    struct process process = {0};
    struct nf_model_worker_request request;
    struct nf_error error;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "netfold-model");
    nf_process_close_inherited(-1); /* The parent may have been handed its key as a descriptor. */
    if (recv(SOCKET, &process.setup, sizeof process.setup, 0) != sizeof process.setup ||
        !map_rooms(&process))
        _exit(1);
    setpriority(PRIO_PROCESS, 0,
                getpriority(PRIO_PROCESS, (id_t)getppid()) + process.setup.niceness);
    if (!load(&process, &error)) {
        reply(&process, NULL, 0, &error);
        _exit(1);
    }
    reply(&process, &(netfold_value){.tensor = nf_onnxruntime_input_names(process.model)}, 1,
          &error);
    for (;;) {
        nf_poller_wait_eagerly(&process.poller, NF_NEVER);
        if (recv(SOCKET, &request, sizeof request, 0) != sizeof request)
            _exit(0);
        answer(&process, request);
    }
}
