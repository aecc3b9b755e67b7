#include "planning/topo/load.h"

#include "base/reader.h"
#include "base/text.h"
#include "base/units.h"
#include "planning/topo/circuits.h"
#include "planning/topo/formats.h"
#include "planning/topo/hostlist.h"
#include "planning/topo/workers.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SPACE " \t\r\n"

struct format {
    const char *name;
    nf_topo_reader *read;
    const char *openings[8]; /* A file of this format has a line that starts with one of these. */
};

#ifndef NF_HAS_YAML
#define nf_read_yaml NULL
#endif
#ifndef NF_XML_LIBRARY
#define nf_read_graphml NULL
#endif

static const struct format formats[] = {
    {"YAML", nf_read_yaml, {"version:", "nodes:", "{"}},
    {"GraphML", nf_read_graphml, {"<"}},
    {"Slurm",
     nf_read_slurm,
     {"SwitchName", "BlockName", "BlockSizes", "RingName", "Include ", "Include\t"}},
    {"ibnetdiscover", nf_read_ibnetdiscover, {"vendid=", "Switch\t", "Switch ", "Ca\t", "Ca "}},
};

/* The format is recognised by the first distinctive line, since file names follow no convention. */
static const struct format *recognise(const char *text)
{
    for (text += strspn(text, SPACE); *text; text += strspn(text, SPACE)) {
        for (const struct format *format = formats; format < formats + NF_LENGTH(formats);
             format++) {
            for (const char *const *opening = format->openings; *opening; opening++) {
                if (strncasecmp(text, *opening, strlen(*opening)) == 0)
                    return format;
            }
        }
        text += strcspn(text, "\r\n");
    }
    return formats;
}

bool nf_topo_names_file(const char *source)
{
    return access(source, F_OK) == 0 || !(strchr(source, ':') || nf_is_generator(source));
}

static bool read_text(struct nf_topology *topology, struct nf_reader *reader,
                      const struct nf_topo_options *options, struct nf_error *error)
{
    struct nf_topo_file file = {nf_text_read(reader, error), .options = options};

    if (!file.text)
        return false;
    *reader->end = '\0';
    file.bytes = reader->at;
    file.has_byte_order_mark = reader->wide || reader->done > (size_t)(reader->end - reader->at);
    const struct format *format = recognise(file.text);
    topology->format = format->name;
    bool ok = format->read ? format->read(topology, &file, error)
                           : nf_topo_fail(topology, 0, error, "this netfold was built without %s",
                                          format->name);
    free(file.text);
    return ok && (topology->nodes.count > 0 || nf_topo_fail(topology, 1, error, "it has no nodes"));
}

static bool read_file(struct nf_topology *topology, const struct nf_topo_options *options,
                      struct nf_error *error)
{
    struct nf_reader reader;

    if (!nf_topo_names_file(topology->source))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "'%.64s' is not a topology: no file, and none of star:, leafspine:, "
                       "fattree:, bcube:, optical: and random:",
                       topology->source);
    bool ok = nf_reader_open(&reader, topology->source, NF_TOPO_FILE_MAX, error) &&
              read_text(topology, &reader, options, error);
    nf_reader_close(&reader);
    return ok;
}

/* ---- What the options change ---- */

bool nf_topo_assume_rate(struct nf_topology *topology, uint64_t rate, struct nf_error *error)
{
    for (uint32_t i = 0; i < topology->links.count; i++) {
        struct nf_topo_link *link = &topology->links.at[i];

        if (link->rate == 0)
            link->rate = rate * link->cables;
        if (link->rate > 0 && link->load >= link->rate)
            return nf_topo_fail(topology, link->line, error,
                                "a load of %s leaves nothing of a link of %s",
                                nf_spell_rate(link->load).text, nf_spell_rate(link->rate).text);
    }
    return true;
}

static bool is_one_of(const char *word, const char *const *words)
{
    struct nf_error ignored;
    unsigned index = 0;

    return nf_find_key("", word, words, &index, &ignored);
}

/* Returns 0 for all tiers, and NF_NONE if the word names no tier. */
static uint32_t tier_named(const struct nf_topology *topology, const char *word)
{
    struct nf_error ignored;
    uint64_t tier = 1;

    if (is_one_of(word, (const char *[]){"all", "none", NULL}))
        return 0;
    if (is_one_of(word, (const char *[]){"spine", "spines", "core", "top", NULL})) {
        for (uint32_t i = 0; i < topology->nodes.count; i++)
            tier = nf_max(tier, topology->nodes.at[i].tier);
        return (uint32_t)tier;
    }
    return is_one_of(word, (const char *[]){"leaf", "leaves", "edge", "tor", NULL}) ||
                   nf_parse_count("", word, 1, NF_TOPO_NODES_MAX, &tier, &ignored)
               ? (uint32_t)tier
               : NF_NONE;
}

bool nf_topo_place(struct nf_topology *topology, struct nf_placement placement,
                   struct nf_error *error)
{
    uint32_t tier = tier_named(topology, placement.where);
    bool remove = strcasecmp(placement.where, "none") == 0;
    nf_numbers chosen = {0};

    if (tier == NF_NONE &&
        !nf_hostlist_find(topology, 0, placement.where, &topology->arena, &chosen, error))
        return nf_fail(error, error->status,
                       "%s; aggregators go on all, none, leaf, spine, a tier's number, or nodes",
                       error->message);
    for (uint32_t i = 0; i < topology->nodes.count; i++) {
        if (topology->nodes.at[i].is_switch && (tier == 0 || topology->nodes.at[i].tier == tier))
            NF_PUSH(&topology->arena, chosen, i);
    }
    for (uint32_t i = 0; i < chosen.count; i++) {
        struct nf_topo_node *node = &topology->nodes.at[chosen.at[i]];

        node->aggregates = !remove;
        if (remove || placement.rate > 0)
            node->agg_rate = remove ? 0 : placement.rate;
        if (remove || placement.memory > 0)
            node->agg_memory = remove ? 0 : placement.memory;
    }
    return chosen.count > 0 || remove ||
           nf_topo_fail(topology, 0, error, "there is no switch on tier '%.64s'", placement.where);
}

static bool apply(struct nf_topology *topology, const struct nf_topo_options *options,
                  struct nf_error *error)
{
    unsigned routing = topology->routing;

    if (options->name && !topology->name)
        return nf_topo_fail(topology, 0, error, "--topology is for Slurm's topology.yaml");
    nf_topo_find_tiers(topology);
    if (!nf_topo_assume_rate(topology, options->default_rate, error) ||
        (options->placement.where && !nf_topo_place(topology, options->placement, error)) ||
        (options->routing && !nf_parse_choice("--routing", options->routing, nf_routing_name,
                                              NF_ROUTING_COUNT, &routing, error)))
        return false;
    topology->routing = (enum nf_routing)routing;
    nf_topo_find_tiers(topology);
    if (!nf_topo_choose_workers(topology, options->workers, error))
        return false;
    /* A network may have islands as long as no job spans them, and the default job may never run.
     * An optical topology is connected later, by its circuits. */
    return topology->default_job || topology->generated || nf_topo_is_optical(topology) ||
           nf_topo_check_paths(topology, error);
}

struct nf_topology *nf_topology_load(const char *source, const struct nf_topo_options *options,
                                     struct nf_error *error)
{
    struct nf_topology *topology = nf_topology_create(source);

    topology->generated = !nf_topo_names_file(source) && nf_is_generator(source);
    bool ok = topology->generated ? nf_generate(topology, source, options->seed, error)
                                  : read_file(topology, options, error);
    if (ok && apply(topology, options, error))
        return topology;
    nf_topology_destroy(topology);
    return NULL;
}
