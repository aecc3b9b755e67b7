#include "tools/doctor/path_mtu.h"

#include "base/clock.h"
#include "session/pmtud.h"
#include "util/arena.h"

#include <stdlib.h>
#include <string.h>

#define TIMEOUT (2 * NF_SECOND)

struct discovery {
    struct nf_receiver receiver;
    const struct nf_prober *prober;
    struct nf_probed_path *paths;
    struct nf_pmtud *searches; /* One for each path. */
    uint32_t count;
};

struct nf_header nf_prober_hello(const struct nf_prober *prober, const struct nf_probed_path *path,
                                 uint32_t index)
{
    struct nf_header hello = path->hello;

    hello.token = prober->token;
    hello.signature = index;
    hello.version = NF_PROTOCOL_VERSION;
    hello.kind = NF_HELLO;
    return hello;
}

static enum nf_verdict take_echo(void *context, const struct nf_packet *echo,
                                 const struct nf_route *from)
{
    struct discovery *discovery = context;
    uint32_t index = echo->header.signature;
    nf_time sent_at = 0;

    if (index >= discovery->count || echo->length < sizeof sent_at ||
        from->transport != discovery->paths[index].route.transport)
        return NF_STALE;
    struct nf_path_findings *findings = &discovery->paths[index].findings;

    memcpy(&sent_at, echo->payload, sizeof sent_at);
    findings->rtt = nf_min(findings->rtt > 0 ? findings->rtt : NF_NEVER, nf_now() - sent_at);
    if (nf_path_test_take_echo(&findings->test, echo))
        return NF_ACCEPTED;
    nf_pmtud_add_echo(&discovery->searches[index], echo->length);
    findings->block = discovery->searches[index].found.block;
    findings->dscp_there = echo->header.traffic_class >> NF_DSCP_SHIFT;
    findings->dscp_back = echo->traffic_class >> NF_DSCP_SHIFT;
    return NF_ACCEPTED;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct discovery *discovery = NF_CONTAINER(receiver, struct discovery, receiver);

    if (packet->header.kind != NF_ECHO || packet->header.token != discovery->prober->token)
        return NF_STALE;
    return nf_unseal(discovery->prober->sealer, packet, from, take_echo, discovery);
}

/* Each hello is flushed alone, because a link may drop a whole GSO batch for its longest packet. */
static void send_round(struct discovery *discovery, uint32_t index, bool is_first)
{
    const struct nf_prober *prober = discovery->prober;
    const struct nf_probed_path *path = &discovery->paths[index];
    struct nf_header hello = nf_prober_hello(prober, path, index);
    struct nf_sink *sink = &prober->sealer->sink;
    nf_time payload[NF_BLOCK_MAX / sizeof(nf_time)] = {nf_now()};
    uint32_t sizes[NF_PROBE_SIZES_MAX];
    uint32_t count = nf_pmtud_sizes(&discovery->searches[index], is_first, sizes);

    for (uint32_t i = 0; i < count; i++) {
        sink->send(sink, &(struct nf_send){&path->route, &hello, payload, sizes[i], 1});
        nf_transports_flush(prober->transports);
    }
    nf_path_test_send(&path->findings.test, sink,
                      (struct nf_send){&path->route, &hello, payload, path->findings.block});
    nf_transports_flush(prober->transports);
}

static bool has_settled(const struct discovery *discovery)
{
    for (uint32_t i = 0; i < discovery->count; i++) {
        if (!nf_pmtud_has_settled(&discovery->searches[i]) ||
            !nf_path_test_has_settled(&discovery->paths[i].findings.test))
            return false;
    }
    return true;
}

/* The search of a path that has its block has settled from the start. */
static struct nf_pmtud begin_search(struct nf_probed_path *path)
{
    uint32_t block = path->findings.block;

    if (block > 0)
        return (struct nf_pmtud){path->route.remote, block, {block}};
    path->findings = (struct nf_path_findings){.test = nf_path_test_begin(&path->route)};
    return (struct nf_pmtud){path->route.remote, path->ceiling};
}

void nf_probe_paths(const struct nf_prober *prober, struct nf_probed_path *paths, uint32_t count)
{
    struct nf_pmtud *searches = nf_need(calloc(count + 1, sizeof *searches));
    struct discovery discovery = {{receive}, prober, paths, searches, count};
    struct nf_transports *transports = prober->transports;
    nf_time deadline = nf_now() + TIMEOUT;
    nf_time interval = NF_PMTUD_FIRST_INTERVAL;
    nf_time round_at = 0;

    for (uint32_t i = 0; i < count; i++)
        searches[i] = begin_search(&paths[i]);
    while (!has_settled(&discovery) && nf_now() < deadline) {
        if (nf_now() >= round_at) {
            for (uint32_t i = 0; i < count; i++)
                send_round(&discovery, i, round_at == 0);
            round_at = nf_now() + interval;
            interval = nf_min(2 * interval, NF_PMTUD_LAST_INTERVAL);
        }
        nf_transports_poll(transports, nf_poller_wait(&transports->poller, round_at),
                           &discovery.receiver);
        nf_transports_flush(transports);
    }
    free(searches);
}

struct nf_path_findings nf_probe_path(const struct nf_prober *prober, struct nf_route route,
                                      uint32_t ceiling)
{
    struct nf_probed_path path = {route, .ceiling = ceiling};

    nf_probe_paths(prober, &path, 1);
    return path.findings;
}
