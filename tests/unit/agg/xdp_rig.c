#include "xdp_rig.h"

#include "base/clock.h"
#include "net/socket.h"

#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN 200 /* The last byte of the node's address. */
#define TIMEOUT (60 * NF_SECOND)

struct setting setting;
struct engine plain;
struct engine shared;
struct nf_xdp *xdp;
struct nf_xdp_region region;
int stack = -1;
static int wire = -1; /* The other end of the link. */

/* ---- The link and the nodes ---- */

struct nf_address address_of(uint32_t host, uint16_t port)
{
    struct nf_address v4 = {{[10] = 0xff, 0xff, 198, 18, 0, (uint8_t)host}, .port = port};
    struct nf_address v6 = {{0xfd, 0x6e, [15] = (uint8_t)host}, .port = port};

    return setting.v6 ? v6 : v4;
}

void address(struct udp_datagram *datagram, uint32_t neighbour)
{
    datagram->from = address_of(1 + neighbour, (uint16_t)(5000 + neighbour));
    datagram->to = address_of(OWN, neighbour == NF_PARENT ? 40000 : 7411);
}

struct nf_route route_of(const struct udp_datagram *arrival)
{
    struct nf_route route = {arrival->from, .handle = arrival->to.port};

    memcpy(route.local, arrival->to.ip, sizeof route.local);
    return route;
}

static void keep(struct nf_sink *sink, const struct nf_send *send)
{
    struct engine *engine = (struct engine *)sink;
    struct udp_datagram datagram = {address_of(OWN, (uint16_t)send->route->handle),
                                    send->route->remote, *send->header, send->length,
                                    setting.traffic_class};

    assert_true(engine->count < SENT_MAX);
    if (send->length > 0)
        memcpy(datagram.payload, send->payload, send->length);
    frame_write(&engine->sent[engine->count++], &datagram);
}

static void run_shell(const char *line)
{
    char *command[] = {"sh", "-ec", (char *)line, NULL};
    char *variables[] = {"PATH=/usr/sbin:/sbin:/usr/bin:/bin", NULL};
    pid_t child = 0;
    int status = -1;

    assert_int_equal(posix_spawn(&child, "/bin/sh", NULL, NULL, command, variables), 0);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static int listen_on(const char *device)
{
    struct sockaddr_ll name = {AF_PACKET, htons(setting.v6 ? ETH_P_IPV6 : ETH_P_IP),
                               (int)if_nametoindex(device)};
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0);

    assert_int_equal(bind(fd, (struct sockaddr *)&name, sizeof name), 0);
    assert_true(nf_socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20));
    return fd;
}

bool take_frame(int fd, struct frame *frame, int milliseconds)
{
    while (poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1) {
        frame->size = (size_t)read(fd, frame->bytes, sizeof frame->bytes);
        if (frame->bytes[0] == 2)
            return true;
    }
    return false;
}

void inject(const struct frame *frame)
{
    assert_int_equal(write(wire, frame->bytes, frame->size), frame->size);
}

/* A link takes a moment to come up. */
static void await_link(void)
{
    struct udp_datagram datagram = {0};
    struct frame frame;
    struct frame heard;

    address(&datagram, 0);
    frame_write(&frame, &datagram);
    for (nf_time end = nf_now() + TIMEOUT; !take_frame(stack, &heard, 10);) {
        assert_true(nf_now() < end);
        if (write(wire, frame.bytes, frame.size) < 0)
            sched_yield();
    }
    while (take_frame(stack, &heard, 50))
        continue;
}

static void make_nodes(void)
{
    struct udp_datagram from_parent;
    struct nf_error error;

    address(&from_parent, NF_PARENT);
    struct nf_node_config config = {TOKEN,
                                    .epoch = 1,
                                    .lane = 3,
                                    .children = setting.children,
                                    .window = WINDOW,
                                    .block = setting.block,
                                    .first_sequence = UINT32_MAX - 20,
                                    .root = setting.root,
                                    .pins = true,
                                    .traffic_class = setting.traffic_class,
                                    .child = 5,
                                    .parent = route_of(&from_parent)};
    memset(&plain, 0, sizeof plain);
    memset(&shared, 0, sizeof shared);
    plain.sink.send = shared.sink.send = keep;
    plain.node = nf_node_create(&config, &plain.sink, &plain.counters);
    assert_true(nf_xdp_region_open(xdp, &region, &error));
    shared.node = nf_xdp_make_node(&region, &config, &shared.sink, &shared.counters);
    assert_true(nf_xdp_publish(xdp, TOKEN, &region, &error));
}

static void give_up(const char *reason)
{
    print_message("this system cannot run the XDP tests: %s\n", reason);
    skip();
}

static int open_tap(void)
{
    int fd = open("/dev/net/tun", O_RDWR);

    if (fd < 0)
        give_up("one needs /dev/net/tun");
    assert_int_equal(
        ioctl(fd, TUNSETIFF, &(struct ifreq){.ifr_name = "tap", .ifr_flags = IFF_TAP | IFF_NO_PI}),
        0);
    run_shell("ip link set dev tap address 02:00:00:00:00:c8 up");
    return fd;
}

/* A bridge has no native XDP. */
void set_up(struct setting chosen)
{
    const char *device = chosen.generic ? "bridge" : chosen.tap ? "tap" : "port";
    struct nf_error error;

    setting = chosen;
    if (unshare(CLONE_NEWNET) != 0)
        give_up("they need root");
    run_shell("ip link add wire mtu 9100 type veth peer port mtu 9100 address 02:00:00:00:00:c8;"
              "ip link set wire up; ip link set port up");
    if (chosen.generic)
        run_shell("ip link add bridge type bridge; ip link set dev port master bridge; ip link set "
                  "dev bridge up");
    wire = chosen.tap ? open_tap() : listen_on("wire");
    xdp = nf_xdp_open(device, NF_MIB, 1, &error);
    if (!xdp && (strstr(error.message, "not allowed") || strstr(error.message, "built without") ||
                 strstr(error.message, "a tcx link")))
        give_up(error.message);
    if (!xdp)
        fail_msg("%s", error.message);
    assert_int_equal(nf_xdp_interface(xdp, 0)->native, !chosen.generic);
    stack = listen_on(device);
    await_link();
    make_nodes();
}

int tear_down(void **state)
{
    (void)state;
    nf_node_destroy(plain.node);
    plain.node = NULL;
    nf_xdp_region_close(&region);
    nf_xdp_close(xdp);
    xdp = NULL;
    nf_close(&wire);
    nf_close(&stack);
    return 0;
}

/* ---- One packet through both ---- */

uint64_t taken_by_kernel(void)
{
    struct nf_xdp_counts counts = nf_xdp_count(xdp);

    return counts.verdicts[NF_ACCEPTED] + counts.verdicts[NF_DUPLICATE] + counts.verdicts[NF_STALE];
}

bool kernel_takes(const struct frame *frame)
{
    uint64_t before = taken_by_kernel();
    nf_time end = nf_now() + TIMEOUT;
    struct frame passed;

    inject(frame);
    while (!take_frame(stack, &passed, 0)) {
        if (taken_by_kernel() > before)
            return true;
        assert_true(nf_now() < end);
    }
    assert_true(frames_equal(&passed, frame));
    return false;
}

static bool was_sent(const struct frame *frame)
{
    for (uint32_t i = 0; i < shared.count; i++) {
        if (frames_equal(&shared.sent[i], frame))
            return true;
    }
    return false;
}

bool play(const struct udp_datagram *datagram)
{
    struct nf_packet packet = {datagram->header, datagram->payload, datagram->length};
    struct nf_route from = route_of(datagram);
    struct frame frame;

    packet.header.flags |= nf_ecn_of(datagram->traffic_class) == NF_ECN_CE ? NF_CONGESTED : 0;
    plain.count = shared.count = 0;
    plain.verdicts[nf_node_receive(plain.node, &packet, &from)]++;
    nf_node_flush(plain.node);
    frame_write(&frame, datagram);
    bool taken = kernel_takes(&frame);
    if (!taken)
        shared.verdicts[nf_xdp_receive(shared.node, &packet, &from, datagram->to.port)]++;
    nf_node_flush(shared.node);
    for (; taken && shared.count < plain.count; shared.count++)
        assert_true(take_frame(wire, &shared.sent[shared.count], 60000));
    assert_false(take_frame(wire, &frame, 0));
    assert_int_equal(shared.count, plain.count);
    for (uint32_t i = 0; i < plain.count; i++)
        assert_true(was_sent(&plain.sent[i]));
    return taken;
}
