/* What the adapter keeps for one intracommunicator, as an attribute of it. MPI allows one
 * collective call on a communicator at a time, so only `references` and what requests.c uses are
 * shared between threads. */
#ifndef NF_MPI_GROUP_H
#define NF_MPI_GROUP_H

#include "base/error.h"
#include "base/numbers.h"
#include "call.h"
#include "fold_tree.h"

#include <stdatomic.h>

/* Joining and timing cost as much as sending some megabytes. So a communicator joins only after its
 * calls have carried this many bytes. */
#define NF_TRAFFIC_TO_JOIN (16 * NF_MIB)

/* A bit for each size class of one kind of call. */
struct nf_timings {
    uint32_t known;
    uint32_t faster; /* netfold is faster than MPI. */
    uint32_t slow;   /* A call takes so long that larger ones are not timed. */
};

struct nf_group {
    MPI_Comm comm; /* This is valid only during the program's calls on it. */
    int rank;
    int size;
    enum nf_route_taken refusal; /* Why the adapter never takes its calls, or else NF_OFFLOADED. */
    struct nf_fold_tree *tree;   /* This is NULL until a call needs it. */
    bool on_one_host;            /* All its ranks share a host. This is set with the tree. */

    struct nf_shared *shared; /* This is NULL unless its ranks have shared memory of their own. */
    /* As `traffic` below, of the calls that such memory could have carried, until it is tried. */
    uint64_t local_traffic;
    bool has_tried_sharing;

    netfold_comm *netfold; /* This is NULL unless the group has joined. */
    /* Holds the input of a large allreduce in place. It is allocated on first use. */
    char *backups;
    bool cannot_join;
    unsigned failures; /* How often netfold has failed, and the group has left it. */
    uint64_t traffic;  /* A measure of the size of its calls so far. */
    uint64_t join_at;  /* The traffic at which it next tries to join. */

    bool warm; /* netfold has carried enough to be timed fairly. */
    struct nf_timings timings[NF_CALL_KINDS];

    /* For non-blocking calls, under the lock of requests.c. */
    MPI_Comm copy;    /* The adapter's own copy of the communicator, if such calls are offloaded. */
    uint64_t started; /* The number of calls started. */
    /* For this many of the first calls, it is known whether MPI must repeat them. */
    uint64_t settled;

    /* A reference count: one for the communicator, and one for each request. */
    atomic_uint references;
    struct nf_group *next; /* The list of groups that have joined. */
};

void nf_groups_open(void);

/* Makes all groups leave their jobs. */
void nf_groups_close(void);

/* Sets `*group` if the adapter may take the communicator's calls, and otherwise says why not. */
enum nf_route_taken nf_group_of(MPI_Comm comm, struct nf_group **group);

/* Returns NULL if memory runs out. The first call is collective. */
const struct nf_fold_tree *nf_group_tree(struct nf_group *group);

/* Collective: whether every rank can spare the descriptors and memory for one more to join. */
bool nf_group_has_room(const struct nf_group *group);

/* Collective. It has the same outcome on every rank. */
bool nf_group_join(struct nf_group *group, struct nf_error *error);

/* Every rank leaves a job that has failed, in the same call. The group may join again later. */
void nf_group_leave_failed(struct nf_group *group);

void nf_group_hold(struct nf_group *group);
void nf_group_release(struct nf_group *group);

/* How many times `count` items the call's whole vector holds. */
static inline uint64_t nf_group_segments(const struct nf_group *group, const struct nf_call *call)
{
    return nf_call_scatters(call) || nf_call_gathers(call) ? (uint64_t)group->size : 1;
}

static inline uint64_t nf_group_vector_size(const struct nf_group *group,
                                            const struct nf_call *call)
{
    return call->size * nf_group_segments(group, call);
}

/* Whether the call writes to this rank's receiving buffer. */
static inline bool nf_group_receives(const struct nf_group *group, const struct nf_call *call)
{
    return call->kind != NF_CALL_REDUCE || call->root == group->rank;
}

#endif
