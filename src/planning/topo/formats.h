/* The readers of the topology formats. Each fills an empty topology. */
#ifndef NF_PLANNING_TOPO_FORMATS_H
#define NF_PLANNING_TOPO_FORMATS_H

#include "base/keywords.h"
#include "planning/topo/load.h"

#define NF_TOPO_DEPTH_MAX 32 /* The deepest nesting of YAML or XML. */
#define NF_TOPO_FILE_MAX (64 * NF_MIB)

struct nf_topo_file {
    char *text; /* As nf_text_read() gives it. A reader may modify it. */
    /* The bytes themselves, for a format that declares its encoding. A NUL follows them. */
    const char *bytes;
    bool has_byte_order_mark; /* The mark is gone, and `bytes` are UTF-8. */
    const struct nf_topo_options *options;
};

typedef bool nf_topo_reader(struct nf_topology *topology, const struct nf_topo_file *file,
                            struct nf_error *error);

/* nf_read_yaml() reads both netfold's YAML and Slurm's. */
nf_topo_reader nf_read_yaml, nf_read_slurm, nf_read_ibnetdiscover, nf_read_graphml;

/* Whether the text starts with a generator's name. */
bool nf_is_generator(const char *text);
bool nf_generate(struct nf_topology *topology, const char *text, uint64_t seed,
                 struct nf_error *error);

/* Writes YAML that reads back as the same topology. */
void nf_write_yaml(const struct nf_topology *topology, FILE *file);

#endif
