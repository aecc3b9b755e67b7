/* Admits jobs to an aggregator. A job's lease on its region of memory lasts as long as its leader's
 * control channel. A tenant's job also needs the controller's authorization. */
#ifndef NF_AGG_ADMISSION_H
#define NF_AGG_ADMISSION_H

#include "agg/aggregator.h"
#include "agg/load.h"
#include "daemon/job_view.h"
#include "inference/server/server.h"
#include "session/reconnect.h"
#include "util/arena.h"

struct nf_lease;

/* The caller sets the first six fields, and zeroes the rest. */
struct nf_admission {
    const struct nf_agg_config *config;
    const struct nf_catalog *plugins;
    struct nf_dataplane *dataplane;
    struct nf_xdp *xdp;
    struct nf_server *server;
    struct nf_reconnect *controller;
    struct nf_lease *leases;
    uint64_t jobs; /* Those that have a region. */
    uint64_t lent; /* The bytes that they hold beyond their regions. */
    uint64_t admitted;
    uint64_t turned_away;
    uint64_t changes; /* Grows whenever the controller needs a new report of the leases. */
    bool draining;
    struct nf_load load;
    struct nf_ended_jobs ended; /* Those that have given their regions back. */
};

/* Takes over a channel whose first message is "open", or "probe". A probe gets no memory, but its
 * hellos are echoed for a while. */
void nf_admission_open(struct nf_admission *admission, struct nf_channel *channel,
                       const struct nf_message *request);

/* Returns the bytes that the jobs hold. */
uint64_t nf_admission_reserved(const struct nf_admission *admission);

/* Admits a tenant's job that waits. A refusal ends the job's lease, whether it waits or not. */
void nf_admission_authorize(struct nf_admission *admission, const struct nf_authorization *answer);

/* Whether the job has a region, under the key with that name. */
bool nf_admission_has_job(const struct nf_admission *admission, const char *key, uint64_t job);

/* Lists the jobs that have a region, in the arena. */
struct nf_lease_report nf_admission_describe(const struct nf_admission *admission,
                                             struct nf_arena *arena);

/* Lists the jobs that have a region and that the view shows. With a `key`, only those under it. */
json_t *nf_admission_list_jobs(const struct nf_admission *admission, struct nf_job_view *view,
                               const char *key);

/* The number of jobs whose last verdict has that cause. */
uint64_t nf_admission_count_cause(const struct nf_admission *admission, netfold_cause cause);

/* Asks every job to move off, and admits no more. */
void nf_admission_drain(struct nf_admission *admission);

/* Frees the jobs whose time is up. Returns the next deadline, by nf_now(). */
nf_time nf_admission_tick(struct nf_admission *admission);

void nf_admission_clear(struct nf_admission *admission);

#endif
