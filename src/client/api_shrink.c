/* The survivors of a failed job make a new one. Each goes to the lowest rank that still answers.
 * That one, the host, waits until every higher rank has either come or stopped answering, tells
 * them who they are, and passes their cards on. The failed job's thread keeps its hub turning.
 *
 * They go on only as a majority of the ranks that have not ended, so two sides of a split network
 * cannot both. A rank has ended if its host says that nothing listens on its control port. The new
 * job takes that port over, so a rank that has gone on never seems to have ended. */
#include "base/clock.h"
#include "channel/call.h"
#include "client/api.h"
#include "client/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROBES 64 /* ranks that the host dials at once */
#define GLANCE (20 * NF_MILLISECOND)
#define PROBE_INTERVAL (250 * NF_MILLISECOND)

struct shrink {
    netfold_comm *old;
    nf_time deadline;
    struct nf_link host; /* unused in the host itself */
    uint8_t *members;    /* a bit for each of the old ranks */
    uint32_t size;
    bool refused; /* the last answer was an error, and no silence */
    struct nf_error error;
};

static void dial(netfold_comm *comm, struct nf_link *link, uint32_t rank)
{
    const struct nf_card *card = &comm->cards[rank];

    snprintf(link->name, sizeof link->name, "rank %u", rank);
    nf_link_dial(link, comm->hub, nf_card_address(card, card->control_port), &comm->control.key,
                 comm->settings.timeout);
    nf_poller_wake(&comm->poller);
}

/* False once the time is up. */
static bool glance(struct shrink *shrink)
{
    nf_progress_await_change(shrink->old, nf_now() + GLANCE);
    return nf_now() < shrink->deadline;
}

/* The dial has a timeout of its own. */
static void await_dial(struct shrink *shrink, const struct nf_link *link)
{
    while (link->channel && !nf_link_ready(link))
        glance(shrink);
}

static json_t *await(struct shrink *shrink, struct nf_link *link, const char *answer)
{
    json_t *reply = NULL;

    while (!(reply = nf_link_take(link)) && link->channel && glance(shrink))
        continue;
    shrink->refused = nf_message_is(reply, "error");
    return nf_call_conclude(link, reply, answer, &shrink->error);
}

/* ---- The host ---- */

static bool has_come(const netfold_comm *comm, uint32_t rank)
{
    return comm->control.guests && comm->control.guests[rank].channel;
}

static void tell_guests(const struct shrink *shrink, json_t *message)
{
    netfold_comm *comm = shrink->old;

    for (uint32_t rank = comm->rank + 1; rank < comm->size; rank++) {
        if (nf_bits_get(shrink->members, rank) && has_come(comm, rank))
            nf_link_send(&comm->control.guests[rank], json_incref(message));
    }
    json_decref(message);
}

/* Dials some of the members that have yet to come, from `*next` on, and strikes out those that are
 * gone. Returns the first that is still awaited, or NF_NO_RANK. */
static uint32_t probe(struct shrink *shrink, struct nf_link *links, uint32_t *next)
{
    netfold_comm *comm = shrink->old;
    uint32_t ranks[PROBES];
    uint32_t count = 0;

    for (; *next < comm->size && count < PROBES; ++*next) {
        if (nf_bits_get(shrink->members, *next) && !has_come(comm, *next)) {
            ranks[count] = *next;
            dial(comm, &links[count++], *next);
        }
    }
    uint32_t awaited = NF_NO_RANK;
    for (uint32_t i = 0; i < count; i++) {
        await_dial(shrink, &links[i]);
        if (nf_link_ready(&links[i]))
            awaited = (uint32_t)nf_min(awaited, ranks[i]);
        else if (!has_come(comm, ranks[i]))
            shrink->members[ranks[i] / 8] &= (uint8_t) ~(1U << ranks[i] % 8);
        nf_link_close(&links[i]);
    }
    return awaited;
}

static bool count_survivors(struct shrink *shrink, struct nf_link *links)
{
    netfold_comm *comm = shrink->old;

    for (uint32_t rank = comm->rank; rank < comm->size; rank++) {
        if (rank != comm->control.dead)
            nf_bits_set(shrink->members, rank);
    }
    for (;;) {
        uint32_t awaited = NF_NO_RANK;

        for (uint32_t next = comm->rank + 1; next < comm->size;)
            awaited = (uint32_t)nf_min(awaited, probe(shrink, links, &next));
        if (awaited == NF_NO_RANK)
            return true;
        for (nf_time until = nf_now() + PROBE_INTERVAL;
             nf_now() < until && !has_come(comm, awaited);) {
            if (!glance(shrink))
                return nf_fail(&shrink->error, NETFOLD_ERR_PEER,
                               "rank %u is alive, but did not shrink the job within %.0f s",
                               awaited, nf_seconds(comm->settings.join_timeout));
        }
    }
}

/* Dials some of the ranks that are no members, from `*next` on, and marks those that have ended. */
static void probe_absent(struct shrink *shrink, struct nf_link *links, uint32_t *next,
                         uint8_t *ended)
{
    uint32_t ranks[PROBES];
    uint32_t count = 0;

    for (; *next < shrink->old->size && count < PROBES; ++*next) {
        if (!nf_bits_get(shrink->members, *next)) {
            ranks[count] = *next;
            dial(shrink->old, &links[count++], *next);
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        await_dial(shrink, &links[i]);
        if (nf_link_was_refused(&links[i]))
            nf_bits_set(ended, ranks[i]);
        nf_link_close(&links[i]);
    }
}

/* The host is the lowest member. A tie goes to the side with the lowest rank that has not ended. */
static bool check_majority(struct shrink *shrink, const uint8_t *ended)
{
    const netfold_comm *comm = shrink->old;
    uint32_t members = 0;
    uint32_t absent = 0;
    uint32_t first_absent = NF_NO_RANK;

    for (uint32_t rank = 0; rank < comm->size; rank++) {
        if (nf_bits_get(shrink->members, rank))
            members++;
        else if (!nf_bits_get(ended, rank) && absent++ == 0)
            first_absent = rank;
    }
    if (members > absent || (members == absent && comm->rank < first_absent))
        return true;
    return nf_fail(&shrink->error, NETFOLD_ERR_PEER,
                   "these survivors have no majority: they are %u of the %u ranks that are not "
                   "known to have ended, and those with rank %u may go on without them",
                   members, members + absent, first_absent);
}

/* The absent ranks are dialled only if that can matter, since a silent one costs a timeout. */
static bool have_majority(struct shrink *shrink, struct nf_link *links, uint8_t *ended)
{
    const struct nf_control *control = &shrink->old->control;

    if (check_majority(shrink, ended))
        return true;
    for (uint32_t next = 0; next < control->size;)
        probe_absent(shrink, links, &next, ended);
    /* A rank that was silent and has ended since may have been beyond a split that has healed. Its
     * side may have gone on and finished meanwhile, so the others' ends prove nothing. */
    if (control->dead_by_silence && control->dead < control->size &&
        nf_bits_get(ended, control->dead))
        memset(ended, 0, nf_bits_size(control->size));
    return check_majority(shrink, ended);
}

static bool be_host(struct shrink *shrink)
{
    struct nf_link *links = calloc(PROBES, sizeof *links);
    uint8_t *ended = calloc(nf_bits_size(shrink->old->size), 1);
    bool ok = ((links && ended) || nf_fail_memory(&shrink->error)) &&
              count_survivors(shrink, links) && have_majority(shrink, links, ended);

    free(ended);
    free(links);
    tell_guests(shrink, ok ? nf_message_attaching("survivors", shrink->members,
                                                  nf_bits_size(shrink->old->size))
                           : nf_message_from_error(&shrink->error));
    return ok;
}

static bool pass_cards_on(struct shrink *shrink, const struct nf_card *own, struct nf_card *cards)
{
    netfold_comm *comm = shrink->old;
    struct nf_card *card = cards;
    bool ok = true;

    *card++ = *own;
    for (uint32_t rank = comm->rank + 1; ok && rank < comm->size; rank++) {
        if (!nf_bits_get(shrink->members, rank))
            continue;
        struct nf_link *guest = &comm->control.guests[rank];
        snprintf(guest->name, sizeof guest->name, "rank %u", rank);
        json_t *reply = await(shrink, guest, "card");
        ok = reply && (nf_message_bytes(reply, "card", card++, sizeof *card) ||
                       nf_fail_message(&shrink->error));
        json_decref(reply);
    }
    tell_guests(shrink, ok ? nf_message_attaching("cards", cards, shrink->size * sizeof *cards)
                           : nf_message_from_error(&shrink->error));
    return ok;
}

/* ---- Every survivor ---- */

/* Takes the message. */
static bool ask_host(struct shrink *shrink, json_t *message, const char *answer, void *bytes,
                     size_t size)
{
    nf_link_send(&shrink->host, message);
    json_t *reply = await(shrink, &shrink->host, answer);
    bool ok =
        reply && (nf_message_attachment(reply, bytes, size) || nf_fail_message(&shrink->error));

    json_decref(reply);
    return ok;
}

static bool find_survivors(struct shrink *shrink)
{
    netfold_comm *comm = shrink->old;

    if (!comm->control.listener)
        return nf_fail(&shrink->error, NETFOLD_ERR_INVALID,
                       "the communicator has been shrunk already");
    if (comm->control.dead == comm->rank)
        return nf_fail(&shrink->error, NETFOLD_ERR_PEER,
                       "the other ranks go on without this one: %s", comm->control.error.message);
    for (uint32_t rank = 0; rank < comm->rank; rank++) {
        if (rank == comm->control.dead)
            continue;
        dial(comm, &shrink->host, rank);
        /* The host's own patience runs out first, and it says more. */
        shrink->deadline = nf_now() + comm->settings.join_timeout + comm->settings.timeout;
        if (ask_host(shrink, json_pack("{ss si}", "type", "survive", "rank", (int)comm->rank),
                     "survivors", shrink->members, nf_bits_size(comm->size)))
            return true;
        if (!nf_link_ended(&shrink->host) || shrink->refused)
            return false;
    }
    shrink->deadline = nf_now() + comm->settings.join_timeout;
    /* The others may have gone on meanwhile, and it must not start a second job beside theirs. */
    if (comm->failed_on_waking)
        return nf_fail(
            &shrink->error, NETFOLD_ERR_PEER,
            "rank %u was frozen while the job failed, and the others may have gone on without it",
            comm->rank);
    nf_link_close(&shrink->host);
    shrink->host.name[0] = '\0';
    return be_host(shrink);
}

static int exchange(void *context, const void *mine, void *all, size_t size)
{
    struct shrink *shrink = context;

    pthread_mutex_lock(&shrink->old->lock);
    bool ok =
        shrink->host.name[0]
            ? ask_host(shrink,
                       json_pack("{ss so}", "type", "card", "card", nf_json_bytes(mine, size)),
                       "cards", all, shrink->size * size)
            : pass_cards_on(shrink, mine, all);
    pthread_mutex_unlock(&shrink->old->lock);
    shrink->size = ok ? shrink->size : 0;
    return !ok;
}

/* Needs the old communicator's lock, and releases it meanwhile. */
static netfold_status regroup(struct shrink *shrink, netfold_comm **survivors)
{
    netfold_comm *comm = shrink->old;
    struct nf_identity identity = {0};

    if (!(shrink->members ? find_survivors(shrink) : nf_fail_memory(&shrink->error)))
        return nf_api_fail(&shrink->error);
    for (uint32_t rank = 0; rank < comm->size; rank++) {
        identity.size += nf_bits_get(shrink->members, rank);
        identity.rank += nf_bits_get(shrink->members, rank) && rank < comm->rank;
    }
    shrink->size = identity.size;
    shrink->deadline = nf_now() + comm->settings.join_timeout;
    nf_listener_pause(comm->control.listener);
    pthread_mutex_unlock(&comm->lock);
    netfold_status status = nf_api_create(
        &identity,
        (struct nf_exchange){exchange, shrink, &comm->landmark, comm, &comm->settings.options},
        survivors);
    pthread_mutex_lock(&comm->lock);
    if (status == NETFOLD_OK) {
        nf_listener_close(comm->control.listener);
        comm->control.listener = NULL;
    } else {
        nf_listener_resume(comm->control.listener);
    }
    return shrink->size > 0 ? status : nf_api_fail(&shrink->error);
}

netfold_status netfold_comm_shrink(netfold_comm *comm, netfold_comm **survivors)
{
    struct nf_error reason;

    if (!survivors)
        return nf_api_refuse_null("the place for the communicator");
    *survivors = NULL;
    if (!nf_api_lock(comm))
        return NETFOLD_ERR_INVALID;
    nf_error_set(&reason, NETFOLD_ERR_ABORTED, "rank %u shrinks the job", comm->rank);
    nf_progress_abort(comm, &reason);
    struct shrink shrink = {comm, .members = calloc(nf_bits_size(comm->size), 1)};
    netfold_status status = regroup(&shrink, survivors);

    nf_link_close(&shrink.host);
    for (uint32_t rank = 0; comm->control.guests && rank < comm->size; rank++)
        nf_link_close(&comm->control.guests[rank]);
    free(shrink.members);
    return nf_api_unlock(comm, status);
}
