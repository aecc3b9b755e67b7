/* A safetensors file is the size of its header in 8 bytes, the header in JSON, and the tensors'
 * bytes with nothing between them. */
#ifndef NF_TOOLS_APPS_SAFETENSORS_H
#define NF_TOOLS_APPS_SAFETENSORS_H

#include "tools/apps/checkpoint.h"

#include <jansson.h>

/* The limits of a header, and of an index of shards. They bound the memory that parsing takes. */
#define NF_SAFETENSORS_JSON_MAX (32 * NF_MIB)
#define NF_SAFETENSORS_VALUES_MAX 500000

/* Adds the file's tensors to the checkpoint. The header ends where the first of them starts. */
bool nf_safetensors_read(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                         struct nf_error *error);

/* Parses a header or an index. Returns an object, or NULL. */
json_t *nf_safetensors_parse(const char *path, const char *text, size_t size,
                             struct nf_error *error);

#endif
