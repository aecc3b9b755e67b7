/* What tenants may have, and which keys are revoked. docs/operating.md has the file's format. */
#ifndef NF_CONTROLLER_POLICY_H
#define NF_CONTROLLER_POLICY_H

#include "channel/key.h"
#include "util/arena.h"

#define NF_POLICY_VERSION 1

struct nf_quota {
    const char *tenant; /* "*" stands for every tenant without a line. */
    uint64_t memory;    /* In bytes, on all aggregators together. */
    uint64_t jobs;      /* How many jobs may have aggregators at once. */
    double weight;      /* Its jobs' weight, unless they ask for less. */
    uint32_t line;
};

/* A zeroed policy sets no limit. */
struct nf_policy {
    struct nf_arena arena;
    NF_LIST(struct nf_quota) quotas; /* Sorted by tenant. */
    NF_LIST(const char *) revoked;   /* Names and serials of keys, and names of tenants. */
};

/* Free its arena even if this fails. */
bool nf_policy_load(struct nf_policy *policy, const char *path, struct nf_error *error);

/* The operator's tenant is the empty one, and has no limits. */
struct nf_quota nf_policy_quota(const struct nf_policy *policy, const char *tenant);

/* Fails if the key with that name is revoked. */
bool nf_policy_allows(const struct nf_policy *policy, const char *key, struct nf_error *error);

#endif
