/* A file that appears whole or not at all. It has no name until it is complete and on the disk, so
 * even a kill leaves nothing. Where a file system cannot do that, as with NFS, it has a hidden one.
 */
#ifndef NF_UTIL_OUTPUT_H
#define NF_UTIL_OUTPUT_H

#include "base/file.h"
#include "util/arena.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

/* A zeroed output is closed. An open one must not move. */
struct nf_output {
    struct nf_file file;
    struct nf_arena arena;
    FILE *stream; /* For sequential writing. */
    /* The output is a pipe, a device or standard output, which gets the bytes as they come. */
    bool direct;
    bool is_standard;   /* It is standard output. */
    const char *target; /* The path, with symbolic links resolved. */
    const char *folder;
    const char *hidden; /* Its temporary name, or NULL. */

    /* A thread flushes a large file to the disk as it grows, so that little is left for the end. */
    struct nf_flusher {
        uint64_t unflushed; /* Bytes written since the last flush. */
        bool runs;
        _Atomic bool stops;
        int failure; /* The errno of a failed flush, which the kernel reports only once. */
        sem_t work;
        pthread_t thread;
    } flusher;
};

/* "-" is standard output. `size` bytes are reserved, so that a full disk shows at once. It may be
 * 0, and must not exceed the final size. Close the output even on failure. */
bool nf_output_open(struct nf_output *output, const char *path, uint64_t size,
                    struct nf_error *error);

/* Write with one of these, or with the stream. */
bool nf_output_append(struct nf_output *output, const void *bytes, size_t size,
                      struct nf_error *error);
bool nf_output_write(struct nf_output *output, const void *bytes, size_t size, uint64_t offset,
                     struct nf_error *error);

/* Waits for the disk. Committing does so too, so this is needed only for files that must appear
 * together. */
bool nf_output_sync(struct nf_output *output, struct nf_error *error);

enum nf_commit {
    NF_AS_NEW, /* Fails if the name is taken. */
    NF_REPLACING
};

bool nf_output_commit(struct nf_output *output, enum nf_commit how, struct nf_error *error);

/* Drops what has not been committed. */
void nf_output_close(struct nf_output *output);

/* Makes a folder and those above it, where they are missing. */
bool nf_make_folder(const char *path, struct nf_error *error);

#endif
