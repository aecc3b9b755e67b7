#include "proto/path_test.h"

#include <string.h>

#define CONTROLS_TO_FAIL 6
#define PAIR 2 /* Two full packets exceed the MTU, which is what some devices refuse. */

static void send_hello(struct nf_sink *sink, struct nf_send hello, enum nf_purpose purpose)
{
    struct nf_header header = *hello.header;
    bool is_batched = purpose == NF_PURPOSE_PADDING || purpose == NF_PURPOSE_BATCH_TEST;

    header.purpose = purpose;
    hello.header = &header;
    hello.length = is_batched ? hello.length : NF_BLOCK_MIN;
    hello.batch = is_batched ? PAIR : 1;
    hello.ect = purpose == NF_PURPOSE_ECN_TEST;
    sink->send(sink, &hello);
}

/* The control goes last, so that its echo cannot overtake the others on a slow link. */
void nf_path_test_send(const struct nf_path_test *test, struct nf_sink *sink, struct nf_send hello)
{
    if (nf_path_test_has_settled(test) || hello.length == 0)
        return;
    if (!(test->tested & NF_PATH_BREAKS_ECN))
        send_hello(sink, hello, NF_PURPOSE_ECN_TEST);
    if (!(test->tested & NF_PATH_DROPS_BATCHES)) {
        send_hello(sink, hello, NF_PURPOSE_PADDING);
        send_hello(sink, hello, NF_PURPOSE_BATCH_TEST);
    }
    send_hello(sink, hello, NF_PURPOSE_CONTROL);
}

enum nf_verdict nf_echo(struct nf_sink *sink, const struct nf_packet *hello,
                        const struct nf_route *from)
{
    struct nf_header header = hello->header;
    uint32_t echoes = header.purpose == NF_PURPOSE_PADDING      ? 0
                      : header.purpose == NF_PURPOSE_BATCH_TEST ? PAIR
                                                                : 1;
    uint32_t batch = (uint32_t)nf_max(echoes, header.batch);
    struct nf_send echo = {from,          &header, hello->payload,
                           hello->length, batch,   .ect = header.purpose == NF_PURPOSE_ECN_TEST};
    struct nf_timing_note note;

    if (header.purpose == NF_PURPOSE_TIMING && hello->length == sizeof note) {
        echo.payload = memcpy(&note, hello->payload, sizeof note);
        note.arrival = hello->arrival;
    }
    header.kind = NF_ECHO;
    header.traffic_class = hello->traffic_class;
    for (uint32_t i = 0; i < echoes; i++)
        sink->send(sink, &echo);
    return NF_ACCEPTED;
}

/* The first verdict on each fault stands. */
static void conclude(struct nf_path_test *test, uint32_t faults, bool found)
{
    test->faults |= found ? faults & ~test->tested : 0;
    test->tested |= faults;
}

/* A mark proves nothing, because the path may really be congested. */
static void judge_ecn(struct nf_path_test *test, enum nf_ecn there, enum nf_ecn back)
{
    if (there != NF_ECN_CE && back != NF_ECN_CE)
        conclude(test, NF_PATH_BREAKS_ECN, there != NF_ECN_ECT0 || back != NF_ECN_ECT0);
}

bool nf_path_test_take_echo(struct nf_path_test *test, const struct nf_packet *echo)
{
    uint32_t purpose = echo->header.purpose;

    if (purpose == NF_PURPOSE_ECN_TEST)
        judge_ecn(test, nf_ecn_of(echo->header.traffic_class), nf_ecn_of(echo->traffic_class));
    else if (purpose == NF_PURPOSE_BATCH_TEST)
        conclude(test, NF_PATH_DROPS_BATCHES, false);
    else if (purpose == NF_PURPOSE_CONTROL && ++test->controls >= CONTROLS_TO_FAIL)
        conclude(test, NF_PATH_FAULTS, true);
    return purpose != NF_PURPOSE_NONE;
}
