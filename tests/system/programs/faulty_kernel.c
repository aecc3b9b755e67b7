/* Preloaded, this stands for a kernel with the faults that FAULTS lists. */
#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define MTU 1500

static bool has(const char *fault)
{
    const char *faults = getenv("FAULTS");

    return faults && strstr(faults, fault);
}

static int refuse(int failure)
{
    errno = failure;
    return -1;
}

static struct cmsghdr *find_control(const struct msghdr *message, int level, int type)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(message);

    while (control && (control->cmsg_level != level || control->cmsg_type != type))
        control = CMSG_NXTHDR((struct msghdr *)message, control);
    return control;
}

static size_t size_of(const struct msghdr *message)
{
    size_t size = 0;

    for (size_t i = 0; i < message->msg_iovlen; i++)
        size += message->msg_iov[i].iov_len;
    return size;
}

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name): glibc's own
/* The faults of a "driver" spare small batches, so a test on loopback does not show them. */
int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    struct cmsghdr *segment = find_control(&messages->msg_hdr, SOL_UDP, UDP_SEGMENT);

    (void)count;
    if (segment && !(has("driver") && size_of(&messages->msg_hdr) <= MTU)) {
        if (has("refuses-batches"))
            return refuse(EINVAL);
        if (has("drops-batches"))
            return 1;
        if (has("merges-batches"))
            memset(CMSG_DATA(segment), 0, sizeof(uint16_t));
    }
    return REAL(sendmmsg)(fd, messages, 1, flags);
}

int setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
    if (level == SOL_SOCKET && option == SO_ATTACH_REUSEPORT_CBPF && has("-filter"))
        return has("ignores-filter") ? 0 : refuse(ENOPROTOOPT);
    return REAL(setsockopt)(fd, level, option, value, size);
}

int getifaddrs(struct ifaddrs **list)
{
    return has("getifaddrs") ? refuse(EAFNOSUPPORT) : REAL(getifaddrs)(list);
}

int memfd_create(const char *name, unsigned flags)
{
    return has("memfd_create") ? refuse(EPERM) : REAL(memfd_create)(name, flags);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_SHARED && has("mmap")) {
        errno = EACCES;
        return MAP_FAILED;
    }
    return REAL(mmap)(address, size, protection, flags, fd, offset);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (has("descriptor") && find_control(message, SOL_SOCKET, SCM_RIGHTS))
        return refuse(EPERM);
    return REAL(sendmsg)(fd, message, flags);
}

int sched_getaffinity(pid_t process, size_t size, cpu_set_t *cores)
{
    if (!has("eight-cores"))
        return REAL(sched_getaffinity)(process, size, cores);
    CPU_ZERO_S(size, cores);
    for (size_t core = 0; core < 8; core++)
        CPU_SET_S(core, size, cores);
    return 0;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    static atomic_int count;

    if (has("fourth-thread") && ++count == 4)
        return EAGAIN;
    return REAL(pthread_create)(thread, attributes, run, argument);
}

int ioctl(int fd, unsigned long command, ...)
{
    va_list arguments;

    va_start(arguments, command);
    struct ifreq *request = va_arg(arguments, struct ifreq *);
    va_end(arguments);
    int result = REAL(ioctl)(fd, command, request);
    if (result == 0 && command == SIOCETHTOOL && has("50gbit")) {
        struct ethtool_cmd *link = (void *)request->ifr_data;

        if (link->cmd == ETHTOOL_GSET)
            link->speed = 50000;
    }
    return result;
}
// NOLINTEND(*-inconsistent-declaration-parameter-name)
