/* The functions of libarchive, which is loaded on first use. A build without it lacks
 * NF_HAS_ARCHIVE, and has nf_libarchive_load alone. */
#ifndef NF_UTIL_LIBARCHIVE_H
#define NF_UTIL_LIBARCHIVE_H

#include "util/library.h"

#ifdef NF_HAS_ARCHIVE
#include <archive.h>
#include <archive_entry.h>

/* All of them are in version 3.3.3, which RHEL 8 has. */
#define NF_LIBARCHIVE_FUNCTIONS(X)              \
    X(archive_entry_free)                       \
    X(archive_entry_new)                        \
    X(archive_entry_pathname)                   \
    X(archive_entry_set_mode)                   \
    X(archive_entry_set_pathname)               \
    X(archive_entry_set_size)                   \
    X(archive_entry_size)                       \
    X(archive_error_string)                     \
    X(archive_filter_bytes)                     \
    X(archive_format_name)                      \
    X(archive_read_append_filter)               \
    X(archive_read_data)                        \
    X(archive_read_free)                        \
    X(archive_read_new)                         \
    X(archive_read_next_header)                 \
    X(archive_read_open)                        \
    X(archive_read_open_fd)                     \
    X(archive_read_support_format_empty)        \
    X(archive_read_support_format_raw)          \
    X(archive_read_support_format_zip_seekable) \
    X(archive_write_close)                      \
    X(archive_write_data)                       \
    X(archive_write_free)                       \
    X(archive_write_header)                     \
    X(archive_write_new)                        \
    X(archive_write_open)                       \
    X(archive_write_set_bytes_per_block)        \
    X(archive_write_set_format_zip)             \
    X(archive_write_zip_set_compression_store)

struct nf_libarchive {
    NF_LIBARCHIVE_FUNCTIONS(NF_LIBRARY_FIELD)
};
#endif

/* Returns NULL on failure. Only one thread may call it at a time. */
const struct nf_libarchive *nf_libarchive_load(struct nf_error *error);

#endif
