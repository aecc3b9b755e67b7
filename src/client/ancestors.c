#include "client/ancestors.h"

#include "base/clock.h"
#include "base/variables.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
#define FIELD_NAME 2
#define FIELD_PARENT 4
#define FIELD_START_TIME 22

static FILE *open_entry(pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

/* Returns 0 if the process cannot be read. */
static uint64_t read_status(pid_t pid, int field)
{
    char line[1024] = "";
    FILE *file = open_entry(pid, "stat");

    if (!file)
        return 0;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    const char *at = strrchr(line, ')'); /* The name may hold spaces and parentheses. */
    for (int i = FIELD_NAME; at && i < field; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static pid_t parent_of(pid_t pid)
{
    return (pid_t)read_status(pid, FIELD_PARENT);
}

static nf_time age_of(pid_t pid)
{
    nf_time start =
        read_status(pid, FIELD_START_TIME) * (NF_SECOND / (nf_time)sysconf(_SC_CLK_TCK));
    struct timespec clock;

    clock_gettime(CLOCK_BOOTTIME, &clock);
    nf_time now = nf_time_of(clock);
    return start > 0 && start < now ? now - start : 0;
}

static bool has_our_value(pid_t pid, const char *variable)
{
    const char *ours = nf_variable(variable);
    size_t length = strlen(variable);
    FILE *file = ours ? open_entry(pid, "environ") : NULL;
    char *entry = NULL;
    size_t capacity = 0;
    bool found = false;

    if (!file)
        return !ours;
    while (!found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = strncmp(entry, variable, length) == 0 && entry[length] == '=' &&
                strcmp(entry + length + 1, ours) == 0;
    free(entry);
    fclose(file);
    return found;
}

static bool has_our_values(pid_t pid, const char *const *variables)
{
    while (*variables && has_our_value(pid, *variables))
        variables++;
    return !*variables;
}

struct nf_origin nf_ancestors_origin(const char *const *variables)
{
    pid_t origin = getpid();
    uint32_t generations = 0;

    for (pid_t pid = getppid(); pid > 0 && has_our_values(pid, variables); pid = parent_of(pid)) {
        origin = pid;
        generations++;
    }
    pid_t parent = parent_of(origin);
    return (struct nf_origin){generations, age_of(origin), parent, age_of(parent)};
}

bool nf_process_mentions(pid_t pid, const char *text)
{
    char link[64];
    char program[PATH_MAX] = "";
    FILE *file = open_entry(pid, "cmdline");
    char *word = NULL;
    size_t capacity = 0;

    if (!file)
        return false;
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    bool found = readlink(link, program, sizeof program - 1) > 0 && strstr(program, text);
    while (!found && getdelim(&word, &capacity, '\0', file) > 0)
        found = strstr(word, text) != NULL;
    free(word);
    fclose(file);
    return found;
}

static bool read_argument(pid_t pid, const char *option, char *value, size_t size)
{
    FILE *file = open_entry(pid, "cmdline");
    char *word = NULL;
    size_t capacity = 0;
    bool found = false;

    if (!file)
        return false;
    while (!found && getdelim(&word, &capacity, '\0', file) > 0)
        found = strcmp(word, option) == 0 && getdelim(&word, &capacity, '\0', file) > 0;
    if (found)
        snprintf(value, size, "%s", word);
    free(word);
    fclose(file);
    return found;
}

bool nf_ancestors_argument(const char *option, char *value, size_t size)
{
    for (pid_t pid = getppid(); pid > 0; pid = parent_of(pid)) {
        if (read_argument(pid, option, value, size))
            return true;
    }
    return false;
}
