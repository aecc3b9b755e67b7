#include "tools/lab/network.h"

#include "base/log.h"
#include "tools/lab/children.h"
#include "tools/lab/delay.h"
#include "tools/lab/sandbox.h"
#include "tools/lab/scripts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOSTS_FILE "/run/hosts"

static char *const ip[] = {"ip", "-batch", "-", NULL};
static char *const tc[] = {"tc", "-batch", "-", NULL};
static char *const nft[] = {"nft", "-f", "-", NULL};

/* These sysctls all belong to the namespace. It inherits the machine's values, which may enable
 * reverse-path filtering. */
static bool set_sysctls(const struct nf_lab *lab, const struct nf_lab_namespace *netns,
                        struct nf_error *error)
{
    bool ipv6 = lab->topology->conditions.ipv6;
    char path[128];

    nf_write_file("/proc/sys/net/ipv4/conf/all/rp_filter", "0", error);
    for (uint32_t i = 0; i < netns->ports.count; i++) {
        snprintf(path, sizeof path, "/proc/sys/net/ipv4/conf/%s/rp_filter",
                 netns->ports.at[i].device);
        nf_write_file(path, "0", error);
    }
    snprintf(path, sizeof path, "/proc/sys/net/ipv%d/fib_multipath_hash_policy", ipv6 ? 6 : 4);
    nf_write_file(path, "1", error);
    return netns->ports.count == 1 || nf_write_file(ipv6 ? "/proc/sys/net/ipv6/conf/all/forwarding"
                                                         : "/proc/sys/net/ipv4/ip_forward",
                                                    "1", error);
}

_Noreturn static void exec_tool(char *const *command, const struct nf_lab *lab,
                                const struct nf_lab_namespace *netns, int script)
{
    struct nf_error error;
    char path[4096];
    const char *given = getenv("PATH");

    if (netns && !(nf_sandbox_visit(netns->name, &error) &&
                   (command != ip || set_sysctls(lab, netns, &error)))) {
        nf_log("%s", error.message);
        _exit(1);
    }
    /* An ordinary user's PATH lacks these. */
    snprintf(path, sizeof path, "/usr/sbin:/sbin:%s", given ? given : "/usr/bin:/bin");
    setenv("PATH", path, 1);
    dup2(script, STDIN_FILENO);
    nf_child_exec(command);
}

/* The tool is not run if its script is empty. */
static bool run_tool(char *const *command, nf_script *write_script, const struct nf_lab *lab,
                     const struct nf_lab_namespace *netns, struct nf_error *error)
{
    FILE *script = fdopen(memfd_create("script", MFD_CLOEXEC), "w+");
    int status = -1;

    if (!script)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot hold a script: %s", strerror(errno));
    write_script(script, lab, netns);
    bool needed = ftell(script) > 0;
    rewind(script);
    pid_t pid = needed ? nf_child_fork(error) : -1;
    if (pid == 0)
        exec_tool(command, lab, netns, fileno(script));
    fclose(script);
    if (pid < 0)
        return !needed;
    waitpid(pid, &status, 0);
    return status == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "'%s' could not set up %s; the lab needs iproute2, and nftables for loss= or "
                   "flow=",
                   command[0], netns ? netns->name : "the links");
}

static bool name_hosts(const struct nf_lab *lab, struct nf_error *error)
{
    FILE *file = fopen(HOSTS_FILE, "we");

    if (file)
        fprintf(file, "127.0.0.1 localhost\n");
    for (uint32_t node = 0; file && node < lab->topology->nodes.count; node++) {
        struct nf_address address = nf_lab_address(lab, node);

        fprintf(file, "%s %s\n", nf_address_format(&address).text,
                lab->namespaces.at[lab->homes[node]].name);
    }
    return (file && fclose(file) == 0 &&
            mount(HOSTS_FILE, "/etc/hosts", NULL, MS_BIND, NULL) == 0) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot name the lab's hosts: %s", strerror(errno));
}

bool nf_lab_build(const struct nf_lab *lab, struct nf_error *error)
{
    bool ok = run_tool(ip, nf_script_wiring, lab, NULL, error);

    for (uint32_t i = 0; ok && i < lab->namespaces.count; i++)
        ok = run_tool(ip, nf_script_routes, lab, &lab->namespaces.at[i], error) &&
             run_tool(tc, nf_script_shaping, lab, &lab->namespaces.at[i], error) &&
             run_tool(nft, nf_script_rules, lab, &lab->namespaces.at[i], error);
    return ok && name_hosts(lab, error) && nf_delay_start(lab, error);
}

/* This updates the routes at once, as a routing protocol eventually would. */
bool nf_lab_rewire(struct nf_lab *lab, struct nf_error *error)
{
    const struct nf_topology *topology = lab->topology;
    struct nf_arena arena = {0};
    bool ok = true;

    lab->routes = nf_routes_create(topology, &arena);
    for (uint32_t node = 0; ok && node < topology->nodes.count; node++) {
        const struct nf_lab_namespace *netns = &lab->namespaces.at[node];
        bool changed = false;

        for (struct nf_lab_port *port = netns->ports.at;
             port < netns->ports.at + netns->ports.count; port++) {
            uint32_t arc = port->peer < topology->nodes.count
                               ? nf_topo_find_arc(topology, node, port->peer)
                               : NF_NONE;
            uint64_t rate = arc != NF_NONE  ? nf_arc_rate(topology, arc)
                            : port->optical ? 0
                                            : port->rate;

            changed |= rate != port->rate && rate > 0;
            port->rate = rate;
        }
        ok = (!changed || run_tool(tc, nf_script_shaping, lab, netns, error)) &&
             (netns->ports.count == 1 || run_tool(ip, nf_script_circuits, lab, netns, error));
    }
    lab->routes = NULL;
    nf_arena_free(&arena);
    return ok;
}

bool nf_lab_enter(const struct nf_lab *lab, uint32_t node, struct nf_error *error)
{
    return nf_sandbox_visit(lab->namespaces.at[lab->homes[node]].name, error);
}
