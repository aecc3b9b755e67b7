#include "session/gathering.h"

#include <stdio.h>
#include <string.h>

#define MISSING_LISTED 8
/* A refused peer may have tried this long before the job's first rank came. */
#define REFUSAL_KEPT (10 * NF_SECOND)

static void list_missing(const struct nf_gathering *gathering, char *text, size_t size)
{
    uint32_t missing = gathering->size - gathering->arrived;
    int length = snprintf(text, size, missing == 1 ? "rank" : "ranks");

    for (uint32_t rank = 0, listed = 0; rank < gathering->size && listed < MISSING_LISTED; rank++) {
        if (!gathering->entries[rank].taken)
            length +=
                snprintf(text + length, size - (size_t)length, "%s %u", listed++ ? "," : "", rank);
    }
    if (missing > MISSING_LISTED)
        snprintf(text + length, size - (size_t)length, " and %u more", missing - MISSING_LISTED);
}

/* Whether `other` waits for the same size of job, and holds only ranks that `gathering` lacks. */
static bool complements(const struct nf_gathering *gathering, const struct nf_gathering *other)
{
    if (other->size != gathering->size || nf_gathering_has_failed(other))
        return false;
    for (uint32_t rank = 0; rank < gathering->size; rank++) {
        if (gathering->entries[rank].taken && other->entries[rank].taken)
            return false;
    }
    return true;
}

static bool are_neighbours(const struct nf_gathering *gathering, const struct nf_gathering *other)
{
    return other != gathering && strcmp(other->tenant, gathering->tenant) == 0;
}

static bool has_word(const char *ids, const char *word)
{
    size_t length = strlen(word);

    for (const char *at = strstr(ids, word); at && length > 0; at = strstr(at + 1, word)) {
        if ((at == ids || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    }
    return false;
}

/* The first word of `ids` that `other` has, or lacks, or else NULL. It cuts `ids` into words. */
static const char *first_word(char *ids, const char *other, bool shared)
{
    const char *word = NULL;

    while ((word = strsep(&ids, " ")) && (!word[0] || has_word(other, word) != shared))
        continue;
    return word;
}

/* Jobs with nothing in common say nothing about each other's missing ranks. */
static bool are_related(const struct nf_gathering *gathering, const struct nf_gathering *other)
{
    struct nf_job_name name = gathering->name;

    return (name.master[0] && strcmp(name.master, other->name.master) == 0) ||
           first_word(name.ids, other->name.ids, true);
}

static void leave_hint(struct nf_gathering *gathering, const struct nf_gathering *other)
{
    struct nf_job_name names[] = {gathering->name, other->name};
    const char *ours = first_word(names[0].ids, other->name.ids, false);
    const char *theirs = first_word(names[1].ids, gathering->name.ids, false);

    if (other->size != gathering->size)
        nf_error_set(&gathering->hint, NETFOLD_ERR_PEER,
                     "other ranks of this job's name gave its size as %u", other->size);
    else if (!ours && !theirs)
        nf_error_set(&gathering->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait on another host, and MASTER_ADDR is a loopback address. If "
                     "they belong to this job, set NETFOLD_JOB");
    else if (!ours || !theirs)
        nf_error_set(&gathering->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait %s '%.88s', which this one %s. If they belong to this job, "
                     "give that variable to all ranks or to none",
                     ours ? "without" : "with", ours ? ours : theirs, ours ? "has" : "lacks");
    else
        nf_error_set(&gathering->hint, NETFOLD_ERR_MISMATCH,
                     "other ranks wait with '%.88s' where this one has '%.88s'. If they belong to "
                     "this job, give all ranks the same ids, or unset those that differ; if not, "
                     "give each job its own MASTER_PORT",
                     theirs, ours);
}

/* A gathering of the same name and another size, or of the same size and another name, may hold the
 * missing ranks. Both keep a hint, since the first to expire is gone when the other does. */
static void find_missing(struct nf_gathering *gathering)
{
    for (struct nf_gathering *other = gathering->server->gatherings; other; other = other->next) {
        bool namesake =
            other->size != gathering->size && strcmp(other->name.ids, gathering->name.ids) == 0;

        if (are_neighbours(gathering, other) &&
            (namesake || (complements(gathering, other) && are_related(gathering, other)))) {
            leave_hint(gathering, other);
            leave_hint(other, gathering);
        }
    }
}

static bool shares_master(const struct nf_gathering *gathering, const struct nf_gathering *other)
{
    return gathering->name.master[0] && strcmp(other->name.master, gathering->name.master) == 0 &&
           are_neighbours(gathering, other) && complements(gathering, other);
}

/* Otherwise they would wait for each other until the timeout. */
void nf_gathering_detect_division(struct nf_gathering *gathering, nf_time now)
{
    uint64_t arrived = gathering->arrived;

    gathering->check_at = NF_NEVER;
    for (struct nf_gathering *other = gathering->server->gatherings; other; other = other->next) {
        if (!shares_master(gathering, other))
            continue;
        if (other->check_at != NF_NEVER && other->check_at > now)
            return; /* Its last rank came later, and it checks in its turn. */
        arrived += other->arrived;
    }
    if (arrived != gathering->size)
        return;
    for (struct nf_gathering *other = gathering->server->gatherings; other; other = other->next) {
        if (shares_master(gathering, other))
            other->deadline = gathering->deadline = now;
    }
}

struct nf_error nf_gathering_explain(struct nf_gathering *gathering, nf_time now)
{
    const struct nf_rendezvous_server *server = gathering->server;
    struct nf_error error;
    char missing[128];

    list_missing(gathering, missing, sizeof missing);
    find_missing(gathering);
    nf_error_set(&error, NETFOLD_ERR_PEER, "%s of %u did not arrive within %.0f s", missing,
                 gathering->size, nf_seconds(now - gathering->opened_at));
    if (server->refused_at && server->refused_at + REFUSAL_KEPT >= gathering->opened_at)
        nf_error_set(&error, error.status, "%s; perhaps this is why: %s", error.message,
                     server->refusal.message);
    if (gathering->hint.status != NETFOLD_OK)
        nf_error_set(&error, error.status, "%s; %s", error.message, gathering->hint.message);
    return error;
}
