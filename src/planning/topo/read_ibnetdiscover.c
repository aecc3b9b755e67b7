/* The output of ibnetdiscover: a record for each device, and under it a line for each port.
 *
 *     Ca  1 "H-e09d730300157312"    # "node03 mlx5_0"
 *     [1](e09d730300157312)  "S-2c5eab0300c26480"[3]    # lid 44 lmc 0 "leaf05" lid 119 4xNDR
 */
#include "base/text.h"
#include "planning/topo/formats.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct device {
    const char *id;
    char *description;
    const char *system; /* The GUID that an adapter's ports share, or NULL. */
    uint32_t line;
    bool is_switch;
    uint32_t node; /* This is NF_NONE if the device is not a node. */
    uint32_t ports;
};

struct port {
    uint32_t device;
    const char *peer;
    uint64_t rate;
    uint32_t line;
};

struct reader {
    struct nf_topology *topology;
    struct nf_error *error;
    struct nf_arena arena;
    NF_LIST(struct device) devices;
    NF_LIST(struct port) ports;
    /* The devices' numbers by their ids, and the hosts' by what their adapters share. */
    json_t *numbers;
    const char *system;
};

#define fail(reader, line, ...) nf_topo_fail((reader)->topology, line, (reader)->error, __VA_ARGS__)

/* Cuts out the next text in quotes, or returns NULL. */
static char *cut_quoted(char **rest)
{
    char *start = strchr(*rest, '"');
    char *end = start ? strchr(start + 1, '"') : NULL;

    if (!end)
        return NULL;
    *end = '\0';
    *rest = end + 1;
    return start + 1;
}

/* Returns the lane rate of the speed that `text` starts with, or 0. */
static uint64_t lane_rate(const char *text)
{
    static const struct {
        const char *name;
        uint64_t mbits; /* The rate of one lane, net of its line code. */
    } speeds[] = {{"SDR", 2000},  {"DDR", 4000},  {"QDR", 8000},   {"FDR10", 10000}, {"FDR", 13636},
                  {"EDR", 25000}, {"HDR", 50000}, {"NDR", 100000}, {"XDR", 200000}};

    for (size_t i = 0; i < NF_LENGTH(speeds); i++) {
        if (strncasecmp(text, speeds[i].name, strlen(speeds[i].name)) == 0)
            return speeds[i].mbits * 1000000;
    }
    return 0;
}

/* The data rate of the last word such as "4xNDR", or 0. */
static uint64_t rate_in(const char *text)
{
    const char *comment = strrchr(text, '"');

    for (text = comment ? comment : text; *text; text++) {
        char *end = NULL;
        uint64_t lanes = isspace((unsigned char)*text) && isdigit((unsigned char)text[1])
                             ? strtoull(text, &end, 10)
                             : 0;

        if (lanes > 0 && lanes <= 16 && tolower((unsigned char)*end) == 'x' && lane_rate(end + 1))
            return lanes * lane_rate(end + 1);
    }
    return 0;
}

static bool read_device(struct reader *reader, char *rest, uint32_t line, bool is_switch)
{
    struct device device = {cut_quoted(&rest), .system = reader->system, line, is_switch};

    if (!device.id)
        return fail(reader, line, "a device has no id in quotes; is the file cut off?");
    device.description = cut_quoted(&rest);
    if (json_object_get(reader->numbers, device.id))
        return fail(reader, line, "duplicate device \"%.64s\"", device.id);
    json_object_set_new_nocheck(reader->numbers, device.id, json_integer(reader->devices.count));
    NF_PUSH(&reader->arena, reader->devices, device);
    reader->system = NULL;
    return true;
}

static bool read_port(struct reader *reader, char *rest, uint32_t line)
{
    struct port port = {reader->devices.count - 1, cut_quoted(&rest), .line = line};

    if (reader->devices.count == 0)
        return fail(reader, line, "a port comes before any device");
    if (!port.peer)
        return fail(reader, line, "a port has no peer in quotes; is the file cut off?");
    port.rate = rate_in(rest);
    reader->devices.at[port.device].ports++;
    NF_PUSH(&reader->arena, reader->ports, port);
    return true;
}

static bool starts_with(const char *text, const char *word)
{
    size_t length = strlen(word);

    return strncasecmp(text, word, length) == 0 && !isalpha((unsigned char)text[length]);
}

/* Headings, warnings and the shell's prompt say nothing about the fabric. */
static bool read_line(struct reader *reader, char *text, uint32_t line)
{
    if (*text == '[')
        return read_port(reader, text, line);
    if (starts_with(text, "Switch") || starts_with(text, "Rt"))
        return read_device(reader, text, line, true);
    if (starts_with(text, "Ca") || starts_with(text, "Hca"))
        return read_device(reader, text, line, false);
    if (starts_with(text, "sysimgguid"))
        reader->system = text;
    return true;
}

/* ---- Nodes ---- */

/* A managed switch calls itself "MF0;name:model/U1". */
static const char *switch_name(const struct device *device)
{
    char *name = device->description ? strchr(device->description, ';') : NULL;

    if (!name)
        return device->description && !strcasestr(device->description, "Mellanox")
                   ? device->description
                   : device->id;
    name[strcspn(name, ":")] = '\0';
    return name + 1;
}

/* An adapter describes itself as "host device". An unconfigured one has its maker's name
 * instead. */
static const char *host_name(const struct device *device)
{
    char *name = device->description;

    if (!name || strcasestr(name, "Mellanox") || strcasestr(name, "ConnectX"))
        return NULL;
    name[strcspn(name, " ")] = '\0';
    return *name && !starts_with(name, "localhost") ? name : NULL;
}

static bool add_node(struct reader *reader, struct device *device)
{
    struct nf_topo_node node = {.line = device->line, .is_switch = device->is_switch};

    if (device->ports == 0)
        return fail(reader, device->line, "\"%.64s\" has no port; is the file cut off?",
                    device->id);
    device->node = reader->topology->nodes.count;
    if (device->is_switch) {
        node.name = switch_name(device);
        return nf_topo_import_node(reader->topology, node, reader->error);
    }
    reader->topology->adapters++;
    if (device->description && strcasestr(device->description, "Aggregation Node")) {
        device->node = NF_NONE; /* This is a SHARP aggregation node inside a switch. */
        return true;
    }
    const char *host = host_name(device);
    const char *shared = host ? host : device->system;
    const char *key = nf_arena_print(&reader->arena, "host %s", shared ? shared : device->id);
    const json_t *known = json_object_get(reader->numbers, key);
    if (known) {
        device->node = (uint32_t)json_integer_value(known);
        return true;
    }
    json_object_set_new_nocheck(reader->numbers, key, json_integer(device->node));
    node.name = host ? host : device->id;
    return nf_topo_import_node(reader->topology, node, reader->error);
}

/* Each cable is listed at both its ends. */
static bool add_cable(struct reader *reader, const struct port *port)
{
    const json_t *number = json_object_get(reader->numbers, port->peer);

    if (!number)
        return fail(reader, port->line, "unknown node \"%.64s\"; is the file cut off?", port->peer);
    uint32_t own = reader->devices.at[port->device].node;
    uint32_t peer = reader->devices.at[json_integer_value(number)].node;
    struct nf_topo_link link = {{own, peer}, port->rate, .line = port->line};

    return own >= peer || peer == NF_NONE ||
           nf_topo_add_cable(reader->topology, link, reader->error);
}

bool nf_read_ibnetdiscover(struct nf_topology *topology, const struct nf_topo_file *file,
                           struct nf_error *error)
{
    struct reader reader = {topology, error, .numbers = json_object()};
    char *text = file->text;
    bool ok = true;

    for (uint32_t line = 1; ok && text; line++)
        ok = read_line(&reader, nf_trim(nf_text_line(&text)), line);
    for (int switches = 0; switches < 2; switches++) {
        for (uint32_t i = 0; ok && i < reader.devices.count; i++)
            ok = reader.devices.at[i].is_switch != switches ||
                 add_node(&reader, &reader.devices.at[i]);
    }
    for (uint32_t i = 0; ok && i < reader.ports.count; i++)
        ok = add_cable(&reader, &reader.ports.at[i]);
    json_decref(reader.numbers);
    nf_arena_free(&reader.arena);
    return ok;
}
