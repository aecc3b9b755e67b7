#include "session/gathering.h"
#include "session/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_MAX (3600 * NF_SECOND)
#define ENTRIES_MAX (UINT64_C(4) * NF_RANKS_MAX) /* In one tenant's jobs that are gathering. */
/* How long a duplicate's error waits for the processes that have yet to come. */
#define FAILURE_KEPT (5 * NF_SECOND)
/* How long a job whose ranks are all here, under different ids, may still turn out to be two. */
#define DISAGREEMENT_KEPT (5 * NF_SECOND)
/* How long a rank has to register again after its channel has broken. */
#define BROKEN_KEPT NF_SECOND

static uint8_t *info_of(const struct nf_gathering *gathering, uint32_t rank)
{
    return gathering->table->data + (size_t)rank * NF_PEER_INFO_SIZE;
}

/* A rank may learn of a reset only from its next heartbeat, and then meet an outage. If it is rank
 * 0 and has the table, its first pings take as long to reach the others. */
static nf_time grace_after_reset(const struct nf_gathering *gathering, uint32_t rank)
{
    struct nf_peer_info info;

    memcpy(&info, info_of(gathering, rank), sizeof info);
    nf_time timeout = info.timeout_ms * NF_MILLISECOND;
    return timeout + 2 * timeout / NF_BEATS_IN_TIMEOUT;
}

/* Frees a rank's entry. Its channel gets `last`, unless that is NULL, and is closed. */
static void dismiss(struct nf_gathering *gathering, uint32_t rank, const struct nf_message *last)
{
    struct nf_channel_io *io = gathering->server->io;
    struct nf_registration_entry *entry = &gathering->entries[rank];

    if (entry->channel && last)
        io->send(io, entry->channel, last);
    gathering->broken -= entry->taken && !entry->channel;
    nf_io_close(io, &entry->channel, false);
    entry->taken = false;
}

static void dismiss_all(struct nf_gathering *gathering, const struct nf_error *why)
{
    struct nf_message refusal = {NF_MSG_REFUSAL};

    if (why)
        refusal.refusal.error = *why;
    for (uint32_t rank = 0; rank < gathering->size; rank++)
        dismiss(gathering, rank, why ? &refusal : NULL);
}

static void remove_gathering(struct nf_gathering *gathering, const struct nf_error *why)
{
    struct nf_gathering **link = &gathering->server->gatherings;

    dismiss_all(gathering, why);
    while (*link != gathering)
        link = &(*link)->next;
    *link = gathering->next;
    free(gathering->arrivals);
    nf_blob_release(gathering->table);
    free(gathering);
}

/* Frees an entry for the rank's replacement. */
static void vacate(struct nf_gathering *gathering, uint32_t rank, const struct nf_message *last)
{
    dismiss(gathering, rank, last);
    gathering->arrived--;
    gathering->check_at = NF_NEVER;
}

/* ---- Finding a rank's job ---- */

static bool holds(const struct nf_gathering *gathering, const struct nf_meet *meet)
{
    return gathering->entries[meet->rank].taken &&
           memcmp(info_of(gathering, meet->rank), meet->info, sizeof meet->info) == 0;
}

/* Once the table is offered, any other rank belongs to the next job of that name. */
static bool is_job_of(const struct nf_gathering *gathering, const struct nf_meet *meet)
{
    const struct nf_job_name *name = &gathering->name;

    return gathering->size == meet->size && strcmp(name->ids, meet->job.ids) == 0 &&
           (!meet->job.host[0] || !name->host[0] || strcmp(name->host, meet->job.host) == 0) &&
           (!gathering->offered || holds(gathering, meet));
}

static struct nf_gathering *add_gathering(struct nf_rendezvous_server *server, const char *tenant,
                                          const struct nf_meet *meet, nf_time now)
{
    struct nf_gathering *gathering =
        calloc(1, sizeof *gathering + meet->size * sizeof *gathering->entries);

    if (!gathering)
        return NULL;
    gathering->server = server;
    gathering->next = server->gatherings;
    server->gatherings = gathering;
    snprintf(gathering->tenant, sizeof gathering->tenant, "%s", tenant);
    gathering->name = meet->job;
    gathering->size = meet->size;
    gathering->opened_at = now;
    gathering->deadline = gathering->check_at = NF_NEVER;
    gathering->table = nf_blob_create(NULL, (size_t)meet->size * NF_PEER_INFO_SIZE);
    gathering->arrivals = calloc(meet->size, sizeof *gathering->arrivals);
    if (gathering->table && gathering->arrivals)
        return gathering;
    remove_gathering(gathering, NULL);
    return NULL;
}

/* A failed job keeps its error for a whole job's worth of processes, and for any further one that
 * was already running. A younger process is a new try. */
static bool is_new_try(const struct nf_gathering *gathering, const struct nf_meet *meet,
                       nf_time now)
{
    return nf_gathering_has_failed(gathering) && gathering->arrived >= gathering->size &&
           meet->age < now - gathering->failed_at;
}

static struct nf_gathering *find_gathering(struct nf_rendezvous_server *server, const char *tenant,
                                           const struct nf_meet *meet, nf_time now)
{
    uint64_t entries = meet->size;

    for (struct nf_gathering *each = server->gatherings, *next = NULL; each; each = next) {
        next = each->next;
        if (strcmp(each->tenant, tenant) != 0)
            continue;
        if (!is_job_of(each, meet))
            entries += each->size;
        else if (is_new_try(each, meet, now))
            remove_gathering(each, NULL);
        else
            return each;
    }
    return entries > ENTRIES_MAX ? NULL : add_gathering(server, tenant, meet, now);
}

/* ---- Registering ---- */

static void fail(struct nf_gathering *gathering, nf_time now)
{
    dismiss_all(gathering, &gathering->failure);
    gathering->failed_at = now;
    gathering->deadline = now + FAILURE_KEPT;
    gathering->check_at = NF_NEVER;
}

static void check_registrant(struct nf_gathering *gathering, const struct nf_registrant *registrant,
                             const struct nf_meet *meet, nf_time now)
{
    const struct nf_registration_entry *entry = &gathering->entries[meet->rank];

    if (nf_gathering_has_failed(gathering))
        return;
    if (meet->refusal.status != NETFOLD_OK)
        nf_error_set(&gathering->failure, meet->refusal.status, "a process at %s cannot join: %s",
                     nf_address_format(&registrant->address).text, meet->refusal.message);
    else if (entry->taken)
        nf_error_set(&gathering->failure, NETFOLD_ERR_MISMATCH,
                     "two processes claim rank %u, from %s and %s. If they belong to two jobs that "
                     "started together, give each job its own NETFOLD_JOB",
                     meet->rank, nf_address_format(&entry->address).text,
                     nf_address_format(&registrant->address).text);
    if (nf_gathering_has_failed(gathering))
        fail(gathering, now);
}

static struct nf_error explain_outdated(const struct nf_arrival *worker,
                                        const struct nf_arrival *newer)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_MISMATCH,
                 "rank %u is from before torchrun restarted the job: it has "
                 "TORCHELASTIC_RESTART_COUNT=%u, and rank %u, which has %u, started %.1f s later",
                 worker->rank, worker->attempt.restarts, newer->rank, newer->attempt.restarts,
                 nf_arrival_lag_seconds(newer, worker));
    return error;
}

/* Fails if the newcomer is from before a restart. Otherwise it frees the entries of the ranks that
 * are, for their replacements. */
static bool keep_latest_attempt(struct nf_gathering *gathering, const struct nf_arrival *newcomer,
                                nf_time timeout, struct nf_error *error)
{
    for (uint32_t rank = 0; rank < gathering->size; rank++) {
        const struct nf_arrival *other = &gathering->arrivals[rank];

        if (gathering->entries[rank].taken && nf_arrival_outdates(other, newcomer, timeout)) {
            *error = explain_outdated(newcomer, other);
            return false;
        }
    }
    for (uint32_t rank = 0; rank < gathering->size; rank++) {
        const struct nf_arrival *other = &gathering->arrivals[rank];

        if (gathering->entries[rank].taken && nf_arrival_outdates(newcomer, other, timeout)) {
            vacate(gathering, rank,
                   NF_MESSAGE(REFUSAL, .refusal = {explain_outdated(other, newcomer)}));
            gathering->deadline = NF_NEVER; /* The new attempt's wait starts now. */
        }
    }
    return true;
}

static void offer_table(struct nf_gathering *gathering)
{
    struct nf_channel_io *io = gathering->server->io;
    struct nf_channel *leader = gathering->entries[NF_LEADER].channel;

    gathering->offered = true;
    gathering->check_at = NF_NEVER;
    if (leader)
        io->send(io, leader, NF_MESSAGE(PEERS, .peers = {gathering->table}));
}

static void take_entry(struct nf_gathering *gathering, const struct nf_registrant *registrant,
                       uint32_t rank)
{
    dismiss(gathering, rank, NULL);
    gathering->entries[rank] =
        (struct nf_registration_entry){true, registrant->channel, registrant->address};
}

static bool enrol(struct nf_gathering *gathering, const struct nf_registrant *registrant,
                  const struct nf_meet *meet, nf_time now, struct nf_error *error)
{
    struct nf_arrival arrival = {meet->attempt, meet->rank, now};

    if (holds(gathering, meet)) { /* The same rank is back, on a new channel. */
        take_entry(gathering, registrant, meet->rank);
        if (gathering->offered && meet->rank == NF_LEADER)
            offer_table(gathering);
        return true;
    }
    if (arrival.attempt.known && !keep_latest_attempt(gathering, &arrival, meet->timeout, error))
        return false;
    if (gathering->entries[meet->rank].taken && !gathering->entries[meet->rank].channel)
        vacate(gathering, meet->rank, NULL); /* Another process takes a dead one's place. */
    check_registrant(gathering, registrant, meet, now);
    gathering->arrived++;
    if (nf_gathering_has_failed(gathering)) {
        *error = gathering->failure;
        return false;
    }
    take_entry(gathering, registrant, meet->rank);
    memcpy(info_of(gathering, meet->rank), meet->info, sizeof meet->info);
    gathering->arrivals[meet->rank] = arrival;
    gathering->deadline = nf_min(gathering->deadline, now + nf_min(meet->timeout, TIMEOUT_MAX));
    gathering->hold = nf_max(gathering->hold, nf_min(meet->job.hold, FAILURE_KEPT));
    if (meet->job.host[0])
        gathering->name = meet->job;
    gathering->check_at = gathering->arrived < gathering->size
                              ? now + DISAGREEMENT_KEPT
                              : nf_max(nf_arrivals_settled_at(gathering->arrivals, gathering->size),
                                       now + gathering->hold);
    return true;
}

static bool admit(struct nf_rendezvous_server *server, const struct nf_registrant *registrant,
                  const struct nf_meet *meet, nf_time now, struct nf_error *error)
{
    if (meet->rank >= meet->size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "there is no rank %u in a job of size %u",
                       meet->rank, meet->size);
    struct nf_gathering *gathering = find_gathering(server, registrant->tenant, meet, now);
    if (!gathering)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "it has no room for another job to gather");
    return enrol(gathering, registrant, meet, now, error);
}

void nf_rendezvous_server_accept(struct nf_rendezvous_server *server,
                                 const struct nf_registrant *registrant,
                                 const struct nf_message *message, nf_time now)
{
    struct nf_error error = nf_message_unexpected(message);

    if (message->type != NF_MSG_MEET || !admit(server, registrant, &message->meet, now, &error))
        nf_io_refuse(server->io, registrant->channel, &error);
}

void nf_rendezvous_server_note_refusal(struct nf_rendezvous_server *server,
                                       const struct nf_address *peer, const struct nf_error *why,
                                       nf_time now)
{
    if (why->status != NETFOLD_ERR_KEY && why->status != NETFOLD_ERR_VERSION)
        return;
    nf_error_set(&server->refusal, why->status, "a peer at %s was refused%s%s",
                 nf_address_format(peer).text,
                 why->status == NETFOLD_ERR_KEY ? " for a wrong key" : ": ",
                 why->status == NETFOLD_ERR_KEY ? "" : why->message);
    server->refused_at = now;
}

/* ---- What a registered rank may do ---- */

static void announce_parents(struct nf_gathering *gathering)
{
    struct nf_message message = {NF_MSG_PARENT};

    for (uint32_t rank = 1; rank < gathering->size; rank++) {
        memcpy(message.parent.info, info_of(gathering, nf_tree_parent(rank)), NF_PEER_INFO_SIZE);
        dismiss(gathering, rank, &message);
    }
    remove_gathering(gathering, NULL);
}

/* After the offer, a rank that withdraws has had its answer elsewhere. The others register again
 * if they need to. */
static void withdraw(struct nf_gathering *gathering, uint32_t rank, nf_time now)
{
    vacate(gathering, rank, NULL);
    gathering->deadline += now - gathering->opened_at; /* The next attempt's wait starts now. */
    gathering->opened_at = now;
    if (gathering->arrived == 0 || (gathering->offered && rank == NF_LEADER))
        remove_gathering(gathering, NULL);
}

static void break_entry(struct nf_gathering *gathering, uint32_t rank, const struct nf_error *why,
                        nf_time until)
{
    gathering->entries[rank].channel = NULL;
    if (gathering->broken++ > 0 && until <= gathering->broken_until)
        return;
    gathering->broken_until = until;
    nf_error_set(&gathering->loss, NETFOLD_ERR_PEER, "rank %u died while the job was gathering: %s",
                 rank, why->message);
}

static void take_event(struct nf_gathering *gathering, uint32_t rank,
                       const struct nf_channel_event *event, nf_time now)
{
    const struct nf_message *message = event->message;
    bool judges = gathering->offered && rank == NF_LEADER;

    if (event->kind == NF_CHANNEL_CLOSED) {
        break_entry(gathering, rank, &event->why,
                    now + (event->was_reset ? grace_after_reset(gathering, rank) : 0) +
                        BROKEN_KEPT);
    } else if (message->type == NF_MSG_WITHDRAW) {
        withdraw(gathering, rank, now);
    } else if (judges && message->type == NF_MSG_ACCEPT) {
        announce_parents(gathering);
    } else if (judges && message->type == NF_MSG_REFUSAL) {
        remove_gathering(gathering, &message->refusal.error);
    } else {
        struct nf_error why = nf_message_unexpected(message);

        nf_io_refuse(gathering->server->io, event->channel, &why);
        break_entry(gathering, rank, &why, now + BROKEN_KEPT);
    }
}

void nf_rendezvous_server_handle(struct nf_rendezvous_server *server,
                                 const struct nf_channel_event *event, nf_time now)
{
    if (event->kind == NF_CHANNEL_MESSAGE && event->message->type == NF_MSG_HEARTBEAT) {
        server->io->send(server->io, event->channel, NF_MESSAGE(HEARTBEAT));
        return;
    }
    for (struct nf_gathering *each = server->gatherings; each; each = each->next) {
        for (uint32_t rank = 0; rank < each->size; rank++) {
            if (each->entries[rank].channel == event->channel) {
                take_event(each, rank, event, now);
                return;
            }
        }
    }
}

/* ---- Time ---- */

/* A complete job waits for nobody, unless a rank withdraws. Rank 0 gets as long to answer as the
 * ranks had to come. */
static nf_time expiry_of(const struct nf_gathering *gathering)
{
    if (nf_gathering_has_failed(gathering))
        return gathering->deadline;
    if (gathering->offered)
        return gathering->deadline + (gathering->deadline - gathering->opened_at) + FAILURE_KEPT;
    return gathering->arrived < gathering->size ? gathering->deadline : NF_NEVER;
}

/* Returns its next deadline. */
static nf_time step_gathering(struct nf_gathering *gathering, nf_time now)
{
    nf_time broken_until = gathering->broken > 0 ? gathering->broken_until : NF_NEVER;
    struct nf_error error = gathering->loss;

    if (expiry_of(gathering) <= now && !gathering->offered && !nf_gathering_has_failed(gathering))
        error = nf_gathering_explain(gathering, now);
    else if (expiry_of(gathering) <= now)
        nf_error_set(&error, NETFOLD_ERR_PEER, "rank 0 does not answer");
    if (nf_min(expiry_of(gathering), broken_until) <= now) {
        remove_gathering(gathering, &error);
        return NF_NEVER;
    }
    if (gathering->broken > 0)
        return nf_min(expiry_of(gathering), broken_until);
    if (gathering->check_at <= now && gathering->arrived == gathering->size)
        offer_table(gathering);
    return nf_min(expiry_of(gathering), gathering->check_at);
}

nf_time nf_rendezvous_server_step(struct nf_rendezvous_server *server, nf_time now)
{
    nf_time deadline = NF_NEVER;

    for (struct nf_gathering *each = server->gatherings; each; each = each->next) {
        if (each->check_at <= now && each->arrived < each->size)
            nf_gathering_detect_division(each, now);
    }
    for (struct nf_gathering *each = server->gatherings, *next = NULL; each; each = next) {
        next = each->next;
        deadline = nf_min(deadline, step_gathering(each, now));
    }
    return deadline;
}

bool nf_rendezvous_server_owes_answers(const struct nf_rendezvous_server *server)
{
    for (const struct nf_gathering *each = server->gatherings; each; each = each->next) {
        if (each->offered || (nf_gathering_has_failed(each) && each->arrived < each->size))
            return true;
    }
    return false;
}

void nf_rendezvous_server_clear(struct nf_rendezvous_server *server, const struct nf_error *why)
{
    for (struct nf_gathering *each = server->gatherings, *next = NULL; each; each = next) {
        next = each->next;
        remove_gathering(each, why);
    }
}
