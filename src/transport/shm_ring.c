#include "transport/shm_ring.h"

#include "base/numbers.h"

#include <stdatomic.h>
#include <string.h>

#define PUBLISH_BATCH 32 /* A reader that polls gets packets in runs of at most so many. */

/* Each count has one writer, and its own cache line. */
struct nf_ring_memory {
    _Alignas(NF_CACHE_LINE) _Atomic uint32_t written;
    _Alignas(NF_CACHE_LINE) _Atomic uint32_t read;
    _Alignas(NF_CACHE_LINE) char cells[];
};

/* The payload follows the header, at the start of a cache line. */
struct cell {
    uint32_t length;
    _Alignas(NF_HEADER_SIZE) struct nf_header header;
};

static size_t cell_size(uint32_t block)
{
    return sizeof(struct cell) + nf_divide_up(block, NF_CACHE_LINE) * NF_CACHE_LINE;
}

size_t nf_ring_size(uint32_t capacity, uint32_t block)
{
    return sizeof(struct nf_ring_memory) + capacity * cell_size(block);
}

static struct cell *cell_at(const struct nf_ring *ring, uint32_t count)
{
    return (void *)(ring->memory->cells + (count & (ring->capacity - 1)) * cell_size(ring->block));
}

static bool is_full(struct nf_ring *ring)
{
    if (ring->written - ring->read >= ring->capacity)
        ring->read = atomic_load_explicit(&ring->memory->read, memory_order_acquire);
    return ring->written - ring->read >= ring->capacity;
}

void nf_ring_put(struct nf_ring *ring, const struct nf_send *send)
{
    if (is_full(ring) || send->length > ring->block)
        return;
    struct cell *cell = cell_at(ring, ring->written++);

    cell->length = send->length;
    cell->header = *send->header;
    if (send->length > 0)
        memcpy(cell + 1, send->payload, send->length);
    if (ring->written - ring->published == PUBLISH_BATCH)
        nf_ring_publish(ring);
}

void nf_ring_publish(struct nf_ring *ring)
{
    if (ring->published != ring->written)
        atomic_store_explicit(&ring->memory->written, ring->written, memory_order_release);
    ring->published = ring->written;
}

bool nf_ring_is_empty(const struct nf_ring *ring)
{
    return atomic_load_explicit(&ring->memory->written, memory_order_acquire) ==
           atomic_load_explicit(&ring->memory->read, memory_order_relaxed);
}

bool nf_ring_read(const struct nf_ring *ring, uint32_t most, const struct nf_route *from,
                  struct nf_receiver *receiver)
{
    uint32_t read = atomic_load_explicit(&ring->memory->read, memory_order_relaxed);
    uint32_t written = atomic_load_explicit(&ring->memory->written, memory_order_acquire);

    for (; read != written && most > 0; most--) {
        const struct cell *cell = cell_at(ring, read);

        nf_receive_datagram(receiver, &cell->header,
                            NF_HEADER_SIZE + nf_min(cell->length, ring->block),
                            (struct nf_ancillary){0}, from);
        atomic_store_explicit(&ring->memory->read, ++read, memory_order_release);
    }
    return read != written;
}
