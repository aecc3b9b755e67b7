/* The kernel's engine. XDP checks each packet, and folds those that need no reply. tc takes those
 * that need one. Any unusual packet goes untouched to the daemon, which shares the slots. */
#include "agg/xdp/bpf/node.h"

#include <linux/pkt_cls.h>

#define SPINS 8192 /* Some tens of microseconds. */

/* The daemon sets it before loading: the last place in a region where something may start. */
const volatile uint32_t last_offset = 0;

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

/* A large frame lies in several pages, so each payload is copied here. */
struct scratch {
    uint64_t taken; /* On a real-time kernel, one program can preempt another. */
    char payload[CHUNKS_MAX * CHUNK];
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
    if (!is_within(&place, 1, last_offset))
        return false;
    struct nf_xdp_lane *lane = step->lane = (void *)(region + place);
    const struct nf_node_config *config = &lane->node.config;
    uint64_t index = header->sequence & (2 * config->window - 1);
    uint64_t slot = lane->slots + index * sizeof(struct nf_slot);
    uint64_t packet = lane->packets + index * (NF_HEADER_SIZE + config->block);

    if (!is_within(&slot, 0, last_offset) || !is_within(&packet, 0, last_offset))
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
    step->payload = scratch->payload;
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
    struct nf_xdp_lane *lane;
    bool holds;
};

static long try_lock(uint64_t spin, struct lock_attempt *attempt)
{
    volatile uint64_t *locked = &attempt->lane->locked;

    attempt->holds = (spin == 0 || !*locked) && !__sync_val_compare_and_swap(locked, false, true);
    return attempt->holds;
}

INLINE bool lock(struct nf_xdp_lane *lane)
{
    struct lock_attempt attempt = {lane};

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

INLINE int receive(struct xdp_md *xdp, bool single)
{
    struct hook hook = {.xdp = xdp};
    struct node_step step = {0};
    uint8_t protocol = PROTOCOL_CHECKED;
    int verdict = FOR_DAEMON;

    if (!read_frame(hook, false, &step.in) || !find_slot(&step) || !is_for_kernel(&step))
        return XDP_PASS;
    struct scratch *scratch = acquire_scratch(&step);
    if (!scratch)
        return XDP_PASS;
    if (load_payload(hook, false, &step.in, step.payload) &&
        is_intact(&step.in, step.payload, single) && lock(step.lane)) {
        step.in.header.flags |= step.in.marked ? NF_CONGESTED : 0;
        verdict = take_step(hook, &step, NULL);
        unlock(step.lane);
    }
    release_scratch(scratch);
    if (verdict == FOR_TC)
        bpf_xdp_store_bytes(xdp, protocol_offset(step.in.v6), &protocol, sizeof protocol);
    return count(&step, (uint64_t)verdict) ? XDP_DROP : XDP_PASS;
}

int netfold_receive(struct xdp_md *xdp);
int netfold_veth(struct xdp_md *xdp);
int netfold_send(struct __sk_buff *skb);

SEC("xdp.frags") int netfold_receive(struct xdp_md *xdp)
{
    return receive(xdp, false);
}

/* With native XDP on a veth, the peer segments its GSO batches. Other devices, such as a tap, may
 * deliver them whole. */
SEC("xdp.frags") int netfold_veth(struct xdp_md *xdp)
{
    return receive(xdp, true);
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

/* A packet that cannot be sent counts as lost, and is retransmitted later. */
INLINE void transmit(const struct node_step *step, struct tx_actions *actions, bool has_payload)
{
    struct tx_frame *out = &actions->out;
    const struct nf_xdp_path *parent = &step->lane->paths[NF_PARENT];

    if (has_payload && actions->up)
        send_frame(out, parent);
    else if (has_payload)
        send_down(out, step->lane, actions->takers);
    if (!(actions->others || actions->probes) || !write_payload(out, step->payload, 0))
        return;
    send_down(out, step->lane, actions->others);
    out->header = actions->probe;
    if (actions->probes)
        send_frame(out, parent);
}

SEC("tc") int netfold_send(struct __sk_buff *skb)
{
    struct hook hook = {.skb = skb};
    struct node_step step = {0};
    struct tx_actions actions = {{.skb = skb}};
    uint8_t protocol = IPPROTO_UDP;
    int verdict = FOR_DAEMON;
    bool has_payload = false;

    if (!read_frame(hook, true, &step.in) || !find_slot(&step))
        return TC_ACT_UNSPEC;
    struct scratch *scratch = is_for_kernel(&step) ? acquire_scratch(&step) : NULL;
    if (scratch && load_payload(hook, true, &step.in, step.payload) && lock(step.lane)) {
        step.in.header.flags |= step.in.marked ? NF_CONGESTED : 0;
        verdict = take_step(hook, &step, &actions);
        actions.out.v6 = step.in.v6;
        actions.out.offloaded = verdict == NF_ACCEPTED && is_offloaded(skb, step.in.v6);
        has_payload = (actions.up || actions.takers) &&
                      write_payload(&actions.out, step.stored + 1, step.slot->length);
        actions.out.unsent += (actions.up || actions.takers) && !has_payload;
        unlock(step.lane);
    }
    if (scratch)
        release_scratch(scratch);
    if (!count(&step, (uint64_t)verdict)) {
        bpf_skb_store_bytes(skb, protocol_offset(step.in.v6), &protocol, sizeof protocol, 0);
        return TC_ACT_UNSPEC;
    }
    transmit(&step, &actions, has_payload);
    step.counts->unsent += actions.out.unsent;
    return actions.out.device ? (int)bpf_redirect(actions.out.device, 0) : TC_ACT_SHOT;
}

char licence[] SEC("license") = "MIT";
