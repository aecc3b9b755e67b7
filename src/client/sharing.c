#include "client/sharing.h"

#include "client/progress.h"
#include "net/host_id.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A machine is a running kernel and a network namespace. The address tells apart virtual machines
 * that were cloned while they ran, and ranks that were given a link each. */
static bool identify(struct nf_card *card, const struct nf_key *key)
{
    struct nf_error ignored;
    struct nf_host_id host = nf_host_id();
    struct nf_address address = nf_card_address(card, 0);
    char text[256];
    uint8_t hash[NF_SECRET_SIZE];

    snprintf(text, sizeof text, "%s %s", host.text, nf_address_format(&address).text);
    if (!host.exact || !nf_key_derive(key, text, strlen(text), hash, &ignored))
        return false;
    memcpy(card->machine, hash, sizeof card->machine);
    return true;
}

bool nf_sharing_offer(netfold_comm *comm, struct nf_card *card, struct nf_error *error)
{
    memcpy(card->machine, card->nonce, sizeof card->machine);
    if (!comm->settings.shared_memory || !identify(card, &comm->settings.key))
        return true;
    return nf_shm_open_doorbell(comm->transport.shm, &card->bell, error);
}

bool nf_sharing_find(netfold_comm *comm, struct nf_error *error)
{
    const struct nf_card *cards = comm->cards;

    comm->machines = calloc(comm->size, sizeof *comm->machines);
    if (!comm->machines)
        return nf_fail_memory(error);
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        uint32_t after = rank; /* launchers put neighbours together, so look backwards */

        while (after > 0 &&
               memcmp(cards[after - 1].machine, cards[rank].machine, sizeof cards->machine) != 0)
            after--;
        comm->machines[rank] = after > 0 ? comm->machines[after - 1] : comm->machine_count++;
    }
    return true;
}

bool nf_sharing_attach(netfold_comm *comm, struct nf_error *error)
{
    if (!comm->shm_job)
        comm->shm_job = nf_shm_attach(comm->transport.shm, comm->blank.token, error);
    return comm->shm_job != NULL;
}

bool nf_sharing_start(netfold_comm *comm, struct nf_rank_config *core, struct nf_error *error)
{
    struct nf_doorbell_names doorbells = {&comm->cards->bell, sizeof *comm->cards};
    nf_time deadline = nf_comm_now(comm) + 2 * comm->settings.timeout;
    enum nf_shm_status status;

    while ((status = nf_shm_prepare(comm->shm_job, core->plan, comm->rank, doorbells, error)) ==
           NF_SHM_PENDING) {
        if (comm->now >= deadline ||
            !nf_progress_pause(comm, comm->now + NF_TRANSPORT_RETRY, error))
            return false;
    }
    if (status == NF_SHM_READY)
        nf_shm_activate(comm->shm_job, core);
    return status == NF_SHM_READY;
}
