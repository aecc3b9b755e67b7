#include "util/filter.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_MAX (256 * NF_MIB)
/* How often to check for the exit of a program that has closed its output. */
#define POLL_INTERVAL NF_MILLISECOND

struct run {
    const char *name;
    pid_t pid;
    int output;
    nf_time timeout;
    nf_time deadline;
};

/* The input is a file, so the program may read it at any time, or never. */
static bool start(struct run *run, char *const *command, const char *input, struct nf_error *error)
{
    FILE *file = fdopen(memfd_create("input", MFD_CLOEXEC), "w+");
    posix_spawn_file_actions_t actions;
    int ends[2] = {-1, -1};
    int failure = 0;

    if (file && fputs(input, file) >= 0 && fseek(file, 0, SEEK_SET) == 0 &&
        pipe2(ends, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&actions) == 0) {
        posix_spawn_file_actions_adddup2(&actions, fileno(file), STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        failure = posix_spawnp(&run->pid, command[0], &actions, NULL, command, environ);
        posix_spawn_file_actions_destroy(&actions);
    } else {
        failure = errno ? errno : EIO;
    }
    if (file)
        fclose(file);
    if (ends[1] >= 0)
        close(ends[1]);
    run->output = ends[0];
    return failure == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot run %s: %s", run->name, strerror(failure));
}

static bool is_in_time(const struct run *run, struct nf_error *error)
{
    return nf_now() < run->deadline ||
           nf_fail(error, NETFOLD_ERR_PEER, "%s did not finish in %.3g s", run->name,
                   nf_seconds(run->timeout));
}

static bool collect(const struct run *run, char *text, struct nf_error *error)
{
    struct pollfd readable = {run->output, POLLIN};

    for (size_t size = 0; is_in_time(run, error);) {
        if (poll(&readable, 1, nf_poll_timeout(run->deadline)) <= 0)
            continue;
        ssize_t got = read(run->output, text + size, OUTPUT_MAX - size);
        text[size += got > 0 ? (size_t)got : 0] = '\0';
        if (size == OUTPUT_MAX)
            return nf_fail(error, NETFOLD_ERR_PEER, "%s printed more than 256 MiB", run->name);
        if (got <= 0)
            return true;
    }
    return false;
}

static bool finish(const struct run *run, bool ok, struct nf_error *error)
{
    int status = 0;

    while (waitpid(run->pid, &status, ok ? WNOHANG : 0) == 0)
        if (!(ok = is_in_time(run, error)))
            kill(run->pid, SIGKILL);
        else
            poll(NULL, 0, nf_poll_timeout(nf_now() + POLL_INTERVAL));
    if (ok && WIFSIGNALED(status))
        return nf_fail(error, NETFOLD_ERR_PEER, "%s was ended by signal %d", run->name,
                       WTERMSIG(status));
    return ok && (status == 0 || nf_fail(error, NETFOLD_ERR_PEER, "%s exited with status %d",
                                         run->name, WEXITSTATUS(status)));
}

char *nf_filter(char *const *command, const char *input, nf_time timeout, struct nf_error *error)
{
    struct run run = {command[0], .output = -1, timeout, nf_now() + timeout};
    char *text = malloc(OUTPUT_MAX + 1); /* Only the pages that are written take memory. */
    bool ok = text ? start(&run, command, input, error) : nf_fail_memory(error);

    if (ok) {
        ok = collect(&run, text, error);
        if (!ok)
            kill(run.pid, SIGKILL);
        ok = finish(&run, ok, error);
    }
    if (run.output >= 0)
        close(run.output);
    if (ok)
        return text;
    free(text);
    return NULL;
}
