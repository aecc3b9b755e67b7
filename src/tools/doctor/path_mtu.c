#include "tools/doctor/path_mtu.h"

#include "base/clock.h"
#include "session/pmtud.h"

#define TIMEOUT (2 * NF_SECOND)

struct discovery {
    struct nf_receiver receiver;
    struct nf_transports *transports;
    struct nf_route route;
    struct nf_header hello;
    struct nf_pmtud pmtud;
    struct nf_sealer *sealer;
    nf_time started_at;
    struct nf_path_findings findings;
};

static enum nf_verdict take_echo(void *context, const struct nf_packet *echo,
                                 const struct nf_route *from)
{
    struct discovery *discovery = context;

    (void)from;
    if (discovery->findings.rtt == 0)
        discovery->findings.rtt = nf_now() - discovery->started_at;
    if (nf_path_test_take_echo(&discovery->findings.test, echo))
        return NF_ACCEPTED;
    nf_pmtud_add_echo(&discovery->pmtud, echo->length);
    discovery->findings.block = discovery->pmtud.found.block;
    discovery->findings.dscp_there = echo->header.traffic_class >> NF_DSCP_SHIFT;
    discovery->findings.dscp_back = echo->traffic_class >> NF_DSCP_SHIFT;
    return NF_ACCEPTED;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct discovery *discovery = NF_CONTAINER(receiver, struct discovery, receiver);

    if (packet->header.kind != NF_ECHO || packet->header.token != discovery->hello.token)
        return NF_STALE;
    return nf_unseal(discovery->sealer, packet, from, take_echo, discovery);
}

/* Each hello is flushed alone, because a link may drop a whole GSO batch for its longest packet. */
static void send_round(struct discovery *discovery, bool is_first)
{
    static const char zeros[NF_BLOCK_MAX];
    struct nf_sink *sink = &discovery->sealer->sink;
    uint32_t sizes[NF_PROBE_SIZES_MAX];
    uint32_t count = nf_pmtud_sizes(&discovery->pmtud, is_first, sizes);

    for (uint32_t i = 0; i < count; i++) {
        sink->send(sink,
                   &(struct nf_send){&discovery->route, &discovery->hello, zeros, sizes[i], 1});
        nf_transports_flush(discovery->transports);
    }
    nf_path_test_send(
        &discovery->findings.test, sink,
        (struct nf_send){&discovery->route, &discovery->hello, zeros, discovery->findings.block});
    nf_transports_flush(discovery->transports);
}

static bool has_settled(const struct discovery *discovery)
{
    return nf_pmtud_has_settled(&discovery->pmtud) &&
           nf_path_test_has_settled(&discovery->findings.test);
}

struct nf_path_findings nf_probe_path(struct nf_transports *transports, struct nf_sealer *sealer,
                                      struct nf_route route, uint64_t token, uint32_t ceiling)
{
    struct discovery discovery = {
        .receiver = {receive},
        .transports = transports,
        .hello = {token, .version = NF_PROTOCOL_VERSION, .kind = NF_HELLO},
        .route = route,
        .pmtud = {route.remote, ceiling},
        .sealer = sealer,
        .started_at = nf_now(),
        .findings.test = nf_path_test_begin(&route),
    };
    nf_time deadline = nf_now() + TIMEOUT;
    nf_time interval = NF_PMTUD_FIRST_INTERVAL;
    nf_time round_at = 0;

    while (!has_settled(&discovery) && nf_now() < deadline) {
        if (nf_now() >= round_at) {
            send_round(&discovery, round_at == 0);
            round_at = nf_now() + interval;
            interval = nf_min(2 * interval, NF_PMTUD_LAST_INTERVAL);
        }
        nf_transports_poll(transports, nf_poller_wait(&transports->poller, round_at),
                           &discovery.receiver);
        nf_transports_flush(transports);
    }
    return discovery.findings;
}
