#include "daemon/job_view.h"

#include "base/clock.h"
#include "session/causes.h"

#include <stdlib.h>
#include <string.h>

/* A brief view is also that of the metrics, which have series for each rank that it lists. */
#define BRIEF_RANKS 16
#define BRIEF_ROOM 1024
#define FULL_ROOM (NF_RANKS_MAX + NF_HISTORY_POINTS) /* That much fits in a message. */

struct nf_job_view nf_job_view_make(const char *tenant, const struct nf_status *request)
{
    bool full = request->all_ranks || request->job[0];

    return (struct nf_job_view){tenant, request->job, full ? NF_RANKS_MAX : BRIEF_RANKS,
                                full ? FULL_ROOM : BRIEF_ROOM, nf_now()};
}

bool nf_job_view_shows(const struct nf_job_view *view, const struct nf_job_record *record)
{
    return (!view->tenant[0] || strcmp(view->tenant, record->tenant.text) == 0) &&
           (!view->job[0] || strcasecmp(view->job, record->id) == 0 ||
            strcmp(view->job, record->name) == 0);
}

json_t *nf_json_whole(double number)
{
    return nf_json_count(number < 0x1p63 ? (uint64_t)number : UINT64_MAX);
}

static bool take_room(struct nf_job_view *view, uint32_t entries)
{
    if (entries > view->room)
        return false;
    view->room -= entries;
    return true;
}

static json_t *describe_counters(const struct nf_diagnosis *diagnosis)
{
#define COUNTER(name) #name, nf_json_count(diagnosis->name)
#define TOTAL(name) #name, nf_json_count(diagnosis->totals.name)
    return json_pack("{so so so so so so so so}", COUNTER(operations), TOTAL(contributed_bytes),
                     TOTAL(offloaded_bytes), TOTAL(resent_bytes), TOTAL(saved_bytes),
                     TOTAL(timeouts), COUNTER(failovers), COUNTER(replans));
#undef TOTAL
#undef COUNTER
}

static json_t *describe_verdict(const struct nf_job_record *record, nf_time now)
{
    const struct nf_job_verdict *verdict = &record->last.verdict;

    return json_pack("{ss so so sf}", "cause", nf_cause_name((netfold_cause)verdict->cause), "rank",
                     verdict->rank == UINT32_MAX ? json_null() : nf_json_count(verdict->rank),
                     "text", nf_json_text(verdict->text), "age_seconds",
                     nf_seconds(now - record->diagnosed_at));
}

static json_t *describe_rank(const struct nf_rank_summary *summary)
{
    return json_pack("{si so sf so so sf sf sf}", "rank", (int)summary->rank, "host",
                     nf_json_text(summary->host), "late_seconds", nf_seconds(summary->late),
                     "rate_bps", nf_json_count(summary->rate), "capacity_bps",
                     summary->capacity > 0 ? nf_json_count(summary->capacity) : json_null(),
                     "uplink_loss", summary->uplink_loss, "downlink_loss", summary->downlink_loss,
                     "rtt_seconds", nf_seconds(summary->rtt));
}

/* A choice of the worst few would differ at each scrape, and so make ever more series. */
static json_t *describe_ranks(struct nf_job_view *view, const struct nf_job_record *record)
{
    const struct nf_rank_summary *culprit = nf_job_record_culprit(record);
    uint32_t count = record->last.ranks_count;
    bool wanted = count <= view->ranks_max && (record->ended_at == 0 || view->job[0]);
    json_t *list = json_array();

    if (wanted && take_room(view, count)) {
        for (uint32_t i = 0; i < count; i++)
            json_array_append_new(list, describe_rank(&record->last.ranks[i]));
    } else if (culprit) {
        json_array_append_new(list, describe_rank(culprit));
    }
    return list;
}

static json_t *describe_history(struct nf_job_view *view, const struct nf_history *history)
{
    if (!view->job[0] || !take_room(view, nf_history_count(history)))
        return NULL;
    json_t *list = json_array();
    for (uint32_t i = 0; i < nf_history_count(history); i++) {
        const struct nf_history_point *point = nf_history_at(history, i);
        const float *values = point->values;

        json_array_append_new(
            list, json_pack("{sf so sf sf ss}", "seconds", nf_seconds(point->time), "rate_bps",
                            nf_json_whole(values[NF_JOB_RATE]), "late_seconds",
                            (double)values[NF_JOB_LATE], "resent", (double)values[NF_JOB_RESENT],
                            "cause", nf_cause_name((netfold_cause)values[NF_JOB_CAUSE])));
    }
    return list;
}

json_t *nf_job_view_describe(struct nf_job_view *view, const struct nf_job_record *record)
{
    bool diagnosed = record->diagnosed_at > 0;
    nf_time age = (record->ended_at > 0 ? record->ended_at : view->now) - record->opened_at;
    json_t *ranks = describe_ranks(view, record);

    return json_pack("{ss so ss si si so so so so so so*}", "id", record->id, "name",
                     nf_json_text(record->name), "tenant", record->tenant.text, "ranks",
                     (int)record->size, "hosts", (int)record->hosts, "age_seconds",
                     nf_json_count(age / NF_SECOND), "rate_bps",
                     nf_json_whole(nf_job_record_rate(record, view->now)), "counters",
                     diagnosed ? describe_counters(&record->last) : json_object(), "verdict",
                     diagnosed ? describe_verdict(record, view->now) : json_null(),
                     "rank_summaries", ranks, "history", describe_history(view, &record->history));
}

static json_t *describe_ended(struct nf_job_view *view, const struct nf_job_record *record)
{
    json_t *entry = nf_job_view_describe(view, record);
    nf_time ran = nf_max(record->last.elapsed, record->ended_at - record->opened_at);

    json_object_update_new(entry,
                           json_pack("{so sf sf}", "outcome", nf_json_text(record->outcome.message),
                                     "ran_seconds", nf_seconds(ran), "ended_seconds_ago",
                                     nf_seconds(view->now - record->ended_at)));
    return entry;
}

json_t *nf_job_view_list_ended(struct nf_job_view *view, const struct nf_ended_jobs *ended)
{
    json_t *list = json_array();

    for (const struct nf_job_record *record = ended->newest; record; record = record->next) {
        if (nf_job_view_shows(view, record))
            json_array_append_new(list, describe_ended(view, record));
    }
    return list;
}

void nf_state_send(struct nf_channel *channel, json_t *state)
{
    char *text = json_dumps(state, JSON_COMPACT | JSON_REAL_PRECISION(NF_STATE_DIGITS));
    struct nf_blob *document = text ? nf_blob_create(text, strlen(text)) : NULL;
    struct nf_error error;

    if (document) {
        nf_channel_send(channel, NF_MESSAGE(STATE, .state = {document}));
        nf_channel_close(channel);
        nf_blob_release(document);
    } else {
        (void)nf_fail_memory(&error);
        nf_channel_refuse(channel, &error);
    }
    free(text);
    json_decref(state);
}
