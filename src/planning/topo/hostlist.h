/* Lists of names as Slurm writes them: "login,rack[1-2]-n[01-16,20]". */
#ifndef NF_PLANNING_TOPO_HOSTLIST_H
#define NF_PLANNING_TOPO_HOSTLIST_H

#include "planning/topo/topology.h"

typedef NF_LIST(const char *) nf_names;

/* Expands the text, and appends the names to the list. Errors name the given line. */
bool nf_hostlist_expand(const struct nf_topology *topology, uint32_t line, const char *text,
                        struct nf_arena *arena, nf_names *names, struct nf_error *error);

/* Expands the text, and appends the numbers of those nodes, which must exist. */
bool nf_hostlist_find(const struct nf_topology *topology, uint32_t line, const char *text,
                      struct nf_arena *arena, nf_numbers *nodes, struct nf_error *error);

/* Whether `next` is `name` with its last number one higher. */
bool nf_hostlist_follows(const char *name, const char *next);

/* The shortest text for a run of names that follow each other. */
const char *nf_hostlist_join(const char *first, const char *last, struct nf_arena *arena);

#endif
