/* Arrays of numbers in files: NumPy's .npy, or raw elements. */
#ifndef NF_TOOLS_APPS_NPY_H
#define NF_TOOLS_APPS_NPY_H

#include "base/file.h"
#include "util/arena.h"

#define NF_AXES_MAX 64
#define NF_DTYPE_COUNT 15

struct nf_dtype {
    const char *name;
    char kind; /* NumPy's letter for the kind, or 0 if NumPy has none. */
    uint8_t size;
    netfold_type type;
};

const struct nf_dtype *nf_dtype_at(unsigned index);

/* For any type but the pairs of MINLOC and MAXLOC. */
const struct nf_dtype *nf_dtype_of(netfold_type type);

struct nf_array {
    const struct nf_dtype *dtype;
    bool is_npy;
    bool swapped; /* The elements are big-endian. */
    bool fortran; /* The array is in Fortran's order, and that differs from C's. */
    /* In an array of strings, the UTF-32 characters of each. `count` is then of characters. */
    uint32_t characters;
    uint32_t axes;
    uint64_t shape[NF_AXES_MAX];
    uint64_t count;
    uint64_t offset;       /* Where the elements start in the file. */
    char unknown_type[33]; /* How the file names a type that netfold does not know. */
};

/* Reads the header, and checks the file's size. With `raw`, a file that is not named .npy has no
 * header, and elements of that type. */
bool nf_array_read(struct nf_array *array, const struct nf_file *file, const struct nf_dtype *raw,
                   struct nf_error *error);

/* The same for a .npy file that lies within another, from `start` on. `file` has its size. It
 * fails on a type such as text too, but then sets `unknown_type`. */
bool nf_array_read_npy(struct nf_array *array, const struct nf_file *file, uint64_t start,
                       struct nf_error *error);

/* Reads elements, and leaves them little-endian. */
bool nf_array_load(const struct nf_array *array, const struct nf_file *file, void *elements,
                   uint64_t first, uint64_t count, struct nf_error *error);

/* Reads as nf_array_read() does without `raw`, but takes an array of strings too. */
bool nf_array_read_with_text(struct nf_array *array, const struct nf_file *file,
                             struct nf_error *error);

/* Returns a text such as "(3, 4)". */
const char *nf_array_shape(const struct nf_array *array, struct nf_arena *arena);

/* The header of a little-endian .npy file. Sets the array's offset to its size. */
const char *nf_array_header(struct nf_array *array, struct nf_arena *arena);

bool nf_is_named_npy(const char *path);

#endif
