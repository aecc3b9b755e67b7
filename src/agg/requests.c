#include "agg/requests.h"

/* Checks what the decoder's limits cannot express. Rising lanes ensure that none comes twice. */
static bool is_well_formed(const struct nf_install *request)
{
    for (uint32_t i = 0; i < request->nodes_count; i++) {
        const struct nf_node_spec *node = &request->nodes[i];

        if ((i > 0 && node->lane <= node[-1].lane) || node->window != nf_power_below(node->window))
            return false;
    }
    return request->nodes_count > 0 && request->block % NF_BLOCK_ALIGN == 0;
}

static struct nf_node_config configure_node(const struct nf_job *job,
                                            const struct nf_install *request,
                                            const struct nf_node_spec *node)
{
    return (struct nf_node_config){
        .token = job->token,
        .catalog = &job->catalog,
        .participant = request->participant,
        .epoch = (uint16_t)request->epoch,
        .first_sequence = request->first_sequence + node->skipped,
        .datagram_max = request->datagram_max,
        .block = request->block,
        .lane = (uint8_t)node->lane,
        .flow = (uint8_t)node->flow,
        .children = node->children,
        .window = node->window,
        .pool = (uint32_t)nf_min(node->pool, NF_POOL_MAX),
        .root = node->root,
        .pins = job->sealing.is_clear,
        .path_faults = (uint8_t)request->path_faults,
        .child = (uint16_t)node->place,
        .parent.participant = (uint16_t)node->parent,
    };
}

bool nf_request_install(struct nf_dataplane *dataplane, struct nf_job *job, uint64_t *memory,
                        const struct nf_install *request, struct nf_channel *channel,
                        struct nf_error *error)
{
    struct nf_node_config configs[NF_LANES_MAX];
    uint32_t count = request->nodes_count;
    uint64_t needed = 0;

    if (!is_well_formed(request))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the plan is malformed");
    for (uint32_t i = 0; i < count; i++) {
        configs[i] = configure_node(job, request, &request->nodes[i]);
        needed += nf_node_memory(&configs[i]);
    }
    if (needed > *memory)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "its --job-memory is too little for %u lanes",
                       count);
    if (!nf_dataplane_install(dataplane, job, configs, count, error))
        return false;
    *memory = needed;
    nf_channel_send(channel,
                    NF_MESSAGE(GRANT, .grant = {nf_dataplane_credit(dataplane, configs, count)}));
    return true;
}

_Static_assert(NF_PROBE_SIZES_MAX <= NF_HELLO_SIZES_MAX, "a fold thread can send every size");

bool nf_request_validate(struct nf_dataplane *dataplane, struct nf_job *job,
                         const struct nf_validate *request, struct nf_channel *channel,
                         struct nf_error *error)
{
    struct nf_path_result results[NF_LANES_MAX];

    for (uint32_t i = 0; i < request->paths_count; i++) {
        const struct nf_path_probe *path = &request->paths[i];
        struct nf_probe_round probe = {
            (uint16_t)request->epoch,
            (uint8_t)path->lane,
            (uint8_t)path->flow,
            nf_endpoint_seen_by(path->parent, nf_channel_peer(channel)).addresses[0],
            path->participant,
            path->over_tcp,
            (uint16_t)path->fallback_port,
            .shard = path->shard};

        if (path->parent.port == 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
        for (uint32_t j = 0; j < path->sizes_count; j++)
            probe.sizes[j] = (uint32_t)nf_min(path->sizes[j], NF_BLOCK_MAX);
        if (!nf_dataplane_probe_path(dataplane, job, &probe, error))
            return false;
        results[i] =
            (struct nf_path_result){probe.echoes.block, probe.echoes.count, probe.test.tested,
                                    probe.test.faults, probe.fallback_echoed};
    }
    nf_channel_send(channel, NF_MESSAGE(VALIDATED, .validated = {results, request->paths_count}));
    return true;
}
