#include "session/survey.h"

#include "session/diagnosis.h"
#include "session/tree.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INTERVAL NF_SECOND
#define INTERVAL_FOR_RANK (2 * NF_MILLISECOND) /* It bounds the leader's work in a large job. */

static nf_time interval_of(const struct nf_session *session)
{
    return nf_max(INTERVAL, session->config.size * INTERVAL_FOR_RANK);
}

/* ---- Answering ---- */

static void read_own(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;
    struct nf_datapath *datapath = nf_session_lock(session);

    surveying->own = nf_datapath_read(datapath);
    if (session->config.rank != NF_LEADER && session->tree.survey.verdict.text[0])
        datapath->verdict = session->tree.survey.verdict;
    nf_session_unlock(session, false);
    surveying->own.survey = surveying->number;
    surveying->own.elapsed = nf_session_now(session) - surveying->started_at;
    snprintf(surveying->own.host, sizeof surveying->own.host, "%s", session->config.host);
}

/* Returns no readings without memory. */
static struct nf_readings gather(const struct nf_session *session)
{
    const struct nf_tree *tree = &session->tree;
    size_t count = 1;

    for (uint32_t i = 0; i < tree->children; i++)
        count += tree->readings[i] ? tree->readings[i]->readings.ranks_count : 0;
    struct nf_readings all = {session->surveying.number, count <= session->config.size
                                                             ? calloc(count, sizeof *all.ranks)
                                                             : NULL};

    if (all.ranks)
        all.ranks[all.ranks_count++] = session->surveying.own;
    for (uint32_t i = 0; all.ranks && i < tree->children; i++) {
        const struct nf_message *child = tree->readings[i];

        for (uint32_t j = 0; child && j < child->readings.ranks_count; j++)
            all.ranks[all.ranks_count++] = child->readings.ranks[j];
    }
    return all;
}

static void answer(struct nf_session *session, bool is_last)
{
    struct nf_readings readings = gather(session);

    session->surveying.is_open = false;
    if (session->config.rank == NF_LEADER)
        nf_diagnose(session, &readings, is_last);
    else
        nf_tree_tell_parent(session, NF_MESSAGE(READINGS, .readings = readings));
    free(readings.ranks);
}

static bool have_children_answered(const struct nf_session *session)
{
    const struct nf_tree *tree = &session->tree;

    for (uint32_t i = 0; i < tree->children; i++) {
        if (!tree->readings[i] || tree->readings[i]->readings.survey < session->surveying.number)
            return false;
    }
    return true;
}

static void take_survey(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;
    nf_time now = nf_session_now(session);

    if (surveying->is_open)
        answer(session, false);
    surveying->number = session->tree.survey.number;
    surveying->is_open = true;
    surveying->surveyed_at = now;
    surveying->check_at = now + (session->config.rank == NF_LEADER ? 1 : 2) * interval_of(session);
    read_own(session);
}

/* ---- When a survey is due ---- */

static void ask_for_survey(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;

    surveying->check_at = nf_session_now(session) + interval_of(session);
    if (session->config.rank != NF_LEADER) {
        nf_tree_tell_parent(session, NF_MESSAGE(WAITING));
        return;
    }
    if (surveying->is_open)
        answer(session, false);
    nf_tree_survey(session,
                   &(struct nf_survey){surveying->number + 1, nf_diagnosis_verdict(session)});
}

/* Without a call since its last reading, the rank waits to be told of the next. */
static bool has_called(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;
    struct nf_datapath *datapath = nf_session_lock(session);
    bool called = nf_datapath_calls(datapath) > surveying->own.ended;

    session->data.is_watched = datapath->status.is_watched = !called;
    nf_session_unlock(session, false);
    return called;
}

static void keep_time(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;
    bool is_leader = session->config.rank == NF_LEADER;
    nf_time now = nf_session_now(session);

    /* The other ranks leave the leader time to see the same call. */
    if (surveying->check_at == NF_NEVER && !session->data.is_watched)
        surveying->check_at =
            now + (is_leader ? INTERVAL / 2 : INTERVAL / 2 + interval_of(session));
    if (session->tree.has_waiter && now >= surveying->surveyed_at + interval_of(session)) {
        surveying->surveyed_at = now;
        ask_for_survey(session);
    } else if (nf_session_is_past(session, surveying->check_at)) {
        surveying->check_at = NF_NEVER;
        if (has_called(session) ||
            (is_leader && (surveying->is_open || nf_diagnosis_sees_calls(session))))
            ask_for_survey(session);
    } else if (is_leader && surveying->check_at == NF_NEVER &&
               nf_session_is_past(session, nf_diagnosis_expiry(session))) {
        ask_for_survey(session);
    }
    session->tree.has_waiter = false;
}

void nf_survey_step(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;

    if (!session->started || nf_session_is_over(session) || surveying->has_finished)
        return;
    if (surveying->started_at == 0)
        surveying->started_at = nf_session_now(session);
    keep_time(session);
    if (session->tree.survey.number > surveying->number)
        take_survey(session);
    if (surveying->is_open && have_children_answered(session))
        answer(session, false);
    nf_session_wake_by(session, surveying->check_at);
    if (session->config.rank == NF_LEADER && surveying->check_at == NF_NEVER)
        nf_session_wake_by(session, nf_diagnosis_expiry(session));
}

void nf_survey_finish(struct nf_session *session)
{
    struct nf_surveying *surveying = &session->surveying;

    if (surveying->has_finished)
        return;
    surveying->has_finished = true;
    surveying->number = NF_LAST_SURVEY;
    if (surveying->started_at == 0)
        surveying->started_at = nf_session_now(session);
    read_own(session);
    answer(session, true);
}
