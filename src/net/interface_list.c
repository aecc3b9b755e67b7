#include "net/interface_list.h"

#include "base/numbers.h"
#include "base/text.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Linux's IFF_LOWER_UP, which glibc lacks. IFF_RUNNING follows it up to a second later. */
#define LOWER_UP 0x10000U

#define ROUTES_MAX (4 * NF_MIB)

static bool is_usable(const struct ifaddrs *entry)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;

    return (family == AF_INET || family == AF_INET6) && entry->ifa_flags & IFF_UP &&
           nf_address_from_sockaddr(entry->ifa_addr).scope == 0;
}

static uint32_t prefix_of(const struct ifaddrs *entry)
{
    struct nf_address mask;
    uint32_t bits = 8 * sizeof mask.ip;

    if (!entry->ifa_netmask)
        return bits;
    mask = nf_address_from_sockaddr(entry->ifa_netmask);
    for (size_t i = entry->ifa_addr->sa_family == AF_INET ? NF_V4_OFFSET : 0; i < sizeof mask.ip;
         i++)
        bits -= 8 - (uint32_t)__builtin_popcount(mask.ip[i]);
    return bits;
}

static bool is_local_bridge(const char *name)
{
    static const char *const prefixes[] = {"docker", "br-",   "podman", "cni",
                                           "virbr",  "lxcbr", "lxdbr"};

    for (size_t i = 0; i < NF_LENGTH(prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static struct nf_interface_entry describe(const struct ifaddrs *from)
{
    struct nf_interface_entry entry = {
        .address = nf_address_from_sockaddr(from->ifa_addr),
        .prefix = prefix_of(from),
        .is_loopback = from->ifa_flags & IFF_LOOPBACK,
        .has_carrier = from->ifa_flags & (IFF_RUNNING | LOWER_UP),
        .is_local_bridge = is_local_bridge(from->ifa_name),
    };

    snprintf(entry.interface.name, sizeof entry.interface.name, "%s", from->ifa_name);
    return entry;
}

bool nf_interface_list_read(struct nf_interface_list *list, struct nf_error *error)
{
    struct ifaddrs *entries = NULL;
    size_t room = 1;

    *list = (struct nf_interface_list){0};
    if (getifaddrs(&entries) != 0) {
        list->is_forbidden = !nf_errno_is_exhaustion(errno);
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot list interfaces: %s",
                       nf_errno_text(errno));
    }
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        room++;
    list->at = calloc(room, sizeof *list->at);
    for (const struct ifaddrs *entry = entries; list->at && entry; entry = entry->ifa_next) {
        if (is_usable(entry))
            list->at[list->count++] = describe(entry);
    }
    freeifaddrs(entries);
    return list->at || nf_fail_memory(error);
}

const struct nf_interface_entry *nf_interface_list_find(const struct nf_interface_list *list,
                                                        const struct nf_address *address)
{
    for (uint32_t i = 0; i < list->count; i++) {
        if (memcmp(list->at[i].address.ip, address->ip, sizeof address->ip) == 0)
            return &list->at[i];
    }
    return NULL;
}

/* ---- The default route ---- */

/* IPv6 puts its unreachable routes on loopback. */
static bool leads_out(const struct nf_interface_list *list, const struct nf_interface *interface)
{
    for (uint32_t i = 0; i < list->count; i++) {
        if (strcmp(list->at[i].interface.name, interface->name) == 0)
            return list->at[i].has_carrier && !list->at[i].is_loopback;
    }
    return false;
}

/* A default route is one whose mask, or whose prefix's length, is zero. */
static bool is_default_route(const char *line, bool v4, struct nf_interface *interface)
{
    char mask[9];
    int fields =
        v4 ? sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", interface->name, mask)
           : sscanf(line, "%*s %8s %*s %*s %*s %*s %*s %*s %*s %15s", mask, interface->name);

    return fields == 2 && !mask[strspn(mask, "0")];
}

/* The kernel lists the routes to one destination by rising metric. */
static bool find_default(const struct nf_interface_list *list, bool v4,
                         struct nf_interface *interface)
{
    struct nf_error ignored;
    char *routes = nf_text_load(v4 ? "/proc/self/net/route" : "/proc/self/net/ipv6_route",
                                ROUTES_MAX, &ignored);
    bool found = false;

    for (char *rest = routes; rest && !found;)
        found = is_default_route(nf_text_line(&rest), v4, interface) && leads_out(list, interface);
    free(routes);
    return found;
}

bool nf_interface_list_default(const struct nf_interface_list *list, struct nf_interface *interface)
{
    return find_default(list, true, interface) || find_default(list, false, interface);
}
