#include "base/cores.h"

#include "base/numbers.h"
#include "base/text.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_MAX (64 * NF_KIB)
#define CPU_SETS 8 /* The kernel refuses a mask that is too short for its processors. */

/* ---- Quotas ---- */

/* Reads up to two numbers from a file. Those that are not there, such as "max", are 0. */
static void read_numbers(const char *folder, const char *name, long long *first, long long *second)
{
    char path[PATH_MAX + NAME_MAX];
    struct nf_error ignored;

    snprintf(path, sizeof path, "%s/%s", folder, name);
    char *text = nf_text_load(path, FILE_MAX, &ignored);
    char *rest = text;
    *first = text ? strtoll(text, &rest, 10) : 0;
    if (second)
        *second = text ? strtoll(rest, NULL, 10) : 0;
    free(text);
}

static uint32_t quota_of(const char *folder, bool is_unified)
{
    long long quota = 0;
    long long period = 0;

    if (is_unified) {
        read_numbers(folder, "cpu.max", &quota, &period);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    if (quota <= 0 || period <= 0)
        return NF_NO_QUOTA;
    return (uint32_t)nf_min(nf_max((uint64_t)(quota / period), 1), NF_NO_QUOTA);
}

/* A container often sees its own cgroup at the top of the hierarchy, whatever its path is. So a
 * folder that is missing does not end the search. */
static uint32_t least_quota_above(const char *mounts, const char *controllers, char *path)
{
    uint32_t least = NF_NO_QUOTA;

    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        char folder[PATH_MAX];

        *end = '\0';
        snprintf(folder, sizeof folder, "%s/%s%s", mounts, controllers, path);
        least = (uint32_t)nf_min(least, quota_of(folder, !*controllers));
    }
    return least;
}

static bool lists_cpu(const char *controllers)
{
    char list[NAME_MAX];

    snprintf(list, sizeof list, ",%s,", controllers);
    return strstr(list, ",cpu,") != NULL;
}

/* A line is "number:controllers:path". That of version 2 names no controller. */
uint32_t nf_cgroup_quota(char *membership, const char *mounts)
{
    uint32_t least = NF_NO_QUOTA;

    while (membership) {
        char *line = nf_text_line(&membership);

        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (!*controllers || lists_cpu(controllers)))
            least = (uint32_t)nf_min(least, least_quota_above(mounts, controllers, line));
    }
    return least;
}

/* ---- The whole ---- */

struct nf_cores nf_cores_find(void)
{
    cpu_set_t own[CPU_SETS] = {0};
    cpu_set_t both[CPU_SETS] = {0};
    struct nf_error ignored;
    char *membership = nf_text_load("/proc/self/cgroup", FILE_MAX, &ignored);

    sched_getaffinity(0, sizeof own, own);
    sched_getaffinity(getppid(), sizeof both, both);
    CPU_OR_S(sizeof both, both, both, own);
    struct nf_cores cores = {(uint32_t)nf_max((uint64_t)CPU_COUNT_S(sizeof own, own), 1),
                             (uint32_t)nf_max((uint64_t)CPU_COUNT_S(sizeof both, both), 1),
                             nf_cgroup_quota(membership, "/sys/fs/cgroup")};
    free(membership);
    return cores;
}

uint32_t nf_cores_each(struct nf_cores cores, uint32_t processes)
{
    return (uint32_t)nf_min(cores.own, nf_max(nf_min(cores.launchers, cores.quota) / processes, 1));
}
