#include "tools/lab/launch.h"

#include "agg/xdp/xdp.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/variables.h"
#include "net/thread_count.h"
#include "session/attempt.h"
#include "tools/lab/children.h"
#include "tools/lab/emulator.h"
#include "tools/lab/network.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* After a rank fails, the others get this long to report why, and as long again after SIGTERM. */
#define GRACE_PERIOD (4 * NF_SECOND)
/* Below the ephemeral ports, so that nothing takes the pair between the test and its use. */
#define MASTER_PORT_FIRST 20000
#define MASTER_PORTS 10000
#define MASTER_PORT_TRIES 100

struct processes {
    pid_t *pids; /* An entry is 0 once that process has ended. */
    uint32_t count;
    uint32_t alive;
};

static void NF_PRINTF(2, 3) export(const char *name, const char *format, ...)
{
    char value[NF_LANES_MAX * sizeof(struct nf_address_text)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    setenv(name, value, 1);
}

/* Without the user's cluster key, the job gets one that lives only in this process's memory. A
 * tenant's key cannot run daemons. */
static bool provide_key(struct nf_launch *launch, struct nf_error *error)
{
    struct nf_key *key = launch->agg.daemon.ring.keys;

    if (!nf_key_load(key, nf_variable("NETFOLD_KEY_FILE"), error))
        return false;
    if (key->name[0] && !nf_key_is_tenants(key->name))
        return true;
    int fd = memfd_create("netfold-key", MFD_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0600) != 0)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot hold a key: %s", strerror(errno));
    export("NETFOLD_KEY_FILE", "/proc/%d/fd/%d", getpid(), fd);
    launch->made_key = true;
    return nf_key_generate(key, error) && nf_key_write(key, fd, error);
}

static bool is_free(struct nf_address address, unsigned port, struct nf_error *error)
{
    address.port = (uint16_t)port;
    int fd = nf_socket_open(NF_TCP_LISTEN, &address, (struct nf_ports){0}, error);
    bool opened = fd >= 0;

    nf_close(&fd);
    return opened;
}

/* PyTorch takes MASTER_PORT, and ranks without an aggregator meet at the next one. */
static bool pick_master_port(struct nf_address *master, uint64_t random, struct nf_error *error)
{
    for (int tries = 0; master->port == 0; tries++) {
        unsigned port = MASTER_PORT_FIRST + (unsigned)(nf_random(&random) % MASTER_PORTS);

        if (is_free(*master, port, error) && is_free(*master, port + 1, error))
            master->port = (uint16_t)port;
        else if (tries == MASTER_PORT_TRIES)
            return false;
    }
    return true;
}

static bool describe_job(struct nf_launch *launch, struct nf_error *error)
{
    uint64_t id = 0;

    if (!nf_random_bytes(&id, sizeof id, error) || !pick_master_port(&launch->master, id, error))
        return false;
    struct nf_address host = launch->master;
    host.port = 0;
    export("MASTER_ADDR", "%s", nf_address_format(&host).text);
    export("MASTER_PORT", "%u", launch->master.port);
    export("NETFOLD_JOB", "local-%016" PRIx64, id);
    if (launch->job)
        export("NETFOLD_JOB", "%s", launch->job);
    export("NETFOLD_IFACE", "%s", launch->interface);
    unsetenv("NETFOLD_AGG");
    unsetenv("NETFOLD_CONTROLLER");
    return provide_key(launch, error);
}

/* ---- Starting ---- */

struct readiness {
    struct nf_address address;
    struct nf_error error;
};

/* Returns the devices of the node's home namespace, separated by commas, or NULL if it has none. */
static const char *list_interfaces(struct nf_lab *lab, uint32_t node)
{
    const struct nf_lab_namespace *home = &lab->namespaces.at[lab->homes[node]];
    const char *list = NULL;

    for (uint32_t i = 0; i < home->ports.count; i++) {
        const char *device = home->ports.at[i].device;

        list = list ? nf_arena_print(&lab->arena, "%s,%s", list, device) : device;
    }
    return list;
}

static bool enter_node(const struct nf_launch *launch, uint32_t index, struct nf_agg_config *config,
                       struct nf_error *error)
{
    uint32_t node = launch->aggregator_nodes[index];
    uint64_t memory = launch->lab->topology->nodes.at[node].agg_memory;
    uint32_t earlier = 0;

    for (uint32_t i = 0; i < index; i++)
        earlier += launch->aggregator_nodes[i] == node;
    config->daemon.listen = config->daemon.http = nf_lab_address(launch->lab, node);
    config->daemon.listen.port = (uint16_t)(NF_DEFAULT_PORT + earlier);
    config->daemon.http.port = (uint16_t)(NF_HTTP_PORT + earlier);
    if (launch->lab->xdp)
        config->xdp = list_interfaces(launch->lab, node);
    if (memory > 0) {
        config->memory = memory;
        config->lends = false;
        config->job_memory = launch->controlled ? nf_min(config->job_memory, memory) : memory;
    }
    if (config->xdp)
        config->job_memory = nf_min(config->job_memory, NF_XDP_JOB_MEMORY_MAX);
    return nf_lab_enter(launch->lab, node, error);
}

static bool tell_parent(int report, struct readiness *readiness, bool started)
{
    if (started)
        readiness->error.status = NETFOLD_OK;
    return write(report, readiness, sizeof *readiness) == sizeof *readiness && started;
}

static void run_aggregator(const struct nf_launch *launch, uint32_t index, int report)
{
    struct nf_agg_config config = launch->agg;
    struct readiness readiness = {0};

    /* As on a link that needs so many threads. */
    config.job_memory *= nf_min(config.threads, NF_DEFAULT_THREADS_MAX);
    prctl(PR_SET_NAME, "netfold-agg");
    struct nf_agg *agg = !launch->lab || enter_node(launch, index, &config, &readiness.error)
                             ? nf_agg_create(&config, &readiness.error)
                             : NULL;
    readiness.address = config.daemon.listen;
    if (agg)
        nf_agg_register(agg);
    if (tell_parent(report, &readiness, agg != NULL))
        nf_agg_run(agg);
    nf_agg_destroy(agg);
}

static void run_circuit_switch(const struct nf_launch *launch, uint32_t index, int report)
{
    struct readiness readiness = {{.port = NF_SCPI_PORT}};

    (void)index;
    prctl(PR_SET_NAME, "netfold-switch");
    signal(SIGPIPE, SIG_IGN);
    nf_ip_from_v4(readiness.address.ip, (struct in_addr){htonl(INADDR_LOOPBACK)});
    int listener = nf_lab_enter(launch->lab, launch->workers[0], &readiness.error)
                       ? nf_socket_open(NF_TCP_LISTEN, &readiness.address, (struct nf_ports){0},
                                        &readiness.error)
                       : -1;
    if (tell_parent(report, &readiness, listener >= 0) &&
        !nf_emulator_run(listener, launch->lab, launch->switched, &readiness.error))
        nf_log("%s", readiness.error.message);
}

static void run_controller(const struct nf_launch *launch, uint32_t index, int report)
{
    struct nf_controller_config config = {launch->agg.daemon, .loaded = launch->topology,
                                          .ocs = launch->ocs};
    struct readiness readiness = {0};

    (void)index;
    prctl(PR_SET_NAME, "netfold-control");
    config.daemon.listen = config.daemon.http = launch->master;
    config.daemon.listen.port = launch->lab ? NF_CONTROLLER_PORT : 0;
    config.daemon.http.port = NF_CONTROLLER_HTTP_PORT;
    struct nf_controller *controller =
        !launch->lab || nf_lab_enter(launch->lab, launch->workers[0], &readiness.error)
            ? nf_controller_create(&config, &readiness.error)
            : NULL;
    bool started =
        controller && (!launch->page.is_open ||
                       nf_controller_serve_http(controller, launch->page.socket, &readiness.error));
    readiness.address = config.daemon.listen;
    if (tell_parent(report, &readiness, started))
        nf_controller_run(controller);
    nf_controller_destroy(controller);
}

static bool start_daemon(const struct nf_launch *launch, struct processes *processes,
                         void (*run)(const struct nf_launch *, uint32_t, int),
                         struct nf_address *address, struct nf_error *error)
{
    struct readiness readiness;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    pid_t pid = nf_child_fork(error);
    if (pid == 0) {
        run(launch, processes->count - launch->controlled - (launch->switched != NULL), ends[1]);
        exit(0);
    }
    close(ends[1]);
    bool reported = read(ends[0], &readiness, sizeof readiness) == sizeof readiness;
    close(ends[0]);
    if (pid < 0)
        return false;
    processes->pids[processes->count++] = pid;
    processes->alive++;
    if (!reported || readiness.error.status != NETFOLD_OK)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "the %s did not start: %s",
                       run == run_aggregator   ? "aggregator"
                       : run == run_controller ? "controller"
                                               : "circuit switch",
                       reported ? readiness.error.message : "it died");
    *address = readiness.address;
    return true;
}

static bool start_daemons(struct nf_launch *launch, struct processes *processes,
                          struct nf_error *error)
{
    struct nf_address address;

    launch->ocs.timeout = NF_OCS_TIMEOUT;
    if (launch->switched &&
        !(start_daemon(launch, processes, run_circuit_switch, &address, error) &&
          nf_endpoint_parse("", nf_address_format(&address).text, 0, &launch->ocs.endpoint, error)))
        return false;
    if (launch->controlled) {
        if (!start_daemon(launch, processes, run_controller, &address, error) ||
            !nf_endpoint_parse("", nf_address_format(&address).text, 0, &launch->agg.controller,
                               error))
            return false;
        export("NETFOLD_CONTROLLER", "%s", launch->agg.controller.name);
        nf_lab_page_announce(&launch->page, launch->agg.daemon.ring.keys, launch->made_key);
        nf_lab_page_close(&launch->page);
    }
    for (uint32_t i = 0; i < launch->aggregators; i++) {
        const char *others = getenv("NETFOLD_AGG");

        if (!start_daemon(launch, processes, run_aggregator, &address, error))
            return false;
        if (i < NF_LANES_MAX && !launch->controlled)
            export("NETFOLD_AGG", "%s%s%s", others ? others : "", others ? "," : "",
                   nf_address_format(&address).text);
    }
    return true;
}

/* Sets the variables that torchrun gives a worker. NODE_RANK is Lightning's name for GROUP_RANK.
 * The count of restarts is left out, because the rendezvous server would take a late rank for a
 * restarted one. */
static void export_as_torchrun(const struct nf_launch *launch, uint32_t rank)
{
    export("RANK", "%u", rank);
    export("WORLD_SIZE", "%u", launch->ranks);
    export("LOCAL_RANK", "%u", rank % launch->per_host);
    export("LOCAL_WORLD_SIZE", "%u", launch->per_host);
    export("GROUP_RANK", "%u", rank / launch->per_host);
    export("NODE_RANK", "%u", rank / launch->per_host);
    export("GROUP_WORLD_SIZE", "%u", launch->ranks / launch->per_host);
    export("ROLE_NAME", "default");
    export("ROLE_RANK", "%u", rank);
    export("ROLE_WORLD_SIZE", "%u", launch->ranks);
    export("TORCHELASTIC_RUN_ID", NF_OWN_RUN_ID);
    /* No agent serves PyTorch's store here, so rank 0 must, also inside a worker of torchrun. */
    export("TORCHELASTIC_USE_AGENT_STORE", "False");
    setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 0);
    if (launch->ranks > 1) /* All ranks share this machine's cores, in the lab too. */
        setenv("OMP_NUM_THREADS", "1", 0);
}

_Noreturn static void run_rank(const struct nf_launch *launch, uint32_t rank)
{
    struct nf_error error;

    if (launch->lab &&
        !nf_lab_enter(launch->lab, launch->workers[rank / launch->per_host], &error)) {
        nf_log("%s", error.message);
        _exit(1);
    }
    if (rank > 0)
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (!launch->once) {
        export("NETFOLD_RANK", "%u", rank);
        export("NETFOLD_SIZE", "%u", launch->ranks);
        export_as_torchrun(launch, rank);
    }
    nf_child_exec(launch->command);
}

static bool start_rank(const struct nf_launch *launch, struct processes *processes,
                       struct nf_error *error)
{
    pid_t pid = nf_child_fork(error);

    if (pid == 0)
        run_rank(launch, processes->count);
    if (pid < 0)
        return false;
    processes->pids[processes->count++] = pid;
    processes->alive++;
    return true;
}

/* ---- Waiting ---- */

static void signal_all(const struct processes *processes, int signal)
{
    for (uint32_t i = 0; i < processes->count; i++) {
        if (processes->pids[i] != 0)
            kill(processes->pids[i], signal);
    }
}

/* Marks a process as ended, and returns its index, or `count` if it is not in the list. */
static uint32_t mark_ended(struct processes *processes, pid_t pid)
{
    uint32_t i = 0;

    while (i < processes->count && processes->pids[i] != pid)
        i++;
    if (i < processes->count) {
        processes->pids[i] = 0;
        processes->alive--;
    }
    return i;
}

static void describe_exit(uint32_t rank, int status, struct nf_error *error)
{
    if (WIFSIGNALED(status))
        nf_error_set(error, NETFOLD_ERR_PEER, "rank %u was ended by signal %d (%s)", rank,
                     WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        nf_error_set(error, NETFOLD_ERR_PEER, "rank %u exited with status %d", rank,
                     WEXITSTATUS(status));
}

/* Waits until all of `processes` have ended, and starts to end them at `deadline`, or after one has
 * failed. Any of `others` that end are only marked as ended. `error` keeps the first failure. */
static void await_all(struct processes *processes, struct processes *others, nf_time deadline,
                      struct nf_error *error)
{
    for (int next_signal = SIGTERM; processes->alive > 0;) {
        struct nf_child_event event = nf_children_wait(deadline);
        bool first = error->status == NETFOLD_OK;

        if (event.pid == 0) {
            if (event.signal && first)
                nf_error_set(error, NETFOLD_ERR_PEER, "stopped by signal %d", event.signal);
            signal_all(processes, next_signal);
            next_signal = SIGKILL;
            deadline = nf_now() + GRACE_PERIOD;
            continue;
        }
        mark_ended(others, event.pid);
        uint32_t member = mark_ended(processes, event.pid);
        if (member < processes->count && event.status != 0 && first) {
            describe_exit(member, event.status, error);
            deadline = nf_min(deadline, nf_now() + GRACE_PERIOD);
        }
    }
}

bool nf_launch(struct nf_launch *launch, struct nf_error *error)
{
    pid_t daemon_pids[NF_AGGREGATORS_MAX + 2];
    struct processes daemons = {.pids = daemon_pids};
    struct processes ranks = {.pids = calloc(launch->ranks, sizeof(pid_t))};
    struct nf_error ignored = {0};
    bool ok = (ranks.pids || nf_fail_memory(error)) && describe_job(launch, error) &&
              start_daemons(launch, &daemons, error);

    while (ok && ranks.count < (launch->once ? 1 : launch->ranks))
        ok = start_rank(launch, &ranks, error);
    if (ok)
        error->status = NETFOLD_OK;
    await_all(&ranks, &daemons, ok ? NF_NEVER : 0, error);
    await_all(&daemons, &ranks, 0, &ignored);
    free(ranks.pids);
    return error->status == NETFOLD_OK;
}
