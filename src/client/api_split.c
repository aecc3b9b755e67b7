/* A sub-communicator is a job of its own, whose ranks exchange their peer info through the parent.
 */
#include "client/api.h"

#include <stdlib.h>
#include <string.h>

struct choice {
    int32_t color;
    int32_t key;
    uint32_t rank;
};

struct split {
    netfold_comm *parent;
    struct choice *members; /* At first it holds every rank's choice. */
    uint32_t size;
    struct nf_peer_info *infos; /* One for each of the parent's ranks. */
    bool exchanged;
    netfold_status status; /* The outcome of the exchange. */
};

static int by_key(const void *first, const void *second)
{
    const struct choice *a = first;
    const struct choice *b = second;

    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

static struct nf_identity pick_members(struct split *split, int color)
{
    struct nf_identity identity = {0};

    for (uint32_t rank = 0; rank < split->parent->size; rank++) {
        if (split->members[rank].color == color)
            split->members[split->size++] = split->members[rank];
    }
    qsort(split->members, split->size, sizeof *split->members, by_key);
    while (split->members[identity.rank].rank != split->parent->rank)
        identity.rank++;
    identity.size = split->size;
    return identity;
}

static int exchange(void *context, const void *mine, void *all, size_t size)
{
    struct split *split = context;

    split->exchanged = true;
    split->status = netfold_allgather(split->parent, mine, split->infos, size);
    for (uint32_t i = 0; i < split->size; i++)
        memcpy((char *)all + i * size, &split->infos[split->members[i].rank], size);
    return (int)split->status;
}

static netfold_status take_part(struct split *split, struct choice choice, netfold_comm **part)
{
    netfold_comm *parent = split->parent;
    netfold_status status = netfold_allgather(parent, &choice, split->members, sizeof choice);

    if (status != NETFOLD_OK)
        return status;
    if (choice.color >= 0) {
        struct nf_identity identity = pick_members(split, choice.color);

        status = nf_api_create(
            &identity,
            (struct nf_exchange){exchange, split, parent, .options = &parent->settings.options},
            part);
    }
    /* The other ranks wait for peer info from this one, whatever became of it. */
    if (!split->exchanged) {
        split->size = 0;
        exchange(split, &(struct nf_peer_info){0}, NULL, sizeof(struct nf_peer_info));
    }
    /* The parent's own error says more than that the exchange failed. */
    return split->status == NETFOLD_OK ? status : netfold_barrier(parent);
}

netfold_status netfold_comm_split(netfold_comm *comm, int color, int key, netfold_comm **part)
{
    netfold_status status = NETFOLD_OK;

    if (part)
        *part = NULL;
    if (!comm)
        return nf_api_refuse_null("the communicator");
    if (!part)
        return nf_api_refuse(comm, &(struct nf_error){NETFOLD_ERR_INVALID,
                                                      "the place for the communicator is NULL"});
    struct split split = {
        .parent = comm,
        .members = calloc(comm->size, sizeof *split.members),
        .infos = calloc(comm->size, sizeof *split.infos),
    };
    if (split.members && split.infos) {
        status = take_part(&split, (struct choice){color, key, comm->rank}, part);
    } else {
        status = nf_api_give_up_memory(comm);
    }
    free(split.members);
    free(split.infos);
    return status;
}
