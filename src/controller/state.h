/* The controller's state, shared by the files of this directory. None of it is saved: it all comes
 * from the policy, the topology, and what aggregators and leaders report. */
#ifndef NF_CONTROLLER_STATE_H
#define NF_CONTROLLER_STATE_H

#include "controller/controller.h"
#include "controller/map.h"
#include "controller/policy.h"
#include "controller/subprocess.h"
#include "daemon/job_record.h"

/* A count of bytes that a peer reports, and how fast it grows. */
struct nf_rate_meter {
    uint64_t bytes;
    nf_time read_at;
    double rate; /* In bits a second. */
};

/* Job ids in rising order. */
typedef NF_LIST(uint64_t) nf_job_set;

/* How many bits cross an arc of the topology for each bit that a job reduces. */
struct nf_arc_usage {
    uint32_t arc;
    double factor;
};

/* An empty list means that the usage is unknown. */
typedef NF_LIST(struct nf_arc_usage) nf_usage;

/* An aggregator that has registered. */
struct nf_registered {
    struct nf_handler handler;
    struct nf_controller *controller;
    struct nf_registered *next;
    struct nf_channel *channel;
    struct nf_location location;
    uint32_t node; /* In the topology, or NF_NONE. */
    uint64_t memory;
    uint64_t job_memory;
    uint64_t regions;          /* How many it has room for. */
    struct nf_message *leases; /* Its last "leases", sorted. NULL before the first. */
    nf_job_set holders;        /* The jobs that have a lease there, or are assigned to it. */
    bool draining;
    nf_time heard_at;
    struct nf_rate_meter folded;
    uint64_t resent_bytes;
    double processor; /* The share of the time for which its busiest thread runs. */
    uint64_t reserved;
};

/* The values of the aggregators' history, whose times count from the controller's start. */
enum {
    NF_FOLDED_BY_ALL, /* In bits a second. */
    NF_BUSIEST_PROCESSOR,
};

/* A job that has been admitted. */
struct nf_admitted {
    struct nf_handler handler;
    struct nf_controller *controller;
    struct nf_admitted *next; /* The next younger one. */
    struct nf_channel *channel;
    struct nf_arena arena; /* Holds the job's lists. */
    struct nf_admit request;
    struct nf_job_record *record;
    char key[NF_KEY_NAME_MAX + 1];
    struct nf_tenant_name tenant;
    nf_time admitted_at;
    nf_time heard_at;

    struct nf_location *ranks; /* NULL until they have come. */
    nf_numbers workers; /* The topology's nodes that have its ranks. Empty if it gets no plan. */
    nf_numbers nodes;   /* Each rank's index in `workers`, or UINT32_MAX. */
    bool has_claim; /* It claims an earlier controller's assignment, which is not yet checked. */
    struct nf_message *claim; /* That assignment, or NULL if no controller could have given it. */

    struct nf_message *assignment; /* The last "assign" that was sent, or NULL. */
    nf_usage usage;                /* Of the trees in its assignment. */
    nf_usage traffic;              /* Of the trees that it runs on, which may be older ones. */
    nf_time assigned_at;
    uint64_t
        planned_rate; /* In bits a second, given the other jobs and the load of the last plan. */
    bool settled;     /* Its assignment is the one that it should have, and no stopgap. */
    uint32_t width;   /* How many aggregators it had when it first settled. */
    uint32_t weight;  /* The last one that was sent. */

    bool stranded;          /* No links or lit circuits join its workers. */
    bool displaced;         /* Its trees use a circuit that is to be removed, or has been. */
    bool held;              /* It has been told to hold its operations back. */
    uint64_t pending_clear; /* The number of the "clear" that it has not yet acknowledged, or 0. */

    uint32_t epoch;                   /* Of the plan that it runs on. */
    struct nf_rate_meter contributed; /* By its rank 0, for the model of the links' traffic. */
    nf_time active_at;                /* When it last contributed anything. */
};

/* What one tenant holds on all aggregators together. */
struct nf_tenant_usage {
    struct nf_tenant_name name;
    uint64_t memory;
    nf_job_set jobs;
};

/* The result of nf_regions_count(). The arena also holds each aggregator's `holders`. */
struct nf_regions {
    struct nf_arena arena;
    NF_LIST(struct nf_tenant_usage) tenants;
};

struct nf_planning {
    struct nf_subprocess subprocess;
    bool due;
    bool broken;        /* The last attempt failed. */
    nf_time allowed_at; /* The earliest time for a plan that only a shift of load calls for. */
    nf_time again_at;   /* When to repeat a plan that was put off or failed, or 0. */
    nf_time resplit_at; /* When a running job last got a new aggregator for a gain. */
};

enum nf_switching_stage {
    NF_STEADY,
    NF_CHOOSING,  /* A subprocess works out which circuits there should be. */
    NF_MOVING,    /* Jobs are planned for the circuits that stay. */
    NF_CLEARING,  /* Jobs move to those, or hold. */
    NF_SWITCHING, /* A subprocess drives the switch. */
    NF_RESUMING,  /* Jobs are planned for the circuits that it read back. */
};

struct nf_switching {
    enum nf_switching_stage stage;
    struct nf_subprocess subprocess;
    struct nf_arena arena; /* Holds the four lists. */
    nf_circuits lit;       /* As last read back from the switch. */
    nf_circuits wanted;    /* Empty unless a change is under way. */
    nf_numbers reserved;   /* The node of each port that someone else has connected. */
    nf_numbers leads;      /* The imaginary switch of a dry run. */
    bool is_lit_known;
    bool due;           /* Jobs have come or gone, so other circuits may be better. */
    nf_time look_at;    /* When to read the switch again. */
    nf_time deadline;   /* Of the stage NF_CLEARING. */
    nf_time allowed_at; /* The earliest time for a change, after one has failed. */
    nf_time backoff;    /* The wait after a failure. It doubles each time. */
    uint64_t last_plan; /* The stage waits for no plan after this one. */
    uint64_t clears_sent;
    uint64_t changes;
    uint64_t failures;
};

struct nf_controller {
    struct nf_daemon daemon;
    struct nf_controller_config config;
    struct nf_policy policy;
    struct nf_map map;
    struct nf_registered *aggregators;
    struct nf_admitted *jobs; /* The oldest is first. */
    struct nf_ended_jobs ended;
    struct nf_history folding; /* Of all aggregators. */
    nf_time folding_noted_at;
    struct nf_regions regions;
    struct nf_planning planning;
    struct nf_switching switching;
    bool reload_due; /* The files are read again once no change of circuits is under way. */
    nf_time started_at;
    bool is_new; /* Aggregators that served its predecessor may not have registered yet. */
    nf_time review_at;
    bool changed; /* Jobs, aggregators or regions have changed since the last review. */
    bool shifted; /* The load on some link has shifted since the last plan. */
    uint64_t admitted;
    uint64_t refused;
    uint64_t plans;
    uint64_t moves; /* New assignments for jobs that had one. */
};

static inline void nf_rate_meter_read(struct nf_rate_meter *meter, uint64_t bytes, nf_time now)
{
    if (meter->read_at > 0 && now > meter->read_at && bytes >= meter->bytes)
        meter->rate = 8 * (double)(bytes - meter->bytes) / nf_seconds(now - meter->read_at);
    meter->bytes = bytes;
    meter->read_at = now;
}

/* Replaces the items of one NF_LIST by those of another, and reuses its memory. */
#define NF_COPY_LIST(arena, to, from)                  \
    do {                                               \
        (to).count = 0;                                \
        while ((to).count < (from).count)              \
            NF_PUSH(arena, to, (from).at[(to).count]); \
    } while (0)

#endif
