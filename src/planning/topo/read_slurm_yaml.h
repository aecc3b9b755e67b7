/* Slurm's topology.yaml: a list of named topologies, each a tree, blocks, rings or flat. */
#ifndef NF_PLANNING_TOPO_READ_SLURM_YAML_H
#define NF_PLANNING_TOPO_READ_SLURM_YAML_H

#include "planning/topo/document.h"
#include "planning/topo/load.h"

/* Fills the document's topology with one of those in the list. */
bool nf_read_slurm_yaml(struct nf_document *document, const yaml_node_t *list,
                        const struct nf_topo_options *options);

#endif
