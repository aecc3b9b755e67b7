#include "collnet_proxy.h"

#include "base/numbers.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_SIZE (SLOT_SIZE * 2 * STEPS)
#define RANKS_MAX 16
#define CARRIED_SIZE 120  /* NCCL 2.21 delivers only so much of a handle. */
#define PATTERN_STRIDE 61 /* In elements for each call, so that a stale result does not match. */

/* It follows each output, and must survive the call. */
static const char guard[] = "no call may write here";

static bool succeeded(struct proxy *proxy, nccl_result result, const char *name)
{
    if (result != NCCL_SUCCESS)
        printf("error %d: %s\n", result, name);
    proxy->error = result;
    return result == NCCL_SUCCESS;
}

void proxy_connect(struct proxy *proxy)
{
    char own[NCCL_HANDLE_SIZE] = {0};
    void *handles[RANKS_MAX];
    void *listener = NULL;
    int ranks = proxy->ranks;

    EXPECT(ranks <= RANKS_MAX);
    CALL(proxy->collnet.listen(0, own, &listener));
    publish(proxy->folder, "handle", proxy->rank, own, CARRIED_SIZE);
    for (int rank = 0; rank < ranks; rank++) {
        handles[rank] = malloc(CARRIED_SIZE);
        EXPECT(handles[rank]);
        fetch(proxy->folder, "handle", rank, handles[rank], CARRIED_SIZE);
    }
    nccl_result result =
        proxy->collnet.connect(handles, ranks, proxy->rank, listener, &proxy->group);
    for (int rank = 0; rank < ranks; rank++)
        free(handles[rank]);
    /* NCCL goes by the group, and never closes the listener after a failure. */
    EXPECT((result == NCCL_SUCCESS) == (proxy->group != NULL));
    if (!succeeded(proxy, result, "connect"))
        return;
    CALL(proxy->collnet.close_listen(listener));
    proxy->buffer = calloc(1, BUFFER_SIZE);
    EXPECT(proxy->buffer);
    for (size_t i = 0; i < NF_LENGTH(proxy->regions); i++)
        CALL(proxy->collnet.reg_mr(proxy->group, proxy->buffer, BUFFER_SIZE, NCCL_HOST_MEMORY,
                                   &proxy->regions[i]));
}

/* NCCL frees the buffer as soon as its first registration has ended. */
void proxy_free_buffer(struct proxy *proxy)
{
    CALL(proxy->collnet.dereg_mr(proxy->group, proxy->regions[0]));
    memset(proxy->buffer, 0x55, BUFFER_SIZE); /* ThreadSanitizer misses races with a large free. */
    free(proxy->buffer);
}

void proxy_close(struct proxy *proxy)
{
    for (size_t i = 1; i < NF_LENGTH(proxy->regions); i++)
        CALL(proxy->collnet.dereg_mr(proxy->group, proxy->regions[i]));
    CALL(proxy->collnet.close_coll(proxy->group));
}

static char *input_of(const struct proxy *proxy, size_t call)
{
    return proxy->buffer + call % STEPS * SLOT_SIZE;
}

static char *output_of(const struct proxy *proxy, size_t call)
{
    return input_of(proxy, call) + STEPS * SLOT_SIZE;
}

bool proxy_poll(struct proxy *proxy)
{
    const struct collnet_step *step = &proxy->steps[proxy->checked % STEPS];
    const char *output = output_of(proxy, proxy->checked);
    int done = 0;
    int size = -1;

    if (!succeeded(proxy, proxy->collnet.test(step->request, &done, &size), "test") || !done)
        return false;
    EXPECT((size_t)size == step->size);
    if (!holds_span(step->expected, output))
        fail("call %zu gave rank %d a wrong result", proxy->checked, proxy->rank);
    EXPECT(memcmp(output + step->expected.size, guard, sizeof guard) == 0);
    proxy->checked++;
    return true;
}

static void wait_until_at_most(struct proxy *proxy, size_t outstanding)
{
    while (!proxy->error && proxy->started - proxy->checked > outstanding) {
        if (!proxy_poll(proxy))
            sched_yield();
    }
}

void proxy_drain(struct proxy *proxy)
{
    wait_until_at_most(proxy, 0);
}

/* Narrows a span of the call's window to the bytes that are this rank's, which may be none. */
static struct span own_part(const struct proxy *proxy, const struct collnet_call *call,
                            struct span span)
{
    size_t first = call->rank_size * (size_t)proxy->rank;
    size_t begin = nf_max(call->offset, first);
    size_t end = nf_min(call->offset + call->size, first + call->rank_size);

    span.offset += begin - call->offset;
    span.size = end > begin ? end - begin : 0;
    return span;
}

/* Writes the input, and returns the output to expect. */
static struct span prepare(const struct proxy *proxy, struct collnet_call *call)
{
    const struct collnet_pattern *pattern =
        find_pattern(call->type, call->op, proxy->rank, proxy->ranks);
    size_t element = pattern->element_size;
    struct span input = {pattern->input, PATTERN_LENGTH * element,
                         proxy->started * PATTERN_STRIDE * element, call->size};
    struct span output = input;

    output.period = pattern->result;
    if (call->collective == ALLGATHER)
        input = own_part(proxy, call, output);
    if (call->collective == REDUCE_SCATTER)
        output = own_part(proxy, call, output);
    call->count = call->size / element;
    call->input = input_of(proxy, proxy->started);
    call->output = output_of(proxy, proxy->started);
    call->output_region = proxy->regions[0];
    call->input_region = proxy->regions[1];
    write_span(input, call->input);
    memcpy((char *)call->output + output.size, guard, sizeof guard);
    return output;
}

void proxy_start(struct proxy *proxy, struct collnet_call call)
{
    struct collnet_step *step = &proxy->steps[proxy->started % STEPS];

    EXPECT(call.size + sizeof guard <= SLOT_SIZE);
    wait_until_at_most(proxy, STEPS - 1);
    if (proxy->error)
        return;
    *step = (struct collnet_step){.size = call.size};
    step->expected = prepare(proxy, &call);
    if (!succeeded(proxy, proxy->collnet.start(proxy->group, &call, &step->request), "start"))
        return;
    EXPECT(step->request); /* NCCL would try again, but the link would idle meanwhile. */
    proxy->started++;
}
