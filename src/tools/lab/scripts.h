/* What ip, tc and nft are told, for one place of the lab. */
#ifndef NF_TOOLS_LAB_SCRIPTS_H
#define NF_TOOLS_LAB_SCRIPTS_H

#include "tools/lab/layout.h"

typedef void nf_script(FILE *script, const struct nf_lab *lab, const struct nf_lab_place *place);

nf_script nf_script_wiring;  /* ip, once, outside any place: makes them all, and their devices */
nf_script nf_script_routes;  /* ip */
nf_script nf_script_shaping; /* tc */
nf_script nf_script_rules;   /* nft */

/* For ip, after the circuits have changed. */
nf_script nf_script_circuits;

#endif
