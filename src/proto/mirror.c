#include "proto/mirror.h"

#include "proto/rank_private.h"

#include <stdlib.h>

/* Beyond one batch, the time of a second crossing is less than that of folding everything twice. */
#define MIRRORED_BYTES_MAX (16 * NF_KIB)
#define FIRST 0 /* The rank that runs the plan's own root. It has the root's first place too. */

struct nf_mirror {
    struct nf_node *root;
    bool is_first;  /* The root is the last node of the rank's chain, and not the mirror's. */
    uint32_t level; /* The root's level in the first rank. */
    uint32_t below; /* The step of this rank's chain that is the root's child. */
    /* The newest stamp that has come from the twin. Probes must carry that one, so it replaces the
     * stamps of this rank's own root. */
    uint32_t stamp;
    struct nf_route twin;
    struct nf_bundler bundler; /* It only cuts what no longer fits the path. */
    char buffer[];
};

/* In the order of arrival, the two roots would have different left operands, which floats can show.
 * A plugin may round differently on each machine. */
static bool has_one_result(const struct nf_operation *operation)
{
    return operation->op < NETFOLD_FIRST_PLUGIN_OP &&
           (operation->ordered ||
            !(nf_type_is_float(operation->type) || nf_type_is_located(operation->type)));
}

/* Where the user has asked for compression, bytes matter more than crossings. */
bool nf_mirror_takes(const struct nf_operation *operation, const struct nf_plan *plan)
{
    return operation->bytes <= MIRRORED_BYTES_MAX && operation->format == &nf_format_plain &&
           !nf_operation_is_staged(operation) && has_one_result(operation) &&
           plan->modes.compress != NF_COMPRESS_ON;
}

/* ---- Packets ---- */

static enum nf_verdict give_to_root(const struct nf_mirror *mirror, struct nf_packet packet,
                                    const struct nf_route *from)
{
    packet.header.child &= (1U << NF_LEVEL_SHIFT) - 1;
    return nf_node_receive(mirror->root, &packet, from);
}

static void send_to_twin(struct nf_mirror *mirror, const struct nf_send *send)
{
    struct nf_header header = *send->header;

    header.flags &= (uint8_t)~NF_MIRRORED;
    nf_bundler_send(
        &mirror->bundler,
        &(struct nf_send){&mirror->twin, &header, send->payload, send->length, send->batch}, false);
    nf_bundler_flush(&mirror->bundler);
}

/* A gateway's own lane lacks every result that its machine lacks. */
static bool probes_mirrored_block(const struct nf_rank *rank, const struct nf_header *header)
{
    const struct nf_block *block =
        header->kind == NF_PROBE ? nf_lane_outstanding(rank->lanes, header->sequence) : NULL;

    return block && block->operation->mirrored;
}

static bool send_up(struct nf_rank *rank, const struct nf_send *send)
{
    struct nf_mirror *mirror = rank->mirror;
    const struct nf_header *header = send->header;
    bool is_local = send->route->transport == NF_TRANSPORT_LOOPBACK;
    bool goes_to_root =
        mirror->is_first ? header->child >> NF_LEVEL_SHIFT == mirror->level : !is_local;

    if (!goes_to_root)
        return false;
    if (header->kind == NF_CONTRIBUTION && header->flags & NF_MIRRORED) {
        struct nf_route from = nf_loopback_route(mirror->below);

        send_to_twin(mirror, send);
        give_to_root(mirror, (struct nf_packet){*header, send->payload, send->length}, &from);
        return true;
    }
    if (!mirror->is_first || !probes_mirrored_block(rank, header))
        return false;
    send_to_twin(mirror, send);
    return true;
}

bool nf_mirror_send(struct nf_rank *rank, const struct nf_send *send)
{
    const struct nf_mirror *mirror = rank->mirror;

    if (nf_goes_up(send->header))
        return send_up(rank, send);
    if (send->route->transport != NF_TRANSPORT_LOOPBACK ||
        send->route->remote.port != mirror->below)
        return false;
    struct nf_packet packet = {*send->header, send->payload, send->length};

    packet.header.stamp = mirror->stamp;
    nf_rank_pass_down(rank, &packet, mirror->below, send->route);
    return true;
}

/* A gateway has the first place in all its nodes. So a packet for a first place that comes from
 * outside is the first rank's, and is for the second root. */
bool nf_mirror_receive(struct nf_rank *rank, const struct nf_packet *packet,
                       const struct nf_route *from, enum nf_verdict *verdict)
{
    struct nf_mirror *mirror = rank->mirror;
    const struct nf_header *header = &packet->header;

    if (nf_goes_up(header)) {
        if (mirror->is_first || header->child != mirror->level << NF_LEVEL_SHIFT)
            return false;
        *verdict = give_to_root(mirror, *packet, from);
        return true;
    }
    if (nf_reached(header->stamp, mirror->stamp))
        mirror->stamp = header->stamp;
    *verdict = nf_rank_pass_down(rank, packet, mirror->below, from);
    if (*verdict == NF_ACCEPTED && header->kind == NF_RESULT)
        nf_node_pass_over(mirror->root, header->sequence);
    return true;
}

/* ---- Its life ---- */

/* Returns the second gateway if the lead lane joins two machines at their lowest ranks, and
 * otherwise NF_ABSENT. */
static uint32_t find_second(const struct nf_plan *plan, uint32_t *level)
{
    const struct nf_plan_lane *lead = &plan->lanes[NF_LEAD_LANE];

    if (nf_plan_machine_count(plan) != 2 || nf_plan_has_aggregator(plan, NF_LEAD_LANE) ||
        lead->parents[FIRST] != NF_ROOT)
        return NF_ABSENT;
    *level = nf_plan_height(plan, NF_LEAD_LANE, FIRST) - 1;
    uint32_t second = nf_plan_rank_below(plan, NF_LEAD_LANE, FIRST, *level, 1);
    bool has_two_sides = second != NF_ABSENT && lead->parents[second] == FIRST &&
                         !nf_plan_is_local(plan, FIRST, second) &&
                         nf_plan_rank_below(plan, NF_LEAD_LANE, FIRST, *level, 2) == NF_ABSENT;

    return has_two_sides ? second : NF_ABSENT;
}

/* Returns a lane of the first shard on which the first rank is the second's child, or NF_ABSENT.
 * That edge has been validated, and its route serves the mirror too. */
static uint32_t find_way_back(const struct nf_plan *plan, uint32_t second)
{
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[FIRST] == second && plan->lanes[lane].shard == 0 &&
            plan->lanes[lane].flow == plan->lanes[NF_LEAD_LANE].flow)
            return lane;
    }
    return NF_ABSENT;
}

static struct nf_node *create_second_root(struct nf_rank *rank, uint32_t level)
{
    struct nf_node_config config = nf_plan_node(&rank->plan, NF_LEAD_LANE, FIRST, level);

    return nf_node_create(&config, &rank->loopback, &rank->counters);
}

bool nf_mirror_open(struct nf_rank *rank)
{
    const struct nf_plan *plan = &rank->plan;
    const struct nf_chain *chain = &rank->chains[NF_LEAD_LANE];
    uint32_t level = 0;
    uint32_t second = nf_rank_runs(rank, NF_LEAD_LANE) ? find_second(plan, &level) : NF_ABSENT;
    uint32_t way_back = second != NF_ABSENT ? find_way_back(plan, second) : NF_ABSENT;
    bool is_first = rank->rank == FIRST;

    if (way_back == NF_ABSENT || !(is_first || rank->rank == second))
        return true;
    struct nf_mirror *mirror = rank->mirror = malloc(sizeof *mirror + plan->block);
    if (!mirror)
        return false;
    *mirror = (struct nf_mirror){
        .root = is_first ? chain->nodes[level] : create_second_root(rank, level),
        .is_first = is_first,
        .level = level,
        .below = is_first ? level : chain->height,
        .twin = rank->uplinks[is_first ? way_back : NF_LEAD_LANE].route,
        .bundler = {rank->network, mirror->buffer, plan->block},
    };
    if (mirror->root)
        nf_node_make_twin(mirror->root);
    return mirror->root != NULL;
}

void nf_mirror_close(struct nf_rank *rank)
{
    if (rank->mirror && !rank->mirror->is_first)
        nf_node_destroy(rank->mirror->root);
    free(rank->mirror);
}

void nf_mirror_limit_datagrams(struct nf_rank *rank)
{
    rank->mirror->bundler.room = (uint32_t)nf_min(rank->datagram_limit, rank->plan.block);
    nf_node_limit_datagrams(rank->mirror->root, rank->datagram_limit);
}
