#ifndef NF_INFERENCE_RUNNER_CONFINE_H
#define NF_INFERENCE_RUNNER_CONFINE_H

#include "base/error.h"

/* From here on, this thread and those that it starts can only compute, and use the descriptors that
 * are open: they cannot open a file or a socket, or start or signal a process. The process
 * may take `memory` bytes more, and is the first that the kernel ends for want of memory. */
bool nf_confine(uint64_t memory, struct nf_error *error);

#endif
