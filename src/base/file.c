#include "base/file.h"

#include "base/variables.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool nf_file_fail(const struct nf_file *file, const char *verb, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "cannot %s %s: %s", verb, file->path,
                   strerror(errno));
}

/* Without O_NONBLOCK, a pipe would wait for its writer. */
bool nf_file_open(struct nf_file *file, const char *path, struct nf_error *error)
{
    struct stat status;

    *file = (struct nf_file){path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    file->is_open = file->fd >= 0;
    if (!file->is_open || fstat(file->fd, &status) != 0)
        return nf_file_fail(file, "read", error);
    file->size = (uint64_t)status.st_size;
    errno = 0;
    return S_ISREG(status.st_mode) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s is not a regular file", path);
}

bool nf_file_open_scratch(struct nf_file *file, struct nf_error *error)
{
    const char *folder = nf_variable("TMPDIR") ? nf_variable("TMPDIR") : "/var/tmp";
    char name[PATH_MAX];

    snprintf(name, sizeof name, "%s/netfold-XXXXXX", folder);
    *file = (struct nf_file){"a scratch file (see TMPDIR)", mkostemp(name, O_CLOEXEC)};
    file->is_open = file->fd >= 0;
    if (!file->is_open)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "cannot make a scratch file in %s: %s; set TMPDIR", folder, strerror(errno));
    unlink(name);
    return true;
}

void nf_file_close(struct nf_file *file)
{
    if (file->is_open)
        close(file->fd);
    file->is_open = false;
}

bool nf_file_read(const struct nf_file *file, void *bytes, size_t size, uint64_t offset,
                  struct nf_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t more = pread(file->fd, (char *)bytes + done, size - done, (off_t)(offset + done));

        if (more == 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s shrank while it was read", file->path);
        if (more < 0)
            return nf_file_fail(file, "read", error);
        done += (size_t)more;
    }
    return true;
}

bool nf_file_write(const struct nf_file *file, const void *bytes, size_t size, uint64_t offset,
                   struct nf_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t more =
            pwrite(file->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));

        if (more < 0)
            return nf_file_fail(file, "write", error);
        done += (size_t)more;
    }
    return true;
}

bool nf_same_file(const char *first, const char *second)
{
    struct stat a;
    struct stat b;

    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}
