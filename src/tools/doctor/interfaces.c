#include "tools/doctor/interfaces.h"

#include "net/interface_list.h"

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
    (void)nf_interface_list_read(&list, &error); /* Without it, the addresses have no names. */
    report_choice(doctor, &list, &hints);
    check_variables(doctor);
    for (uint32_t i = 0; i < own.choice.count; i++) {
        const struct nf_interface_entry *entry =
            nf_interface_list_find(&list, &own.choice.addresses[i]);

        if (entry)
            check_carrier(doctor, entry);
    }
    free(list.at);
    check_names(doctor);
}
