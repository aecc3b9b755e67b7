#include "choice.h"

#include "base/log.h"
#include "reduce/types.h"
#include "stats.h"
#include "timing.h"
#include "world.h"

#define TRAFFIC_OF_A_CALL (64 * NF_KIB) /* at least */

/* ---- The bits of a result ---- */

static bool folds_floats(const struct nf_call *call)
{
    return nf_call_folds(call) && nf_type_is_float(call->element) && !nf_call_uses_plugin(call);
}

static bool depends_on_order(const struct nf_call *call)
{
    return folds_floats(call) || nf_call_uses_plugin(call) ||
           (nf_call_folds(call) &&
            (call->element == NETFOLD_FLOAT32_INT32 || call->element == NETFOLD_FLOAT64_INT32));
}

/* A mode promises something of these results, so MPI's speed is no reason to leave them to it. */
static bool is_under_mode(const struct nf_call *call)
{
    return nf_world.has_mode && (folds_floats(call) || nf_call_uses_plugin(call));
}

bool nf_choice_is_pinned(const struct nf_call *call)
{
    return nf_world.pins_bits && is_under_mode(call);
}

/* Point-to-point messages move only while the adapter is in a call, and only host memory can be
 * folded here. */
static bool can_keep_order(const struct nf_call *call)
{
    return nf_world.keeps_order && folds_floats(call) && call->kind != NF_CALL_IALLREDUCE &&
           !nf_world.gpus;
}

/* Whether MPI would let some rank return before the others have made the call. A broadcast's size
 * is no guide, because Open MPI lets its ranks give different ones. */
static bool needs_no_wait(const struct nf_call *call)
{
    return call->kind == NF_CALL_BCAST || (call->size == 0 && call->kind != NF_CALL_BARRIER) ||
           (call->kind == NF_CALL_REDUCE && call->size <= NF_EAGER_BYTES_MAX);
}

/* Ranks that run ahead can leave messages of two communicators on their way together. */
bool nf_choice_keeps_order(const struct nf_group *group, const struct nf_call *call,
                           enum nf_route_taken taken)
{
    return can_keep_order(call) && taken != NF_BAD_ARGUMENT && taken != NF_DEVICE_MEMORY &&
           call->size > 0 && (group->early || !needs_no_wait(call));
}

void nf_choice_warn(const struct nf_group *group, const struct nf_call *call,
                    enum nf_route_taken taken)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (taken != NF_OFFLOADED && is_under_mode(call) && group->rank == 0 &&
        !atomic_flag_test_and_set(&warned))
        nf_log(
            "warning: NETFOLD_REPRODUCIBLE and NETFOLD_WIRE do not hold for a call that is left to "
            "MPI (%s)",
            nf_route_name(taken));
}

/* ---- Joining ---- */

int nf_choice_join(struct nf_group *group, bool insists)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct nf_error error;

    if (nf_group_join(group, &error))
        return MPI_SUCCESS;
    if (insists)
        return nf_world_raise(group->comm, nf_world_error(error.message));
    if (group->rank == 0 && !atomic_flag_test_and_set(&warned))
        nf_log("warning: leaving the collectives to MPI: %s", error.message);
    group->cannot_join = true;
    return MPI_SUCCESS;
}

/* A job that has started goes on without netfold, unless that would break a promise about bits. */
static int join_if_due(struct nf_group *group, const struct nf_call *call, bool insists)
{
    if (group->losses == 0 ? insists : nf_choice_is_pinned(call))
        return nf_choice_join(group, true);
    if (group->cannot_join || group->traffic < group->join_at)
        return MPI_SUCCESS;
    group->join_at = group->traffic + NF_TRAFFIC_TO_JOIN;
    nf_group_tree(group);
    bool gains = insists || (!group->on_one_host && nf_group_has_room(group));
    return gains ? nf_choice_join(group, false) : MPI_SUCCESS;
}

/* ---- The choice ---- */

static enum nf_route_taken why_not_joined(const struct nf_group *group)
{
    if (group->losses > 0)
        return NF_NETFOLD_FAILED;
    return group->cannot_join ? NF_NOT_JOINED : NF_LITTLE_USED;
}

/* Here MPI gives other bits than netfold, so the choice must not follow a close race, nor
 * change when the group joins. */
static enum nf_route_taken choose_by_size(struct nf_group *group, const struct nf_call *call)
{
    if (nf_group_vector_size(group, call) <= NF_EAGER_BYTES_MAX || nf_world.mpi_far_faster)
        return NF_OWN_ORDER;
    if (!group->netfold) {
        group->missed_a_call |= group->losses == 0;
        return why_not_joined(group);
    }
    return group->missed_a_call ? NF_OWN_ORDER : NF_OFFLOADED;
}

static enum nf_route_taken choose_by_time(struct nf_group *group, const struct nf_call *call)
{
    bool busy = group->traffic > NF_TRAFFIC_TO_JOIN;

    if (group->netfold && busy && call->kind != NF_CALL_IALLREDUCE)
        nf_timing_learn(group, call);
    if (!group->netfold)
        return why_not_joined(group);
    if (nf_timing_favours_netfold(group, call))
        return NF_OFFLOADED;
    return busy || call->kind <= NF_CALL_IALLREDUCE ? NF_MPI_FASTER : NF_LITTLE_USED;
}

static enum nf_route_taken choose(struct nf_group *group, struct nf_call *call, bool insists)
{
    if (insists)
        return group->netfold ? NF_OFFLOADED : why_not_joined(group);
    if (nf_world.keeps_order && depends_on_order(call) &&
        (!can_keep_order(call) || nf_world.has_plan))
        return choose_by_size(group, call);
    return choose_by_time(group, call);
}

int nf_choice_make(struct nf_group *group, struct nf_call *call, enum nf_route_taken *taken)
{
    uint64_t vector_size = nf_group_vector_size(group, call);
    bool insists = nf_world.require || is_under_mode(call);
    bool blocking = call->kind != NF_CALL_IALLREDUCE;

    if (!insists &&
        (needs_no_wait(call) || vector_size <= NF_LATENCY_BYTES || group->on_one_host)) {
        *taken = needs_no_wait(call) ? NF_NEEDS_NO_WAIT : NF_MPI_FASTER;
        return MPI_SUCCESS;
    }
    int result = group->netfold || !blocking ? MPI_SUCCESS : join_if_due(group, call, insists);
    if (result != MPI_SUCCESS)
        return result;
    group->traffic += nf_max(vector_size, TRAFFIC_OF_A_CALL);
    *taken = choose(group, call, insists);
    /* Only by waiting for them can a rank learn what memory the others pass. */
    if (*taken == NF_OFFLOADED && !blocking && nf_world.gpus)
        *taken = NF_DEVICE_MEMORY;
    if (*taken == NF_OFFLOADED && nf_call_uses_plugin(call) && !nf_call_find_plugin(call, group))
        *taken = NF_NO_PLUGIN;
    return MPI_SUCCESS;
}
