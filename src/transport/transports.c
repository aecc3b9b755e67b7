#include "transport/transports.h"

static const struct nf_transport_ops *const table[NF_TRANSPORT_COUNT] = {
    [NF_TRANSPORT_UDP] = &nf_udp_ops,
    [NF_TRANSPORT_TCP] = &nf_tcp_ops,
    [NF_TRANSPORT_SHM] = &nf_shm_ops,
};

static void dispatch(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_transports *set = NF_CONTAINER(sink, struct nf_transports, sink);
    struct nf_transport *transport = set->of[send->route->transport];

    transport->ops->send(transport, send);
}

static void *reserve(struct nf_sink *sink, const struct nf_route *route, uint32_t size)
{
    struct nf_transports *set = NF_CONTAINER(sink, struct nf_transports, sink);
    struct nf_transport *transport = set->of[route->transport];

    return transport->ops->reserve ? transport->ops->reserve(transport, size) : NULL;
}

bool nf_transports_open(struct nf_transports *set, struct nf_error *error)
{
    *set = (struct nf_transports){.sink = {dispatch, reserve}};
    if (!nf_poller_open(&set->poller, error))
        return false;
    for (unsigned kind = 0; kind < NF_TRANSPORT_COUNT; kind++) {
        set->of[kind] = table[kind]->open(&set->poller);
        if (!set->of[kind])
            return nf_fail_memory(error);
    }
    set->udp = (struct nf_udp *)set->of[NF_TRANSPORT_UDP];
    set->tcp = (struct nf_tcp *)set->of[NF_TRANSPORT_TCP];
    set->shm = (struct nf_shm *)set->of[NF_TRANSPORT_SHM];
    return true;
}

static void close_all(struct nf_transports *set, bool forked)
{
    for (unsigned kind = 0; kind < NF_TRANSPORT_COUNT; kind++) {
        if (set->of[kind])
            table[kind]->close(set->of[kind], forked);
    }
    nf_poller_close(&set->poller);
    *set = (struct nf_transports){.poller = NF_POLLER_CLOSED};
}

void nf_transports_close(struct nf_transports *set)
{
    close_all(set, false);
}

void nf_transports_disown(struct nf_transports *set)
{
    close_all(set, true);
}

/* The last transport is asked first. UDP comes last, since it reaches every neighbour. */
struct nf_route nf_transports_route(const struct nf_transports *set,
                                    const struct nf_neighbour *neighbour)
{
    struct nf_route route = {0};

    for (unsigned kind = NF_TRANSPORT_COUNT; kind-- > 0;) {
        if (table[kind]->route(set->of[kind], neighbour, &route))
            break;
    }
    return route;
}

struct nf_capacity nf_transports_capacity(const struct nf_transports *set,
                                          const struct nf_route *route, uint32_t block)
{
    return table[route->transport]->capacity(set->of[route->transport], route, block);
}

void nf_transports_poll(struct nf_transports *set, uint64_t ready, struct nf_receiver *receiver)
{
    for (unsigned kind = 0; kind < NF_TRANSPORT_COUNT; kind++)
        table[kind]->poll(set->of[kind], ready, receiver);
}

bool nf_transports_flush(struct nf_transports *set)
{
    bool finished = true;

    for (unsigned kind = 0; kind < NF_TRANSPORT_COUNT; kind++)
        finished &= table[kind]->flush(set->of[kind]);
    return finished;
}
