#include "choice.h"

#include "base/log.h"
#include "reduce/types.h"
#include "shared.h"
#include "stats.h"
#include "timing.h"
#include "world.h"

#define TRAFFIC_OF_A_CALL (64 * NF_KIB) /* Every call counts as at least this much traffic. */
/* Where timing may not choose, calls above this size are offloaded. */
#define LARGE_BYTES (256 * NF_KIB)

/* Setting up shared memory takes as long as so much traffic. MPI_COMM_WORLD does so at once. */
#define TRAFFIC_TO_SHARE (4 * NF_MIB)

/* When a call is offloaded. */
enum rule {
    ALWAYS,  /* The user has asked for it. */
    BY_SIZE, /* The call is large. */
    BY_TIME, /* netfold has been timed, and is the faster. */
};

/* ---- The bits of a result ---- */

static bool folds_floats(const struct nf_call *call)
{
    return nf_call_folds(call) && nf_type_is_float(call->element) && !nf_call_uses_plugin(call);
}

/* A NaN, or the sign of a zero, can make the order matter for these. */
static bool locates_floats(const struct nf_call *call)
{
    return nf_call_folds(call) &&
           (call->element == NETFOLD_FLOAT32_INT32 || call->element == NETFOLD_FLOAT64_INT32);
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

bool nf_choice_needs_no_wait(const struct nf_call *call)
{
    return call->kind == NF_CALL_BCAST || call->kind == NF_CALL_REDUCE || !nf_call_blocks(call) ||
           (call->size == 0 && call->kind != NF_CALL_BARRIER);
}

/* If GPUs are present, the ranks must first ask each other about their memory, which would double
 * the time of a small call. */
static bool can_keep_order(const struct nf_group *group, const struct nf_call *call)
{
    return nf_world.keeps_order && folds_floats(call) && !nf_choice_needs_no_wait(call) &&
           (!nf_world.gpus || nf_group_vector_size(group, call) > LARGE_BYTES);
}

bool nf_choice_keeps_order(const struct nf_group *group, const struct nf_call *call,
                           enum nf_route_taken taken)
{
    return can_keep_order(group, call) && taken != NF_BAD_ARGUMENT && taken != NF_DEVICE_MEMORY;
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

int nf_choice_join(struct nf_group *group, bool required)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct nf_error error;

    if (nf_group_join(group, &error))
        return MPI_SUCCESS;
    if (required)
        return nf_world_raise(group->comm, nf_world_error(error.message));
    if (group->rank == 0 && !atomic_flag_test_and_set(&warned))
        nf_log("warning: leaving the collectives to MPI: %s", error.message);
    group->cannot_join = true;
    return MPI_SUCCESS;
}

/* A job that has started goes on without netfold, unless that would break a promise about bits. */
static int join_if_due(struct nf_group *group, const struct nf_call *call, enum rule rule)
{
    bool first_time = group->failures == 0;

    if (first_time ? rule == ALWAYS : nf_choice_is_pinned(call))
        return nf_choice_join(group, true);
    if (group->cannot_join || (group->traffic < group->join_at && !(first_time && rule == BY_SIZE)))
        return MPI_SUCCESS;
    group->join_at = group->traffic + NF_TRAFFIC_TO_JOIN;
    nf_group_tree(group);
    if (rule != ALWAYS && (group->on_one_host || !nf_group_has_room(group)))
        return MPI_SUCCESS;
    return nf_choice_join(group, false);
}

/* ---- One host ---- */

/* The direct path has no codecs, and cannot ask about GPU memory or keep an item's padding. */
static bool suits_shared_memory(const struct nf_call *call)
{
    return !nf_world.require && !nf_world.gpus && !nf_choice_needs_no_wait(call) &&
           !is_under_mode(call) && !nf_call_uses_plugin(call) && !locates_floats(call) &&
           call->padding == 0;
}

bool nf_choice_is_shared(struct nf_group *group, const struct nf_call *call)
{
    if ((group->has_tried_sharing && !group->shared) || !suits_shared_memory(call))
        return false;
    if (group->shared)
        return true;
    if (group->comm != MPI_COMM_WORLD && group->local_traffic < TRAFFIC_TO_SHARE) {
        group->local_traffic += nf_max(nf_group_vector_size(group, call), TRAFFIC_OF_A_CALL);
        return false;
    }
    group->has_tried_sharing = true;
    nf_group_tree(group);
    if (group->on_one_host)
        nf_shared_open(group);
    return group->shared != NULL;
}

/* ---- The choice ---- */

/* Translating would add a third to a small one's time. The statistics need its exact reason. */
bool nf_choice_is_foregone(const struct nf_call *call)
{
    return (call->kind == NF_CALL_BCAST || call->kind == NF_CALL_REDUCE) && !nf_world.require &&
           !nf_world.has_mode && !nf_world.stats;
}

/* Whether netfold would give other bits than MPI, so that timing may not choose between them. */
static bool differs_in_bits(const struct nf_group *group, const struct nf_call *call)
{
    if (!nf_world.keeps_order)
        return false;
    if (folds_floats(call))
        return nf_world.has_plan || !can_keep_order(group, call);
    return nf_call_uses_plugin(call) || locates_floats(call);
}

/* Returns NF_OFFLOADED for a call that netfold may take under `*rule`. */
static enum nf_route_taken find_rule(const struct nf_group *group, const struct nf_call *call,
                                     enum rule *rule)
{
    uint64_t vector_size = nf_group_vector_size(group, call);

    *rule = ALWAYS;
    if (nf_world.require || is_under_mode(call))
        return NF_OFFLOADED;
    if (nf_choice_needs_no_wait(call))
        return NF_NEEDS_NO_WAIT;
    if (vector_size <= NF_LATENCY_BYTES || group->on_one_host)
        return NF_MPI_FASTER;
    *rule = differs_in_bits(group, call) ? BY_SIZE : BY_TIME;
    if (*rule == BY_SIZE && (vector_size <= LARGE_BYTES || locates_floats(call)))
        return NF_SAME_BITS;
    return NF_OFFLOADED;
}

static enum nf_route_taken why_not_joined(const struct nf_group *group)
{
    if (group->failures > 0)
        return NF_NETFOLD_FAILED;
    return group->cannot_join ? NF_NOT_JOINED : NF_LITTLE_USED;
}

static enum nf_route_taken choose(struct nf_group *group, struct nf_call *call, enum rule rule)
{
    bool busy = group->traffic > NF_TRAFFIC_TO_JOIN;

    if (group->netfold && rule == BY_TIME && busy)
        nf_timing_learn(group, call);
    if (!group->netfold)
        return why_not_joined(group);
    if (rule == BY_TIME && !nf_timing_favours_netfold(group, call))
        return busy || call->kind == NF_CALL_ALLREDUCE ? NF_MPI_FASTER : NF_LITTLE_USED;
    /* Only by waiting for them can a rank learn what memory the others pass. */
    if (!nf_call_blocks(call) && nf_world.gpus)
        return NF_DEVICE_MEMORY;
    return nf_call_uses_plugin(call) && !nf_call_find_plugin(call, group) ? NF_NO_PLUGIN
                                                                          : NF_OFFLOADED;
}

int nf_choice_make(struct nf_group *group, struct nf_call *call, enum nf_route_taken *taken)
{
    enum rule rule = ALWAYS;
    int result = MPI_SUCCESS;

    *taken = find_rule(group, call, &rule);
    if (*taken != NF_OFFLOADED)
        return result;
    if (!group->netfold && nf_call_blocks(call))
        result = join_if_due(group, call, rule);
    group->traffic += nf_max(nf_group_vector_size(group, call), TRAFFIC_OF_A_CALL);
    *taken = choose(group, call, rule);
    return result;
}
