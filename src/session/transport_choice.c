#include "session/transport_choice.h"

#define TCP_BIT (1U << NF_TRANSPORT_TCP)

/* An aggregator has one number for both its ports. A rank takes data at its control port. */
static struct nf_route over_tcp(const struct nf_session *session, struct nf_route route)
{
    if (route.participant < session->config.size)
        route.remote.port = session->peers->of[route.participant].control_port;
    route.transport = NF_TRANSPORT_TCP;
    route.handle = NF_TCP_DIALLED;
    return route;
}

void nf_choose_for_path(const struct nf_session *session, struct nf_path *path)
{
    if (session->config.transport != NF_ONLY_UDP)
        path->fallback.route = over_tcp(session, path->route);
    if (session->config.transport == NF_ONLY_TCP)
        nf_path_take_fallback(path);
}

/* Once UDP has failed anywhere in the job, it is trusted only where it was seen to pass. */
struct nf_route nf_choose_untested(const struct nf_session *session, struct nf_route udp)
{
    bool is_doubtful = session->needs_tcp && udp.participant < session->config.size &&
                       !nf_bits_get(session->udp_peers, udp.participant);
    enum nf_transport_setting setting = session->config.transport;

    return setting == NF_ONLY_TCP || (setting == NF_UDP_OR_TCP && is_doubtful)
               ? over_tcp(session, udp)
               : udp;
}

/* Lanes to one rank have different ports, and a firewall may pass only some of them. */
static bool passes_udp(const struct nf_paths *paths, uint32_t parent)
{
    for (const struct nf_path *path = paths->at; path < paths->at + paths->count; path++) {
        if (path->parent == parent && path->route.transport != NF_TRANSPORT_UDP)
            return false;
    }
    return true;
}

static void take_own_path(struct nf_session *session, const struct nf_paths *paths,
                          const struct nf_path *path)
{
    if (path->is_used)
        session->pending->uplinks[path->hello.lane].route = path->route;
    if (path->parent >= session->config.size)
        return;
    if (passes_udp(paths, path->parent))
        nf_bits_set(session->udp_peers, path->parent);
    else
        nf_bits_clear(session->udp_peers, path->parent);
}

static uint32_t count_own_tcp_edges(const struct nf_session *session)
{
    const struct nf_plan *plan = &session->pending->plan;
    uint32_t rank = session->config.rank;
    uint32_t count = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        count += session->pending->uplinks[lane].route.transport == NF_TRANSPORT_TCP &&
                 !nf_plan_is_local(plan, rank, plan->lanes[lane].parents[rank]);
    return count;
}

void nf_choice_conclude(struct nf_session *session, uint32_t child, const struct nf_paths *paths,
                        struct nf_answer *answer)
{
    bool is_own = child == session->config.rank;

    for (const struct nf_path *path = paths->at; path < paths->at + paths->count; path++) {
        if (path->pmtud.found.block == 0)
            continue;
        answer->transports |= 1U << path->route.transport;
        if (is_own)
            take_own_path(session, paths, path);
        else
            answer->tcp_edges += path->route.transport == NF_TRANSPORT_TCP;
    }
    answer->tcp_edges += is_own ? count_own_tcp_edges(session) : 0;
}

/* A stream has no MTU, and larger blocks spend less of the link on headers. They are safe if no
 * tested edge has UDP, because no untested one gets it then. */
void nf_choice_agree(struct nf_session *session, const struct nf_answer *ranks,
                     const struct nf_answer *aggregators)
{
    uint32_t transports = ranks->transports | aggregators->transports;

    session->needs_tcp |= (transports & TCP_BIT) != 0;
    session->pending->tcp_edges = ranks->tcp_edges + aggregators->tcp_edges;
    if (!session->running && transports == TCP_BIT)
        session->pending->plan.block = NF_BLOCK_MAX;
}

const char *nf_choice_blocked(const struct nf_session *session)
{
    static const char *const texts[] = {
        [NF_ONLY_UDP] = "UDP is blocked",
        [NF_ONLY_TCP] = "TCP is blocked",
        [NF_UDP_OR_TCP] = "UDP and TCP are blocked",
    };

    return texts[session->config.transport];
}
