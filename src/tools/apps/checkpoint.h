/* A checkpoint is a list of named tensors, whose elements stay on the disk until they are read. A
 * .npy or raw file is one with a single tensor, whose name is empty. */
#ifndef NF_TOOLS_APPS_CHECKPOINT_H
#define NF_TOOLS_APPS_CHECKPOINT_H

#include "tools/apps/file_format.h"
#include "tools/apps/npy.h"

#define NF_TENSORS_MAX 500000

struct nf_stored_tensor {
    const char *name;
    const char *description; /* Such as "float32 of shape (3, 4)". */
    const struct nf_dtype *dtype;
    bool opaque; /* netfold does not know its type, and `dtype` and `count` are of its bytes. */
    bool swapped;
    bool fortran;
    uint32_t axes;
    const uint64_t *shape;
    uint64_t count;
    const struct nf_file *file;
    uint64_t offset;
};

/* A zeroed checkpoint is closed. */
struct nf_checkpoint {
    const char *path;
    struct nf_file_format format;
    const char *folder;                       /* It is NULL for a single file. */
    const char *index;                        /* The path of the shards' index, or NULL. */
    NF_LIST(const char *) companions;         /* The paths of a folder's settings and tokenizer. */
    NF_LIST(struct nf_file *) files;          /* The shards, and then any scratch files. */
    NF_LIST(struct nf_stored_tensor) tensors; /* In the order in which they are stored. */
    struct nf_stored_tensor **by_name;
    struct nf_arena arena;
};

/* What to make of a file that has no header. */
struct nf_raw_reading {
    const struct nf_dtype *dtype; /* Without it, such a file is refused. */
    bool always;                  /* Only a name that ends in .npy marks a file as not raw. */
};

/* Opens a file, a model's folder or an index of shards, and checks all but the values. Close the
 * checkpoint even on failure. */
bool nf_checkpoint_open(struct nf_checkpoint *checkpoint, const char *path,
                        struct nf_raw_reading raw, struct nf_error *error);
void nf_checkpoint_close(struct nf_checkpoint *checkpoint);

static inline bool nf_checkpoint_is_one_array(const struct nf_checkpoint *checkpoint)
{
    return checkpoint->format.kind == NF_FILE_RAW || checkpoint->format.kind == NF_FILE_NPY;
}

/* Returns NULL if there is none of that name. */
struct nf_stored_tensor *nf_checkpoint_find(const struct nf_checkpoint *checkpoint,
                                            const char *name);

/* For messages: "tensor 'bias' of model.npz", or the path of a single array. */
const char *nf_checkpoint_label(struct nf_checkpoint *checkpoint, const char *name);

/* Makes a scratch copy of a tensor of Fortran's order in C's, from which it is then read. */
bool nf_checkpoint_transpose(struct nf_checkpoint *checkpoint, struct nf_stored_tensor *tensor,
                             struct nf_error *error);

/* Reads elements, and leaves them little-endian. */
bool nf_stored_tensor_load(const struct nf_stored_tensor *tensor, void *elements, uint64_t first,
                           uint64_t count, struct nf_error *error);

struct nf_array nf_stored_tensor_array(const struct nf_stored_tensor *tensor);

/* ---- For the readers of the formats ---- */

/* Returns a closed file that the checkpoint owns. */
struct nf_file *nf_checkpoint_add_file(struct nf_checkpoint *checkpoint);

/* An array with an `unknown_type` becomes an opaque tensor of `count` bytes. */
bool nf_checkpoint_add(struct nf_checkpoint *checkpoint, const char *name,
                       const struct nf_array *array, const struct nf_file *file,
                       struct nf_error *error);

/* Makes nf_checkpoint_find() work. Fails unless there are tensors, and their names differ. */
bool nf_checkpoint_sort_names(struct nf_checkpoint *checkpoint, struct nf_error *error);

#endif
