#include "tools/apps/unpack.h"

#include "base/numbers.h"
#include "tools/apps/gzip.h"
#include "util/libarchive.h"

#include <stdlib.h>
#include <string.h>

/* Memory does not grow with a stream, so its size needs no limit. But a small file must not cost
 * unbounded time and scratch space. Logs expand some tens of times, and gzip at most 1,032. */
#define EXPANSION_MAX 2000
#define EXPANSION_FREE (64 * NF_MIB)

/* libarchive's input counts as read once it is handed over, so that happens in small pieces. */
#define PIECE (16 * NF_KIB)

/* ---- Formats ---- */

enum decoder {
    NO_DECODER,
    GZIP,
    XZ,
    ZSTD
};

static const struct format {
    const char *name;
    enum decoder decoder;
    size_t offset;
    size_t size;
    const char *mark;
} formats[] = {
    {"a gzip file", GZIP, 0, 2, "\x1f\x8b"},
    {"an xz file", XZ, 0, 5, "\3757zXZ"},
    {"a zstd file", ZSTD, 0, 4, "\x28\xb5\x2f\xfd"},
    {"a zstd file", ZSTD, 0, 4, "\x50\x2a\x4d\x18"}, /* pzstd starts with a skippable frame. */
    {"a bzip2 file", NO_DECODER, 4, 6, "1AY&SY"},
    {"an lz4 file", NO_DECODER, 0, 4, "\x04\x22\x4d\x18"},
    {"a .Z file", NO_DECODER, 0, 2, "\x1f\x9d"},
    {"a zip archive", NO_DECODER, 0, 4, "PK\3\4"},
    {"a 7z archive", NO_DECODER, 0, 6, "7z\xbc\xaf\x27\x1c"},
    {"a tar archive", NO_DECODER, 257, 6, "ustar"},
    {"a tar archive", NO_DECODER, 257, 8, "ustar  "},
};

static const struct format *format_of(const struct nf_reader *reader)
{
    for (const struct format *format = formats; format < formats + NF_LENGTH(formats); format++) {
        if (format->offset + format->size <= (size_t)(reader->end - reader->at) &&
            memcmp(reader->at + format->offset, format->mark, format->size) == 0)
            return format;
    }
    return NULL;
}

/* ---- xz and zstd ---- */

#ifdef NF_HAS_ARCHIVE

static la_ssize_t hand_over(struct archive *archive, void *context, const void **bytes)
{
    struct nf_unpacker *unpacker = context;
    struct nf_reader *packed = &unpacker->packed;

    (void)archive;
    if (!nf_reader_refill(packed, &unpacker->fault))
        return ARCHIVE_FATAL;
    size_t size = nf_min(PIECE, (size_t)(packed->end - packed->at));
    *bytes = packed->at;
    packed->at += size;
    return (la_ssize_t)size;
}

/* A first block that is bad passes for an empty file, so a call's status is not enough. */
static bool check(const struct nf_unpacker *unpacker, bool ok, struct nf_error *error)
{
    const char *cause = unpacker->library->archive_error_string(unpacker->archive);

    if (unpacker->fault.status != NETFOLD_OK) {
        *error = unpacker->fault;
        return false;
    }
    return (ok && !cause) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s is damaged or cut short: %s",
                   unpacker->packed.path, cause ? cause : "libarchive cannot read it");
}

/* With the filter named, libarchive does not go on to unpack layers within it. */
static bool start_libarchive(struct nf_unpacker *unpacker, enum decoder decoder,
                             struct nf_error *error)
{
    const struct nf_libarchive *library = unpacker->library = nf_libarchive_load(error);
    int filter = decoder == XZ ? ARCHIVE_FILTER_XZ : ARCHIVE_FILTER_ZSTD;
    struct archive_entry *entry = NULL;

    if (!library)
        return false;
    struct archive *archive = unpacker->archive = library->archive_read_new();
    if (!archive)
        return nf_fail_memory(error);
    bool opened =
        library->archive_read_support_format_raw(archive) == ARCHIVE_OK &&
        library->archive_read_support_format_empty(archive) == ARCHIVE_OK &&
        library->archive_read_append_filter(archive, filter) == ARCHIVE_OK &&
        library->archive_read_open(archive, unpacker, NULL, hand_over, NULL) == ARCHIVE_OK;
    if (!check(unpacker, opened, error))
        return false;
    int status = library->archive_read_next_header(archive, &entry);
    unpacker->is_empty = status == ARCHIVE_EOF;
    return check(unpacker, status >= ARCHIVE_OK, error);
}

static bool read_libarchive(struct nf_unpacker *unpacker, char *bytes, size_t *size,
                            struct nf_error *error)
{
    la_ssize_t got = unpacker->is_empty
                         ? 0
                         : unpacker->library->archive_read_data(unpacker->archive, bytes, *size);

    *size = (size_t)got;
    return check(unpacker, got >= 0, error);
}

static void stop_libarchive(struct nf_unpacker *unpacker)
{
    if (unpacker->archive)
        unpacker->library->archive_read_free(unpacker->archive);
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool start_libarchive(struct nf_unpacker *unpacker, enum decoder decoder,
                             struct nf_error *error)
{
    return nf_libarchive_load(error) != NULL;
}

static bool read_libarchive(struct nf_unpacker *unpacker, char *bytes, size_t *size,
                            struct nf_error *error)
{
    __builtin_trap();
}

static void stop_libarchive(struct nf_unpacker *unpacker)
{
}

#endif

/* ---- Any of them ---- */

static bool unpack(void *context, char *bytes, size_t *size, struct nf_error *error)
{
    struct nf_unpacker *unpacker = context;
    const struct nf_reader *packed = &unpacker->packed;

    if (!(unpacker->gzip ? nf_gzip_read(unpacker->gzip, bytes, size, error)
                         : read_libarchive(unpacker, bytes, size, error)))
        return false;
    uint64_t taken = packed->done - (uint64_t)(packed->end - packed->at);
    unpacker->unpacked += *size;
    return unpacker->unpacked <= EXPANSION_FREE + EXPANSION_MAX * taken ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s expands to over %d times its size; if that is right, unpack it into '-'",
                   packed->path, EXPANSION_MAX);
}

static bool refuse(const struct nf_reader *reader, const char *verb, const struct format *format,
                   struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "%s %s %s; unpack it, or pipe its text into '-'",
                   reader->path, verb, format->name);
}

bool nf_unpacker_open(struct nf_unpacker *unpacker, struct nf_reader *reader, const char *path,
                      size_t limit, struct nf_error *error)
{
    if (!nf_reader_open(reader, path, limit, error))
        return false;
    const struct format *format = reader->wide ? NULL : format_of(reader);
    if (!format || format->decoder == NO_DECODER)
        return !format || refuse(reader, "is", format, error);

    unpacker->packed = *reader;
    *reader = (struct nf_reader){0};
    bool started = format->decoder == GZIP
                       ? (unpacker->gzip = nf_gzip_create(&unpacker->packed, error)) != NULL
                       : start_libarchive(unpacker, format->decoder, error);
    if (!started ||
        !nf_reader_open_source(reader, unpacker->packed.path, unpack, unpacker, limit, error))
        return false;
    format = format_of(reader);
    return !format || refuse(reader, "holds", format, error);
}

void nf_unpacker_close(struct nf_unpacker *unpacker)
{
    stop_libarchive(unpacker);
    free(unpacker->gzip);
    nf_reader_close(&unpacker->packed);
    *unpacker = (struct nf_unpacker){0};
}
