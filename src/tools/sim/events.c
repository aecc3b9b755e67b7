#include "tools/sim/events.h"

#include "util/arena.h"

#include <stdlib.h>

static bool before(const struct nf_event *a, const struct nf_event *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void nf_events_push(struct nf_events *events, struct nf_event event)
{
    if (events->count == events->capacity) {
        events->capacity = 2 * events->capacity + 256;
        events->heap = nf_need(reallocarray(events->heap, events->capacity, sizeof event));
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
    for (size_t i = 0; i < events->count; i++) {
        if (events->heap[i].kind <= NF_EVENT_ARRIVAL)
            free(events->heap[i].datagram);
    }
    free(events->heap);
}
