#include "tools/apps/count.h"
#include "cli/keys.h"
#include "util/output.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define SLOTS_DEFAULT (UINT64_C(1) << 18)
#define SLOTS_MAX (UINT64_C(1) << 28)
#define COUNT_WIDTH 7
#define KEYS_A_TICK 256 /* The meter reads the clock. */

struct printer {
    struct nf_output output;
    struct nf_meter meter;
    bool json;
    bool for_terminal;
    uint64_t keys;
    uint64_t done; /* The part of the total that has been printed. */
    uint64_t total;
};

/* As "%7d ", which takes a tenth of the time where few keys repeat. */
static void put_count(FILE *to, uint64_t count)
{
    char text[24];
    size_t start = sizeof text - 1;

    memset(text, ' ', sizeof text);
    do
        text[--start] = (char)('0' + count % 10);
    while ((count /= 10) > 0);
    start = nf_min(start, sizeof text - 1 - COUNT_WIDTH);
    fwrite_unlocked(text + start, 1, sizeof text - start, to);
}

static bool print_pair(void *context, const netfold_pair *pair, struct nf_error *error)
{
    struct printer *printer = context;
    FILE *to = printer->output.stream;

    if (printer->json) {
        json_t *key = nf_cli_json_key(pair);

        fputs(printer->keys > 0 ? ",\n    " : "\n    ", to);
        fputs("{\"key\": ", to);
        nf_cli_write_json(to, key, JSON_ENCODE_ANY);
        fprintf(to, ", \"count\": %" PRId64 "}", pair->value.integer);
        json_decref(key);
    } else {
        put_count(to, (uint64_t)pair->value.integer);
        nf_cli_put_key(to, pair, printer->for_terminal);
        putc_unlocked('\n', to);
    }
    printer->keys++;
    printer->done += (uint64_t)pair->value.integer;
    if (printer->keys % KEYS_A_TICK == 0 || printer->done == printer->total)
        nf_meter_count(&printer->meter, printer->done, printer->total);
    return !ferror_unlocked(to) || nf_file_fail(&printer->output.file, "write", error);
}

static bool print(struct printer *printer, struct nf_runs *runs, struct nf_tool *tool)
{
    FILE *to = printer->output.stream;

    printer->for_terminal = isatty(fileno(to));
    printer->meter = nf_tool_meter(tool, printer->for_terminal ? NULL : "output");
    if (printer->json) {
        json_t *report = json_pack("{si sI}", "version", 1, "total", (json_int_t)printer->total);

        nf_cli_begin_list(to, nf_cli_add_traffic(report, tool), "counts");
    }
    if (!nf_runs_merge(runs, print_pair, printer, &tool->error))
        return false;
    fputs(printer->json ? NF_LIST_END : "", to);
    return nf_output_commit(&printer->output, NF_REPLACING, &tool->error);
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true};
    struct nf_item_flags flags = {0};
    struct nf_tool tool = {0};
    struct nf_items items = {&tool, &flags.source};
    struct printer printer = {0};
    struct nf_runs runs = {0};
    const char *path = "-";
    uint64_t slots = SLOTS_DEFAULT;
    const struct nf_option options[] = {
        NF_ITEM_OPTIONS(flags),
        {"output", 'o', "FILE", "where rank 0 writes (standard output)", .text = &path},
        {"slots", 0, "N", "keys that a rank gathers before it sends them (262144)", .count = &slots,
         .low = 1, .high = SLOTS_MAX},
        NF_JSON_OPTION(printer.json),
        {0},
    };

    nf_cli_parse(&nf_command_count, options, argc, argv, &arguments);
    signal(SIGPIPE, SIG_IGN); /* This lets the other ranks learn why this one ends. */
    nf_cli_read_items(&nf_command_count, &flags, arguments.operands);
    bool ok = nf_cli_join(&tool, arguments.operands) &&
              nf_items_open_output(&items, path, &printer.output) &&
              nf_count_items(&items, slots, &runs) && nf_cli_mention_keyless(&items) &&
              nf_tool_check(&tool, netfold_reduce(tool.comm, &items.total, &printer.total, 1,
                                                  NETFOLD_UINT64, NETFOLD_SUM, 0)) &&
              (tool.rank != 0 || print(&printer, &runs, &tool));
    nf_items_close(&items);
    nf_runs_free(&runs);
    nf_output_close(&printer.output);
    return nf_cli_leave(&tool, ok);
}

const struct nf_command nf_command_count = {
    .name = "count",
    .summary = "count the keys in all ranks' files, exactly",
    .usage = "[OPTION...] FILE...",
    .about =
        "Runs as every rank, or alone. Rank 0 prints what 'LC_ALL=C sort | uniq -c' would for all\n"
        "their keys. Keys that ranks share are added up in the network.\n\n" NF_ITEMS_HELP,
    .example = "netfold run -n 8 -- netfold count --words 'text.{rank}'",
    .run = run,
};
