/* Writes the scripts for ip, tc and nft that set up one namespace of the lab. */
#ifndef NF_TOOLS_LAB_SCRIPTS_H
#define NF_TOOLS_LAB_SCRIPTS_H

#include "tools/lab/layout.h"

typedef void nf_script(FILE *script, const struct nf_lab *lab,
                       const struct nf_lab_namespace *netns);

/* For ip, run once outside the namespaces. It creates them all, and their devices. */
nf_script nf_script_wiring;
nf_script nf_script_routes;  /* For ip. */
nf_script nf_script_shaping; /* For tc. */
nf_script nf_script_rules;   /* For nft. */

/* For ip, after the circuits have changed. */
nf_script nf_script_circuits;

#endif
