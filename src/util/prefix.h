/* The files that `netfold exec` switches in, which lie in the prefix of this program. */
#ifndef NF_UTIL_PREFIX_H
#define NF_UTIL_PREFIX_H

#include "base/error.h"
#include "util/arena.h"

#include <limits.h>

/* These are in the library folder. */
#define NF_SHIM "libnetfold-mpi.so"
#define NF_PYTHON_HOOK "netfold/startup"
#define NF_NCCL_PLUGIN "libnccl-net-netfold.so"

bool nf_prefix_libraries(struct nf_arena *arena, char folder[PATH_MAX], struct nf_error *error);

#endif
