#include "controller/errand.h"

#include "controller/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT 120 /* seconds */

void nf_errand_cancel(struct nf_errand *errand)
{
    if (errand->child > 0) {
        kill(errand->child, SIGKILL);
        waitpid(errand->child, NULL, 0);
    }
    if (errand->readable) {
        int fd = event_get_fd(errand->readable);

        event_free(errand->readable);
        close(fd);
    }
    if (errand->output)
        evbuffer_free(errand->output);
    errand->child = 0;
    errand->readable = NULL;
    errand->output = NULL;
}

static void take_output(evutil_socket_t fd, short what, void *argument)
{
    struct nf_errand *errand = argument;

    (void)what;
    if (evbuffer_read(errand->output, fd, -1) > 0)
        return;
    size_t size = evbuffer_get_length(errand->output);
    json_t *result = json_loadb((const char *)evbuffer_pullup(errand->output, -1), size, 0, NULL);
    nf_errand_cancel(errand);
    errand->done(errand->controller, result);
    json_decref(result);
    errand->controller->changed = true;
    nf_daemon_turn(&errand->controller->daemon);
}

/* The child's copies of the sockets would keep closed connections open. close_range() would need
 * Linux 5.9 and glibc 2.34. */
static void close_inherited(int output)
{
    DIR *folder = opendir("/proc/self/fd");

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != output && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
}

_Noreturn static void be_child(const struct nf_errand *errand, int output)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < NF_LENGTH(signals); i++)
        signal(signals[i], SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, errand->name);
    alarm(TIME_LIMIT);
    close_inherited(output);
    FILE *file = fdopen(output, "w");
    _exit(!file || json_dumpf(errand->work(errand->controller), file, JSON_COMPACT) != 0 ||
          fflush(file) != 0);
}

bool nf_errand_start(struct nf_errand *errand, struct nf_controller *controller)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    errand->controller = controller;
    errand->child = fork();
    if (errand->child == 0)
        be_child(errand, ends[1]);
    close(ends[1]);
    errand->output = evbuffer_new();
    errand->readable =
        event_new(controller->daemon.base, ends[0], EV_READ | EV_PERSIST, take_output, errand);
    if (!errand->readable)
        close(ends[0]);
    if (errand->child > 0 && errand->output && errand->readable &&
        event_add(errand->readable, NULL) == 0)
        return true;
    int failure = errno;
    nf_errand_cancel(errand);
    errno = failure;
    return false;
}
