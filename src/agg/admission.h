/* Admits jobs to an aggregator. A job lasts as long as its leader's control channel. */
#ifndef NF_AGG_ADMISSION_H
#define NF_AGG_ADMISSION_H

#include "agg/dataplane.h"
#include "net/hub.h"

struct nf_lease;

/* The caller sets the first four fields, and zeroes the rest. */
struct nf_admission {
    struct nf_dataplane *dataplane;
    const struct nf_catalog *plugins;
    uint64_t memory;     /* bytes for all jobs' slots */
    uint64_t job_memory; /* bytes for one job's */
    struct nf_lease *leases;
    uint64_t jobs;
    uint64_t reserved; /* bytes */
    uint64_t admitted;
    uint64_t turned_away;
};

/* Takes over a channel whose first message is "open". */
void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const json_t *request);

/* Frees the jobs whose time is up. Returns the next deadline, by nf_now(). */
nf_time nf_admission_tick(struct nf_admission *admission);

void nf_admission_clear(struct nf_admission *admission);

#endif
