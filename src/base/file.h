/* Regular files, which are read and written at any offset. */
#ifndef NF_BASE_FILE_H
#define NF_BASE_FILE_H

#include "base/error.h"

/* A zeroed file is closed. */
struct nf_file {
    const char *path;
    int fd;
    uint64_t size; /* Its size when it was opened. */
    bool is_open;
};

/* Opens a file for reading. On failure, errno says why. */
bool nf_file_open(struct nf_file *file, const char *path, struct nf_error *error);

/* Opens a file without a name, in TMPDIR or else /var/tmp, which is not in memory. */
bool nf_file_open_scratch(struct nf_file *file, struct nf_error *error);

void nf_file_close(struct nf_file *file);

/* These two move all the bytes, or fail. */
bool nf_file_read(const struct nf_file *file, void *bytes, size_t size, uint64_t offset,
                  struct nf_error *error);
bool nf_file_write(const struct nf_file *file, const void *bytes, size_t size, uint64_t offset,
                   struct nf_error *error);

/* Sets the error from errno, for a verb such as "write". Returns false. */
bool nf_file_fail(const struct nf_file *file, const char *verb, struct nf_error *error);

/* Whether both paths exist and name the same file. */
bool nf_same_file(const char *first, const char *second);

#endif
