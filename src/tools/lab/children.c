#include "tools/lab/children.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t awaited_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

/* The parent may die before the child has asked to die with it. getppid() cannot tell that across
 * PID namespaces, but a pipe that only the parent writes to can. */
static void tie_to_parent(const int lifeline[2])
{
    struct pollfd hung_up = {.fd = lifeline[0]};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(lifeline[1]);
    if (poll(&hung_up, 1, 0) > 0)
        _exit(1);
    close(lifeline[0]);
}

pid_t nf_child_fork(struct nf_error *error)
{
    static int lifeline[2] = {-1, -1};
    sigset_t signals = awaited_signals();

    fflush(NULL);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pid_t pid = lifeline[0] >= 0 || pipe2(lifeline, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot start a process: %s", strerror(errno));
    if (pid == 0) {
        tie_to_parent(lifeline);
        lifeline[0] = -1;
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
    }
    return pid;
}

void nf_child_exec(char *const *command)
{
    execvp(command[0], command);
    int reason = errno;
    nf_log("cannot run %s: %s", command[0], strerror(reason));
    _exit(reason == ENOENT ? 127 : 126);
}

struct nf_child_event nf_children_wait(nf_time deadline)
{
    sigset_t signals = awaited_signals();

    for (;;) {
        struct nf_child_event event = {0};
        int wait = nf_poll_timeout(deadline);
        struct timespec span = {wait / 1000, wait % 1000 * 1000000L};

        event.pid = waitpid(-1, &event.status, WNOHANG);
        if (event.pid > 0)
            return event;
        if (wait == 0)
            return (struct nf_child_event){0};
        int caught = sigtimedwait(&signals, NULL, wait < 0 ? NULL : &span);
        if (caught > 0 && caught != SIGCHLD)
            return (struct nf_child_event){.signal = caught};
    }
}
