#include "session/diagnosis.h"

#include "session/stall.h"
#include "session/verdict.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The window is the last two periods, of which the second is still running. A period lasts this
 * long and has so many calls, or else ends after PERIOD_MAX. */
#define PERIOD_MIN (2500 * NF_MILLISECOND)
#define PERIOD_CALLS 6
#define PERIOD_MAX (30 * NF_SECOND)
#define STALL_LOGGED (10 * NF_SECOND)

enum moment {
    LATEST,
    PERIOD_START,
    WINDOW_START,
    MOMENTS,
};

struct nf_survey_record {
    struct nf_diagnosis diagnosis; /* It owns the summaries. */
    uint64_t revision;             /* Counts the diagnoses. */
    nf_time judged_at;
    struct nf_job_verdict finding; /* The last survey's, which need not have become the verdict. */
    bool sees_calls;
    uint64_t stall_logged; /* The ordinal of the last call whose stall is in the log. */
    struct nf_reading *readings[MOMENTS];
};

void nf_diagnosis_free(struct nf_session *session)
{
    struct nf_survey_record *record = session->surveying.record;

    for (unsigned moment = 0; record && moment < MOMENTS; moment++)
        free(record->readings[moment]);
    if (record)
        free(record->diagnosis.ranks);
    free(record);
    session->surveying.record = NULL;
}

/* Returns NULL without memory. */
static struct nf_survey_record *create_record(struct nf_session *session)
{
    uint32_t size = session->config.size;
    struct nf_survey_record *record = session->surveying.record = calloc(1, sizeof *record);
    bool has_memory = record != NULL;

    for (unsigned moment = 0; has_memory && moment < MOMENTS; moment++)
        has_memory = (record->readings[moment] = calloc(size, sizeof(struct nf_reading))) != NULL;
    if (has_memory && (record->diagnosis.ranks = calloc(size, sizeof(struct nf_rank_summary)))) {
        snprintf(record->diagnosis.name, sizeof record->diagnosis.name, "%s", session->config.name);
        record->diagnosis.size = record->diagnosis.ranks_count = size;
        record->diagnosis.verdict = NF_NO_VERDICT;
        record->diagnosis.hosts = session->peers->machine_count;
        return record;
    }
    nf_diagnosis_free(session);
    return NULL;
}

static void take_readings(struct nf_survey_record *record, const struct nf_readings *readings)
{
    record->sees_calls = false;
    for (uint32_t i = 0; i < readings->ranks_count; i++) {
        const struct nf_reading *reading = &readings->ranks[i];

        if (reading->rank >= record->diagnosis.size)
            continue;
        struct nf_reading *latest = &record->readings[LATEST][reading->rank];
        record->sees_calls |= reading->started > latest->ended;
        *latest = *reading;
    }
}

static void end_period_if_due(struct nf_survey_record *record)
{
    const struct nf_reading *latest = record->readings[LATEST];
    struct nf_reading *period = record->readings[PERIOD_START];
    nf_time length = nf_excess(latest->elapsed, period->elapsed);

    if (length <
        (nf_excess(latest->ended, period->ended) >= PERIOD_CALLS ? PERIOD_MIN : PERIOD_MAX))
        return;
    record->readings[PERIOD_START] =
        memcpy(record->readings[WINDOW_START], latest, record->diagnosis.size * sizeof *latest);
    record->readings[WINDOW_START] = period;
}

static struct nf_totals sum_totals(const struct nf_evidence *evidence)
{
    struct nf_totals all = {0};

    for (uint32_t rank = 0; rank < evidence->size; rank++) {
#define ADD(kind, name) all.name += evidence->latest[rank].totals.name;
        NF_FIELDS_totals(ADD)
#undef ADD
    }
    return all;
}

/* A stall is a fact. Any other blame must outlast a survey, since the first samples of a job or of
 * a fault can mislead. */
static void adopt_finding(struct nf_survey_record *record, const struct nf_job_verdict *finding,
                          bool is_last)
{
    if (is_last || finding->rank == NF_NO_RANK || finding->cause == NETFOLD_CAUSE_STALL ||
        (finding->cause == record->finding.cause && finding->rank == record->finding.rank))
        record->diagnosis.verdict = *finding;
    else if (record->diagnosis.verdict.cause == NETFOLD_CAUSE_STALL)
        record->diagnosis.verdict = NF_NO_VERDICT;
    record->finding = *finding;
}

static void log_stall(struct nf_session *session, const struct nf_evidence *evidence)
{
    struct nf_survey_record *record = session->surveying.record;
    const struct nf_reading *waiter = nf_stall_find(evidence);

    if (waiter && waiter->waiting >= STALL_LOGGED && waiter->ended + 1 > record->stall_logged) {
        record->stall_logged = waiter->ended + 1;
        session->driver->log(session->driver, record->diagnosis.verdict.text);
    }
}

/* The program reads the verdict and the totals from the datapath. */
static void publish(struct nf_session *session, const struct nf_evidence *evidence)
{
    struct nf_survey_record *record = session->surveying.record;
    struct nf_diagnosis *diagnosis = &record->diagnosis;
    struct nf_datapath *datapath = nf_session_lock(session);
    struct nf_counters counters = nf_datapath_counters(datapath);

    datapath->verdict = diagnosis->verdict;
    datapath->job_totals = diagnosis->totals = sum_totals(evidence);
    nf_session_unlock(session, false);
    diagnosis->elapsed = evidence->latest[NF_LEADER].elapsed;
    diagnosis->operations = evidence->latest[NF_LEADER].operations;
    diagnosis->failovers = counters.failovers;
    diagnosis->replans = counters.replans;
    record->judged_at = nf_session_now(session);
    record->revision++;
}

void nf_diagnose(struct nf_session *session, const struct nf_readings *readings, bool is_last)
{
    struct nf_survey_record *record =
        session->surveying.record ? session->surveying.record : create_record(session);

    if (!record)
        return;
    take_readings(record, readings);
    end_period_if_due(record);
    struct nf_evidence evidence = {
        .size = session->config.size,
        .machines = session->peers->machines,
        .machine_count = session->peers->machine_count,
        .epoch = session->running,
        .survey = is_last ? 0 : readings->survey,
        .latest = record->readings[LATEST],
        .base = is_last ? NULL : record->readings[WINDOW_START],
    };
    struct nf_job_verdict finding;

    if (!nf_verdict_reach(&evidence, &finding, record->diagnosis.ranks))
        return;
    adopt_finding(record, &finding, is_last);
    log_stall(session, &evidence);
    publish(session, &evidence);
}

struct nf_job_verdict nf_diagnosis_verdict(const struct nf_session *session)
{
    const struct nf_survey_record *record = session->surveying.record;

    return record ? record->diagnosis.verdict : (struct nf_job_verdict){0};
}

bool nf_diagnosis_sees_calls(const struct nf_session *session)
{
    return session->surveying.record && session->surveying.record->sees_calls;
}

nf_time nf_diagnosis_expiry(const struct nf_session *session)
{
    const struct nf_survey_record *record = session->surveying.record;

    return record && record->diagnosis.verdict.cause != NETFOLD_CAUSE_IDLE
               ? record->judged_at + PERIOD_MAX
               : NF_NEVER;
}

void nf_diagnosis_tell(const struct nf_session *session, struct nf_reconnect *daemon,
                       bool is_controller, uint64_t *told)
{
    const struct nf_survey_record *record = session->surveying.record;

    if (!record || *told == record->revision || !daemon->ready)
        return;
    struct nf_message message = {NF_MSG_DIAGNOSIS, .diagnosis = record->diagnosis};
    uint32_t culprit = record->diagnosis.verdict.rank;

    if (!is_controller && record->diagnosis.size > NF_AGGREGATOR_SUMMARIES_MAX) {
        message.diagnosis.ranks_count = culprit != NF_NO_RANK;
        message.diagnosis.ranks += culprit != NF_NO_RANK ? culprit : 0;
    }
    *told = record->revision;
    nf_reconnect_send(daemon, &message);
}
