#include "client/own_address.h"

#include "channel/rpc.h"
#include "net/thread_count.h"

/* ---- Hints ---- */

/* Of several addresses, the one that answers shows the way, if any does. */
static struct nf_address find_daemon(const struct nf_settings *settings)
{
    const struct nf_endpoint *daemon = nf_settings_daemon(settings, 0);
    struct nf_address address = daemon ? daemon->addresses[0] : (struct nf_address){0};
    struct nf_error ignored;
    struct nf_rpc rpc;

    if (!daemon || daemon->count <= 1)
        return address;
    if (nf_rpc_open(&rpc, "", daemon, &settings->key, settings->ports,
                    nf_connect_timeout(settings->timeout), &ignored))
        address = *nf_reconnect_address(&rpc.server);
    nf_rpc_close(&rpc);
    return address;
}

/* A loopback address shows no way: the other ranks may well be elsewhere. */
static bool shows_way(const struct nf_address *address)
{
    return address->port != 0 && !nf_address_is_loopback(address);
}

struct nf_route_hints nf_route_hints_find(const struct nf_settings *settings)
{
    const char *host = nf_variable("MASTER_ADDR");
    struct nf_address first = find_daemon(settings);
    const struct nf_endpoint *other = NULL;
    struct nf_endpoint master;
    struct nf_error ignored;

    if (shows_way(&first))
        return (struct nf_route_hints){{first}};
    if (host && nf_endpoint_parse("", host, NF_DEFAULT_PORT, &master, &ignored) &&
        shows_way(master.addresses))
        return (struct nf_route_hints){{master.addresses[0]}};
    for (uint32_t i = 1; (other = nf_settings_daemon(settings, i)); i++) {
        if (other->count > 0 && shows_way(other->addresses))
            return (struct nf_route_hints){{other->addresses[0]}};
    }
    return (struct nf_route_hints){0};
}

/* ---- The address ---- */

/* Whether ranks on other hosts may come to a server that this one reaches over loopback. */
static bool meets_by_own_name(const struct nf_settings *settings,
                              const struct nf_route_hints *hints, const struct nf_endpoint *master)
{
    const struct nf_endpoint *daemon = NULL;

    if (hints->used == NF_HINT_MASTER)
        return settings->insecure && nf_endpoint_is_own_name(master);
    for (uint32_t i = 0; (daemon = nf_settings_daemon(settings, i)); i++) {
        if (nf_endpoint_is_own_name(daemon))
            return true;
    }
    return false;
}

/* Sockets take every address, so that each peer is reached by its own route. They keep to one if
 * NETFOLD_IFACE names just that, or if the job has no key and stays on loopback. */
bool nf_own_address_find(struct nf_own_address *own, const struct nf_settings *settings,
                         const struct nf_route_hints *hints, const struct nf_endpoint *master,
                         struct nf_error *error)
{
    const struct nf_address *hint = hints->of[hints->used].port ? &hints->of[hints->used] : NULL;
    bool is_guarded =
        !settings->key.name[0] && !(master && meets_by_own_name(settings, hints, master));
    bool stays_here = is_guarded && hint && nf_address_is_loopback(hint);
    struct nf_interface_request request = {settings->interface, !stays_here, hint};

    if (!nf_interfaces_choose(&request, &own->choice, error))
        return false;
    own->is_confined =
        own->choice.count == 1 &&
        (settings->interface || (is_guarded && nf_address_is_loopback(own->choice.addresses)));
    own->link_rate = nf_link_rate(own->choice.addresses, own->choice.count);
    own->advertised = own->choice.addresses[0];
    if (nf_address_is_any(&settings->advertise))
        return true;
    own->advertised = settings->advertise;
    own->choice.count = 1; /* The others know no address for a further interface. */
    return true;
}
