/* The memory has a part for each rank of the machine, in their order. A part is a doorstep, and
 * then two rings for each lane, to and from the rank's parent. Only pages that are used take
 * memory. */
#include "client/machine.h"

#include "transport/shm_ring.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TURN 128 /* packets from one ring at a time, so that a slot is still in the cache */
#define RING_MIN 16
#define RTT (50 * NF_MICROSECOND) /* a first guess */

struct nf_doorstep {
    /* Set by whoever rings, and cleared before the rings are read. So a busy rank is rung once. */
    _Alignas(NF_CACHE_LINE) atomic_bool rung;
};

/* An edge, from this rank's side. Its route's socket is NF_SOCKETS_MAX plus its index. */
struct nf_way {
    struct nf_ring in;
    struct nf_ring out;
    struct nf_doorstep *doorstep;
    const struct nf_doorbell_name *bell_name;
    bool used; /* since the last flush */
};

/* More than a lane has in flight. */
static uint32_t ring_capacity(const struct nf_plan *plan, uint32_t lane)
{
    return (uint32_t)nf_max(plan->lanes[lane].window / 2, RING_MIN);
}

/* Where a lane's rings start in a part. Past the last lane, that is the part's size. */
static size_t lane_offset(const struct nf_plan *plan, uint32_t lane)
{
    size_t offset = sizeof(struct nf_doorstep);

    while (lane-- > 0)
        offset += 2 * nf_ring_size(ring_capacity(plan, lane), plan->block);
    return offset;
}

/* The bytes of the parts of those ranks below `end` that are on `rank`'s machine. */
static size_t parts_size(const struct nf_plan *plan, uint32_t rank, uint32_t end)
{
    size_t parts = 0;

    for (uint32_t other = 0; other < end; other++)
        parts += nf_plan_is_local(plan, rank, other);
    return parts * lane_offset(plan, plan->lane_count);
}

size_t nf_machine_size(const struct nf_plan *plan, uint32_t rank)
{
    size_t size = parts_size(plan, rank, plan->ranks);

    return size > lane_offset(plan, plan->lane_count) ? size : 0;
}

static void *part_of(const struct nf_machine *machine, const struct nf_plan *plan, uint32_t rank)
{
    return machine->memory + parts_size(plan, rank, rank);
}

static void send_packet(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_machine *machine = NF_CONTAINER(sink, struct nf_machine, sink);

    if (send->route->socket < NF_SOCKETS_MAX) {
        machine->network->send(machine->network, send);
        return;
    }
    struct nf_way *way = &machine->ways[send->route->socket - NF_SOCKETS_MAX];
    nf_ring_put(&way->out, send);
    way->used = true;
}

static struct nf_route route_of(uint32_t way)
{
    return (struct nf_route){.socket = NF_SOCKETS_MAX + way};
}

/* Adds the edge from `child` to its parent, of which this rank is one end. */
static void add_way(struct nf_machine *machine, const struct nf_card *cards,
                    struct nf_rank_config *core, uint32_t lane, uint32_t child)
{
    const struct nf_plan *plan = core->plan;
    bool upwards = child == core->rank;
    uint32_t peer = upwards ? plan->lanes[lane].parents[child] : child;
    char *rings = (char *)part_of(machine, plan, child) + lane_offset(plan, lane);
    uint32_t capacity = ring_capacity(plan, lane);
    struct nf_ring up = {(void *)rings, capacity, plan->block};
    struct nf_ring down = {(void *)(rings + nf_ring_size(capacity, plan->block)), capacity,
                           plan->block};

    if (upwards)
        core->uplinks[lane] = (struct nf_uplink){route_of(machine->way_count), RTT};
    machine->ways[machine->way_count++] = (struct nf_way){
        .in = upwards ? down : up,
        .out = upwards ? up : down,
        .doorstep = part_of(machine, plan, peer),
        .bell_name = &cards[peer].bell,
    };
}

static void unmap(struct nf_machine *machine)
{
    if (machine->memory)
        munmap(machine->memory, machine->size);
    free(machine->ways);
    machine->way_count = 0;
}

bool nf_machine_map(struct nf_machine *machine, int fd, const struct nf_card *cards,
                    struct nf_rank_config *core, struct nf_error *error)
{
    const struct nf_plan *plan = core->plan;
    size_t size = nf_machine_size(plan, core->rank);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "rank %u cannot map shared memory: %s",
                       core->rank, strerror(errno));
    struct nf_way *ways = calloc((size_t)plan->lane_count * NF_CHILDREN_MAX, sizeof *ways);
    if (!ways) {
        munmap(memory, size);
        return nf_fail_memory(error);
    }
    madvise(memory, size, MADV_DONTFORK);
    unmap(machine);
    machine->memory = memory;
    machine->size = size;
    machine->doorstep = part_of(machine, plan, core->rank);
    machine->ways = ways;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t child = 0; child < plan->ranks; child++) {
            uint32_t parent = plan->lanes[lane].parents[child];

            if ((child == core->rank || parent == core->rank) &&
                nf_plan_is_local(plan, child, parent))
                add_way(machine, cards, core, lane, child);
        }
    }
    machine->sink.send = send_packet;
    machine->network = core->sink;
    core->sink = &machine->sink;
    return true;
}

/* If the bell cannot be rung, the next packet tries again. A probe is sure to come. */
static void wake(const struct nf_machine *machine, struct nf_doorstep *doorstep,
                 const struct nf_doorbell_name *name)
{
    if (!atomic_exchange(&doorstep->rung, true) && nf_doorbell_ring(machine->bell, name) != 0)
        atomic_store(&doorstep->rung, false);
}

static void answer_bell(struct nf_machine *machine, uint64_t token)
{
    uint64_t password = 0;
    int fd = nf_doorbell_take(machine->bell, &password);

    if (fd < 0 || token == 0 || password - token > UINT16_MAX) {
        nf_close(&fd);
        return;
    }
    nf_close(&machine->parcel);
    machine->parcel = fd;
    machine->parcel_epoch = (uint16_t)(password - token);
}

void nf_machine_read(struct nf_machine *machine, uint64_t token, struct nf_receiver *receiver)
{
    bool more = false;

    answer_bell(machine, token);
    if (!machine->memory)
        return;
    atomic_exchange(&machine->doorstep->rung, false);
    for (uint32_t i = 0; i < machine->way_count; i++) {
        struct nf_route from = route_of(i);

        more |= nf_ring_read(&machine->ways[i].in, TURN, &from, receiver);
    }
    if (more)
        wake(machine, machine->doorstep, &machine->bell_name);
}

void nf_machine_flush(struct nf_machine *machine)
{
    for (uint32_t i = 0; i < machine->way_count; i++) {
        struct nf_way *way = &machine->ways[i];

        if (way->used)
            wake(machine, way->doorstep, way->bell_name);
        way->used = false;
    }
}

void nf_machine_disown(struct nf_machine *machine)
{
    machine->memory = NULL;
}

void nf_machine_close(struct nf_machine *machine)
{
    unmap(machine);
    nf_close(&machine->parcel);
    nf_close(&machine->bell);
}
