/* The ranks' own control tree, led by rank 0. It carries heartbeats, errors, the rounds in which
 * the ranks take a step together, and the word that a rank is leaving. */
#ifndef NF_CLIENT_CONTROL_H
#define NF_CLIENT_CONTROL_H

#include "channel/link.h"

#define NF_LEADER 0
#define NF_NO_RANK UINT32_MAX
#define NF_CONTROL_FAN_OUT 16

/* A rank's answer in a round. The leader gets the least of the numbers, and the OR of the bits. */
struct nf_offer {
    uint64_t least; /* up to INT64_MAX */
    uint8_t *bits;
    size_t size;
};

struct nf_control {
    struct nf_handler reception;  /* owns a channel until its peer names itself */
    struct nf_listener *listener; /* NULL once the job has been shrunk. */
    struct nf_key key;            /* the job's */
    uint32_t rank;
    uint32_t size;
    nf_time timeout;
    nf_time beat_at;

    /* The children, then the parent if there is one. */
    struct nf_link neighbours[NF_CONTROL_FAN_OUT + 1];
    uint32_t children;
    uint32_t neighbour_count;
    struct nf_link *guests; /* NULL, or for each rank: one that has come here to shrink the job */

    json_t *steps;   /* announced, and not yet taken */
    uint64_t round;  /* counts the announcements */
    uint32_t offers; /* in this round, from the children and this rank */
    struct nf_offer gathered;

    /* The leader's. */
    uint16_t epoch;
    uint64_t silent; /* lanes of that epoch's plan that a rank has found so */
    uint64_t lost;   /* those whose aggregator has gone */

    struct nf_error error; /* the first that this rank heard of */
    uint32_t dead;         /* the rank that it is about, or NF_NO_RANK */
    bool dead_by_silence;  /* That rank may only be frozen or cut off. */
    bool leaving;          /* a rank leaves after `last_operation` operations */
    uint32_t leaver;
    uint64_t last_operation;
    uint32_t confirmations;
    bool closed; /* every rank has those operations' results: peers may go */
};

uint32_t nf_control_parent(uint32_t rank);

/* Serves the listener, and connects to the parent. The caller has set the key, rank, size and
 * timeout, and zeroed the rest. */
void nf_control_start(struct nf_control *control, struct nf_hub *hub, struct nf_listener *listener,
                      struct nf_address parent, nf_time now);
void nf_control_stop(struct nf_control *control);

/* Acts on what the hub has brought, and on the time. Returns the next deadline. */
nf_time nf_control_tick(struct nf_control *control, nf_time now);

/* The leader starts a round with a step, whose reference this takes. Every rank takes the step,
 * frees it, and answers with an offer. Offers for an earlier round are dropped. */
void nf_control_announce(struct nf_control *control, json_t *step);
json_t *nf_control_take(struct nf_control *control, uint64_t *round);
void nf_control_offer(struct nf_control *control, uint64_t round, struct nf_offer offer);

static inline bool nf_control_gathered(const struct nf_control *control)
{
    return control->offers > control->children;
}

/* Tells the leader that lanes are silent. */
void nf_control_report(struct nf_control *control, uint16_t epoch, uint64_t lanes);

/* These reach every rank. Only the first failure counts, and the first to leave. */
void nf_control_fail(struct nf_control *control, const struct nf_error *error);
void nf_control_fail_memory(struct nf_control *control);
void nf_control_leave(struct nf_control *control, uint32_t leaver, uint64_t last_operation);

/* This rank has the leaver's last result. Once all have, the job closes. */
void nf_control_confirm(struct nf_control *control);

static inline bool nf_control_failed(const struct nf_control *control)
{
    return control->error.status != NETFOLD_OK;
}

#endif
