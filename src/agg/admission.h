/* Admits jobs to an aggregator. A job's lease on its region of memory lasts as long as its leader's
 * control channel. A tenant's job needs the controller's word too. */
#ifndef NF_AGG_ADMISSION_H
#define NF_AGG_ADMISSION_H

#include "agg/aggregator.h"
#include "agg/dataplane.h"
#include "channel/link.h"
#include "inference/server/server.h"

struct nf_lease;

/* The caller sets the first six fields, and zeroes the rest. */
struct nf_admission {
    const struct nf_agg_config *config;
    const struct nf_catalog *plugins;
    struct nf_dataplane *dataplane;
    struct nf_xdp *xdp;
    struct nf_server *server;
    struct nf_link *controller;
    struct nf_lease *leases;
    uint64_t jobs; /* that have a region */
    uint64_t admitted;
    uint64_t turned_away;
    uint64_t changes;
    bool draining;
};

/* Takes over a channel whose first message is "open", or "probe": that gets its hellos answered
 * for a while, and no memory. */
void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const json_t *request);

/* Admits a tenant's job that waits. With a refusal, ends the job's lease, whether it waits or not.
 */
void nf_admission_rule(struct nf_admission *admission, uint64_t job, const char *key,
                       const struct nf_error *refusal);

/* Each region's job and the name of its key, as a JSON object. */
json_t *nf_admission_describe(const struct nf_admission *admission);

/* Asks every job to move off, and admits no more. */
void nf_admission_drain(struct nf_admission *admission);

/* Frees the jobs whose time is up. Returns the next deadline, by nf_now(). */
nf_time nf_admission_tick(struct nf_admission *admission);

void nf_admission_clear(struct nf_admission *admission);

#endif
