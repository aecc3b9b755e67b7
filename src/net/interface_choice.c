#include "net/interface_choice.h"

#include "base/variables.h"
#include "net/interface_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t"

/* What speaks for an address. Each outweighs all those before it together. */
enum merit {
    IS_CANDIDATE = 1 << 0,
    HAS_WANTED_FAMILY = 1 << 1,
    IS_NO_LOCAL_BRIDGE = 1 << 2,
    HAS_DEFAULT_ROUTE = 1 << 3,
    HAS_CARRIER = 1 << 4,
    IS_NO_LOOPBACK = 1 << 5,
    LEADS_TO_JOB = 1 << 6,
};

struct search {
    struct nf_interface_list list;
    bool wants_v4;
    struct nf_address routed;          /* The source of the route to the job's network, or zero. */
    struct nf_interface default_route; /* Its name is empty if it is not known. */
};

const char *nf_interface_reason_variable(enum nf_interface_reason reason)
{
    static const char *const variables[] = {"NETFOLD_IFACE", "GLOO_SOCKET_IFNAME",
                                            "NCCL_SOCKET_IFNAME"};

    return reason < NF_LENGTH(variables) ? variables[reason] : NULL;
}

bool nf_interface_matches(const char *name, const char *pattern)
{
    bool inverted = *pattern == '^';
    bool whole = pattern[inverted] == '=';

    for (const char *item = pattern + inverted + whole; *item; item += *item == ',') {
        size_t length = strcspn(item, ",:"); /* NCCL ignores a port after the name. */

        if (length > 0 && strncmp(name, item, length) == 0 && (!whole || name[length] == '\0'))
            return !inverted;
        item += strcspn(item, ",");
    }
    return inverted;
}

/* ---- The best address among those that qualify ---- */

static unsigned merits_of(const struct search *search, const struct nf_interface_entry *entry)
{
    const char *name = entry->interface.name;
    bool is_routed = memcmp(entry->address.ip, search->routed.ip, sizeof entry->address.ip) == 0;

    return IS_CANDIDATE |
           (nf_address_is_v4(&entry->address) == search->wants_v4 ? HAS_WANTED_FAMILY : 0U) |
           (entry->is_local_bridge ? 0U : IS_NO_LOCAL_BRIDGE) |
           (strcmp(name, search->default_route.name) == 0 ? HAS_DEFAULT_ROUTE : 0U) |
           (entry->has_carrier ? HAS_CARRIER : 0U) | (entry->is_loopback ? 0U : IS_NO_LOOPBACK) |
           (is_routed && !entry->is_loopback ? LEADS_TO_JOB : 0U);
}

/* Returns NULL if no name qualifies. Among equals, the first wins. */
static const struct nf_interface_entry *find_best(const struct search *search,
                                                  bool (*qualifies)(const char *, const char *),
                                                  const char *key)
{
    const struct nf_interface_entry *best = NULL;
    unsigned most = 0;

    for (uint32_t i = 0; i < search->list.count; i++) {
        const struct nf_interface_entry *entry = &search->list.at[i];
        unsigned merits = qualifies(entry->interface.name, key) ? merits_of(search, entry) : 0;

        if (merits > most) {
            most = merits;
            best = entry;
        }
    }
    return best;
}

/* ---- Lists of names ---- */

static bool is_named(const char *name, const char *wanted)
{
    return strcmp(name, wanted) == 0;
}

/* Gloo's users repeat a name to get more connections, so that is no fault. */
static bool add_named(const struct search *search, const char *name,
                      struct nf_interface_choice *choice, struct nf_error *error)
{
    const struct nf_interface_entry *entry = find_best(search, is_named, name);

    if (!entry)
        return nf_fail(error, NETFOLD_ERR_INVALID, "no interface %s is up and has an address",
                       name);
    for (uint32_t i = 0; i < choice->count; i++) {
        if (memcmp(&choice->addresses[i], &entry->address, sizeof entry->address) == 0)
            return true;
    }
    if (choice->count == NF_INTERFACES_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "it lists more than %d interfaces",
                       NF_INTERFACES_MAX);
    choice->addresses[choice->count++] = entry->address;
    return true;
}

static bool choose_named(const struct search *search, const char *names,
                         enum nf_interface_reason reason, struct nf_interface_choice *choice,
                         struct nf_error *error)
{
    *choice = (struct nf_interface_choice){reason};
    for (const char *at = names; *(at += strspn(at, SEPARATORS)); at += strcspn(at, SEPARATORS)) {
        char name[2 * IF_NAMESIZE + 1]; /* One that is too long must not be cut to a valid one. */

        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, SEPARATORS), at);
        if (!add_named(search, name, choice, error))
            return false;
    }
    return choice->count > 0 || nf_fail(error, NETFOLD_ERR_INVALID, "it lists no interface");
}

/* ---- Single interfaces ---- */

/* A pattern such as "^docker" also matches interfaces that lead nowhere, so only the best match is
 * taken. */
static bool choose_matching(struct search *search, const char *pattern,
                            enum nf_interface_reason reason, struct nf_interface_choice *choice)
{
    if (!nf_interface_list_default(&search->list, &search->default_route))
        search->default_route = (struct nf_interface){""};
    const struct nf_interface_entry *entry = find_best(search, nf_interface_matches, pattern);
    if (!entry)
        return false;
    if (reason == NF_BY_ORDER && merits_of(search, entry) & HAS_DEFAULT_ROUTE)
        reason = NF_BY_DEFAULT_ROUTE;
    *choice = (struct nf_interface_choice){reason, 1, {entry->address}};
    return true;
}

static bool choose_routed(const struct search *search, struct nf_interface_choice *choice)
{
    *choice = (struct nf_interface_choice){NF_BY_ROUTE, 1, {search->routed}};
    return !nf_address_is_any(&search->routed);
}

/* ---- The order ---- */

static const char *borrow(const struct nf_interface_request *request,
                          enum nf_interface_reason reason)
{
    const char *value = request->borrows ? nf_variable(nf_interface_reason_variable(reason)) : NULL;

    return value && value[1] ? value : NULL; /* Both libraries ignore a single letter. */
}

static bool choose(struct search *search, const struct nf_interface_request *request,
                   struct nf_interface_choice *choice, struct nf_error *error)
{
    const char *gloo = borrow(request, NF_BY_GLOO_SOCKET_IFNAME);
    const char *nccl = borrow(request, NF_BY_NCCL_SOCKET_IFNAME);

    /* Some sandboxes forbid listing the interfaces, and a route needs no list. There, the variables
     * of other libraries are passed over, as they are when they match nothing. */
    if (!request->names && !gloo && !nccl && choose_routed(search, choice))
        return true;
    if (!nf_interface_list_read(&search->list, error))
        return !request->names && search->list.is_forbidden && choose_routed(search, choice);
    if (request->names)
        return choose_named(search, request->names, NF_BY_NETFOLD_IFACE, choice, error) ||
               nf_fail(error, error->status, "NETFOLD_IFACE: %s", error->message);
    return (gloo &&
            choose_named(search, gloo, NF_BY_GLOO_SOCKET_IFNAME, choice, &(struct nf_error){0})) ||
           (nccl && choose_matching(search, nccl, NF_BY_NCCL_SOCKET_IFNAME, choice)) ||
           choose_routed(search, choice) || choose_matching(search, "^", NF_BY_ORDER, choice) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "no interface here is up and has an address");
}

bool nf_interfaces_choose(const struct nf_interface_request *request,
                          struct nf_interface_choice *choice, struct nf_error *error)
{
    const struct nf_address *towards = request->towards;
    struct search search = {.wants_v4 = !towards || nf_address_is_v4(towards)};
    struct nf_error why;
    uint32_t mtu = 0;

    if (towards && !request->names && !nf_route_lookup(towards, &search.routed, &mtu, &why)) {
        if (why.status == NETFOLD_ERR_SYSTEM)
            return nf_fail(error, why.status, "%s", why.message);
        search.routed = (struct nf_address){0};
    }
    bool ok = choose(&search, request, choice, error);
    free(search.list.at);
    return ok;
}
