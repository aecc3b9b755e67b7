/* Gathers the ranks' readings up the control tree, about once a second while the job makes calls.
 *
 * The leader sends `survey` down, so that all ranks read their meters at nearly the same moment. A
 * parent answers once its children have, or else when the next survey comes. None of this is
 * numbered or sent again, so a lost message or a list that finds no memory only costs a survey.
 *
 * An idle job sends nothing. A rank that then makes a call, and gets no survey, says `waiting`. */
#ifndef NF_SESSION_SURVEY_H
#define NF_SESSION_SURVEY_H

#include "session/state.h"

void nf_survey_step(struct nf_session *session);

/* Sends the subtree's last readings, once every child has. The leader judges the whole run. */
void nf_survey_finish(struct nf_session *session);

#endif
