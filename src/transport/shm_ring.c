#include "transport/shm_ring.h"

#include "base/numbers.h"

#include <stdatomic.h>
#include <string.h>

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

void nf_ring_put(const struct nf_ring *ring, const struct nf_send *send)
{
    uint32_t written = atomic_load_explicit(&ring->memory->written, memory_order_relaxed);
    struct cell *cell = cell_at(ring, written);
    uint32_t read = atomic_load_explicit(&ring->memory->read, memory_order_acquire);

    if (written - read >= ring->capacity || send->length > ring->block)
        return;
    cell->length = send->length;
    cell->header = *send->header;
    if (send->length > 0)
        memcpy(cell + 1, send->payload, send->length);
    atomic_store_explicit(&ring->memory->written, written + 1, memory_order_release);
}

bool nf_ring_read(const struct nf_ring *ring, uint32_t most, const struct nf_route *from,
                  struct nf_receiver *receiver)
{
    uint32_t read = atomic_load_explicit(&ring->memory->read, memory_order_relaxed);
    uint32_t written = atomic_load_explicit(&ring->memory->written, memory_order_acquire);

    for (; read != written && most > 0; most--) {
        const struct cell *cell = cell_at(ring, read);

        nf_receive_datagram(receiver, &cell->header,
                            NF_HEADER_SIZE + nf_min(cell->length, ring->block), 0, from);
        atomic_store_explicit(&ring->memory->read, ++read, memory_order_release);
    }
    return read != written;
}
