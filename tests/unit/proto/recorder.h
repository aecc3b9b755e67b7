/* A sink that keeps what it is given. */
#ifndef NF_TESTS_RECORDER_H
#define NF_TESTS_RECORDER_H

#include "proto/sink.h"
#include "test.h"

#define RECORDED_MAX 512
#ifndef TEST_BLOCK
#define TEST_BLOCK 32
#endif

struct recorded {
    struct nf_header header;
    uint32_t to; /* the route's socket */
    uint32_t length;
    int32_t payload[TEST_BLOCK / 4];
};

struct recorder {
    struct nf_sink sink;
    unsigned count;
    struct recorded packets[RECORDED_MAX];
};

static inline void record(struct nf_sink *sink, const struct nf_send *send)
{
    struct recorder *recorder = (struct recorder *)sink;

    assert_true(recorder->count < RECORDED_MAX && send->length <= TEST_BLOCK);
    struct recorded *packet = &recorder->packets[recorder->count++];
    *packet = (struct recorded){*send->header, send->route->handle, send->length, {0}};
    if (send->length > 0)
        memcpy(packet->payload, send->payload, send->length);
}

/* Asserts that `count` packets of one kind were sent since the last look, and returns them. */
static inline const struct recorded *expect_sent(struct recorder *recorder, unsigned count,
                                                 enum nf_kind kind)
{
    assert_int_equal(recorder->count, count);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(recorder->packets[i].header.kind, kind);
    recorder->count = 0;
    return recorder->packets;
}

#endif
