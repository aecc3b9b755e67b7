#include "net/thread_count.h"

#include "base/numbers.h"
#include "net/interface_list.h"

#include <stdlib.h>

#define THREAD_RATE UINT64_C(20000000000) /* What one thread can be trusted to move, encrypted. */

static uint64_t fastest_rate(const struct nf_interface_list *list)
{
    uint64_t fastest = 0;

    for (const struct nf_interface_entry *each = list->at; each < list->at + list->count; each++) {
        if (each->has_carrier && !each->is_loopback && !each->is_local_bridge)
            fastest = nf_max(fastest, nf_interface_rate(&each->interface));
    }
    return fastest;
}

uint64_t nf_link_rate(const struct nf_address *addresses, uint32_t count)
{
    struct nf_interface_list list;
    struct nf_error ignored;
    uint64_t rate = 0;

    if (nf_address_is_loopback(addresses) || !nf_interface_list_read(&list, &ignored))
        return 0;
    for (const struct nf_address *address = addresses; address < addresses + count; address++) {
        const struct nf_interface_entry *entry = nf_interface_list_find(&list, address);

        if (entry)
            rate += nf_interface_rate(&entry->interface);
        else if (nf_address_is_any(address))
            rate += fastest_rate(&list);
    }
    free(list.at);
    return rate;
}

uint32_t nf_threads_for_rate(uint64_t rate)
{
    return (uint32_t)nf_min(nf_max(nf_divide_up(rate, THREAD_RATE), 1), NF_DEFAULT_THREADS_MAX);
}

uint32_t nf_default_threads(uint64_t rate, struct nf_cores cores, uint32_t processes)
{
    return (uint32_t)nf_min(nf_threads_for_rate(rate / processes), nf_cores_each(cores, processes));
}
