/* `netfold plan --compare`: every algorithm on the same topologies. */
#ifndef NF_CLI_COMPARE_H
#define NF_CLI_COMPARE_H

#include "cli/network.h"

enum nf_table_form {
    NF_PLAIN,
    NF_CSV,
    NF_JSON
};

/* Returns the exit status. */
int nf_compare(const char *source, struct nf_network_flags flags, uint64_t seeds,
               enum nf_table_form form);

#endif
