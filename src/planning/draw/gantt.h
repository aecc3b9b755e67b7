#ifndef NF_PLANNING_DRAW_GANTT_H
#define NF_PLANNING_DRAW_GANTT_H

#include "planning/check/score.h"

/* Draws a schedule that has been scored, as SVG: a row for each job that sends, and for each pair
 * of racks that ever has a circuit. */
void nf_gantt_draw(const struct nf_schedule *schedule, const struct nf_workload *workload,
                   const struct nf_score *score, const char *title, FILE *to);

#endif
