#include "base/clock.h"
#include "base/floats.h"
#include "layout.h"
#include "net/spin.h"
#include "proto/direct.h"
#include "requests.h"
#include "shared.h"
#include "world.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define NAME_SIZE 32
#define RESERVE_MAX (1024 * NF_MIB) /* Up to this, half of /dev/shm is left free. */
#define LOOKS 64                    /* At the cells, for each reading of the clock. */
/* MPI moves its own messages once a rank has waited this long, and in one of so many calls. */
#define PROGRESS_AFTER (20 * NF_MICROSECOND)
#define CALLS_FOR_PROGRESS 256

struct nf_shared {
    struct nf_plan plan; /* It has only its ranks and their machine. */
    struct nf_direct_memory memory;
    size_t size;
    struct nf_direct *direct;
    struct nf_counters counters;
    struct nf_spin spin;
    uint64_t calls;
    uint32_t machines[];
};

/* ---- The memory ---- */

/* Ranks wait as MPI's do, without sleeping. */
static void wake_nobody(struct nf_direct_memory *memory)
{
    (void)memory;
}

static struct nf_shared *create(const struct nf_group *group)
{
    struct nf_shared *shared = calloc(1, sizeof *shared + (size_t)group->size * sizeof(uint32_t));

    if (!shared)
        return NULL;
    shared->plan.ranks = shared->plan.participants = (uint32_t)group->size;
    shared->plan.machines = shared->machines;
    shared->memory.notify = wake_nobody;
    shared->size = nf_direct_size(&shared->plan);
    shared->direct =
        nf_direct_create(&shared->plan, (uint32_t)group->rank, &shared->memory, &shared->counters);
    if (shared->size > 0 && shared->direct)
        return shared;
    nf_shared_close(shared);
    return NULL;
}

/* MPI's own files there get their pages late, so it would die of SIGBUS if none were left. A file
 * system without a limit reports no blocks. */
static bool leaves_room(int fd, size_t size)
{
    struct statvfs disk;

    return fstatvfs(fd, &disk) == 0 &&
           (disk.f_blocks == 0 ||
            disk.f_bavail * disk.f_frsize >=
                size + nf_min(disk.f_blocks * disk.f_frsize / 2, RESERVE_MAX));
}

/* The pages are taken now, since a full /dev/shm would otherwise end in SIGBUS. Past the limit on
 * files, that would draw SIGXFSZ. It leaves the name empty if it makes no file. */
static void make_file(char name[NAME_SIZE], size_t size)
{
    struct rlimit limit;
    uint64_t random = 0;

    if (getrandom(&random, sizeof random, 0) != sizeof random ||
        (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur))
        return;
    snprintf(name, NAME_SIZE, "/netfold-%016" PRIx64, random);
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    if (fd >= 0 && (!leaves_room(fd, size) || posix_fallocate(fd, 0, (off_t)size) != 0))
        shm_unlink(name);
    if (fd >= 0)
        close(fd);
    else
        name[0] = '\0';
}

static bool map_file(struct nf_shared *shared, const char *name)
{
    int fd = name[0] ? shm_open(name, O_RDWR, 0) : -1;

    if (fd < 0)
        return false;
    void *cells = mmap(NULL, shared->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    shared->memory.cells = cells == MAP_FAILED ? NULL : cells;
    return cells != MAP_FAILED;
}

/* The file has a name only once all ranks are here. A job that is killed while it waits for one
 * would leave it behind. */
void nf_shared_open(struct nf_group *group)
{
    struct nf_shared *shared = create(group);
    char name[NAME_SIZE] = "";

    nf_real.Barrier(group->comm);
    if (shared && group->rank == 0)
        make_file(name, shared->size);
    nf_real.Bcast(name, sizeof name, MPI_CHAR, 0, group->comm);
    int all_have_it = shared && map_file(shared, name);
    nf_real.Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_INT, MPI_LAND, group->comm);
    if (group->rank == 0 && name[0])
        shm_unlink(name);
    if (all_have_it)
        group->shared = shared;
    else
        nf_shared_close(shared);
}

void nf_shared_close(struct nf_shared *shared)
{
    if (!shared)
        return;
    if (shared->memory.cells)
        munmap(shared->memory.cells, shared->size);
    free(shared->direct);
    free(shared);
}

/* ---- Calls ---- */

static void let_mpi_progress(void)
{
    nf_requests_advance();
    nf_world_progress();
}

static bool watch_cells(struct nf_shared *shared)
{
    for (unsigned i = 0; i < (shared->spin.stint > 0 ? LOOKS : 1); i++) {
        if (nf_direct_is_ready(shared->direct))
            return true;
        nf_spin_relax();
    }
    return false;
}

/* A late rank may need this one to serve its messages or its one-sided calls first. */
static void await_round(struct nf_shared *shared)
{
    if (watch_cells(shared))
        return;
    nf_time start = nf_now();
    nf_time yield_at = start + shared->spin.stint;
    for (nf_time now = start; !watch_cells(shared); now = nf_now()) {
        if (now - start >= PROGRESS_AFTER)
            let_mpi_progress();
        if (now >= yield_at) {
            now = nf_spin_yield(&shared->spin);
            yield_at = now + shared->spin.stint;
        }
    }
}

static bool advance(struct nf_shared *shared, struct nf_operation *operation)
{
    uint64_t mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);
    bool has_ended = nf_direct_advance(shared->direct, operation);

    nf_float_mode_swap(mode);
    return has_ended;
}

/* Returns false, and has changed nothing, if the ranks' calls differ. */
static bool run(struct nf_shared *shared, struct nf_operation *operation, int rank)
{
    operation->number = operation->ordinal = ++shared->calls;
    if (shared->calls % CALLS_FOR_PROGRESS == 0)
        let_mpi_progress();
    nf_operation_lay_out(operation, &shared->plan, (uint32_t)rank);
    nf_direct_prepare(shared->direct, operation);
    while (!advance(shared, operation))
        await_round(shared);
    return !operation->mismatched;
}

/* Only MPI knows what it does with an allgather that lacks a buffer, or has one for both sides. */
static bool gathers_plain_bytes(const struct nf_call *call, const struct nf_group *group)
{
    uintptr_t offset = (uintptr_t)call->send - (uintptr_t)call->receive;

    return call->send && call->receive && nf_layout_is_plain(call->type) &&
           (call->send == MPI_IN_PLACE ||
            (offset >= nf_group_vector_size(group, call) &&
             (call->send_type == call->type || nf_layout_is_plain(call->send_type))));
}

/* Ranks may describe an allgather with different datatypes. One that cannot take part calls a
 * barrier, which sends the others to MPI too. */
enum nf_route_taken nf_call_by_shared(const struct nf_call *call, struct nf_group *group)
{
    struct nf_operation operation = {
        .type = NETFOLD_UINT8, .op = NETFOLD_BOR, .collective = NF_BARRIER};
    bool declines = nf_call_gathers(call) && !gathers_plain_bytes(call, group);

    operation.output = call->receive;
    if (nf_call_folds(call)) {
        operation.collective = nf_call_scatters(call) ? NF_REDUCE_SCATTER : NF_ALLREDUCE;
        operation.input = nf_call_input(call);
        operation.count = (uint64_t)call->count;
        operation.type = call->element;
        operation.op = call->fold;
    } else if (nf_call_gathers(call) && !declines) {
        operation.collective = NF_ALLGATHER;
        operation.input = call->send == MPI_IN_PLACE
                              ? (char *)call->receive + (size_t)group->rank * call->size
                              : call->send;
        operation.count = call->size;
    }
    if (run(group->shared, &operation, group->rank) && !declines)
        return NF_OFFLOADED;
    return nf_call_gathers(call) ? NF_OTHER_TYPE : NF_BAD_ARGUMENT;
}
