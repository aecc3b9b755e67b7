/* The readers of files. The input lies in the working folder. */
#include "fuzz.h"

#include "channel/key.h"
#include "cli/tensors.h"
#include "controller/policy.h"
#include "inference/model/engine.h"
#include "net/socket.h"
#include "planning/check/check.h"
#include "planning/check/schedule.h"
#include "planning/optics/driver.h"
#include "planning/topo/formats.h"
#include "planning/topo/load.h"
#include "tools/apps/items.h"
#include "tools/apps/manifest.h"
#include "tools/apps/sketch_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define TRIAL_ELEMENTS_MAX 4096

static struct nf_error error;

static const char racks[] = "version: 1\n"
                            "ocs: {reconfigure: 1us}\n"
                            "nodes:\n"
                            "  h[1-4]: {role: host}\n"
                            "  tor[1-2]: {role: switch, agg: {}, optical: {ports: 2, rate: 1G}}\n"
                            "links:\n"
                            "  - {a: 'h[1-2]', b: tor1, rate: 1G}\n"
                            "  - {a: 'h[3-4]', b: tor2, rate: 1G}\n";

static struct input text_of(const char *text)
{
    return (struct input){(const uint8_t *)text, strlen(text)};
}

static struct nf_topology *load(const char *source)
{
    struct nf_topology *topology = nf_topology_load(source, &(struct nf_topo_options){0}, &error);

    return passed(topology, &error) ? topology : NULL;
}

static const struct nf_topology *two_racks(void)
{
    static struct nf_topology *topology;

    if (!topology && !(topology = load(as_file("racks.yaml", text_of(racks)))))
        abort();
    return topology;
}

/* ---- Networks ---- */

/* What it writes of a connected topology, it must read again. */
static void read_topology(struct input input)
{
    struct nf_topology *topology = load(as_file("./topology", input));

    if (!topology || !passed(nf_topo_check_paths(topology, &error), &error)) {
        nf_topology_destroy(topology);
        return;
    }
    FILE *file = fopen("written.yaml", "w");
    nf_write_yaml(topology, file);
    fclose(file);
    struct nf_topology *again = load("written.yaml");
    if (!again || again->nodes.count != topology->nodes.count ||
        again->links.count != topology->links.count) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    nf_topology_destroy(again);
    nf_topology_destroy(topology);
}

static void read_plan(struct input input)
{
    static struct nf_topology *topology;
    json_t *plan = nf_plan_load(as_file("plan.json", input), &error);

    if (!topology)
        topology = load("leafspine:leaves=2,spines=2,hosts=2,rate=1G");
    if (passed(plan, &error)) {
        struct nf_audit *audit = nf_check(topology, plan, &error);

        if (passed(audit, &error))
            nf_audit_destroy(audit);
    }
}

/* The first byte picks the file's name. */
static void read_trace(struct input input)
{
    const char *name = take_byte(&input) % 2 ? "jobs.yaml" : "jobs.csv";
    struct nf_workload workload = {0};

    passed(nf_workload_load(&workload, two_racks(), as_file(name, input),
                            &(struct nf_workload_options){0}, &error),
           &error);
    nf_workload_free(&workload);
}

static void read_schedule(struct input input)
{
    static const char jobs[] = "name,arrival,workers,size,compute,iterations\na,0,4,1MB,1ms,2\n";
    static struct nf_workload workload;
    struct nf_schedule schedule = {0};

    if (!workload.source &&
        !nf_workload_load(&workload, two_racks(), as_file("jobs.csv", text_of(jobs)),
                          &(struct nf_workload_options){0}, &error))
        abort();
    passed(nf_schedule_load(&schedule, &workload, as_file("schedule.json", input), &error), &error);
    nf_arena_free(&schedule.arena);
}

struct crossbar {
    int listener;
    struct input answers;
};

/* Each line gets the next answer, on one connection after another. */
static void *answer(void *argument)
{
    struct crossbar *crossbar = argument;
    struct input *answers = &crossbar->answers;
    char question[4096];

    for (int fd; (fd = accept(crossbar->listener, NULL, NULL)) >= 0; close(fd)) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
        while (recv(fd, question, sizeof question, 0) > 0 && answers->size > 0) {
            struct input line = take_line(answers);

            send(fd, line.bytes, line.size, MSG_NOSIGNAL);
            if (answers->size == 0)
                shutdown(fd, SHUT_WR);
        }
    }
    return NULL;
}

/* The input is all that a circuit switch says while it is told to make a circuit. */
static void read_scpi(struct input input)
{
    struct nf_ocs_config config = {.timeout = NF_SECOND};
    struct nf_circuit circuit = {{4, 5}};
    struct nf_ocs_state state = {0};
    struct nf_arena arena = {0};
    pthread_t thread;

    nf_endpoint_parse("", "127.0.0.1", 0, &config.endpoint, &error);
    struct crossbar crossbar = {
        nf_socket_open(NF_TCP_LISTEN, config.endpoint.addresses, (struct nf_ports){0}, &error),
        input};
    if (fcntl(crossbar.listener, F_SETFL, 0) != 0 ||
        pthread_create(&thread, NULL, answer, &crossbar) != 0)
        abort();
    passed(nf_ocs_apply(&config, two_racks(), &(nf_circuits){&circuit, 1}, &state, &arena, &error),
           &error);
    shutdown(crossbar.listener, SHUT_RD);
    pthread_join(thread, NULL);
    close(crossbar.listener);
    nf_arena_free(&arena);
}

/* ---- Keys and tenants ---- */

static void read_keys(struct input input)
{
    struct nf_policy policy = {0};
    struct nf_key key;

    passed(nf_key_load(&key, as_file("key", input), &error), &error);
    if (passed(nf_policy_load(&policy, "key", &error), &error))
        passed(nf_policy_allows(&policy, "cluster/team/1", &error), &error);
    nf_arena_free(&policy.arena);
}

/* ---- Users' data ---- */

static void read_npy(struct input input)
{
    struct nf_tensor tensor = {0};

    passed(nf_tensor_load(&tensor, as_file("array.npy", input), &error), &error);
    nf_tensor_free(&tensor);
}

static void read_manifest(struct input input)
{
    struct nf_manifest manifest = {0};
    struct nf_manifest again = {0};
    struct nf_arena arena = {0};

    if (passed(nf_manifest_read(&manifest, as_file("manifest.json", input), &error), &error)) {
        as_file("manifest.json", text_of(nf_manifest_print(&manifest, &arena)));
        if (!nf_manifest_read(&again, "manifest.json", &error) ||
            memcmp(&manifest, &again, sizeof again) != 0)
            abort();
    }
    nf_arena_free(&arena);
}

/* It adds the checksum, which no fuzzer would find. */
static void read_sketch(struct input input)
{
    struct nf_sketch sketch = {0};
    uint64_t checksum = XXH3_64bits(input.bytes, input.size);
    FILE *file = fopen(as_file("sketch", input), "a");

    fwrite(&checksum, sizeof checksum, 1, file);
    fclose(file);
    if (passed(nf_sketch_load(&sketch, "sketch", &error), &error)) {
        if (sketch.shape.depth > 0)
            (void)(nf_sketch_count(&sketch, "key", 3) + nf_sketch_count_error(&sketch));
        if (sketch.shape.precision > 0)
            nf_sketch_distinct(&sketch);
        if (sketch.shape.words > 0 && nf_sketch_has(&sketch, "key", 3))
            nf_sketch_false_positives(&sketch);
    }
    nf_sketch_free(&sketch);
}

/* Lines, words, tables and captures. The first byte picks the flags. */
static void read_items(struct input input)
{
    uint8_t choice = take_byte(&input);
    char *paths[] = {(char *)as_file("items", input), NULL};
    unsigned kind = choice % 5; /* lines, words, named columns, a numbered one, packets */
    const struct nf_item_source source = {
        paths, .words = kind == 1, .column = (const char *[5]){[2] = "name", "2"}[kind],
        .sum = kind == 2 ? "size" : NULL,
        .key = kind == 4 ? nf_packet_key_name(choice / 5 % NF_PACKET_KEY_COUNT) : NULL};
    struct nf_tool tool = {.size = 1};
    struct nf_items items = {&tool, &source};
    enum nf_read outcome = NF_READ_ONE;

    for (netfold_pair item; outcome == NF_READ_ONE;)
        outcome = nf_items_next(&items, &item);
    passed(outcome == NF_READ_END, &tool.error);
    nf_items_close(&items);
    nf_arena_free(&tool.arena);
}

/* ---- Models ---- */

static bool make_input(struct nf_tensor *tensor, const struct nf_input *input)
{
    struct nf_dims shape = input->shape;
    double count = 1;

    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        shape.lengths[axis] = shape.lengths[axis] < 0 ? 2 : shape.lengths[axis];
        count *= (double)nf_max((uint64_t)shape.lengths[axis], 1);
    }
    if (count > TRIAL_ELEMENTS_MAX || !nf_tensor_make(tensor, input->type, shape, &error))
        return false;
    for (int64_t i = 0; i < tensor->count; i++)
        nf_tensor_set(tensor, i, (int)(i % 3));
    return true;
}

static void read_model(struct input input)
{
    struct nf_tensor tensors[2 * NF_PORTS_MAX] = {0};
    struct nf_model model = {0};
    bool ok = passed(nf_model_load(&model, as_file("model.onnx", input), &error), &error);

    for (uint32_t i = 0; ok && i < model.inputs.count; i++)
        ok = make_input(&tensors[i], &model.inputs.at[i]);
    if (ok) {
        struct nf_engine *engine = nf_engine_create(&model, NULL);
        struct nf_query query = {tensors, tensors + NF_PORTS_MAX};

        passed(nf_engine_run(engine, &query, &(struct nf_meter){0}), &query.error);
        nf_engine_destroy(engine);
    }
    for (size_t i = 0; i < NF_LENGTH(tensors); i++)
        nf_tensor_free(&tensors[i]);
    nf_model_free(&model);
}

const struct target file_targets[] = {
    {"topology", read_topology}, {"plan", read_plan},         {"trace", read_trace},
    {"schedule", read_schedule}, {"scpi", read_scpi},         {"keys", read_keys},
    {"npy", read_npy},           {"manifest", read_manifest}, {"sketch", read_sketch},
    {"items", read_items},       {"model", read_model},       {0},
};
