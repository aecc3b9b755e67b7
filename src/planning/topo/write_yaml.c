#include "base/units.h"
#include "base/utf8.h"
#include "planning/topo/formats.h"
#include "planning/topo/hostlist.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

struct writer {
    const struct nf_topology *topology;
    FILE *file;
    struct nf_arena arena;
};

/* YAML forbids some characters and folds others as line breaks, unless they are escaped. */
static void write_quoted(FILE *file, const char *text)
{
    fputc('"', file);
    while (*text) {
        struct nf_character next = nf_utf8_read(text, NF_UTF8_MAX);

        if (!next.is_printable || next.code == 0xfffe || next.code == 0xffff)
            fprintf(file, "\\u%04X", next.code);
        else
            fprintf(file, "%s%.*s", strchr("\"\\", *text) ? "\\" : "", (int)next.size, text);
        text += next.size;
    }
    fputc('"', file);
}

/* A text goes without quotes only if every YAML reader takes it for a string. */
static void write_text(FILE *file, const char *text)
{
    size_t length = 0;

    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
        length++;
    if (isalpha((unsigned char)*text) && !text[length] &&
        (length > strlen("false") || strpbrk(text, "0123456789")))
        fputs(text, file);
    else
        write_quoted(file, text);
}

static bool follows(const struct writer *writer, uint32_t node, uint32_t next)
{
    return nf_hostlist_follows(nf_topo_name(writer->topology, node),
                               nf_topo_name(writer->topology, next));
}

static void write_run(struct writer *writer, const char *before, uint32_t first, uint32_t last)
{
    fputs(before, writer->file);
    write_text(writer->file,
               nf_hostlist_join(nf_topo_name(writer->topology, first),
                                nf_topo_name(writer->topology, last), &writer->arena));
}

static bool are_alike(const struct nf_topo_node *a, const struct nf_topo_node *b)
{
    return !a->address && !b->address && a->is_switch == b->is_switch &&
           a->aggregates == b->aggregates && a->agg_rate == b->agg_rate &&
           a->agg_memory == b->agg_memory && a->optical_ports == b->optical_ports &&
           a->optical_rate == b->optical_rate && !a->optical_first && !b->optical_first;
}

static void write_node(FILE *file, const struct nf_topo_node *node)
{
    fprintf(file, ": {role: %s", node->is_switch ? "switch" : "host");
    if (node->address) {
        fputs(", address: ", file);
        write_text(file, node->address);
    }
    fputs(node->aggregates ? ", agg: {" : "", file);
    if (node->agg_rate)
        fprintf(file, "rate: %s%s", nf_spell_rate(node->agg_rate).text,
                node->agg_memory ? ", " : "");
    if (node->agg_memory)
        fprintf(file, "memory: %s", nf_spell_size(node->agg_memory).text);
    fputs(node->aggregates ? "}" : "", file);
    if (node->optical_ports)
        fprintf(file, ", optical: {ports: %u, rate: %s", node->optical_ports,
                nf_spell_rate(node->optical_rate).text);
    if (node->optical_first)
        fprintf(file, ", first: %u", node->optical_first);
    fputs(node->optical_ports ? "}}\n" : "}\n", file);
}

static void write_nodes(struct writer *writer)
{
    const struct nf_topo_node *nodes = writer->topology->nodes.at;
    uint32_t count = writer->topology->nodes.count;

    fputs("nodes:\n", writer->file);
    for (uint32_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && are_alike(&nodes[first], &nodes[last + 1]) &&
               follows(writer, last, last + 1))
            last++;
        write_run(writer, "  ", first, last);
        write_node(writer->file, &nodes[first]);
    }
}

/* The last of the links from `first` on that differ only in one end, which counts up. */
static uint32_t run_of_links(const struct writer *writer, uint32_t first, int end)
{
    const struct nf_topo_link *links = writer->topology->links.at;
    uint32_t last = first;

    for (; last + 1 < writer->topology->links.count; last++) {
        const struct nf_topo_link *next = &links[last + 1];

        if (next->rate != links[first].rate || next->load != links[first].load ||
            next->cables != links[first].cables || next->delay != links[first].delay ||
            next->ends[!end] != links[first].ends[!end] ||
            !follows(writer, links[last].ends[end], next->ends[end]))
            break;
    }
    return last;
}

static void write_links(struct writer *writer)
{
    const struct nf_topo_link *links = writer->topology->links.at;
    FILE *file = writer->file;

    fputs("links:\n", file);
    for (uint32_t first = 0; first < writer->topology->links.count;) {
        uint32_t last =
            (uint32_t)nf_max(run_of_links(writer, first, 0), run_of_links(writer, first, 1));

        write_run(writer, "  - {a: ", links[first].ends[0], links[last].ends[0]);
        write_run(writer, ", b: ", links[first].ends[1], links[last].ends[1]);
        if (links[first].rate)
            fprintf(file, ", rate: %s", nf_spell_rate(links[first].rate).text);
        if (links[first].load)
            fprintf(file, ", load: %s", nf_spell_rate(links[first].load).text);
        if (links[first].delay)
            fprintf(file, ", delay: %s", nf_spell_delay(links[first].delay).text);
        if (links[first].cables > 1)
            fprintf(file, ", cables: %u", links[first].cables);
        fputs("}\n", file);
        first = last + 1;
    }
}

static void write_members(struct writer *writer, const char *key, const nf_numbers *nodes)
{
    fprintf(writer->file, ", %s: [", key);
    for (uint32_t first = 0, last = 0; first < nodes->count; first = ++last) {
        while (last + 1 < nodes->count && follows(writer, nodes->at[last], nodes->at[last + 1]))
            last++;
        write_run(writer, first > 0 ? ", " : "", nodes->at[first], nodes->at[last]);
    }
    fputc(']', writer->file);
}

static void write_job(struct writer *writer, const struct nf_topo_job *job)
{
    fputs("  - {name: ", writer->file);
    write_text(writer->file, job->name);
    write_members(writer, "workers", &job->workers);
    if (job->servers.count > 0)
        write_members(writer, "servers", &job->servers);
    if (job->weight != 1)
        fprintf(writer->file, ", weight: %.12g", job->weight);
    fprintf(writer->file, "%s%s}\n", job->reduces ? ", collective: reduce" : "",
            job->workers_fold ? "" : ", workers_fold: false");
}

static void write_ocs(const struct nf_topology *topology, FILE *file)
{
    if (!topology->reconfigure && !topology->ocs_ports && !topology->circuit_delay)
        return;
    fprintf(file, "ocs: {reconfigure: %s", nf_spell_delay(topology->reconfigure).text);
    if (topology->ocs_ports)
        fprintf(file, ", ports: %u", topology->ocs_ports);
    if (topology->circuit_delay)
        fprintf(file, ", delay: %s", nf_spell_delay(topology->circuit_delay).text);
    fputs("}\n", file);
}

void nf_write_yaml(const struct nf_topology *topology, FILE *file)
{
    struct writer writer = {topology, file};

    fprintf(file, "version: %d\n", NF_TOPO_VERSION);
    write_nodes(&writer);
    write_links(&writer);
    if (topology->routing != NF_ROUTING_STATIC)
        fprintf(file, "routing: %s\n", nf_routing_name(topology->routing));
    if (topology->rtt)
        fprintf(file, "rtt: %s\n", nf_spell_delay(topology->rtt).text);
    write_ocs(topology, file);
    nf_conditions_write(&topology->conditions, file);
    fputs(topology->default_job ? "" : "jobs:\n", file);
    for (uint32_t i = 0; !topology->default_job && i < topology->jobs.count; i++)
        write_job(&writer, &topology->jobs.at[i]);
    nf_arena_free(&writer.arena);
}
