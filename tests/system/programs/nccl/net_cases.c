/* The cases with both ends in one process. As in NCCL, one thread connects, registers and closes,
 * and others move the messages. */
#include "net_cases.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "net_plugin.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define SLOT_SIZE (NF_MIB / 2 + 16)
#define MESSAGES 160
#define HUGE_SIZE (64 * NF_MIB) /* More than the sockets' buffers hold. */
#define UNTOUCHED ((char)0xee)
#define DESCRIPTORS_MAX 4096
#define STRANGERS 300
#define MANY 200
#define TOKEN_OFFSET 4 /* In a handle. */
#define TOKEN_SIZE 16
#define HELLO_SIZE 84
#define LATENESS (4 * NF_SECOND) /* More than the shortest NETFOLD_TIMEOUT. */

struct pair {
    struct end sender;
    struct end receiver;
};

/* The handle is copied, as it is on its way to another rank. */
static struct pair open_pair(size_t buffer_size)
{
    char handle[NCCL_HANDLE_SIZE];
    char copy[NCCL_HANDLE_SIZE];
    void *listener = net_listen(handle);

    EXPECT(!net_accept(listener));
    memcpy(copy, handle, sizeof copy);
    struct end sender = open_sender(copy, buffer_size);
    return (struct pair){sender, open_receiver(listener, buffer_size)};
}

static void close_pair(struct pair *pair)
{
    close_end(&pair->sender);
    close_end(&pair->receiver);
}

static void exchange(const struct pair *pair, size_t size)
{
    fill(pair->sender.buffer, size, 1, 0);
    void *requests[] = {net_post(&pair->sender, pair->sender.buffer, size),
                        net_post(&pair->receiver, pair->receiver.buffer, size)};

    for (int done[2] = {0}, i = 0; !done[0] || !done[1]; i = !i)
        if (!done[i])
            CALL(net_test(requests[i], &done[i], NULL));
    check(pair->receiver.buffer, size, 1, 0);
}

static size_t count_paths(const char *pattern)
{
    glob_t paths = {0};

    EXPECT(glob(pattern, 0, NULL, &paths) == 0);
    size_t count = paths.gl_pathc;
    globfree(&paths);
    return count;
}

static int socket_option(int fd, int option)
{
    int value = 0;
    socklen_t size = sizeof value;

    return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 ? value : 0;
}

/* It also checks that no other program would inherit one. */
static unsigned count_sockets(void)
{
    unsigned count = 0;

    for (int fd = STDERR_FILENO + 1; fd < DESCRIPTORS_MAX; fd++) {
        if (socket_option(fd, SO_TYPE) == SOCK_STREAM) {
            EXPECT(fcntl(fd, F_GETFD) == FD_CLOEXEC);
            count++;
        }
    }
    return count;
}

/* ---- Messages of every kind, with as many outstanding as NCCL may have ---- */

static atomic_uint finished_ends;

static size_t size_of(unsigned message)
{
    static const size_t sizes[] = {0,     1,      524288, 8,      32768,  32769, 0,
                                   65535, 131072, 131073, 300001, 524287, 4096};

    return sizes[message % NF_LENGTH(sizes)];
}

static char *slot(const struct end *end, unsigned message)
{
    return end->buffer + message % NCCL_REQUESTS_MAX * SLOT_SIZE;
}

static void *post_message(const struct end *end, unsigned message)
{
    if (end->sends)
        fill(slot(end, message), size_of(message), 1, message);
    else
        slot(end, message)[size_of(message)] = UNTOUCHED;
    return net_post(end, slot(end, message), end->sends ? size_of(message) : SLOT_SIZE);
}

static void complete_message(const struct end *end, unsigned message, void *request)
{
    int size = -1;

    CALL(net_wait(request, &size));
    EXPECT((size_t)size == size_of(message));
    if (!end->sends) {
        check(slot(end, message), size_of(message), 1, message);
        EXPECT(slot(end, message)[size] == UNTOUCHED);
    }
}

static void *move_messages(void *argument)
{
    const struct end *end = argument;
    void *requests[NCCL_REQUESTS_MAX];

    for (unsigned done = 0, posted = 0; done < MESSAGES; done++) {
        for (; posted < MESSAGES && posted < done + NCCL_REQUESTS_MAX; posted++)
            requests[posted % NCCL_REQUESTS_MAX] = post_message(end, posted);
        if (done == 0)
            EXPECT(!net_post(end, end->buffer, 0));
        complete_message(end, done, requests[done % NCCL_REQUESTS_MAX]);
    }
    finished_ends++;
    return NULL;
}

/* Meanwhile other buffers come and go, which must disturb no message. */
static void messages(void)
{
    struct pair pair = open_pair(NCCL_REQUESTS_MAX * SLOT_SIZE);
    struct end *ends[] = {&pair.sender, &pair.receiver};
    pthread_t threads[2];
    char other[64];

    printf("sockets=%u\n", count_sockets() / 2);
    for (int i = 0; i < 2; i++)
        EXPECT(pthread_create(&threads[i], NULL, move_messages, ends[i]) == 0);
    for (int i = 0; finished_ends < 2; i = !i) {
        net_deregister(ends[i], net_register(ends[i], other, sizeof other));
        usleep(200);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    close_pair(&pair);
}

/* ---- Ends ---- */

static void too_long(void)
{
    struct pair pair = open_pair(HUGE_SIZE);
    void *sent = net_post(&pair.sender, pair.sender.buffer, HUGE_SIZE);

    pair.receiver.buffer[0] = UNTOUCHED;
    EXPECT(net_wait(net_post(&pair.receiver, pair.receiver.buffer, 1000), NULL) ==
           NCCL_INVALID_USAGE);
    EXPECT(pair.receiver.buffer[0] == UNTOUCHED);
    EXPECT(net_wait(sent, NULL) == NCCL_REMOTE_ERROR);
    close_pair(&pair);
}

/* What a sender has completed arrives, though it closes before the receiver looks. */
static void early_close(void)
{
    const size_t size = 40000;
    struct pair pair = open_pair(3 * size);
    void *requests[3];

    fill(pair.sender.buffer, 2 * size, 1, 0);
    for (size_t i = 0; i < 2; i++)
        requests[i] = net_post(&pair.sender, pair.sender.buffer + i * size, size);
    for (size_t i = 0; i < 2; i++)
        CALL(net_wait(requests[i], NULL));
    close_end(&pair.sender);
    for (size_t i = 0; i < 3; i++)
        requests[i] = net_post(&pair.receiver, pair.receiver.buffer + i * size, size);
    for (size_t i = 0; i < 2; i++)
        CALL(net_wait(requests[i], NULL));
    check(pair.receiver.buffer, 2 * size, 1, 0);
    EXPECT(net_wait(requests[2], NULL) == NCCL_REMOTE_ERROR);
    close_end(&pair.receiver);
}

/* Sanitizers see little of what the kernel copies. So the buffer is also overwritten, and neither
 * may that reach the receiver, nor a message the buffer. */
static void tear_down(bool the_sender)
{
    struct pair pair = open_pair(HUGE_SIZE);
    struct end *leaving = the_sender ? &pair.sender : &pair.receiver;
    struct end *staying = the_sender ? &pair.receiver : &pair.sender;
    void *staying_request = net_post(staying, staying->buffer, HUGE_SIZE);
    void *leaving_request = net_post(leaving, leaving->buffer, HUGE_SIZE);
    int done = 0;

    CALL(net_test(leaving_request, &done, NULL));
    if (!done)
        CALL(net_test(staying_request, &done, NULL));
    net_deregister(leaving, leaving->region);
    memset(leaving->buffer, UNTOUCHED, HUGE_SIZE);
    nccl_result result = done ? NCCL_SUCCESS : net_wait(staying_request, NULL);
    EXPECT(result == NCCL_REMOTE_ERROR || result == NCCL_SUCCESS); /* Workers may be that quick. */
    net_deregister(staying, staying->region);
    EXPECT(!memchr(leaving->buffer, 0, HUGE_SIZE) &&
           !memchr(staying->buffer, UNTOUCHED, HUGE_SIZE));
    free(leaving->buffer);
    free(staying->buffer);
    net_close(leaving);
    net_close(staying);
}

static void teardown(void)
{
    tear_down(true);
    tear_down(false);
}

/* ---- Connecting ---- */

static int connect_stranger(void)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    int listening = 0;

    while (!socket_option(listening, SO_ACCEPTCONN))
        EXPECT(++listening < DESCRIPTORS_MAX);
    EXPECT(getsockname(listening, (struct sockaddr *)&address, &size) == 0);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EXPECT(fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0);
    return fd;
}

/* Some say nothing, some too little, and some enough to be taken for any socket but for the token.
 */
static void strangers(void)
{
    char handle[NCCL_HANDLE_SIZE];
    void *listener = net_listen(handle);
    int fds[STRANGERS];

    close(connect_stranger());
    for (int i = 0; i < STRANGERS; i++) {
        char junk[2 * HELLO_SIZE];
        size_t size = i < 9 ? sizeof junk : (size_t)i % 2;

        memset(junk, i, sizeof junk);
        fds[i] = connect_stranger();
        EXPECT(write(fds[i], junk, size) == (ssize_t)size);
        EXPECT(!net_accept(listener));
    }
    struct end sender = open_sender(handle, NF_MIB);
    struct pair pair = {sender, open_receiver(listener, NF_MIB)};
    exchange(&pair, NF_MIB);
    close_pair(&pair);
    for (int i = 0; i < STRANGERS; i++)
        close(fds[i]);
}

/* Connects one of a sender's sockets, since the plugin cannot be stopped between two of them.
 * The hello is one of NETFOLD_ENCRYPT=off. */
static int connect_socket(const char *handle, char index)
{
    char hello[HELLO_SIZE] = {0};
    int fd = connect_stranger();

    memcpy(hello, handle + TOKEN_OFFSET, TOKEN_SIZE);
    hello[TOKEN_SIZE] = index;
    EXPECT(write(fd, hello, sizeof hello) == sizeof hello);
    return fd;
}

static void expect_accept_to_fail(void *listener)
{
    void *receiver = NULL;
    nccl_result result = NCCL_SUCCESS;

    while ((result = net_try_accept(listener, &receiver)) == NCCL_SUCCESS && !receiver)
        usleep(1000);
    EXPECT(result == NCCL_REMOTE_ERROR && !receiver);
    net_close_listener(listener);
}

static void expect_accept_to_wait(void *listener)
{
    EXPECT(!net_accept(listener));
    for (nf_time start = nf_now(); nf_now() - start < LATENESS; usleep(1000))
        EXPECT(!net_accept(listener));
    EXPECT(!net_accept(listener));
}

static void absent_sender(void)
{
    char handle[NCCL_HANDLE_SIZE];

    expect_accept_to_fail(net_listen(handle));
}

static void late_sender(void)
{
    char handle[NCCL_HANDLE_SIZE];
    void *listener = net_listen(handle);

    expect_accept_to_wait(listener);
    struct end sender = open_sender(handle, NF_MIB);
    struct pair pair = {sender, open_receiver(listener, NF_MIB)};
    exchange(&pair, NF_MIB);
    close_pair(&pair);
}

static void half_connected(void)
{
    char handle[NCCL_HANDLE_SIZE];
    void *listener = net_listen(handle);

    close(connect_socket(handle, 1));
    expect_accept_to_fail(listener);
}

/* It pauses after the first of its three sockets, and closes that before the others arrive. */
static void slow_sender(void)
{
    char handle[NCCL_HANDLE_SIZE];
    void *listener = net_listen(handle);
    int first = connect_socket(handle, 0);

    expect_accept_to_wait(listener);
    close(first);
    EXPECT(!net_accept(listener));
    close(connect_socket(handle, 1));
    close(connect_socket(handle, 2));
    struct end receiver = open_receiver(listener, 1);
    close_end(&receiver);
}

static void bad_handles(void)
{
    char handle[NCCL_HANDLE_SIZE] = {0};
    void *sender = NULL;
    nccl_result result = NCCL_SUCCESS;

    EXPECT(net_connect(handle, &sender) == NCCL_INVALID_USAGE);
    net_close_listener(net_listen(handle));
    while (result == NCCL_SUCCESS && !sender)
        result = net_connect(handle, &sender);
    EXPECT(result != NCCL_SUCCESS && !sender);
}

static void many(void)
{
    static struct pair pairs[MANY];
    const size_t size = 160 * NF_KIB;
    struct rlimit limit;

    EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < MANY; i++)
        pairs[i] = open_pair(size);
    for (int i = 0; i < MANY; i++)
        exchange(&pairs[i], size);
    printf("threads=%zu\n", count_paths("/proc/self/task/*"));
    for (int i = 0; i < MANY; i++)
        close_pair(&pairs[i]);
}

bool run_in_one_process(const char *name)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"messages", messages},
        {"too-long", too_long},
        {"early-close", early_close},
        {"teardown", teardown},
        {"strangers", strangers},
        {"bad-handles", bad_handles},
        {"many", many},
        {"absent-sender", absent_sender},
        {"late-sender", late_sender},
        {"half-connected", half_connected},
        {"slow-sender", slow_sender},
    };

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        if (strcmp(name, cases[i].name) == 0) {
            cases[i].run();
            EXPECT(count_sockets() == 0);
            return true;
        }
    }
    return false;
}
