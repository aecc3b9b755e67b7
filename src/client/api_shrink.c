/* The survivors of a failed job make a new one. session/shrink.h has the rules. */
#include "client/api.h"

struct shrinking {
    netfold_comm *old;
    bool has_failed; /* The exchange has, with an error that says more than its status. */
    struct nf_error error;
};

static int exchange(void *context, const void *mine, void *all, size_t size)
{
    struct shrinking *shrinking = context;

    (void)size;
    shrinking->has_failed =
        !nf_control_exchange_with_survivors(shrinking->old->control, mine, all, &shrinking->error);
    return shrinking->has_failed;
}

netfold_status netfold_comm_shrink(netfold_comm *comm, netfold_comm **survivors)
{
    struct shrinking shrinking = {comm};
    struct nf_identity identity;
    netfold_status status = NETFOLD_OK;

    if (!survivors)
        return nf_api_refuse_null("the place for the communicator");
    *survivors = NULL;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_api_unlock(comm, NETFOLD_OK);
    shrinking.has_failed = !nf_control_find_survivors(comm->control, &identity, &shrinking.error);
    if (!shrinking.has_failed)
        status = nf_api_create(
            &identity,
            (struct nf_exchange){exchange, &shrinking, comm, true, &comm->settings.options},
            survivors);
    nf_control_end_shrinking(comm->control, *survivors != NULL);
    return shrinking.has_failed ? nf_api_fail(&shrinking.error) : status;
}
