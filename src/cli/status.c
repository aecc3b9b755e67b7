#include "tools/doctor/status.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/variables.h"
#include "cli/cli.h"

#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <wchar.h>

static uint64_t count_of(const json_t *entry, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(entry, key));
}

static struct nf_error text_of(const json_t *entry, const char *key)
{
    const char *text = json_string_value(json_object_get(entry, key));

    return nf_cli_printable(text && text[0] ? text : "-");
}

/* A character of Chinese or Japanese takes two columns, whatever the user's locale is. */
static int columns_of(const char *text)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(unicode);
    int columns = 0;

    while (*text) {
        struct nf_character next = nf_utf8_read(text, NF_UTF8_MAX);
        int width = wcwidth((wchar_t)next.code);

        columns += width < 0 ? 1 : width;
        text += next.size;
    }
    uselocale(before);
    if (unicode)
        freelocale(unicode);
    return columns;
}

/* Pads it to a number of columns, where printf() would count bytes. */
static struct nf_error cell_of(const json_t *entry, const char *key, int columns)
{
    struct nf_error cell = text_of(entry, key);
    int padding = columns - columns_of(cell.message);

    nf_error_set(&cell, NETFOLD_OK, "%s%*s", cell.message, padding > 0 ? padding : 0, "");
    return cell;
}

static struct nf_quantity_text rate_of(const json_t *entry, const char *key)
{
    uint64_t rate = count_of(entry, key);

    return rate > 0 ? nf_show_rate((double)rate) : (struct nf_quantity_text){"-"};
}

static void print_aggregators(const json_t *list)
{
    const json_t *entry = NULL;
    size_t index = 0;

    if (json_array_size(list) == 0)
        printf("No aggregator is registered.\n");
    else
        printf("%-24s %-9s %-16s %9s %14s\n", "AGGREGATOR", "STATE", "NODE", "REGIONS", "FOLDING");
    json_array_foreach (list, index, entry) {
        char regions[48] = "-";

        if (json_object_get(entry, "regions"))
            snprintf(regions, sizeof regions, "%" PRIu64 "/%" PRIu64,
                     count_of(entry, "regions_taken"), count_of(entry, "regions"));
        printf("%-24s %-9s %s %9s %14s\n", text_of(entry, "address").message,
               text_of(entry, "state").message, cell_of(entry, "node", 16).message, regions,
               rate_of(entry, "folded_bps").text);
    }
}

static void print_jobs(const json_t *list)
{
    const json_t *entry = NULL;
    size_t index = 0;

    if (json_array_size(list) == 0)
        printf("\nNo job is running.\n");
    else
        printf("\n%-24s %-12s %5s %6s %4s %14s %9s  %s\n", "JOB", "TENANT", "RANKS", "WEIGHT",
               "AGGS", "RATE", "FAILOVERS", "STATE");
    json_array_foreach (list, index, entry) {
        bool explained = json_is_string(json_object_get(entry, "why"));

        printf("%s %-12s %5" PRIu64 " %6g %4zu %14s %9" PRIu64 "  %s%s%s\n",
               cell_of(entry, "name", 24).message, text_of(entry, "tenant").message,
               count_of(entry, "ranks"), json_number_value(json_object_get(entry, "weight")),
               json_array_size(json_object_get(entry, "aggregators")),
               rate_of(entry, "rate_bps").text,
               count_of(json_object_get(entry, "counters"), "failovers"),
               text_of(entry, "state").message, explained ? ": " : "",
               explained ? text_of(entry, "why").message : "");
    }
}

static void print_tenants(const json_t *list)
{
    const json_t *entry = NULL;
    size_t index = 0;

    json_array_foreach (list, index, entry) {
        printf("%sTenant %s has %s", index == 0 ? "\n" : "", text_of(entry, "name").message,
               nf_spell_size(count_of(entry, "memory_bytes")).text);
        if (json_is_integer(json_object_get(entry, "memory_quota_bytes")))
            printf(" of %s", nf_spell_size(count_of(entry, "memory_quota_bytes")).text);
        printf(" on aggregators, for %" PRIu64, count_of(entry, "jobs"));
        if (json_is_integer(json_object_get(entry, "jobs_quota")))
            printf(" of %" PRIu64, count_of(entry, "jobs_quota"));
        printf(" jobs.\n");
    }
}

static int run(int argc, char **argv)
{
    const char *controller = nf_variable("NETFOLD_CONTROLLER");
    bool json = false;
    struct nf_address address;
    struct nf_error error;
    struct nf_key key;
    const struct nf_option options[] = {
        {"controller", 0, "HOST:PORT", "the one to ask (NETFOLD_CONTROLLER)", .text = &controller},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&nf_command_status, options, argc, argv, &(struct nf_arguments){0});
    if (!controller)
        return nf_cli_misuse(&nf_command_status, "give --controller, or set NETFOLD_CONTROLLER");
    struct nf_endpoint endpoint =
        nf_cli_read_endpoint(&nf_command_status, "--controller", controller, NF_CONTROLLER_PORT);
    if (!nf_key_load(&key, nf_variable("NETFOLD_KEY_FILE"), &error))
        return nf_cli_fail(error.message);
    json_t *state = nf_status_fetch(&endpoint, &key, (struct nf_ports){0}, &address, &error);
    if (!state)
        return nf_cli_fail(error.message);
    if (json) {
        nf_cli_print_json(state);
        return NF_EXIT_OK;
    }
    print_aggregators(json_object_get(state, "aggregators"));
    print_jobs(json_object_get(state, "jobs"));
    print_tenants(json_object_get(state, "tenants"));
    json_decref(state);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_status = {
    .name = "status",
    .summary = "show a controller's aggregators and jobs",
    .usage = "[--controller HOST:PORT] [--json]",
    .about = "Asks with the key in NETFOLD_KEY_FILE. A tenant's key shows only that tenant's jobs.",
    .example = "netfold status --controller head:7410",
    .run = run,
};
