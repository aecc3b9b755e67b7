#include "transport/shm_setup.h"

#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static void abandon(struct nf_shm_setup *setup, bool forked)
{
    nf_shm_segment_free(setup->segment, forked);
    setup->segment = NULL;
    nf_close(&setup->memfd);
}

void nf_shm_setup_close(struct nf_shm_setup *setup, bool forked)
{
    abandon(setup, forked);
    nf_close(&setup->received.fd);
}

void nf_shm_setup_receive(struct nf_shm_setup *setup, const struct nf_doorbell_message *message)
{
    nf_close(&setup->received.fd);
    setup->received = *message;
}

static bool make_memfd(struct nf_shm_setup *setup, size_t size, uint32_t rank,
                       struct nf_error *error)
{
    struct rlimit limit;

    /* Past this limit, ftruncate() would kill the process with SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return nf_fail(
            error, NETFOLD_ERR_SYSTEM,
            "rank %u needs %zu bytes of shared memory, which 'ulimit -f' forbids" NF_SHM_ADVICE,
            rank, size);
    setup->memfd = memfd_create("netfold", MFD_CLOEXEC);
    setup->next_rank = rank + 1;
    if (setup->memfd < 0 || ftruncate(setup->memfd, (off_t)size) != 0)
        return nf_fail(error, NETFOLD_ERR_SYSTEM,
                       "rank %u cannot make shared memory: %s" NF_SHM_ADVICE, rank,
                       nf_errno_text(errno));
    return true;
}

/* The kernel limits both a doorbell's unread messages and the descriptors in flight, so this may
 * take several calls. */
static enum nf_shm_status pass_memfd(struct nf_shm_setup *setup, int doorbell,
                                     const struct nf_plan *plan, uint32_t rank,
                                     struct nf_doorbell_names doorbells, struct nf_error *error)
{
    struct nf_doorbell_message message = {plan->token, setup->memfd, plan->epoch,
                                          .proof = setup->proof};

    for (; setup->next_rank < plan->ranks; setup->next_rank++) {
        if (!nf_plan_is_local(plan, rank, setup->next_rank))
            continue;
        struct nf_doorbell_name to = nf_doorbell_of(doorbells, setup->next_rank);
        int failure = nf_doorbell_send(doorbell, &to, &message);
        if (failure == 0)
            continue;
        nf_error_set(error, failure == ECONNREFUSED ? NETFOLD_ERR_PEER : NETFOLD_ERR_SYSTEM,
                     "rank %u cannot share memory with rank %u: %s" NF_SHM_ADVICE, rank,
                     setup->next_rank, strerror(failure));
        return failure == EAGAIN || failure == ETOOMANYREFS ? NF_SHM_PENDING : NF_SHM_FAILED;
    }
    nf_close(&setup->memfd);
    return NF_SHM_READY;
}

static enum nf_shm_status map_received(struct nf_shm_setup *setup, const struct nf_plan *plan,
                                       uint32_t rank, struct nf_doorbell_names doorbells,
                                       struct nf_error *error)
{
    struct nf_doorbell_message *received = &setup->received;

    if (received->epoch != plan->epoch || (received->fd < 0 && !received->fd_lost)) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "rank %u never got its shared memory" NF_SHM_ADVICE,
                     rank);
        return NF_SHM_PENDING;
    }
    if (received->fd_lost) {
        nf_error_set(
            error, NETFOLD_ERR_SYSTEM,
            "rank %u has run out of file descriptors for its shared memory; raise 'ulimit -n'",
            rank);
        return NF_SHM_FAILED;
    }
    setup->segment = nf_shm_segment_map(received->fd, plan, rank, doorbells, error);
    nf_close(&received->fd);
    return setup->segment ? NF_SHM_READY : NF_SHM_FAILED;
}

static bool is_lowest_on_its_machine(const struct nf_plan *plan, uint32_t rank)
{
    uint32_t lowest = 0;

    while (!nf_plan_is_local(plan, lowest, rank))
        lowest++;
    return lowest == rank;
}

/* Maps the segment, unless the rank needs none. */
static enum nf_shm_status get_segment(struct nf_shm_setup *setup, const struct nf_plan *plan,
                                      uint32_t rank, struct nf_doorbell_names doorbells,
                                      struct nf_error *error)
{
    if (!is_lowest_on_its_machine(plan, rank))
        return map_received(setup, plan, rank, doorbells, error);
    size_t size = nf_shm_segment_size(plan, rank);
    if (size == 0)
        return NF_SHM_READY;
    if (make_memfd(setup, size, rank, error))
        setup->segment = nf_shm_segment_map(setup->memfd, plan, rank, doorbells, error);
    return setup->segment ? NF_SHM_READY : NF_SHM_FAILED;
}

enum nf_shm_status nf_shm_setup_advance(struct nf_shm_setup *setup, int doorbell,
                                        const struct nf_plan *plan, uint32_t rank,
                                        struct nf_doorbell_names doorbells, struct nf_error *error)
{
    enum nf_shm_status status = NF_SHM_READY;

    if (setup->segment && setup->segment->epoch != plan->epoch)
        abandon(setup, false);
    if (!setup->segment)
        status = get_segment(setup, plan, rank, doorbells, error);
    if (status == NF_SHM_READY && setup->memfd >= 0)
        status = pass_memfd(setup, doorbell, plan, rank, doorbells, error);
    if (status == NF_SHM_FAILED)
        abandon(setup, false);
    return status;
}
