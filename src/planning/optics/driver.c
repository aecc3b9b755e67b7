#include "planning/optics/driver.h"

#include "base/clock.h"
#include "net/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct driver {
    const struct nf_ocs_config *config;
    const struct nf_topology *topology;
    struct nf_arena *arena;
    struct nf_error *error;
    int fd;
    char *answer;
    struct nf_crossbar crossbar;
    /* For each of the topology's ports, the port outside the topology that it is connected to, or
     * 0. */
    uint32_t *foreign_ports;
};

#define fail(driver, ...) nf_fail((driver)->error, NETFOLD_ERR_NETWORK, __VA_ARGS__)

/* ---- The connection ---- */

static bool await(const struct driver *driver, short events, nf_time deadline)
{
    struct pollfd wanted = {driver->fd, events};

    return poll(&wanted, 1, nf_poll_timeout(deadline)) > 0 ||
           fail(driver, "it does not answer in time");
}

static bool dial(struct driver *driver, struct nf_address address)
{
    int failure = 0;
    socklen_t size = sizeof failure;

    nf_close(&driver->fd);
    driver->fd = nf_socket_open(NF_TCP_CONNECT, &address, (struct nf_ports){0}, driver->error);
    if (driver->fd < 0 || !await(driver, POLLOUT, nf_now() + driver->config->timeout))
        return false;
    getsockopt(driver->fd, SOL_SOCKET, SO_ERROR, &failure, &size);
    return failure == 0 || fail(driver, "%s", strerror(failure));
}

static bool send_line(const struct driver *driver, const char *line, nf_time deadline)
{
    const char *rest = nf_arena_print(driver->arena, "%s\r\n", line);

    while (*rest) {
        if (!await(driver, POLLOUT, deadline))
            return false;
        ssize_t sent = send(driver->fd, rest, strlen(rest), MSG_NOSIGNAL);
        if (sent < 0)
            return fail(driver, "%s", strerror(errno));
        rest += sent;
    }
    return true;
}

static bool ask(struct driver *driver, const char *line)
{
    nf_time deadline = nf_now() + driver->config->timeout + driver->topology->reconfigure;
    size_t size = 0;

    if (!send_line(driver, line, deadline))
        return false;
    while (size == 0 || driver->answer[size - 1] != '\n') {
        if (size == NF_SCPI_LINE_MAX || nf_now() > deadline)
            return fail(driver, "its answer has no end");
        if (!await(driver, POLLIN, deadline))
            return false;
        ssize_t more = recv(driver->fd, driver->answer + size, NF_SCPI_LINE_MAX - size, 0);
        if (more <= 0)
            return fail(driver, "%s", more < 0 ? strerror(errno) : "it closed the connection");
        size += (size_t)more;
    }
    driver->answer[size] = '\0';
    driver->answer[strcspn(driver->answer, "\r\n")] = '\0';
    return true;
}

/* ---- Reading ---- */

static bool read_size(struct driver *driver)
{
    char *end = NULL;

    if (!ask(driver, ":oxc:swit:size?"))
        return false;
    unsigned long inputs = strtoul(driver->answer, &end, 10);
    unsigned long outputs = *end == ',' ? strtoul(end + 1, NULL, 10) : 0;
    if (inputs == 0 || outputs == 0 || nf_max(inputs, outputs) > NF_OCS_PORTS_MAX)
        return fail(driver, "it gives its size as '%.40s'", driver->answer);
    return nf_crossbar_make(&driver->crossbar, driver->topology, (uint32_t)inputs,
                            (uint32_t)outputs, driver->arena, driver->error);
}

/* A connection in one direction is enough to reserve a port, since a circuit needs both. */
static void find_foreign_ports(struct driver *driver)
{
    const struct nf_crossbar *crossbar = &driver->crossbar;

    driver->foreign_ports =
        NF_NEW(driver->arena, uint32_t, nf_max(crossbar->inputs, crossbar->outputs) + 1);
    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        uint32_t other = crossbar->leads[port];

        if (other != 0 && crossbar->owners[port] != NF_NONE && crossbar->owners[other] == NF_NONE)
            driver->foreign_ports[port] = other;
        if (other != 0 && crossbar->owners[port] == NF_NONE && crossbar->owners[other] != NF_NONE)
            driver->foreign_ports[other] = port;
    }
}

static bool read_state(struct driver *driver)
{
    struct nf_crossbar *crossbar = &driver->crossbar;
    struct nf_connections all;

    if (!ask(driver, ":oxc:swit:conn:stat?"))
        return false;
    bool sound =
        nf_scpi_read(driver->answer, &all, driver->arena) && all.inputs.count == all.outputs.count;
    memset(crossbar->leads, 0, (crossbar->inputs + (size_t)1) * sizeof *crossbar->leads);
    for (uint32_t i = 0; sound && i < all.inputs.count; i++) {
        sound = all.inputs.at[i] <= crossbar->inputs &&
                all.outputs.at[i] - crossbar->inputs - 1 < crossbar->outputs;
        if (sound)
            crossbar->leads[all.inputs.at[i]] = all.outputs.at[i] - crossbar->inputs;
    }
    find_foreign_ports(driver);
    return sound || fail(driver, "it gives its connections as '%.60s'", driver->answer);
}

/* Connects, and reads the switch's state. Each time uses a new connection, so that a late answer
 * cannot be mistaken for the next one. */
static bool connect_and_read(struct driver *driver)
{
    const struct nf_endpoint *endpoint = &driver->config->endpoint;
    bool connected = fail(driver, "its name does not resolve");

    for (unsigned i = 0; !connected && i < endpoint->count; i++)
        connected = dial(driver, endpoint->addresses[i]);
    return connected && read_size(driver) && read_state(driver);
}

/* ---- Changing ---- */

struct change {
    struct nf_connections removed;
    struct nf_connections added;
    nf_circuits staying;
    uint32_t *leads; /* The crossbar's `leads` after the change. */
};

static void note(const struct driver *driver, struct nf_connections *connections, uint32_t port,
                 uint32_t other)
{
    NF_PUSH(driver->arena, connections->inputs, port);
    NF_PUSH(driver->arena, connections->outputs, driver->crossbar.inputs + other);
}

static uint32_t free_port_of(const struct driver *driver, const struct change *change,
                             uint32_t node)
{
    uint32_t port = 1;

    while (driver->crossbar.owners[port] != node || change->leads[port] != 0 ||
           driver->foreign_ports[port] != 0)
        port++;
    return port;
}

static nf_numbers list_reserved(const struct driver *driver)
{
    nf_numbers nodes = {0};

    for (uint32_t port = 1; port <= driver->crossbar.inputs; port++) {
        if (driver->foreign_ports[port] != 0)
            NF_PUSH(driver->arena, nodes, driver->crossbar.owners[port]);
    }
    return nodes;
}

/* Fails if a node has too few ports for its circuits beside those that are reserved. */
static bool check_ports(const struct driver *driver, const nf_circuits *wanted)
{
    const struct nf_topology *topology = driver->topology;
    uint32_t *taken = NF_NEW(driver->arena, uint32_t, topology->nodes.count);

    for (uint32_t i = 0; i < wanted->count; i++) {
        taken[wanted->at[i].ends[0]]++;
        taken[wanted->at[i].ends[1]]++;
    }
    for (uint32_t port = 1; port <= driver->crossbar.inputs; port++) {
        uint32_t node = driver->crossbar.owners[port];

        if (driver->foreign_ports[port] != 0 &&
            ++taken[node] > topology->nodes.at[node].optical_ports)
            return nf_fail(driver->error, NETFOLD_ERR_INVALID,
                           "'%s' needs its port %u, which is connected to port %u outside the "
                           "topology: remove that connection, or correct the node's optical ports",
                           nf_topo_name(topology, node), port, driver->foreign_ports[port]);
    }
    return true;
}

/* Keeps the wanted circuits that exist, and removes every other connection between two of the
 * topology's ports. */
static struct change plan_change(const struct driver *driver, const nf_circuits *wanted)
{
    const struct nf_crossbar *crossbar = &driver->crossbar;
    const uint32_t *owners = crossbar->owners;
    struct change change = {
        .leads = NF_NEW(driver->arena, uint32_t, nf_max(crossbar->inputs, crossbar->outputs) + 1)};
    nf_circuits made = {0};

    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        uint32_t other = crossbar->leads[port];

        if (other > port && crossbar->leads[other] == port &&
            nf_circuits_between(&change.staying, owners[port], owners[other]) <
                nf_circuits_between(wanted, owners[port], owners[other])) {
            NF_PUSH(driver->arena, change.staying,
                    (struct nf_circuit){{owners[port], owners[other]}});
            change.leads[port] = other;
            change.leads[other] = port;
        }
        if (other != 0 && change.leads[port] == 0 && owners[port] != NF_NONE &&
            owners[other] != NF_NONE)
            note(driver, &change.removed, port, other);
    }
    for (const struct nf_circuit *circuit = wanted->at; circuit < wanted->at + wanted->count;
         circuit++) {
        NF_PUSH(driver->arena, made, *circuit);
        if (nf_circuits_between(&made, circuit->ends[0], circuit->ends[1]) <=
            nf_circuits_between(&change.staying, circuit->ends[0], circuit->ends[1]))
            continue;
        uint32_t port = free_port_of(driver, &change, circuit->ends[0]);
        uint32_t other = change.leads[port] = free_port_of(driver, &change, circuit->ends[1]);
        change.leads[other] = port;
        note(driver, &change.added, port, other);
        note(driver, &change.added, other, port);
    }
    return change;
}

static bool command(struct driver *driver, const char *verb,
                    const struct nf_connections *connections)
{
    char *line = NULL;
    size_t size = 0;

    if (connections->inputs.count == 0)
        return true;
    FILE *text = nf_need(open_memstream(&line, &size));
    fprintf(text, ":oxc:swit:conn:%s ", verb);
    nf_scpi_write(connections, text);
    fputs(";*opc?", text);
    fclose(text);
    bool ok = driver->config->dry_run
                  ? puts(line) >= 0 && fflush(stdout) == 0
                  : ask(driver, line) && ask(driver, ":syst:err:all?") &&
                        (strtol(driver->answer, NULL, 10) == 0 ||
                         fail(driver, "it refuses '%s': %.200s", verb, driver->answer));
    free(line);
    return ok;
}

static bool dry_run(struct driver *driver, const nf_circuits *wanted, struct nf_ocs_state *state)
{
    struct nf_crossbar *crossbar = &driver->crossbar;

    if (!nf_crossbar_make(crossbar, driver->topology, 0, 0, driver->arena, driver->error))
        return false;
    for (uint32_t port = 1;
         json_array_size(state->leads) == crossbar->inputs && port <= crossbar->inputs; port++)
        crossbar->leads[port] =
            (uint32_t)json_integer_value(json_array_get(state->leads, port - 1));
    find_foreign_ports(driver);
    if (wanted) {
        struct change change = plan_change(driver, wanted);

        command(driver, "sub", &change.removed);
        command(driver, "add", &change.added);
        crossbar->leads = change.leads;
    }
    json_decref(state->leads);
    *state =
        (struct nf_ocs_state){true, nf_crossbar_circuits(crossbar, driver->arena), json_array()};
    for (uint32_t port = 1; port <= crossbar->inputs; port++)
        json_array_append_new(state->leads, json_integer(crossbar->leads[port]));
    return true;
}

/* The switch may answer before its mirrors have settled. */
static bool apply_change(struct driver *driver, const struct change *change)
{
    /* The switch may still hold errors from other clients' commands. */
    bool ok = ask(driver, ":syst:err:all?") && command(driver, "sub", &change->removed);
    nf_time lit_at = nf_now() + driver->topology->reconfigure;

    if (!ok || change->added.inputs.count == 0)
        return ok;
    ok = command(driver, "add", &change->added);
    poll(NULL, 0, nf_poll_timeout(lit_at));
    return ok;
}

static bool drive(struct driver *driver, const nf_circuits *wanted, struct nf_ocs_state *state)
{
    state->known = connect_and_read(driver);
    if (!state->known)
        return false;
    state->lit = nf_crossbar_circuits(&driver->crossbar, driver->arena);
    state->reserved = list_reserved(driver);
    if (!wanted)
        return true;
    if (!check_ports(driver, wanted))
        return false;

    struct change change = plan_change(driver, wanted);
    bool done = apply_change(driver, &change);
    struct nf_error fault = *driver->error;
    state->known = (done && read_state(driver)) || connect_and_read(driver);
    state->lit =
        state->known ? nf_crossbar_circuits(&driver->crossbar, driver->arena) : change.staying;
    if (!done)
        *driver->error = fault;
    uint32_t made = nf_circuits_shared(wanted, &state->lit, driver->arena).count;
    return done && state->known &&
           ((made == wanted->count && made == state->lit.count) ||
            fail(driver, "it has applied only a part: %u of the %u circuits, and %u others", made,
                 wanted->count, state->lit.count - made));
}

bool nf_ocs_apply(const struct nf_ocs_config *config, const struct nf_topology *topology,
                  const nf_circuits *wanted, struct nf_ocs_state *state, struct nf_arena *arena,
                  struct nf_error *error)
{
    struct driver driver = {config, topology, arena,
                            error,  -1,       NF_NEW(arena, char, NF_SCPI_LINE_MAX + 1)};

    if (config->dry_run)
        return dry_run(&driver, wanted, state);
    bool ok = drive(&driver, wanted, state);
    nf_close(&driver.fd);
    return ok || nf_fail(error, error->status, "circuit switch %s: %s", config->endpoint.name,
                         error->message);
}
