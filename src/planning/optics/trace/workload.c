/* Reads a workload's file, which is YAML or a table. */
#include "base/log.h"
#include "base/text.h"
#include "planning/optics/trace/gavel.h"
#include "planning/optics/trace/training.h"
#include "util/csv.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define YAML_SIZE_MAX (64 * NF_MIB)
#define ROW_SIZE_MAX NF_MIB
#define NAMES_MAX 8

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* The accepted names of each field. The first is its key in YAML. */
static const char *const names[NF_JOB_FIELDS][NAMES_MAX] = {
    {"name", "job", "job name", "job id", "id"},
    {"arrival", "arrival time", "submit time", "submit"},
    {"workers", "hosts", "gpus", "num workers", "num gpus"},
    {"size", "model size", "bytes", "model bytes"},
    {"compute", "compute time"},
    {"iterations", "iters", "steps", "total steps", "num iterations"},
    {"model", "model name"},
};

struct loader {
    struct nf_workload *workload;
    const struct nf_workload_options *options;
    struct nf_error *error;

    struct nf_csv csv;
    uint32_t columns[NF_JOB_FIELDS]; /* Each field's column, or NF_NONE. */
    bool is_headerless;              /* The row that showed the columns is the first job. */
    struct nf_entry blank;
};

/* ---- Tables ---- */

static const char *const *units_of(enum nf_field field)
{
    static const char *const times[] = {"",    "s", "ms",  "us",      "ns",
                                        "min", "h", "sec", "seconds", NULL};
    static const char *const sizes[] = {"", "kb", "mb", "gb", "kib", "mib", "gib", "bytes", NULL};
    static const char *const none[] = {"", NULL};

    if (field == NF_JOB_SIZE)
        return sizes;
    return field == NF_JOB_ARRIVAL || field == NF_JOB_COMPUTE ? times : none;
}

/* Finds the first of the field's names that any column has, and returns how many columns have it. A
 * column's name may end in a unit. */
static uint32_t find_column(struct loader *loader, enum nf_field field)
{
    uint32_t count = 0;
    char name[64];

    loader->columns[field] = NF_NONE;
    for (const char *const *stem = names[field]; count == 0 && *stem; stem++) {
        for (const char *const *unit = units_of(field); *unit; unit++) {
            snprintf(name, sizeof name, "%s%s", *stem, *unit);
            uint32_t found = nf_csv_find(&loader->csv, name, &loader->columns[field]);

            count += found;
            if (found > 0) /* A bare number is in seconds or bytes anyway. */
                loader->blank.units[field] = strlen(*unit) > 3 || **unit == 's' ? NULL : *unit;
        }
    }
    return count;
}

static bool find_columns(void *context, struct nf_error *error)
{
    struct loader *loader = context;

    loader->is_headerless = nf_gavel_find_columns(&loader->csv, loader->columns);
    if (loader->is_headerless) {
        loader->blank = (struct nf_entry){.decimal = '.'};
        return true;
    }
    for (enum nf_field field = 0; field < NF_JOB_FIELDS; field++) {
        uint32_t count = find_column(loader, field);
        bool needed =
            field == NF_JOB_WORKERS || field == NF_JOB_ITERATIONS || field == NF_JOB_ARRIVAL;

        if (count > 1 || (count == 0 && needed)) {
            nf_csv_lacks(&loader->csv, names[field][0], error);
            return false;
        }
    }
    return true;
}

static bool add_row(struct loader *loader)
{
    struct nf_entry entry = loader->blank;

    entry.line = (uint32_t)loader->csv.line;
    for (enum nf_field field = 0; field < NF_JOB_FIELDS; field++)
        entry.texts[field] = loader->columns[field] == NF_NONE
                                 ? NULL
                                 : loader->csv.cells.at[loader->columns[field]].bytes;
    return nf_workload_add(loader->workload, &entry, loader->options, loader->error);
}

static bool read_rows(struct loader *loader)
{
    struct nf_csv *csv = &loader->csv;

    csv->reader->limit = ROW_SIZE_MAX;
    if (!nf_csv_start(csv, loader->error))
        return false;
    enum nf_read read = nf_csv_header(csv, find_columns, loader, loader->error);
    for (enum nf_field field = 0; read == NF_READ_ONE && field < NF_JOB_FIELDS; field++)
        loader->blank.decimals[field] = nf_csv_decimal(csv, loader->columns[field]);
    /* Without a header, a first job that is cut short looks like a title. */
    if (read == NF_READ_ONE && loader->is_headerless && csv->line > 1)
        nf_log("warning: %s: the jobs are read from line %" PRIu64 " on", csv->reader->path,
               csv->line);
    if (read == NF_READ_ONE && !loader->is_headerless)
        read = nf_csv_next(csv, loader->error);
    for (; read == NF_READ_ONE; read = nf_csv_next(csv, loader->error)) {
        if (!add_row(loader))
            return false;
    }
    return read == NF_READ_END;
}

/* ---- YAML ---- */

#ifdef NF_HAS_YAML
#include "planning/topo/document.h"

static bool read_job(struct loader *loader, struct nf_document *document,
                     const yaml_node_t *mapping)
{
    const char *keys[NF_JOB_FIELDS + 1] = {0};
    const yaml_node_t *values[NF_JOB_FIELDS] = {0};
    struct nf_entry entry = {nf_line_of(mapping), .decimal = '.'};
    char *workers = NULL;
    size_t size = 0;

    for (enum nf_field field = 0; field < NF_JOB_FIELDS; field++)
        keys[field] = names[field][0];
    if (!nf_document_fields(document, mapping, "a job", keys, values))
        return false;
    for (enum nf_field field = 0; field < NF_JOB_FIELDS; field++)
        entry.texts[field] = nf_is_blank(values[field]) ? NULL : nf_text_of(values[field]);

    FILE *list = nf_need(open_memstream(&workers, &size));
    for (uint32_t i = 0; i < nf_item_count(values[NF_JOB_WORKERS]); i++)
        fprintf(list, "%s%s", i > 0 ? "," : "",
                nf_text_of(nf_item(document, values[NF_JOB_WORKERS], i)));
    fclose(list);
    entry.texts[NF_JOB_WORKERS] = workers;
    bool ok = nf_workload_add(loader->workload, &entry, loader->options, loader->error);
    free(workers);
    return ok;
}

static bool read_jobs(struct loader *loader, struct nf_document *document, const yaml_node_t *root)
{
    const yaml_node_t *values[2] = {NULL, root};

    if (root->type != YAML_SEQUENCE_NODE) {
        values[1] = NULL;
        if (!nf_document_fields(document, root, "a list of jobs",
                                (const char *[]){"version", "jobs", NULL}, values))
            return false;
    }
    if (values[0] && strcmp(nf_text_of(values[0]), "1") != 0)
        return nf_document_fail(document, values[0],
                                "it has version '%.16s', and this netfold reads version 1",
                                nf_text_of(values[0]));
    for (uint32_t i = 0; i < nf_item_count(values[1]); i++) {
        if (!read_job(loader, document, nf_item(document, values[1], i)))
            return false;
    }
    return true;
}

static bool read_yaml(struct loader *loader, struct nf_reader *reader)
{
    struct nf_document document = {nf_topology_create(reader->path), loader->error};
    char *text = nf_text_read(reader, loader->error);
    bool ok = text && nf_document_open(&document, text);

    if (ok) {
        const yaml_node_t *root = yaml_document_get_root_node(&document.yaml);

        ok = !root || read_jobs(loader, &document, root);
        nf_document_close(&document);
    }
    nf_topology_destroy(document.topology);
    free(text);
    return ok;
}
#else
static bool read_yaml(struct loader *loader, struct nf_reader *reader)
{
    return invalid(loader->error, "%s: this netfold was built without YAML", reader->path);
}
#endif

/* ---- Either ---- */

/* The first line that is not a comment decides. */
static bool is_yaml(const struct nf_reader *reader)
{
    static const char *const openings[] = {"version:", "jobs:", "- ", "---", "%YAML", "{", "["};
    const char *text = reader->at;

    *reader->end = '\0';
    for (text += strspn(text, " \t\r\n"); *text == '#'; text += strspn(text, " \t\r\n"))
        text += strcspn(text, "\r\n");
    for (size_t i = 0; i < NF_LENGTH(openings); i++) {
        if (strncasecmp(text, openings[i], strlen(openings[i])) == 0)
            return true;
    }
    return false;
}

static int by_arrival(const void *first, const void *second)
{
    const struct nf_training *a = first;
    const struct nf_training *b = second;

    if (a->arrival != b->arrival)
        return a->arrival < b->arrival ? -1 : 1;
    return a->line != b->line ? nf_compare_indices(&a->line, &b->line) : strcmp(a->name, b->name);
}

bool nf_workload_load(struct nf_workload *workload, const struct nf_topology *topology,
                      const char *path, const struct nf_workload_options *options,
                      struct nf_error *error)
{
    struct nf_reader reader = {0};
    struct loader loader = {workload, options, error, {&reader}};

    *workload = (struct nf_workload){.source = path, .numbers = json_object()};
    bool ok = nf_racks_find(&workload->racks, topology, &workload->arena, error) &&
              nf_reader_open(&reader, path, YAML_SIZE_MAX, error) &&
              (is_yaml(&reader) ? read_yaml(&loader, &reader) : read_rows(&loader)) &&
              (workload->jobs.count > 0 || invalid(error, "%s has no jobs", path));
    nf_arena_free(&loader.csv.arena);
    nf_reader_close(&reader);
    if (!ok)
        return false;
    qsort(workload->jobs.at, workload->jobs.count, sizeof *workload->jobs.at, by_arrival);
    for (uint32_t i = 0; i < workload->jobs.count; i++)
        json_object_set_new(workload->numbers, workload->jobs.at[i].name, json_integer(i));
    return nf_workload_place(workload, options, error);
}

void nf_workload_free(struct nf_workload *workload)
{
    json_decref(workload->numbers);
    nf_arena_free(&workload->arena);
}
