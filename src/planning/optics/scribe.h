/* Writes down a schedule as it unfolds. What does not change stays one entry. */
#ifndef NF_PLANNING_OPTICS_SCRIBE_H
#define NF_PLANNING_OPTICS_SCRIBE_H

#include "planning/optics/turns.h"

struct nf_scribe {
    const struct nf_fabric *fabric;
    struct nf_schedule *schedule;
    nf_time now;

    nf_wiring set; /* the steady circuits */
    nf_wiring lit;
    nf_time next_lit;  /* when the next of the others is; or NF_NEVER */
    nf_numbers steady; /* their entries, the oldest first */
    NF_LIST(struct nf_cycle) cycles;
    struct nf_sent {
        uint32_t entry; /* that is open, or NF_NONE */
        uint64_t hash;
    } * jobs;
};

struct nf_scribe nf_scribe_make(const struct nf_fabric *fabric, struct nf_schedule *schedule,
                                uint32_t jobs);

/* From now on these are the circuits, the steady ones and the groups' own. */
void nf_scribe_wire(struct nf_scribe *scribe, const uint16_t *wiring, const nf_groups *groups);

/* What a share may have of its rate while some circuits of the `set` ones are dark. */
double nf_share_while_dark(const struct nf_fabric *fabric, const struct nf_share *share,
                           const uint16_t *set, const uint16_t *lit);

/* From now on the job sends so, as far as its circuits are lit. `group` is NULL, or one that was
 * wired with this turn in it. */
void nf_scribe_send(struct nf_scribe *scribe, const struct nf_demand *demand,
                    const struct nf_group *group, const struct nf_turn *turn);

void nf_scribe_stop(struct nf_scribe *scribe, uint32_t job);

/* Ends all that is open, and drops the entries that had no time. */
void nf_scribe_finish(struct nf_scribe *scribe);

#endif
