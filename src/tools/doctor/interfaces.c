#include "tools/doctor/interfaces.h"

#include "net/interface_list.h"
#include "session/rails.h"

#include <limits.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK "interface"

static const char *name_of(const struct nf_interface_list *list, const struct nf_address *address)
{
    const struct nf_interface_entry *entry = nf_interface_list_find(list, address);

    return entry ? entry->interface.name : "an interface";
}

/* ---- The choice ---- */

static const char *explain(struct nf_doctor *doctor, const struct nf_route_hints *hints)
{
    struct nf_address towards = hints->of[hints->used];

    towards.port = 0;
    switch (doctor->own.reason) {
    case NF_BY_ROUTE:
        return nf_arena_print(doctor->arena, "which has the route to %s",
                              nf_address_format(&towards).text);
    case NF_BY_DEFAULT_ROUTE:
        return "which has the default route";
    case NF_BY_ORDER:
        return "as the best that is up";
    default:
        return nf_arena_print(doctor->arena, "by %s",
                              nf_interface_reason_variable(doctor->own.reason));
    }
}

static void report_choice(struct nf_doctor *doctor, const struct nf_interface_list *list,
                          const struct nf_route_hints *hints)
{
    const char *text = "";

    for (uint32_t i = 0; i < doctor->own.count; i++) {
        const struct nf_address *address = &doctor->own.addresses[i];

        text = nf_arena_print(doctor->arena, "%s%s at %s, ", text, name_of(list, address),
                              nf_address_format(address).text);
    }
    nf_doctor_report(doctor, CHECK, NF_SEVERITY_OK, "ranks here use %s%s", text,
                     explain(doctor, hints));
}

static void check_variables(struct nf_doctor *doctor)
{
    for (enum nf_interface_reason reason = 0; reason < doctor->own.reason; reason++) {
        const char *variable = nf_interface_reason_variable(reason);

        if (variable && nf_variable(variable))
            nf_doctor_report(doctor, CHECK, NF_SEVERITY_WARNING,
                             "%s=%.200s does not fit this host's interfaces, so netfold passes it "
                             "over\ncorrect it, or set NETFOLD_IFACE",
                             variable, nf_variable(variable));
    }
}

static void check_carrier(struct nf_doctor *doctor, const struct nf_interface_entry *entry)
{
    if (!entry->has_carrier)
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_PROBLEM,
                         "%s has no carrier\nconnect it, or name another in NETFOLD_IFACE",
                         entry->interface.name);
}

/* ---- Several interfaces ---- */

/* Linux routes by the destination alone, unless it has rules for the source. So of two interfaces
 * in one subnet, the first would carry all. The kernel is only asked: nothing is sent. */
static void check_way_out(struct nf_doctor *doctor, const struct nf_interface_entry *entry)
{
    struct nf_subnet subnet = {entry->address, entry->prefix};
    struct nf_address neighbour = entry->address;
    struct nf_interface way;

    neighbour.ip[sizeof neighbour.ip - 1] ^= 3;
    if (nf_subnet_has(&subnet, &neighbour) &&
        nf_interface_between(&entry->address, &neighbour, &way) && strcmp(way.name, "lo") != 0 &&
        strncmp(way.name, entry->interface.name, strcspn(entry->interface.name, ":")) != 0)
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_WARNING,
                         "packets from %s's address leave by %s, so it adds no speed\ngive each "
                         "interface its own subnet, or route by source with 'ip rule add from %s'",
                         entry->interface.name, way.name, nf_address_format(&entry->address).text);
}

static bool is_among(const struct nf_address *addresses, uint32_t count,
                     const struct nf_address *address)
{
    for (uint32_t i = 0; i < count; i++) {
        if (memcmp(&addresses[i], address, sizeof *address) == 0)
            return true;
    }
    return false;
}

uint32_t nf_doctor_find_rails(struct nf_doctor *doctor, const char *name,
                              const struct nf_opened *offer, const struct nf_address *usual,
                              struct nf_address remotes[NF_INTERFACES_MAX])
{
    const struct nf_interface_choice *own = &doctor->own;
    uint32_t count = 0;
    uint32_t unmatched = 0;

    remotes[0] = *usual;
    if (own->count <= 1)
        return 1;
    for (uint32_t rail = 0; rail < own->count; rail++) {
        struct nf_route route = {*usual};

        if (!nf_rail_to_aggregator(offer->subnets, offer->subnets_count, rail,
                                   &own->addresses[rail], &route))
            unmatched++;
        if (!is_among(remotes, count, &route.remote))
            remotes[count++] = route.remote;
    }
    if (unmatched > 1 || (unmatched > 0 && count == 1))
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_WARNING,
                         "%s offers no address in the subnet of %u of these %u interfaces, so "
                         "their lanes to it share one route\ngive it an address in each, and "
                         "start it without --advertise or an address in --listen",
                         name, unmatched, own->count);
    return count;
}

/* ---- The host's name ---- */

static void check_name(struct nf_doctor *doctor, const struct nf_endpoint *endpoint)
{
    struct nf_address address = endpoint->addresses[0];

    if (!nf_endpoint_is_own_name(endpoint))
        return;
    address.port = 0;
    bool is_guess = doctor->own.reason >= NF_BY_DEFAULT_ROUTE;
    nf_doctor_report(doctor, "hostname", is_guess ? NF_SEVERITY_WARNING : NF_SEVERITY_OK,
                     "%.*s is %s here, so it shows no route to the other hosts%s",
                     (int)strcspn(endpoint->name, ":"), endpoint->name,
                     nf_address_format(&address).text,
                     is_guess ? "\nunder MPI or PyTorch, set NETFOLD_IFACE if the interface above "
                                "is not on the job's network"
                              : "");
}

static bool lists_name(const struct hostent *entry, const char *name)
{
    char **alias = entry->h_aliases;

    while (*alias && strcasecmp(*alias, name) != 0)
        alias++;
    return *alias || strcasecmp(entry->h_name, name) == 0;
}

/* It reads only /etc/hosts, since a name server may take long to say that it knows nothing. */
static void check_hosts_file(struct nf_doctor *doctor)
{
    char name[HOST_NAME_MAX + 1] = "";
    const struct hostent *entry = NULL;
    struct nf_address address = {0};
    struct in_addr v4;

    gethostname(name, sizeof name - 1);
    do
        entry = gethostent();
    while (entry && !(entry->h_addrtype == AF_INET && lists_name(entry, name)));
    if (entry) {
        memcpy(&v4, entry->h_addr_list[0], sizeof v4);
        nf_ip_from_v4(address.ip, v4);
    }
    endhostent();
    if (entry && nf_address_is_loopback(&address))
        nf_doctor_report(doctor, "hostname", NF_SEVERITY_OK,
                         "/etc/hosts maps this host's name, %s, to %s, which netfold allows for",
                         name, nf_address_format(&address).text);
}

static void check_names(struct nf_doctor *doctor)
{
    const char *host = nf_variable("MASTER_ADDR");
    const struct nf_endpoint *daemon = NULL;
    struct nf_endpoint master;
    struct nf_error ignored;

    check_hosts_file(doctor);
    for (uint32_t i = 0; (daemon = nf_settings_daemon(&doctor->settings, i)); i++)
        check_name(doctor, daemon);
    if (host && nf_endpoint_parse("", host, NF_DEFAULT_PORT, &master, &ignored))
        check_name(doctor, &master);
}

void nf_doctor_check_interfaces(struct nf_doctor *doctor)
{
    struct nf_route_hints hints = nf_route_hints_find(&doctor->settings);
    struct nf_own_address own;
    struct nf_interface_list list;
    struct nf_error error;

    if (!nf_own_address_find(&own, &doctor->settings, &hints, NULL, &error)) {
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_PROBLEM, "%s\na job would stop at this too",
                         error.message);
        return;
    }
    doctor->own = own.choice;
    if (own.is_confined)
        doctor->local = own.choice.addresses[0];
    (void)nf_interface_list_read(&list, &error); /* Without it, the addresses have no names. */
    report_choice(doctor, &list, &hints);
    check_variables(doctor);
    for (uint32_t i = 0; i < own.choice.count; i++) {
        const struct nf_interface_entry *entry =
            nf_interface_list_find(&list, &own.choice.addresses[i]);

        if (entry)
            check_carrier(doctor, entry);
        if (entry && own.choice.count > 1)
            check_way_out(doctor, entry);
    }
    free(list.at);
    check_names(doctor);
}
