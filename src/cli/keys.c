#include "cli/keys.h"

#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool read_separator(const char *text, char *separator, struct nf_error *error)
{
    *separator = *text;
    if (strcasecmp(text, "tab") == 0 || strcmp(text, "\\t") == 0)
        *separator = '\t';
    else if (strcasecmp(text, "blanks") == 0)
        *separator = NF_CSV_BLANKS;
    else if (strlen(text) != 1 || strchr("\"\r\n", *text))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "--separator: '%.16s' is not 'tab', 'blanks' or one character", text);
    return true;
}

static const char *decimal_name(unsigned mark)
{
    return (const char *[]){".", ","}[mark];
}

static bool settle(struct nf_item_flags *flags, struct nf_error *error)
{
    struct nf_item_source *source = &flags->source;
    unsigned mark = 0;

    if (source->words + !!source->column + !!source->key > 1)
        return nf_fail(error, NETFOLD_ERR_INVALID, "give only one of --words, --column and --key");
    if (!source->column && (flags->separator || source->header))
        return nf_fail(error, NETFOLD_ERR_INVALID, "--separator and --header need --column");
    if (flags->decimal && !source->sum)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--decimal needs --sum");
    if (flags->decimal &&
        !nf_parse_choice("--decimal", flags->decimal, decimal_name, 2, &mark, error))
        return false;
    source->decimal = (char)(flags->decimal ? *decimal_name(mark) : 0);
    return !flags->separator || read_separator(flags->separator, &source->separator, error);
}

void nf_cli_read_items(const struct nf_command *command, struct nf_item_flags *flags,
                       char *const *paths)
{
    struct nf_error error;

    flags->source.paths = paths;
    if (!settle(flags, &error))
        exit(nf_cli_misuse(command, error.message));
}

bool nf_cli_mention_keyless(struct nf_items *items)
{
    struct nf_tool *tool = items->tool;
    uint64_t all = 0;

    if (!nf_tool_check(tool, netfold_reduce(tool->comm, &items->keyless, &all, 1, NETFOLD_UINT64,
                                            NETFOLD_SUM, 0)))
        return false;
    if (all > 0)
        nf_log("warning: %" PRIu64 " of the %s, and were left out", all,
               items->source->column                       ? "rows had an empty cell, or none"
               : items->source->key && !items->has_packets ? "lines had no such key"
                                                           : "packets had no such key");
    return true;
}

void nf_cli_put_key(FILE *to, const netfold_pair *pair, bool for_terminal)
{
    const char *bytes = pair->key;
    size_t printable_end = for_terminal ? 0 : pair->size;

    for (size_t i = 0; i < pair->size; i++) {
        if (i >= printable_end) {
            struct nf_character next = nf_utf8_read(bytes + i, pair->size - i);

            printable_end = next.is_printable || bytes[i] == '\t' ? i + next.size : i;
        }
        if (bytes[i] == '\n')
            fputs("\\n", to);
        else if (i < printable_end)
            putc_unlocked(bytes[i], to);
        else
            fprintf(to, "\\x%02x", (uint8_t)bytes[i]);
    }
}

json_t *nf_cli_json_key(const netfold_pair *pair)
{
    const uint8_t *bytes = pair->key;
    json_t *key = json_stringn(pair->key, pair->size);
    size_t size = 0;

    if (key)
        return key;
    char *text = nf_need(malloc(4 * pair->size + 1));
    for (size_t i = 0; i < pair->size; i++)
        size += (size_t)sprintf(text + size, bytes[i] < 0x80 ? "%c" : "\\x%02x", bytes[i]);
    key = json_stringn(text, size);
    free(text);
    return key;
}
