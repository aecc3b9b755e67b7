/* One job's trees as a plan file has them, over named nodes. docs/planning.md has the format. */
#ifndef NF_PLAN_STORED_H
#define NF_PLAN_STORED_H

#include "base/numbers.h"
#include "proto/plan.h"

#include <jansson.h>

#define NF_PLAN_VERSION 1

struct nf_stored_tree {
    double share;      /* The shares of all trees add up to 1. */
    uint32_t *parents; /* Each node's parent, or NF_ROOT or NF_ABSENT. */
    uint32_t root;
    uint32_t depth;       /* The most edges from a node to the root. */
    uint32_t fan_in;      /* The most children of any node, counting a worker's own data. */
    const json_t *routes; /* May be NULL. */
    nf_time round_trip;   /* Over the links' delays, or 0 if the plan does not say. */
};

/* Nodes are numbered with the workers first. The others are aggregators. */
struct nf_stored_job {
    json_t *plan; /* It owns the strings. */
    json_t *entry;
    const char *name;
    uint64_t rate; /* In bits a second, or 0 if the plan does not say. */
    uint32_t workers;
    uint32_t nodes;
    json_t *names;
    json_t *numbers; /* Each node's number, by its name. */
    uint32_t tree_count;
    struct nf_stored_tree *trees;
};

/* These parse a plan's JSON. `source` names the text in errors. */
json_t *nf_plan_parse(const char *text, const char *source, struct nf_error *error);
json_t *nf_plan_load(const char *path, struct nf_error *error);

/* Returns the entry of the job with that name, or the first job's if `name` is NULL. */
json_t *nf_plan_find_job(const json_t *plan, const char *name, struct nf_error *error);

/* Checks that each tree is a valid tree, and holds every worker. Free the job even if this
 * fails. */
bool nf_stored_read(struct nf_stored_job *job, json_t *plan, json_t *entry, struct nf_error *error);
void nf_stored_free(struct nf_stored_job *job);

static inline const char *nf_stored_name(const struct nf_stored_job *job, uint32_t node)
{
    return json_string_value(json_array_get(job->names, node));
}

/* Returns NULL if the plan gives the node no address. */
const char *nf_stored_address(const struct nf_stored_job *job, uint32_t node);

/* Records a tree's round trip, in the plan too. */
void nf_stored_set_round_trip(struct nf_stored_job *job, uint32_t tree, nf_time round_trip);

/* Two files give the same hash if they give the job the same trees. */
uint32_t nf_stored_hash(const struct nf_stored_job *job);

#endif
