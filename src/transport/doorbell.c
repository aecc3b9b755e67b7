#include "transport/doorbell.h"

#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/un.h>

#define ADDRESS_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(struct nf_doorbell_name))

/* The bytes of a message. */
struct doorbell_body {
    uint64_t token;
    uint64_t epoch;
    uint64_t proof;
};

/* The storage that one struct msghdr points to. */
struct doorbell_buffer {
    struct doorbell_body body;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

/* The shard's number goes in the digits' top bits, which no name of the kernel's has. */
struct nf_doorbell_name nf_doorbell_of_shard(struct nf_doorbell_name first, uint32_t shard)
{
    for (char *digit = first.text + 1; shard > 0; digit++, shard >>= 1)
        *digit = (char)((uint8_t)*digit | (shard & 1) << 7);
    return first;
}

/* With a `given` size that has no room for a name, the kernel picks one. */
static int open_at(struct sockaddr_un *address, socklen_t given, struct nf_error *error)
{
    socklen_t size = sizeof *address;
    int doorbell = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (doorbell < 0 || bind(doorbell, (struct sockaddr *)address, given) != 0 ||
        getsockname(doorbell, (struct sockaddr *)address, &size) != 0) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot open a local socket: %s",
                     nf_errno_text(errno));
        nf_close(&doorbell);
    }
    return doorbell;
}

int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int doorbell = open_at(&address, sizeof address.sun_family, error);

    memcpy(name->text, address.sun_path, sizeof name->text);
    return doorbell;
}

int nf_doorbell_open_as(struct nf_doorbell_name name, struct nf_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    memcpy(address.sun_path, name.text, sizeof name.text);
    return open_at(&address, ADDRESS_SIZE, error);
}

/* The control part has room for exactly one descriptor, so the kernel closes any others. */
static struct msghdr describe(struct doorbell_buffer *buffer)
{
    buffer->part = (struct iovec){&buffer->body, sizeof buffer->body};
    return (struct msghdr){.msg_iov = &buffer->part,
                           .msg_iovlen = 1,
                           .msg_control = buffer->control,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
}

int nf_doorbell_send(int doorbell, const struct nf_doorbell_name *to,
                     const struct nf_doorbell_message *message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct doorbell_buffer buffer = {.body = {message->token, message->epoch, message->proof}};
    struct msghdr header = describe(&buffer);

    memcpy(address.sun_path + 1, to->text + 1, sizeof to->text - 1);
    header.msg_name = &address;
    header.msg_namelen = ADDRESS_SIZE;
    if (message->fd >= 0) {
        struct cmsghdr *rights = header.msg_control;

        rights->cmsg_len = CMSG_LEN(sizeof message->fd);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), &message->fd, sizeof message->fd);
    } else {
        header.msg_control = NULL;
        header.msg_controllen = 0;
    }
    return sendmsg(doorbell, &header, MSG_NOSIGNAL) < 0 ? errno : 0;
}

struct nf_doorbell_message nf_doorbell_receive(int doorbell)
{
    struct doorbell_buffer buffer = {0};
    struct msghdr header = describe(&buffer);
    struct nf_doorbell_message message = {.fd = -1};
    ssize_t size = recvmsg(doorbell, &header, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = (const void *)buffer.control;

    if (rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof message.fd))
        memcpy(&message.fd, CMSG_DATA(rights), sizeof message.fd);
    else
        message.fd_lost = header.msg_flags & MSG_CTRUNC;
    if (size == sizeof buffer.body) {
        message.token = buffer.body.token;
        message.epoch = (uint16_t)buffer.body.epoch;
        message.proof = buffer.body.proof;
    }
    return message;
}
