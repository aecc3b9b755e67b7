/* A YAML document, read against a fixed form, with the line in every error. */
#ifndef NF_PLANNING_TOPO_DOCUMENT_H
#define NF_PLANNING_TOPO_DOCUMENT_H

#include "planning/topo/topology.h"

#include <yaml.h>

struct nf_document {
    struct nf_topology *topology;
    struct nf_error *error;
    yaml_document_t yaml;
};

/* Aliases are not expanded. After success, close it. */
bool nf_document_open(struct nf_document *document, const char *text);
void nf_document_close(struct nf_document *document);

static inline uint32_t nf_line_of(const yaml_node_t *node)
{
    return (uint32_t)node->start_mark.line + 1;
}

#define nf_document_fail(document, node, ...) \
    nf_topo_fail((document)->topology, nf_line_of(node), (document)->error, __VA_ARGS__)

/* Passes on whether a value could be parsed, and adds the line if not. */
bool nf_document_parsed(struct nf_document *document, const yaml_node_t *node, bool ok);

/* A single value's text. For a list or a mapping it is one that no parser takes. */
const char *nf_text_of(const yaml_node_t *node);

/* Whether it is missing, or a key with nothing after it. */
bool nf_is_blank(const yaml_node_t *node);

/* Sets the value of each of `keys` that the mapping has, in a zeroed array. */
bool nf_document_fields(struct nf_document *document, const yaml_node_t *mapping, const char *what,
                        const char *const *keys, const yaml_node_t **values);

/* The items of a list. Anything else is a list of itself alone, unless it is blank. */
uint32_t nf_item_count(const yaml_node_t *list);
const yaml_node_t *nf_item(struct nf_document *document, const yaml_node_t *list, uint32_t index);

#endif
