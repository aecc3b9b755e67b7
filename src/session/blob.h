/* A run of bytes with a reference count, so that one copy of a peer table serves every message
 * that carries it. Its owners share one lock. */
#ifndef NF_SESSION_BLOB_H
#define NF_SESSION_BLOB_H

#include <stddef.h>
#include <stdint.h>

struct nf_blob {
    size_t references;
    size_t size;
    uint8_t data[]; /* A zero follows the last byte, so text is a string. */
};

/* Copies `data`, or holds zeros if that is NULL. Returns NULL without memory. */
struct nf_blob *nf_blob_create(const void *data, size_t size);

/* These three allow NULL. */
struct nf_blob *nf_blob_retain(struct nf_blob *blob);
void nf_blob_release(struct nf_blob *blob);

static inline size_t nf_blob_size(const struct nf_blob *blob)
{
    return blob ? blob->size : 0;
}

#endif
