/* The same packets go to a plain node, and over a veth pair to one that the kernel shares. All that
 * they send must be the same, down to each frame's trailer and checksums. */
#include "agg/xdp/lane.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "frames.h"
#include "net/socket.h"
#include "reduce/types.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOKEN UINT64_C(0x1122334455667788)
#define WINDOW 4
#define OWN 200 /* the last byte of the node's address */
#define SENT_MAX (NF_CHILDREN_MAX + 1)
#define TIMEOUT (60 * NF_SECOND)

struct setting {
    bool v6;
    bool root;
    bool generic;
    bool tap;
    uint8_t traffic_class;
    uint32_t children;
    uint32_t block;
};

struct engine {
    struct nf_sink sink;
    struct nf_node *node;
    struct nf_counters counters;
    uint64_t verdicts[NF_VERDICT_COUNT];
    uint32_t count;
    struct frame sent[SENT_MAX];
};

static struct setting setting;
static struct engine plain;
static struct engine shared;
static struct nf_xdp *xdp;
static struct nf_xdp_region region;
static int wire = -1;  /* the other end of the link */
static int stack = -1; /* gets what the kernel's engine lets through */

/* ---- The rig ---- */

static struct nf_address address_of(uint32_t host, uint16_t port)
{
    struct nf_address v4 = {{[10] = 0xff, 0xff, 198, 18, 0, (uint8_t)host}, .port = port};
    struct nf_address v6 = {{0xfd, 0x6e, [15] = (uint8_t)host}, .port = port};

    return setting.v6 ? v6 : v4;
}

static void address(struct udp_datagram *datagram, uint32_t neighbour)
{
    datagram->from = address_of(1 + neighbour, (uint16_t)(5000 + neighbour));
    datagram->to = address_of(OWN, neighbour == NF_PARENT ? 40000 : 7411);
}

static struct nf_route route_of(const struct udp_datagram *arrival)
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

/* It passes over the kernel's own multicasts. */
static bool take_frame(int fd, struct frame *frame, int milliseconds)
{
    while (poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1) {
        frame->size = (size_t)read(fd, frame->bytes, sizeof frame->bytes);
        if (frame->bytes[0] == 2)
            return true;
    }
    return false;
}

static void inject(const struct frame *frame)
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
static void set_up(struct setting chosen)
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

static int tear_down(void **state)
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

static uint64_t taken_by_kernel(void)
{
    struct nf_xdp_counts counts = nf_xdp_count(xdp);

    return counts.verdicts[NF_ACCEPTED] + counts.verdicts[NF_DUPLICATE] + counts.verdicts[NF_STALE];
}

/* One that the kernel does not take must come through as it was. */
static bool kernel_takes(const struct frame *frame)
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

static bool play(const struct udp_datagram *datagram)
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

/* ---- Traces ---- */

static bool one_in(uint64_t *random, uint64_t count)
{
    return nf_random(random) % count == 0;
}

/* The operation depends on the sequence alone. One in eight is not for the kernel. */
static void write_block(struct udp_datagram *datagram, uint32_t sequence, uint64_t *random)
{
    static const uint16_t ops[] = {NETFOLD_SUM,  NETFOLD_MIN, NETFOLD_MAX,
                                   NETFOLD_BAND, NETFOLD_BOR, NETFOLD_BXOR};
    struct nf_header *header = &datagram->header;
    uint64_t own = sequence;

    *header = (struct nf_header){TOKEN,
                                 .sequence = sequence,
                                 .signature = sequence,
                                 .weight = 1,
                                 .batch = 9,
                                 .epoch = 1,
                                 .lane = 3,
                                 .op = ops[nf_random(&own) % NF_LENGTH(ops)],
                                 .version = NF_PROTOCOL_VERSION,
                                 .kind = NF_CONTRIBUTION};
    header->type = (uint8_t)(header->op >= NETFOLD_BAND ? nf_random(&own) % 8
                                                        : NETFOLD_INT32 + nf_random(&own) % 4);
    if (one_in(&own, 16)) {
        header->op = NETFOLD_SUM;
        header->type = one_in(&own, 2) ? NETFOLD_INT16 : NETFOLD_FLOAT16;
    }
    header->flags = one_in(&own, 16) ? NF_ORDERED : 0;
    uint32_t size = nf_type_size(header->type);
    datagram->length = one_in(&own, 2)
                           ? setting.block
                           : (uint32_t)(nf_random(&own) % (setting.block / size)) * size;
    for (uint32_t i = 0; i < datagram->length; i++)
        datagram->payload[i] = (uint8_t)nf_random(random);
}

/* Any neighbour says anything about a block near the oldest open one. So packets come late, early,
 * twice or not at all. */
static void draw(struct udp_datagram *datagram, uint32_t oldest, uint64_t *random)
{
    static const uint8_t downwards[] = {NF_RESULT, NF_RESULT, NF_REQUEST, NF_PENDING};
    struct nf_header *header = &datagram->header;
    bool from_parent = !setting.root && one_in(random, 5);

    write_block(datagram,
                oldest +
                    (one_in(random, 30) ? -9U : (uint32_t)(nf_random(random) % (WINDOW + 1)) - 1),
                random);
    header->child = (uint16_t)(nf_random(random) % setting.children);
    address(datagram, from_parent ? NF_PARENT : header->child);
    datagram->traffic_class = one_in(random, 50) ? NF_ECN_CE : NF_ECN_ECT0;
    if (from_parent || one_in(random, 5)) {
        header->kind = from_parent ? downwards[nf_random(random) % 4] : NF_PROBE;
        header->flags = (uint8_t)(nf_random(random) & (NF_RESENT | NF_DONE | NF_STALLED));
        header->stamp = plain.node->stamp - (uint32_t)(nf_random(random) % 4);
    }
    if (header->kind == NF_RESULT) /* Only the plain node would compress what follows. */
        header->flags &= (uint8_t)~NF_COMPRESS;
    if (header->kind != NF_CONTRIBUTION && header->kind != NF_RESULT) {
        header->attempt = (uint32_t)(nf_random(random) % 6);
        datagram->length = 0;
    }
    if (header->kind == NF_CONTRIBUTION) {
        header->flags |=
            (one_in(random, 6) ? NF_UNWANTED : 0) | (one_in(random, 50) ? NF_REPAIRED : 0);
        header->signature += one_in(random, 30 * (uint64_t)setting.children);
        datagram->length *= !one_in(random, 8);
    }
}

TEST(a_trace_gives_the_same_packets)
{
    struct udp_datagram datagram;
    uint64_t random = 1;
    uint32_t count = 20000;

    set_up(*(const struct setting *)*state);
    uint32_t oldest = plain.node->config.first_sequence;
    for (uint32_t i = 0; i < count; i++) {
        draw(&datagram, oldest, &random);
        play(&datagram);
        while (nf_slot_of(plain.node, oldest)->sequence == oldest &&
               nf_slot_of(plain.node, oldest)->state == NF_FINISHED)
            oldest++;
    }
    struct nf_xdp_counts kernel = nf_xdp_count(xdp);
    for (unsigned verdict = NF_ACCEPTED; verdict <= NF_STALE; verdict++) {
        assert_true(kernel.verdicts[verdict] > shared.verdicts[verdict]);
        assert_int_equal(kernel.verdicts[verdict] + shared.verdicts[verdict],
                         plain.verdicts[verdict]);
    }
    assert_true(kernel.result_bytes > shared.counters.result_bytes && kernel.resent_bytes > 0);
    assert_int_equal(kernel.folded_bytes + shared.counters.folded_bytes,
                     plain.counters.folded_bytes);
    assert_int_equal(kernel.result_bytes + shared.counters.result_bytes,
                     plain.counters.result_bytes);
    assert_int_equal(kernel.resent_bytes + shared.counters.resent_bytes,
                     plain.counters.resent_bytes);
    assert_true(oldest < count); /* it has wrapped */
}

/* ---- What it must leave alone ---- */

enum damage {
    CUT_SHORT,
    NO_WHOLE_HEADER,
    FRAGMENT,
    IP_HEADER,
    UDP_LENGTH,
    OTHER_PROTOCOL,
    OTHER_TOKEN,
    OTHER_VERSION,
    OTHER_HOST,
    OTHER_SENDER,
    DAMAGES
};

static void spoil(struct frame *frame, enum damage damage)
{
    uint8_t *ip = frame->bytes + ETHERNET;
    uint8_t *udp = frame_udp(frame);
    uint8_t *const flips[DAMAGES] = {
        [IP_HEADER] = setting.v6 ? ip + 5 : ip + 8,
        [UDP_LENGTH] = udp + 5,
        [OTHER_PROTOCOL] = setting.v6 ? ip + 6 : ip + 9,
        [OTHER_TOKEN] = udp + 8,
        [OTHER_VERSION] = udp + 8 + offsetof(struct nf_header, version),
        [OTHER_HOST] = udp - 1,
        [OTHER_SENDER] = udp + 1,
    };

    if (flips[damage])
        *flips[damage] ^= 8;
    if (damage == FRAGMENT)
        ip[6] = setting.v6 ? 44 : 0x20;
    if (damage != IP_HEADER)
        frame_seal(frame);
    if (damage <= NO_WHOLE_HEADER)
        frame->size = damage == CUT_SHORT ? frame->size - 1 : (size_t)(udp + 30 - frame->bytes);
}

/* Writes a child's contribution to the lane's first block, or to a later one. */
static void write_sum(struct udp_datagram *datagram, uint16_t child, uint32_t block)
{
    *datagram = (struct udp_datagram){
        .header = {TOKEN, .sequence = plain.node->config.first_sequence + block, .weight = 1,
                   .epoch = 1, .lane = 3, .child = child, .op = NETFOLD_SUM,
                   .version = NF_PROTOCOL_VERSION, .kind = NF_CONTRIBUTION, .type = NETFOLD_INT32},
        .length = (uint32_t)nf_min(setting.block, 300),
        .payload = {1, 2, 3}};
    address(datagram, child);
}

/* Child 0's second contribution, after a first from which the daemon has noted its ends. */
static void write_second(struct frame *frame)
{
    struct udp_datagram datagram;

    write_sum(&datagram, 0, 0);
    assert_false(play(&datagram));
    write_sum(&datagram, 0, 1);
    frame_write(frame, &datagram);
}

/* Afterwards the kernel knows a root's two children, and block 1 lacks only the `last` one. */
static void await_last_child(struct udp_datagram *last)
{
    for (uint16_t child = 0; child < 2; child++) {
        write_sum(last, child, 0);
        assert_false(play(last));
    }
    write_sum(last, 0, 1);
    assert_true(play(last));
    write_sum(last, 1, 1);
}

static void assert_kernel_completes(const struct udp_datagram *last)
{
    assert_true(play(last));
    assert_int_equal(shared.count, 2);
}

TEST(bad_and_foreign_packets_pass_and_change_no_slot)
{
    struct frame good;

    set_up(*(const struct setting *)*state);
    write_second(&good);
    void *before = memcpy(test_malloc(region.size), region.memory, region.size);
    for (enum damage damage = 0; damage < DAMAGES; damage++) {
        struct frame bad = good;

        spoil(&bad, damage);
        assert_false(kernel_takes(&bad));
        assert_memory_equal(region.memory, before, region.size);
    }
    assert_true(kernel_takes(&good));
    assert_memory_not_equal(region.memory, before, region.size);
    test_free(before);
}

TEST(damage_to_any_byte_of_a_datagram_is_found)
{
    struct frame good;

    set_up(*(const struct setting *)*state);
    write_second(&good);
    for (size_t at = (size_t)(frame_udp(&good) + 8 - good.bytes); at < good.size; at++) {
        struct frame bad = good;

        bad.bytes[at] ^= (uint8_t)(1 << at % 8);
        frame_write_checksums(&bad);
        assert_false(kernel_takes(&bad));
    }
    assert_true(kernel_takes(&good));
}

/* Returns the frame with the first two 16-bit words of its payload swapped. */
static struct frame with_swapped_words(const struct udp_datagram *datagram)
{
    struct frame frame;

    frame_write(&frame, datagram);
    uint8_t *udp = frame_udp(&frame);
    uint8_t *payload = udp + 8 + NF_HEADER_SIZE;
    uint16_t first = get16(payload);

    put16(payload, get16(payload + 2));
    put16(payload + 2, first);
    assert_int_equal(sum16(udp, get16(udp + 4), frame_pseudo_sum(&frame)), 0xffff);
    return frame;
}

TEST(swapped_words_pass_udps_checksum_and_change_no_result)
{
    struct udp_datagram last;

    set_up(*(const struct setting *)*state);
    await_last_child(&last);
    struct frame swapped = with_swapped_words(&last);
    assert_false(kernel_takes(&swapped));
    assert_kernel_completes(&last);
}

/* Between XDP and tc, this protocol number says that the trailer has been checked. */
TEST(a_frame_from_the_wire_cannot_pass_for_a_checked_one)
{
    struct udp_datagram last;

    set_up(*(const struct setting *)*state);
    await_last_child(&last);
    struct frame unchecked = with_swapped_words(&last);
    unchecked.bytes[ETHERNET + (setting.v6 ? 6 : 9)] = 253;
    inject(&unchecked);
    assert_kernel_completes(&last);
}

TEST(a_child_is_pinned_to_its_address)
{
    struct udp_datagram last;

    set_up(*(const struct setting *)*state);
    await_last_child(&last);
    struct nf_address elsewhere[] = {address_of(99, last.from.port),
                                     address_of(last.from.ip[15], 99)};
    for (size_t i = 0; i < 2 * NF_LENGTH(elsewhere); i++) {
        struct udp_datagram stranger = last;

        stranger.from = elsewhere[i / 2];
        stranger.payload[0]++;
        assert_false(play(&stranger));
    }
    assert_int_equal(shared.verdicts[NF_MALFORMED], 2 * NF_LENGTH(elsewhere));
    assert_kernel_completes(&last);
}

/* A virtual device may deliver either with an unfinished checksum. */
TEST(a_packet_needs_no_udp_checksum_and_a_batch_is_the_daemons)
{
    struct frame frame;
    struct frame batch;
    struct udp_datagram pair;

    set_up(*(const struct setting *)*state);
    write_second(&frame);
    uint8_t *udp = frame_udp(&frame);
    size_t size = get16(udp + 4) - 8U;

    write_sum(&pair, 0, 1);
    pair.length += (uint32_t)size;
    frame_write(&batch, &pair);
    memcpy(frame_udp(&batch) + 8, udp + 8, size);
    memcpy(frame_udp(&batch) + 8 + size, udp + 8, size);
    put16(frame_udp(&batch) + 6, frame_pseudo_sum(&batch));
    assert_false(kernel_takes(&batch));
    put16(udp + 6, frame_pseudo_sum(&frame));
    assert_true(kernel_takes(&frame));
}

static const struct nf_xdp_lane *shared_lane(void)
{
    return NF_CONTAINER(shared.node, struct nf_xdp_lane, node);
}

/* A bridge takes the tag out of the frame, as most devices do. */
TEST(a_tagged_packet_is_the_daemons)
{
    struct frame frame;
    struct frame passed;

    set_up(*(const struct setting *)*state);
    write_second(&frame);
    struct frame tagged = {frame.size + 4, {[12] = 0x81, [15] = 10}};
    memcpy(tagged.bytes, frame.bytes, 12);
    memcpy(tagged.bytes + 16, frame.bytes + 12, frame.size - 12);
    inject(&tagged);
    assert_true(take_frame(stack, &passed, 60000) && frames_equal(&passed, &frame));
    assert_true(taken_by_kernel() == 0 && shared_lane()->reached[0] == 0);
    assert_true(kernel_takes(&frame) && shared_lane()->reached[0] == 1);
}

TEST(a_probe_by_another_way_makes_the_kernel_forget_the_link)
{
    struct frame frame;
    struct udp_datagram datagram;
    struct nf_packet probe = {{TOKEN, .epoch = 1, .lane = 3, .kind = NF_PROBE}};

    set_up(*(const struct setting *)*state);
    write_second(&frame);
    assert_true(kernel_takes(&frame) && shared_lane()->reached[0] == 1);
    address(&datagram, 0);
    struct nf_route from = route_of(&datagram);
    probe.header.sequence = plain.node->config.first_sequence;
    assert_int_equal(nf_xdp_receive(shared.node, &probe, &from, 7411), NF_ACCEPTED);
    assert_int_equal(shared_lane()->reached[0], 0);
}

TEST(a_locked_lane_and_a_withdrawn_job_are_the_daemons)
{
    struct frame frame;

    set_up(*(const struct setting *)*state);
    write_second(&frame);
    struct nf_xdp_lane *lane = NF_CONTAINER(shared.node, struct nf_xdp_lane, node);
    lane->locked = true;
    assert_false(kernel_takes(&frame));
    lane->locked = false;
    assert_true(kernel_takes(&frame));
    nf_xdp_withdraw(xdp, TOKEN);
    assert_false(kernel_takes(&frame));
}

/* ---- Loading ---- */

static void describe(int fd, void *info, uint32_t size)
{
    union bpf_attr query = {.info = {(uint32_t)fd, size, (uintptr_t)info}};

    assert_int_equal(syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &query, sizeof query.info), 0);
}

static uint32_t verified_instructions(int link)
{
    struct bpf_link_info attached = {0};
    struct bpf_prog_info program = {0};

    describe(link, &attached, sizeof attached);
    union bpf_attr query = {.prog_id = attached.prog_id};
    int fd = (int)syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &query, sizeof query.prog_id);

    describe(fd, &program, sizeof program);
    nf_close(&fd);
    return program.verified_insns;
}

/* It gives up after a million instructions, and one kernel's count may be several times another's.
 */
TEST(the_verifier_has_a_wide_margin)
{
    set_up(*(const struct setting *)*state);
    const struct nf_xdp_interface *interface = nf_xdp_interface(xdp, 0);
    for (size_t i = 0; i < NF_LENGTH(interface->links); i++)
        assert_in_range(verified_instructions(interface->links[i]), 1, 150000);
}

/* A filter stands in for it, and cannot be taken off, so this test is the last. */
TEST(an_old_kernel_is_named)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bpf, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct nf_error error;

    set_up(*(const struct setting *)*state);
    assert_int_equal(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){NF_LENGTH(code), code}), 0);
    assert_null(nf_xdp_open("wire", NF_MIB, 1, &error));
    assert_contains(error.message, "it takes 6.6 or later");
}

#define WITH(test, ...)                                                   \
    {                                                                     \
#test ": " #__VA_ARGS__, test, NULL, tear_down, &(struct setting) \
        {                                                                 \
            __VA_ARGS__                                                   \
        }                                                                 \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH(a_trace_gives_the_same_packets, .root = true, .children = 3, .block = 1440,
             .traffic_class = 0x6a),
        WITH(a_trace_gives_the_same_packets, .children = 2, .block = NF_BLOCK_MAX),
        WITH(a_trace_gives_the_same_packets, .v6 = true, .children = 4, .block = 1408,
             .traffic_class = 0xba),
        WITH(a_trace_gives_the_same_packets, .v6 = true, .root = true, .children = 64, .block = 32),
        WITH(a_trace_gives_the_same_packets, .generic = true, .children = 1, .block = 4000),
        WITH(bad_and_foreign_packets_pass_and_change_no_slot, .children = 2, .block = 1440),
        WITH(bad_and_foreign_packets_pass_and_change_no_slot, .v6 = true, .children = 2,
             .block = 64),
        WITH(damage_to_any_byte_of_a_datagram_is_found, .children = 2, .block = 1408),
        WITH(swapped_words_pass_udps_checksum_and_change_no_result, .root = true, .children = 2,
             .block = 1408),
        WITH(a_frame_from_the_wire_cannot_pass_for_a_checked_one, .v6 = true, .root = true,
             .children = 2, .block = 64),
        WITH(a_child_is_pinned_to_its_address, .root = true, .children = 2, .block = 64),
        WITH(a_packet_needs_no_udp_checksum_and_a_batch_is_the_daemons, .children = 2,
             .block = 1408),
        WITH(a_packet_needs_no_udp_checksum_and_a_batch_is_the_daemons, .generic = true,
             .children = 2, .block = 1408),
        WITH(a_packet_needs_no_udp_checksum_and_a_batch_is_the_daemons, .tap = true, .children = 2,
             .block = 1408),
        WITH(a_tagged_packet_is_the_daemons, .generic = true, .children = 2, .block = 64),
        WITH(a_probe_by_another_way_makes_the_kernel_forget_the_link, .children = 2, .block = 64),
        WITH(a_locked_lane_and_a_withdrawn_job_are_the_daemons, .children = 2, .block = 64),
        WITH(the_verifier_has_a_wide_margin, .children = 2, .block = 64),
        WITH(an_old_kernel_is_named, .children = 2, .block = 64),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
