/* On random traces, the kernel's engine sends what a plain node does. */
#include "reduce/types.h"
#include "xdp_rig.h"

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
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
