/* What the measuring tools count: each rank's lines, words, cells of a column, or packets. */
#ifndef NF_TOOLS_APPS_ITEMS_H
#define NF_TOOLS_APPS_ITEMS_H

#include "tools/apps/capture.h"
#include "tools/apps/tool.h"
#include "util/csv.h"
#include "util/output.h"

#define NF_ITEM_SIZE_MAX NF_MIB

struct nf_item_source {
    char *const *paths; /* ends with NULL; "-" is standard input */
    bool words;
    const char *column; /* by its name or number, or NULL */
    const char *sum;    /* NULL to count each item once; a column, or "bytes" for packets */
    bool header;        /* the first row is one, though the columns go by their numbers */
    char separator;     /* or 0 */
    bool has_packet_key;
    enum nf_packet_key packet_key;
};

/* Zeroed, but for the first two fields. */
struct nf_items {
    struct nf_tool *tool;
    const struct nf_item_source *source;

    uint64_t total;   /* of the values so far. The ranks' together cannot overflow */
    uint64_t keyless; /* packets, and rows with an empty cell, which are left out */
    uint32_t opened;  /* files */
    uint64_t done;    /* bytes in those that are closed */
    uint64_t size;    /* in all, or 0 if that is not known */
    uint64_t shown;   /* how far the reader was when the meter last heard */
    struct nf_meter meter;
    struct nf_reader reader;
    struct nf_capture capture;
    struct nf_csv csv;
    uint32_t columns[2]; /* of the key and the value */
};

/* The key is not empty, and lasts until the next call. */
enum nf_read nf_items_next(struct nf_items *items, netfold_pair *item);

/* Every rank checks that it is none of its inputs, and rank 0 opens it. */
bool nf_items_open_output(struct nf_items *items, const char *pattern, struct nf_output *output);

void nf_items_close(struct nf_items *items);

#endif
