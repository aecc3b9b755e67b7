/* A call that netfold carries lies between two small allreduces of MPI's. In the first, a rank
 * waits for the late ones as it would without the shim, so MPI serves their one-sided calls
 * meanwhile. In the second, the ranks agree on whether all have the result. Until then each keeps
 * its input, so that MPI can do the call again. */
#include "base/numbers.h"
#include "device.h"
#include "group.h"
#include "layout.h"
#include "reduce/types.h"
#include "requests.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>

/* An allreduce in place goes in pieces, which bounds the copies of its input. The first is short,
 * because nothing is on the network while it is copied. */
#define PIECE_BYTES (2 * NF_MIB)
#define FIRST_PIECE_BYTES (512 * NF_KIB)
#define PIECES_IN_FLIGHT 4
/* A piece ends nowhere before every rank has begun it, and so holds the results of all that went
 * PIECES_IN_FLIGHT or more before it. So no rank can lack an older piece than these. */
#define PIECES_KEPT (2 * (uint64_t)PIECES_IN_FLIGHT)

/* What each rank contributes before the call. All learn the maximum of each field. */
struct opening {
    int64_t size;
    int64_t negated_size;
    int64_t in_place;
    int64_t device_memory;
    int64_t one_buffer;
};

/* How far an allreduce in pieces has come on this rank. */
struct pieces {
    char *backups; /* Room for PIECES_KEPT, or NULL on a rank whose call is not in place. */
    uint64_t started;
    uint64_t ended;
    netfold_request *requests[PIECES_IN_FLIGHT];
};

/* Only MPI knows what it does with an allgather that has one buffer for both sides. */
static bool gathers_in_one_buffer(const struct nf_call *call, const struct nf_group *group)
{
    uintptr_t offset = (uintptr_t)call->send - (uintptr_t)call->receive;

    return call->kind == NF_CALL_ALLGATHER && call->send != MPI_IN_PLACE &&
           offset < nf_group_vector_size(group, call);
}

static enum nf_route_taken open_call(const struct nf_call *call, const struct nf_group *group,
                                     bool *in_place)
{
    struct opening all = {(int64_t)call->size, -(int64_t)call->size, nf_call_is_in_place(call),
                          nf_device_memory_in(call, group), gathers_in_one_buffer(call, group)};

    nf_real.Allreduce(MPI_IN_PLACE, &all, sizeof all / sizeof all.size, MPI_INT64_T, MPI_MAX,
                      group->comm);
    *in_place = all.in_place;
    if (all.size != -all.negated_size || all.one_buffer)
        return NF_BAD_ARGUMENT;
    return all.device_memory ? NF_DEVICE_MEMORY : NF_OFFLOADED;
}

/* If the fault is this rank's alone, the others must not wait for it. */
static bool check(const struct nf_group *group, bool ok, const char *reason)
{
    if (!ok)
        netfold_comm_abort(group->netfold, reason);
    return ok;
}

static bool await(const struct nf_group *group, netfold_status started, netfold_request *request)
{
    bool ok = started == NETFOLD_OK && nf_world_wait(request) == NETFOLD_OK;

    return check(group, ok, netfold_last_error());
}

static bool all_succeeded(const struct nf_group *group, int succeeded)
{
    nf_real.Allreduce(MPI_IN_PLACE, &succeeded, 1, MPI_INT, MPI_LAND, group->comm);
    return succeeded;
}

/* ---- Calls that fold ---- */

/* The program may keep something else in an item's padding, or end its buffer before it. */
static void copy_items(char *to, const char *from, uint64_t size, const struct nf_call *call)
{
    uint64_t extent = call->padding > 0 ? nf_type_size(call->element) : size;

    for (uint64_t at = 0; at < size; at += extent)
        memcpy(to + at, from + at, extent - call->padding);
}

netfold_status nf_call_start_fold(const struct nf_call *call, const struct nf_group *group,
                                  const void *input, void *output, uint64_t count,
                                  netfold_request **request)
{
    if (call->kind == NF_CALL_REDUCE)
        return netfold_ireduce(group->netfold, input, output, count, call->element, call->fold,
                               call->root, request);
    if (nf_call_scatters(call))
        return netfold_ireduce_scatter(group->netfold, input, output, count, call->element,
                                       call->fold, request);
    return netfold_iallreduce(group->netfold, input, output, count, call->element, call->fold,
                              request);
}

/* Where the result would replace the input, it waits elsewhere until every rank has it. */
static bool fold(const struct nf_call *call, const struct nf_group *group)
{
    bool staged = nf_group_receives(group, call) && (call->padding || nf_call_is_in_place(call));
    uint64_t vector_size = nf_group_vector_size(group, call);
    char *input = call->padding > 0 ? calloc(vector_size + 1, 1) : NULL;
    char *output = staged ? malloc(call->size + 1) : NULL;
    netfold_request *request = NULL;
    bool ok = check(group, (input || call->padding == 0) && (output || !staged), "out of memory");

    if (input)
        copy_items(input, nf_call_input(call), vector_size, call);
    if (ok) {
        netfold_status status =
            nf_call_start_fold(call, group, input ? input : nf_call_input(call),
                               output ? output : call->receive, (uint64_t)call->count, &request);

        ok = await(group, status, request);
    }
    ok = all_succeeded(group, ok);
    if (ok && output)
        copy_items(call->receive, output, call->size, call);
    free(input);
    free(output);
    return ok;
}

/* ---- A large allreduce in place ---- */

static uint64_t item_size_of(const struct nf_call *call)
{
    return nf_max(call->size / (uint64_t)call->count, 1);
}

/* Returns an offset in bytes. It is the vector's size for any piece past the last. */
static uint64_t piece_start(const struct nf_call *call, uint64_t piece)
{
    uint64_t item_size = item_size_of(call);

    if (piece == 0)
        return 0;
    uint64_t items = FIRST_PIECE_BYTES / item_size + (piece - 1) * (PIECE_BYTES / item_size);
    return nf_min(items * item_size, call->size);
}

static char *backup_of(const struct pieces *pieces, uint64_t piece)
{
    return pieces->backups + piece % PIECES_KEPT * PIECE_BYTES;
}

static bool start_piece(struct pieces *pieces, const struct nf_call *call,
                        const struct nf_group *group)
{
    uint64_t piece = pieces->started++;
    uint64_t first = piece_start(call, piece);
    uint64_t size = piece_start(call, piece + 1) - first;
    const char *input = (const char *)nf_call_input(call) + first;

    if (pieces->backups)
        input = memcpy(backup_of(pieces, piece), input, size);
    netfold_status status =
        nf_call_start_fold(call, group, input, (char *)call->receive + first,
                           size / item_size_of(call), &pieces->requests[piece % PIECES_IN_FLIGHT]);
    return check(group, status == NETFOLD_OK, netfold_last_error());
}

/* Stops at the first failure, after which netfold touches no buffer. */
static void run_pieces(struct pieces *pieces, const struct nf_call *call,
                       const struct nf_group *group)
{
    for (; piece_start(call, pieces->ended) < call->size; pieces->ended++) {
        while (pieces->started < pieces->ended + PIECES_IN_FLIGHT &&
               piece_start(call, pieces->started) < call->size) {
            if (!start_piece(pieces, call, group))
                return;
        }
        if (!await(group, NETFOLD_OK, pieces->requests[pieces->ended % PIECES_IN_FLIGHT]))
            return;
    }
}

/* Puts the input back, from that piece on. */
static void restore(const struct pieces *pieces, const struct nf_call *call, uint64_t piece)
{
    for (; pieces->backups && piece < pieces->started; piece++) {
        uint64_t first = piece_start(call, piece);

        memcpy((char *)call->receive + first, backup_of(pieces, piece),
               piece_start(call, piece + 1) - first);
    }
}

static void skip(struct nf_call *call, uint64_t bytes)
{
    call->count -= (MPI_Count)(bytes / item_size_of(call));
    call->size -= bytes;
    call->receive = (char *)call->receive + bytes;
    if (call->send != MPI_IN_PLACE)
        call->send = (const char *)call->send + bytes;
}

/* The group keeps the backups' memory, since touching new pages would hold up the first pieces. */
static bool allreduce_in_pieces(struct nf_call *call, struct nf_group *group)
{
    bool in_place = nf_call_is_in_place(call);

    if (in_place && !group->backups)
        group->backups = malloc(PIECES_KEPT * PIECE_BYTES);
    struct pieces pieces = {in_place ? group->backups : NULL};
    if (check(group, !in_place || group->backups, "out of memory"))
        run_pieces(&pieces, call, group);

    int64_t ended = (int64_t)pieces.ended;
    nf_real.Allreduce(MPI_IN_PLACE, &ended, 1, MPI_INT64_T, MPI_MIN, group->comm);
    uint64_t done = piece_start(call, (uint64_t)ended);
    if (check(group, done == call->size, "another rank failed"))
        return true;
    restore(&pieces, call, (uint64_t)ended);
    skip(call, done);
    return false;
}

/* ---- Calls that copy ---- */

/* `bytes` is the buffer itself, or room for it packed. */
static bool broadcast(const struct nf_call *call, const struct nf_group *group, void *bytes)
{
    bool packed = bytes != call->receive;
    netfold_request *request = NULL;

    if (packed && group->rank == call->root &&
        nf_layout_pack(call->receive, 0, call->count, call->type, bytes, call->size) != MPI_SUCCESS)
        return false;
    netfold_status status =
        netfold_ibroadcast(group->netfold, bytes, call->size, call->root, &request);
    return await(group, status, request) &&
           (!packed || group->rank == call->root ||
            nf_layout_unpack(call->receive, 0, call->count, call->type, bytes, call->size) ==
                MPI_SUCCESS);
}

bool nf_call_start_allgather(const struct nf_call *call, const struct nf_group *group, char *bytes,
                             netfold_request **request)
{
    bool packed = bytes != call->receive;
    char *own = call->size > 0 && bytes ? bytes + (size_t)group->rank * call->size : bytes;
    const void *input = own;
    int result = MPI_SUCCESS;

    if (call->send == MPI_IN_PLACE && packed)
        result = nf_layout_pack(call->receive, group->rank * call->count, call->count, call->type,
                                own, call->size);
    else if (call->send != MPI_IN_PLACE && (call->size == 0 || nf_layout_is_plain(call->send_type)))
        input = call->send;
    else if (call->send != MPI_IN_PLACE)
        result = nf_layout_pack(call->send, 0, call->send_count, call->send_type, own, call->size);
    return result == MPI_SUCCESS && check(group,
                                          netfold_iallgather(group->netfold, input, bytes,
                                                             call->size, request) == NETFOLD_OK,
                                          netfold_last_error());
}

bool nf_call_unpack_allgather(const struct nf_call *call, const struct nf_group *group,
                              const char *bytes)
{
    bool packed = bytes != call->receive;
    int result = MPI_SUCCESS;

    for (int rank = 0; result == MPI_SUCCESS && packed && rank < group->size; rank++)
        result = nf_layout_unpack(call->receive, rank * call->count, call->count, call->type,
                                  bytes + (size_t)rank * call->size, call->size);
    return result == MPI_SUCCESS;
}

static bool allgather(const struct nf_call *call, const struct nf_group *group, char *bytes)
{
    netfold_request *request = NULL;

    return nf_call_start_allgather(call, group, bytes, &request) &&
           await(group, NETFOLD_OK, request) && nf_call_unpack_allgather(call, group, bytes);
}

static bool copy(const struct nf_call *call, const struct nf_group *group)
{
    bool packed = call->size > 0 && !nf_layout_is_plain(call->type);
    void *room = packed ? malloc(nf_group_vector_size(group, call)) : NULL;
    void *bytes = packed ? room : call->receive;

    if (!check(group, room || !packed, "out of memory"))
        return false;
    bool ok =
        call->kind == NF_CALL_BCAST ? broadcast(call, group, bytes) : allgather(call, group, bytes);
    free(room);
    return check(group, ok, "MPI refused a datatype");
}

static bool barrier(const struct nf_group *group)
{
    netfold_request *request = NULL;
    netfold_status status = netfold_ibarrier(group->netfold, &request);

    return await(group, status, request);
}

/* Returns whether it succeeded on every rank. */
static bool carry(struct nf_call *call, struct nf_group *group, bool any_in_place)
{
    if (call->kind == NF_CALL_ALLREDUCE && any_in_place && call->padding == 0 &&
        call->size > 2 * FIRST_PIECE_BYTES)
        return allreduce_in_pieces(call, group);
    if (nf_call_folds(call))
        return fold(call, group);
    return all_succeeded(group, call->kind == NF_CALL_BARRIER ? barrier(group) : copy(call, group));
}

enum nf_route_taken nf_call_by_netfold(struct nf_call *call, struct nf_group *group)
{
    bool any_in_place = false;

    nf_requests_finish(group);
    enum nf_route_taken taken = open_call(call, group, &any_in_place);
    if (taken != NF_OFFLOADED || carry(call, group, any_in_place))
        return taken;
    nf_group_leave_failed(group);
    return NF_NETFOLD_FAILED;
}
