#include "planning/optics/trace/training.h"

#include "base/text.h"
#include "base/units.h"
#include "planning/topo/hostlist.h"
#include "util/numeral.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ITERATIONS_MAX 1000000000000
#define SIZE_MAX_BYTES (NF_MIB * NF_MIB * 16)
#define BATCH_DEFAULT 64

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* ---- What a trace leaves out. These are assumptions, and docs/optics.md says so. ---- */

static const struct model {
    const char *name;
    uint64_t parameters; /* In millions. Each has 32 bits. */
    nf_time fixed;       /* An iteration's fixed time, in microseconds. */
    nf_time each;        /* The further microseconds for each sample of a batch. */
} models[] = {
    {"resnet18", 12, 10000, 200},
    {"resnet50", 26, 20000, 2500},
    {"transformer", 65, 60000, 1000},
    {"lm", 14, 8000, 300},
    {"recommendation", 20, 20000, 20},
    {"cyclegan", 28, 220000, 0},
    {"a3c", 1, 140000, 0},
};

/* Finds a model by a name such as "ResNet-18 (batch size 32)". */
static const struct model *find_model(const char *text, uint64_t *batch)
{
    const char *note = text + strcspn(text, "(");
    char name[32] = "";

    for (size_t size = 0; text < note && size < sizeof name - 1; text++) {
        if (isalnum((unsigned char)*text))
            name[size++] = *text;
    }
    note += strcspn(note, "0123456789");
    *batch = *note ? nf_min(strtoull(note, NULL, 10), UINT32_MAX) : BATCH_DEFAULT;
    for (size_t i = 0; i < NF_LENGTH(models); i++) {
        if (strcasecmp(name, models[i].name) == 0)
            return &models[i];
    }
    return NULL;
}

/* ---- Numbers, as spreadsheets write them ---- */

/* Gives a bare number the unit of its column. */
static bool tidy(const struct nf_entry *entry, enum nf_field field, const char *what,
                 struct nf_numeral *number, struct nf_error *error)
{
    struct nf_numeral_style style = {
        (char)(entry->decimals[field] ? entry->decimals[field] : entry->decimal),
        field == NF_JOB_ITERATIONS || field == NF_JOB_WORKERS};

    if (!nf_numeral_read(what, entry->texts[field], style, number, error))
        return false;
    size_t size = strlen(number->text);
    bool bare = size > 0 && strchr("0123456789.", number->text[size - 1]);
    snprintf(number->text + size, sizeof number->text - size, "%s",
             bare && entry->units[field] ? entry->units[field] : "");
    return true;
}

static bool read_whole(const struct nf_entry *entry, enum nf_field field, const char *what,
                       uint64_t most, uint64_t *value, struct nf_error *error)
{
    struct nf_numeral number;
    char *end = number.text;

    if (!tidy(entry, field, what, &number, error))
        return false;
    double real = isdigit((unsigned char)*number.text) ? strtod(number.text, &end) : 0;
    *value = real <= (double)most ? (uint64_t)real : 0;
    return (*value > 0 && (double)*value == real && !*end) ||
           invalid(error, "%s: '%.32s' is not a whole number from 1 to %" PRIu64, what,
                   entry->texts[field], most);
}

static bool read_time(const struct nf_entry *entry, enum nf_field field, const char *what,
                      nf_time *time, struct nf_error *error)
{
    struct nf_numeral number;

    return tidy(entry, field, what, &number, error) &&
           nf_parse_moment(what, number.text, time, error);
}

static bool read_size(const struct nf_entry *entry, uint64_t *bits, struct nf_error *error)
{
    struct nf_numeral number;
    bool ok = tidy(entry, NF_JOB_SIZE, "size", &number, error) &&
              nf_parse_size("size", number.text, 0, SIZE_MAX_BYTES, bits, error);

    *bits *= 8;
    return ok;
}

/* ---- A job ---- */

static bool has(const struct nf_entry *entry, enum nf_field field)
{
    return entry->texts[field] && *entry->texts[field];
}

static bool read_workers(struct nf_workload *workload, const struct nf_entry *entry,
                         struct nf_training *job, struct nf_error *error)
{
    const struct nf_topology *topology = workload->racks.topology;
    const char *text = entry->texts[NF_JOB_WORKERS];
    struct nf_topology named = *topology; /* A copy, so that errors name this file. */
    uint64_t count = 0;

    if (text[strspn(text, "0123456789.,+-")] == '\0') {
        bool ok = read_whole(entry, NF_JOB_WORKERS, "workers", NF_TOPO_NODES_MAX, &count, error);

        job->wanted = (uint32_t)count;
        return ok || nf_workload_fail(workload, job->line, error, "%s", error->message);
    }
    named.source = workload->source;
    if (!nf_hostlist_find(&named, job->line, text, &workload->arena, &job->workers, error))
        return false;
    qsort(job->workers.at, job->workers.count, sizeof *job->workers.at, nf_compare_indices);
    for (uint32_t i = 0; i < job->workers.count; i++) {
        const struct nf_topo_node *node = &topology->nodes.at[job->workers.at[i]];

        if (node->is_switch || (i > 0 && job->workers.at[i] == job->workers.at[i - 1]))
            return nf_workload_fail(workload, job->line, error, "the worker '%s' is %s", node->name,
                                    node->is_switch ? "a switch" : "named twice");
    }
    return job->workers.count > 0 ||
           nf_workload_fail(workload, job->line, error, "it has no workers");
}

/* The row's own values take precedence over the options, and those over the defaults for the
 * model's name. */
static bool read_model(struct nf_workload *workload, struct nf_entry entry,
                       const struct nf_workload_options *options, struct nf_training *job,
                       struct nf_error *error)
{
    uint64_t batch = 0;
    const struct model *model =
        has(&entry, NF_JOB_MODEL) ? find_model(entry.texts[NF_JOB_MODEL], &batch) : NULL;

    for (enum nf_field field = NF_JOB_SIZE; field <= NF_JOB_COMPUTE; field++) {
        if (has(&entry, field))
            continue;
        entry.texts[field] = field == NF_JOB_SIZE ? options->size : options->compute;
        entry.units[field] = NULL;
        entry.decimals[field] = '.';
        if (!has(&entry, field) && !model)
            return invalid(error, "it has no %s, and no model that netfold knows; give %s",
                           field == NF_JOB_SIZE ? "size" : "compute time",
                           field == NF_JOB_SIZE ? "--size" : "--compute");
    }
    if (model) {
        job->bits = model->parameters * 1000000 * 32;
        job->compute = (model->fixed + model->each * batch) * NF_MICROSECOND;
    }
    workload->assumed += !has(&entry, NF_JOB_SIZE) || !has(&entry, NF_JOB_COMPUTE);
    return (!has(&entry, NF_JOB_SIZE) || read_size(&entry, &job->bits, error)) &&
           (!has(&entry, NF_JOB_COMPUTE) ||
            read_time(&entry, NF_JOB_COMPUTE, "compute", &job->compute, error));
}

static bool read_fields(struct nf_workload *workload, const struct nf_entry *entry,
                        const struct nf_workload_options *options, struct nf_training *job,
                        struct nf_error *error)
{
    json_t *twin = json_object_get(workload->numbers, job->name);

    if (workload->jobs.count == NF_TRAININGS_MAX)
        return invalid(error, "there are more than %d jobs", NF_TRAININGS_MAX);
    if (twin)
        return invalid(error, "duplicate job '%.64s', first on line %u", job->name,
                       workload->jobs.at[json_integer_value(twin)].line);
    if (strlen(job->name) > NF_TOPO_NAME_MAX ||
        json_object_set_new(workload->numbers, job->name, json_integer(workload->jobs.count)) != 0)
        return invalid(error, "the job's name is not UTF-8 of up to %d bytes", NF_TOPO_NAME_MAX);
    if (!has(entry, NF_JOB_WORKERS) || !has(entry, NF_JOB_ITERATIONS))
        return invalid(error, "it has no %s",
                       has(entry, NF_JOB_WORKERS) ? "iterations" : "workers");
    return (!entry->texts[NF_JOB_ARRIVAL] ||
            read_time(entry, NF_JOB_ARRIVAL, "arrival", &job->arrival, error)) &&
           read_whole(entry, NF_JOB_ITERATIONS, "iterations", ITERATIONS_MAX, &job->iterations,
                      error) &&
           read_model(workload, *entry, options, job, error);
}

bool nf_workload_add(struct nf_workload *workload, const struct nf_entry *entry,
                     const struct nf_workload_options *options, struct nf_error *error)
{
    struct nf_training job = {
        has(entry, NF_JOB_NAME)
            ? nf_arena_print(&workload->arena, "%s", entry->texts[NF_JOB_NAME])
            : nf_arena_print(&workload->arena, "job%u", workload->jobs.count + 1),
        entry->line};

    if (!read_fields(workload, entry, options, &job, error))
        return nf_workload_fail(workload, job.line, error, "%s", error->message);
    if (!read_workers(workload, entry, &job, error))
        return false;
    NF_PUSH(&workload->arena, workload->jobs, job);
    return true;
}
