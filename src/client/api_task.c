/* A task streams through a ring of three pieces: one is filled, one travels, and one is emptied.
 *
 * Nobody knows the streams' length, so the ranks agree on each piece's count. They do so one piece
 * ahead of the data, which therefore never waits for it. */
#include "base/clock.h"
#include "client/api.h"

#include <inttypes.h>
#include <stdlib.h>

#define PIECES 3
#define PIECE_BYTES (2 * NF_MIB)
/* Pieces start small, so that the link is soon busy. They grow slowly, so that it stays so. */
#define FIRST_PIECE_BYTES (128 * NF_KIB)
#define GROWTH 4 /* A piece grows by one part in so many. */
/* Measuring the split takes a few tenths of a second, which a shorter task would not win back. */
#define MEASURE_AFTER (2 * NF_SECOND)

#define CLAIM_LIMIT (INT64_MAX / NF_RANKS_MAX)

/* A maximum over the ranks finds the extremes of a value, and a rank that holds each. */
struct extremes {
    int64_t greatest; /* The value times NF_RANKS_MAX, plus the rank. INT64_MIN is no value. */
    int64_t least;    /* The same, negated. */
};

/* The ranks take the maximum of each. */
struct claims {
    struct extremes count; /* The senders' counts of elements. */
    struct extremes shape; /* The shapes that their sources have set. */
    int64_t age;           /* How long the task has run. */
};

struct piece {
    char *elements;
    uint64_t room;
    uint64_t count;
    struct claims claims;
    netfold_request *request; /* It carries the claims first, and then the elements. */
};

struct task {
    netfold_comm *comm;
    netfold_source_fn source;
    netfold_sink_fn sink;
    void *context;
    struct nf_operation shape;
    uint64_t size; /* The bytes of one element. */
    uint64_t room; /* The most elements in the next piece. */
    nf_time began;
    uint64_t done; /* The elements in the pieces that have been agreed on. */
    struct piece pieces[PIECES];
};

/* The first operation is empty, and compares the ranks' types and operators. */
static netfold_status open_task(struct task *task)
{
    uint32_t roles[] = {task->source != NULL, task->sink != NULL};
    struct nf_error error;
    netfold_status status = nf_api_run(task->comm, task->shape);

    if (status == NETFOLD_OK)
        status = netfold_allreduce(task->comm, roles, roles, 2, NETFOLD_UINT32, NETFOLD_SUM);
    if (status != NETFOLD_OK)
        return status;
    if (roles[0] == 0 || roles[1] == 0) {
        nf_error_set(&error, NETFOLD_ERR_INVALID, "no rank of the task has a %s",
                     roles[0] == 0 ? "source" : "sink");
        nf_api_fail(&error);
        return NETFOLD_ERR_INVALID;
    }
    task->shape.role = (struct nf_role){task->source ? NF_ALL_BYTES : (struct nf_span){0},
                                        task->sink != NULL, .senders = roles[0]};
    task->size = nf_operation_element_size(&task->shape, task->comm->template);
    task->room = FIRST_PIECE_BYTES / task->size;
    task->began = nf_now();
    for (struct piece *piece = task->pieces; piece < task->pieces + PIECES; piece++) {
        piece->elements = malloc(PIECE_BYTES);
        if (!piece->elements)
            return nf_api_give_up_memory(task->comm);
    }
    return NETFOLD_OK;
}

static netfold_status blame(const struct task *task, const char *callback)
{
    return nf_api_give_up(task->comm, NETFOLD_ERR_ABORTED, "rank %u gave up: its %s failed",
                          task->comm->rank, callback);
}

/* With other ranks in the middle of the task, a refusal has to end it for all. */
static netfold_status start(const struct task *task, struct piece *piece,
                            struct nf_operation operation)
{
    if (nf_api_start(task->comm, operation, &piece->request) == NETFOLD_OK)
        return NETFOLD_OK;
    return nf_api_give_up_memory(task->comm);
}

static netfold_status await(struct piece *piece)
{
    netfold_request *request = piece->request;

    piece->request = NULL;
    return netfold_wait(request);
}

static struct extremes claim(const struct task *task, bool has_value, uint64_t value)
{
    int64_t packed = (int64_t)(value % CLAIM_LIMIT * NF_RANKS_MAX + task->comm->rank);

    return has_value ? (struct extremes){packed, -packed} : (struct extremes){INT64_MIN, INT64_MIN};
}

static netfold_status fill(struct task *task, struct piece *piece)
{
    uint64_t filled = 0;

    piece->room = task->room;
    task->room = nf_min(task->room + task->room / GROWTH, PIECE_BYTES / task->size);
    for (uint64_t count = 1; task->source && count > 0 && filled < piece->room; filled += count) {
        count = piece->room - filled;
        if (task->source(task->context, piece->elements + filled * task->size, &count) != 0 ||
            count > piece->room - filled)
            return blame(task, "source");
    }
    if (!nf_api_lock(task->comm))
        return NETFOLD_ERR_INVALID;
    uint64_t shape = nf_api_take_shape(task->comm);
    nf_api_unlock(task->comm, NETFOLD_OK);
    piece->claims =
        (struct claims){claim(task, task->source != NULL, filled), claim(task, shape != 0, shape),
                        (int64_t)(nf_now() - task->began)};
    return start(task, piece,
                 (struct nf_operation){&piece->claims, &piece->claims,
                                       sizeof piece->claims / sizeof(int64_t), NETFOLD_INT64,
                                       NETFOLD_MAX});
}

static netfold_status compare_shapes(const struct task *task, struct extremes shape)
{
    if (shape.greatest == INT64_MIN || shape.greatest / NF_RANKS_MAX == -shape.least / NF_RANKS_MAX)
        return NETFOLD_OK;
    uint64_t one = (uint64_t)shape.greatest % NF_RANKS_MAX;
    uint64_t other = (uint64_t)-shape.least % NF_RANKS_MAX;
    return nf_api_give_up(task->comm, NETFOLD_ERR_MISMATCH,
                          "rank %" PRIu64 " and rank %" PRIu64
                          " disagree on the shape of their streams",
                          nf_min(one, other), nf_max(one, other));
}

static netfold_status agree(struct task *task, struct piece *piece)
{
    netfold_status status = await(piece);

    if (status == NETFOLD_OK)
        status = compare_shapes(task, piece->claims.shape);
    if (status != NETFOLD_OK)
        return status;
    uint64_t longest = (uint64_t)piece->claims.count.greatest;
    uint64_t shortest = (uint64_t)-piece->claims.count.least;
    piece->count = shortest / NF_RANKS_MAX;
    task->done += piece->count;
    if (piece->count == longest / NF_RANKS_MAX)
        return NETFOLD_OK;
    return nf_api_give_up(task->comm, NETFOLD_ERR_MISMATCH,
                          "rank %" PRIu64 "'s stream ends after %" PRIu64
                          " elements, but rank %" PRIu64 "'s goes on",
                          shortest % NF_RANKS_MAX, task->done, longest % NF_RANKS_MAX);
}

static netfold_status send_off(const struct task *task, struct piece *piece)
{
    struct nf_operation operation = task->shape;

    operation.input = operation.output = piece->elements;
    operation.count = piece->count;
    operation.role.may_measure = piece->claims.age >= (int64_t)MEASURE_AFTER;
    return start(task, piece, operation);
}

static netfold_status empty(const struct task *task, struct piece *piece)
{
    netfold_status status = await(piece);

    if (status == NETFOLD_OK && task->sink && piece->count > 0 &&
        task->sink(task->context, piece->elements, piece->count) != 0)
        return blame(task, "sink");
    return status;
}

static netfold_status stream(struct task *task)
{
    netfold_status status = fill(task, task->pieces);

    for (uint64_t turn = 0; status == NETFOLD_OK; turn++) {
        struct piece *piece = &task->pieces[turn % PIECES];

        status = agree(task, piece);
        bool is_last = piece->count < piece->room;
        if (status == NETFOLD_OK && !is_last)
            status = fill(task, &task->pieces[(turn + 1) % PIECES]);
        if (status == NETFOLD_OK)
            status = send_off(task, piece);
        if (status == NETFOLD_OK && turn > 0)
            status = empty(task, &task->pieces[(turn - 1) % PIECES]);
        if (status == NETFOLD_OK && is_last)
            return empty(task, piece);
    }
    return status;
}

netfold_status netfold_task(netfold_comm *comm, netfold_type type, netfold_op op,
                            netfold_source_fn source, netfold_sink_fn sink, void *context)
{
    struct task task = {
        comm, source, sink, context, {.type = type, .op = op, .collective = NF_TASK}};
    netfold_status status = open_task(&task);

    if (status == NETFOLD_OK)
        status = stream(&task);
    for (struct piece *piece = task.pieces; piece < task.pieces + PIECES; piece++) {
        if (piece->request)
            await(piece);
        free(piece->elements);
    }
    return status == NETFOLD_OK ? netfold_barrier(comm) : status;
}
