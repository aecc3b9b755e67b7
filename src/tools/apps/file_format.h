/* Tells a file's format, so that a header or an archive is never taken for raw numbers. */
#ifndef NF_TOOLS_APPS_FILE_FORMAT_H
#define NF_TOOLS_APPS_FILE_FORMAT_H

#include "base/file.h"

enum nf_file_kind {
    NF_FILE_RAW, /* Nothing marks it as anything else. */
    NF_FILE_NPY,
    NF_FILE_NPZ,
    NF_FILE_SAFETENSORS,
    NF_FILE_PYTORCH,
    NF_FILE_FOREIGN /* Any other format that is known, and that netfold does not read. */
};

struct nf_file_format {
    enum nf_file_kind kind;
    const char *name; /* Such as "an HDF5 file". */
};

/* Goes by the name alone. */
struct nf_file_format nf_file_format_named(const char *path);

/* Goes by the first bytes, and by the name where those say nothing. */
bool nf_file_format_read(struct nf_file_format *format, const struct nf_file *file,
                         struct nf_error *error);

/* Sets an error that has the command which converts a PyTorch file. Returns false. */
bool nf_refuse_pytorch(const char *path, struct nf_error *error);

/* Ignores the letters' case. */
bool nf_has_suffix(const char *path, const char *suffix);

#endif
