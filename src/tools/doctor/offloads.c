#include "tools/doctor/offloads.h"

#include "transport/shm_self_test.h"
#include "transport/udp_self_test.h"

/* ---- The kernel ---- */

static const char *why_unbatched(const struct nf_doctor *doctor)
{
    if (!doctor->settings.udp.batching)
        return "unset NETFOLD_GSO";
    return "the kernel refuses or drops batches; use Linux 5.0 or later, outside a sandbox such as "
           "gVisor";
}

static void check_batching(struct nf_doctor *doctor)
{
    if (doctor->transports.udp->sockets[0].gso)
        nf_doctor_report(doctor, "offloads", NF_SEVERITY_OK, "the kernel sends UDP in batches");
    else
        nf_doctor_report(doctor, "offloads", NF_SEVERITY_WARNING,
                         "UDP is sent a packet at a time, which takes many times the CPU\n%s",
                         why_unbatched(doctor));
}

static void check_steering(struct nf_doctor *doctor)
{
    struct nf_error why;

    if (nf_udp_steering_works(&why))
        nf_doctor_report(doctor, "steering", NF_SEVERITY_OK,
                         "an aggregator here can spread its port over threads");
    else
        nf_doctor_report(doctor, "steering", NF_SEVERITY_WARNING,
                         "%s\nranks need no filter, but an aggregator here folds on one thread",
                         why.message);
}

static void check_shared_memory(struct nf_doctor *doctor)
{
    struct nf_error why;

    if (!doctor->settings.shared_memory)
        return;
    if (nf_shm_works(&why))
        nf_doctor_report(doctor, "memory", NF_SEVERITY_OK, "ranks here can share memory");
    else
        nf_doctor_report(doctor, "memory", NF_SEVERITY_WARNING,
                         "%s, so ranks here use sockets, and each sends its own copy\nallow it in "
                         "the sandbox or the limits, or set NETFOLD_SHM=off",
                         why.message);
}

void nf_doctor_check_kernel(struct nf_doctor *doctor)
{
    check_batching(doctor);
    check_steering(doctor);
    check_shared_memory(doctor);
}

/* ---- A path ---- */

static void judge_batches(struct nf_doctor *doctor, const char *name, uint32_t faults)
{
    if (faults & NF_PATH_DROPS_BATCHES)
        nf_doctor_report(doctor, "batches", NF_SEVERITY_WARNING,
                         "single packets reach %s, but batches are lost, so jobs send none\nat "
                         "both ends, try 'ethtool -K IFACE tx-udp-segmentation off', and look for "
                         "filters on packet length",
                         name);
    else if (doctor->transports.udp->sockets[0].gso)
        nf_doctor_report(doctor, "batches", NF_SEVERITY_OK, "batches reach %s", name);
}

static void judge_ecn(struct nf_doctor *doctor, const char *name, uint32_t faults)
{
    if (faults & NF_PATH_BREAKS_ECN)
        nf_doctor_report(doctor, "ecn", NF_SEVERITY_WARNING,
                         "the path to %s drops, clears or marks every ECN-capable packet, so jobs "
                         "slow down only on loss\nhave its switches and firewalls leave the two "
                         "ECN bits alone, except under congestion",
                         name);
    else
        nf_doctor_report(doctor, "ecn", NF_SEVERITY_OK, "ECN works on the path to %s", name);
}

static void judge_dscp(struct nf_doctor *doctor, const char *name,
                       const struct nf_path_findings *path)
{
    unsigned dscp = doctor->settings.udp.dscp;

    if (dscp == 0)
        return;
    if (path->dscp_there != dscp)
        nf_doctor_report(doctor, "dscp", NF_SEVERITY_WARNING,
                         "packets with DSCP %u reach %s with %u\nhave the switches trust this "
                         "host's DSCP",
                         dscp, name, path->dscp_there);
    else if (path->dscp_back != dscp)
        nf_doctor_report(doctor, "dscp", NF_SEVERITY_WARNING,
                         "DSCP %u reaches %s, but its replies have %u\nset NETFOLD_DSCP there too, "
                         "and have the switches trust it",
                         dscp, name, path->dscp_back);
    else
        nf_doctor_report(doctor, "dscp", NF_SEVERITY_OK, "DSCP %u reaches %s, and comes back", dscp,
                         name);
}

void nf_doctor_judge_path(struct nf_doctor *doctor, const char *name,
                          const struct nf_path_findings *path)
{
    judge_batches(doctor, name, nf_path_test_faults(&path->test));
    judge_ecn(doctor, name, nf_path_test_faults(&path->test));
    judge_dscp(doctor, name, path);
}
