#include "planning/optics/driver.h"

#include "base/clock.h"
#include "net/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct call {
    const struct nf_ocs_config *config;
    const struct nf_topology *topology;
    struct nf_arena *arena;
    struct nf_error *error;
    int fd;
    char *answer;
    struct nf_crossbar crossbar;
    /* For each of the topology's ports: a port outside it that it is connected to, or 0. */
    uint32_t *outsiders;
};

#define fail(call, ...) nf_fail((call)->error, NETFOLD_ERR_NETWORK, __VA_ARGS__)

/* ---- The connection ---- */

static bool await(const struct call *call, short events, nf_time deadline)
{
    struct pollfd wanted = {call->fd, events};

    return poll(&wanted, 1, nf_poll_timeout(deadline)) > 0 ||
           fail(call, "it does not answer in time");
}

static bool dial(struct call *call, struct nf_address address)
{
    int failure = 0;
    socklen_t size = sizeof failure;

    nf_close(&call->fd);
    call->fd = nf_socket_open(NF_TCP_CONNECT, &address, (struct nf_ports){0}, call->error);
    if (call->fd < 0 || !await(call, POLLOUT, nf_now() + call->config->timeout))
        return false;
    getsockopt(call->fd, SOL_SOCKET, SO_ERROR, &failure, &size);
    return failure == 0 || fail(call, "%s", strerror(failure));
}

static bool send_line(const struct call *call, const char *line, nf_time deadline)
{
    const char *rest = nf_arena_print(call->arena, "%s\r\n", line);

    while (*rest) {
        if (!await(call, POLLOUT, deadline))
            return false;
        ssize_t sent = send(call->fd, rest, strlen(rest), MSG_NOSIGNAL);
        if (sent < 0)
            return fail(call, "%s", strerror(errno));
        rest += sent;
    }
    return true;
}

static bool ask(struct call *call, const char *line)
{
    nf_time deadline = nf_now() + call->config->timeout + call->topology->reconfigure;
    size_t size = 0;

    if (!send_line(call, line, deadline))
        return false;
    while (size == 0 || call->answer[size - 1] != '\n') {
        if (size == NF_SCPI_LINE_MAX || nf_now() > deadline)
            return fail(call, "its answer has no end");
        if (!await(call, POLLIN, deadline))
            return false;
        ssize_t more = recv(call->fd, call->answer + size, NF_SCPI_LINE_MAX - size, 0);
        if (more <= 0)
            return fail(call, "%s", more < 0 ? strerror(errno) : "it closed the connection");
        size += (size_t)more;
    }
    call->answer[size] = '\0';
    call->answer[strcspn(call->answer, "\r\n")] = '\0';
    return true;
}

/* ---- Reading ---- */

static bool read_size(struct call *call)
{
    char *end = NULL;

    if (!ask(call, ":oxc:swit:size?"))
        return false;
    unsigned long inputs = strtoul(call->answer, &end, 10);
    unsigned long outputs = *end == ',' ? strtoul(end + 1, NULL, 10) : 0;
    if (inputs == 0 || outputs == 0 || nf_max(inputs, outputs) > NF_OCS_PORTS_MAX)
        return fail(call, "it gives its size as '%.40s'", call->answer);
    return nf_crossbar_make(&call->crossbar, call->topology, (uint32_t)inputs, (uint32_t)outputs,
                            call->arena, call->error);
}

/* A connection in one direction is enough to reserve a port, since a circuit needs both. */
static void find_outsiders(struct call *call)
{
    const struct nf_crossbar *crossbar = &call->crossbar;

    call->outsiders =
        NF_NEW(call->arena, uint32_t, nf_max(crossbar->inputs, crossbar->outputs) + 1);
    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        uint32_t other = crossbar->leads[port];

        if (other != 0 && crossbar->owners[port] != NF_NONE && crossbar->owners[other] == NF_NONE)
            call->outsiders[port] = other;
        if (other != 0 && crossbar->owners[port] == NF_NONE && crossbar->owners[other] != NF_NONE)
            call->outsiders[other] = port;
    }
}

static bool read_state(struct call *call)
{
    struct nf_crossbar *crossbar = &call->crossbar;
    struct nf_connections all;

    if (!ask(call, ":oxc:swit:conn:stat?"))
        return false;
    bool sound =
        nf_scpi_read(call->answer, &all, call->arena) && all.inputs.count == all.outputs.count;
    memset(crossbar->leads, 0, (crossbar->inputs + (size_t)1) * sizeof *crossbar->leads);
    for (uint32_t i = 0; sound && i < all.inputs.count; i++) {
        sound = all.inputs.at[i] <= crossbar->inputs &&
                all.outputs.at[i] - crossbar->inputs - 1 < crossbar->outputs;
        if (sound)
            crossbar->leads[all.inputs.at[i]] = all.outputs.at[i] - crossbar->inputs;
    }
    find_outsiders(call);
    return sound || fail(call, "it gives its connections as '%.60s'", call->answer);
}

/* A connection of its own each time, so that no late answer is taken for the next. */
static bool look(struct call *call)
{
    const struct nf_endpoint *endpoint = &call->config->endpoint;
    bool connected = fail(call, "its name does not resolve");

    for (unsigned i = 0; !connected && i < endpoint->count; i++)
        connected = dial(call, endpoint->addresses[i]);
    return connected && read_size(call) && read_state(call);
}

/* ---- Changing ---- */

struct change {
    struct nf_connections removed;
    struct nf_connections added;
    nf_circuits staying;
    uint32_t *leads; /* afterwards */
};

static void note(const struct call *call, struct nf_connections *connections, uint32_t port,
                 uint32_t other)
{
    NF_PUSH(call->arena, connections->inputs, port);
    NF_PUSH(call->arena, connections->outputs, call->crossbar.inputs + other);
}

static uint32_t free_port_of(const struct call *call, const struct change *change, uint32_t node)
{
    uint32_t port = 1;

    while (call->crossbar.owners[port] != node || change->leads[port] != 0 ||
           call->outsiders[port] != 0)
        port++;
    return port;
}

static nf_numbers list_reserved(const struct call *call)
{
    nf_numbers nodes = {0};

    for (uint32_t port = 1; port <= call->crossbar.inputs; port++) {
        if (call->outsiders[port] != 0)
            NF_PUSH(call->arena, nodes, call->crossbar.owners[port]);
    }
    return nodes;
}

/* Fails if a node has too few ports for its circuits beside those that are reserved. */
static bool check_ports(const struct call *call, const nf_circuits *wanted)
{
    const struct nf_topology *topology = call->topology;
    uint32_t *taken = NF_NEW(call->arena, uint32_t, topology->nodes.count);

    for (uint32_t i = 0; i < wanted->count; i++) {
        taken[wanted->at[i].ends[0]]++;
        taken[wanted->at[i].ends[1]]++;
    }
    for (uint32_t port = 1; port <= call->crossbar.inputs; port++) {
        uint32_t node = call->crossbar.owners[port];

        if (call->outsiders[port] != 0 && ++taken[node] > topology->nodes.at[node].optical_ports)
            return nf_fail(call->error, NETFOLD_ERR_INVALID,
                           "'%s' needs its port %u, which is connected to port %u outside the "
                           "topology: remove that connection, or correct the node's optical ports",
                           nf_topo_name(topology, node), port, call->outsiders[port]);
    }
    return true;
}

/* Any other connection between two of the topology's ports goes. */
static struct change plan_change(const struct call *call, const nf_circuits *wanted)
{
    const struct nf_crossbar *crossbar = &call->crossbar;
    const uint32_t *owners = crossbar->owners;
    struct change change = {
        .leads = NF_NEW(call->arena, uint32_t, nf_max(crossbar->inputs, crossbar->outputs) + 1)};
    nf_circuits made = {0};

    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        uint32_t other = crossbar->leads[port];

        if (other > port && crossbar->leads[other] == port &&
            nf_circuits_between(&change.staying, owners[port], owners[other]) <
                nf_circuits_between(wanted, owners[port], owners[other])) {
            NF_PUSH(call->arena, change.staying,
                    (struct nf_circuit){{owners[port], owners[other]}});
            change.leads[port] = other;
            change.leads[other] = port;
        }
        if (other != 0 && change.leads[port] == 0 && owners[port] != NF_NONE &&
            owners[other] != NF_NONE)
            note(call, &change.removed, port, other);
    }
    for (const struct nf_circuit *circuit = wanted->at; circuit < wanted->at + wanted->count;
         circuit++) {
        NF_PUSH(call->arena, made, *circuit);
        if (nf_circuits_between(&made, circuit->ends[0], circuit->ends[1]) <=
            nf_circuits_between(&change.staying, circuit->ends[0], circuit->ends[1]))
            continue;
        uint32_t port = free_port_of(call, &change, circuit->ends[0]);
        uint32_t other = change.leads[port] = free_port_of(call, &change, circuit->ends[1]);
        change.leads[other] = port;
        note(call, &change.added, port, other);
        note(call, &change.added, other, port);
    }
    return change;
}

static bool command(struct call *call, const char *verb, const struct nf_connections *connections)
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
    bool ok = call->config->dry_run
                  ? puts(line) >= 0 && fflush(stdout) == 0
                  : ask(call, line) && ask(call, ":syst:err:all?") &&
                        (strtol(call->answer, NULL, 10) == 0 ||
                         fail(call, "it refuses '%s': %.200s", verb, call->answer));
    free(line);
    return ok;
}

static bool pretend(struct call *call, const nf_circuits *wanted, struct nf_ocs_state *state)
{
    struct nf_crossbar *crossbar = &call->crossbar;

    if (!nf_crossbar_make(crossbar, call->topology, 0, 0, call->arena, call->error))
        return false;
    if (state->leads.count == crossbar->inputs)
        memcpy(crossbar->leads + 1, state->leads.at, crossbar->inputs * sizeof *crossbar->leads);
    find_outsiders(call);
    if (wanted) {
        struct change change = plan_change(call, wanted);

        command(call, "sub", &change.removed);
        command(call, "add", &change.added);
        crossbar->leads = change.leads;
    }
    *state = (struct nf_ocs_state){true, nf_crossbar_circuits(crossbar, call->arena)};
    for (uint32_t port = 1; port <= crossbar->inputs; port++)
        NF_PUSH(call->arena, state->leads, crossbar->leads[port]);
    return true;
}

/* The switch may answer before its mirrors have settled. */
static bool carry_out(struct call *call, const struct change *change)
{
    /* It may have errors left over from others' commands. */
    bool ok = ask(call, ":syst:err:all?") && command(call, "sub", &change->removed);
    nf_time lit_at = nf_now() + call->topology->reconfigure;

    if (!ok || change->added.inputs.count == 0)
        return ok;
    ok = command(call, "add", &change->added);
    poll(NULL, 0, nf_poll_timeout(lit_at));
    return ok;
}

static bool drive(struct call *call, const nf_circuits *wanted, struct nf_ocs_state *state)
{
    state->known = look(call);
    if (!state->known)
        return false;
    state->lit = nf_crossbar_circuits(&call->crossbar, call->arena);
    state->reserved = list_reserved(call);
    if (!wanted)
        return true;
    if (!check_ports(call, wanted))
        return false;

    struct change change = plan_change(call, wanted);
    bool done = carry_out(call, &change);
    struct nf_error fault = *call->error;
    state->known = (done && read_state(call)) || look(call);
    state->lit = state->known ? nf_crossbar_circuits(&call->crossbar, call->arena) : change.staying;
    if (!done)
        *call->error = fault;
    uint32_t made = nf_circuits_shared(wanted, &state->lit, call->arena).count;
    return done && state->known &&
           ((made == wanted->count && made == state->lit.count) ||
            fail(call, "it has applied only a part: %u of the %u circuits, and %u others", made,
                 wanted->count, state->lit.count - made));
}

bool nf_ocs_apply(const struct nf_ocs_config *config, const struct nf_topology *topology,
                  const nf_circuits *wanted, struct nf_ocs_state *state, struct nf_arena *arena,
                  struct nf_error *error)
{
    struct call call = {config, topology, arena,
                        error,  -1,       NF_NEW(arena, char, NF_SCPI_LINE_MAX + 1)};

    if (config->dry_run)
        return pretend(&call, wanted, state);
    bool ok = drive(&call, wanted, state);
    nf_close(&call.fd);
    return ok || nf_fail(error, error->status, "circuit switch %s: %s", config->endpoint.name,
                         error->message);
}
