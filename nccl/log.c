#include "log.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#define LINE_SIZE 640

static _Atomic(nccl_logger) current;
static _Thread_local char last_warning[LINE_SIZE];

void nf_nccl_set_logger(nccl_logger logger)
{
    current = logger;
}

static void NF_PRINTF(3, 0)
    write_line(int level, unsigned long subsystems, const char *format, va_list arguments)
{
    nccl_logger logger = current;
    char line[LINE_SIZE];
    char *text = level == NCCL_LOG_WARN ? last_warning : line;

    vsnprintf(text, LINE_SIZE, format, arguments);
    nf_utf8_make_printable(text);
    if (logger)
        logger(level, subsystems, "libnccl-net-netfold.so", 0, "netfold: %s", text);
}

void nf_nccl_inform(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(NCCL_LOG_INFO, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET, format, arguments);
    va_end(arguments);
}

nccl_result nf_nccl_warn(nccl_result result, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(NCCL_LOG_WARN, NCCL_SUBSYSTEM_ALL, format, arguments);
    va_end(arguments);
    return result;
}

const char *nf_nccl_last_warning(void)
{
    return last_warning;
}
