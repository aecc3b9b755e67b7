#include "collnet.h"

#include "base/numbers.h"
#include "base/variables.h"
#include "devices.h"
#include "log.h"

#include <netfold/netfold.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/queue.h>

/* NCCL has up to 8 outstanding for each 8 of its channels, of which it has up to 64. */
#define REQUESTS_MAX 64

_Static_assert(NETFOLD_HANDLE_SIZE <= NCCL_COLLNET_HANDLE_SIZE, "NCCL carries netfold's handle");

struct request {
    netfold_request **operations; /* Room for one for each rank. */
    int count;                    /* 0 while the request is free. */
    int ended;
    size_t size;
};

struct group {
    netfold_comm *comm;
    int rank;
    int size;
    struct request requests[REQUESTS_MAX];
    netfold_request *operations[]; /* Those of all requests. */
};

struct region {
    LIST_ENTRY(region) link;
    netfold_comm *comm; /* NULL once the memory has been taken back from it. */
    const void *data;
    size_t size;
};

static LIST_HEAD(, region) regions = LIST_HEAD_INITIALIZER(regions);
static pthread_mutex_t regions_lock = PTHREAD_MUTEX_INITIALIZER;

static const struct {
    netfold_type type;
    size_t size;
} types[] = {
    [NCCL_INT8] = {NETFOLD_INT8, 1},       [NCCL_UINT8] = {NETFOLD_UINT8, 1},
    [NCCL_INT32] = {NETFOLD_INT32, 4},     [NCCL_UINT32] = {NETFOLD_UINT32, 4},
    [NCCL_INT64] = {NETFOLD_INT64, 8},     [NCCL_UINT64] = {NETFOLD_UINT64, 8},
    [NCCL_FLOAT16] = {NETFOLD_FLOAT16, 2}, [NCCL_FLOAT32] = {NETFOLD_FLOAT32, 4},
    [NCCL_FLOAT64] = {NETFOLD_FLOAT64, 8}, [NCCL_BFLOAT16] = {NETFOLD_BFLOAT16, 2},
};

/* An average arrives as a sum, which NCCL divides by the number of all its ranks. */
static const netfold_op ops[] = {
    [NCCL_SUM] = NETFOLD_SUM,
    [NCCL_PROD] = NETFOLD_PROD,
    [NCCL_MAX] = NETFOLD_MAX,
    [NCCL_MIN] = NETFOLD_MIN,
};

static nccl_result report(netfold_status status, const char *what)
{
    if (status == NETFOLD_OK)
        return NCCL_SUCCESS;
    bool is_remote = status == NETFOLD_ERR_PEER || status == NETFOLD_ERR_NETWORK;
    return nf_nccl_warn(is_remote ? NCCL_REMOTE_ERROR : NCCL_SYSTEM_ERROR, "%s: %s", what,
                        netfold_last_error());
}

/* ---- Joining and leaving ---- */

/* NCCL sums whole chunks, whose unused ends hold stale data. Under fixed32, that data would set
 * the scale for the values beside it. */
static const char *wire_format(void)
{
    const char *wanted = nf_variable("NETFOLD_WIRE");

    if (!wanted || strcasecmp(wanted, "fixed32") != 0)
        return NULL;
    nf_nccl_warn(NCCL_SUCCESS,
                 "NETFOLD_WIRE=fixed32 does not apply to NCCL, whose sums stay exact");
    return "native";
}

/* Without an aggregator, NCCL's ring is as fast, and needs no second set of sockets. */
nccl_result nf_collnet_listen(int device, void *handle, void **listener)
{
    const struct nf_device *found = nf_device(device);
    netfold_options options = NETFOLD_OPTIONS_INIT;
    netfold_listener *made = NULL;

    if (!found)
        return NCCL_INVALID_ARGUMENT;
    options.interface = nf_variable("NETFOLD_IFACE") ? NULL : found->name;
    options.wire = wire_format();
    options.require = NETFOLD_ON;
    nccl_result result = report(netfold_listen(&options, handle, &made), "CollNet cannot listen");
    *listener = made;
    return result;
}

static struct group *new_group(int rank, int size)
{
    struct group *group =
        calloc(1, sizeof *group + REQUESTS_MAX * (size_t)size * sizeof(netfold_request *));

    if (!group)
        return NULL;
    group->rank = rank;
    group->size = size;
    for (size_t i = 0; i < REQUESTS_MAX; i++)
        group->requests[i].operations = group->operations + i * (size_t)size;
    return group;
}

nccl_result nf_collnet_connect(void *handles[], int size, int rank, void *listener, void **group)
{
    netfold_comm *comm = NULL;
    netfold_status status =
        netfold_comm_connect(listener, rank, size, (const void *const *)handles, &comm);
    struct group *made = comm ? new_group(rank, size) : NULL;

    if (comm && !made)
        netfold_comm_abort(comm, "it is out of memory");
    if (comm) /* A rank can finish joining before another has failed to. */
        status = netfold_barrier(comm);
    nccl_result result = report(status, "NCCL goes on without CollNet");
    if (result != NCCL_SUCCESS || !made) {
        netfold_comm_destroy(comm);
        netfold_listener_close(listener);
        free(made);
        return result == NCCL_SUCCESS ? NCCL_SYSTEM_ERROR : result;
    }
    made->comm = comm;
    *group = made;
    nf_nccl_inform("CollNet has joined as host %d of %d, at %s", rank, size,
                   netfold_comm_address(comm));
    return NCCL_SUCCESS;
}

nccl_result nf_collnet_close_listener(void *listener)
{
    netfold_listener_close(listener);
    return NCCL_SUCCESS;
}

nccl_result nf_collnet_close(void *group)
{
    struct group *closing = group;

    if (!closing)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&regions_lock);
    for (struct region *each = LIST_FIRST(&regions); each; each = LIST_NEXT(each, link))
        each->comm = each->comm == closing->comm ? NULL : each->comm;
    pthread_mutex_unlock(&regions_lock);
    netfold_comm_destroy(closing->comm);
    free(closing);
    return NCCL_SUCCESS;
}

/* ---- Memory ---- */

nccl_result nf_collnet_register(void *group, void *data, size_t size, int kind, void **region)
{
    const struct group *owner = group;

    if (kind != NCCL_HOST_MEMORY)
        return nf_nccl_warn(NCCL_INVALID_ARGUMENT, "CollNet takes only host memory");
    struct region *made = malloc(sizeof *made);
    if (!made)
        return nf_nccl_warn(NCCL_SYSTEM_ERROR, "out of memory");
    *made = (struct region){.comm = owner->comm, .data = data, .size = size};
    pthread_mutex_lock(&regions_lock);
    LIST_INSERT_HEAD(&regions, made, link);
    pthread_mutex_unlock(&regions_lock);
    *region = made;
    return NCCL_SUCCESS;
}

/* NCCL cancels nothing, and frees the memory before it closes the group. It registers the same
 * memory many times, also with a rank's groups on other interfaces, and frees it after the first
 * registration has ended. By the later ones, the address may be another communicator's. */
nccl_result nf_collnet_deregister(void *group, void *region)
{
    struct region *ending = region;

    (void)group;
    if (!ending)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&regions_lock);
    bool is_first = ending->comm != NULL;
    for (struct region *each = LIST_FIRST(&regions); each; each = LIST_NEXT(each, link)) {
        if (is_first && each->comm && each->data == ending->data) {
            netfold_comm_reclaim(each->comm, each->data, each->size);
            each->comm = NULL;
        }
    }
    LIST_REMOVE(ending, link);
    pthread_mutex_unlock(&regions_lock);
    free(ending);
    return NCCL_SUCCESS;
}

/* ---- Collectives ---- */

static bool is_supported(enum nccl_type type, enum nccl_op op)
{
    return (unsigned)type < NF_LENGTH(types) && (unsigned)op < NF_LENGTH(ops);
}

nccl_result nf_collnet_supports(enum nccl_type type, enum nccl_op op, int *supported)
{
    *supported = is_supported(type, op);
    return NCCL_SUCCESS;
}

static nccl_result refuse_fold(enum nccl_type type, enum nccl_op op)
{
    return nf_nccl_warn(NCCL_INVALID_ARGUMENT, "CollNet has no operator %d for type %d", op, type);
}

static struct request *find_free_request(struct group *group, size_t size)
{
    for (struct request *request = group->requests; request < group->requests + REQUESTS_MAX;
         request++) {
        if (request->count == 0) {
            request->ended = 0;
            request->size = size;
            return request;
        }
    }
    return NULL;
}

/* Where the request's next operation goes. */
static netfold_request **next_operation(struct request *request)
{
    return &request->operations[request->count++];
}

/* The other ranks would wait for an operation that this one could not start. */
static nccl_result hand_out(struct group *group, struct request *request, netfold_status status,
                            void **handed)
{
    nccl_result result = report(status, "a collective cannot start");

    if (result == NCCL_SUCCESS)
        *handed = request;
    else
        netfold_comm_abort(group->comm, "a collective could not start");
    return result;
}

nccl_result nf_collnet_allreduce(void *group, const void *input, void *output, size_t count,
                                 enum nccl_type type, enum nccl_op op, void **request)
{
    struct group *own = group;

    *request = NULL;
    if (!is_supported(type, op))
        return refuse_fold(type, op);
    struct request *made = find_free_request(own, count * types[type].size);
    if (!made)
        return NCCL_SUCCESS;
    netfold_status status = netfold_iallreduce(own->comm, input, output, count, types[type].type,
                                               ops[op], next_operation(made));
    return hand_out(own, made, status, request);
}

/* The bytes of a window that belong to one rank. */
struct segment {
    int rank;
    char *data;
    size_t size;
};

static bool fits(const struct group *group, const struct nf_collnet_window *window)
{
    size_t total = window->rank_size * (size_t)group->size;

    return window->size > 0 && window->offset < total && window->size <= total - window->offset;
}

static nccl_result refuse_window(const struct nf_collnet_window *window)
{
    return nf_nccl_warn(NCCL_INVALID_ARGUMENT,
                        "a window of %zu bytes at %zu does not fit %zu for each host", window->size,
                        window->offset, window->rank_size);
}

static bool is_whole(const struct group *group, const struct nf_collnet_window *window)
{
    return window->size == window->rank_size * (size_t)group->size;
}

/* Cuts the first segment off the window. */
static struct segment take_segment(struct nf_collnet_window *window)
{
    size_t left = window->rank_size - window->offset % window->rank_size;
    struct segment segment = {(int)(window->offset / window->rank_size), window->whole,
                              nf_min(left, window->size)};

    window->whole = segment.data + segment.size;
    window->offset += segment.size;
    window->size -= segment.size;
    return segment;
}

/* A part of the vector is a broadcast from each rank that has bytes in it. */
nccl_result nf_collnet_allgather(void *group, struct nf_collnet_window window, void **request)
{
    struct group *own = group;
    netfold_status status = NETFOLD_OK;

    *request = NULL;
    if (!fits(own, &window))
        return refuse_window(&window);
    struct request *made = find_free_request(own, window.size);
    if (!made)
        return NCCL_SUCCESS;
    if (is_whole(own, &window)) {
        status = netfold_iallgather(own->comm, window.own, window.whole, window.rank_size,
                                    next_operation(made));
        return hand_out(own, made, status, request);
    }
    while (window.size > 0 && status == NETFOLD_OK) {
        struct segment segment = take_segment(&window);

        if (segment.rank == own->rank)
            memmove(segment.data, window.own, segment.size);
        status = netfold_ibroadcast(own->comm, segment.data, segment.size, segment.rank,
                                    next_operation(made));
    }
    return hand_out(own, made, status, request);
}

/* A part of the vector is a reduce to each rank that has bytes in it. */
nccl_result nf_collnet_reduce_scatter(void *group, struct nf_collnet_window window,
                                      enum nccl_type type, enum nccl_op op, void **request)
{
    struct group *own = group;
    netfold_status status = NETFOLD_OK;

    *request = NULL;
    if (!is_supported(type, op))
        return refuse_fold(type, op);
    size_t element = types[type].size;
    if (!fits(own, &window) || (window.rank_size | window.offset | window.size) % element != 0)
        return refuse_window(&window);
    struct request *made = find_free_request(own, window.size);
    if (!made)
        return NCCL_SUCCESS;
    if (is_whole(own, &window)) {
        status =
            netfold_ireduce_scatter(own->comm, window.whole, window.own, window.rank_size / element,
                                    types[type].type, ops[op], next_operation(made));
        return hand_out(own, made, status, request);
    }
    while (window.size > 0 && status == NETFOLD_OK) {
        struct segment segment = take_segment(&window);

        status = netfold_ireduce(own->comm, segment.data, window.own, segment.size / element,
                                 types[type].type, ops[op], segment.rank, next_operation(made));
    }
    return hand_out(own, made, status, request);
}

/* A request that has failed stays taken, and fails again if NCCL tests it again. */
nccl_result nf_collnet_test(void *request, int *done, int *size)
{
    struct request *tested = request;

    *done = 0;
    for (; tested->ended < tested->count; tested->ended++) {
        netfold_request **operation = &tested->operations[tested->ended];
        int has_ended = 0;

        if (!*operation)
            return NCCL_REMOTE_ERROR;
        netfold_status status = netfold_test(*operation, &has_ended);
        if (has_ended)
            *operation = NULL;
        if (status != NETFOLD_OK || !has_ended)
            return report(status, "a collective has failed");
    }
    *done = 1;
    if (size)
        *size = (int)tested->size;
    tested->count = 0;
    return NCCL_SUCCESS;
}
