/* The ranks' own control tree, led by rank 0. It carries heartbeats, errors, the rounds in which
 * the ranks agree on something, and the word that a rank is leaving. */
#ifndef NF_CLIENT_CONTROL_H
#define NF_CLIENT_CONTROL_H

#include "client/link.h"

#define NF_LEADER 0
#define NF_CONTROL_FAN_OUT 16
#define NF_BEATS_IN_TIMEOUT 8

struct nf_control {
    struct nf_handler reception; /* owns a child's channel until the child names itself */
    uint32_t rank;
    nf_time timeout;
    nf_time beat_at;

    /* The children, then the parent if there is one. */
    struct nf_link neighbours[NF_CONTROL_FAN_OUT + 1];
    uint32_t children;
    uint32_t neighbour_count;
    /* Other peers whose death fails the job: the leader's aggregators. */
    struct nf_link *watched[NF_AGGREGATORS_MAX];
    uint32_t watched_count;

    /* The current round. */
    uint32_t offers; /* from the children and this rank */
    uint32_t least;
    json_t *announcement;

    struct nf_error error; /* the first that this rank heard of */
    bool leaving;          /* a rank leaves after `last_operation` operations */
    uint32_t leaver;
    uint64_t last_operation;
    bool closed; /* every rank has those operations' results: peers may go */
};

uint32_t nf_control_parent(uint32_t rank);

/* Serves the listener, and connects to the parent at `parent`. `control` starts zeroed. */
void nf_control_start(struct nf_control *control, struct nf_hub *hub, struct nf_listener *listener,
                      const struct nf_key *key, uint32_t rank, uint32_t size,
                      struct nf_address parent, nf_time timeout, nf_time now);
void nf_control_stop(struct nf_control *control);

void nf_control_watch(struct nf_control *control, struct nf_link *link, nf_time now);

/* Acts on what the hub has brought, and on the time. Returns the next deadline. */
nf_time nf_control_tick(struct nf_control *control, nf_time now);

/* In a round, every rank offers a number. The leader gathers the least of them and announces what
 * follows. Every rank then takes the announcement, and frees it. */
void nf_control_offer(struct nf_control *control, uint32_t value);
bool nf_control_gathered(struct nf_control *control, uint32_t *least);
void nf_control_announce(struct nf_control *control, json_t *announcement);
json_t *nf_control_take(struct nf_control *control);

/* Both reach every rank. Only the first of each counts. */
void nf_control_fail(struct nf_control *control, const struct nf_error *error);
void nf_control_leave(struct nf_control *control, uint32_t leaver, uint64_t last_operation);

/* The leader ends the job, after a last round. */
void nf_control_close(struct nf_control *control);

static inline bool nf_control_failed(const struct nf_control *control)
{
    return control->error.status != NETFOLD_OK;
}

#endif
