#include "transport/doorbell.h"

#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/un.h>

#define ADDRESS_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(struct nf_doorbell_name))

/* The bytes of a message. */
struct body {
    uint64_t token;
    uint64_t epoch;
};

/* The storage that one struct msghdr points to. */
struct envelope {
    struct body body;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    int doorbell = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (doorbell < 0 ||
        bind(doorbell, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        getsockname(doorbell, (struct sockaddr *)&address, &size) != 0) {
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot open a local socket: %s", strerror(errno));
        nf_close(&doorbell);
    }
    memcpy(name->text, address.sun_path, sizeof name->text);
    return doorbell;
}

/* The control part has room for exactly one descriptor, so the kernel closes any others. */
static struct msghdr describe(struct envelope *envelope)
{
    envelope->part = (struct iovec){&envelope->body, sizeof envelope->body};
    return (struct msghdr){.msg_iov = &envelope->part,
                           .msg_iovlen = 1,
                           .msg_control = envelope->control,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
}

int nf_doorbell_send(int doorbell, const struct nf_doorbell_name *to,
                     const struct nf_doorbell_message *message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct envelope envelope = {.body = {message->token, message->epoch}};
    struct msghdr header = describe(&envelope);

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

static struct nf_doorbell_message parse(const struct mmsghdr *received, const struct body *body)
{
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&received->msg_hdr);
    struct nf_doorbell_message message = {.fd = -1};

    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&message.fd, CMSG_DATA(rights), sizeof message.fd);
    else
        message.fd_lost = received->msg_hdr.msg_flags & MSG_CTRUNC;
    if (received->msg_len == sizeof *body) {
        message.token = body->token;
        message.epoch = (uint16_t)body->epoch;
    }
    return message;
}

unsigned nf_doorbell_receive(int doorbell, struct nf_doorbell_message messages[NF_DOORBELL_BATCH])
{
    struct envelope envelopes[NF_DOORBELL_BATCH];
    struct mmsghdr headers[NF_DOORBELL_BATCH];

    for (int i = 0; i < NF_DOORBELL_BATCH; i++)
        headers[i].msg_hdr = describe(&envelopes[i]);
    int count = recvmmsg(doorbell, headers, NF_DOORBELL_BATCH, MSG_CMSG_CLOEXEC, NULL);
    for (int i = 0; i < count; i++)
        messages[i] = parse(&headers[i], &envelopes[i].body);
    return count > 0 ? (unsigned)count : 0;
}
