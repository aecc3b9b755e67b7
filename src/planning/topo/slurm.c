#include "planning/topo/slurm.h"

#include "base/units.h"
#include "planning/topo/hostlist.h"

#include <string.h>

#define SPACE " \t\n"

struct builder {
    struct nf_topology *topology;
    struct nf_error *error;
    nf_slurm_units *units;
    struct nf_arena arena;
    uint64_t links; /* The number of links to hosts. */
};

#define fail(builder, unit, ...) \
    nf_topo_fail((builder)->topology, (unit)->line, (builder)->error, __VA_ARGS__)

/* Outside brackets, a space separates names as a comma does. */
static const char *part_names(struct builder *builder, const char *text)
{
    char *list = nf_arena_print(&builder->arena, "%s", text ? text : "");
    bool inside = false;

    for (char *at = list; *at; at++) {
        inside = *at == '[' || (inside && *at != ']');
        if (!inside && strchr(SPACE, *at))
            *at = ',';
    }
    return list;
}

static bool add_host(struct builder *builder, const char *name, uint32_t line)
{
    struct nf_topology *topology = builder->topology;
    uint32_t known = nf_topo_find(topology, name);

    if (known == NF_NONE)
        return nf_topo_add_node(topology, (struct nf_topo_node){name, .line = line},
                                builder->error);
    nf_topo_warn_of_renaming(topology, line, name, nf_topo_name(topology, known));
    return true;
}

static bool add_hosts(struct builder *builder, struct nf_slurm_unit *unit)
{
    nf_names names = {0};
    bool ok = nf_hostlist_expand(builder->topology, unit->line, part_names(builder, unit->hosts),
                                 &builder->arena, &names, builder->error);

    builder->links += names.count;
    if (builder->links > NF_TOPO_LINKS_MAX)
        return fail(builder, unit, "there are more than %d links", NF_TOPO_LINKS_MAX);
    for (uint32_t i = 0; ok && i < names.count; i++)
        ok = add_host(builder, names.at[i], unit->line);
    return ok;
}

static bool add_switch(struct builder *builder, struct nf_slurm_unit *unit)
{
    unit->node = builder->topology->nodes.count;
    return unit->kind == NF_SLURM_RING ||
           nf_topo_add_node(
               builder->topology,
               (struct nf_topo_node){unit->name, .line = unit->line, .is_switch = true},
               builder->error);
}

/* Slurm gives LinkSpeed no unit, so it counts only where someone has written one. */
static bool add_link(struct builder *builder, const struct nf_slurm_unit *unit, uint32_t a,
                     uint32_t b)
{
    struct nf_topo_link link = {{a, b}, .line = unit->line};
    const char *speed = unit->speed;

    if (speed && speed[strspn(speed, "0123456789")] &&
        !nf_parse_rate("LinkSpeed", speed, &link.rate, builder->error))
        return fail(builder, unit, "%s", builder->error->message);
    return nf_topo_add_link(builder->topology, link, builder->error);
}

static bool link_to_switch(struct builder *builder, const struct nf_slurm_unit *unit,
                           const nf_numbers *below)
{
    uint32_t first = builder->topology->links.count;

    for (uint32_t i = 0; i < below->count; i++) {
        uint32_t arc = nf_topo_find_arc(builder->topology, below->at[i], unit->node);
        /* Slurm ignores repeated names in a list. */
        bool repeated = arc != NF_NONE && arc / 2 >= first;

        if (!repeated && !add_link(builder, unit, below->at[i], unit->node))
            return false;
    }
    return true;
}

/* Each host is linked to the next, and the last to the first. A ring of two has one link. */
static bool link_in_ring(struct builder *builder, const struct nf_slurm_unit *unit,
                         const nf_numbers *hosts)
{
    for (uint32_t i = 0; i < hosts->count; i++) {
        uint32_t host = hosts->at[i];
        uint32_t next = hosts->at[(i + 1) % hosts->count];

        if (host != next && nf_topo_find_arc(builder->topology, host, next) == NF_NONE &&
            !add_link(builder, unit, host, next))
            return false;
    }
    return true;
}

static bool find_members(struct builder *builder, const struct nf_slurm_unit *unit,
                         const char *list, nf_numbers *members)
{
    return nf_hostlist_find(builder->topology, unit->line, part_names(builder, list),
                            &builder->arena, members, builder->error);
}

static bool add_links(struct builder *builder, struct nf_slurm_unit *unit)
{
    nf_numbers members = {0};

    return find_members(builder, unit, unit->hosts, &members) &&
           find_members(builder, unit, unit->switches, &members) &&
           (unit->kind == NF_SLURM_RING ? link_in_ring : link_to_switch)(builder, unit, &members);
}

static bool for_each(struct builder *builder,
                     bool (*step)(struct builder *, struct nf_slurm_unit *))
{
    for (uint32_t i = 0; i < builder->units->count; i++) {
        if (!step(builder, &builder->units->at[i]))
            return false;
    }
    return true;
}

/* The file does not say what joins the blocks, so one switch is assumed. */
static bool join_blocks(struct builder *builder)
{
    struct nf_topology *topology = builder->topology;
    const nf_slurm_units *units = builder->units;
    uint32_t core = topology->nodes.count;
    bool ok = true;

    for (uint32_t i = 0; ok && units->count > 1 && i < units->count; i++) {
        struct nf_topo_link link = {{units->at[i].node, core}, .line = units->at[i].line};

        if (units->at[i].kind != NF_SLURM_BLOCK)
            continue;
        if (core == topology->nodes.count)
            ok = nf_topo_import_node(
                topology, (struct nf_topo_node){"core", .line = link.line, .is_switch = true},
                builder->error);
        ok = ok && nf_topo_add_link(topology, link, builder->error);
    }
    return ok;
}

bool nf_slurm_build(struct nf_topology *topology, nf_slurm_units *units, struct nf_error *error)
{
    struct builder builder = {topology, error, units};
    bool ok = for_each(&builder, add_hosts) && for_each(&builder, add_switch) &&
              for_each(&builder, add_links) && join_blocks(&builder);

    nf_arena_free(&builder.arena);
    return ok;
}
