/* The readers of the topology formats. Each fills an empty topology, and may modify the text. */
#ifndef NF_PLANNING_TOPO_FORMATS_H
#define NF_PLANNING_TOPO_FORMATS_H

#include "base/keywords.h"
#include "planning/topo/topology.h"

#define NF_TOPO_DEPTH_MAX 32 /* The deepest nesting of YAML or XML. */
#define NF_TOPO_FILE_MAX (64 * NF_MIB)

bool nf_read_yaml(struct nf_topology *topology, char *text, struct nf_error *error);
bool nf_read_slurm(struct nf_topology *topology, char *text, struct nf_error *error);
bool nf_read_ibnetdiscover(struct nf_topology *topology, char *text, struct nf_error *error);
bool nf_read_graphml(struct nf_topology *topology, char *text, struct nf_error *error);

/* Whether the text starts with a generator's name. */
bool nf_is_generator(const char *text);
bool nf_generate(struct nf_topology *topology, const char *text, uint64_t seed,
                 struct nf_error *error);

/* Writes YAML that reads back as the same topology. */
void nf_write_yaml(const struct nf_topology *topology, FILE *file);

#endif
