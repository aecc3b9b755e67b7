/* Drives the plugin's net as NCCL's proxy does.
 *
 *   nccl-net VERSION devices
 *   nccl-net VERSION CASE                               one of net_cases.c, in this process
 *   nccl-net VERSION stream FOLDER BYTES MILLISECONDS [RANK COMMAND]
 *   nccl-net VERSION ping FOLDER BYTES MILLISECONDS
 *
 * The last two run as NETFOLD_RANK 0 and 1, which meet in FOLDER. In a stream, RANK runs the shell
 * command after its first message. */
#include "net_cases.h"
#include "net_plugin.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DECLINED 3

/* With the variable CORES, the plugin sees that many, whatever the machine has. */
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cpuset) /* NOLINT(readability-*) */
{
    const char *pretended = getenv("CORES");

    memset(cpuset, 0, size);
    if (!pretended)
        return syscall(SYS_sched_getaffinity, pid, size, cpuset) < 0 ? -1 : 0;
    for (size_t core = 0; core < strtoul(pretended, NULL, 10); core++)
        CPU_SET_S(core, size, cpuset);
    return 0;
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 3);
    if (net_load((int)strtol(argv[1], NULL, 10)) != NCCL_SUCCESS)
        return DECLINED;
    if (strcmp(argv[2], "devices") == 0)
        net_print_devices();
    else if (!run_in_one_process(argv[2]) && !run_between_hosts(argv[2], argc - 3, argv + 3))
        fail("there is no case %s", argv[2]);
    return 0;
}
