#include "base/log.h"

#include "base/utf8.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define LINE_SIZE 1024 /* A pipe with any room takes this much at once. */
#define LINE_FORMAT "netfold: %s\n"

void nf_log(const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    nf_utf8_make_printable(line);
    fprintf(stderr, LINE_FORMAT, line);
}

/* It goes around `stderr`, whose lock a blocked thread of the program may hold. */
void nf_log_or_drop(const char *format, ...)
{
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    char line[LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    nf_utf8_make_printable(line);
    if (poll(&out, 1, 0) == 1 && out.revents == POLLOUT)
        dprintf(STDERR_FILENO, LINE_FORMAT, line);
}
