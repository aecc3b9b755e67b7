/* Reads the items that `count` and `sketch` count: each rank's lines, words, cells of a column,
 * values of a JSON key, or packets. */
#ifndef NF_TOOLS_APPS_ITEMS_H
#define NF_TOOLS_APPS_ITEMS_H

#include "tools/apps/capture.h"
#include "tools/apps/tool.h"
#include "tools/apps/unpack.h"
#include "util/csv.h"
#include "util/output.h"

#define NF_ITEM_SIZE_MAX NF_MIB

struct nf_item_source {
    char *const *paths; /* The list ends with NULL. "-" is standard input. */
    const char *column; /* The column's name or number, or NULL. */
    const char *key;    /* What to take from a packet or a JSON object, or NULL. */
    const char *sum;    /* What to sum, "bytes" for packets, or NULL to count each item once. */
    bool words;
    bool header;    /* The first row is a header, although columns are given by number. */
    char separator; /* 0 means that it is detected. */
    char decimal;   /* The mark in the numbers to sum. 0 means that it is detected. */
};

enum nf_item_format {
    NF_ITEMS_CLOSED,
    NF_ITEMS_TEXT,
    NF_ITEMS_TABLE,
    NF_ITEMS_FIELDS, /* A log that names its fields in lines that start with '#'. */
    NF_ITEMS_JSON,
    NF_ITEMS_CAPTURE
};

/* The caller sets the first two fields, and zeroes the rest. */
struct nf_items {
    struct nf_tool *tool;
    const struct nf_item_source *source;

    uint64_t total; /* The sum of the values so far. All ranks' totals together cannot overflow. */
    uint64_t keyless; /* The items without a key or a value, which are skipped. */
    bool has_packets;
    bool has_warned; /* Of a doubt about the columns. One warning stands for all files. */
    uint32_t opened; /* The number of files opened so far. */
    uint64_t done;   /* The bytes of the files that are finished. */
    uint64_t size;   /* The bytes of all files, or 0 if that is unknown. */
    uint64_t shown;  /* The reader's position at the last update of the meter. */
    struct nf_meter meter;

    enum nf_item_format format; /* Of the current file, as are the fields below. */
    struct nf_unpacker unpacker;
    struct nf_reader reader;
    struct nf_capture capture;
    enum nf_packet_key packet_key;
    struct nf_csv csv;
    uint32_t columns[2]; /* The columns of the key and the value. */
    bool is_ragged;      /* A row may have any number of cells. */
    char decimal;
    struct nf_chars found[2]; /* The key and the value of a JSON object. */
};

/* The key is not empty, and lasts until the next call. */
enum nf_read nf_items_next(struct nf_items *items, netfold_pair *item);

/* Every rank checks that the output is not one of its inputs, and rank 0 opens it. */
bool nf_items_open_output(struct nf_items *items, const char *pattern, struct nf_output *output);

void nf_items_close(struct nf_items *items);

#endif
