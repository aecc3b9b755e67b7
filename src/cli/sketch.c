#include "base/pairs.h"
#include "base/units.h"
#include "cli/keys.h"
#include "tools/apps/sketch_build.h"
#include "tools/apps/sketch_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define DEVIATIONS 1.96 /* Standard deviations for 95% confidence. */

static const struct nf_command build_command;
static const struct nf_command merge_command;
static const struct nf_command query_command;

struct display {
    uint64_t top;
    bool json;
};

// clang-format off
#define DISPLAY_OPTIONS(display) \
    {"top", 0, "N", "the most heavy hitters to list (20)", .count = &(display).top, .high = UINT32_MAX}, \
    NF_JSON_OPTION((display).json)
#define OUTPUT_OPTION(path) {"output", 'o', "FILE", "where rank 0 saves the sketch (nowhere)", .text = &(path)}
// clang-format on

/* ---- What a sketch says ---- */

static int heaviest_first(const void *first, const void *second)
{
    int64_t a = ((const netfold_pair *)first)->value.integer;
    int64_t b = ((const netfold_pair *)second)->value.integer;

    return a != b ? (a < b) - (a > b) : nf_compare_keys(first, second);
}

static uint64_t at_least(const struct nf_sketch *sketch, uint64_t count)
{
    return count - nf_min(count, nf_sketch_count_error(sketch));
}

struct range {
    double estimate;
    double low;
    double high;
};

static struct range distinct_of(const struct nf_sketch *sketch)
{
    double estimate = nf_sketch_distinct(sketch);
    double margin = DEVIATIONS * nf_sketch_distinct_error(sketch);

    return (struct range){round(estimate), round(estimate / (1 + margin)),
                          round(estimate / (1 - margin))};
}

static json_t *count_as_json(const struct nf_sketch *sketch, const netfold_pair *key)
{
    json_t *answer = json_pack("{so}", "key", nf_cli_json_key(key));

    if (sketch->shape.depth > 0) {
        uint64_t count = nf_sketch_count(sketch, key->key, key->size);

        json_object_set_new(answer, "count", json_integer((json_int_t)count));
        json_object_set_new(answer, "at_least", json_integer((json_int_t)at_least(sketch, count)));
    }
    return answer;
}

static json_t *summary_as_json(const struct nf_sketch *sketch, const netfold_pair *heavy,
                               uint64_t count)
{
    const struct nf_sketch_shape *shape = &sketch->shape;
    json_t *report = json_pack("{si sI}", "version", 1, "total", (json_int_t)sketch->total);

    if (shape->precision > 0) {
        struct range distinct = distinct_of(sketch);

        json_object_set_new(report, "distinct",
                            json_pack("{sI sI sI sf}", "estimate", (json_int_t)distinct.estimate,
                                      "low", (json_int_t)distinct.low, "high",
                                      (json_int_t)distinct.high, "standard_error",
                                      nf_sketch_distinct_error(sketch)));
    }
    if (shape->words > 0)
        json_object_set_new(
            report, "membership",
            json_pack("{sf}", "false_positives", nf_sketch_false_positives(sketch)));
    if (shape->depth > 0) {
        json_t *list = json_array();

        for (uint64_t i = 0; i < count; i++)
            json_array_append_new(list, count_as_json(sketch, &heavy[i]));
        json_object_set_new(report, "count_min",
                            json_pack("{sI sf sf}", "max_overcount",
                                      (json_int_t)nf_sketch_count_error(sketch), "confidence",
                                      nf_sketch_confidence(sketch), "heavy",
                                      (double)shape->heavy / NF_MILLION));
        json_object_set_new(report, "heavy_hitters", list);
    }
    return report;
}

static void print_count(const struct nf_sketch *sketch, const netfold_pair *key)
{
    if (sketch->shape.depth > 0) {
        uint64_t count = nf_sketch_count(sketch, key->key, key->size);

        printf("%12" PRIu64 " %12" PRIu64 "  ", count, at_least(sketch, count));
    }
    nf_cli_put_key(stdout, key, true);
    putchar('\n');
}

static void print_summary(const struct nf_sketch *sketch, const netfold_pair *heavy, uint64_t count)
{
    const struct nf_sketch_shape *shape = &sketch->shape;

    printf("Total       %" PRIu64 "\n", sketch->total);
    if (shape->precision > 0) {
        struct range distinct = distinct_of(sketch);

        printf("Distinct    %.0f (%.0f to %.0f, with 95%% confidence)\n", distinct.estimate,
               distinct.low, distinct.high);
    }
    if (shape->words > 0)
        printf("Membership  %.3g%% false positives\n", 100 * nf_sketch_false_positives(sketch));
    if (shape->depth == 0)
        return;
    printf("Counts      too high by at most %" PRIu64 ", with %.4g%% confidence\n",
           nf_sketch_count_error(sketch), 100 * nf_sketch_confidence(sketch));
    printf("Heavy       %u keys reach %g%% of the total\n", sketch->heavy.pairs.count,
           100.0 * shape->heavy / NF_MILLION);
    if (count > 0)
        printf("\n%12s %12s  Key\n", "Count", "At least");
    for (uint64_t i = 0; i < count; i++)
        print_count(sketch, &heavy[i]);
}

/* Returns the JSON, or prints the text. */
static json_t *summarise(struct nf_sketch *sketch, struct display display)
{
    uint64_t count = sketch->heavy.pairs.count;
    netfold_pair *heavy =
        nf_arena_copy(&sketch->arena, sketch->heavy.pairs.at, count, sizeof *heavy);

    qsort(heavy, count, sizeof *heavy, heaviest_first);
    if (display.json)
        return summary_as_json(sketch, heavy, nf_min(count, display.top));
    print_summary(sketch, heavy, nf_min(count, display.top));
    return NULL;
}

/* ---- Building ---- */

enum {
    COUNT_MIN,
    HLL,
    BLOOM,
    KINDS
};

static const char *kind_name(unsigned kind)
{
    return (const char *[]){"count-min", "hll", "bloom"}[kind];
}

static const struct nf_sketch_options default_options = {.error = 1e-4,
                                                         .confidence = 0.999,
                                                         .precision = 14,
                                                         .capacity = NF_MILLION,
                                                         .false_positives = 0.01};

static bool check_options_apply(const struct nf_sketch_options *settings, const bool *wanted,
                                struct nf_error *error)
{
    const struct {
        const char *name;
        bool changed;
        unsigned kind;
    } options[] = {
        {"--error", settings->error != default_options.error, COUNT_MIN},
        {"--confidence", settings->confidence != default_options.confidence, COUNT_MIN},
        {"--heavy", settings->heavy != default_options.heavy, COUNT_MIN},
        {"--precision", settings->precision != default_options.precision, HLL},
        {"--capacity", settings->capacity != default_options.capacity, BLOOM},
        {"--false-positives", settings->false_positives != default_options.false_positives, BLOOM},
    };

    for (size_t i = 0; i < NF_LENGTH(options); i++) {
        if (options[i].changed && !wanted[options[i].kind])
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s is for %s, which --kinds leaves out",
                           options[i].name, kind_name(options[i].kind));
    }
    return true;
}

static bool choose_kinds(struct nf_sketch_options *settings, const char *list,
                         struct nf_error *error)
{
    bool wanted[KINDS] = {!list, !list, !list};
    struct nf_word word;

    if (settings->error == 0 || settings->confidence == 0 || settings->false_positives == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "--error, --confidence and --false-positives cannot be 0");
    while (nf_cli_next_word(&list, &word)) {
        unsigned kind = 0;

        if (!nf_parse_choice("--kinds", word.text, kind_name, NF_LENGTH(wanted), &kind, error))
            return false;
        wanted[kind] = true;
    }
    if (!check_options_apply(settings, wanted, error))
        return false;
    settings->error = wanted[COUNT_MIN] ? settings->error : 0;
    settings->precision = wanted[HLL] ? settings->precision : 0;
    settings->capacity = wanted[BLOOM] ? settings->capacity : 0;
    return true;
}

/* Rank 0 saves the sketch if the output is open, and says what it holds. */
static bool deliver(struct nf_sketch *sketch, struct nf_output *output, struct display display,
                    struct nf_tool *tool)
{
    if (output->stream && !(nf_sketch_save(sketch, output, &tool->error) &&
                            nf_output_commit(output, NF_REPLACING, &tool->error)))
        return false;
    json_t *report = tool->rank == 0 && !output->is_standard ? summarise(sketch, display) : NULL;
    if (report)
        nf_cli_print_json(nf_cli_add_traffic(report, tool));
    return true;
}

static int build(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true};
    struct nf_sketch_options settings = default_options;
    struct display display = {20};
    struct nf_item_flags flags = {0};
    struct nf_tool tool = {0};
    struct nf_items items = {&tool, &flags.source};
    struct nf_output output = {0};
    struct nf_sketch sketch;
    const char *kinds = NULL;
    const char *path = NULL;
    const struct nf_option options[] = {
        NF_ITEM_OPTIONS(flags),
        OUTPUT_OPTION(path),
        {"kinds", 0, "NAME[,...]", "count-min, hll or bloom (all)", .text = &kinds},
        {"error", 0, "SHARE", "count-min: of the total, that a count may be too high by (0.01%)",
         .fraction = &settings.error},
        {"confidence", 0, "SHARE", "count-min: that it is no worse (99.9%)",
         .fraction = &settings.confidence},
        {"heavy", 0, "SHARE", "count-min: of the total, that makes a key heavy (0.1%, or 4 errors)",
         .fraction = &settings.heavy},
        {"precision", 0, "P", "hll: 2^P registers, for an error of 1.04 / 2^(P/2) (14)",
         .count = &settings.precision, .low = NF_PRECISION_MIN, .high = NF_PRECISION_MAX},
        {"capacity", 0, "N", "bloom: the distinct keys to make room for (1000000)",
         .count = &settings.capacity, .low = 1, .high = UINT64_MAX},
        {"false-positives", 0, "SHARE", "bloom: with that many keys (1%)",
         .fraction = &settings.false_positives},
        {"seed", 0, "N", "of the hash (0)", .count = &settings.seed, .high = UINT64_MAX},
        DISPLAY_OPTIONS(display),
        {0},
    };

    nf_cli_parse(&build_command, options, argc, argv, &arguments);
    nf_cli_read_items(&build_command, &flags, arguments.operands);
    if (display.json && path && strcmp(path, "-") == 0)
        return nf_cli_misuse(&build_command, "--json and -o - do not go together");
    if (!choose_kinds(&settings, kinds, &tool.error) ||
        !nf_sketch_design(&sketch.shape, &settings, &tool.error))
        return nf_cli_misuse(&build_command, tool.error.message);
    nf_sketch_init(&sketch, sketch.shape);

    bool ok = nf_cli_join(&tool, arguments.operands) &&
              (!path || nf_items_open_output(&items, path, &output)) &&
              nf_sketch_build(&sketch, &items) && nf_cli_mention_keyless(&items) &&
              deliver(&sketch, &output, display, &tool);
    nf_items_close(&items);
    nf_output_close(&output);
    nf_sketch_free(&sketch);
    return nf_cli_leave(&tool, ok);
}

/* The output may be one of the inputs, as a running total is: it is replaced only at the end. */
static int merge(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true};
    struct display display = {20};
    struct nf_tool tool = {0};
    struct nf_output output = {0};
    struct nf_sketch sketch = {0};
    const char *path = NULL;
    const struct nf_option options[] = {OUTPUT_OPTION(path), DISPLAY_OPTIONS(display), {0}};

    nf_cli_parse(&merge_command, options, argc, argv, &arguments);
    if (display.json && path && strcmp(path, "-") == 0)
        return nf_cli_misuse(&merge_command, "--json and -o - do not go together");
    bool ok = nf_cli_join(&tool, arguments.operands) &&
              (!path || tool.rank != 0 ||
               nf_output_open(&output, nf_tool_path(&tool, path), 0, &tool.error)) &&
              nf_sketch_merge(&sketch, arguments.operands, &tool) &&
              deliver(&sketch, &output, display, &tool);
    nf_output_close(&output);
    nf_sketch_free(&sketch);
    return nf_cli_leave(&tool, ok);
}

/* ---- Asking ---- */

/* Without a Bloom filter, a key counts as absent if its count is 0. `*before` is NULL for text. */
static void answer(const struct nf_sketch *sketch, const netfold_pair *key, const char **before)
{
    bool present = sketch->shape.words > 0 ? nf_sketch_has(sketch, key->key, key->size)
                                           : nf_sketch_count(sketch, key->key, key->size) > 0;

    if (!*before) {
        printf("%-8s  ", present ? "probably" : "no");
        print_count(sketch, key);
        return;
    }
    json_t *entry = count_as_json(sketch, key);
    json_object_set_new(entry, "present", json_boolean(present));
    printf("%s\n    ", *before);
    nf_cli_write_json(stdout, entry, 0);
    json_decref(entry);
    *before = ",";
}

static bool answer_all(struct nf_sketch *sketch, char *const *keys, struct nf_items *more,
                       bool json)
{
    const char *before = json ? "" : NULL;
    enum nf_read read = NF_READ_END;
    netfold_pair key;

    if (sketch->shape.words == 0 && sketch->shape.depth == 0)
        return nf_tool_fail(more->tool,
                            "that sketch has only a HyperLogLog, which cannot answer for a key");
    if (json) {
        json_t *report = summarise(sketch, (struct display){0, true});

        json_object_del(report, "heavy_hitters");
        nf_cli_begin_list(stdout, report, "keys");
    } else {
        printf("Present   %sKey\n", sketch->shape.depth > 0 ? "       Count     At least  " : "");
    }
    for (; *keys; keys++)
        answer(sketch, &(netfold_pair){*keys, strlen(*keys)}, &before);
    while ((read = nf_items_next(more, &key)) == NF_READ_ONE)
        answer(sketch, &key, &before);
    fputs(json && read == NF_READ_END ? NF_LIST_END : "", stdout);
    return read == NF_READ_END;
}

static int query(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true};
    struct display display = {20};
    struct nf_tool tool = {.size = 1};
    struct nf_sketch sketch = {0};
    const char *lists[2] = {0};
    struct nf_item_source source = {(char *const *)lists};
    struct nf_items items = {&tool, &source};
    const struct nf_option options[] = {
        {"keys", 0, "FILE", "ask for each of its lines too", .text = lists},
        DISPLAY_OPTIONS(display),
        {0},
    };

    nf_cli_parse(&query_command, options, argc, argv, &arguments);
    bool ok = nf_sketch_load(&sketch, arguments.operands[0], &tool.error);
    if (ok && (arguments.operands[1] || *lists)) {
        ok = answer_all(&sketch, arguments.operands + 1, &items, display.json);
    } else if (ok) {
        json_t *report = summarise(&sketch, display);

        if (report)
            nf_cli_print_json(report);
    }
    nf_items_close(&items);
    nf_sketch_free(&sketch);
    return nf_cli_leave(&tool, ok);
}

static const struct nf_command build_command = {
    .name = "sketch build",
    .summary = "sketch all ranks' keys, merged in the network",
    .usage = "[OPTION...] FILE...",
    .about = "Runs as every rank, or alone. Each builds count-min, HyperLogLog and Bloom sketches "
             "of its\n"
             "keys, and the network merges them. Rank 0 prints the heavy hitters and the distinct "
             "count.\n\n" NF_ITEMS_HELP,
    .example =
        "srun netfold sketch build --key src --sum bytes /var/capture/today.pcap -o today.sketch",
    .run = build,
};

static const struct nf_command merge_command = {
    .name = "sketch merge",
    .summary = "merge saved sketches",
    .usage = "[OPTION...] SKETCH...",
    .about = "Runs alone, or as every rank. Makes the sketch of all the keys that went into these, "
             "which\n"
             "must have been built with the same options. The output may be one of them.",
    .example = "netfold sketch merge monday.sketch tuesday.sketch -o week.sketch",
    .run = merge,
};

static const struct nf_command query_command = {
    .name = "sketch query",
    .summary = "ask a saved sketch",
    .usage = "[OPTION...] SKETCH [KEY...]",
    .about =
        "Says whether each key was seen, and how often. Without keys, it prints the heavy hitters\n"
        "and the distinct count.",
    .example = "netfold sketch query today.sketch 192.0.2.7",
    .run = query,
};

const struct nf_command nf_command_sketch = {
    .name = "sketch",
    .summary = "find heavy hitters, distinct counts and members",
    .about = "Measures all ranks' keys in fixed memory, with bounds on the error.",
    .example = "netfold run -n 4 -- netfold sketch build 'access.{rank}.log' -o access.sketch",
    .parts =
        (const struct nf_command *const[]){&build_command, &merge_command, &query_command, NULL},
};
