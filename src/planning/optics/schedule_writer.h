/* Writes a schedule as the decisions are made, in order of time. A circuit or a sending that does
 * not change stays one entry. */
#ifndef NF_PLANNING_OPTICS_SCHEDULE_WRITER_H
#define NF_PLANNING_OPTICS_SCHEDULE_WRITER_H

#include "planning/optics/turns.h"

struct nf_schedule_writer {
    const struct nf_fabric *fabric;
    struct nf_schedule *schedule;
    nf_time now;

    nf_wiring set; /* The steady circuits: those that belong to no group's turn. */
    nf_wiring lit;
    nf_time next_lit;  /* When the next dark steady circuit is lit, or NF_NEVER. */
    nf_numbers steady; /* The steady circuits' entries, the oldest first. */
    NF_LIST(struct nf_cycle) cycles;
    struct nf_sent {
        uint32_t entry; /* The job's open entry, or NF_NONE. */
        uint64_t hash;
    } * jobs;
};

struct nf_schedule_writer nf_schedule_writer_make(const struct nf_fabric *fabric,
                                                  struct nf_schedule *schedule, uint32_t jobs);

/* Sets the circuits from now on: the steady ones in `wiring`, and those of the groups' turns. */
void nf_schedule_writer_wire(struct nf_schedule_writer *writer, const uint16_t *wiring,
                             const nf_turn_groups *groups);

/* Returns the rate that a share can have while only the `lit` ones of the `set` circuits carry
 * traffic. */
double nf_share_while_dark(const struct nf_fabric *fabric, const struct nf_share *share,
                           const uint16_t *set, const uint16_t *lit);

/* From now on the job sends on the demand's shares, as far as their circuits are lit. `group` is
 * NULL, or a group that was given to nf_schedule_writer_wire() and contains `turn`. */
void nf_schedule_writer_send(struct nf_schedule_writer *writer, const struct nf_demand *demand,
                             const struct nf_turn_group *group, const struct nf_turn *turn);

void nf_schedule_writer_stop(struct nf_schedule_writer *writer, uint32_t job);

/* Closes all open entries, and drops those of zero length. */
void nf_schedule_writer_finish(struct nf_schedule_writer *writer);

#endif
