/* The kernel's engine. XDP checks each packet, and folds those that need no reply. tc takes those
 * that need one. Any unusual packet goes untouched to the daemon, which shares the slots. */
#include "agg/xdp/bpf/node.h"

#include <linux/pkt_cls.h>

#define SPINS 8192 /* Some tens of microseconds. */

/* The jobs by token. Each value is an array that holds one region, whose size the daemon sets. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(key_size, sizeof(uint64_t));
    __uint(value_size, sizeof(uint32_t));
} jobs SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct nf_xdp_counts);
} counts SEC(".maps");

/* What is too large for a program's stack of 512 bytes. */
struct scratch {
    uint64_t taken; /* On a real-time kernel, one program can preempt another. */
    struct tx_actions actions;
    union datagram datagram; /* A large frame lies in several pages, so each is copied here. */
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct scratch);
} scratch_buffers SEC(".maps");

INLINE void *only_value(void *map)
{
    uint32_t key = 0;

    return bpf_map_lookup_elem(map, &key);
}

/* ---- A packet's slot ---- */

INLINE bool find_slot(struct node_step *step)
{
    const struct nf_header *header = &step->in.header;
    void *job = bpf_map_lookup_elem(&jobs, &header->token);
    char *region = job ? only_value(job) : NULL;
    uint64_t number = header->lane;

    if (!region || !is_within(&number, 0, NF_LANES_MAX - 1))
        return false;
    uint64_t place = ((struct nf_xdp_directory *)region)->lanes[number] & ~7U; /* as atomics need */
    if (!is_within(&place, 1, constants.last_offset))
        return false;
    struct nf_xdp_lane *lane = step->lane = (void *)(region + place);
    const struct nf_node_config *config = &lane->node.config;
    uint64_t index = header->sequence & (2 * config->window - 1);
    uint64_t slot = lane->slots + index * sizeof(struct nf_slot);
    uint64_t packet = lane->packets + index * (NF_HEADER_SIZE + config->block);

    if (!is_within(&slot, 0, constants.last_offset) ||
        !is_within(&packet, 0, constants.last_offset))
        return false;
    step->slot = (void *)(region + slot);
    step->stored = (void *)(region + packet);
    step->counts = only_value(&counts);
    return step->counts;
}

INLINE struct scratch *acquire_scratch(struct node_step *step)
{
    struct scratch *scratch = only_value(&scratch_buffers);

    if (!scratch || __sync_lock_test_and_set(&scratch->taken, true))
        return NULL;
    step->payload = &scratch->datagram.payload;
    return scratch;
}

INLINE void release_scratch(struct scratch *scratch)
{
    __asm__ volatile("" ::: "memory");
    scratch->taken = false;
}

INLINE bool is_for_kernel(const struct node_step *step)
{
    const struct nf_header *header = &step->in.header;
    struct nf_xdp_lane *lane = step->lane;
    bool folds = can_fold(header) && !(header->flags & NF_ORDERED);

    if (header->epoch != lane->node.config.epoch || step->in.length > lane->node.config.block ||
        header->kind < NF_CONTRIBUTION || header->kind > NF_PENDING || header->flags & NF_MISMATCH)
        return false;
    if (header->kind == NF_CONTRIBUTION && lane->deferred == folds)
        lane->deferred = !folds;
    return header->kind == NF_CONTRIBUTION || header->kind == NF_RESULT ? folds : !lane->deferred;
}

struct lock_attempt {
    volatile uint64_t *locked;
    bool holds;
};

static long try_lock(uint64_t spin, struct lock_attempt *attempt)
{
    volatile uint64_t *locked = attempt->locked;

    attempt->holds = (spin == 0 || !*locked) && !__sync_val_compare_and_swap(locked, false, true);
    return attempt->holds;
}

GLOBAL int lock(struct nf_xdp_lane *lane)
{
    if (!lane)
        return false;
    struct lock_attempt attempt = {&lane->locked};

    bpf_loop(SPINS, try_lock, &attempt, 0);
    return attempt.holds;
}

INLINE void unlock(struct nf_xdp_lane *lane)
{
    __sync_lock_test_and_set(&lane->locked, false);
}

INLINE bool count(struct node_step *step, uint64_t verdict)
{
    if (!is_within(&verdict, NF_ACCEPTED, NF_STALE))
        return false;
    step->counts->verdicts[verdict]++;
    return true;
}

/* ---- XDP ---- */

SEC("xdp.frags") int netfold_receive(struct xdp_md *xdp)
{
    struct hook hook = {.xdp = xdp};
    struct node_step step = {0};
    uint8_t protocol = PROTOCOL_CHECKED;
    int verdict = FOR_DAEMON;

    if (!read_frame(hook, false, &step.in) || !find_slot(&step))
        return XDP_PASS;
    if (step.in.protocol == PROTOCOL_CHECKED)
        return XDP_DROP; /* tc would take it without a check. */
    struct scratch *scratch = is_for_kernel(&step) ? acquire_scratch(&step) : NULL;
    if (!scratch)
        return XDP_PASS;
    if (load_intact(hook, &step.in, &scratch->datagram) && lock(step.lane)) {
        step.in.header.flags |= step.in.marked ? NF_CONGESTED : 0;
        verdict = take_step(hook, &step, NULL);
        unlock(step.lane);
    }
    release_scratch(scratch);
    if (verdict == FOR_TC)
        bpf_xdp_store_bytes(xdp, protocol_offset(step.in.v6), &protocol, sizeof protocol);
    return count(&step, (uint64_t)verdict) ? XDP_DROP : XDP_PASS;
}

/* ---- tc ---- */

struct fan_out {
    struct tx_frame *out;
    const struct nf_xdp_lane *lane;
    uint64_t children;
};

static long send_to_child(uint64_t child, struct fan_out *fan_out)
{
    if (!is_within(&child, 0, NF_CHILDREN_MAX - 1) || fan_out->children >> child == 0)
        return 1;
    if (fan_out->children >> child & 1)
        send_frame(fan_out->out, &fan_out->lane->paths[child]);
    return 0;
}

INLINE void send_down(struct tx_frame *out, const struct nf_xdp_lane *lane, uint64_t children)
{
    struct fan_out fan_out = {out, lane, children};

    bpf_loop(NF_CHILDREN_MAX, send_to_child, &fan_out, 0);
}

/* Each packet is sealed once, for all its receivers. One that cannot be sent is lost, and is
 * retransmitted later. The frame already holds any payload. */
INLINE bool transmit(struct tx_frame *out, const struct nf_xdp_lane *lane, struct scratch *scratch)
{
    const struct tx_actions *actions = &scratch->actions;
    const struct nf_xdp_path *parent = &lane->paths[NF_PARENT];

    if (actions->up || actions->takers) {
        if (!seal(out, &actions->header, &scratch->datagram))
            return false;
        if (actions->up)
            send_frame(out, parent);
        else
            send_down(out, lane, actions->takers);
    }
    if (actions->others) {
        if (!write_payload(out, NULL, 0) || !seal(out, &actions->header, &scratch->datagram))
            return false;
        send_down(out, lane, actions->others);
    }
    if (actions->probes) {
        if (!write_payload(out, NULL, 0) || !seal(out, &actions->probe, &scratch->datagram))
            return false;
        send_frame(out, parent);
    }
    return true;
}

/* Takes the step, and sends what it calls for. Returns a verdict, or FOR_DAEMON. */
INLINE int reply(struct tx_frame *out, struct node_step *step, struct scratch *scratch)
{
    struct hook hook = {.skb = out->skb};
    struct tx_actions *actions = &scratch->actions;

    if (!load_payload(hook, true, &step->in, &scratch->datagram.payload) || !lock(step->lane))
        return FOR_DAEMON;
    *actions = (struct tx_actions){0};
    step->in.header.flags |= step->in.marked ? NF_CONGESTED : 0;
    int verdict = take_step(hook, step, actions);
    bool written = !(actions->up || actions->takers) ||
                   write_payload(out, step->stored + 1, step->slot->length);

    unlock(step->lane);
    if (verdict != NF_ACCEPTED)
        return verdict;
    out->params.offloaded = is_offloaded(out->skb, out->params.v6);
    if (!written || !transmit(out, step->lane, scratch))
        out->unsent++;
    return NF_ACCEPTED;
}

SEC("tc") int netfold_send(struct __sk_buff *skb)
{
    struct node_step step = {0};
    uint8_t protocol = IPPROTO_UDP;
    int verdict = FOR_DAEMON;

    if (!read_frame((struct hook){.skb = skb}, true, &step.in) ||
        step.in.protocol != PROTOCOL_CHECKED || !find_slot(&step))
        return TC_ACT_UNSPEC;
    struct tx_frame out = {
        skb, {.traffic_class = step.lane->node.config.traffic_class, .v6 = step.in.v6}};
    struct scratch *scratch = is_for_kernel(&step) ? acquire_scratch(&step) : NULL;

    if (scratch) {
        verdict = reply(&out, &step, scratch);
        release_scratch(scratch);
    }
    if (!count(&step, (uint64_t)verdict)) {
        bpf_skb_store_bytes(skb, protocol_offset(step.in.v6), &protocol, sizeof protocol, 0);
        return TC_ACT_UNSPEC;
    }
    step.counts->unsent += out.unsent;
    return out.device ? (int)bpf_redirect(out.device, 0) : TC_ACT_SHOT;
}

char licence[] SEC("license") = "MIT";
