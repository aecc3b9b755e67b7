#include "tools/apps/file_format.h"

#include "base/numbers.h"

#include <string.h>

#define START_SIZE 32
#define MAGIC(bytes) bytes, sizeof(bytes) - 1

/* A signature has at least three bytes, so that raw numbers seldom start with one. */
static const struct mark {
    struct nf_file_format format;
    const char *suffixes[4];
    const char *magic;
    size_t size;
} marks[] = {
    {{NF_FILE_NPY, "a .npy file"}, {".npy"}, MAGIC("\x93NUMPY")},
    {{NF_FILE_NPZ, "a .npz file"}, {".npz"}, MAGIC("PK\3\4")},
    {{NF_FILE_SAFETENSORS, "a safetensors file"}, {".safetensors"}},
    {{NF_FILE_PYTORCH, "a PyTorch file"},
     {".pt", ".pth", ".ckpt"},
     MAGIC("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")},
    {{NF_FILE_FOREIGN, "a pickle"}, {".pkl", ".pickle", ".joblib"}, MAGIC("\x80\x04\x95")},
    {{NF_FILE_FOREIGN, "a pickle"}, {0}, MAGIC("\x80\x05\x95")},
    {{NF_FILE_FOREIGN, "a pointer of Git LFS"}, {0}, MAGIC("version https://git-lfs")},
    {{NF_FILE_FOREIGN, "a GGUF model"}, {".gguf"}, MAGIC("GGUF")},
    {{NF_FILE_FOREIGN, "a serialized model"}, {".onnx", ".pb", ".tflite", ".msgpack"}},
    {{NF_FILE_FOREIGN, "an HDF5 file"}, {".h5", ".hdf5"}, MAGIC("\x89HDF\r\n")},
    {{NF_FILE_FOREIGN, "a NetCDF file"}, {".nc"}, MAGIC("CDF\1")},
    {{NF_FILE_FOREIGN, "a MATLAB file"}, {".mat"}, MAGIC("MATLAB ")},
    {{NF_FILE_FOREIGN, "a FITS file"}, {".fits"}, MAGIC("SIMPLE  =")},
    {{NF_FILE_FOREIGN, "a Parquet file"}, {".parquet"}, MAGIC("PAR1")},
    {{NF_FILE_FOREIGN, "an Arrow file"}, {".arrow", ".feather"}, MAGIC("ARROW1")},
    {{NF_FILE_FOREIGN, "a gzip file"}, {".gz", ".tgz"}, MAGIC("\x1f\x8b\x08")},
    {{NF_FILE_FOREIGN, "an xz file"}, {".xz"}, MAGIC("\3757zXZ")},
    {{NF_FILE_FOREIGN, "a zstd file"}, {".zst"}, MAGIC("\x28\xb5\x2f\xfd")},
    {{NF_FILE_FOREIGN, "a bzip2 file"}, {".bz2"}, MAGIC("BZh9")},
    {{NF_FILE_FOREIGN, "an archive"}, {".tar", ".zip", ".7z"}},
    {{NF_FILE_FOREIGN, "a PNG image"}, {".png"}, MAGIC("\x89PNG")},
    {{NF_FILE_FOREIGN, "a JPEG image"}, {".jpg", ".jpeg"}},
    {{NF_FILE_FOREIGN, "a TIFF image"}, {".tif", ".tiff"}},
    {{NF_FILE_FOREIGN, "a RIFF file, such as WAV"}, {".wav"}, MAGIC("RIFF")},
    {{NF_FILE_FOREIGN, "text"}, {".csv", ".tsv", ".txt", ".json"}},
};

bool nf_has_suffix(const char *path, const char *suffix)
{
    return strlen(path) >= strlen(suffix) &&
           strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

struct nf_file_format nf_file_format_named(const char *path)
{
    for (const struct mark *mark = marks; mark < marks + NF_LENGTH(marks); mark++) {
        for (size_t i = 0; i < NF_LENGTH(mark->suffixes) && mark->suffixes[i]; i++) {
            if (nf_has_suffix(path, mark->suffixes[i]))
                return mark->format;
        }
    }
    return (struct nf_file_format){NF_FILE_RAW, "a raw file"};
}

/* Safetensors has no signature. It starts with a size in 8 bytes, and then a JSON object. */
static bool starts_as_safetensors(const char *start)
{
    return memcmp(start + 4, "\0\0\0\0{", 5) == 0 && start[9 + strspn(start + 9, " \r\n\t")] == '"';
}

bool nf_file_format_read(struct nf_file_format *format, const struct nf_file *file,
                         struct nf_error *error)
{
    char start[START_SIZE + 1] = "";

    if (!nf_file_read(file, start, nf_min(file->size, START_SIZE), 0, error))
        return false;
    *format = nf_file_format_named(file->path);
    for (const struct mark *mark = marks; mark < marks + NF_LENGTH(marks); mark++) {
        if (mark->magic && memcmp(start, mark->magic, mark->size) == 0)
            *format = mark->format;
    }
    if (starts_as_safetensors(start))
        *format = nf_file_format_named(".safetensors");
    return true;
}

/* The copies part tensors that share memory, which safetensors refuses. */
bool nf_refuse_pytorch(const char *path, struct nf_error *error)
{
    size_t excess = strlen(path) - nf_min(strlen(path), 70); /* The command must fit. */

    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s%s is PyTorch's, and netfold never unpickles. Convert it: python -c \"import "
                   "sys,torch,safetensors.torch as s;d=torch.load(sys.argv[1],'cpu',weights_only="
                   "True);d=d.get('state_dict',d.get('model',d));s.save_file({k:d[k].contiguous()"
                   ".clone() for k in d},sys.argv[2],{'format':'pt'})\" IN OUT.safetensors",
                   excess ? "..." : "", path + excess);
}
