/* Stands in for npz.c in a build without libarchive. No .npz file is read, so none is written. */
#include "tools/apps/npz.h"

#include "util/libarchive.h"

#ifndef NF_HAS_ARCHIVE

bool nf_npz_read(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                 struct nf_error *error)
{
    (void)checkpoint, (void)file;
    return nf_libarchive_load(error);
}

struct nf_npz_writer *nf_npz_writer_create(struct nf_output *output, struct nf_error *error)
{
    (void)output;
    nf_libarchive_load(error);
    return NULL;
}

bool nf_npz_writer_begin(struct nf_npz_writer *writer, const char *name, uint64_t size)
{
    (void)writer, (void)name, (void)size;
    return false;
}

bool nf_npz_writer_append(struct nf_npz_writer *writer, const void *bytes, size_t size)
{
    (void)writer, (void)bytes, (void)size;
    return false;
}

bool nf_npz_writer_finish(struct nf_npz_writer *writer)
{
    (void)writer;
    return false;
}

void nf_npz_writer_destroy(struct nf_npz_writer *writer)
{
    (void)writer;
}

#endif
