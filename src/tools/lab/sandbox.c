#include "tools/lab/sandbox.h"

#include "net/socket.h"
#include "tools/lab/children.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMESPACES (CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUTS | CLONE_NEWIPC)

static bool forbidden(const char *what, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "this system forbids the lab's namespaces (%s: %s); 'netfold run' needs none",
                   what, strerror(errno));
}

bool nf_write_file(const char *path, const char *text, struct nf_error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    bool ok = (fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text)) ||
              nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));

    nf_close(&fd);
    return ok;
}

/* An ordinary user becomes root of a user namespace, which grants nothing outside it. */
static bool make_namespaces(struct nf_error *error)
{
    char users[32];
    char groups[32];

    if (geteuid() == 0 && unshare(NAMESPACES) == 0)
        return true;
    snprintf(users, sizeof users, "0 %u 1", geteuid());
    snprintf(groups, sizeof groups, "0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | NAMESPACES) != 0)
        return forbidden("unshare", error);
    return (nf_write_file("/proc/self/setgroups", "deny", error) &&
            nf_write_file("/proc/self/uid_map", users, error) &&
            nf_write_file("/proc/self/gid_map", groups, error)) ||
           forbidden("mapping the user", error);
}

_Noreturn static void wait_outside(pid_t child)
{
    for (;;) {
        struct nf_child_event event = nf_children_wait(NF_NEVER);

        if (event.pid == child)
            _exit(WIFEXITED(event.status) ? WEXITSTATUS(event.status) : 1);
        if (event.signal)
            kill(child, event.signal);
    }
}

bool nf_sandbox_enter(struct nf_error *error)
{
    if (!make_namespaces(error))
        return false;
    pid_t child = nf_child_fork(error);
    if (child > 0)
        wait_outside(child);
    if (child < 0)
        return false;
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0 ||
        mount("lab", "/run", "tmpfs", 0, NULL) != 0)
        return forbidden("mount", error);
    /* Programs that crash or are killed leave their shared memory behind, so the lab has its
     * own. */
    mount("lab", "/dev/shm", "tmpfs", 0, NULL);
    return true;
}

bool nf_sandbox_visit(const char *name, struct nf_error *error)
{
    char path[128];

    snprintf(path, sizeof path, "/run/netns/%s", name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && setns(fd, CLONE_NEWNET) == 0 && unshare(CLONE_NEWUTS) == 0 &&
               sethostname(name, strlen(name)) == 0) ||
              nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot enter %s: %s", name, strerror(errno));
    nf_close(&fd);
    return ok;
}
