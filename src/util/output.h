/* A file that appears whole or not at all. It has no name until it is complete and on the disk, so
 * even a kill leaves nothing. Where a file system cannot do that, as with NFS, it has a hidden one.
 */
#ifndef NF_UTIL_OUTPUT_H
#define NF_UTIL_OUTPUT_H

#include "util/arena.h"
#include "util/file.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

/* Zero is a closed one. An open one must not move. */
struct nf_output {
    struct nf_file file;
    struct nf_arena arena;
    FILE *stream;     /* for writing from the start on */
    bool direct;      /* to a pipe, a device or standard output, which get the bytes as they come */
    bool is_standard; /* output */
    const char *target; /* the path, with links followed */
    const char *folder;
    const char *hidden; /* its name for now, or NULL */

    /* A thread takes a large file to the disk as it grows, so that little is left for the end. */
    struct nf_flusher {
        uint64_t unflushed; /* bytes */
        bool runs;
        _Atomic bool stops;
        int failure; /* an errno, which the kernel tells only once */
        sem_t work;
        pthread_t thread;
    } flusher;
};

/* "-" is standard output. `size` is reserved, so that a full disk shows at once. It may be 0, and
 * must not be too much. Close the output even on failure. */
bool nf_output_open(struct nf_output *output, const char *path, uint64_t size,
                    struct nf_error *error);

/* Write with one of these, or with the stream. */
bool nf_output_append(struct nf_output *output, const void *bytes, size_t size,
                      struct nf_error *error);
bool nf_output_write(struct nf_output *output, const void *bytes, size_t size, uint64_t offset,
                     struct nf_error *error);

/* Waits for the disk. Committing does so too: this is for files that are to appear together. */
bool nf_output_sync(struct nf_output *output, struct nf_error *error);

enum nf_commit {
    NF_AS_NEW, /* fails if the name is taken */
    NF_REPLACING
};

bool nf_output_commit(struct nf_output *output, enum nf_commit how, struct nf_error *error);

/* Drops what has not been committed. */
void nf_output_close(struct nf_output *output);

/* Makes a folder and those above it, where they are missing. */
bool nf_make_folder(const char *path, struct nf_error *error);

#endif
