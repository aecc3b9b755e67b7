/* Tests whether a path carries GSO batches and ECN, in both directions, before data relies on them.
 *
 * A round has a hello for each open question, and then a plain one as the control. A test passes
 * with its first good echo. It fails when several controls have come back without one, since loss
 * and congestion would not spare the controls alone. For ECN, this is RFC 9000's validation. */
#ifndef NF_PROTO_PATH_TEST_H
#define NF_PROTO_PATH_TEST_H

#include "proto/sink.h"

enum nf_path_fault {
    NF_PATH_DROPS_BATCHES = 1 << 0,
    NF_PATH_BREAKS_ECN = 1 << 1, /* It drops ECT(0) packets, rewrites them, or marks them all. */
    NF_PATH_FAULTS = NF_PATH_DROPS_BATCHES | NF_PATH_BREAKS_ECN,
};

/* What a hello is for. Its echo repeats it. */
enum nf_purpose {
    NF_PURPOSE_NONE,
    NF_PURPOSE_CONTROL,
    NF_PURPOSE_ECN_TEST,   /* It is sent as ECT(0), and so is its echo. */
    NF_PURPOSE_BATCH_TEST, /* It ends a batch, and draws a batch of echoes. */
    NF_PURPOSE_PADDING,    /* It begins that batch, and draws no echo. */
    NF_PURPOSE_TIMING,     /* Its payload is a timing note. See proto/path_meter.h. */
};

/* The echo has the hello's `arrival`. Only the hello's sender reads the other fields. */
struct nf_timing_note {
    nf_time sent_at;
    uint64_t sent_bytes; /* All that the sender had put on the wire. */
    uint32_t train;
    uint32_t index;
    struct nf_arrival_time arrival;
};

_Static_assert(sizeof(struct nf_timing_note) == NF_BLOCK_MIN, "the note fits every path");

/* Zero has not begun. */
struct nf_path_test {
    uint32_t tested;   /* The faults that have been found or ruled out. */
    uint32_t faults;   /* Those that have been found. */
    uint32_t controls; /* Their echoes so far. */
};

/* Over TCP, segments and ECN are the kernel's business. */
static inline struct nf_path_test nf_path_test_begin(const struct nf_route *route)
{
    return (struct nf_path_test){route->transport == NF_TRANSPORT_TCP ? NF_PATH_FAULTS : 0};
}

static inline bool nf_path_test_has_settled(const struct nf_path_test *test)
{
    return test->tested == NF_PATH_FAULTS;
}

/* What has not been ruled out counts as a fault. */
static inline uint32_t nf_path_test_faults(const struct nf_path_test *test)
{
    return test->faults | (NF_PATH_FAULTS & ~test->tested);
}

/* Sends a round, unless the test has settled. `hello` is a plain one of the largest size that the
 * path is thought to carry. With a length of 0, nothing is sent. */
void nf_path_test_send(const struct nf_path_test *test, struct nf_sink *sink, struct nf_send hello);

/* Returns false if the echo answers a hello that is no part of a test. */
bool nf_path_test_take_echo(struct nf_path_test *test, const struct nf_packet *echo);

/* Answers any hello. */
enum nf_verdict nf_echo(struct nf_sink *sink, const struct nf_packet *hello,
                        const struct nf_route *from);

#endif
