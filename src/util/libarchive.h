/* The functions of libarchive, which is loaded on first use. A build without it lacks
 * NF_HAS_ARCHIVE, and has nf_libarchive_load alone. */
#ifndef NF_UTIL_LIBARCHIVE_H
#define NF_UTIL_LIBARCHIVE_H

#include "util/library.h"

#ifdef NF_HAS_ARCHIVE
#include <archive.h>
#include <archive_entry.h>

/* All of them are in version 3.3.3, which RHEL 8 has. */
#define NF_LIBARCHIVE_FUNCTIONS(X)       \
    X(archive_error_string)              \
    X(archive_read_append_filter)        \
    X(archive_read_data)                 \
    X(archive_read_free)                 \
    X(archive_read_new)                  \
    X(archive_read_next_header)          \
    X(archive_read_open)                 \
    X(archive_read_support_format_empty) \
    X(archive_read_support_format_raw)

struct nf_libarchive {
    NF_LIBARCHIVE_FUNCTIONS(NF_LIBRARY_FIELD)
};
#endif

/* Returns NULL on failure. Only one thread may call it at a time. */
const struct nf_libarchive *nf_libarchive_load(struct nf_error *error);

#endif
