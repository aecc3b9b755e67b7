#include "group.h"

#include "base/log.h"
#include "bootstrap.h"
#include "requests.h"
#include "shared.h"
#include "world.h"

#include <pthread.h>
#include <stdlib.h>

#define JOINED_MAX 32
#define BACKOFFS_MAX 16

static int key = MPI_KEYVAL_INVALID;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct nf_group *joined;
/* A cache, which spares most calls the search for an attribute. */
static struct nf_group *world_group;

static void leave(struct nf_group *group)
{
    pthread_mutex_lock(&lock);
    struct nf_group **link = &joined;
    while (*link != group)
        link = &(*link)->next;
    *link = group->next;
    pthread_mutex_unlock(&lock);

    netfold_comm_destroy(group->netfold);
    group->netfold = NULL;
}

void nf_group_hold(struct nf_group *group)
{
    group->references++;
}

void nf_group_release(struct nf_group *group)
{
    if (--group->references > 0)
        return;
    if (group->netfold)
        leave(group);
    if (group->copy != MPI_COMM_NULL)
        PMPI_Comm_free(&group->copy);
    nf_shared_close(group->shared);
    nf_fold_tree_destroy(group->tree);
    free(group->backups);
    free(group);
}

static int forget(MPI_Comm comm, int keyval, void *attribute, void *extra)
{
    (void)comm;
    (void)keyval;
    (void)extra;
    nf_group_release(attribute);
    return MPI_SUCCESS;
}

void nf_groups_open(void)
{
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, NULL);
    nf_group_of(MPI_COMM_WORLD, &world_group);
}

void nf_groups_close(void)
{
    while (joined)
        leave(joined);
    world_group = NULL;
    PMPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    PMPI_Comm_free_keyval(&key);
}

bool nf_group_has_room(const struct nf_group *group)
{
    uint64_t count = 0;

    pthread_mutex_lock(&lock);
    for (const struct nf_group *other = joined; other; other = other->next)
        count++;
    pthread_mutex_unlock(&lock);
    int room = count < JOINED_MAX;
    nf_real.Allreduce(MPI_IN_PLACE, &room, 1, MPI_INT, MPI_LAND, group->comm);
    return room;
}

/* Spawned or connected processes may lack the shim, or have started netfold with
 * another outcome. */
static bool spans_worlds(MPI_Comm comm)
{
    MPI_Group members;
    MPI_Group world;
    MPI_Group strangers;
    int count = 0;

    PMPI_Comm_group(comm, &members);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_difference(members, world, &strangers);
    PMPI_Group_size(strangers, &count);
    if (count > 0)
        PMPI_Group_free(&strangers);
    PMPI_Group_free(&world);
    PMPI_Group_free(&members);
    return count > 0;
}

static struct nf_group *add_group(MPI_Comm comm)
{
    struct nf_group *group = calloc(1, sizeof *group);
    int inter = 0;

    if (!group) {
        nf_world_raise(comm, MPI_ERR_NO_MEM);
        return NULL;
    }
    group->comm = comm;
    group->copy = MPI_COMM_NULL;
    group->join_at = NF_TRAFFIC_TO_JOIN;
    group->references = 1;
    PMPI_Comm_rank(comm, &group->rank);
    PMPI_Comm_size(comm, &group->size);
    PMPI_Comm_test_inter(comm, &inter);
    if (inter || group->size == 1)
        group->refusal = inter ? NF_INTERCOMMUNICATOR : NF_ONE_RANK;
    else if (spans_worlds(comm))
        group->refusal = NF_OTHER_WORLD;
    PMPI_Comm_set_attr(comm, key, group);
    return group;
}

enum nf_route_taken nf_group_of(MPI_Comm comm, struct nf_group **group)
{
    int found = 0;

    if (comm == MPI_COMM_WORLD && world_group)
        *group = world_group;
    else if (comm == MPI_COMM_NULL || PMPI_Comm_get_attr(comm, key, group, &found) != MPI_SUCCESS)
        return NF_BAD_ARGUMENT;
    else if (!found)
        *group = add_group(comm);
    return *group ? (*group)->refusal : NF_NOT_JOINED;
}

/* Without threads, a rank is in one synchronising call at a time, so those can share a tag. */
const struct nf_fold_tree *nf_group_tree(struct nf_group *group)
{
    if (!group->tree) {
        group->tree = nf_fold_tree_create(group->comm, nf_world.threads);
        group->on_one_host = group->tree && group->tree->hosts == 1;
    }
    return group->tree;
}

/* MPI_Comm_dup() would call the program's functions for copying attributes. */
static void make_copy(struct nf_group *group)
{
    nf_real.Comm_split(group->comm, 0, 0, &group->copy);
    PMPI_Comm_set_errhandler(group->copy, MPI_ERRORS_RETURN);
}

bool nf_group_join(struct nf_group *group, struct nf_error *error)
{
    netfold_comm *netfold = nf_bootstrap(group->comm, group->rank, group->size, error);
    int all_joined = netfold != NULL;

    nf_real.Allreduce(MPI_IN_PLACE, &all_joined, 1, MPI_INT, MPI_LAND, group->comm);
    if (!all_joined) {
        if (netfold)
            nf_error_set(error, NETFOLD_ERR_PEER, "another rank could not join");
        netfold_comm_destroy(netfold);
        return false;
    }
    if (group->failures == 0)
        /* This is assumed until the group is timed itself. */
        group->timings[NF_CALL_ALLREDUCE].faster = nf_world.faster_sizes;
    if (group->copy == MPI_COMM_NULL && (nf_world.require || nf_world.has_mode))
        make_copy(group); /* Only these settings offload non-blocking calls. */
    group->netfold = netfold;
    pthread_mutex_lock(&lock);
    group->next = joined;
    joined = group;
    pthread_mutex_unlock(&lock);
    return true;
}

/* The first failure may have been a pause, so the group joins again at once. Each further one costs
 * the program a timeout, so the attempts back off. */
void nf_group_leave_failed(struct nf_group *group)
{
    netfold_comm_abort(group->netfold, "another rank failed");
    netfold_barrier(group->netfold); /* This fails, with the first error that this rank heard of. */
    if (group->rank == 0)
        nf_log("warning: MPI takes over from netfold: %s", netfold_last_error());
    nf_requests_detach(group);
    leave(group);
    group->join_at = group->traffic;
    if (group->failures > 0)
        group->join_at += NF_TRAFFIC_TO_JOIN << 2 * nf_min(group->failures, BACKOFFS_MAX);
    group->failures++;
}
