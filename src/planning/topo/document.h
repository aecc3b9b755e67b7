/* Reads a YAML document against a fixed schema. Every error names its line. */
#ifndef NF_PLANNING_TOPO_DOCUMENT_H
#define NF_PLANNING_TOPO_DOCUMENT_H

#include "planning/topo/topology.h"

#include <yaml.h>

struct nf_document {
    struct nf_topology *topology;
    struct nf_error *error;
    yaml_document_t yaml;
};

/* Aliases are not expanded. The text may be modified. Close the document only if this succeeds. */
bool nf_document_open(struct nf_document *document, char *text);
void nf_document_close(struct nf_document *document);

static inline uint32_t nf_line_of(const yaml_node_t *node)
{
    return (uint32_t)node->start_mark.line + 1;
}

#define nf_document_fail(document, node, ...) \
    nf_topo_fail((document)->topology, nf_line_of(node), (document)->error, __VA_ARGS__)

/* Returns `ok`, the result of parsing a value. If that is false, it adds the node's line to the
 * error. */
bool nf_document_parsed(struct nf_document *document, const yaml_node_t *node, bool ok);

/* Returns a scalar's text. For a list or a mapping, it returns a text that no parser accepts. */
const char *nf_text_of(const yaml_node_t *node);

/* Whether the node is missing, or is the empty value of a key. */
bool nf_is_blank(const yaml_node_t *node);

/* For each of `keys` that the mapping has, sets the entry of `values`, which must be zeroed. */
bool nf_document_fields(struct nf_document *document, const yaml_node_t *mapping, const char *what,
                        const char *const *keys, const yaml_node_t **values);

/* These two give the items of a list. Any other node counts as a list of one item, or of none if it
 * is blank. */
uint32_t nf_item_count(const yaml_node_t *list);
const yaml_node_t *nf_item(struct nf_document *document, const yaml_node_t *list, uint32_t index);

#endif
