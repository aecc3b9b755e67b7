#include "client/sharing.h"

#include "client/progress.h"
#include "net/host_id.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define ADVICE "; NETFOLD_SHM=off does without"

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
    comm->machine.bell = nf_doorbell_open(&comm->machine.bell_name, error);
    card->bell = comm->machine.bell_name;
    return comm->machine.bell >= 0;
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
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        if (rank != comm->rank && comm->machines[rank] == comm->machines[comm->rank])
            return nf_poller_add(&comm->transport.poller, comm->machine.bell, NF_BELL_SLOT, error);
    }
    nf_close(&comm->machine.bell);
    return true;
}

/* The kernel limits the descriptors that are on their way, so this may have to wait its turn. */
static bool pass_to(netfold_comm *comm, uint32_t rank, int fd, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + comm->settings.timeout;
    int failure = 0;

    while ((failure = nf_doorbell_pass(comm->machine.bell, &comm->cards[rank].bell, fd,
                                       comm->blank.token + comm->draft.plan.epoch))) {
        if ((failure != EAGAIN && failure != ETOOMANYREFS) || comm->now >= deadline)
            return nf_fail(error, failure == ECONNREFUSED ? NETFOLD_ERR_PEER : NETFOLD_ERR_SYSTEM,
                           "rank %u cannot share memory with rank %u: %s" ADVICE, comm->rank, rank,
                           strerror(failure));
        if (!nf_progress_pause(comm, comm->now + NF_MILLISECOND, error))
            return false;
    }
    return true;
}

static bool make_memory(netfold_comm *comm, size_t size, int *fd, struct nf_error *error)
{
    struct rlimit limit;

    /* Past this limit, ftruncate() would end the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return nf_fail(error, NETFOLD_ERR_SYSTEM,
                       "rank %u needs %zu bytes of shared memory, which 'ulimit -f' forbids" ADVICE,
                       comm->rank, size);
    *fd = memfd_create("netfold", MFD_CLOEXEC);
    if (*fd < 0 || ftruncate(*fd, (off_t)size) != 0)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "rank %u cannot make shared memory: %s" ADVICE,
                       comm->rank, strerror(errno));
    for (uint32_t rank = comm->rank + 1; rank < comm->size; rank++) {
        if (nf_plan_is_local(&comm->blank, comm->rank, rank) && !pass_to(comm, rank, *fd, error))
            return false;
    }
    return true;
}

static bool await_memory(netfold_comm *comm, int *fd, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + 2 * comm->settings.timeout;

    while (comm->machine.parcel < 0 || comm->machine.parcel_epoch != comm->draft.plan.epoch) {
        if (comm->now >= deadline)
            return nf_fail(error, NETFOLD_ERR_SYSTEM, "rank %u never got its shared memory" ADVICE,
                           comm->rank);
        /* A blocked caller may be the one that answers the bell. */
        if (!nf_progress_pause(comm, comm->now + NF_MILLISECOND, error))
            return false;
    }
    *fd = comm->machine.parcel;
    comm->machine.parcel = -1;
    return true;
}

bool nf_sharing_start(netfold_comm *comm, struct nf_rank_config *core, struct nf_error *error)
{
    size_t size = nf_machine_size(core->plan, comm->rank);
    uint32_t first = 0;
    int fd = -1;

    if (size == 0)
        return true;
    while (!nf_plan_is_local(core->plan, first, comm->rank))
        first++;
    bool ok = (first == comm->rank ? make_memory(comm, size, &fd, error)
                                   : await_memory(comm, &fd, error)) &&
              nf_machine_map(&comm->machine, fd, comm->cards, core, error);
    nf_close(&fd);
    return ok;
}
