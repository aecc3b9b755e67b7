/* Times one job on a topology. */
#ifndef NF_TOOLS_SIM_SITE_RUN_H
#define NF_TOOLS_SIM_SITE_RUN_H

#include "tools/sim/sim.h"
#include "tools/sim/site.h"

struct nf_site_run {
    const struct nf_topology *topology;
    const struct nf_topo_job *job;
    const struct nf_audited_job *audited; /* Its plan, or NULL. */
    uint64_t seed;
    uint64_t bytes;      /* 0 is 4 MiB. */
    uint32_t operations; /* 0 is one, or two where the first measures the split. */
    uint32_t flows;      /* 0 is one. */
    void (*progress)(void *context, double fraction); /* Or NULL. */
    void *context;
};

struct nf_site_outcome {
    struct nf_scenario scenario; /* What was run, without its site. */
    struct nf_sim_report report;
    double rate;    /* Of the last operation, in bits a second. */
    double planned; /* The plan's rate, or 0. */
    uint64_t link_bytes;
    uint32_t busiest; /* The arc that was sending for longest. */
    double busy;      /* The part of the whole time for which it was. */
};

bool nf_site_run(const struct nf_site_run *run, struct nf_site_outcome *outcome,
                 struct nf_error *error);

#endif
