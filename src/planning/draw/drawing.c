#include "planning/draw/drawing.h"

#include "base/units.h"
#include "util/filter.h"
#include "util/svg.h"

#include <math.h>
#include <stdlib.h>

#define NODES_MAX 400
#define LINKS_MAX 1200
/* With more links than this, loads are shown only by colours and tooltips. */
#define LABELLED_MAX 64
#define TREES_MAX 12 /* The most trees drawn, over all jobs. */
#define TIMEOUT (120 * NF_SECOND)

struct drawing {
    const struct nf_audit *audit;
    const struct nf_topology *topology;
    FILE *dot;
    uint32_t first; /* The Graphviz id of node 0 in this panel. */
};

/* Writes text that goes inside quotes, where Graphviz reads entities and expands backslashes. */
static void write_text(FILE *dot, const char *text)
{
    while (*text) {
        bool is_ampersand = *text == '&';

        fputs(*text == '"' || *text == '\\' ? "\\" : "", dot);
        text = nf_svg_character(dot, text);
        fputs(is_ampersand ? "amp;" : "", dot);
    }
}

static const char *colour_of(double fullness)
{
    return fullness >= 0.995  ? "#d55e00"
           : fullness >= 0.75 ? "#e69f00"
           : fullness > 0     ? "#0072b2"
                              : "#cccccc";
}

static void write_node(const struct drawing *drawing, uint32_t node)
{
    const struct nf_topo_node *own = &drawing->topology->nodes.at[node];
    const struct nf_limit *ingress =
        &drawing->audit->limits[2 * drawing->topology->links.count + node];

    fprintf(drawing->dot, "n%u [shape=%s fillcolor=\"%s\" label=\"", drawing->first + node,
            own->is_switch ? "box" : "ellipse", own->aggregates ? "#c9ebdd" : "white");
    write_text(drawing->dot, own->name);
    if (drawing->first == 0 && ingress->capacity > 0)
        fprintf(drawing->dot, "\\n%.0f%%\" color=\"%s", 100 * ingress->load / ingress->capacity,
                colour_of(ingress->load / ingress->capacity));
    fputs("\"]\n", drawing->dot);
}

/* Each link shows its fuller direction. */
static void write_network(const struct drawing *drawing)
{
    const struct nf_topology *topology = drawing->topology;

    fprintf(drawing->dot,
            "subgraph cluster_0 { label=\"Link loads: red is full, grey is idle; green nodes "
            "aggregate%s; edge [dir=none]\n",
            topology->circuits.count > 0 ? "; dashed links are optical circuits\"; labelloc=b"
                                         : "\"");
    for (uint32_t node = 0; node < topology->nodes.count; node++)
        write_node(drawing, node);
    for (uint32_t arc = 0; arc < 2 * topology->links.count; arc += 2) {
        const struct nf_limit *ways = &drawing->audit->limits[arc];
        const uint32_t *ends = topology->links.at[arc / 2].ends;
        bool flip = topology->nodes.at[ends[0]].tier > topology->nodes.at[ends[1]].tier;
        double fullness = fmax(ways[0].load, ways[1].load) / ways->capacity;

        fprintf(drawing->dot,
                "n%u -> n%u [color=\"%s\" penwidth=%.1f tooltip=\"%.0f%% of %s\" %s=\"%.0f%%\"",
                ends[!flip], ends[flip], colour_of(fullness), 1 + 2 * fullness, 100 * fullness,
                nf_show_rate(ways->capacity).text,
                topology->links.count <= LABELLED_MAX ? "headlabel" : "comment", 100 * fullness);
        if (topology->links.at[arc / 2].circuits > 0)
            fprintf(drawing->dot, " style=dashed constraint=false xlabel=\"%u×\"",
                    topology->links.at[arc / 2].circuits);
        fputs("]\n", drawing->dot);
    }
    fputs("}\n", drawing->dot);
}

static void write_tree(struct drawing *drawing, const struct nf_audited_job *job, uint32_t index)
{
    const struct nf_stored_tree *tree = &job->stored.trees[index];

    drawing->first += NODES_MAX;
    fprintf(drawing->dot, "subgraph cluster_%u { label=\"", drawing->first);
    write_text(drawing->dot, job->stored.name);
    fprintf(drawing->dot, ": tree %u of %u, %.1f%% of %s\"\n", index + 1, job->stored.tree_count,
            100 * tree->share, nf_show_rate(job->rate).text);
    for (uint32_t node = 0; node < job->stored.nodes; node++) {
        if (tree->parents[node] != NF_ABSENT)
            write_node(drawing, job->nodes[node]);
        if (tree->parents[node] < job->stored.nodes)
            fprintf(drawing->dot, "n%u -> n%u\n", drawing->first + job->nodes[tree->parents[node]],
                    drawing->first + job->nodes[node]);
    }
    fputs("}\n", drawing->dot);
}

char *nf_draw(const struct nf_audit *audit, struct nf_error *error)
{
    const struct nf_topology *topology = audit->topology;
    static char *const command[] = {"dot", "-Tsvg", NULL};
    char *text = NULL;
    size_t size = 0;

    if (topology->nodes.count > NODES_MAX || topology->links.count > LINKS_MAX) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "a drawing holds up to %d nodes and %d links",
                     NODES_MAX, LINKS_MAX);
        return NULL;
    }
    struct drawing drawing = {audit, topology, open_memstream(&text, &size)};
    if (!drawing.dot) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    fputs("digraph plan { packmode=\"array_u2\"; pack=24; nodesep=0.15; ranksep=0.4\n"
          "graph [fontname=Helvetica fontsize=12 labelloc=t color=\"#dddddd\"]\n"
          "node [fontname=Helvetica fontsize=10 style=filled height=0.3 width=0.4 margin=0.04]\n"
          "edge [fontname=Helvetica fontsize=8 arrowsize=0.5 dir=back labeldistance=2]\n",
          drawing.dot);
    write_network(&drawing);
    for (uint32_t i = 0; i < nf_min(topology->jobs.count, TREES_MAX); i++) {
        uint64_t most = nf_max(TREES_MAX / topology->jobs.count, 1);

        for (uint32_t j = 0; j < nf_min(audit->jobs[i].stored.tree_count, most); j++)
            write_tree(&drawing, &audit->jobs[i], j);
    }
    fputs("}\n", drawing.dot);
    char *svg = fclose(drawing.dot) == 0 || nf_fail_memory(error)
                    ? nf_filter(command, text, TIMEOUT, error)
                    : NULL;
    if (!svg && error->status == NETFOLD_ERR_SYSTEM)
        nf_error_set(error, error->status, "drawing needs Graphviz: %s", error->message);
    free(text);
    return svg;
}
