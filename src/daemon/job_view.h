/* Jobs as JSON, for the status of both daemons. docs/diagnosing.md lists the keys. */
#ifndef NF_DAEMON_JOB_VIEW_H
#define NF_DAEMON_JOB_VIEW_H

#include "channel/loop.h"
#include "daemon/job_record.h"
#include "session/json.h"

#define NF_STATE_VERSION 1
#define NF_STATE_DIGITS 8 /* Enough for the tenths of a second in a month. */

/* Who asks, and for how much. One serves one document, and keeps its size within bounds. */
struct nf_job_view {
    const char *tenant; /* It sees only its own jobs, unless this is empty. */
    const char *job;    /* Unless it is empty, only jobs with this id or name, and their history. */
    uint32_t ranks_max; /* Of a job with more ranks, only the culprit is listed. */
    uint32_t room;      /* For further ranks and points of history. */
    nf_time now;
};

/* It borrows both arguments. */
struct nf_job_view nf_job_view_make(const char *tenant, const struct nf_status *request);

bool nf_job_view_shows(const struct nf_job_view *view, const struct nf_job_record *record);

/* The daemon may add keys of its own. */
json_t *nf_job_view_describe(struct nf_job_view *view, const struct nf_job_record *record);

json_t *nf_job_view_list_ended(struct nf_job_view *view, const struct nf_ended_jobs *ended);

/* Rounds a rate or a count down. */
json_t *nf_json_whole(double number);

/* Answers "status", frees the state, and closes the channel. */
void nf_state_send(struct nf_channel *channel, json_t *state);

#endif
