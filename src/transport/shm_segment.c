/* A segment has one part for each rank of the machine, in the order of the ranks. A part is a
 * header and then two rings for each lane, to and from the rank's parent. The cells of the direct
 * path follow the parts. Only the pages that are used take memory. */
#include "transport/shm_segment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define RING_MIN 16 /* Packets. */

struct part_header {
    _Alignas(NF_CACHE_LINE) atomic_bool notified;
};

/* What is needed to find the edges of one rank in a segment. */
struct segment_layout {
    const struct nf_plan *plan;
    uint32_t rank;
    struct nf_doorbell_names doorbells;
    size_t part_size;
    uint32_t local_count;
    uint32_t *locals; /* The machine's ranks, in rising order. */
};

/* More packets than a lane has in flight. */
static uint32_t ring_capacity(const struct nf_plan *plan, uint32_t lane)
{
    return (uint32_t)nf_max(plan->lanes[lane].window / 2, RING_MIN);
}

/* Where a lane's rings start in a part. For the lane after the last, that is the part's size. */
static size_t lane_offset(const struct nf_plan *plan, uint32_t lane)
{
    size_t offset = sizeof(struct part_header);

    while (lane-- > 0)
        offset += 2 * nf_ring_size(ring_capacity(plan, lane), plan->block);
    return offset;
}

/* Counts the ranks on `rank`'s machine, and lists them unless `locals` is NULL. */
static uint32_t find_locals(const struct nf_plan *plan, uint32_t rank, uint32_t *locals)
{
    uint32_t count = 0;

    for (uint32_t other = 0; other < plan->ranks; other++) {
        if (!nf_plan_is_local(plan, rank, other))
            continue;
        if (locals)
            locals[count] = other;
        count++;
    }
    return count;
}

size_t nf_shm_segment_size(const struct nf_plan *plan, uint32_t rank)
{
    uint32_t count = find_locals(plan, rank, NULL);

    return count > 1 ? count * lane_offset(plan, plan->lane_count) + nf_direct_size(plan) : 0;
}

static void *part_of(const struct nf_shm_segment *segment, const struct segment_layout *layout,
                     uint32_t rank)
{
    const uint32_t *found =
        bsearch(&rank, layout->locals, layout->local_count, sizeof rank, nf_compare_indices);

    return segment->memory + (size_t)(found - layout->locals) * layout->part_size;
}

static struct nf_shm_peer peer_of(const struct nf_shm_segment *segment,
                                  const struct segment_layout *layout, uint32_t rank)
{
    struct part_header *header = part_of(segment, layout, rank);

    return (struct nf_shm_peer){&header->notified, nf_doorbell_of(layout->doorbells, rank)};
}

/* The edge from `child` to its parent. This rank is one of the two. */
static struct nf_shm_edge edge_of(const struct nf_shm_segment *segment,
                                  const struct segment_layout *layout, uint32_t lane,
                                  uint32_t child)
{
    const struct nf_plan *plan = layout->plan;
    bool is_uplink = child == layout->rank;
    uint32_t peer = is_uplink ? plan->lanes[lane].parents[child] : child;
    char *rings = (char *)part_of(segment, layout, child) + lane_offset(plan, lane);
    uint32_t capacity = ring_capacity(plan, lane);
    struct nf_ring up = {(void *)rings, capacity, plan->block};
    struct nf_ring down = {(void *)(rings + nf_ring_size(capacity, plan->block)), capacity,
                           plan->block};

    return (struct nf_shm_edge){
        .in = is_uplink ? down : up,
        .out = is_uplink ? up : down,
        .peer = peer_of(segment, layout, peer),
        .lane = lane,
        .rank = peer,
    };
}

/* Counts the rank's edges, and fills them in if the segment has its array. */
static uint32_t find_edges(struct nf_shm_segment *segment, const struct segment_layout *layout)
{
    const struct nf_plan *plan = layout->plan;
    uint32_t count = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t i = 0; i < layout->local_count; i++) {
            uint32_t child = layout->locals[i];
            uint32_t parent = plan->lanes[lane].parents[child];

            if ((child != layout->rank && parent != layout->rank) ||
                !nf_plan_is_local(plan, child, parent))
                continue;
            if (segment->edges)
                segment->edges[count] = edge_of(segment, layout, lane, child);
            count++;
        }
    }
    return count;
}

static bool map_memory(struct nf_shm_segment *segment, int fd, const struct segment_layout *layout,
                       struct nf_error *error)
{
    size_t size = nf_shm_segment_size(layout->plan, layout->rank);
    struct stat status;

    /* An access past the end of the file would kill the process with SIGBUS. */
    if (fstat(fd, &status) == 0 && (size_t)status.st_size != size)
        return nf_fail(error, NETFOLD_ERR_PEER,
                       "rank %u got %zu bytes of shared memory, and its plan needs %zu",
                       layout->rank, (size_t)status.st_size, size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "rank %u cannot map shared memory: %s",
                       layout->rank, strerror(errno));
    madvise(memory, size, MADV_DONTFORK);
    segment->memory = memory;
    segment->size = size;
    return true;
}

static bool find_cells(struct nf_shm_segment *segment, const struct segment_layout *layout)
{
    if (nf_direct_size(layout->plan) == 0)
        return true;
    segment->ranks = calloc(layout->plan->ranks, sizeof *segment->ranks);
    if (!segment->ranks)
        return false;
    segment->cells = segment->memory + layout->local_count * layout->part_size;
    for (; segment->rank_count < layout->plan->ranks; segment->rank_count++)
        segment->ranks[segment->rank_count] = peer_of(segment, layout, segment->rank_count);
    return true;
}

static bool set_up(struct nf_shm_segment *segment, int fd, struct segment_layout *layout,
                   struct nf_error *error)
{
    layout->local_count = find_locals(layout->plan, layout->rank, layout->locals);
    if (!map_memory(segment, fd, layout, error))
        return false;
    segment->epoch = layout->plan->epoch;
    segment->self = peer_of(segment, layout, layout->rank);
    segment->edge_count = find_edges(segment, layout);
    segment->edges = calloc(nf_max(segment->edge_count, 1), sizeof *segment->edges);
    if (!segment->edges || !find_cells(segment, layout))
        return nf_fail_memory(error);
    find_edges(segment, layout);
    return true;
}

struct nf_shm_segment *nf_shm_segment_map(int fd, const struct nf_plan *plan, uint32_t rank,
                                          struct nf_doorbell_names doorbells,
                                          struct nf_error *error)
{
    struct nf_shm_segment *segment = calloc(1, sizeof *segment);
    struct segment_layout layout = {
        .plan = plan,
        .rank = rank,
        .doorbells = doorbells,
        .part_size = lane_offset(plan, plan->lane_count),
        .locals = calloc(plan->ranks, sizeof *layout.locals),
    };
    bool ok =
        segment && layout.locals ? set_up(segment, fd, &layout, error) : nf_fail_memory(error);

    free(layout.locals);
    if (ok)
        return segment;
    nf_shm_segment_free(segment, false);
    return NULL;
}

void nf_shm_segment_free(struct nf_shm_segment *segment, bool forked)
{
    if (!segment)
        return;
    if (segment->memory && !forked)
        munmap(segment->memory, segment->size);
    free(segment->ranks);
    free(segment->edges);
    free(segment);
}
