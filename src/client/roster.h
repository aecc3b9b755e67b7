/* The leader's dealings with aggregators. It keeps a lease open at each that the job should have,
 * and gets it back when it is lost. */
#ifndef NF_CLIENT_ROSTER_H
#define NF_CLIENT_ROSTER_H

#include "channel/tether.h"
#include "client/comm.h"

struct nf_member {
    struct nf_tether tether;
    struct nf_member *next;
    uint32_t place; /* in the list of those that are wanted, or NF_ABSENT */
    json_t *lease;  /* its answer to `open`, while the lease lasts */
    json_t *reply;  /* to the latest request */
    uint32_t unanswered;
    bool tried;     /* it has answered or failed at least once */
    bool needless;  /* the job can do nothing with it */
    bool draining;  /* it has asked the job to move off */
    bool drafted;   /* the draft counts on it */
    bool installed; /* the running plan does */
    uint64_t lanes; /* of the running plan */
    nf_time awaited_until;
    nf_time suspected_at;
    nf_time benched; /* how long it sat out when its packets last did not get through */
};

/* It starts zeroed. */
struct nf_roster {
    /* What keeps the job from starting. It waits until every rank is there to hear it. */
    struct nf_error refusal;
    bool settling;
    struct nf_member *members; /* those that are wanted come first, in their order */
    uint32_t wanted;
    uint64_t job; /* names it to the daemons, and unlike the token is no secret */
    bool spoilt;  /* a drafted member is lost */
};

/* From now on the job should have these. Others stay as long as the running plan has them. */
bool nf_roster_want(netfold_comm *comm, struct nf_roster *roster,
                    const struct nf_endpoint *endpoints, uint32_t count);

/* Acts on what the hub has brought, and on the time. Returns the next deadline. */
nf_time nf_roster_tick(netfold_comm *comm, struct nf_roster *roster);

/* While joining: waits until each has been tried. Fails if the job may not start without one. */
bool nf_roster_settle(netfold_comm *comm, struct nf_roster *roster, struct nf_error *error);

/* Whether the members that could serve are other than those that do. */
bool nf_roster_has_changed(const struct nf_roster *roster);

/* Whether a member that has just been listed may yet answer, so that a plan should wait for it. */
bool nf_roster_is_opening(const struct nf_roster *roster, nf_time now);

/* Drafts those that could serve. Describes each that is wanted, for the ranks. */
json_t *nf_roster_draft(const netfold_comm *comm, struct nf_roster *roster);

struct nf_member *nf_roster_find(const struct nf_roster *roster, uint32_t place);

/* Ends a member's lease for a while, since it does not work. */
void nf_roster_bench(netfold_comm *comm, struct nf_roster *roster, struct nf_member *member,
                     const struct nf_error *why);

/* These lanes were silent. A member whose lanes are so again and again is benched, even though its
 * edges pass their test. */
void nf_roster_suspect(netfold_comm *comm, struct nf_roster *roster, uint64_t lanes);

/* Waits for the answer to what was last sent on a member's link. A member that gives none is
 * benched, unless the wait gave way first. The reply lasts until the next call. */
const json_t *nf_roster_await(netfold_comm *comm, struct nf_roster *roster,
                              struct nf_member *member, const char *answer, nf_time deadline,
                              bool (*gives_way)(netfold_comm *comm));
void nf_roster_ask(struct nf_member *member, json_t *request);

/* Ends the leases that are neither wanted nor in use. With `all`, every one. */
void nf_roster_prune(struct nf_roster *roster, bool all);

#endif
