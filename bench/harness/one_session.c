/* Preloaded into MPI's launchers, to keep their ranks in the lab's session, as the other
 * contenders' are. Linux schedules each session as a group, and a rank that polls yields only
 * within its own. Hosts that share cores would otherwise spin while others have work. */
#include <unistd.h>

pid_t setsid(void)
{
    return setpgid(0, 0) == 0 ? getpid() : -1;
}
