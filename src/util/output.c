#include "util/output.h"

#include "base/clock.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINKS_MAX 40
#define FLUSH_BYTES (2 * NF_MIB)

static const char *hidden_name(struct nf_output *output)
{
    return nf_arena_print(&output->arena, "%s/.netfold-%016" PRIx64, output->folder,
                          nf_mix(nf_now()) + (uint64_t)getpid());
}

/* A link may lead to a file that is not there yet. */
static const char *follow_links(struct nf_arena *arena, const char *path)
{
    char next[PATH_MAX];

    for (int hops = 0; hops < LINKS_MAX; hops++) {
        int size = (int)readlink(path, next, sizeof next);
        const char *slash = strrchr(path, '/');

        if (size <= 0)
            break;
        path =
            nf_arena_print(arena, "%.*s%.*s", slash && *next != '/' ? (int)(slash + 1 - path) : 0,
                           path, size, next);
    }
    return path;
}

/* If the file cannot get the old group, its own group gets no more rights than everyone else. */
static void copy_permissions(int fd, const struct stat *old)
{
    mode_t mode = old->st_mode & ACCESSPERMS;

    if (fchown(fd, (uid_t)-1, old->st_gid) != 0)
        mode &= (mode_t)~S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(fd, mode);
}

/* A file that takes another's place keeps that one's group and permissions. */
static int open_unseen(struct nf_output *output, const struct stat *old)
{
    output->target = follow_links(&output->arena, output->file.path);
    output->folder = dirname(nf_arena_print(&output->arena, "%s", output->target));
    int fd = open(output->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR)) {
        const char *name = hidden_name(output);

        fd = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        output->hidden = fd >= 0 ? name : NULL;
    }
    if (fd >= 0 && old)
        copy_permissions(fd, old);
    return fd;
}

bool nf_output_open(struct nf_output *output, const char *path, uint64_t size,
                    struct nf_error *error)
{
    struct nf_file *file = &output->file;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    bool standard = strcmp(path, "-") == 0 || nf_same_file(path, "/dev/stdout");

    signal(SIGXFSZ, SIG_IGN);
    *output = (struct nf_output){
        {path}, .direct = standard || (exists && !S_ISREG(old.st_mode)), .is_standard = standard};
    if (standard)
        *file = (struct nf_file){"standard output", dup(STDOUT_FILENO)};
    /* A rename would ignore the file's write permission. */
    else if (exists && access(path, W_OK) != 0)
        file->fd = -1;
    else
        file->fd = output->direct ? open(path, O_WRONLY | O_CLOEXEC)
                                  : open_unseen(output, exists ? &old : NULL);
    file->is_open = file->fd >= 0;
    output->stream = file->is_open ? fdopen(file->fd, "w") : NULL;
    if (!output->stream)
        return nf_file_fail(file, "write", error);
    return output->direct || size == 0 || fallocate(file->fd, 0, 0, (off_t)size) == 0 ||
           errno == EOPNOTSUPP || nf_file_fail(file, "write", error);
}

static void *flush(void *argument)
{
    struct nf_output *output = argument;
    struct nf_flusher *flusher = &output->flusher;

    while (!flusher->stops) {
        sem_wait(&flusher->work);
        while (sem_trywait(&flusher->work) == 0)
            continue;
        if (!flusher->stops && fdatasync(output->file.fd) != 0)
            flusher->failure = errno;
    }
    return NULL;
}

/* If the thread cannot start, the final sync only takes longer. */
static void note_written(struct nf_output *output, size_t size)
{
    struct nf_flusher *flusher = &output->flusher;
    struct nf_error ignored;

    flusher->unflushed += size;
    if (output->direct || flusher->unflushed < FLUSH_BYTES)
        return;
    flusher->unflushed = 0;
    flusher->runs = flusher->runs ||
                    (sem_init(&flusher->work, 0, 0) == 0 &&
                     nf_thread_start(&flusher->thread, "netfold-flush", flush, output, &ignored));
    if (flusher->runs)
        sem_post(&flusher->work);
}

static void stop_flusher(struct nf_flusher *flusher)
{
    if (!flusher->runs)
        return;
    flusher->stops = true;
    sem_post(&flusher->work);
    pthread_join(flusher->thread, NULL);
    flusher->runs = false;
}

bool nf_output_append(struct nf_output *output, const void *bytes, size_t size,
                      struct nf_error *error)
{
    if (size > 0 && fwrite(bytes, size, 1, output->stream) != 1)
        return nf_file_fail(&output->file, "write", error);
    note_written(output, size);
    return true;
}

bool nf_output_write(struct nf_output *output, const void *bytes, size_t size, uint64_t offset,
                     struct nf_error *error)
{
    if (!nf_file_write(&output->file, bytes, size, offset, error))
        return false;
    note_written(output, size);
    return true;
}

bool nf_output_sync(struct nf_output *output, struct nf_error *error)
{
    if (fflush(output->stream) != 0 || ferror(output->stream) ||
        (!output->direct && fsync(output->file.fd) != 0))
        return nf_file_fail(&output->file, "write", error);
    stop_flusher(&output->flusher);
    errno = output->flusher.failure;
    return errno == 0 || nf_file_fail(&output->file, "write", error);
}

static bool link_as(const struct nf_output *output, const char *name)
{
    char own[32];

    snprintf(own, sizeof own, "/proc/self/fd/%d", output->file.fd);
    return linkat(AT_FDCWD, output->hidden ? output->hidden : own, AT_FDCWD, name,
                  AT_SYMLINK_FOLLOW) == 0;
}

/* Only a file with a name can take another's place. Some file systems have no links at all. */
static bool give_name(struct nf_output *output, enum nf_commit how)
{
    if (link_as(output, output->target))
        return true;
    bool taken = errno == EEXIST;
    if (taken ? how == NF_AS_NEW : !output->hidden)
        return false;
    if (!output->hidden) {
        const char *name = hidden_name(output);

        if (!link_as(output, name))
            return false;
        output->hidden = name;
    }
    return renameat2(AT_FDCWD, output->hidden, AT_FDCWD, output->target,
                     how == NF_AS_NEW ? RENAME_NOREPLACE : 0) == 0;
}

bool nf_output_commit(struct nf_output *output, enum nf_commit how, struct nf_error *error)
{
    if (!nf_output_sync(output, error))
        return false;
    if (output->direct)
        return true;
    if (!give_name(output, how))
        return nf_file_fail(&output->file, "write", error);

    int folder = open(output->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return true;
}

void nf_output_close(struct nf_output *output)
{
    stop_flusher(&output->flusher);
    if (output->stream)
        fclose(output->stream);
    else
        nf_file_close(&output->file);
    if (output->hidden)
        unlink(output->hidden);
    nf_arena_free(&output->arena);
    *output = (struct nf_output){0};
}

bool nf_make_folder(const char *path, struct nf_error *error)
{
    char part[PATH_MAX];

    for (size_t size = 1; size <= strlen(path); size++) {
        if (path[size] != '/' && path[size] != '\0')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)size, path);
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            return nf_file_fail(&(struct nf_file){part}, "make", error);
    }
    return true;
}
