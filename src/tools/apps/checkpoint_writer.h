/* Writes a checkpoint that is laid out as another is, with other values. Its files appear only once
 * all of them are on the disk. */
#ifndef NF_TOOLS_APPS_CHECKPOINT_WRITER_H
#define NF_TOOLS_APPS_CHECKPOINT_WRITER_H

#include "tools/apps/npz.h"

/* A zeroed writer is closed. Its functions leave a failure's cause in `error`. */
struct nf_checkpoint_writer {
    const struct nf_checkpoint *pattern;
    enum nf_file_kind kind;
    struct nf_error *error;
    NF_LIST(struct nf_output *) outputs; /* The pattern's shards come first, in its order. */
    uint32_t begun;                      /* How many of the shards have their header. */
    struct nf_npz_writer *npz;
    const char *new_folder; /* A folder that is removed on failure, or NULL. */
    struct nf_arena arena;
};

/* The pattern's own format, unless that is raw and the path ends in .npy. */
struct nf_file_format nf_checkpoint_output_format(const struct nf_checkpoint *pattern,
                                                  const char *path);

/* `size` is the bytes of all elements, which are reserved. Close the writer even on failure. */
bool nf_checkpoint_writer_open(struct nf_checkpoint_writer *writer,
                               const struct nf_checkpoint *pattern, const char *path, uint64_t size,
                               struct nf_error *error);

/* Call it for each of the pattern's tensors in turn, and then append its elements. Only a single
 * array may change its type. */
bool nf_checkpoint_writer_begin(struct nf_checkpoint_writer *writer,
                                const struct nf_stored_tensor *tensor,
                                const struct nf_dtype *dtype);
bool nf_checkpoint_writer_append(struct nf_checkpoint_writer *writer, const void *bytes,
                                 size_t size);

bool nf_checkpoint_writer_commit(struct nf_checkpoint_writer *writer);

/* Drops what has not been committed. */
void nf_checkpoint_writer_close(struct nf_checkpoint_writer *writer);

#endif
