/* Regular files, which are read and written at any place. */
#ifndef NF_UTIL_FILE_H
#define NF_UTIL_FILE_H

#include "base/error.h"

/* Zero is a closed one. */
struct nf_file {
    const char *path;
    int fd;
    uint64_t size; /* when it was opened */
    bool is_open;
};

/* For reading. On failure, errno says why. */
bool nf_file_open(struct nf_file *file, const char *path, struct nf_error *error);

/* One without a name, in TMPDIR or else /var/tmp, which is not in memory. */
bool nf_file_open_scratch(struct nf_file *file, struct nf_error *error);

void nf_file_close(struct nf_file *file);

/* Both move all the bytes, or fail. */
bool nf_file_read(const struct nf_file *file, void *bytes, size_t size, uint64_t offset,
                  struct nf_error *error);
bool nf_file_write(const struct nf_file *file, const void *bytes, size_t size, uint64_t offset,
                   struct nf_error *error);

/* Sets the error from errno, for a verb such as "write". Returns false. */
bool nf_file_fail(const struct nf_file *file, const char *verb, struct nf_error *error);

/* Whether both exist, and are one file. */
bool nf_paths_meet(const char *first, const char *second);

#endif
