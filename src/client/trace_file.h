/* The file of NETFOLD_TRACE: a JSON array in the Trace Event Format, with one event to a line.
 *
 * Any number of processes append to it, on any hosts that share its file system. After each append
 * it is whole JSON again. Every call may block for as long as the file system does. */
#ifndef NF_CLIENT_TRACE_FILE_H
#define NF_CLIENT_TRACE_FILE_H

#include "base/error.h"

/* No line is longer. Each has the form ",{...}\n". */
#define NF_TRACE_LINE_MAX 4096

/* Returns a descriptor, or -1. */
int nf_trace_file_open(const char *path, struct nf_error *error);

/* Starts a new trace, unless another process still has the file. Refuses any other kind of file. */
bool nf_trace_file_join(int fd, struct nf_error *error);

/* Appends whole lines. If the disk fills, or the file would exceed `limit` bytes, it takes some of
 * them, and fails. */
bool nf_trace_file_append(int fd, const char *lines, size_t size, uint64_t limit,
                          struct nf_error *error);

#endif
