/* The namespaces that hold a lab. All its processes, mounts and links live inside them, so the
 * kernel removes everything when the first process ends, however that happens. */
#ifndef NF_TOOLS_LAB_SANDBOX_H
#define NF_TOOLS_LAB_SANDBOX_H

#include "base/error.h"

/* Returns only in a child, which is process 1 of the sandbox, or on failure. The calling process
 * waits for that child, passes signals on to it, and exits with its status. */
bool nf_sandbox_enter(struct nf_error *error);

/* Moves this process to the sandbox's network namespace of that name, and takes it as hostname. */
bool nf_sandbox_visit(const char *name, struct nf_error *error);

/* Replaces a file's contents, in one write. */
bool nf_write_file(const char *path, const char *text, struct nf_error *error);

#endif
