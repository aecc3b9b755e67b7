/* With n ranks, steps 0 to n-2 are a reduce-scatter, and the next n-1 are an allgather. In each, a
 * rank passes on the segment that it received in the step before. */
#include "nccl_ring.h"

#include "base/numbers.h"
#include "net_plugin.h"
#include "reduce/kernels.h"

#include <stdlib.h>
#include <string.h>

static struct {
    size_t rank;
    size_t ranks;
    struct end next;
    struct end previous;
    char *partial; /* Holds the segments that are still being folded. */
    size_t partial_size;
} ring;

/* One direction of a call. Its messages are the slices of one step after another. */
struct progress {
    size_t posted;
    size_t done;
    void *requests[DEPTH];
};

struct call {
    const struct order *order;
    char *input;
    char *output;
    size_t total;   /* Bytes of the whole vector. */
    size_t segment; /* Bytes. The last segments of an allreduce may be shorter, or empty. */
    size_t slices;  /* Of each segment. */
    size_t first_step;
    size_t messages;
};

struct slice {
    size_t step;
    size_t offset; /* In the whole vector. */
    size_t size;
};

void ring_join(const char *folder, int rank, int ranks)
{
    char handle[NCCL_HANDLE_SIZE];

    CALL(net_load(11));
    void *listener = net_listen(handle);
    publish(folder, "handle", rank, handle, sizeof handle);
    fetch(folder, "handle", (rank + 1) % ranks, handle, sizeof handle);
    ring.rank = (size_t)rank;
    ring.ranks = (size_t)ranks;
    ring.next.sends = true;
    while (!ring.next.connection || !ring.previous.connection) {
        if (!ring.next.connection)
            CALL(net_connect(handle, &ring.next.connection));
        if (!ring.previous.connection)
            ring.previous.connection = net_accept(listener);
    }
    net_close_listener(listener);
}

/* The slice that the rank `behind` places before this one sends as its message of that number. */
static struct slice slice_of(const struct call *call, size_t message, size_t behind)
{
    size_t step = call->first_step + message / call->slices;
    size_t start = (ring.rank + 2 * ring.ranks - behind - step - 1) % ring.ranks * call->segment;
    size_t end = nf_min(start + call->segment, call->total);
    size_t offset = nf_min(start + message % call->slices * SLICE_SIZE, end);

    return (struct slice){step, offset, nf_min(end - offset, SLICE_SIZE)};
}

static bool folds(struct slice slice)
{
    return slice.step < ring.ranks - 1;
}

static void fold(const struct order *order, char *total, const char *own, size_t size)
{
    static float wide[2][SLICE_SIZE / sizeof(uint16_t)];
    const struct nf_type_kernels *kernels = &nf_kernels_fastest()->of[order->type];
    size_t count = size / nf_type_size((unsigned)order->type);

    if (!nf_type_is_half((unsigned)order->type)) {
        kernels->fold[order->op](total, own, count);
        return;
    }
    kernels->widen(wide[0], total, count, 1);
    kernels->widen(wide[1], own, count, 1);
    kernels->fold[order->op](wide[0], wide[1], count);
    kernels->narrow(total, wide[0], count);
}

static void take_in(const struct call *call, struct slice slice)
{
    size_t skipped = call->order->collective == CALL_REDUCE_SCATTER ? ring.rank * call->segment : 0;

    if (!folds(slice) || slice.size == 0)
        return;
    fold(call->order, ring.partial + slice.offset, call->input + slice.offset, slice.size);
    if (slice.step == ring.ranks - 2)
        memcpy(call->output + slice.offset - skipped, ring.partial + slice.offset, slice.size);
}

/* Posts the messages before `ready`, as far as there is room. */
static void post(const struct call *call, const struct end *end, struct progress *progress,
                 size_t ready)
{
    for (; progress->posted < nf_min(ready, progress->done + DEPTH); progress->posted++) {
        struct slice slice = slice_of(call, progress->posted, !end->sends);
        char *vector = folds(slice) ? ring.partial : call->output;

        vector = end->sends && slice.step == 0 ? call->input : vector;
        progress->requests[progress->posted % DEPTH] =
            net_post(end, vector + slice.offset, slice.size);
    }
}

static bool ends_oldest(struct progress *progress)
{
    int done = 0;

    if (progress->done < progress->posted)
        CALL(net_test(progress->requests[progress->done % DEPTH], &done, NULL));
    progress->done += (size_t)done;
    return done;
}

static void run(const struct call *call)
{
    struct progress sent = {0};
    struct progress received = {0};

    while (sent.done < call->messages || received.done < call->messages) {
        post(call, &ring.previous, &received, call->messages);
        post(call, &ring.next, &sent, nf_min(received.done + call->slices, call->messages));
        ends_oldest(&sent);
        if (ends_oldest(&received))
            take_in(call, slice_of(call, received.done - 1, 1));
    }
}

void ring_call(const struct order *order, char *input, char *output)
{
    struct call call = {order, input, output, order->size * ring.ranks, order->size};
    size_t steps = ring.ranks - 1;

    if (order->collective == CALL_ALLREDUCE) {
        call.total = order->size;
        call.segment = nf_divide_up(order->count, ring.ranks) * (order->size / order->count);
        steps *= 2;
    } else if (order->collective == CALL_ALLGATHER) {
        call.first_step = ring.ranks - 1;
        memcpy(output + ring.rank * call.segment, input, call.segment);
    }
    if (call.total > ring.partial_size) {
        free(ring.partial);
        ring.partial = malloc(call.total);
        ring.partial_size = call.total;
        EXPECT(ring.partial);
    }
    call.slices = nf_divide_up(call.segment, SLICE_SIZE);
    call.messages = steps * call.slices;
    run(&call);
}
