/* Erasure-coded files: any k of k + m shards restore one. */
#ifndef NF_TOOLS_APPS_ERASURE_H
#define NF_TOOLS_APPS_ERASURE_H

#include "tools/apps/shards.h"

/* The caller sets the tool and the folder of `shards`, and closes them afterwards. */

/* Takes k and m from the manifest. A shard that the folder already has stays if it is the right
 * one, and is otherwise an error. */
bool nf_erasure_encode(struct nf_shards *shards, const char *path);

bool nf_erasure_decode(struct nf_shards *shards, const char *path);

/* Sets each shard's state. */
bool nf_erasure_verify(struct nf_shards *shards);

/* Every rank calls it, and rank 0 writes the lost shards. A shard whose state is good afterwards
 * was there already, and was not rebuilt. An empty list is filled with the shards that the ranks
 * find to be lost. */
bool nf_erasure_repair(struct nf_shards *shards, struct nf_shard_list *lost);

#endif
