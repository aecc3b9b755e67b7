#include "client/roster.h"

#include "base/log.h"
#include "channel/operators.h"
#include "client/absences.h"
#include "client/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPENING_PATIENCE NF_SECOND
#define FIRST_BENCH NF_SECOND
#define PROBATION (15 * NF_SECOND) /* after which it counts as mended */
#define LAST_BENCH (60 * NF_SECOND)

static bool can_serve(const struct nf_member *member)
{
    return member->lease && member->place != NF_ABSENT && !member->draining && !member->needless;
}

/* ---- Who is wanted ---- */

/* Ranks that all share memory gain nothing from the network. An aggregator on their own loopback is
 * there to be tried out. */
static bool is_needless(const netfold_comm *comm, const struct nf_endpoint *endpoint)
{
    return comm->machine_count == 1 && !comm->settings.require &&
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

/* Takes it out of the list, or makes a new one. */
static struct nf_member *pick(netfold_comm *comm, struct nf_roster *roster,
                              const struct nf_endpoint *endpoint)
{
    struct nf_member **link = &roster->members;

    while (*link && strcmp((*link)->tether.endpoint.name, endpoint->name) != 0)
        link = &(*link)->next;
    struct nf_member *member = *link ? *link : calloc(1, sizeof *member);
    if (*link) {
        *link = member->next;
    } else if (member) {
        member->tether =
            (struct nf_tether){comm->hub, &comm->settings.key, *endpoint, comm->settings.timeout};
        member->awaited_until = comm->now + OPENING_PATIENCE;
        snprintf(member->tether.link.name, sizeof member->tether.link.name, "aggregator %s",
                 endpoint->name);
    }
    if (member && !member->lease)
        member->needless = is_needless(comm, endpoint);
    return member;
}

bool nf_roster_want(netfold_comm *comm, struct nf_roster *roster,
                    const struct nf_endpoint *endpoints, uint32_t count)
{
    struct nf_member *wanted = NULL;
    struct nf_member **end = &wanted;

    for (roster->wanted = 0; roster->wanted < count; roster->wanted++) {
        *end = pick(comm, roster, &endpoints[roster->wanted]);
        if (!*end)
            break;
        (*end)->place = roster->wanted;
        (*end)->needless |= is_listed_before(endpoints, roster->wanted);
        end = &(*end)->next;
    }
    for (struct nf_member *other = *end = roster->members; other; other = other->next)
        other->place = NF_ABSENT;
    roster->members = wanted;
    nf_roster_prune(roster, false);
    comm->control_deadline = 0;
    return roster->wanted == count;
}

static void forget_lease(struct nf_member *member)
{
    json_decref(member->lease);
    json_decref(member->reply);
    member->lease = member->reply = NULL;
    member->draining = member->drafted = member->installed = false;
    member->lanes = 0;
    member->unanswered = 0;
}

void nf_roster_prune(struct nf_roster *roster, bool all)
{
    for (struct nf_member **link = &roster->members; *link;) {
        struct nf_member *member = *link;
        bool idle = member->lanes == 0;

        if (all || (idle && member->place == NF_ABSENT)) {
            nf_tether_release(&member->tether, NF_NEVER);
            forget_lease(member);
            *link = member->next;
            free(member);
            continue;
        }
        if (idle && (member->draining || member->needless)) {
            nf_tether_release(&member->tether, 0);
            forget_lease(member);
        }
        link = &member->next;
    }
}

struct nf_member *nf_roster_find(const struct nf_roster *roster, uint32_t place)
{
    struct nf_member *member = roster->members;

    while (member->place != place)
        member = member->next;
    return member;
}

/* ---- Losing one, and getting it back ---- */

/* A wrong key or version will not mend itself. */
static bool is_passing(const struct nf_error *error)
{
    return error->status == NETFOLD_ERR_NETWORK || error->status == NETFOLD_ERR_SYSTEM ||
           error->status == NETFOLD_ERR_PEER;
}

static void lose(netfold_comm *comm, struct nf_roster *roster, struct nf_member *member)
{
    const struct nf_error *why = &member->tether.why;
    const char *name = member->tether.link.name;
    bool pinned = comm->blank.modes.reproducible == NF_REPRODUCIBLE_ORDERED &&
                  (comm->running.planned || comm->settings.planned.plan);

    comm->control.lost |= member->lanes;
    roster->spoilt |= member->drafted;
    member->tried = true;
    forget_lease(member);
    if (!comm->running_free && (comm->settings.require || !is_passing(why))) {
        if (roster->refusal.status == NETFOLD_OK)
            nf_error_set(&roster->refusal, why->status, "%s: %s", name, why->message);
        if (roster->settling)
            nf_control_fail(&comm->control, &roster->refusal);
    } else if (nf_absence_note(name, why->status != NETFOLD_ERR_SYSTEM)) {
        nf_log_or_drop("warning: running without %s: %s%s", name, why->message,
                       pinned ? ". That changes the plan, and can change the bits of ordered sums"
                              : "");
    }
}

/* Each try at a member that does not work costs the job a pause, so the tries get rarer. */
static void sit_out(netfold_comm *comm, struct nf_member *member)
{
    bool was_well = comm->now > member->tether.retry_at + member->benched + PROBATION;

    member->benched =
        was_well ? FIRST_BENCH : nf_min(nf_max(2 * member->benched, FIRST_BENCH), LAST_BENCH);
    nf_tether_release(&member->tether, comm->now + member->benched);
    comm->control_deadline = 0;
}

void nf_roster_bench(netfold_comm *comm, struct nf_roster *roster, struct nf_member *member,
                     const struct nf_error *why)
{
    if (!member->lease)
        return;
    member->tether.why = *why;
    sit_out(comm, member);
    lose(comm, roster, member);
}

/* The fault may be another's on the same lanes, so the first time is left to the edge test. */
void nf_roster_suspect(netfold_comm *comm, struct nf_roster *roster, uint64_t lanes)
{
    static const struct nf_error why = {NETFOLD_ERR_NETWORK, "its lanes keep falling silent"};

    for (struct nf_member *member = roster->members; member; member = member->next) {
        if (!(member->lanes & lanes))
            continue;
        bool again = member->suspected_at > 0 &&
                     comm->now < nf_max(member->suspected_at, member->tether.retry_at) + PROBATION;
        member->suspected_at = comm->now;
        if (again)
            nf_roster_bench(comm, roster, member, &why);
    }
}

static json_t *ask_for_lease(const netfold_comm *comm, const struct nf_roster *roster,
                             const struct nf_member *member)
{
    return json_pack("{ss so so so so}", "type", "open", "token",
                     nf_json_bytes(&comm->blank.token, sizeof comm->blank.token), "job",
                     nf_json_bytes(&roster->job, sizeof roster->job), "asked",
                     nf_json_address(member->tether.endpoint.addresses), "operators",
                     nf_json_operators(&comm->settings.catalog));
}

static void take_message(struct nf_member *member, json_t *message)
{
    if (nf_message_is(message, "opened") && !member->lease) {
        member->lease = json_incref(message);
    } else if (nf_message_is(message, "twin")) { /* of another member, under another address */
        member->needless = true;
    } else if (nf_message_is(message, "drain")) {
        member->draining = true;
    } else if (member->unanswered > 0 && --member->unanswered == 0) {
        member->reply = json_incref(message);
    }
    member->tried = true;
    json_decref(message);
}

nf_time nf_roster_tick(netfold_comm *comm, struct nf_roster *roster)
{
    nf_time deadline = NF_NEVER;

    for (struct nf_member *member = roster->members; member; member = member->next) {
        enum nf_tether_event event = NF_TETHER_IDLE;
        json_t *message = NULL;

        while (!member->needless &&
               (event = nf_tether_poll(&member->tether, comm->now, &message))) {
            if (event == NF_TETHER_DIALLED)
                nf_link_send(&member->tether.link, ask_for_lease(comm, roster, member));
            else if (event == NF_TETHER_MESSAGE)
                take_message(member, message);
            else
                lose(comm, roster, member);
        }
        if (!member->needless)
            deadline = nf_min(deadline, nf_tether_deadline(&member->tether));
    }
    return deadline;
}

bool nf_roster_settle(netfold_comm *comm, struct nf_roster *roster, struct nf_error *error)
{
    roster->settling = true;
    if (roster->refusal.status != NETFOLD_OK) {
        *error = roster->refusal;
        return false;
    }
    for (const struct nf_member *member = roster->members; member; member = member->next) {
        bool awaited = comm->settings.require || !nf_absence_is_recent(member->tether.link.name);

        while (awaited && !member->tried && !member->needless) {
            if (!nf_progress_pause(comm, NF_NEVER, error))
                return false;
        }
    }
    return true;
}

/* ---- Plans ---- */

bool nf_roster_has_changed(const struct nf_roster *roster)
{
    for (const struct nf_member *member = roster->members; member; member = member->next) {
        if (can_serve(member) != member->installed)
            return true;
    }
    return false;
}

bool nf_roster_is_opening(const struct nf_roster *roster, nf_time now)
{
    for (const struct nf_member *member = roster->members; member; member = member->next) {
        if (!member->tried && !member->needless && now < member->awaited_until)
            return true;
    }
    return false;
}

static json_t *describe(const netfold_comm *comm, const struct nf_member *member)
{
    const char *name = member->tether.link.name;
    struct nf_address address = *nf_tether_address(&member->tether);

    if (!member->drafted && member->needless)
        return json_pack("{so ss}", "name", nf_json_text(name), "missing", "needless");
    if (!member->drafted)
        return json_pack("{so ss}", "name", nf_json_text(name), "missing",
                         member->tether.why.status == NETFOLD_ERR_SYSTEM ? "full" : "unreachable");
    nf_message_address(member->lease, "advertise", &address);
    /* One that the leader reaches over loopback lives on the leader's host. */
    struct nf_address afar =
        nf_address_is_loopback(&address) ? nf_card_address(comm->cards, address.port) : address;
    return json_pack("{so so so sO? sO?}", "name", nf_json_text(name), "address",
                     nf_json_address(&address), "afar", nf_json_address(&afar), "threads",
                     json_object_get(member->lease, "threads"), "lacks",
                     json_object_get(member->lease, "lacks"));
}

json_t *nf_roster_draft(const netfold_comm *comm, struct nf_roster *roster)
{
    json_t *list = json_array();

    roster->spoilt = false;
    for (struct nf_member *member = roster->members; member; member = member->next) {
        member->drafted = can_serve(member);
        if (member->place != NF_ABSENT &&
            json_array_append_new(list, describe(comm, member)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

void nf_roster_ask(struct nf_member *member, json_t *request)
{
    json_decref(member->reply);
    member->reply = NULL;
    member->unanswered++;
    nf_link_send(&member->tether.link, request);
}

const json_t *nf_roster_await(netfold_comm *comm, struct nf_roster *roster,
                              struct nf_member *member, const char *answer, nf_time deadline,
                              bool (*gives_way)(netfold_comm *comm))
{
    struct nf_error error;

    while (member->drafted && !member->reply && comm->now < deadline) {
        if ((gives_way && gives_way(comm)) || !nf_progress_pause(comm, deadline, &error))
            return NULL;
    }
    if (nf_message_is(member->reply, answer))
        return member->reply;
    nf_error_set(&error, NETFOLD_ERR_NETWORK, "it does not answer");
    if (member->drafted)
        nf_roster_bench(comm, roster, member, &error);
    else if (member->tether.why.status == NETFOLD_ERR_SYSTEM && !member->tether.link.channel &&
             member->tether.retry_at < comm->now + FIRST_BENCH)
        sit_out(comm, member);
    return NULL;
}
