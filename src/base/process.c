#include "base/process.h"

#include "base/numbers.h"
#include "base/text.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t nf_process_memory(const char *name)
{
    struct nf_error ignored;
    char *status = nf_text_load("/proc/self/status", 32 * NF_KIB, &ignored);
    const char *field = status ? strstr(status, name) : NULL;
    uint64_t kibibytes = field ? strtoull(field + strlen(name) + 1, NULL, 10) : 0;

    free(status);
    return kibibytes * NF_KIB;
}

/* close_range() would need Linux 5.9 and glibc 2.34. */
void nf_process_close_inherited(int kept)
{
    DIR *directory = opendir("/proc/self/fd");

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != kept && fd != dirfd(directory))
            close(fd);
    }
    closedir(directory);
}

struct nf_host_name nf_host_name(void)
{
    struct nf_host_name name = {""};

    gethostname(name.text, sizeof name.text - 1);
    return name;
}
