#include "base/error.h"

#include "base/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void nf_error_set(struct nf_error *error, netfold_status status, const char *format, ...)
{
    struct nf_error made = {.status = status};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    nf_utf8_make_printable(made.message);
    *error = made;
}

void nf_error_locate(struct nf_error *error, const char *path, int64_t line)
{
    if (line > 0)
        nf_error_set(error, error->status, "%s, line %" PRId64 ": %s", path, line, error->message);
    else
        nf_error_set(error, error->status, "%s: %s", path, error->message);
}

bool nf_errno_is_exhaustion(int failure)
{
    return failure == EMFILE || failure == ENFILE || failure == ENOBUFS || failure == ENOMEM;
}

const char *nf_errno_text(int failure)
{
    return failure == EMFILE ? "the process has run out of file descriptors; raise 'ulimit -n'"
                             : strerror(failure);
}
