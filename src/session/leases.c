#include "session/leases.h"

#include "session/daemons.h"
#include "session/job_key.h"
#include "session/tree.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_PLAN_TIMEOUT (6 * NF_SECOND) /* Longer than an aggregator waits for a ruling. */
#define LATER_PLAN_TIMEOUT NF_SECOND
#define FIRST_BACKOFF NF_SECOND
#define LAST_BACKOFF (60 * NF_SECOND)
#define PROBATION (15 * NF_SECOND) /* After this, an aggregator counts as mended. */

static bool is_available(const struct nf_lease_client *lease)
{
    return lease->is_open && lease->place != NF_ABSENT && !lease->draining && !lease->unneeded;
}

static bool can_serve(const struct nf_lease_client *lease)
{
    return is_available(lease) && !lease->lacks_plugins;
}

/* ---- Which aggregators are wanted ---- */

/* Ranks that all share memory gain nothing from the network. An aggregator on their own loopback is
 * there to be tried out. */
static bool is_unneeded(const struct nf_session *session, const struct nf_endpoint *endpoint)
{
    return session->peers->machine_count == 1 && !session->config.require &&
           !nf_address_is_loopback(&endpoint->addresses[0]);
}

/* Two leases at one address would keep replacing each other. */
static bool is_listed_before(const struct nf_endpoint *endpoints, uint32_t index)
{
    for (uint32_t i = 0; i < index; i++) {
        for (unsigned j = 0; j < endpoints[i].count * endpoints[index].count; j++) {
            if (memcmp(&endpoints[i].addresses[j % endpoints[i].count],
                       &endpoints[index].addresses[j / endpoints[i].count],
                       sizeof(struct nf_address)) == 0)
                return true;
        }
    }
    return false;
}

/* Takes its lease out of the list, or makes a new one. */
static struct nf_lease_client *pick(struct nf_session *session, struct nf_leases *leases,
                                    const struct nf_endpoint *endpoint)
{
    struct nf_lease_client **link = &leases->first;

    while (*link && strcmp((*link)->reconnect.endpoint.name, endpoint->name) != 0)
        link = &(*link)->next;
    struct nf_lease_client *lease = *link ? *link : calloc(1, sizeof *lease);
    if (*link) {
        *link = lease->next;
    } else if (lease) {
        lease->reconnect = nf_daemon_channel(session, "aggregator", endpoint);
        lease->listed_at = nf_session_now(session);
    }
    if (lease && !lease->is_open)
        lease->unneeded = is_unneeded(session, endpoint);
    return lease;
}

bool nf_leases_want(struct nf_session *session, struct nf_leases *leases,
                    const struct nf_endpoint *endpoints, uint32_t count)
{
    struct nf_lease_client *wanted = NULL;
    struct nf_lease_client **end = &wanted;

    for (leases->wanted = 0; leases->wanted < count; leases->wanted++) {
        *end = pick(session, leases, &endpoints[leases->wanted]);
        if (!*end)
            break;
        (*end)->place = leases->wanted;
        (*end)->unneeded |= is_listed_before(endpoints, leases->wanted);
        end = &(*end)->next;
    }
    for (struct nf_lease_client *other = *end = leases->first; other; other = other->next)
        other->place = NF_ABSENT;
    leases->first = wanted;
    nf_leases_prune(leases, false);
    return leases->wanted == count;
}

static void forget(struct nf_lease_client *lease)
{
    nf_message_free(lease->reply);
    nf_paths_free(&lease->paths);
    lease->reply = NULL;
    lease->is_open = lease->draining = lease->proposed = lease->installed = false;
    lease->lanes = lease->told = 0;
    lease->unanswered = 0;
}

void nf_leases_prune(struct nf_leases *leases, bool all)
{
    for (struct nf_lease_client **link = &leases->first; *link;) {
        struct nf_lease_client *lease = *link;
        bool is_idle = lease->lanes == 0;
        bool is_dropped = all || (is_idle && lease->place == NF_ABSENT);

        if (is_dropped || (is_idle && (lease->draining || lease->unneeded))) {
            nf_reconnect_release(&lease->reconnect, NF_MSG_CLOSE, 0);
            forget(lease);
        }
        if (is_dropped) {
            *link = lease->next;
            free(lease);
        } else {
            link = &lease->next;
        }
    }
}

/* ---- Losing one, and getting it back ---- */

static void lose(struct nf_session *session, struct nf_leases *leases,
                 struct nf_lease_client *lease)
{
    bool is_pinned = session->config.modes.reproducible == NF_REPRODUCIBLE_ORDERED &&
                     (session->config.planned || (session->running && session->running->planned));

    leases->lost |= lease->lanes;
    leases->pending_is_invalid |= lease->proposed;
    lease->tried = true;
    forget(lease);
    nf_daemon_note_loss(
        session, lease->reconnect.name, &lease->reconnect.why,
        is_pinned ? ". That changes the plan, and can change the bits of ordered sums" : "",
        &leases->refusal);
}

/* Each try at an aggregator that does not work costs the job a pause, so the tries get rarer. */
static void back_off(struct nf_session *session, struct nf_lease_client *lease)
{
    nf_time now = nf_session_now(session);
    bool was_well = now > lease->reconnect.retry_at + lease->backoff + PROBATION;

    lease->backoff = nf_double_within(was_well ? 0 : lease->backoff, FIRST_BACKOFF, LAST_BACKOFF);
    nf_reconnect_release(&lease->reconnect, NF_MSG_CLOSE, now + lease->backoff);
}

void nf_lease_suspend(struct nf_session *session, struct nf_leases *leases,
                      struct nf_lease_client *lease, const struct nf_error *why)
{
    if (!lease->is_open)
        return;
    lease->reconnect.why = *why;
    lease->reconnect.is_suspect = true;
    back_off(session, lease);
    lose(session, leases, lease);
}

/* The fault may be another's on the same lanes, so the first time is left to path validation. */
void nf_leases_suspect(struct nf_session *session, struct nf_leases *leases, uint64_t lanes)
{
    static const struct nf_error why = {NETFOLD_ERR_NETWORK, "its lanes keep falling silent"};
    nf_time now = nf_session_now(session);

    NF_EACH_LEASE (lease, leases) {
        if (!(lease->lanes & lanes))
            continue;
        bool again = lease->suspected_at > 0 &&
                     now < nf_max(lease->suspected_at, lease->reconnect.retry_at) + PROBATION;
        lease->suspected_at = now;
        if (again)
            nf_lease_suspend(session, leases, lease, &why);
    }
}

static void ask_for_lease(struct nf_session *session, struct nf_lease_client *lease)
{
    struct nf_operator_name operators[NF_OPERATORS_MAX];

    nf_catalog_to_names(session->config.catalog, operators);
    nf_reconnect_send(
        &lease->reconnect,
        NF_MESSAGE(OPEN, .open = {session->template.token, session->job,
                                  lease->reconnect.endpoint.addresses[0], operators,
                                  session->config.catalog->count, nf_job_key_for_lease(session)}));
}

static void take_offer(struct nf_lease_client *lease, const struct nf_opened *offer)
{
    lease->is_open = true;
    lease->offer = *offer;
    lease->offer.subnets = lease->subnets;
    for (uint32_t i = 0; i < offer->subnets_count; i++)
        lease->subnets[i] = offer->subnets[i];
}

static void take_message(struct nf_session *session, struct nf_leases *leases,
                         struct nf_lease_client *lease, const struct nf_message *message)
{
    bool is_reply = message->type == NF_MSG_VALIDATED || message->type == NF_MSG_GRANT;

    lease->tried = true;
    if (message->type == NF_MSG_OPENED && !lease->is_open) {
        take_offer(lease, &message->opened);
    } else if (message->type == NF_MSG_DUPLICATE && !lease->is_open) {
        lease->unneeded = true;
        nf_reconnect_release(&lease->reconnect, NF_MSG_CLOSE, 0);
    } else if (message->type == NF_MSG_DRAIN) {
        lease->draining = true;
    } else if (is_reply && lease->unanswered > 0) {
        if (--lease->unanswered == 0 && !(lease->reply = nf_message_copy(message)))
            nf_tree_fail_memory(session);
    } else {
        struct nf_error why = nf_message_unexpected(message);

        nf_reconnect_refuse(&lease->reconnect, &why, nf_session_now(session));
        lose(session, leases, lease);
    }
}

/* An aggregator that refuses its nodes for want of memory would do so again. */
bool nf_leases_handle(struct nf_session *session, struct nf_leases *leases,
                      const struct nf_channel_event *event)
{
    NF_EACH_LEASE (lease, leases) {
        if (lease->reconnect.channel != event->channel)
            continue;
        enum nf_reconnect_outcome outcome =
            nf_reconnect_handle(&lease->reconnect, event, nf_session_now(session));
        if (outcome == NF_RECONNECT_MESSAGE)
            take_message(session, leases, lease, event->message);
        if (outcome == NF_RECONNECT_LOST && lease->reconnect.was_refusal && lease->unanswered > 0)
            back_off(session, lease);
        if (outcome == NF_RECONNECT_LOST)
            lose(session, leases, lease);
        return true;
    }
    return false;
}

/* An isolated job cannot fold what an aggregator lacks. So it starts on those that lack nothing, if
 * there are any, and later takes none that would cost it an operator. */
static void compare_plugins(const struct nf_session *session, struct nf_leases *leases)
{
    uint64_t dispensable = session->running ? session->running->plan.spare_operators : UINT64_MAX;

    NF_EACH_LEASE (lease, leases) {
        if (!session->running && is_available(lease) && lease->offer.lacks == 0)
            dispensable = 0;
    }
    NF_EACH_LEASE (lease, leases)
        lease->lacks_plugins = lease->is_open && lease->offer.lacks & ~dispensable;
}

void nf_leases_step(struct nf_session *session, struct nf_leases *leases)
{
    if (session->is_isolated)
        compare_plugins(session, leases);
    NF_EACH_LEASE (lease, leases) {
        if (lease->unneeded)
            continue;
        enum nf_reconnect_outcome outcome =
            nf_reconnect_step(&lease->reconnect, nf_session_now(session));
        if (outcome == NF_RECONNECT_DIALLED)
            ask_for_lease(session, lease);
        else if (outcome == NF_RECONNECT_LOST)
            lose(session, leases, lease);
        nf_session_wake_by(session, nf_reconnect_deadline(&lease->reconnect));
    }
}

/* ---- Plans ---- */

bool nf_leases_are_opening(struct nf_session *session, struct nf_leases *leases)
{
    NF_EACH_LEASE (lease, leases) {
        if (lease->tried || lease->unneeded)
            continue;
        if (session->started ? !nf_session_is_past(session, lease->listed_at + LATER_PLAN_TIMEOUT)
                             : nf_daemon_is_awaited(session, &lease->reconnect, lease->listed_at,
                                                    FIRST_PLAN_TIMEOUT))
            return true;
        if (!session->started && session->config.require && leases->refusal.status == NETFOLD_OK)
            nf_error_set(&leases->refusal, NETFOLD_ERR_NETWORK, "%s: it does not answer",
                         lease->reconnect.name);
    }
    return false;
}

bool nf_leases_have_changed(const struct nf_leases *leases)
{
    NF_EACH_LEASE (lease, leases) {
        if (can_serve(lease) != lease->installed)
            return true;
    }
    return false;
}

bool nf_leases_can_serve(const struct nf_leases *leases)
{
    NF_EACH_LEASE (lease, leases) {
        if (can_serve(lease))
            return true;
    }
    return false;
}

void nf_leases_start_over(struct nf_session *session, struct nf_leases *leases)
{
    nf_time soon = nf_session_now(session) + FIRST_BACKOFF;

    leases->lost = 0;
    NF_EACH_LEASE (lease, leases) {
        lease->lanes = 0;
        lease->installed = false;
        lease->reconnect.retry_at = nf_min(lease->reconnect.retry_at, soon);
    }
    nf_session_wake_by(session, soon);
}

static void describe(const struct nf_session *session, const struct nf_lease_client *lease,
                     struct nf_aggregator_info *info)
{
    const struct nf_opened *offer = &lease->offer;

    *info = (struct nf_aggregator_info){.absence = NF_PRESENT};
    memcpy(info->name, lease->reconnect.name, sizeof info->name);
    if (!lease->proposed) {
        bool is_full = lease->reconnect.why.status == NETFOLD_ERR_SYSTEM || lease->lacks_plugins;

        info->absence = lease->unneeded ? NF_UNNEEDED : is_full ? NF_NO_ROOM : NF_UNREACHABLE;
        return;
    }
    info->address =
        offer->advertise.port ? offer->advertise : *nf_reconnect_address(&lease->reconnect);
    /* One that the leader reaches over loopback lives on the leader's host. */
    info->remote = nf_address_is_loopback(&info->address)
                       ? nf_session_address(session, session->peers->of, info->address.port)
                       : info->address;
    info->threads = offer->threads;
    info->lacks = offer->lacks;
    info->subnets = offer->subnets;
    info->subnets_count = session->rails.table ? offer->subnets_count : 0;
}

void nf_leases_propose(const struct nf_session *session, struct nf_leases *leases,
                       struct nf_aggregator_info *infos)
{
    leases->pending_is_invalid = false;
    NF_EACH_LEASE (lease, leases) {
        lease->proposed = can_serve(lease);
        nf_paths_free(&lease->paths);
        if (lease->place != NF_ABSENT)
            describe(session, lease, &infos[lease->place]);
    }
}

void nf_lease_ask(struct nf_lease_client *lease, const struct nf_message *request)
{
    nf_message_free(lease->reply);
    lease->reply = NULL;
    lease->unanswered++;
    nf_reconnect_send(&lease->reconnect, request);
}

bool nf_lease_await(struct nf_session *session, struct nf_leases *leases,
                    struct nf_lease_client *lease, enum nf_message_type answer, nf_time deadline)
{
    struct nf_error why = NF_NO_ANSWER;

    if (!lease->proposed || (lease->reply && lease->reply->type == answer))
        return true;
    if (!lease->reply && !nf_session_is_past(session, deadline))
        return false;
    if (lease->reply)
        why = nf_message_unexpected(lease->reply);
    nf_lease_suspend(session, leases, lease, &why);
    return true;
}
