/* What a daemon knows of a job from its leader's diagnoses, while it runs and for a while after. */
#ifndef NF_DAEMON_JOB_RECORD_H
#define NF_DAEMON_JOB_RECORD_H

#include "channel/key.h"
#include "daemon/history.h"
#include "session/messages.h"

/* The values of a job's history, which has a point for each diagnosis, on the leader's clock. */
enum {
    NF_JOB_RATE,   /* In bits a second. */
    NF_JOB_LATE,   /* Of the latest rank, in seconds. */
    NF_JOB_RESENT, /* As a fraction of what was contributed. */
    NF_JOB_CAUSE,
};

struct nf_job_record {
    uint64_t job;
    char id[2 * sizeof(uint64_t) + 1]; /* `job` in hexadecimal. */
    struct nf_tenant_name tenant;
    char name[NF_JOB_LABEL_SIZE];
    uint32_t size; /* While this is 0, the next diagnosis gives it, the name and the hosts. */
    uint32_t hosts;
    nf_time opened_at;

    struct nf_diagnosis last; /* The record owns its ranks. */
    nf_time diagnosed_at;     /* 0 before the first. */
    nf_time point_time;       /* Where the interval of the next point begins. */
    struct nf_totals point_totals;
    double rate; /* Read it with nf_job_record_rate(). */
    struct nf_history history;

    nf_time ended_at; /* 0 while it runs. */
    struct nf_error outcome;
    struct nf_job_record *next; /* The job that ended before it. */
};

/* The newest is first. It has limits for each tenant and for all, so that one tenant's short jobs
 * do not push out the others'. A zeroed one is empty. */
struct nf_ended_jobs {
    struct nf_job_record *newest;
};

/* Returns NULL without memory. A job that has come again leaves `ended`, and keeps its history. */
struct nf_job_record *nf_job_record_open(struct nf_ended_jobs *ended, uint64_t job,
                                         const char *key);

/* Moves it to `ended`, or frees it if there is no `outcome`. NULL is allowed. */
void nf_job_record_close(struct nf_job_record *record, struct nf_ended_jobs *ended,
                         const char *outcome);

/* Fails, and changes nothing, if the diagnosis is not that of such a job. */
bool nf_job_record_take(struct nf_job_record *record, const struct nf_diagnosis *diagnosis,
                        struct nf_error *error);

/* The bits a second that the mean rank contributes, which for an allreduce is the job's rate. It is
 * 0 once diagnoses are overdue, and that of the whole run once the job has ended. */
double nf_job_record_rate(const struct nf_job_record *record, nf_time now);

/* Returns NULL if no rank is to blame, or if the diagnosis has no summary of it. */
const struct nf_rank_summary *nf_job_record_culprit(const struct nf_job_record *record);

void nf_ended_jobs_clear(struct nf_ended_jobs *ended);

#endif
