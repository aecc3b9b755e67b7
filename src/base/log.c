#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void nf_log(const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "netfold: %s\n", line);
}
