/* A list of plugins' operators. In a job, entry i has the number NETFOLD_FIRST_PLUGIN_OP + i. */
#ifndef NF_REDUCE_CATALOG_H
#define NF_REDUCE_CATALOG_H

#include "base/error.h"
#include "reduce/kernels.h"

#define NF_OPERATORS_MAX 64 /* A set of operators must fit in one word. */
#define NF_OPERATOR_NAME_SIZE 32
#define NF_ELEMENT_MAX 512 /* In bytes. It is the payload at an MTU of 576. */

struct nf_operator {
    char name[NF_OPERATOR_NAME_SIZE];
    uint32_t type;
    uint32_t size;
    uint32_t version; /* The version of its plugin. */
    bool commutative;
    nf_combine_fn fold; /* This is NULL at an aggregator that lacks the operator. */
};

struct nf_catalog {
    uint32_t count;
    struct nf_operator operators[NF_OPERATORS_MAX];
};

/* Fills the catalog from each *.so in `folder`, sorted by name, type and size. The code stays
 * loaded for the process's life. */
bool nf_catalog_load(struct nf_catalog *catalog, const char *folder, struct nf_error *error);

/* The entry with the same name, type and size, or NULL. */
const struct nf_operator *nf_catalog_find(const struct nf_catalog *catalog,
                                          const struct nf_operator *like);

/* Returns the entry for an operator's number, or NULL. The catalog may be NULL too. */
static inline const struct nf_operator *nf_catalog_get(const struct nf_catalog *catalog,
                                                       unsigned op)
{
    unsigned index = op - NETFOLD_FIRST_PLUGIN_OP;

    return catalog && index < catalog->count ? &catalog->operators[index] : NULL;
}

/* The name of any operator. */
static inline const char *nf_catalog_name(const struct nf_catalog *catalog, unsigned op)
{
    const struct nf_operator *entry = nf_catalog_get(catalog, op);

    return entry ? entry->name : nf_op_name(op);
}

#endif
