/* A model's folder, as transformers saves it: one safetensors file or several shards with an
 * index, and beside them its settings and its tokenizer. */
#ifndef NF_TOOLS_APPS_MODEL_FOLDER_H
#define NF_TOOLS_APPS_MODEL_FOLDER_H

#include "tools/apps/checkpoint.h"

/* Whether the path is a folder, or is named as an index of shards. */
bool nf_is_model_folder(const char *path);

/* Fills a checkpoint that has only its path. */
bool nf_model_folder_read(struct nf_checkpoint *checkpoint, struct nf_error *error);

/* Opens one of the folder's files, unless it is a link that leads out of the folder. Close the file
 * even on failure. */
bool nf_model_folder_open_file(const struct nf_checkpoint *checkpoint, struct nf_file *file,
                               const char *path, struct nf_error *error);

/* Fails if the folder has weights that writing the checkpoint there would not replace, since a
 * loader might take those. */
bool nf_model_folder_check_free(const char *folder, const struct nf_checkpoint *checkpoint,
                                struct nf_error *error);

/* The last part of a path. */
const char *nf_file_name(const char *path);

#endif
