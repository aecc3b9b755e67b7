/* The same packets go to a plain node, and over a veth pair to one that the kernel shares. All that
 * they send must be the same, down to each frame's trailer and checksums. */
#ifndef NF_TESTS_XDP_RIG_H
#define NF_TESTS_XDP_RIG_H

#include "agg/xdp/lane.h"
#include "base/numbers.h"
#include "frames.h"

#define TOKEN UINT64_C(0x1122334455667788)
#define WINDOW 4
#define SENT_MAX (NF_CHILDREN_MAX + 1)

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

extern struct setting setting;
extern struct engine plain;
extern struct engine shared;
extern struct nf_xdp *xdp;
extern struct nf_xdp_region region;
extern int stack; /* It gets what the kernel's engine lets through. */

/* Skips the test where the system cannot run it. */
void set_up(struct setting chosen);
int tear_down(void **state);

/* A test whose state is a setting with these members. */
#define WITH(test, ...)                                                   \
    {                                                                     \
#test ": " #__VA_ARGS__, test, NULL, tear_down, &(struct setting) \
        {                                                                 \
            __VA_ARGS__                                                   \
        }                                                                 \
    }

struct nf_address address_of(uint32_t host, uint16_t port);
struct nf_route route_of(const struct udp_datagram *arrival);

/* Makes the datagram one from a child, or from NF_PARENT. */
void address(struct udp_datagram *datagram, uint32_t neighbour);

void inject(const struct frame *frame);

/* It passes over the kernel's own multicasts. */
bool take_frame(int fd, struct frame *frame, int milliseconds);

uint64_t taken_by_kernel(void);

/* Injects the frame. One that the kernel does not take must come through as it was. */
bool kernel_takes(const struct frame *frame);

/* Gives the datagram to both nodes, and compares what they send. Returns whether the kernel took
 * it. */
bool play(const struct udp_datagram *datagram);

#endif
