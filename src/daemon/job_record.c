#include "daemon/job_record.h"

#include "base/clock.h"
#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENDED_MAX 200
#define ENDED_MAX_FOR_A_TENANT 20
#define ENDED_RANKS_MAX 1024 /* Of a larger job that has ended, only the culprit is kept. */
#define POINT_INTERVAL_MIN (200 * NF_MILLISECOND) /* Over less, a rate is mostly noise. */

/* A leader takes longer to survey more ranks. */
static nf_time overdue_after(const struct nf_job_record *record)
{
    return 3 * NF_SECOND + 4 * NF_MILLISECOND * record->size;
}

/* ---- Diagnoses ---- */

static bool fits(const struct nf_diagnosis *diagnosis, uint32_t size)
{
    for (uint32_t i = 0; i < diagnosis->ranks_count; i++) {
        uint32_t rank = diagnosis->ranks[i].rank;

        if (rank >= size || (i > 0 && rank <= diagnosis->ranks[i - 1].rank))
            return false;
    }
    return diagnosis->size == size &&
           (diagnosis->verdict.rank < size || diagnosis->verdict.rank == UINT32_MAX);
}

static double as_fraction(double value)
{
    return fmin(fmax(value, 0), 1);
}

static bool keep(struct nf_job_record *record, const struct nf_diagnosis *diagnosis)
{
    struct nf_rank_summary *ranks = calloc(nf_max(diagnosis->ranks_count, 1), sizeof *ranks);

    if (!ranks)
        return false;
    for (uint32_t i = 0; i < diagnosis->ranks_count; i++) {
        ranks[i] = diagnosis->ranks[i];
        ranks[i].uplink_loss = as_fraction(ranks[i].uplink_loss);
        ranks[i].downlink_loss = as_fraction(ranks[i].downlink_loss);
        nf_utf8_make_printable(ranks[i].host);
    }
    free(record->last.ranks);
    record->last = *diagnosis;
    record->last.ranks = ranks;
    nf_utf8_make_printable(record->last.verdict.text);
    return true;
}

static double rate_of(const struct nf_job_record *record, uint64_t bytes, nf_time time)
{
    return time > 0 ? 8 * (double)bytes / record->size / nf_seconds(time) : 0;
}

static uint64_t growth(uint64_t before, uint64_t after)
{
    return after - nf_min(before, after);
}

static void add_point(struct nf_job_record *record)
{
    const struct nf_diagnosis *last = &record->last;
    const struct nf_totals *before = &record->point_totals;
    uint64_t contributed = growth(before->contributed_bytes, last->totals.contributed_bytes);
    uint64_t resent = growth(before->resent_bytes, last->totals.resent_bytes);
    struct nf_history_point point = {last->elapsed};
    nf_time late = 0;

    for (uint32_t i = 0; i < last->ranks_count; i++)
        late = nf_max(late, last->ranks[i].late);
    record->rate = rate_of(record, contributed, last->elapsed - record->point_time);
    point.values[NF_JOB_RATE] = (float)record->rate;
    point.values[NF_JOB_LATE] = (float)nf_seconds(late);
    point.values[NF_JOB_RESENT] = contributed > 0 ? (float)resent / (float)contributed : 0;
    point.values[NF_JOB_CAUSE] = (float)last->verdict.cause;
    nf_history_add(&record->history, point);
}

/* The first diagnosis of a job that has run for long says nothing of its present rate. */
static void extend_history(struct nf_job_record *record)
{
    nf_time time = record->last.elapsed;

    if (time < record->point_time)
        record->history.added = 0;
    else if (time - record->point_time < POINT_INTERVAL_MIN)
        return;
    else if (record->point_time > 0 || time <= overdue_after(record))
        add_point(record);
    record->point_time = time;
    record->point_totals = record->last.totals;
}

bool nf_job_record_take(struct nf_job_record *record, const struct nf_diagnosis *diagnosis,
                        struct nf_error *error)
{
    if (!fits(diagnosis, record->size > 0 ? record->size : diagnosis->size))
        return nf_fail(error, NETFOLD_ERR_INVALID, "the diagnosis does not fit the job's ranks");
    if (!keep(record, diagnosis))
        return nf_fail_memory(error);
    if (record->size == 0) {
        memcpy(record->name, diagnosis->name, sizeof record->name);
        record->size = diagnosis->size;
        record->hosts = diagnosis->hosts;
    }
    record->diagnosed_at = nf_now();
    extend_history(record);
    return true;
}

double nf_job_record_rate(const struct nf_job_record *record, nf_time now)
{
    if (record->ended_at > 0)
        return rate_of(record, record->last.totals.contributed_bytes, record->last.elapsed);
    return now > record->diagnosed_at + overdue_after(record) ? 0 : record->rate;
}

const struct nf_rank_summary *nf_job_record_culprit(const struct nf_job_record *record)
{
    for (uint32_t i = 0; i < record->last.ranks_count; i++) {
        if (record->last.ranks[i].rank == record->last.verdict.rank)
            return &record->last.ranks[i];
    }
    return NULL;
}

/* ---- Coming and going ---- */

static void destroy(struct nf_job_record *record)
{
    free(record->last.ranks);
    free(record);
}

static void forget(struct nf_job_record **link)
{
    struct nf_job_record *record = *link;

    *link = record->next;
    destroy(record);
}

static bool has_same_tenant(const struct nf_job_record *a, const struct nf_job_record *b)
{
    return strcmp(a->tenant.text, b->tenant.text) == 0;
}

static void resume(struct nf_job_record *record, struct nf_ended_jobs *ended)
{
    struct nf_job_record **link = &ended->newest;

    while (*link && ((*link)->job != record->job || !has_same_tenant(*link, record)))
        link = &(*link)->next;
    if (!*link)
        return;
    record->history = (*link)->history;
    record->point_time = (*link)->point_time;
    record->point_totals = (*link)->point_totals;
    forget(link);
}

struct nf_job_record *nf_job_record_open(struct nf_ended_jobs *ended, uint64_t job, const char *key)
{
    struct nf_job_record *record = calloc(1, sizeof *record);
    const uint8_t *bytes = (const uint8_t *)&job;

    if (!record)
        return NULL;
    record->job = job;
    for (size_t i = 0; i < sizeof job; i++)
        snprintf(record->id + 2 * i, sizeof record->id - 2 * i, "%02X", bytes[i]);
    record->tenant = nf_key_tenant(key);
    record->opened_at = nf_now();
    record->last.verdict.rank = UINT32_MAX;
    resume(record, ended);
    return record;
}

static void keep_only_culprit(struct nf_job_record *record)
{
    const struct nf_rank_summary *culprit = nf_job_record_culprit(record);
    struct nf_rank_summary *copy = culprit ? malloc(sizeof *copy) : NULL;

    if (copy)
        *copy = *culprit;
    free(record->last.ranks);
    record->last.ranks = copy;
    record->last.ranks_count = copy != NULL;
}

/* Only the newest's tenant can be over its limit. */
static void forget_oldest(struct nf_ended_jobs *ended)
{
    const struct nf_job_record *newest = ended->newest;
    uint32_t all = 1;
    uint32_t tenants = 1;

    for (struct nf_job_record **link = &ended->newest->next; *link; link = &(*link)->next) {
        tenants += has_same_tenant(*link, newest);
        if (++all > ENDED_MAX || tenants > ENDED_MAX_FOR_A_TENANT) {
            forget(link);
            return;
        }
    }
}

void nf_job_record_close(struct nf_job_record *record, struct nf_ended_jobs *ended,
                         const char *outcome)
{
    if (record && !outcome)
        destroy(record);
    if (!record || !outcome)
        return;
    if (record->last.ranks_count > ENDED_RANKS_MAX)
        keep_only_culprit(record);
    record->ended_at = nf_now();
    nf_error_set(&record->outcome, NETFOLD_OK, "%s", outcome);
    record->next = ended->newest;
    ended->newest = record;
    forget_oldest(ended);
}

void nf_ended_jobs_clear(struct nf_ended_jobs *ended)
{
    while (ended->newest)
        forget(&ended->newest);
}
