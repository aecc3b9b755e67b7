#include "util/libarchive.h"

#ifdef NF_HAS_ARCHIVE

const struct nf_libarchive *nf_libarchive_load(struct nf_error *error)
{
    static const struct nf_packages packages = {.debian = "libarchive13", .rhel = "libarchive"};
    static const char *const names[] = {NF_LIBARCHIVE_FUNCTIONS(NF_LIBRARY_NAME) NULL};
    static struct nf_libarchive library;
    static bool loaded;

    loaded = loaded || nf_library_load(NF_ARCHIVE_LIBRARY, packages, names, &library, error);
    return loaded ? &library : NULL;
}

#else

const struct nf_libarchive *nf_libarchive_load(struct nf_error *error)
{
    nf_error_set(error, NETFOLD_ERR_SYSTEM,
                 "this netfold was built without libarchive, so it cannot read compressed files");
    return NULL;
}

#endif
