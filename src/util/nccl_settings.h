/* What the user and the system have told NCCL. */
#ifndef NF_UTIL_NCCL_SETTINGS_H
#define NF_UTIL_NCCL_SETTINGS_H

#include "util/arena.h"

/* A variable's value as NCCL finds it, in the environment or its configuration files, or NULL. */
const char *nf_nccl_setting(struct nf_arena *arena, const char *name);

/* The plugin that NCCL has been given, unless it is netfold's. Otherwise NULL. */
const char *nf_other_nccl_plugin(struct nf_arena *arena);

#endif
