#include "lab/network.h"

#include "base/log.h"
#include "lab/children.h"
#include "lab/sandbox.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#define BURST_MIN (128 * NF_KIB) /* holds a whole GSO batch */
#define FLOW_CLASSES 256 /* new flows take them in turn, so two share a cap only this far apart */
#define LOSS_STEPS 1000000
#define SWITCH_NUMBER 0xfffe /* the last two bytes of its addresses */
#define HOSTS_FILE "/run/hosts"

struct name {
    char text[24];
};

/* Writes a tool's input for one host, or for the switch. */
typedef void writer(FILE *script, const struct nf_star *star, uint32_t host);

static struct name name_of(uint32_t host)
{
    struct name name = {"switch"};

    if (host != NF_LAB_SWITCH)
        snprintf(name.text, sizeof name.text, "h%u", host);
    return name;
}

/* In 198.18.0.0/16, which is set aside for benchmarks, or in the private fd6e:66::/64. */
struct nf_address nf_lab_address(const struct nf_star *star, uint32_t host)
{
    struct nf_address address = {.ip = {0xfd, 0x6e, 0x00, 0x66}};
    uint32_t number = host == NF_LAB_SWITCH ? SWITCH_NUMBER : host;

    if (!star->ipv6)
        nf_ip_from_v4(address.ip, (struct in_addr){htonl(198U << 24 | 18U << 16)});
    address.ip[14] = (uint8_t)(number >> 8);
    address.ip[15] = (uint8_t)number;
    return address;
}

static struct nf_address_text ip_of(const struct nf_star *star, uint32_t host)
{
    struct nf_address address = nf_lab_address(star, host);

    return nf_address_format(&address);
}

static struct name mac_of(uint32_t host)
{
    struct name mac;

    snprintf(mac.text, sizeof mac.text, "02:6e:66:00:%02x:%02x", host >> 8 & 0xff, host & 0xff);
    return mac;
}

/* ---- ip ---- */

static void raise_link(FILE *script, const struct nf_star *star, const char *device)
{
    fprintf(script, "link set %s mtu %u%s up\n", device, star->mtu,
            star->gso ? "" : " gso_max_segs 1");
}

static void write_switch(FILE *script, const struct nf_star *star)
{
    fprintf(script, "netns attach switch %d\n", getpid());
    fprintf(script, "link add br0 address %s type bridge mcast_snooping 0\n",
            mac_of(NF_LAB_SWITCH).text);
    for (uint32_t host = 1; host <= star->hosts; host++) {
        struct name name = name_of(host);

        fprintf(script, "netns add %s\n", name.text);
        fprintf(script, "link add %s master br0 type veth peer name %s address %s netns %s\n",
                name.text, NF_LAB_INTERFACE, mac_of(host).text, name.text);
        raise_link(script, star, name.text);
    }
}

/* Neighbours are static: all namespaces share one ARP table limit, which 32 hosts would fill. */
static void write_links(FILE *script, const struct nf_star *star, uint32_t host)
{
    const char *device = host == NF_LAB_SWITCH ? "br0" : NF_LAB_INTERFACE;

    if (host == NF_LAB_SWITCH)
        write_switch(script, star);
    fprintf(script, "link set lo up\n");
    raise_link(script, star, device);
    fprintf(script, "address add %s/%s dev %s%s\n", ip_of(star, host).text,
            star->ipv6 ? "64" : "16", device, star->ipv6 ? " nodad" : "");
    for (uint32_t other = 0; other <= star->hosts; other++) {
        if (other != host)
            fprintf(script, "neighbour add %s lladdr %s dev %s nud permanent\n",
                    ip_of(star, other).text, mac_of(other).text, device);
    }
}

/* ---- tc ---- */

static void shape(FILE *script, const struct nf_star *star, const char *device)
{
    fprintf(script,
            "qdisc add dev %s root handle 1: tbf rate %" PRIu64 "bit burst %" PRIu64
            " limit %" PRIu64 "\n",
            device, star->rate, nf_max(BURST_MIN, star->rate / 8 / 1000), star->queue);
    if (star->flow_rate == 0)
        return;
    fprintf(script, "qdisc add dev %s parent 1:1 handle 2: htb\n", device);
    for (unsigned class = 1; class <= FLOW_CLASSES; class ++)
        fprintf(script,
                "class add dev %s parent 2: classid 2:%x htb rate %" PRIu64
                "bit burst 64k cburst 64k quantum 65536\n",
                device, class, star->flow_rate);
}

static void write_shaping(FILE *script, const struct nf_star *star, uint32_t host)
{
    if (host != NF_LAB_SWITCH)
        shape(script, star, NF_LAB_INTERFACE);
    for (uint32_t port = 1; host == NF_LAB_SWITCH && port <= star->hosts; port++)
        shape(script, star, name_of(port).text);
}

/* ---- nft ---- */

static void write_rules(FILE *script, const struct nf_star *star, uint32_t host)
{
    if (star->loss > 0)
        fprintf(script,
                "table %s loss {\n chain in {\n  type filter hook prerouting priority 0\n"
                "  iif != lo numgen random mod %d <= %.0f drop\n }\n}\n",
                host == NF_LAB_SWITCH ? "bridge" : "inet", LOSS_STEPS,
                (double)nf_max((uint64_t)(star->loss * LOSS_STEPS), 1) - 1);
    if (star->flow_rate == 0)
        return;
    /* A packet's priority names its htb class. */
    const char *flow =
        star->ipv6 ? "ip6 daddr . udp sport . udp dport" : "ip daddr . udp sport . udp dport";
    fprintf(script,
            "table inet flows {\n map classes { typeof %s : meta priority; flags dynamic; }\n"
            " chain out {\n  type filter hook postrouting priority 0\n"
            "  meta priority set %s map @classes accept\n"
            "  meta l4proto udp meta priority set numgen inc mod %d offset 0x20001"
            " add @classes { %s : meta priority }\n }\n}\n",
            flow, flow, FLOW_CLASSES, flow);
}

/* ---- Running the tools ---- */

_Noreturn static void be_tool(char *const *command, uint32_t host, int script)
{
    struct nf_error error;
    char path[4096];
    const char *given = getenv("PATH");

    if (host != NF_LAB_SWITCH && !nf_sandbox_visit(name_of(host).text, &error)) {
        nf_log("%s", error.message);
        _exit(1);
    }
    /* An ordinary user's PATH lacks these. */
    snprintf(path, sizeof path, "/usr/sbin:/sbin:%s", given ? given : "/usr/bin:/bin");
    setenv("PATH", path, 1);
    dup2(script, STDIN_FILENO);
    nf_child_exec(command);
}

static bool run_tool(char *const *command, writer *write_script, const struct nf_star *star,
                     uint32_t host, struct nf_error *error)
{
    FILE *script = fdopen(memfd_create("script", MFD_CLOEXEC), "w+");
    int status = -1;

    if (!script)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot hold a script: %s", strerror(errno));
    write_script(script, star, host);
    rewind(script);
    pid_t pid = nf_child_fork(error);
    if (pid == 0)
        be_tool(command, host, fileno(script));
    fclose(script);
    if (pid < 0)
        return false;
    waitpid(pid, &status, 0);
    return status == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "'%s' could not set up %s; the lab needs iproute2, and nftables for loss= or "
                   "flow=",
                   command[0], name_of(host).text);
}

static bool build_host(const struct nf_star *star, uint32_t host, struct nf_error *error)
{
    static char *const ip[] = {"ip", "-batch", "-", NULL};
    static char *const tc[] = {"tc", "-batch", "-", NULL};
    static char *const nft[] = {"nft", "-f", "-", NULL};
    bool has_rules = star->loss > 0 || star->flow_rate > 0;

    return run_tool(ip, write_links, star, host, error) &&
           (star->rate == 0 || run_tool(tc, write_shaping, star, host, error)) &&
           (!has_rules || run_tool(nft, write_rules, star, host, error));
}

static bool name_hosts(const struct nf_star *star, struct nf_error *error)
{
    FILE *file = fopen(HOSTS_FILE, "we");

    if (file) {
        fprintf(file, "127.0.0.1 localhost\n");
        for (uint32_t host = 0; host <= star->hosts; host++)
            fprintf(file, "%s %s\n", ip_of(star, host).text, name_of(host).text);
    }
    return (file && fclose(file) == 0 &&
            mount(HOSTS_FILE, "/etc/hosts", NULL, MS_BIND, NULL) == 0) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot name the lab's hosts: %s", strerror(errno));
}

bool nf_lab_build(const struct nf_star *star, struct nf_error *error)
{
    /* A switch does not run an IP firewall on what it forwards. Only some kernels
     * have the knobs. */
    nf_write_file("/proc/sys/net/bridge/bridge-nf-call-iptables", "0", error);
    nf_write_file("/proc/sys/net/bridge/bridge-nf-call-ip6tables", "0", error);
    for (uint32_t host = NF_LAB_SWITCH; host <= star->hosts; host++) {
        if (!build_host(star, host, error))
            return false;
    }
    return name_hosts(star, error);
}

bool nf_lab_enter(uint32_t host, struct nf_error *error)
{
    return nf_sandbox_visit(name_of(host + 1).text, error);
}
