#include "tools/doctor/nat.h"

#include <string.h>

#define CHECK "nat"

static void check_published(struct nf_doctor *doctor, const char *finding)
{
    const struct nf_settings *settings = &doctor->settings;
    struct nf_address_text advertised = nf_address_format(&settings->advertise);

    if (settings->ports.first == 0)
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_WARNING,
                         "%s, and its ranks advertise %s with any port\nset NETFOLD_PORTS to the "
                         "range that is published there",
                         finding, advertised.text);
    else
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_OK,
                         "%s, and its ranks advertise ports %u to %u of %s", finding,
                         settings->ports.first, settings->ports.last, advertised.text);
}

void nf_doctor_check_nat(struct nf_doctor *doctor, const char *name,
                         const struct nf_address *remote, struct nf_address source)
{
    struct nf_address own;
    struct nf_error ignored;
    uint32_t mtu = 0;

    if (nf_address_is_loopback(remote) || !nf_route_lookup(remote, &own, &mtu, &ignored))
        return;
    own.port = source.port = 0;
    if (memcmp(own.ip, source.ip, sizeof own.ip) == 0) {
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_OK, "no NAT lies on the way to %s", name);
        return;
    }
    const char *finding =
        nf_arena_print(doctor->arena, "this host is behind NAT: %s sees %s as %s", name,
                       nf_address_format(&own).text, nf_address_format(&source).text);
    if (nf_address_is_any(&doctor->settings.advertise))
        nf_doctor_report(doctor, CHECK, NF_SEVERITY_WARNING,
                         "%s. A job whose ranks cannot reach each other cannot run without an "
                         "aggregator\nrun a second aggregator, or publish NETFOLD_PORTS and set "
                         "NETFOLD_ADVERTISE",
                         finding);
    else
        check_published(doctor, finding);
}
