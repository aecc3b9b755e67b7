/* A library to preload. It damages 1 in 1,000 of the UDP packets that a process receives, anywhere
 * in the packet, after the kernel has checked them. */
#include "base/numbers.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#define PACKET_SIZE 1472 /* A GRO batch has a chance for each packet of this size. */
#define ONE_IN 1000

static void damage(uint8_t *bytes, size_t size, uint64_t *random)
{
    for (size_t at = 0; at < size; at += PACKET_SIZE) {
        if (nf_draw_below(random, ONE_IN) == 0)
            bytes[at + nf_draw_below(random, nf_min(PACKET_SIZE, size - at))] ^=
                (uint8_t)(1 + nf_draw_below(random, UINT8_MAX));
    }
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
    static _Thread_local __typeof__(recvmmsg) *real;
    static _Thread_local uint64_t random;

    if (!real) {
        real = (__typeof__(real))dlsym(RTLD_NEXT, "recvmmsg");
        random = (uint64_t)getpid();
    }
    int received = real(fd, messages, count, flags, timeout);
    for (int i = 0; i < received; i++)
        damage(messages[i].msg_hdr.msg_iov->iov_base, messages[i].msg_len, &random);
    return received;
}
