/* The leader's record of the surveys: a window of the ranks' readings, and the verdict on it. */
#ifndef NF_SESSION_DIAGNOSIS_H
#define NF_SESSION_DIAGNOSIS_H

#include "session/reconnect.h"
#include "session/state.h"

/* The number in the readings that ranks send as they leave. It answers every survey. */
#define NF_LAST_SURVEY INT64_MAX

/* Takes a survey's readings, and renews the verdict. The last is on the whole run. A call that has
 * long made no progress gets a line in the log. */
void nf_diagnose(struct nf_session *session, const struct nf_readings *readings, bool is_last);

void nf_diagnosis_free(struct nf_session *session);

/* It has no text before the first survey has ended. */
struct nf_job_verdict nf_diagnosis_verdict(const struct nf_session *session);

/* Whether the last survey found a call running, or one that had ended since the one before. */
bool nf_diagnosis_sees_calls(const struct nf_session *session);

/* When a job without calls is to be surveyed again, so that it is found idle. */
nf_time nf_diagnosis_expiry(const struct nf_session *session);

/* Sends a daemon the diagnosis, unless `*told` shows that it has it. The owner zeroes that for each
 * new channel. */
void nf_diagnosis_tell(const struct nf_session *session, struct nf_reconnect *daemon,
                       bool is_controller, uint64_t *told);

#endif
