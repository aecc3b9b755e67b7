#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define FETCH_PAUSE_US 2000
#define FETCH_ATTEMPTS 30000

/* One write for the line, so that those of threads and of ranks do not mix. */
static void __attribute__((format(printf, 2, 0)))
print_line(const char *label, const char *format, va_list arguments)
{
    char text[1024];

    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "%s %s\n", label, text);
}

void fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line("FAIL", format, arguments);
    va_end(arguments);
    fflush(stdout);
    _exit(1);
}

const void *load_symbol(const char *name)
{
    void *library = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
    const void *symbol = library ? dlsym(library, name) : NULL;

    if (!symbol)
        fail("%s", dlerror());
    return symbol;
}

void log_line(int level, unsigned long subsystems, const char *file, int line, const char *format,
              ...)
{
    va_list arguments;

    (void)subsystems, (void)file, (void)line;
    va_start(arguments, format);
    print_line(level == NCCL_LOG_WARN ? "WARN" : "INFO", format, arguments);
    va_end(arguments);
}

void publish(const char *folder, const char *name, int rank, const void *data, size_t size)
{
    char proposal[PATH_MAX];
    char path[PATH_MAX];

    snprintf(proposal, sizeof proposal, "%s/.%s-%d", folder, name, rank);
    snprintf(path, sizeof path, "%s/%s-%d", folder, name, rank);
    FILE *file = fopen(proposal, "w");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) || rename(proposal, path))
        fail("cannot write %s", path);
}

void fetch(const char *folder, const char *name, int rank, void *data, size_t size)
{
    char path[PATH_MAX];
    FILE *file = NULL;

    snprintf(path, sizeof path, "%s/%s-%d", folder, name, rank);
    for (int attempt = 0; attempt < FETCH_ATTEMPTS && !(file = fopen(path, "r")); attempt++)
        usleep(FETCH_PAUSE_US);
    if (!file || fread(data, 1, size, file) != size)
        fail("cannot read %s", path);
    fclose(file);
}
