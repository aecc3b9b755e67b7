/* Before torchrun's agent starts the workers of an attempt, it makes the directory RUN/attempt_N,
 * or makes it anew if its count of restarts has not changed. Each worker's TORCHELASTIC_ERROR_FILE
 * is RUN/attempt_N/LOCAL_RANK/error.json. */
#include "client/torchrun.h"

#include "base/clock.h"
#include "base/variables.h"
#include "client/ancestors.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define CLOCK_SLACK (100 * NF_MILLISECOND) /* Processes and files are dated by coarse clocks. */

static struct nf_origin find_worker(void)
{
    static const char *const variables[] = {"TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_RUN_ID",
                                            NULL};

    return nf_ancestors_origin(variables);
}

struct nf_attempt nf_attempt_read(void)
{
    const char *restarts = nf_variable("TORCHELASTIC_RESTART_COUNT");
    const char *agent = nf_variable("GROUP_RANK");

    if (!restarts)
        return (struct nf_attempt){0};
    return (struct nf_attempt){
        .known = true,
        .restarts = (uint32_t)strtoul(restarts, NULL, 10),
        .agent = agent ? (uint32_t)strtoul(agent, NULL, 10) : NF_NO_AGENT,
        .age = find_worker().age,
    };
}

static bool find_run_directory(uint32_t restarts, char *run, size_t size)
{
    const char *file = nf_variable("TORCHELASTIC_ERROR_FILE");
    char attempt[32];

    snprintf(attempt, sizeof attempt, "/attempt_%u/", restarts);
    const char *end = file ? strstr(file, attempt) : NULL;
    return end && (size_t)snprintf(run, size, "%.*s", (int)(end - file), file) < size;
}

/* A file server dates files by its own clock. */
static bool is_local(const char *path)
{
    struct statfs system;

    if (statfs(path, &system) != 0)
        return false;
    uint32_t type = (uint32_t)system.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == TMPFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

/* How long ago the agent began its latest attempt. Returns false if that is not known. */
static bool read_latest_age(const char *run, nf_time *age)
{
    struct stat status;

    if (!is_local(run) || stat(run, &status) != 0)
        return false;
    nf_time now = nf_wall_clock();
    *age = now - nf_time_of(status.st_mtim);
    return now >= nf_time_of(status.st_mtim);
}

/* Of the processes that are older than the attempt, only the agent, which is a Python program, can
 * have started the worker. Any other has adopted an orphan. */
static bool is_orphan(const struct nf_origin *worker, nf_time attempt_age)
{
    return worker->parent_age > attempt_age + CLOCK_SLACK &&
           !nf_process_mentions(worker->parent, "python") &&
           !nf_process_mentions(worker->parent, "torch");
}

/* What shows that the attempt is over, or NULL. */
static const char *find_end(uint32_t restarts)
{
    char run[PATH_MAX];
    char next[PATH_MAX + 32];
    nf_time latest_age = 0;

    if (!find_run_directory(restarts, run, sizeof run))
        return NULL;
    snprintf(next, sizeof next, "%s/attempt_%u", run, restarts + 1);
    struct nf_origin worker = find_worker();
    bool dated = read_latest_age(run, &latest_age);
    if (access(next, F_OK) == 0 || (dated && worker.age > latest_age + CLOCK_SLACK))
        return "torchrun has replaced it";
    return dated && is_orphan(&worker, latest_age) ? "it has ended" : NULL;
}

bool nf_attempt_check(struct nf_error *error)
{
    struct nf_attempt attempt = nf_attempt_read();
    const char *end = attempt.known ? find_end(attempt.restarts) : NULL;

    return !end || nf_fail(error, NETFOLD_ERR_MISMATCH,
                           "this process is from before torchrun restarted the job: its worker has "
                           "TORCHELASTIC_RESTART_COUNT=%u, and %s. If it belongs to another job, "
                           "unset that variable",
                           attempt.restarts, end);
}
