/* The controller's insides, shared by the files of this folder. It stores nothing: all of this
 * comes from its two files, and from what aggregators and leaders tell it. */
#ifndef NF_CONTROLLER_STATE_H
#define NF_CONTROLLER_STATE_H

#include "controller/controller.h"
#include "controller/errand.h"
#include "controller/map.h"
#include "controller/policy.h"

/* A count that a peer reports, and how fast it grows. */
struct nf_odometer {
    uint64_t bytes;
    nf_time read_at;
    double rate; /* bits a second */
};

struct nf_registered {
    struct nf_handler handler;
    struct nf_controller *controller;
    struct nf_registered *next;
    struct nf_channel *channel;
    struct nf_address_text address;
    json_t *host;  /* for nf_map_find() */
    uint32_t node; /* or NF_NONE */
    uint64_t job_memory;
    uint64_t regions; /* that it has room for */
    json_t *leases;   /* the name of each job's key, by the job */
    json_t *holders;  /* a set of those jobs, and of those that are assigned to it */
    bool draining;
    nf_time heard_at;
    struct nf_odometer folded;
    uint64_t resent_bytes;
};

struct nf_admitted {
    struct nf_handler handler;
    struct nf_controller *controller;
    struct nf_admitted *next; /* the younger */
    struct nf_channel *channel;
    char id[2 * sizeof(uint64_t) + 1];
    char name[NF_JOB_LABEL_MAX + 1];
    char key[NF_KEY_NAME_MAX + 1];
    struct nf_tenant_name tenant;
    uint32_t size;
    uint32_t hosts;
    double asked_weight; /* or 0 */
    bool ordered;
    bool require;
    bool running; /* it was when it came */
    nf_time admitted_at;
    nf_time heard_at;

    json_t *ranks;   /* NULL until they have come */
    json_t *claim;   /* what an earlier controller gave it, until that is checked */
    json_t *workers; /* the names of its nodes; NULL if it has too few for a plan */
    json_t *nodes;   /* each rank's place among those, or -1 */

    json_t *assignment; /* as last sent; NULL before the first */
    json_t *usage;      /* pairs of an arc and what a bit of the job takes of it; or NULL */
    json_t *traffic;    /* the same for the trees that it runs on, which it may not have left yet */
    nf_time assigned_at;
    uint64_t planned_rate; /* beside the jobs and the load of the latest plan */
    bool settled;          /* its assignment is what it should have, and no stopgap */
    size_t width;          /* how many aggregators it had when it first settled */
    uint32_t weight;       /* as last sent */

    bool stranded;  /* no links or lit circuits join its workers */
    bool displaced; /* its trees use a circuit that is to go, or has */
    bool held;
    uint64_t clearing; /* the number of the word that it has yet to meet; or 0 */

    json_t *report; /* the leader's latest */
    struct nf_odometer contributed;
    nf_time active_at;
};

struct nf_planning {
    struct nf_errand errand;
    bool due;
    bool broken;        /* the last attempt failed */
    nf_time allowed_at; /* for the next plan that only a shift of load calls for */
    nf_time again_at;   /* for a plan that was put off or failed; or 0 */
    nf_time resplit_at; /* when a running job last got a new aggregator for a gain */
};

enum nf_switching_stage {
    NF_STEADY,
    NF_CHOOSING,  /* a child works out which circuits there should be */
    NF_MOVING,    /* jobs are planned for those that stay */
    NF_CLEARING,  /* they move there, or hold */
    NF_SWITCHING, /* a child drives the switch */
    NF_RESUMING,  /* jobs are planned for what it read back */
};

struct nf_switching {
    enum nf_switching_stage stage;
    struct nf_errand errand;
    json_t *lit;      /* as last read back; NULL before that */
    json_t *reserved; /* the node of each port that someone else has connected; or NULL */
    json_t *wanted;   /* during a change */
    json_t *leads;    /* of a dry run */
    bool due;         /* jobs have come or gone */
    nf_time look_at;
    nf_time deadline;   /* of the clearing */
    nf_time allowed_at; /* for the next change, after one has failed */
    nf_time pause;
    uint64_t last_plan; /* that this stage waits for */
    uint64_t words;     /* of "clear", so far */
    uint64_t changes;
    uint64_t failures;
};

struct nf_controller {
    struct nf_daemon daemon;
    struct nf_controller_config config;
    struct nf_policy policy;
    struct nf_map map;
    struct nf_registered *aggregators;
    struct nf_admitted *jobs; /* the oldest first */
    json_t *tenants;          /* for each that holds regions: its "memory", and its "jobs" */
    struct nf_planning planning;
    struct nf_switching switching;
    bool reload_due; /* once no change of circuits is under way */
    nf_time started_at;
    bool is_new; /* aggregators that served its predecessor may be yet to register */
    nf_time review_at;
    bool changed; /* jobs, aggregators or regions have, since the last review */
    bool shifted; /* the load has */
    uint64_t admitted;
    uint64_t refused;
    uint64_t plans;
    uint64_t moves; /* new assignments for jobs that had one */
};

static inline void nf_odometer_read(struct nf_odometer *meter, uint64_t bytes, nf_time now)
{
    if (meter->read_at > 0 && now > meter->read_at && bytes >= meter->bytes)
        meter->rate = 8 * (double)(bytes - meter->bytes) / nf_seconds(now - meter->read_at);
    meter->bytes = bytes;
    meter->read_at = now;
}

/* Takes `value`, and drops what the place held. */
static inline void nf_json_put(json_t **place, json_t *value)
{
    json_decref(*place);
    *place = value;
}

#endif
