/* Tries each system call that shared memory needs, since a sandbox may refuse any of them. */
#ifndef NF_TRANSPORT_SHM_SELF_TEST_H
#define NF_TRANSPORT_SHM_SELF_TEST_H

#include "base/error.h"

/* Whether this process can make a segment, pass it through a doorbell, and map it. If not, `why`
 * names what was refused. A shortage of descriptors or memory is no refusal. */
bool nf_shm_works(struct nf_error *why);

#endif
