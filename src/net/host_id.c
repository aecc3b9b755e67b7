#include "net/host_id.h"

#include "base/numbers.h"
#include "base/text.h"
#include "net/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

struct nf_host_id nf_host_id(void)
{
    struct nf_error ignored;
    struct stat network;
    char *boot = nf_text_load("/proc/sys/kernel/random/boot_id", NF_KIB, &ignored);
    struct nf_host_id id = {.exact = boot && stat("/proc/thread-self/ns/net", &network) == 0};

    if (id.exact)
        snprintf(id.text, sizeof id.text, "%.64s/%ju", nf_trim(boot), (uintmax_t)network.st_ino);
    else
        snprintf(id.text, sizeof id.text, "%08x", nf_own_host_hash());
    free(boot);
    return id;
}
