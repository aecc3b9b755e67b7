#include "cli/status_text.h"

#include "base/units.h"
#include "base/utf8.h"
#include "cli/cli.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

static uint64_t count_of(const json_t *entry, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(entry, key));
}

static double number_of(const json_t *entry, const char *key)
{
    return json_number_value(json_object_get(entry, key));
}

static struct nf_error text_of(const json_t *entry, const char *key)
{
    const char *text = json_string_value(json_object_get(entry, key));

    return nf_cli_printable(text && text[0] ? text : "-");
}

/* Pads it to a number of columns, where printf() would count bytes. A character of Chinese or
 * Japanese takes two. */
static struct nf_error cell_of(const json_t *entry, const char *key, int columns)
{
    struct nf_error cell = text_of(entry, key);
    wchar_t wide[sizeof cell.message] = {0};

    mbstowcs(wide, cell.message, NF_LENGTH(wide));
    int padding = columns - wcswidth(wide, NF_LENGTH(wide));
    nf_error_set(&cell, NETFOLD_OK, "%s%*s", cell.message, padding > 0 ? padding : 0, "");
    return cell;
}

static struct nf_quantity_text rate_of(const json_t *entry, const char *key)
{
    uint64_t rate = count_of(entry, key);

    return rate > 0 ? nf_show_rate((double)rate) : (struct nf_quantity_text){"-"};
}

static struct nf_quantity_text percent_of(const json_t *entry, const char *key)
{
    struct nf_quantity_text shown = {"-"};

    if (json_is_number(json_object_get(entry, key)))
        snprintf(shown.text, sizeof shown.text, "%.1f%%", 100 * number_of(entry, key));
    return shown;
}

static struct nf_quantity_text time_of(const json_t *entry, const char *key)
{
    double seconds = number_of(entry, key);

    return seconds > 0 ? nf_show_time(seconds) : (struct nf_quantity_text){"-"};
}

static struct nf_quantity_text weight_of(const json_t *job)
{
    struct nf_quantity_text shown = {"-"};

    if (json_object_get(job, "weight"))
        snprintf(shown.text, sizeof shown.text, "%g", number_of(job, "weight"));
    return shown;
}

/* An aggregator learns a job's name only with its first verdict. */
static const char *name_key(const json_t *job)
{
    return count_of(job, "ranks") > 0 ? "name" : "id";
}

static void print_aggregators(const json_t *list)
{
    const json_t *entry = NULL;
    size_t index = 0;

    if (json_array_size(list) == 0)
        printf("No aggregator is registered.\n");
    else
        printf("%-24s %-9s %-16s %9s %13s %14s %9s\n", "AGGREGATOR", "STATE", "NODE", "REGIONS",
               "MEMORY", "FOLDING", "PROCESSOR");
    json_array_foreach (list, index, entry) {
        char regions[48] = "-";
        char memory[2 * sizeof(struct nf_quantity_text)] = "-";

        if (json_object_get(entry, "regions")) {
            snprintf(regions, sizeof regions, "%" PRIu64 "/%" PRIu64,
                     count_of(entry, "regions_taken"), count_of(entry, "regions"));
            snprintf(memory, sizeof memory, "%s/%s",
                     nf_spell_size(count_of(entry, "memory_bytes")).text,
                     nf_spell_size(count_of(entry, "memory_limit_bytes")).text);
        }
        printf("%-24s %-9s %s %9s %13s %14s %9s\n", text_of(entry, "address").message,
               text_of(entry, "state").message, cell_of(entry, "node", 16).message, regions, memory,
               rate_of(entry, "folded_bps").text, percent_of(entry, "processor").text);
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

        printf("%s %-12s %5" PRIu64 " %6s %4zu %14s %9" PRIu64 "  %s%s%s\n",
               cell_of(entry, name_key(entry), 24).message, text_of(entry, "tenant").message,
               count_of(entry, "ranks"), weight_of(entry).text,
               json_array_size(json_object_get(entry, "aggregators")),
               rate_of(entry, "rate_bps").text,
               count_of(json_object_get(entry, "counters"), "failovers"),
               text_of(entry, "state").message, explained ? ": " : "",
               explained ? text_of(entry, "why").message : "");
    }
}

/* It may be longer than nf_cli_printable() allows. */
static void print_verdict(const json_t *verdict)
{
    const char *given = json_string_value(json_object_get(verdict, "text"));
    char text[NETFOLD_VERDICT_SIZE];

    nf_utf8_copy(text, sizeof text, given ? given : "");
    nf_utf8_make_printable(text);
    printf("%s\n", text);
}

static void print_ranks(const json_t *job)
{
    const json_t *blamed = json_object_get(json_object_get(job, "verdict"), "rank");
    const json_t *list = json_object_get(job, "rank_summaries");
    const json_t *entry = NULL;
    size_t index = 0;

    if (json_array_size(list) > 0)
        printf("  %5s  %-16s %9s %14s %14s %8s %9s %10s\n", "RANK", "HOST", "LATE", "SENDS", "LINK",
               "LOSS UP", "LOSS DOWN", "ROUND TRIP");
    json_array_foreach (list, index, entry)
        printf("%c %5" PRIu64 "  %s %9s %14s %14s %8s %9s %10s\n",
               json_equal(blamed, json_object_get(entry, "rank")) ? '*' : ' ',
               count_of(entry, "rank"), cell_of(entry, "host", 16).message,
               time_of(entry, "late_seconds").text, rate_of(entry, "rate_bps").text,
               rate_of(entry, "capacity_bps").text, percent_of(entry, "uplink_loss").text,
               percent_of(entry, "downlink_loss").text, time_of(entry, "rtt_seconds").text);
    if (json_array_size(list) > 0 && json_array_size(list) < count_of(job, "ranks"))
        printf("  Of its %" PRIu64 " ranks, the others are not listed.\n", count_of(job, "ranks"));
}

static void print_diagnoses(const json_t *list)
{
    const json_t *job = NULL;
    size_t index = 0;

    json_array_foreach (list, index, job) {
        const json_t *verdict = json_object_get(job, "verdict");

        if (!json_is_object(verdict))
            continue;
        printf("\n%s: ", text_of(job, "name").message);
        print_verdict(verdict);
        print_ranks(job);
    }
}

/* Only a job that was asked for by its name has a history, and all of its ranks. */
static void print_ended(const json_t *list)
{
    const json_t *job = NULL;
    size_t index = 0;

    if (json_array_size(list) > 0)
        printf("\n%-24s %-12s %5s %9s %9s %14s  %s\n", "ENDED JOB", "TENANT", "RANKS", "RAN", "AGO",
               "MEAN RATE", "OUTCOME");
    json_array_foreach (list, index, job) {
        const json_t *verdict = json_object_get(job, "verdict");

        printf("%s %-12s %5" PRIu64 " %9s %9s %14s  %s\n", cell_of(job, "name", 24).message,
               text_of(job, "tenant").message, count_of(job, "ranks"),
               time_of(job, "ran_seconds").text,
               nf_show_time(round(number_of(job, "ended_seconds_ago"))).text,
               rate_of(job, "rate_bps").text, text_of(job, "outcome").message);
        if (json_is_object(verdict)) {
            printf("  ");
            print_verdict(verdict);
        }
        if (json_object_get(job, "history"))
            print_ranks(job);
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

void nf_status_print(const json_t *state)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* The names are UTF-8, whatever the user's locale is. */
    print_aggregators(json_object_get(state, "aggregators"));
    print_jobs(json_object_get(state, "jobs"));
    print_diagnoses(json_object_get(state, "jobs"));
    print_ended(json_object_get(state, "ended_jobs"));
    print_tenants(json_object_get(state, "tenants"));
}
