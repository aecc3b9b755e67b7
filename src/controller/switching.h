/* Changes the optical circuits as jobs come and go, in these steps:
 *
 * 1. It chooses circuits for the present jobs, and keeps the old ones unless others are clearly
 *    better.
 * 2. A job that would lose the last circuit of a link moves to trees on the circuits that stay. If
 *    there are none, it holds after its current operation. A job that loses only one of several
 *    parallel circuits slows down, and is not moved.
 * 3. It changes what differs, waits for the reconfiguration delay, and reads the state back.
 * 4. It plans all jobs on what it read, and releases them, even if the switch failed.
 *
 * No hold outlives the controller. A SIGHUP waits until a change is over. */
#ifndef NF_CONTROLLER_SWITCHING_H
#define NF_CONTROLLER_SWITCHING_H

#include "controller/state.h"

/* Checks that the options suit a new topology, which may be NULL. */
bool nf_switching_check(const struct nf_controller *controller, const struct nf_topology *topology,
                        struct nf_error *error);

/* Whether there is a switch to drive. */
bool nf_switching_is_on(const struct nf_controller *controller);

/* Whether circuits may be about to change, so that a job which has none should wait. */
bool nf_switching_is_busy(const struct nf_controller *controller);

/* Whether a job without an assignment is to wait for new circuits. */
bool nf_switching_defers(const struct nf_admitted *job);

/* Whether a stranded job may yet get circuits, and so keeps what it has. */
bool nf_switching_may_join(const struct nf_admitted *job);

bool nf_switching_lets_plan(const struct nf_controller *controller);

/* Call the first before the planner's review, and the second after it. */
void nf_switching_review(struct nf_controller *controller, nf_time now);
void nf_switching_follow_plans(struct nf_controller *controller, nf_time now);

/* Drops any change that is under way, and what it knows of the switch. */
void nf_switching_reset(struct nf_controller *controller);

#endif
