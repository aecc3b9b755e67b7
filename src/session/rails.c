#include "session/rails.h"

#include <stdio.h>
#include <string.h>

#define IP_SIZE sizeof(((struct nf_address *)NULL)->ip)

/* ---- The table ---- */

static size_t row_size(const struct nf_session *session)
{
    return session->config.size * IP_SIZE;
}

/* The first rail has no row. */
static size_t cell_of(const struct nf_session *session, uint32_t rail, uint32_t rank)
{
    return (rail - 1) * row_size(session) + rank * IP_SIZE;
}

static uint32_t rails_in(const struct nf_session *session, const struct nf_blob *table)
{
    return 1 + (uint32_t)(nf_blob_size(table) / row_size(session));
}

static uint32_t count_rails(const struct nf_session *session)
{
    return rails_in(session, session->rails.table);
}

bool nf_rails_describe(struct nf_session *session, struct nf_blob **table)
{
    struct nf_session_driver *driver = session->driver;
    struct nf_rails *rails = &session->rails;

    *table = NULL;
    rails->own_count = driver->list_interfaces ? driver->list_interfaces(driver, &rails->own) : 1;
    if (rails->own_count == 1)
        return true;
    *table = nf_blob_create(NULL, (rails->own_count - 1) * row_size(session));
    for (uint32_t rail = 1; *table && rail < rails->own_count; rail++)
        memcpy((*table)->data + cell_of(session, rail, session->config.rank), rails->own[rail].ip,
               IP_SIZE);
    return *table != NULL;
}

/* Returns the first rank that has no address on a rail, or NF_NO_RANK. */
static uint32_t find_gap(const struct nf_session *session, const struct nf_blob *table,
                         uint32_t rail)
{
    static const uint8_t none[IP_SIZE];

    for (uint32_t rank = 0; rank < session->config.size; rank++) {
        if (memcmp(table->data + cell_of(session, rail, rank), none, IP_SIZE) == 0)
            return rank;
    }
    return NF_NO_RANK;
}

/* It warns once, however many communicators the program makes. */
static void warn_of_gap(struct nf_session *session, uint32_t rank, uint32_t rails)
{
    bool *warned = &session->config.notes->warned_of_fewer_interfaces;
    char line[128];

    if (*warned)
        return;
    *warned = true;
    snprintf(line, sizeof line,
             "warning: rank %u lists fewer interfaces than others, so every rank uses only %u",
             rank, rails);
    session->driver->log(session->driver, line);
}

bool nf_rails_agree(struct nf_session *session, const struct nf_blob *merged,
                    struct nf_blob **table)
{
    uint32_t rails = 1;

    for (; rails < rails_in(session, merged); rails++) {
        uint32_t lacking = find_gap(session, merged, rails);

        if (lacking != NF_NO_RANK) {
            warn_of_gap(session, lacking, rails);
            break;
        }
    }
    *table = rails > 1 ? nf_blob_create(merged->data, (rails - 1) * row_size(session)) : NULL;
    return rails == 1 || *table;
}

/* Each lane of a tree needs its own port, and every rank has opened one for each interface. */
bool nf_rails_take(struct nf_session *session, struct nf_blob *table)
{
    struct nf_session_config *config = &session->config;

    if (session->rails.table || session->pending || session->running ||
        nf_blob_size(table) % row_size(session) != 0 ||
        rails_in(session, table) > session->rails.own_count)
        return false;
    session->rails.table = nf_blob_retain(table);
    config->port_count = (uint32_t)nf_max(config->port_count, count_rails(session));
    return true;
}

/* ---- Lanes and their routes ---- */

uint32_t nf_rails_round_flows(const struct nf_session *session, uint32_t flows)
{
    uint32_t rails = count_rails(session);

    if (rails == 1)
        return flows;
    return rails * (uint32_t)nf_min(nf_divide_up(flows, rails), session->config.port_count / rails);
}

/* A tree with a lane for each rail loads them all alike. Where there are too many trees for that,
 * the edges of a lane still take turns, and so do the two edges between a pair of hosts. */
static uint32_t rail_of(const struct nf_session *session, const struct nf_plan *plan, uint32_t lane,
                        uint32_t child, uint32_t parent)
{
    uint32_t from = nf_plan_machine(plan, child);
    uint32_t to = parent < plan->ranks ? nf_plan_machine(plan, parent) : parent;

    return (plan->lanes[lane].flow + from + to + (from < to)) % count_rails(session);
}

bool nf_subnet_has(const struct nf_subnet *subnet, const struct nf_address *address)
{
    uint32_t bytes = subnet->prefix / 8;
    uint32_t bits = subnet->prefix % 8;

    return memcmp(subnet->address.ip, address->ip, bytes) == 0 &&
           (bits == 0 || (subnet->address.ip[bytes] ^ address->ip[bytes]) >> (8 - bits) == 0);
}

/* If the rails share a subnet, they take turns at the aggregator's addresses in it. */
bool nf_rail_to_aggregator(const struct nf_subnet *subnets, uint32_t count, uint32_t rail,
                           const struct nf_address *own, struct nf_route *route)
{
    const struct nf_address *matches[NF_SUBNETS_MAX];
    uint32_t found = 0;

    for (uint32_t i = 0; i < count; i++) {
        if (nf_subnet_has(&subnets[i], own))
            matches[found++] = &subnets[i].address;
    }
    if (found == 0)
        return false;
    memcpy(route->remote.ip, matches[rail % found]->ip, IP_SIZE);
    memcpy(route->local, own->ip, IP_SIZE);
    return true;
}

/* The source address lets a host whose interfaces share a subnet route by it. */
static void steer_to_rank(const struct nf_session *session, uint32_t rail, uint32_t parent,
                          struct nf_route *route)
{
    const struct nf_address *own = &session->rails.own[rail];

    if (rail > 0)
        memcpy(route->remote.ip, session->rails.table->data + cell_of(session, rail, parent),
               IP_SIZE);
    if (nf_address_is_v4(own) == nf_address_is_v4(&route->remote))
        memcpy(route->local, own->ip, IP_SIZE);
}

/* An aggregator that is itself a child sends to its parent's first address. */
void nf_rails_steer(const struct nf_session *session, const struct nf_plan *plan, uint32_t lane,
                    uint32_t child, uint32_t parent, struct nf_route *route)
{
    if (!session->rails.table || child != session->config.rank)
        return;
    uint32_t rail = rail_of(session, plan, lane, child, parent);
    if (parent < plan->ranks) {
        steer_to_rank(session, rail, parent, route);
        return;
    }
    const struct nf_aggregator_info *aggregator = nf_epoch_aggregator(session->pending, parent);
    nf_rail_to_aggregator(aggregator->subnets, aggregator->subnets_count, rail,
                          &session->rails.own[rail], route);
}
