#include "tools/apps/model_folder.h"

#include "base/text.h"
#include "tools/apps/safetensors.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define INDEX_SUFFIX ".index.json"

typedef NF_LIST(const char *) paths;

const char *nf_file_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool nf_is_model_folder(const char *path)
{
    struct stat status;

    return nf_has_suffix(path, INDEX_SUFFIX) ||
           (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}

/* Both paths are free of links. In Hugging Face's cache, a snapshot's files are kept as blobs. */
static bool belongs_to(const char *folder, const char *path)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    const char *blobs = strstr(path, "/blobs/");
    size_t cache = blobs ? (size_t)(blobs - path) : 0;

    return (strncmp(folder, path, length) == 0 && path[length] == '/') ||
           (blobs && strncmp(folder, path, cache + 1) == 0 &&
            strstr(folder + cache, "/snapshots/"));
}

bool nf_model_folder_open_file(const struct nf_checkpoint *checkpoint, struct nf_file *file,
                               const char *path, struct nf_error *error)
{
    char folder[PATH_MAX];
    char target[PATH_MAX];

    if (!nf_file_open(file, path, error))
        return false;
    return (realpath(checkpoint->folder, folder) && realpath(path, target) &&
            belongs_to(folder, target)) ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s is a link that leads out of its folder. If you trust it, put a copy there",
                   path);
}

/* Lists the regular files that are not hidden. A folder that cannot be read has none. */
static paths list_files(const char *folder, struct nf_arena *arena)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    paths files = {0};

    for (int i = 0; i < count; i++) {
        const char *path = nf_arena_print(arena, "%s/%s", folder, entries[i]->d_name);
        struct stat status;

        if (entries[i]->d_name[0] != '.' && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            NF_PUSH(arena, files, path);
        free(entries[i]);
    }
    free(entries);
    return files;
}

/* Returns the one file that has the first of these endings that any has. */
static const char *find_weights(const char *folder, paths files, struct nf_error *error)
{
    static const char *const endings[] = {"/model.safetensors", "/model.safetensors" INDEX_SUFFIX,
                                          ".safetensors" INDEX_SUFFIX, ".safetensors"};
    const char *found = NULL;

    for (size_t i = 0; !found && i < NF_LENGTH(endings); i++) {
        for (uint32_t j = 0; j < files.count; j++) {
            if (!nf_has_suffix(files.at[j], endings[i]))
                continue;
            if (found) {
                nf_error_set(error, NETFOLD_ERR_INVALID, "%s has both %s and %s, so name one",
                             folder, nf_file_name(found), nf_file_name(files.at[j]));
                return NULL;
            }
            found = files.at[j];
        }
    }
    if (!found)
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s has no safetensors file", folder);
    for (uint32_t j = 0; !found && j < files.count; j++) {
        if (nf_has_suffix(files.at[j], "/pytorch_model.bin"))
            nf_refuse_pytorch(files.at[j], error);
    }
    return found;
}

/* The optimizer's state and weights in other formats would not go with the result. */
static bool is_companion(const char *path)
{
    static const char *const suffixes[] = {".json",  ".txt",      ".model", ".spm",
                                           ".jinja", ".tiktoken", ".py"};
    bool known = false;

    for (size_t i = 0; i < NF_LENGTH(suffixes); i++)
        known |= nf_has_suffix(path, suffixes[i]);
    return known && !nf_has_suffix(path, INDEX_SUFFIX);
}

static bool read_shard(struct nf_checkpoint *checkpoint, const char *name, struct nf_error *error)
{
    struct nf_file *file = nf_checkpoint_add_file(checkpoint);
    const char *path = nf_arena_print(&checkpoint->arena, "%s/%s", checkpoint->folder, name);
    struct nf_file_format format;

    if (!nf_model_folder_open_file(checkpoint, file, path, error) ||
        !nf_file_format_read(&format, file, error))
        return false;
    if (format.kind == NF_FILE_FOREIGN)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is %s, and no safetensors file", file->path,
                       format.name);
    if (format.kind == NF_FILE_PYTORCH || format.kind == NF_FILE_NPZ)
        return nf_refuse_pytorch(path, error);
    /* The output's shards get these names, so none may be that of another kind of file. */
    if (!nf_has_suffix(name, ".safetensors"))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s is a shard, so its name must end in .safetensors", path);
    return nf_safetensors_read(checkpoint, file, error);
}

/* `map` gives each tensor's shard. */
static bool read_shards(struct nf_checkpoint *checkpoint, json_t *map, struct nf_error *error)
{
    json_t *seen = nf_need(json_object());
    bool ok = true;

    for (void *at = json_object_iter(map); ok && at; at = json_object_iter_next(map, at)) {
        const char *shard = json_string_value(json_object_iter_value(at));

        if (!shard || strchr(shard, '/'))
            ok = nf_fail(error, NETFOLD_ERR_INVALID, "tensor '%s' of %s is in no file beside it",
                         json_object_iter_key(at), checkpoint->index);
        else if (!json_object_get(seen, shard))
            ok = read_shard(checkpoint, shard, error);
        json_object_set_new(seen, shard, json_true());
    }
    json_decref(seen);
    return ok;
}

static bool check_map(const struct nf_checkpoint *checkpoint, json_t *map, struct nf_error *error)
{
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at);
        const char *shard = json_string_value(json_object_iter_value(at));
        const struct nf_stored_tensor *tensor = nf_checkpoint_find(checkpoint, name);

        if (!tensor || strcmp(nf_file_name(tensor->file->path), shard) != 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "tensor '%s' is not in %s, where %s puts it",
                           name, shard, checkpoint->index);
    }
    return true;
}

static bool read_index(struct nf_checkpoint *checkpoint, struct nf_error *error)
{
    struct nf_file file = {0};
    char *text = nf_model_folder_open_file(checkpoint, &file, checkpoint->index, error)
                     ? nf_text_load(checkpoint->index, NF_SAFETENSORS_JSON_MAX, error)
                     : NULL;
    json_t *index =
        text ? nf_safetensors_parse(checkpoint->index, text, strlen(text), error) : NULL;
    json_t *map = json_object_get(index, "weight_map");
    bool ok = index &&
              (json_is_object(map) ||
               nf_fail(error, NETFOLD_ERR_INVALID, "%s has no weight_map", checkpoint->index)) &&
              read_shards(checkpoint, map, error) && nf_checkpoint_sort_names(checkpoint, error) &&
              check_map(checkpoint, map, error);

    json_decref(index);
    free(text);
    nf_file_close(&file);
    return ok;
}

bool nf_model_folder_read(struct nf_checkpoint *checkpoint, struct nf_error *error)
{
    struct nf_arena *arena = &checkpoint->arena;
    const char *path = checkpoint->path;
    bool is_index = nf_has_suffix(path, INDEX_SUFFIX);

    checkpoint->format = nf_file_format_named(".safetensors");
    checkpoint->folder = is_index ? dirname(nf_arena_print(arena, "%s", path)) : path;
    paths files = list_files(checkpoint->folder, arena);
    const char *weights = is_index ? path : find_weights(path, files, error);
    if (!weights)
        return false;
    for (uint32_t i = 0; i < files.count; i++) {
        if (is_companion(files.at[i]))
            NF_PUSH(arena, checkpoint->companions, files.at[i]);
    }
    if (!nf_has_suffix(weights, INDEX_SUFFIX))
        return read_shard(checkpoint, nf_file_name(weights), error) &&
               nf_checkpoint_sort_names(checkpoint, error);
    checkpoint->index = weights;
    return read_index(checkpoint, error);
}

static bool has_file_named(const struct nf_checkpoint *checkpoint, const char *name)
{
    bool found = checkpoint->index && strcmp(nf_file_name(checkpoint->index), name) == 0;

    for (uint32_t i = 0; !found && i < checkpoint->files.count; i++)
        found = strcmp(nf_file_name(checkpoint->files.at[i]->path), name) == 0;
    return found;
}

bool nf_model_folder_check_free(const char *folder, const struct nf_checkpoint *checkpoint,
                                struct nf_error *error)
{
    struct nf_arena arena = {0};
    paths files = list_files(folder, &arena);
    bool ok = true;

    for (uint32_t i = 0; ok && i < files.count; i++) {
        const char *name = nf_file_name(files.at[i]);

        if (strstr(name, ".safetensors") && !has_file_named(checkpoint, name))
            ok =
                nf_fail(error, NETFOLD_ERR_INVALID,
                        "%s would stay beside the result, and might be loaded in its place. Remove "
                        "it, or name another folder",
                        files.at[i]);
    }
    nf_arena_free(&arena);
    return ok;
}
