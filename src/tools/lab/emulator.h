/* A circuit switch for the lab. It takes the SCPI that the driver sends, and rewires the links. */
#ifndef NF_TOOLS_LAB_EMULATOR_H
#define NF_TOOLS_LAB_EMULATOR_H

#include "tools/lab/layout.h"

/* Serves one connection at a time, until a signal ends the process. `topology` is the lab's. */
bool nf_emulator_run(int listener, struct nf_lab *lab, struct nf_topology *topology,
                     struct nf_error *error);

#endif
