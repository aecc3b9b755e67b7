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

#include <stdlib.h>
#include <string.h>

#define DECLINED 3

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
