#include "agg/xdp/xdp.h"
#include "base/numbers.h"
#include "base/text.h"
#include "crypto/crc32c.h"
#include "net/socket.h"
#include "util/library.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <linux/if_link.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* These are from Linux 6.6, whose headers the build may lack. Unlike an older tc filter, a tcx link
 * is removed when its process ends. */
#define TCX_INGRESS 46
#define TCX_FIRST (1U << 3)
#define JOBS_MAX (1 << 20)

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(libbpf_set_print) X(libbpf_num_possible_cpus) X(bpf_object__open_mem) X(bpf_object__load)    \
    X(bpf_object__close) X(bpf_object__find_map_by_name) X(bpf_object__find_program_by_name)       \
    X(bpf_program__fd) X(bpf_map__fd) X(bpf_map__set_initial_value) X(bpf_map__set_max_entries)    \
    X(bpf_map__set_inner_map_fd) X(bpf_map_create) X(bpf_map_update_elem) X(bpf_map_delete_elem)   \
    X(bpf_map_lookup_elem) X(bpf_link_create)
/* clang-format on */

static struct {
    FUNCTIONS(NF_LIBRARY_FIELD)
} libbpf;

static const struct nf_packages packages = {.debian = "libbpf1", .rhel = "libbpf"};

__asm__(".pushsection .rodata\n.balign 8\nprogram_start:\n.incbin \"" NF_XDP_PROGRAM
        "\"\nprogram_end:\n.popsection");
extern const char program_start[] __attribute__((visibility("hidden")));
extern const char program_end[] __attribute__((visibility("hidden")));

struct nf_xdp {
    struct bpf_object *object;
    uint32_t region_size;
    int jobs;
    int counts;
    uint32_t interface_count;
    struct nf_xdp_interface interfaces[NF_XDP_INTERFACES_MAX];
};

/* ---- Refusals ---- */

/* Without CAP_PERFMON, the verifier would refuse the program's arithmetic, and not say why. */
static bool check_privileges(struct nf_error *error)
{
    static const struct {
        unsigned bit;
        const char *name;
    } needed[] = {
        {CAP_NET_ADMIN, "CAP_NET_ADMIN"}, {CAP_BPF, "CAP_BPF"}, {CAP_PERFMON, "CAP_PERFMON"}};
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};

    syscall(SYS_capget, &header, sets);
    uint64_t held = (uint64_t)sets[1].effective << 32 | sets[0].effective;
    if (held >> CAP_SYS_ADMIN & 1)
        held |= UINT64_C(1) << CAP_BPF | UINT64_C(1) << CAP_PERFMON;
    for (size_t i = 0; i < NF_LENGTH(needed); i++) {
        if (!(held >> needed[i].bit & 1))
            return nf_fail(
                error, NETFOLD_ERR_SYSTEM,
                "BPF is not allowed without %s; it needs root, or CAP_NET_ADMIN, CAP_BPF "
                "and CAP_PERFMON",
                needed[i].name);
    }
    return true;
}

static bool refused(const char *what, int code, struct nf_error *error)
{
    struct utsname system = {0};

    uname(&system);
    if (code == EPERM)
        return nf_fail(
            error, NETFOLD_ERR_SYSTEM,
            "BPF is not allowed here, as in a user namespace or under a filter on system calls");
    if (code == ENOMEM)
        return nf_fail_memory(error);
    return nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "Linux %s refuses %s (%s); it takes 6.6 or later, with BPF", system.release,
                   what, strerror(code));
}

/* ---- The program ---- */

static int make_map(const struct nf_xdp *xdp)
{
    struct bpf_map_create_opts options = {sizeof options, .map_flags = BPF_F_MMAPABLE};

    return libbpf.bpf_map_create(BPF_MAP_TYPE_ARRAY, "netfold_region", sizeof(uint32_t),
                                 xdp->region_size, 1, &options);
}

static struct bpf_map *map_named(const struct nf_xdp *xdp, const char *name)
{
    return libbpf.bpf_object__find_map_by_name(xdp->object, name);
}

static void fill_crc_tables(uint32_t tables[NF_XDP_CRC_SLICE][256])
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;

        for (unsigned zeros = 0; zeros < NF_XDP_CRC_SLICE; zeros++) {
            for (unsigned bit = 0; bit < 8; bit++)
                state = state >> 1 ^ (state & 1 ? NF_CRC32C_POLYNOMIAL : 0);
            tables[zeros][byte] = state;
        }
    }
}

static bool load_program(struct nf_xdp *xdp, uint64_t jobs, struct nf_error *error)
{
    static const char *const names[] = {FUNCTIONS(NF_LIBRARY_NAME) NULL};
    struct nf_xdp_constants constants = {xdp->region_size - NF_XDP_SLACK};

    fill_crc_tables(constants.crc_tables);
    if (!nf_library_load(NF_BPF_LIBRARY, packages, names, &libbpf, error))
        return false;
    libbpf.libbpf_set_print(NULL);
    xdp->object = libbpf.bpf_object__open_mem(
        program_start, (uintptr_t)program_end - (uintptr_t)program_start, NULL);
    int pattern = xdp->object ? make_map(xdp) : -1;
    bool ok =
        pattern >= 0 && libbpf.bpf_map__set_inner_map_fd(map_named(xdp, "jobs"), pattern) == 0 &&
        libbpf.bpf_map__set_max_entries(map_named(xdp, "jobs"), (uint32_t)nf_min(jobs, JOBS_MAX)) ==
            0 &&
        libbpf.bpf_map__set_initial_value(map_named(xdp, ".rodata"), &constants,
                                          sizeof constants) == 0 &&
        libbpf.bpf_object__load(xdp->object) == 0;
    int code = errno;

    nf_close(&pattern);
    if (!ok)
        return refused("the program", code, error);
    xdp->jobs = libbpf.bpf_map__fd(map_named(xdp, "jobs"));
    xdp->counts = libbpf.bpf_map__fd(map_named(xdp, "counts"));
    return true;
}

/* ---- Interfaces ---- */

static bool is_ethernet(const char *name)
{
    struct ifreq request = {0};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    bool answered = ioctl(fd, SIOCGIFHWADDR, &request) == 0;
    nf_close(&fd);
    return answered && request.ifr_hwaddr.sa_family == ARPHRD_ETHER;
}

static bool add_interface(struct nf_xdp *xdp, const char *name, struct nf_error *error)
{
    unsigned index = strlen(name) < IF_NAMESIZE ? if_nametoindex(name) : 0;

    if (index == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no interface '%.64s'", name);
    if (!is_ethernet(name))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is no Ethernet interface", name);
    for (uint32_t i = 0; i < xdp->interface_count; i++) {
        if (if_nametoindex(xdp->interfaces[i].name) == index)
            return true;
    }
    if (xdp->interface_count == NF_XDP_INTERFACES_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it takes up to %d interfaces",
                       NF_XDP_INTERFACES_MAX);
    struct nf_xdp_interface *interface = &xdp->interfaces[xdp->interface_count++];
    *interface = (struct nf_xdp_interface){.links = {-1, -1}};
    snprintf(interface->name, sizeof interface->name, "%s", name);
    return true;
}

static bool read_interfaces(struct nf_xdp *xdp, const char *interfaces, struct nf_error *error)
{
    char *copy = strdup(interfaces);
    bool ok = copy || nf_fail_memory(error);

    for (char *rest = copy; ok && rest;)
        ok = add_interface(xdp, nf_trim(strsep(&rest, ",")), error);
    free(copy);
    return ok;
}

/* Returns the link, or -errno. A link never replaces a program that is attached already. */
static int make_link(const struct nf_xdp *xdp, const char *program, const char *interface,
                     unsigned hook, uint32_t flags)
{
    struct bpf_link_create_opts options = {sizeof options, flags};

    return libbpf.bpf_link_create(
        libbpf.bpf_program__fd(libbpf.bpf_object__find_program_by_name(xdp->object, program)),
        (int)if_nametoindex(interface), (enum bpf_attach_type)hook, &options);
}

/* The tc program is attached first, because the XDP program passes packets on to it. */
static bool attach(const struct nf_xdp *xdp, struct nf_xdp_interface *interface,
                   struct nf_error *error)
{
    const char *name = interface->name;
    int *links = interface->links;

    links[0] = make_link(xdp, "netfold_send", name, TCX_INGRESS, TCX_FIRST);
    if (links[0] < 0)
        return refused("a tcx link", -links[0], error);
    links[1] = make_link(xdp, "netfold_receive", name, BPF_XDP, XDP_FLAGS_DRV_MODE);
    interface->native = links[1] >= 0;
    if (!interface->native)
        links[1] = make_link(xdp, "netfold_receive", name, BPF_XDP, XDP_FLAGS_SKB_MODE);
    if (links[1] == -EBUSY || links[1] == -EEXIST)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "%s has another XDP program, which stays", name);
    return links[1] >= 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot attach to %s: %s", name, strerror(-links[1]));
}

struct nf_xdp *nf_xdp_open(const char *interfaces, uint64_t job_memory, uint64_t jobs,
                           struct nf_error *error)
{
    struct nf_xdp *xdp = calloc(1, sizeof *xdp);
    bool ok = (xdp || nf_fail_memory(error)) &&
              (job_memory <= NF_XDP_JOB_MEMORY_MAX ||
               nf_fail(error, NETFOLD_ERR_INVALID, "it takes a --job-memory of up to 256MiB"));

    if (ok)
        xdp->region_size = (uint32_t)(sizeof(struct nf_xdp_directory) + job_memory + NF_XDP_SLACK +
                                      NF_LANES_MAX * offsetof(struct nf_xdp_lane, node));
    ok = ok && read_interfaces(xdp, interfaces, error) && check_privileges(error) &&
         load_program(xdp, jobs, error);
    for (uint32_t i = 0; ok && i < xdp->interface_count; i++)
        ok = attach(xdp, &xdp->interfaces[i], error);
    if (ok)
        return xdp;
    nf_xdp_close(xdp);
    nf_error_set(error, error->status, "--xdp: %s", error->message);
    return NULL;
}

void nf_xdp_close(struct nf_xdp *xdp)
{
    for (uint32_t i = 0; xdp && i < xdp->interface_count; i++) {
        nf_close(&xdp->interfaces[i].links[1]);
        nf_close(&xdp->interfaces[i].links[0]);
    }
    if (xdp && xdp->object)
        libbpf.bpf_object__close(xdp->object);
    free(xdp);
}

const struct nf_xdp_interface *nf_xdp_interface(const struct nf_xdp *xdp, uint32_t index)
{
    return xdp && index < xdp->interface_count ? &xdp->interfaces[index] : NULL;
}

struct nf_xdp_counts nf_xdp_count(const struct nf_xdp *xdp)
{
    struct nf_xdp_counts total = {0};
    int processors = xdp ? libbpf.libbpf_num_possible_cpus() : 0;
    struct nf_xdp_counts *each = processors > 0 ? calloc((size_t)processors, sizeof *each) : NULL;

    if (each)
        libbpf.bpf_map_lookup_elem(xdp->counts, &(uint32_t){0}, each);
    for (int i = 0; each && i < processors; i++) {
        for (size_t verdict = 0; verdict < NF_LENGTH(total.verdicts); verdict++)
            total.verdicts[verdict] += each[i].verdicts[verdict];
        total.folded_bytes += each[i].folded_bytes;
        total.result_bytes += each[i].result_bytes;
        total.resent_bytes += each[i].resent_bytes;
        total.unsent += each[i].unsent;
    }
    free(each);
    return total;
}

/* ---- Regions ---- */

bool nf_xdp_region_open(const struct nf_xdp *xdp, struct nf_xdp_region *region,
                        struct nf_error *error)
{
    int map = make_map(xdp);
    void *memory = map < 0
                       ? MAP_FAILED
                       : mmap(NULL, xdp->region_size, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);

    if (memory == MAP_FAILED) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "the kernel has no memory for the job: %s",
                     strerror(errno));
        nf_close(&map);
        return false;
    }
    *region =
        (struct nf_xdp_region){memory, xdp->region_size, sizeof(struct nf_xdp_directory), map};
    return true;
}

void nf_xdp_region_close(struct nf_xdp_region *region)
{
    if (region->memory) {
        munmap(region->memory, region->size);
        close(region->map);
    }
    *region = (struct nf_xdp_region){0};
}

bool nf_xdp_publish(const struct nf_xdp *xdp, uint64_t token, const struct nf_xdp_region *region,
                    struct nf_error *error)
{
    return libbpf.bpf_map_update_elem(xdp->jobs, &token, &region->map, BPF_ANY) == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "the kernel does not take the job: %s",
                   strerror(errno));
}

void nf_xdp_withdraw(const struct nf_xdp *xdp, uint64_t token)
{
    libbpf.bpf_map_delete_elem(xdp->jobs, &token);
}
