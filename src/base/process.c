#include "base/process.h"

#include "base/numbers.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

uint64_t nf_process_memory(const char *name)
{
    struct nf_error ignored;
    char *status = nf_text_load("/proc/self/status", 32 * NF_KIB, &ignored);
    const char *field = status ? strstr(status, name) : NULL;
    uint64_t kibibytes = field ? strtoull(field + strlen(name) + 1, NULL, 10) : 0;

    free(status);
    return kibibytes * NF_KIB;
}
