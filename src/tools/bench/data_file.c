#include "tools/bench/data_file.h"

#include "tools/apps/file_format.h"

#include <inttypes.h>
#include <string.h>

/* Any file would pass for raw elements, and give figures that mean nothing. */
static bool check_format(const struct nf_file *file, struct nf_tool *tool)
{
    struct nf_file_format format;

    return nf_file_format_read(&format, file, &tool->error) &&
           (format.kind == NF_FILE_RAW || format.kind == NF_FILE_NPY ||
            nf_tool_fail(tool, "%s is %s. --data takes raw elements or a .npy", file->path,
                         format.name));
}

bool nf_data_file_open(struct nf_data_file *data, struct nf_tool *tool, const char *pattern,
                       netfold_type type)
{
    const char *path = nf_tool_path(tool, pattern);
    const struct nf_dtype *wanted = nf_dtype_of(type);
    bool is_shared = !strstr(pattern, NF_RANK_MARK);

    if (!nf_file_open(&data->file, path, &tool->error) || !check_format(&data->file, tool) ||
        !nf_array_read(&data->array, &data->file, wanted, &tool->error))
        return false;
    if (data->array.dtype != wanted)
        return nf_tool_fail(tool, "%s holds %s, but --datatype is %s", path,
                            data->array.dtype->name, wanted->name);
    if (data->array.count == 0)
        return nf_tool_fail(tool, "%s is empty", path);
    data->count = data->array.count / (is_shared ? (uint64_t)tool->size : 1);
    data->first = is_shared ? (uint64_t)tool->rank * data->count : 0;
    return data->count > 0 ||
           nf_tool_fail(tool, "%s has fewer elements than the %d ranks that share it", path,
                        tool->size);
}

void nf_data_file_close(struct nf_data_file *data)
{
    nf_file_close(&data->file);
}

bool nf_data_file_holds(const struct nf_data_file *data, struct nf_tool *tool, uint64_t bytes)
{
    uint64_t size = data->array.dtype->size;

    return bytes / size <= data->count ||
           nf_tool_fail(
               tool, "%s has %" PRIu64 " bytes for a rank, which is too few for a size of %" PRIu64,
               data->file.path, data->count * size, bytes);
}

bool nf_data_file_read(const struct nf_data_file *data, struct nf_tool *tool, void *vector,
                       uint64_t count)
{
    return nf_array_load(&data->array, &data->file, vector, data->first, count, &tool->error) &&
           nf_tool_agree(tool, data->file.path,
                         nf_arena_print(&tool->arena, "%" PRIu64 " elements", count));
}
