#include "session/blob.h"

#include <stdlib.h>
#include <string.h>

struct nf_blob *nf_blob_create(const void *data, size_t size)
{
    struct nf_blob *blob = calloc(1, sizeof *blob + size + 1);

    if (!blob)
        return NULL;
    blob->references = 1;
    blob->size = size;
    if (data)
        memcpy(blob->data, data, size);
    return blob;
}

struct nf_blob *nf_blob_retain(struct nf_blob *blob)
{
    if (blob)
        blob->references++;
    return blob;
}

void nf_blob_release(struct nf_blob *blob)
{
    if (blob && --blob->references == 0)
        free(blob);
}
