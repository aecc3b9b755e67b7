/* The packets that the kernel's engine must leave to the daemon. */
#include "xdp_rig.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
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
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
