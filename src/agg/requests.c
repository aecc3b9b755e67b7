#include "agg/requests.h"

/* Returns the number of nodes, or 0. */
static uint32_t read_nodes(const struct nf_job *job, const json_t *plan,
                           struct nf_node_config configs[NF_LANES_MAX])
{
    const json_t *nodes = json_object_get(plan, "nodes");
    struct nf_node_config config = {.token = job->token, .catalog = &job->catalog};
    uint32_t epoch = 0;
    uint32_t count = 0;

    if (!nf_message_number(plan, "host", 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX, &config.host) ||
        !nf_message_number(plan, "epoch", 0, UINT16_MAX, &epoch) ||
        !nf_message_number(plan, "first_sequence", 0, UINT32_MAX, &config.first_sequence) ||
        !nf_message_number(plan, "block", NF_BLOCK_MIN, NF_BLOCK_MAX, &config.block) ||
        config.block % NF_BLOCK_ALIGN != 0)
        return 0;
    config.epoch = (uint16_t)epoch;
    /* Lanes come in rising order, so none comes twice and all fit. */
    for (uint32_t lane = 0; count < json_array_size(nodes); lane++) {
        const json_t *node = json_array_get(nodes, count);
        uint32_t flow = 0;
        uint32_t place = 0;

        if (!nf_message_number(node, "lane", lane, NF_LANES_MAX - 1, &lane) ||
            !nf_message_number(node, "flow", 0, UINT8_MAX, &flow) ||
            !nf_message_number(node, "children", 1, NF_CHILDREN_MAX, &config.children) ||
            !nf_message_number(node, "window", 1, NF_WINDOW_MAX, &config.window) ||
            config.window != nf_power_below(config.window))
            return 0;
        config.pool = (uint32_t)nf_min(nf_message_count(node, "pool"), NF_POOL_MAX);
        config.root = !nf_message_number(node, "place", 0, NF_CHILDREN_MAX - 1, &place);
        config.child = (uint16_t)place;
        config.lane = (uint8_t)lane;
        config.flow = (uint8_t)flow;
        configs[count++] = config;
    }
    return count;
}

json_t *nf_request_plan(struct nf_dataplane *dataplane, struct nf_job *job, uint64_t memory,
                        const json_t *plan, struct nf_error *error)
{
    struct nf_node_config configs[NF_LANES_MAX] = {0};
    uint32_t count = read_nodes(job, plan, configs);
    uint64_t needed = 0;

    for (uint32_t i = 0; i < count; i++)
        needed += nf_node_memory(&configs[i]);
    if (count == 0)
        nf_error_set(error, NETFOLD_ERR_INVALID, "the plan is malformed");
    else if (needed > memory)
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "its --job-memory is too little for %u lanes",
                     count);
    else if (nf_dataplane_install(dataplane, job, configs, count, error))
        return json_pack("{ss si}", "type", "grant", "credit",
                         (int)nf_dataplane_credit(dataplane, configs, count));
    return NULL;
}

static bool read_greeting(const json_t *entry, struct nf_path_probe *greeting)
{
    const json_t *sizes = json_object_get(entry, "sizes");
    uint32_t lane = 0;
    uint32_t flow = 0;
    bool ok = nf_message_number(entry, "lane", 0, NF_LANES_MAX - 1, &lane) &&
              nf_message_number(entry, "flow", 0, NF_FLOWS_MAX - 1, &flow);

    greeting->lane = (uint8_t)lane;
    greeting->flow = (uint8_t)flow;
    for (size_t i = 0; i < nf_min(json_array_size(sizes), NF_HELLO_SIZES_MAX); i++)
        greeting->sizes[i] =
            (uint32_t)nf_min((uint64_t)json_integer_value(json_array_get(sizes, i)), NF_BLOCK_MAX);
    return ok && nf_message_address(entry, "parent", &greeting->parent);
}

json_t *nf_request_greet(struct nf_dataplane *dataplane, struct nf_job *job, const json_t *request,
                         struct nf_error *error)
{
    const json_t *lanes = json_object_get(request, "lanes");
    json_t *answers = json_array();

    for (size_t i = 0; i < nf_min(json_array_size(lanes), NF_LANES_MAX); i++) {
        struct nf_path_probe greeting = {.epoch = (uint16_t)nf_message_count(request, "epoch")};

        if (!(read_greeting(json_array_get(lanes, i), &greeting) ||
              nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed")) ||
            !nf_dataplane_probe_path(dataplane, job, &greeting, error)) {
            json_decref(answers);
            return NULL;
        }
        json_array_append_new(answers, json_pack("{si so}", "block", (int)greeting.echoes.block,
                                                 "count", nf_json_count(greeting.echoes.count)));
    }
    return json_pack("{ss so}", "type", "echoes", "lanes", answers);
}
