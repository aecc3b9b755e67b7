#include "tools/doctor/tcp_path.h"

#include "tools/doctor/path_mtu.h"

static bool carries_packets(struct nf_doctor *doctor, struct nf_address remote,
                            struct nf_sealer *sealer, uint64_t token)
{
    struct nf_transports *transports = &doctor->transports;
    struct nf_route route = nf_transports_route(
        transports, &(struct nf_neighbour){.address = remote, .over_tcp = true});

    nf_tcp_configure(transports->tcp, doctor->settings.ports, doctor->settings.udp.dscp);
    uint32_t block =
        nf_probe_path(&(struct nf_prober){transports, sealer, token}, route, NF_BLOCK_MAX).block;

    nf_tcp_remove_job(transports->tcp, token);
    return block == NF_BLOCK_MAX;
}

void nf_doctor_check_tcp(struct nf_doctor *doctor, const char *name, struct nf_address remote,
                         struct nf_sealer *sealer, uint64_t token)
{
    bool is_forced = doctor->settings.transport == NF_ONLY_TCP;
    struct nf_address_text at = nf_address_format(&remote);

    if (!carries_packets(doctor, remote, sealer, token))
        nf_doctor_report(doctor, "reach", NF_SEVERITY_PROBLEM,
                         "%s takes the key, but data does not reach %s by %s\nopen that port, and "
                         "let it pass more than TLS",
                         name, at.text, is_forced ? "TCP" : "UDP or TCP");
    else if (is_forced)
        nf_doctor_report(doctor, "reach", NF_SEVERITY_OK, "%s takes the key, and data over TCP",
                         name);
    else
        nf_doctor_report(doctor, "reach", NF_SEVERITY_WARNING,
                         "%s does not answer on UDP at %s, so jobs send their data over TCP, which "
                         "works\nopen that UDP port, or set NETFOLD_TRANSPORT=tcp to join sooner",
                         name, at.text);
}
