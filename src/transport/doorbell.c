#include "transport/doorbell.h"

#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/un.h>

#define ADDRESS_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(struct nf_doorbell_name))

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    int bell = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (bell < 0 || bind(bell, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        getsockname(bell, (struct sockaddr *)&address, &size) != 0) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot open a local socket: %s", strerror(errno));
        nf_close(&bell);
    }
    memcpy(name->text, address.sun_path, sizeof name->text);
    return bell;
}

static int send_to(int bell, const struct nf_doorbell_name *name, struct msghdr message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    memcpy(address.sun_path + 1, name->text + 1, sizeof name->text - 1);
    message.msg_name = &address;
    message.msg_namelen = ADDRESS_SIZE;
    return sendmsg(bell, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* It has a byte, because qemu-user drops a message without parts. */
int nf_doorbell_ring(int bell, const struct nf_doorbell_name *name)
{
    struct iovec part = {&(char){0}, 1};

    return send_to(bell, name, (struct msghdr){.msg_iov = &part, .msg_iovlen = 1});
}

static struct msghdr parcel(struct iovec *password, union rights *rights)
{
    return (struct msghdr){.msg_iov = password,
                           .msg_iovlen = 1,
                           .msg_control = rights,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
}

int nf_doorbell_pass(int bell, const struct nf_doorbell_name *name, int fd, uint64_t password)
{
    union rights rights = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};

    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    return send_to(bell, name, parcel(&(struct iovec){&password, sizeof password}, &rights));
}

int nf_doorbell_take(int bell, uint64_t *password)
{
    struct iovec part = {password, sizeof *password};
    union rights rights = {0};
    struct msghdr message = parcel(&part, &rights);
    int fd = -1;

    if (recvmsg(bell, &message, MSG_CMSG_CLOEXEC) >= 0 && rights.header.cmsg_type == SCM_RIGHTS &&
        rights.header.cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
    return fd;
}
