/* What `count` and `sketch` share: the options that say what a key is, and showing keys. */
#ifndef NF_CLI_KEYS_H
#define NF_CLI_KEYS_H

#include "cli/tool.h"
#include "tools/apps/items.h"

struct nf_item_flags {
    struct nf_item_source source;
    const char *separator;
    const char *decimal;
};

// clang-format off
#define NF_ITEM_OPTIONS(flags) \
    {"words", 'w', NULL, "the keys are words, between white space", .flag = &(flags).source.words}, \
    {"column", 'c', "COLUMN", "the keys are in this column of a table or a log: its name, or its number from 1", \
     .text = &(flags).source.column}, \
    {"header", 0, NULL, "skip the first row, though the columns go by their numbers", \
     .flag = &(flags).source.header}, \
    {"separator", 0, "CHAR", "between cells, or 'tab', or 'blanks' as in awk (the likeliest)", \
     .text = &(flags).separator}, \
    {"key", 0, "NAME", "of JSON Lines, such as user.name; of a packet: src, dst, pair, flow, sport or dport (src)", \
     .text = &(flags).source.key}, \
    {"sum", 0, "COLUMN", "add up this column or JSON key, or the packets' 'bytes', in place of counting", \
     .text = &(flags).source.sum}, \
    {"decimal", 0, "MARK", "'.' or ',' in the numbers to add up (what the column shows)", .text = &(flags).decimal}
// clang-format on

#define NF_ITEMS_HELP                                                                              \
    "The keys are the lines of the files, their words, a column, a key of JSON Lines, or the\n"    \
    "addresses in a pcap file. A file may be compressed with gzip, xz or zstd. {rank} in a path\n" \
    "stands for the rank, and '-' for standard input."

/* Exits on wrong usage. */
void nf_cli_read_items(const struct nf_command *command, struct nf_item_flags *flags,
                       char *const *paths);

/* Every rank calls it. Rank 0 warns if any items had no key. */
bool nf_cli_mention_keyless(struct nf_items *items);

/* Writes a key on one line. With `for_terminal`, all that is not printable is escaped too. */
void nf_cli_put_key(FILE *to, const netfold_pair *pair, bool for_terminal);

/* In a key that is not UTF-8, each byte beyond ASCII becomes text, such as \xff. */
json_t *nf_cli_json_key(const netfold_pair *pair);

#endif
