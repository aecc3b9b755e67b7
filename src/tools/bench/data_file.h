/* A rank's real input for the benchmark: its own file, or its part of a file that all share. */
#ifndef NF_TOOLS_BENCH_DATA_FILE_H
#define NF_TOOLS_BENCH_DATA_FILE_H

#include "tools/apps/npy.h"
#include "tools/apps/tool.h"

struct nf_data_file {
    struct nf_file file;
    struct nf_array array;
    uint64_t first; /* This rank has `count` elements, from this one on. */
    uint64_t count;
};

/* A pattern without NF_RANK_MARK names one file, which is cut into a part for each rank. Call
 * nf_data_file_close() even if this fails. */
bool nf_data_file_open(struct nf_data_file *data, struct nf_tool *tool, const char *pattern,
                       netfold_type type);
void nf_data_file_close(struct nf_data_file *data);

/* Fails if this rank has fewer than `bytes`. */
bool nf_data_file_holds(const struct nf_data_file *data, struct nf_tool *tool, uint64_t bytes);

/* Reads this rank's first `count` elements. Fails unless all ranks read the same number. */
bool nf_data_file_read(const struct nf_data_file *data, struct nf_tool *tool, void *vector,
                       uint64_t count);

#endif
