/* What the adapter keeps for one intracommunicator, as an attribute of it. MPI allows one
 * collective call on a communicator at a time, so only `holders` and what requests.c uses are
 * shared between threads. */
#ifndef NF_MPI_GROUP_H
#define NF_MPI_GROUP_H

#include "base/error.h"
#include "base/numbers.h"
#include "call.h"
#include "fold_tree.h"

#include <stdatomic.h>

/* Joining and timing cost as much as sending some megabytes. A communicator earns them with this
 * many bytes in its earlier calls. */
#define NF_TRAFFIC_TO_JOIN (16 * NF_MIB)

/* A bit for each size class of one kind of call. */
struct nf_timings {
    uint32_t known;
    uint32_t faster; /* netfold is */
    uint32_t slow;   /* a call takes so long that larger ones are not timed */
};

struct nf_group {
    MPI_Comm comm; /* valid only in the program's calls on it */
    int rank;
    int size;
    enum nf_route_taken refusal; /* why the adapter never takes its calls, else NF_OFFLOADED */
    struct nf_fold_tree *tree;   /* NULL until a call needs it */
    bool on_one_host;            /* all its ranks share a host. It is set with the tree */

    netfold_comm *netfold; /* NULL unless it has joined */
    char *backups; /* for the input of a large allreduce in place; NULL until there is one */
    bool cannot_join;
    unsigned losses;  /* times that netfold has failed, and the group has left it */
    uint64_t traffic; /* a measure of its calls so far */
    uint64_t join_at; /* the traffic at which it next tries to join */

    bool warm; /* netfold has carried enough to be timed */
    struct nf_timings timings[NF_CALL_KINDS];

    /* For non-blocking calls, under the lock of requests.c. */
    MPI_Comm copy;    /* the adapter's own, where such calls are offloaded */
    uint64_t started; /* calls */
    uint64_t settled; /* the first so many are known to need MPI, or not to */

    atomic_uint holders;   /* the communicator, and each request */
    struct nf_group *next; /* among those that have joined */
};

void nf_groups_open(void);

/* All leave their jobs. */
void nf_groups_close(void);

/* Sets `*group` if the adapter may take the communicator's calls, and otherwise says why not. */
enum nf_route_taken nf_group_of(MPI_Comm comm, struct nf_group **group);

/* NULL without memory. The first call is collective. */
const struct nf_fold_tree *nf_group_tree(struct nf_group *group);

/* Collective: whether every rank can spare the descriptors and memory for one more to join. */
bool nf_group_has_room(const struct nf_group *group);

/* Collective. It has the same outcome on every rank. */
bool nf_group_join(struct nf_group *group, struct nf_error *error);

/* Every rank leaves a job that has failed, in the same call. The group may join again later. */
void nf_group_lose(struct nf_group *group);

void nf_group_hold(struct nf_group *group);
void nf_group_release(struct nf_group *group);

/* How many times `count` items the call's whole vector holds. */
static inline uint64_t nf_group_segments(const struct nf_group *group, const struct nf_call *call)
{
    bool segmented = call->kind == NF_CALL_REDUCE_SCATTER || call->kind == NF_CALL_ALLGATHER;

    return segmented ? (uint64_t)group->size : 1;
}

static inline uint64_t nf_group_vector_size(const struct nf_group *group,
                                            const struct nf_call *call)
{
    return call->size * nf_group_segments(group, call);
}

/* Whether this rank's receiving buffer counts in the call. */
static inline bool nf_group_receives(const struct nf_group *group, const struct nf_call *call)
{
    return call->kind != NF_CALL_REDUCE || call->root == group->rank;
}

#endif
