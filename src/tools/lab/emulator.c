#include "tools/lab/emulator.h"

#include "base/clock.h"
#include "base/text.h"
#include "planning/optics/scpi.h"
#include "tools/lab/network.h"

#include <ctype.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define IDLE_SECONDS 2 /* An idle client is dropped after this long, to make way for the next. */

struct emulator {
    struct nf_lab *lab;
    struct nf_topology *topology;
    struct nf_crossbar crossbar;
    const char *fault; /* SCPI's error queue, which holds one entry. */
    FILE *to;
    struct nf_arena scratch; /* Memory for one line. */
};

/* ---- Light ---- */

static void show(struct emulator *emulator)
{
    nf_circuits circuits = nf_crossbar_circuits(&emulator->crossbar, &emulator->scratch);
    struct nf_error error;

    if (!nf_topo_set_circuits(emulator->topology, &circuits, &error) ||
        !nf_lab_rewire(emulator->lab, &error))
        emulator->fault = "-240,\"Hardware error\"";
}

/* Changed circuits go dark at once, and new ones are lit after the delay. */
static void apply_connections(struct emulator *emulator, const uint32_t *leads)
{
    struct nf_crossbar *crossbar = &emulator->crossbar;
    nf_time lit_at = nf_now() + emulator->topology->reconfigure;
    bool removes = false;
    bool adds = false;

    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        if (crossbar->leads[port] == leads[port])
            continue;
        removes |= crossbar->leads[port] != 0;
        adds |= leads[port] != 0;
        crossbar->leads[port] = 0;
    }
    if (removes)
        show(emulator);
    if (!adds)
        return;
    poll(NULL, 0, nf_poll_timeout(lit_at));
    memcpy(crossbar->leads, leads, (crossbar->inputs + (size_t)1) * sizeof *leads);
    show(emulator);
}

/* ---- Commands ---- */

enum verb {
    ADD,
    ONLY,
    SUB
};

static bool are_in_range(const nf_numbers *ports, uint32_t first, uint32_t count)
{
    for (uint32_t i = 0; i < ports->count; i++) {
        if (ports->at[i] - first >= count)
            return false;
    }
    return true;
}

/* Every command first disconnects the ports that it names. */
static void connect_ports(struct emulator *emulator, enum verb verb, const char *arguments)
{
    const struct nf_crossbar *crossbar = &emulator->crossbar;
    uint32_t size = crossbar->inputs;
    uint32_t *leads = NF_NEW(&emulator->scratch, uint32_t, size + (size_t)1);
    struct nf_connections named;

    if (!nf_scpi_read(arguments, &named, &emulator->scratch) ||
        (verb != SUB && named.inputs.count != named.outputs.count) ||
        !are_in_range(&named.inputs, 1, size) || !are_in_range(&named.outputs, size + 1, size)) {
        emulator->fault = "-220,\"Parameter error\"";
        return;
    }
    if (verb != ONLY)
        memcpy(leads, crossbar->leads, (size + (size_t)1) * sizeof *leads);
    for (uint32_t i = 0; i < named.inputs.count; i++)
        leads[named.inputs.at[i]] = 0;
    for (uint32_t i = 0; i < named.outputs.count; i++) {
        for (uint32_t port = 1; port <= size; port++)
            leads[port] = leads[port] == named.outputs.at[i] - size ? 0 : leads[port];
        if (verb != SUB)
            leads[named.inputs.at[i]] = named.outputs.at[i] - size;
    }
    apply_connections(emulator, leads);
}

static void tell_state(struct emulator *emulator)
{
    const struct nf_crossbar *crossbar = &emulator->crossbar;
    struct nf_connections all = {0};

    for (uint32_t port = 1; port <= crossbar->inputs; port++) {
        if (crossbar->leads[port] == 0)
            continue;
        NF_PUSH(&emulator->scratch, all.inputs, port);
        NF_PUSH(&emulator->scratch, all.outputs, crossbar->inputs + crossbar->leads[port]);
    }
    nf_scpi_write(&all, emulator->to);
    fputs("\r\n", emulator->to);
}

/* Each word may be in its short form, which is that of `pattern`, or in a longer one. */
static bool is_command(const char *header, const char *pattern)
{
    for (header += *header == ':'; *pattern; header++, pattern++) {
        while (!isalpha((unsigned char)*pattern) && isalpha((unsigned char)*header))
            header++;
        if (tolower((unsigned char)*header) != *pattern)
            return false;
    }
    return !*header;
}

static void obey(struct emulator *emulator, char *command)
{
    const char *header = strsep(&command, " ");
    const char *arguments = command ? command : "";

    if (is_command(header, "oxc:swit:conn:add"))
        connect_ports(emulator, ADD, arguments);
    else if (is_command(header, "oxc:swit:conn:only"))
        connect_ports(emulator, ONLY, arguments);
    else if (is_command(header, "oxc:swit:conn:sub"))
        connect_ports(emulator, SUB, arguments);
    else if (is_command(header, "oxc:swit:disc:all"))
        connect_ports(emulator, ONLY, "(@),(@)");
    else if (is_command(header, "oxc:swit:conn:stat?"))
        tell_state(emulator);
    else if (is_command(header, "oxc:swit:size?"))
        fprintf(emulator->to, "%u,%u\r\n", emulator->crossbar.inputs, emulator->crossbar.outputs);
    else if (is_command(header, "*opc?"))
        fputs("1\r\n", emulator->to);
    else if (is_command(header, "*idn?"))
        fputs("netfold,emulated circuit switch,0,1\r\n", emulator->to);
    else if (is_command(header, "syst:err:all?"))
        fprintf(emulator->to, "%s\r\n", emulator->fault ? emulator->fault : "0,\"No error\"");
    else if (*header)
        emulator->fault = "-113,\"Undefined header\"";
    emulator->fault = is_command(header, "syst:err:all?") ? NULL : emulator->fault;
}

static void serve(struct emulator *emulator, int client, char *line)
{
    FILE *from = nf_need(fdopen(client, "r"));

    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){IDLE_SECONDS},
               sizeof(struct timeval));
    emulator->to = nf_need(fdopen(dup(client), "w"));
    while (fgets(line, NF_SCPI_LINE_MAX, from)) {
        for (char *rest = line; rest;)
            obey(emulator, nf_trim(strsep(&rest, ";")));
        fflush(emulator->to);
        nf_arena_free(&emulator->scratch);
    }
    fclose(emulator->to);
    fclose(from);
}

bool nf_emulator_run(int listener, struct nf_lab *lab, struct nf_topology *topology,
                     struct nf_error *error)
{
    struct emulator emulator = {lab, topology};
    char *line = NF_NEW(&lab->arena, char, NF_SCPI_LINE_MAX);

    if (!nf_crossbar_make(&emulator.crossbar, topology, 0, 0, &lab->arena, error))
        return false;
    while (poll(&(struct pollfd){listener, POLLIN}, 1, -1) >= 0) {
        int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

        if (client >= 0)
            serve(&emulator, client, line);
    }
    return true;
}
