#include "devices.h"

#include "base/numbers.h"
#include "base/variables.h"
#include "common.h"
#include "log.h"
#include "net/interface_choice.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES_MAX 16
#define DEFAULT_SPEED 10000 /* In Mbit/s, for a driver that gives none. */
#define RDMA_PORT_ACTIVE 4

static struct nf_device devices[DEVICES_MAX];
static int device_count;
static nccl_result outcome;

/* ---- sysfs ---- */

/* A file's first line, which is empty if it cannot be read. */
struct line {
    char text[64];
};

static struct line read_line(const char *folder, const char *name)
{
    struct line line = {""};
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return line;
    if (!fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    line.text[strcspn(line.text, "\n")] = '\0';
    fclose(file);
    return line;
}

static long read_number(const char *folder, const char *name)
{
    return strtol(read_line(folder, name).text, NULL, 0);
}

static void describe(struct nf_device *device)
{
    char folder[64];
    char link[80];

    snprintf(folder, sizeof folder, "/sys/class/net/%.*s", IF_NAMESIZE, device->name);
    snprintf(link, sizeof link, "%s/device", folder);
    long speed = read_number(folder, "speed");
    device->speed = speed > 0 && speed <= INT_MAX ? (int)speed : DEFAULT_SPEED;
    device->vendor = (unsigned)read_number(link, "vendor");
    device->pci_path = realpath(link, NULL);
}

/* ---- InfiniBand and RoCE ---- */

static bool any_path(const char *pattern, bool (*holds)(const char *path))
{
    glob_t paths = {0};
    bool found = false;

    if (glob(pattern, 0, NULL, &paths) == 0)
        for (size_t i = 0; i < paths.gl_pathc && !found; i++)
            found = holds(paths.gl_pathv[i]);
    globfree(&paths);
    return found;
}

static bool port_is_active(const char *port)
{
    return read_number(port, "state") == RDMA_PORT_ACTIVE;
}

/* A container sees its host's adapters in sysfs, but can use only those that it has in /dev. */
static bool adapter_is_usable(const char *verbs)
{
    char node[PATH_MAX];
    char ports[PATH_MAX];

    snprintf(node, sizeof node, "/dev/infiniband%s", strrchr(verbs, '/'));
    snprintf(ports, sizeof ports, "/sys/class/infiniband/%s/ports/*",
             read_line(verbs, "ibdev").text);
    return access(node, R_OK | W_OK) == 0 && any_path(ports, port_is_active);
}

static bool nccl_would_use_rdma(void)
{
    const char *net = nf_variable("NCCL_NET");
    const char *disabled = nf_variable("NCCL_IB_DISABLE");

    if ((net && strcasecmp(net, NF_NCCL_NAME) == 0) || (disabled && strtol(disabled, NULL, 0)))
        return false;
    return any_path("/sys/class/infiniband_verbs/uverbs*", adapter_is_usable);
}

/* ---- Choosing interfaces ---- */

static bool has_name(const struct ifaddrs *entry, const void *pattern)
{
    return nf_interface_matches(entry->ifa_name, pattern);
}

static bool shares_subnet(const struct ifaddrs *entry, const void *address)
{
    const struct nf_address *remote = address;
    struct nf_address local = nf_address_from_sockaddr(entry->ifa_addr);

    if (!entry->ifa_netmask || nf_address_is_v4(&local) != nf_address_is_v4(remote))
        return false;
    struct nf_address mask = nf_address_from_sockaddr(entry->ifa_netmask);
    for (size_t i = 0; i < sizeof mask.ip; i++)
        if ((local.ip[i] ^ remote->ip[i]) & mask.ip[i])
            return false;
    return true;
}

static bool is_eligible(const struct ifaddrs *entry)
{
    const char *only = nf_variable("NCCL_SOCKET_FAMILY");
    const union nf_sockaddr *address = (const union nf_sockaddr *)entry->ifa_addr;

    if (!address || !(entry->ifa_flags & IFF_RUNNING))
        return false;
    if (entry->ifa_addr->sa_family == AF_INET)
        return !only || strcmp(only, "AF_INET6") != 0;
    return entry->ifa_addr->sa_family == AF_INET6 && (!only || strcmp(only, "AF_INET") != 0) &&
           !IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

/* An interface keeps its first address. A link-local one means nothing to another host. */
static void add(const struct ifaddrs *entry)
{
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)entry->ifa_addr;
    bool is_v6 = entry->ifa_addr->sa_family == AF_INET6;

    if (device_count == DEVICES_MAX || (is_v6 && IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)))
        return;
    for (int i = 0; i < device_count; i++)
        if (strcmp(devices[i].name, entry->ifa_name) == 0)
            return;
    struct nf_device *device = &devices[device_count++];
    snprintf(device->name, sizeof device->name, "%s", entry->ifa_name);
    memcpy(&device->address, entry->ifa_addr, is_v6 ? sizeof *v6 : sizeof(struct sockaddr_in));
    describe(device);
}

/* Returns whether any matched, which ends NCCL's search even if none of them can be added. */
static bool add_matching(const struct ifaddrs *all,
                         bool (*matches)(const struct ifaddrs *, const void *), const void *key)
{
    bool any = false;

    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (is_eligible(entry) && matches(entry, key)) {
            add(entry);
            any = true;
        }
    }
    return any;
}

static bool add_towards_root(const struct ifaddrs *all)
{
    const char *text = nf_variable("NCCL_COMM_ID");
    struct nf_endpoint root;
    struct nf_error ignored; /* NCCL reports a bad value itself. */

    return text && nf_endpoint_parse("NCCL_COMM_ID", text, NF_DEFAULT_PORT, &root, &ignored) &&
           add_matching(all, shares_subnet, &root.addresses[0]);
}

static void add_defaults(const struct ifaddrs *all)
{
    static const char *const patterns[] = {"^docker,lo,virbr", "docker", "lo", "virbr"};
    bool found = add_matching(all, has_name, "ib") || add_towards_root(all);

    for (size_t i = 0; i < NF_LENGTH(patterns) && !found; i++)
        found = add_matching(all, has_name, patterns[i]);
}

static nccl_result find_devices(void)
{
    const char *pattern = nf_variable("NCCL_SOCKET_IFNAME");
    struct ifaddrs *all = NULL;

    if (nccl_would_use_rdma())
        return nf_nccl_warn(NCCL_INVALID_USAGE,
                            "not used, because this host has InfiniBand or RoCE, which is faster "
                            "than TCP; NCCL_NET=netfold uses it anyway");
    if (getifaddrs(&all) != 0)
        return nf_nccl_warn(NCCL_SYSTEM_ERROR, "cannot list the interfaces: %s", strerror(errno));
    if (pattern && pattern[1]) /* NCCL ignores a single letter. */
        add_matching(all, has_name, pattern);
    else
        add_defaults(all);
    freeifaddrs(all);

    if (device_count == 0)
        return nf_nccl_warn(NCCL_INVALID_USAGE,
                            "not used, because no interface%s%s is up with a routable address",
                            pattern ? " of NCCL_SOCKET_IFNAME=" : "", pattern ? pattern : "");
    for (int i = 0; i < device_count; i++) {
        struct nf_address address = nf_address_from_sockaddr((void *)&devices[i].address);

        nf_nccl_inform("device %d is %s, at %s", i, devices[i].name,
                       nf_address_format(&address).text);
    }
    return NCCL_SUCCESS;
}

static void initialize(void)
{
    outcome = find_devices();
}

nccl_result nf_devices_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, initialize);
    return outcome;
}

nccl_result nf_devices_count(int *count)
{
    *count = device_count;
    return NCCL_SUCCESS;
}

const struct nf_device *nf_device(int index)
{
    if (index >= 0 && index < device_count)
        return &devices[index];
    nf_nccl_warn(NCCL_INVALID_ARGUMENT, "there is no device %d, among %d", index, device_count);
    return NULL;
}
