#include "tools/apps/npz.h"

#include "base/utf8.h"
#include "util/libarchive.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUFFIX ".npy"
#define BLOCK_SIZE (64 * NF_KIB)
/* The record that ends an archive. Only a comment may follow it. */
#define END_MAGIC "PK\5\6"
#define END_SIZE 22
#define END_COUNT_AT 10

/* libarchive converts names to and from the locale's encoding, and tensors' names are UTF-8.
 * Returns the locale for leave_utf8(). */
static locale_t enter_utf8(void)
{
    return uselocale(newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0));
}

static void leave_utf8(locale_t before)
{
    locale_t own = uselocale(before);

    if (own != before)
        freelocale(own);
}

static const char *failure_of(const struct nf_libarchive *library, struct archive *archive)
{
    const char *text = library->archive_error_string(archive);

    return text ? text : "it is damaged";
}

/* ---- Reading ---- */

struct reader {
    const struct nf_libarchive *library;
    struct nf_checkpoint *checkpoint;
    const struct nf_file *file;
    struct nf_error *error;
    struct archive *archive;
    struct nf_file *scratch; /* It is NULL until a member is compressed. */
    uint64_t room;           /* The bytes that further members may expand to. */
    uint64_t end;            /* Where the last member ended in the archive. */
};

struct member {
    const char *name;
    uint64_t size;
    bool stored; /* It is not compressed. */
};

#define refuse(reader, ...) nf_fail((reader)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

static bool is_utf8(const char *name)
{
    struct nf_arena brief = {0};
    char *repaired = nf_arena_print(&brief, "%s", name);

    nf_utf8_repair(repaired);
    bool same = strcmp(repaired, name) == 0;
    nf_arena_free(&brief);
    return same;
}

static bool check_member(struct reader *reader, const struct member *member)
{
    const char *path = reader->file->path;
    const char *method = reader->library->archive_format_name(reader->archive);

    if (nf_has_suffix(member->name, "/data.pkl"))
        return nf_refuse_pytorch(path, reader->error);
    if (!nf_has_suffix(member->name, SUFFIX))
        return refuse(reader, "%s is a ZIP archive, but no .npz file: it holds '%s'", path,
                      member->name);
    if (!is_utf8(member->name))
        return refuse(reader, "%s has a member whose name is not UTF-8", path);
    /* Other methods let the archive choose how much memory they take. */
    if (!member->stored && !strstr(method, "(deflation)"))
        return refuse(reader, "'%s' in %s is not compressed as NumPy does it, but as %s",
                      member->name, path, method);
    if (member->size > reader->room)
        return refuse(reader,
                      "%s expands to more than %d times its size, and more than %" PRIu64
                      " MiB. If it is sound, save it with numpy.savez",
                      path, NF_NPZ_EXPANSION_MAX, NF_NPZ_ALLOWANCE / NF_MIB);
    reader->room -= member->size;
    return true;
}

/* Reads the member to its end, where libarchive checks the CRC. */
static bool unpack(struct reader *reader, const struct member *member)
{
    char block[BLOCK_SIZE];
    uint64_t done = 0;
    la_ssize_t size = 0;

    while ((size = reader->library->archive_read_data(reader->archive, block, sizeof block)) > 0 &&
           (uint64_t)size <= member->size - done) {
        if (!member->stored && !nf_file_write(reader->scratch, block, (size_t)size,
                                              reader->scratch->size + done, reader->error))
            return false;
        done += (uint64_t)size;
    }
    return (size == 0 && done == member->size) ||
           refuse(reader, "cannot read '%s' in %s: %s", member->name, reader->file->path,
                  size < 0 ? failure_of(reader->library, reader->archive)
                           : "it does not have its stated size");
}

/* An array of a type that netfold does not know is kept whole, with its header. */
static bool add_array(struct reader *reader, const struct member *member,
                      const struct nf_file *file, uint64_t start)
{
    struct nf_checkpoint *checkpoint = reader->checkpoint;
    struct nf_arena brief = {0};
    const char *name =
        nf_arena_print(&brief, "%.*s", (int)(strlen(member->name) - strlen(SUFFIX)), member->name);
    const struct nf_file part = {
        nf_arena_print(&brief, "tensor '%s' of %s", name, checkpoint->path), file->fd,
        member->size};
    struct nf_array array;
    struct nf_error failure;
    bool ok = nf_array_read_npy(&array, &part, start, &failure);

    if (*array.unknown_type) {
        array.offset = start;
        array.count = member->size;
    }
    ok = ok || *array.unknown_type
             ? nf_checkpoint_add(checkpoint, name, &array, file, reader->error)
             : refuse(reader, "%s", failure.message);
    nf_arena_free(&brief);
    return ok;
}

static uint64_t position(const struct reader *reader)
{
    return (uint64_t)reader->library->archive_filter_bytes(reader->archive, 0);
}

static bool read_member(struct reader *reader, const struct member *member)
{
    uint64_t start = position(reader);

    if (start < reader->end)
        return refuse(reader, "'%s' in %s overlaps the member before it", member->name,
                      reader->file->path);
    if (!member->stored && !reader->scratch) {
        reader->scratch = nf_checkpoint_add_file(reader->checkpoint);
        if (!nf_file_open_scratch(reader->scratch, reader->error))
            return false;
    }
    if (!unpack(reader, member))
        return false;
    reader->end = position(reader);
    if (member->stored)
        return add_array(reader, member, reader->file, start);
    reader->scratch->size += member->size;
    return add_array(reader, member, reader->scratch, reader->scratch->size - member->size);
}

typedef bool visitor(struct reader *reader, const struct member *member);

static bool visit_members(struct reader *reader, visitor *visit)
{
    const struct nf_libarchive *library = reader->library;
    struct archive_entry *entry = NULL;
    int status = ARCHIVE_OK;

    while ((status = library->archive_read_next_header(reader->archive, &entry)) == ARCHIVE_OK) {
        const char *name = library->archive_entry_pathname(entry);
        const struct member member = {
            name ? name : "", (uint64_t)library->archive_entry_size(entry),
            strstr(library->archive_format_name(reader->archive), "(uncompressed)")};

        if (!visit(reader, &member))
            return false;
    }
    return status == ARCHIVE_EOF || refuse(reader, "cannot read %s: %s", reader->file->path,
                                           failure_of(library, reader->archive));
}

/* Like NumPy, this goes by the directory at the archive's end, so it notices a cut. */
static bool walk(struct reader *reader, visitor *visit)
{
    const struct nf_libarchive *library = reader->library;

    reader->archive = nf_need(library->archive_read_new());
    library->archive_read_support_format_zip_seekable(reader->archive);
    lseek(reader->file->fd, 0, SEEK_SET);
    bool ok =
        library->archive_read_open_fd(reader->archive, reader->file->fd, BLOCK_SIZE) == ARCHIVE_OK
            ? visit_members(reader, visit)
            : refuse(reader, "%s is cut off, or is no ZIP archive", reader->file->path);
    library->archive_read_free(reader->archive);
    return ok;
}

/* libarchive silently skips a member that starts where another does. The count in the last record
 * gives that away, unless there are too many members for its 16 bits. */
static bool check_count(struct reader *reader)
{
    const struct nf_file *file = reader->file;
    char tail[END_SIZE + UINT16_MAX];
    size_t size = nf_min(file->size, sizeof tail);
    uint16_t stated = 0;

    if (!nf_file_read(file, tail, size, file->size - size, reader->error))
        return false;
    for (size_t at = 0; at + END_SIZE <= size; at++) {
        if (memcmp(tail + at, END_MAGIC, strlen(END_MAGIC)) == 0)
            memcpy(&stated, tail + at + END_COUNT_AT, sizeof stated);
    }
    return stated == UINT16_MAX || stated == (uint16_t)reader->checkpoint->tensors.count ||
           refuse(reader, "%s lists %u members, but has %u: some overlap, or it is damaged",
                  file->path, stated, reader->checkpoint->tensors.count);
}

bool nf_npz_read(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                 struct nf_error *error)
{
    struct reader reader = {nf_libarchive_load(error), checkpoint, file, error,
                            .room = nf_max(NF_NPZ_EXPANSION_MAX * file->size, NF_NPZ_ALLOWANCE)};
    locale_t before = enter_utf8();
    bool ok = reader.library && walk(&reader, check_member) && walk(&reader, read_member) &&
              check_count(&reader);

    leave_utf8(before);
    return ok;
}

/* ---- Writing ---- */

struct nf_npz_writer {
    const struct nf_libarchive *library;
    struct archive *archive;
    struct nf_output *output; /* It is NULL once nothing more is to be written. */
    struct nf_error *error;
};

/* A failure is not passed to libarchive, which would then keep some of its memory. */
static la_ssize_t put(struct archive *archive, void *context, const void *bytes, size_t size)
{
    struct nf_npz_writer *writer = context;

    (void)archive;
    if (writer->output && !nf_output_append(writer->output, bytes, size, writer->error))
        writer->output = NULL;
    return (la_ssize_t)size;
}

static bool check(struct nf_npz_writer *writer, bool ok)
{
    return writer->output &&
           (ok || nf_fail(writer->error, NETFOLD_ERR_INVALID, "cannot write %s: %s",
                          writer->output->file.path, failure_of(writer->library, writer->archive)));
}

struct nf_npz_writer *nf_npz_writer_create(struct nf_output *output, struct nf_error *error)
{
    const struct nf_libarchive *library = nf_libarchive_load(error);

    if (!library)
        return NULL;
    struct nf_npz_writer *writer = nf_need(malloc(sizeof *writer));
    struct archive *archive = nf_need(library->archive_write_new());
    *writer = (struct nf_npz_writer){library, archive, output, error};
    if (check(writer,
              library->archive_write_set_format_zip(archive) == ARCHIVE_OK &&
                  library->archive_write_zip_set_compression_store(archive) == ARCHIVE_OK &&
                  library->archive_write_set_bytes_per_block(archive, 0) == ARCHIVE_OK &&
                  library->archive_write_open(archive, writer, NULL, put, NULL) == ARCHIVE_OK))
        return writer;
    nf_npz_writer_destroy(writer);
    return NULL;
}

bool nf_npz_writer_begin(struct nf_npz_writer *writer, const char *name, uint64_t size)
{
    const struct nf_libarchive *library = writer->library;
    struct archive_entry *entry = nf_need(library->archive_entry_new());
    struct nf_arena brief = {0};
    locale_t before = enter_utf8();

    library->archive_entry_set_pathname(entry, nf_arena_print(&brief, "%s" SUFFIX, name));
    library->archive_entry_set_mode(entry, AE_IFREG | 0644);
    library->archive_entry_set_size(entry, (la_int64_t)size);
    bool ok = check(writer, library->archive_write_header(writer->archive, entry) == ARCHIVE_OK);
    leave_utf8(before);
    library->archive_entry_free(entry);
    nf_arena_free(&brief);
    return ok;
}

bool nf_npz_writer_append(struct nf_npz_writer *writer, const void *bytes, size_t size)
{
    return check(writer, writer->library->archive_write_data(writer->archive, bytes, size) ==
                             (la_ssize_t)size);
}

bool nf_npz_writer_finish(struct nf_npz_writer *writer)
{
    return check(writer, writer->library->archive_write_close(writer->archive) == ARCHIVE_OK);
}

/* An unfinished archive gets no directory, so that the reader of a pipe sees that it is cut off. */
void nf_npz_writer_destroy(struct nf_npz_writer *writer)
{
    if (!writer)
        return;
    writer->output = NULL;
    writer->library->archive_write_free(writer->archive);
    free(writer);
}
