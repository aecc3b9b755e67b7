/* Reads gzip with ISA-L. libarchive's filter checks neither a member's CRC nor what follows the
 * last member, so it turns most damage into other text. */
#ifndef NF_TOOLS_APPS_GZIP_H
#define NF_TOOLS_APPS_GZIP_H

#include "base/reader.h"

/* Returns a decoder for free(), or NULL. */
struct nf_gzip *nf_gzip_create(struct nf_reader *packed, struct nf_error *error);

/* As an nf_source_fn. It goes on from one member to the next. */
bool nf_gzip_read(struct nf_gzip *gzip, char *bytes, size_t *size, struct nf_error *error);

#endif
