/* Making a connection. The sender opens all its sockets at once, and begins each with a hello that
 * has the listener's token and the sender's offer. It waits for no answer, so neither end depends
 * on the other's calls. */
#include "base/clock.h"
#include "log.h"
#include "net.h"
#include "net/socket.h"
#include "net_connection.h"
#include "net_keys.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC 0x6e666e32 /* Changes with the format of handles, hellos or records. */
#define TOKEN_SIZE 16
#define SOCKETS_MAX (1 + NF_NET_STREAMS_MAX)
#define CANDIDATES_MAX (2 * SOCKETS_MAX)
#define ABANDONED_AFTER (600 * NF_SECOND)

struct handle {
    uint32_t magic;
    uint8_t token[TOKEN_SIZE];
    struct nf_net_settings settings;
    struct nf_address address;
    struct nf_net_offer offer;
};

/* The key depends on all that comes before the address, so nobody can change that unnoticed. */
#define CONTEXT_SIZE offsetof(struct handle, address)

_Static_assert(sizeof(struct handle) <= NCCL_HANDLE_SIZE, "NCCL has room for the handle");

struct hello {
    uint8_t token[TOKEN_SIZE];
    uint32_t index; /* Of the socket, in its connection. */
    struct nf_net_offer offer;
    uint8_t tag[NF_AEAD_TAG_SIZE]; /* Of all before it. */
};

/* A socket whose hello is on its way. */
struct handshake {
    struct nf_tcp tcp;
    struct hello hello;
    size_t moved;
};

/* Returns as nf_tcp_transfer(). */
static int move_hello(struct handshake *handshake)
{
    size_t size = sizeof handshake->hello;
    struct iovec rest = {(char *)&handshake->hello + handshake->moved, size - handshake->moved};
    int status = nf_tcp_transfer(&handshake->tcp, &rest, 1);

    handshake->moved = size - rest.iov_len;
    return status;
}

static nccl_result result_of(const struct nf_error *error)
{
    if (error->status == NETFOLD_ERR_INVALID || error->status == NETFOLD_ERR_KEY)
        return NCCL_INVALID_USAGE;
    return error->status == NETFOLD_ERR_PEER ? NCCL_REMOTE_ERROR : NCCL_SYSTEM_ERROR;
}

/* ---- The receiver's end ---- */

struct listener {
    int fd;
    struct handle handle;
    struct nf_net_keys keys;
    struct nf_error refusal;            /* Why a socket that showed the token was not admitted. */
    struct nf_tcp sockets[SOCKETS_MAX]; /* Those that have shown the token. */
    unsigned socket_count;
    struct handshake candidates[CANDIDATES_MAX]; /* The others, oldest first. */
    unsigned candidate_count;
    struct nf_address peer; /* The sender's, once a socket has shown the token. */
    nf_time accept_timeout; /* Counted from `first_call`. */
    nf_time first_call;     /* When accept first had to wait, or 0. */
    nf_time sender_lost;    /* When one of `sockets` was first seen to have ended, or 0. */
    bool warned;            /* The log has said that the sender is late. */
};

static bool open_listener(struct listener *listener, const struct nf_device *device,
                          struct nf_error *error)
{
    struct handle *handle = &listener->handle;

    handle->magic = MAGIC;
    handle->address = nf_address_from_sockaddr((const struct sockaddr *)&device->address);
    if (!nf_net_settings_read(device, &handle->settings, error) ||
        !nf_net_accept_timeout_read(&listener->accept_timeout, error) ||
        !nf_random_bytes(handle->token, TOKEN_SIZE, error) ||
        !nf_net_keys_init(&listener->keys, handle, CONTEXT_SIZE, error))
        return false;
    handle->offer = listener->keys.offer;
    listener->fd = nf_socket_open(NF_TCP_LISTEN, &handle->address, (struct nf_ports){0}, error);
    if (listener->fd < 0)
        return false;
    nf_tcp_configure(listener->fd, handle->settings.timeout);
    for (unsigned i = 0; i < SOCKETS_MAX; i++)
        listener->sockets[i].fd = -1;
    return true;
}

static void free_listener(struct listener *listener)
{
    if (listener)
        explicit_bzero(&listener->keys, sizeof listener->keys);
    free(listener);
}

nccl_result nf_net_listen(int device, void *handle, void **listener)
{
    const struct nf_device *found = nf_device(device);
    struct nf_error error;

    *listener = NULL;
    if (!found)
        return NCCL_INVALID_ARGUMENT;
    struct listener *self = calloc(1, sizeof *self);
    if (self ? !open_listener(self, found, &error) : !nf_fail_memory(&error)) {
        free_listener(self);
        return nf_nccl_warn(result_of(&error), "%s", error.message);
    }
    memset(handle, 0, NCCL_HANDLE_SIZE);
    memcpy(handle, &self->handle, sizeof self->handle);
    *listener = self;
    return NCCL_SUCCESS;
}

static struct nf_address peer_of(int fd)
{
    union nf_sockaddr name = {.v4 = {AF_INET}};
    socklen_t size = sizeof name;

    getpeername(fd, &name.any, &size);
    return nf_address_from_sockaddr(&name.any);
}

/* The first hello settles the key, so all sockets are one sender's. */
static bool check_hello(struct listener *listener, const struct hello *hello,
                        struct nf_error *error)
{
    struct nf_net_keys *keys = &listener->keys;
    uint8_t tag[sizeof hello->tag];

    return nf_net_keys_match(keys, &hello->offer, error) &&
           (listener->socket_count > 0 || nf_net_keys_agree(keys, &hello->offer, error)) &&
           nf_net_keys_sign(keys, hello, offsetof(struct hello, tag), tag, error) &&
           (CRYPTO_memcmp(tag, hello->tag, sizeof tag) == 0 ||
            nf_fail(error, NETFOLD_ERR_PEER, "its hello is damaged or forged"));
}

/* A stranger is ignored. One with the token is the sender, so its refusal fails the listener. */
static bool admit(struct listener *listener, const struct handshake *candidate)
{
    const struct hello *hello = &candidate->hello;

    if (CRYPTO_memcmp(hello->token, listener->handle.token, TOKEN_SIZE) != 0 ||
        hello->index > listener->handle.settings.streams || listener->sockets[hello->index].fd >= 0)
        return false;
    if (listener->socket_count == 0)
        listener->peer = peer_of(candidate->tcp.fd);
    if (!check_hello(listener, hello, &listener->refusal))
        return false;
    listener->sockets[hello->index] = candidate->tcp;
    listener->socket_count++;
    return true;
}

/* Admits or closes the socket once its hello is there. Returns false until then. */
static bool decide(struct listener *listener, struct handshake *candidate)
{
    int status = move_hello(candidate);

    if (status == EAGAIN)
        return false;
    if (status != 0 || !admit(listener, candidate))
        nf_tcp_close(&candidate->tcp);
    return true;
}

static void review_candidates(struct listener *listener)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < listener->candidate_count; i++)
        if (!decide(listener, &listener->candidates[i]))
            listener->candidates[kept++] = listener->candidates[i];
    listener->candidate_count = kept;
}

/* Silent strangers cannot keep the sender out, because the oldest makes room. */
static void add_candidate(struct listener *listener, int fd)
{
    struct handshake candidate = {{fd}};

    if (decide(listener, &candidate))
        return;
    if (listener->candidate_count == CANDIDATES_MAX) {
        nf_tcp_close(&listener->candidates[0].tcp);
        memmove(listener->candidates, listener->candidates + 1,
                --listener->candidate_count * sizeof candidate);
    }
    listener->candidates[listener->candidate_count++] = candidate;
}

/* Other errors of accept() are those of one incoming connection, which may be a stranger's. */
static bool is_exhaustion(int failure)
{
    return failure == EMFILE || failure == ENFILE || failure == ENOBUFS || failure == ENOMEM;
}

static bool has_lost_sender(const struct listener *listener)
{
    for (unsigned i = 0; i <= listener->handle.settings.streams; i++)
        if (listener->sockets[i].fd >= 0 && nf_tcp_has_ended(&listener->sockets[i]))
            return true;
    return false;
}

/* A sender may close as soon as it has connected, while some hellos are still on their way. So
 * they get one more timeout to arrive. */
static nccl_result check_partial_connection(struct listener *listener, nf_time now)
{
    const struct nf_net_settings *settings = &listener->handle.settings;

    if (!listener->sender_lost && has_lost_sender(listener))
        listener->sender_lost = now;
    if (!listener->sender_lost || now - listener->sender_lost < settings->timeout * NF_SECOND)
        return NCCL_SUCCESS;
    return nf_nccl_warn(
        NCCL_REMOTE_ERROR,
        "cannot accept from %s: it died or gave up after connecting %u of %u sockets",
        nf_address_format(&listener->peer).text, listener->socket_count, settings->streams + 1);
}

/* Until its first hello the sender is unknown, so a dead one looks like a late one. The deadline is
 * long, because NCCL has a rank exchange handles with many peers before it connects to any,
 * so a live sender can be held up by a third rank. */
static nccl_result check_absent_sender(struct listener *listener, nf_time now)
{
    const struct handle *handle = &listener->handle;
    nf_time waited = now - listener->first_call;

    if (waited >= listener->accept_timeout)
        return nf_nccl_warn(NCCL_REMOTE_ERROR,
                            "no rank connected to %s within NETFOLD_ACCEPT_TIMEOUT: the sender "
                            "is dead, cannot reach this port, or waits for another rank",
                            nf_address_format(&handle->address).text);
    if (listener->warned || waited < handle->settings.timeout * NF_SECOND)
        return NCCL_SUCCESS;
    listener->warned = true;
    return nf_nccl_warn(NCCL_SUCCESS,
                        "no rank has connected to %s for %u s: the sender is dead or late; "
                        "NETFOLD_ACCEPT_TIMEOUT limits this wait",
                        nf_address_format(&handle->address).text, handle->settings.timeout);
}

static nccl_result check_sender(struct listener *listener)
{
    nf_time now = nf_now();

    if (!listener->first_call)
        listener->first_call = now;
    return listener->socket_count > 0 ? check_partial_connection(listener, now)
                                      : check_absent_sender(listener, now);
}

nccl_result nf_net_accept(void *listener, void **receiver)
{
    struct listener *self = listener;
    const struct nf_net_settings *settings = &self->handle.settings;

    *receiver = NULL;
    review_candidates(self);
    for (unsigned i = 0; i < CANDIDATES_MAX && self->socket_count <= settings->streams; i++) {
        int fd = accept4(self->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0 && is_exhaustion(errno))
            return nf_nccl_warn(NCCL_SYSTEM_ERROR, "cannot accept a connection: %s",
                                strerror(errno));
        if (fd < 0)
            break;
        add_candidate(self, fd);
    }
    if (self->refusal.status != NETFOLD_OK)
        return nf_nccl_warn(result_of(&self->refusal), "cannot accept from %s: %s",
                            nf_address_format(&self->peer).text, self->refusal.message);
    if (self->socket_count <= settings->streams)
        return check_sender(self);
    self->socket_count = 0;
    return nf_net_connection_open(self->sockets, settings, nf_net_keys_secret(&self->keys),
                                  &self->peer, receiver);
}

nccl_result nf_net_close_listener(void *listener)
{
    struct listener *self = listener;

    if (!self)
        return NCCL_SUCCESS;
    for (unsigned i = 0; i < SOCKETS_MAX; i++)
        nf_tcp_close(&self->sockets[i]);
    for (unsigned i = 0; i < self->candidate_count; i++)
        nf_tcp_close(&self->candidates[i].tcp);
    nf_close(&self->fd);
    free_listener(self);
    return NCCL_SUCCESS;
}

/* ---- The sender's end ---- */

struct attempt {
    struct attempt *next;
    struct handle handle;
    struct nf_net_keys keys;
    struct nf_error mismatch; /* How the listener's offer differs from the sender's. */
    nf_time last_call;
    unsigned count;
    struct handshake handshakes[SOCKETS_MAX];
};

/* The attempts that wait for their next call. NCCL never says that it gives one up. */
static struct attempt *waiting;
static pthread_mutex_t waiting_lock = PTHREAD_MUTEX_INITIALIZER;

static void free_attempt(struct attempt *attempt)
{
    for (unsigned i = 0; i < attempt->count; i++)
        nf_tcp_close(&attempt->handshakes[i].tcp);
    explicit_bzero(&attempt->keys, sizeof attempt->keys);
    free(attempt);
}

static void suspend(struct attempt *attempt)
{
    pthread_mutex_lock(&waiting_lock);
    attempt->last_call = nf_now();
    attempt->next = waiting;
    waiting = attempt;
    pthread_mutex_unlock(&waiting_lock);
}

/* Returns NULL on the first call for a handle. It also frees abandoned attempts. */
static struct attempt *resume(const struct handle *handle)
{
    struct attempt *found = NULL;

    pthread_mutex_lock(&waiting_lock);
    nf_time now = nf_now();
    for (struct attempt **link = &waiting; *link && !found;) {
        struct attempt *attempt = *link;

        if (memcmp(attempt->handle.token, handle->token, TOKEN_SIZE) == 0) {
            *link = attempt->next;
            found = attempt;
        } else if (now - attempt->last_call > ABANDONED_AFTER) {
            *link = attempt->next;
            free_attempt(attempt);
        } else {
            link = &attempt->next;
        }
    }
    pthread_mutex_unlock(&waiting_lock);
    return found;
}

/* A sender whose offer does not match still sends its hellos, so that the listener learns why. */
static bool make_keys(struct attempt *attempt, struct nf_error *error)
{
    const struct handle *handle = &attempt->handle;

    return nf_net_keys_init(&attempt->keys, handle, CONTEXT_SIZE, error) &&
           (!nf_net_keys_match(&attempt->keys, &handle->offer, &attempt->mismatch) ||
            nf_net_keys_agree(&attempt->keys, &handle->offer, error));
}

static bool write_hello(const struct attempt *attempt, struct hello *hello, struct nf_error *error)
{
    *hello = (struct hello){.index = attempt->count, .offer = attempt->keys.offer};
    memcpy(hello->token, attempt->handle.token, TOKEN_SIZE);
    return nf_net_keys_sign(&attempt->keys, hello, offsetof(struct hello, tag), hello->tag, error);
}

static bool open_sockets(struct attempt *attempt, struct nf_error *error)
{
    struct handle *handle = &attempt->handle;

    for (; attempt->count <= handle->settings.streams; attempt->count++) {
        struct handshake *handshake = &attempt->handshakes[attempt->count];

        if (!write_hello(attempt, &handshake->hello, error))
            return false;
        int fd = nf_socket_open(NF_TCP_CONNECT, &handle->address, (struct nf_ports){0}, error);
        if (fd < 0)
            return false;
        nf_tcp_configure(fd, handle->settings.timeout);
        nf_tcp_limit_retries(fd, handle->settings.timeout);
        handshake->tcp = (struct nf_tcp){fd, .sends = true};
    }
    return true;
}

/* A socket that is still connecting takes no bytes, and one that has failed gives the cause. */
static int send_hellos(struct attempt *attempt)
{
    int outcome = 0;

    for (unsigned i = 0; i < attempt->count; i++) {
        int status = move_hello(&attempt->handshakes[i]);

        if (status == EAGAIN)
            outcome = EAGAIN;
        else if (status)
            return status;
    }
    return outcome;
}

static nccl_result finish(struct attempt *attempt, void **sender)
{
    const struct handle *handle = &attempt->handle;
    struct nf_tcp sockets[SOCKETS_MAX];

    for (unsigned i = 0; i < attempt->count; i++) {
        sockets[i] = attempt->handshakes[i].tcp;
        nf_tcp_limit_retries(sockets[i].fd, 0);
    }
    attempt->count = 0;
    nccl_result result = nf_net_connection_open(
        sockets, &handle->settings, nf_net_keys_secret(&attempt->keys), &handle->address, sender);
    free_attempt(attempt);
    return result;
}

static nccl_result give_up(struct attempt *attempt, nccl_result result, const char *cause)
{
    nf_nccl_warn(result, "cannot connect to %s: %s",
                 nf_address_format(&attempt->handle.address).text, cause);
    free_attempt(attempt);
    return result;
}

nccl_result nf_net_connect(int device, void *handle, void **sender)
{
    struct handle remote;
    struct nf_error error;

    (void)device; /* The route decides, as in NCCL's own net. */
    *sender = NULL;
    memcpy(&remote, handle, sizeof remote);
    if (remote.magic != MAGIC || !nf_net_settings_are_valid(&remote.settings))
        return nf_nccl_warn(NCCL_INVALID_USAGE,
                            "another rank uses a different net, or another version of netfold");
    struct attempt *attempt = resume(&remote);
    if (!attempt) {
        attempt = calloc(1, sizeof *attempt);
        if (!attempt)
            return nf_nccl_warn(NCCL_SYSTEM_ERROR, "out of memory");
        attempt->handle = remote;
        if (!make_keys(attempt, &error) || !open_sockets(attempt, &error))
            return give_up(attempt, result_of(&error), error.message);
    }
    int status = send_hellos(attempt);
    if (status == EAGAIN) {
        suspend(attempt);
        return NCCL_SUCCESS;
    }
    if (attempt->mismatch.status != NETFOLD_OK)
        return give_up(attempt, NCCL_INVALID_USAGE, attempt->mismatch.message);
    return status ? give_up(attempt, NCCL_REMOTE_ERROR, strerror(status)) : finish(attempt, sender);
}
