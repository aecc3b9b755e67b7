#include "client/trace_file.h"

#include "base/file.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADER "[{\"ph\":\"M\",\"name\":\"netfold\",\"pid\":0,\"args\":{}}\n"
#define TRAILER "]\n"
#define LENGTH(literal) (sizeof(literal) - 1)

/* The bytes that are locked. O_APPEND is not atomic on NFS, whereas taking a lock there also shows
 * what other hosts have written. */
enum lock {
    WRITING, /* It is exclusive, and held for one change. */
    PRESENT, /* It is shared, and held until the process ends. */
};

static bool fail(const char *verb, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot %s it: %s", verb, nf_errno_text(errno));
}

static struct flock describe_lock(enum lock lock, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
}

static bool set_lock(int fd, enum lock lock, short type, struct nf_error *error)
{
    struct flock request = describe_lock(lock, type);

    return TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &request)) == 0 || fail("lock", error);
}

static void end_writing(int fd)
{
    struct nf_error ignored;

    set_lock(fd, WRITING, F_UNLCK, &ignored);
}

static bool has_other_writers(int fd)
{
    struct flock request = describe_lock(PRESENT, F_WRLCK);

    return fcntl(fd, F_OFD_GETLK, &request) != 0 || request.l_type != F_UNLCK;
}

static bool write_at(int fd, const char *bytes, size_t size, off_t offset, struct nf_error *error)
{
    return nf_file_write(&(struct nf_file){"it", fd}, bytes, size, (uint64_t)offset, error);
}

/* Closes the array at `end`, and cuts off whatever follows. */
static bool close_array(int fd, off_t end, struct nf_error *error)
{
    return write_at(fd, TRAILER, LENGTH(TRAILER), end, error) &&
           (ftruncate(fd, end + (off_t)LENGTH(TRAILER)) == 0 || fail("write", error));
}

/* ---- Opening ---- */

int nf_trace_file_open(const char *path, struct nf_error *error)
{
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "it is not a regular file");
        return -1;
    }
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        fail("open", error);
    return fd;
}

static bool start_unless_shared(int fd, struct nf_error *error)
{
    char start[LENGTH(HEADER)];
    ssize_t size = pread(fd, start, sizeof start, 0);

    if (size < 0)
        return fail("read", error);
    if (memcmp(start, HEADER, (size_t)size) != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it holds something other than a trace");
    if ((size_t)size == sizeof start && has_other_writers(fd))
        return true;
    return write_at(fd, HEADER, LENGTH(HEADER), 0, error) && close_array(fd, LENGTH(HEADER), error);
}

bool nf_trace_file_join(int fd, struct nf_error *error)
{
    if (!set_lock(fd, WRITING, F_WRLCK, error))
        return false;
    bool ok = start_unless_shared(fd, error) && set_lock(fd, PRESENT, F_RDLCK, error);
    end_writing(fd);
    return ok;
}

/* ---- Appending ---- */

/* Returns the length of `text` up to the end of its last whole event, or 0. */
static size_t whole_events(const char *text, size_t size)
{
    while (size >= 2 && memcmp(text + size - 2, "}\n", 2) != 0)
        size--;
    return size >= 2 ? size : 0;
}

/* The last event is followed by the trailer, or by part of a line if its writer was killed. */
static bool find_end(int fd, off_t *end, struct nf_error *error)
{
    char tail[2 * NF_TRACE_LINE_MAX];
    off_t size = lseek(fd, 0, SEEK_END);
    off_t start = size > (off_t)sizeof tail ? size - (off_t)sizeof tail : 0;
    ssize_t count = size < 0 ? -1 : pread(fd, tail, sizeof tail, start);

    if (count < 0)
        return fail("read", error);
    *end = start + (off_t)whole_events(tail, (size_t)count);
    return *end > start || nf_fail(error, NETFOLD_ERR_INVALID, "something has overwritten it");
}

/* Leaves the file as it was if it fails. */
static bool try_append(int fd, off_t end, const char *lines, size_t size, struct nf_error *error)
{
    if (write_at(fd, lines, size, end, error) && close_array(fd, end + (off_t)size, error))
        return true;
    /* Cutting comes first, since some file systems need free space even to overwrite. */
    if (ftruncate(fd, end) == 0)
        close_array(fd, end, &(struct nf_error){0});
    return false;
}

/* A disk that has no room for all the lines may still take the first ones. */
static bool append_at(int fd, off_t end, const char *lines, size_t size, uint64_t limit,
                      struct nf_error *error)
{
    uint64_t room = limit - nf_min(limit, (uint64_t)end + LENGTH(TRAILER));
    size_t fitting = whole_events(lines, nf_min(size, room));

    nf_error_set(error, NETFOLD_ERR_SYSTEM, "it has reached NETFOLD_TRACE_LIMIT");
    while (fitting > 0 && !try_append(fd, end, lines, fitting, error))
        fitting = whole_events(lines, fitting / 2);
    return fitting == size;
}

bool nf_trace_file_append(int fd, const char *lines, size_t size, uint64_t limit,
                          struct nf_error *error)
{
    off_t end = 0;

    if (!set_lock(fd, WRITING, F_WRLCK, error))
        return false;
    bool ok = find_end(fd, &end, error) && append_at(fd, end, lines, size, limit, error);
    end_writing(fd);
    return ok;
}
