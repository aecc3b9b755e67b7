#include "transport/shm_self_test.h"

#include "base/numbers.h"
#include "net/socket.h"
#include "transport/doorbell.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define SEGMENT_SIZE (64 * NF_MIB) /* It stands for a job's. No page of it is touched. */

struct trial {
    int doorbell;
    struct nf_doorbell_name name;
    int memfd;
    int failure; /* The errno of the step that failed. */
};

static bool refuse(struct trial *trial, const char *what, int failure, struct nf_error *why)
{
    trial->failure = failure;
    return nf_fail(why, NETFOLD_ERR_SYSTEM, "%s is refused (%s)", what, strerror(failure));
}

/* Past the limit on files, ftruncate() would kill the process with SIGXFSZ. */
static bool make(struct trial *trial, struct nf_error *why)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < SEGMENT_SIZE)
        return nf_fail(why, NETFOLD_ERR_SYSTEM, "'ulimit -f' is too low");
    trial->memfd = memfd_create("netfold", MFD_CLOEXEC);
    if (trial->memfd < 0)
        return refuse(trial, "memfd_create", errno, why);
    return ftruncate(trial->memfd, SEGMENT_SIZE) == 0 || refuse(trial, "ftruncate", errno, why);
}

/* The memfd is closed in between, so that a descriptor is free for it when it arrives. */
static bool pass(struct trial *trial, struct nf_error *why)
{
    trial->doorbell = nf_doorbell_open(&trial->name, why);
    if (trial->doorbell < 0)
        return refuse(trial, "a Unix socket", errno, why);
    int failure = nf_doorbell_send(trial->doorbell, &trial->name,
                                   &(struct nf_doorbell_message){.fd = trial->memfd});
    if (failure)
        return refuse(trial, "passing a descriptor", failure, why);
    nf_close(&trial->memfd);
    trial->memfd = nf_doorbell_receive(trial->doorbell).fd;
    return trial->memfd >= 0 ||
           nf_fail(why, NETFOLD_ERR_SYSTEM, "a passed descriptor does not arrive");
}

static bool map(struct trial *trial, struct nf_error *why)
{
    void *memory = mmap(NULL, SEGMENT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, trial->memfd, 0);

    if (memory == MAP_FAILED)
        return refuse(trial, "mmap", errno, why);
    munmap(memory, SEGMENT_SIZE);
    return true;
}

bool nf_shm_works(struct nf_error *why)
{
    struct trial trial = {.doorbell = -1, .memfd = -1};
    bool works = make(&trial, why) && pass(&trial, why) && map(&trial, why);

    nf_close(&trial.doorbell);
    nf_close(&trial.memfd);
    return works || nf_errno_is_exhaustion(trial.failure) || trial.failure == ETOOMANYREFS;
}
