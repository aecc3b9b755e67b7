/* NumPy's .npz is a ZIP archive of .npy files. libarchive reads and writes it. */
#ifndef NF_TOOLS_APPS_NPZ_H
#define NF_TOOLS_APPS_NPZ_H

#include "tools/apps/checkpoint.h"
#include "util/output.h"

/* An archive may expand to this many times its size, or to the allowance if that is more. */
#define NF_NPZ_EXPANSION_MAX 100
#define NF_NPZ_ALLOWANCE (256 * NF_MIB)

/* Checks each member's CRC, and adds it to the checkpoint. One that is compressed is unpacked into
 * a scratch file, since the ranks must read their arrays in one order. */
bool nf_npz_read(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                 struct nf_error *error);

/* Writes an archive without compression. Its functions leave a failure's cause in `error`. */
struct nf_npz_writer;

/* Returns NULL on failure. */
struct nf_npz_writer *nf_npz_writer_create(struct nf_output *output, struct nf_error *error);

/* Starts an array's member, to which `size` bytes must then be appended. */
bool nf_npz_writer_begin(struct nf_npz_writer *writer, const char *name, uint64_t size);
bool nf_npz_writer_append(struct nf_npz_writer *writer, const void *bytes, size_t size);
bool nf_npz_writer_finish(struct nf_npz_writer *writer);

/* NULL is allowed. */
void nf_npz_writer_destroy(struct nf_npz_writer *writer);

#endif
