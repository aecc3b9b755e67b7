/* Reads files that may be compressed with gzip, xz or zstd, as they come. */
#ifndef NF_TOOLS_APPS_UNPACK_H
#define NF_TOOLS_APPS_UNPACK_H

#include "base/reader.h"

/* A zeroed unpacker is closed. An open one must not move. */
struct nf_unpacker {
    struct nf_reader packed; /* It is open only if the file is compressed. */
    uint64_t unpacked;       /* The bytes that have come out. */
    struct nf_gzip *gzip;
    const struct nf_libarchive *library;
    struct archive *archive;
    bool is_empty;         /* libarchive has found nothing in the file. */
    struct nf_error fault; /* Why the input could not be given to libarchive. */
};

/* As nf_reader_open(), but the reader gets what a compressed file holds. It refuses other kinds of
 * compression, and archives of several files. Close both even on failure. */
bool nf_unpacker_open(struct nf_unpacker *unpacker, struct nf_reader *reader, const char *path,
                      size_t limit, struct nf_error *error);
void nf_unpacker_close(struct nf_unpacker *unpacker);

#endif
