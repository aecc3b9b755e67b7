/* One job's trees, as a plan file has them: over named nodes. docs/planning.md has the format. */
#ifndef NF_PLAN_STORED_H
#define NF_PLAN_STORED_H

#include "proto/plan.h"

#include <jansson.h>

#define NF_PLAN_VERSION 1

struct nf_stored_tree {
    double share;      /* all add up to 1 */
    uint32_t *parents; /* of each node, or NF_ROOT or NF_ABSENT */
    uint32_t root;
    uint32_t depth;       /* the most edges from a node to the root */
    uint32_t fan_in;      /* the most children of a node, with a worker's own data */
    const json_t *routes; /* or NULL */
};

/* Nodes are numbered with the workers first. The others are aggregators. */
struct nf_stored_job {
    json_t *plan; /* which holds the texts */
    json_t *entry;
    const char *name;
    uint64_t rate; /* bits a second; 0 if the plan does not say */
    uint32_t workers;
    uint32_t nodes;
    json_t *names;
    json_t *numbers; /* by name */
    uint32_t tree_count;
    struct nf_stored_tree *trees;
};

/* Reads JSON as people save it. `source` names the text in errors. */
json_t *nf_plan_parse(const char *text, const char *source, struct nf_error *error);
json_t *nf_plan_load(const char *path, struct nf_error *error);

/* The entry of the job with that name, or with NULL the first. */
json_t *nf_plan_find_job(const json_t *plan, const char *name, struct nf_error *error);

/* Checks that each tree is one, and holds every worker. Free the job even if this fails. */
bool nf_stored_read(struct nf_stored_job *job, json_t *plan, json_t *entry, struct nf_error *error);
void nf_stored_free(struct nf_stored_job *job);

static inline const char *nf_stored_name(const struct nf_stored_job *job, uint32_t node)
{
    return json_string_value(json_array_get(job->names, node));
}

/* NULL if the plan gives the node none. */
const char *nf_stored_address(const struct nf_stored_job *job, uint32_t node);

/* The same for two files if they give the job the same trees. */
uint32_t nf_stored_hash(const struct nf_stored_job *job);

#endif
