#include "tools/sim/events.h"

#include <stdlib.h>

static bool before(const struct nf_event *a, const struct nf_event *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

static bool reserve(struct nf_events *events)
{
    if (events->count < events->capacity)
        return true;
    size_t capacity = 2 * events->capacity + 256;
    struct nf_event *heap = realloc(events->heap, capacity * sizeof *heap);
    if (!heap)
        return false;
    events->heap = heap;
    events->capacity = capacity;
    return true;
}

void nf_events_push(struct nf_events *events, struct nf_event event)
{
    if (!reserve(events)) {
        events->out_of_memory = true;
        free(event.datagram);
        return;
    }
    if (event.order == 0)
        event.order = ++events->pushed;
    size_t at = events->count++;
    for (; at > 0 && before(&event, &events->heap[(at - 1) / 2]); at = (at - 1) / 2)
        events->heap[at] = events->heap[(at - 1) / 2];
    events->heap[at] = event;
}

bool nf_events_pop(struct nf_events *events, struct nf_event *event)
{
    struct nf_event *heap = events->heap;
    size_t at = 0;

    if (events->count == 0)
        return false;
    *event = heap[0];
    struct nf_event last = heap[--events->count];
    for (size_t child = 1; child < events->count; child = 2 * at + 1) {
        child += child + 1 < events->count && before(&heap[child + 1], &heap[child]);
        if (!before(&heap[child], &last))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return true;
}

void nf_events_free(struct nf_events *events)
{
    for (size_t i = 0; i < events->count; i++)
        free(events->heap[i].datagram);
    free(events->heap);
}
