/* Reads one file, and does nothing with it: read_file KIND FILE [TOPOLOGY [JOBS]]
 *
 * It prints the CPU seconds that the reader took, and the bytes by which it raised the process's
 * peak memory. Jobs need their topology, and a schedule its jobs too. */
#include "base/process.h"
#include "cli/tensors.h"
#include "controller/policy.h"
#include "inference/model/model.h"
#include "plan/stored.h"
#include "planning/check/schedule.h"
#include "planning/topo/load.h"
#include "tools/apps/items.h"
#include "tools/apps/manifest.h"
#include "tools/apps/sketch_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static struct nf_tool tool = {.size = 1};
static struct nf_error *const error = &tool.error;
static struct nf_topology *topology;
static struct nf_workload workload;

static bool read_topology(const char *path)
{
    topology = nf_topology_load(path, &(struct nf_topo_options){0}, error);
    return topology != NULL;
}

static bool read_plan(const char *path)
{
    json_t *plan = nf_plan_load(path, error);
    json_t *entry = plan ? nf_plan_find_job(plan, NULL, error) : NULL;

    return entry && nf_stored_read(&(struct nf_stored_job){0}, plan, entry, error);
}

static bool read_jobs(const char *path)
{
    return nf_workload_load(&workload, topology, path, &(struct nf_workload_options){0}, error);
}

static bool read_schedule(const char *path)
{
    return nf_schedule_load(&(struct nf_schedule){0}, &workload, path, error);
}

static bool read_tenants(const char *path)
{
    return nf_policy_load(&(struct nf_policy){0}, path, error);
}

static bool read_array(const char *path)
{
    return nf_tensor_load(&(struct nf_tensor){0}, path, error);
}

static bool read_manifest(const char *path)
{
    return nf_manifest_read(&(struct nf_manifest){0}, path, error);
}

static bool read_sketch(const char *path)
{
    return nf_sketch_load(&(struct nf_sketch){0}, path, error);
}

static bool read_items(const char *path, struct nf_item_source source)
{
    struct nf_items items = {&tool, &source};
    char *paths[] = {(char *)path, NULL};
    enum nf_read outcome = NF_READ_ONE;

    source.paths = paths;
    for (netfold_pair item; outcome == NF_READ_ONE;)
        outcome = nf_items_next(&items, &item);
    return outcome == NF_READ_END;
}

static bool read_lines(const char *path)
{
    return read_items(path, (struct nf_item_source){0});
}

static bool read_words(const char *path)
{
    return read_items(path, (struct nf_item_source){.words = true});
}

static bool read_column(const char *path)
{
    return read_items(path, (struct nf_item_source){.column = "name"});
}

static bool read_model(const char *path)
{
    return nf_model_load(&(struct nf_model){0}, path, error);
}

static bool read_as(const char *kind, const char *path)
{
    static const struct {
        const char *kind;
        bool (*read)(const char *path);
    } readers[] = {
        {"topology", read_topology}, {"plan", read_plan},       {"jobs", read_jobs},
        {"schedule", read_schedule}, {"tenants", read_tenants}, {"array", read_array},
        {"manifest", read_manifest}, {"sketch", read_sketch},   {"lines", read_lines},
        {"words", read_words},       {"column", read_column},   {"model", read_model},
    };

    for (size_t i = 0; i < NF_LENGTH(readers); i++) {
        if (strcmp(readers[i].kind, kind) == 0)
            return readers[i].read(path);
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "there is no reader of '%s'", kind);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    bool ok = (argc < 4 || read_topology(argv[3])) && (argc < 5 || read_jobs(argv[4]));
    uint64_t peak = nf_process_memory("VmHWM");
    clock_t start = clock();

    if (!ok || !read_as(argv[1], argv[2])) {
        fprintf(stderr, "%s\n", error->message);
        return 1;
    }
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    printf("%f %" PRIu64 "\n", seconds, nf_max(nf_process_memory("VmHWM"), peak) - peak);
    return 0;
}
