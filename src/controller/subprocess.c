#include "controller/subprocess.h"

#include "base/process.h"
#include "controller/state.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT 120 /* In seconds. */

struct nf_transfer {
    struct evbuffer *bytes;
    struct nf_arena *arena; /* For the parent's copies. NULL in the child. */
};

void *nf_transfer_array(struct nf_transfer *transfer, void *items, size_t count, size_t size)
{
    if (transfer->arena) {
        items = nf_arena_take(transfer->arena, count, size);
        evbuffer_remove(transfer->bytes, items, count * size);
    } else if (count > 0 && evbuffer_add(transfer->bytes, items, count * size) != 0) {
        _exit(1);
    }
    return items;
}

static void *transfer_result(const struct nf_subprocess_kind *kind, struct nf_transfer transfer,
                             void *result)
{
    result = nf_transfer_array(&transfer, result, 1, kind->result_size);
    kind->transfer(&transfer, result);
    return result;
}

/* The output starts with its length, which shows whether the child has written all of it. */
static bool is_complete(struct evbuffer *output)
{
    size_t length = 0;

    return evbuffer_remove(output, &length, sizeof length) == sizeof length &&
           evbuffer_get_length(output) == length;
}

void nf_subprocess_cancel(struct nf_subprocess *subprocess)
{
    if (subprocess->child > 0) {
        kill(subprocess->child, SIGKILL);
        waitpid(subprocess->child, NULL, 0);
    }
    if (subprocess->readable) {
        int fd = event_get_fd(subprocess->readable);

        event_free(subprocess->readable);
        close(fd);
    }
    if (subprocess->output)
        evbuffer_free(subprocess->output);
    subprocess->child = 0;
    subprocess->readable = NULL;
    subprocess->output = NULL;
}

static void take_output(evutil_socket_t fd, short what, void *argument)
{
    struct nf_subprocess *subprocess = argument;

    (void)what;
    if (evbuffer_read(subprocess->output, fd, -1) > 0)
        return;
    struct nf_arena arena = {0};
    const void *result =
        is_complete(subprocess->output)
            ? transfer_result(subprocess->kind, (struct nf_transfer){subprocess->output, &arena},
                              NULL)
            : NULL;
    nf_subprocess_cancel(subprocess);
    subprocess->kind->done(subprocess->controller, result);
    nf_arena_free(&arena);
    subprocess->controller->changed = true;
    nf_daemon_turn(&subprocess->controller->daemon);
}

_Noreturn static void run_child(const struct nf_subprocess *subprocess, int output)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < NF_LENGTH(signals); i++)
        signal(signals[i], SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, subprocess->kind->name);
    alarm(TIME_LIMIT);
    nf_process_close_inherited(output); /* Copies of sockets would keep closed connections open. */
    struct evbuffer *bytes = nf_need(evbuffer_new());
    void *result = nf_need(calloc(1, subprocess->kind->result_size));
    subprocess->kind->work(subprocess->controller, result);
    transfer_result(subprocess->kind, (struct nf_transfer){bytes}, result);
    size_t length = evbuffer_get_length(bytes);
    evbuffer_prepend(bytes, &length, sizeof length);
    while (evbuffer_write(bytes, output) > 0)
        continue;
    _exit(0);
}

bool nf_subprocess_start(struct nf_subprocess *subprocess, const struct nf_subprocess_kind *kind,
                         struct nf_controller *controller)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    subprocess->kind = kind;
    subprocess->controller = controller;
    subprocess->child = fork();
    if (subprocess->child == 0)
        run_child(subprocess, ends[1]);
    close(ends[1]);
    subprocess->output = evbuffer_new();
    subprocess->readable =
        event_new(controller->daemon.base, ends[0], EV_READ | EV_PERSIST, take_output, subprocess);
    if (!subprocess->readable)
        close(ends[0]);
    if (subprocess->child > 0 && subprocess->output && subprocess->readable &&
        event_add(subprocess->readable, NULL) == 0)
        return true;
    int failure = errno;
    nf_subprocess_cancel(subprocess);
    errno = failure;
    return false;
}
