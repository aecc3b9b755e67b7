#include "device.h"

#include "base/numbers.h"

#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_driver(struct dl_phdr_info *object, size_t size, void *unused)
{
    static const char *const drivers[] = {"/libcuda.so", "/libcudart.so", "/libamdhip64.so",
                                          "/libhsa-runtime64.so", "/libze_loader.so"};

    (void)size;
    (void)unused;
    for (size_t i = 0; i < NF_LENGTH(drivers); i++) {
        if (strstr(object->dlpi_name, drivers[i]))
            return 1;
    }
    return 0;
}

bool nf_device_driver_loaded(void)
{
    return dl_iterate_phdr(is_driver, NULL) != 0;
}

/* The kernel reads the signal set before it finds the request invalid, so this changes nothing. */
static bool is_unreadable(const void *buffer, MPI_Datatype type)
{
    MPI_Count start = 0;
    MPI_Count extent = 0;

    PMPI_Type_get_true_extent_x(type, &start, &extent);
    uintptr_t word = ((uintptr_t)buffer + (uintptr_t)start) & ~(sizeof(uint64_t) - 1);
    return syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) != 0 && errno == EFAULT;
}

bool nf_device_memory_in(const struct nf_call *call, const struct nf_group *group)
{
    bool sends = call->kind != NF_CALL_BCAST && call->send != MPI_IN_PLACE;
    MPI_Datatype send_type = call->kind == NF_CALL_ALLGATHER ? call->send_type : call->type;

    if (call->size == 0)
        return false;
    return (sends && is_unreadable(call->send, send_type)) ||
           (nf_group_receives(group, call) && is_unreadable(call->receive, call->type));
}
