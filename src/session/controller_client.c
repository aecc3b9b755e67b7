#include "session/controller_client.h"

#include "proto/congestion.h"
#include "session/daemons.h"
#include "session/tree.h"

#include <stdio.h>
#include <stdlib.h>

#define REPORT_INTERVAL (500 * NF_MILLISECOND)
#define HOLD_MAX (60 * NF_SECOND)

void nf_controller_client_start(struct nf_session *session, struct nf_controller_client *client)
{
    client->reconnect = nf_daemon_channel(session, "controller", session->config.controller);
    client->started_at = nf_session_now(session);
}

void nf_controller_client_stop(struct nf_controller_client *client)
{
    nf_reconnect_release(&client->reconnect, NF_MSG_CLOSE, NF_NEVER);
    nf_message_free(client->assignment);
    client->assignment = NULL;
}

/* ---- Sending ---- */

static void send_ranks(struct nf_session *session, struct nf_controller_client *client)
{
    uint32_t size = session->config.size;
    struct nf_location *locations = calloc(size, sizeof *locations);
    struct nf_message message = {NF_MSG_RANKS, .ranks = {locations, size}};

    if (!locations) {
        nf_tree_fail_memory(session);
        return;
    }
    for (uint32_t rank = 0; rank < size; rank++) {
        const struct nf_peer_info *peer = &session->peers->of[rank];

        locations[rank] = (struct nf_location){nf_session_address(session, peer, 0), peer->name,
                                               peer->controller == NF_PEER_BY_NODE};
    }
    message.ranks.assigned = client->assignment != NULL;
    if (client->assignment)
        message.ranks.assignment = client->assignment->assign;
    nf_reconnect_send(&client->reconnect, &message);
    free(locations);
}

/* This is all that a controller needs, also one that has restarted and knows nothing of the job.
 * The second message may be longer than a stranger's first is allowed to be. */
static void introduce(struct nf_session *session, struct nf_controller_client *client)
{
    const struct nf_session_config *config = &session->config;
    struct nf_message admit = {NF_MSG_ADMIT};

    admit.admit = (struct nf_admit){
        .job = session->job,
        .size = config->size,
        .hosts = session->peers->machine_count,
        .weight = config->weight,
        .ordered = config->modes.reproducible == NF_REPRODUCIBLE_ORDERED,
        .require = config->require,
        .running = session->started,
    };
    snprintf(admit.admit.name, sizeof admit.admit.name, "%s", config->name);
    client->told = 0;
    nf_reconnect_send(&client->reconnect, &admit);
    send_ranks(session, client);
}

static void report(struct nf_session *session, struct nf_controller_client *client)
{
    struct nf_counters counters = nf_datapath_counters(nf_session_lock(session));

    nf_session_unlock(session, false);
    nf_reconnect_send(
        &client->reconnect,
        NF_MESSAGE(REPORT, .report = {.moving = client->applied != client->revision,
                                      .epoch = session->running->plan.epoch,
                                      .cleared = client->clear_met,
                                      .contributed_bytes = counters.contributed_bytes}));
}

/* ---- Receiving ---- */

static void lose(struct nf_session *session, struct nf_controller_client *client)
{
    client->tried = true;
    client->clear_asked = client->clear_met = client->hold_until = 0;
    nf_daemon_note_loss(session, client->reconnect.name, &client->reconnect.why, "",
                        &client->refusal);
}

static void take_assignment(struct nf_session *session, struct nf_controller_client *client,
                            const struct nf_message *message)
{
    client->tried = true;
    if (nf_message_equal(message, client->assignment))
        return;
    nf_message_free(client->assignment);
    client->assignment = nf_message_copy(message);
    client->revision++;
    if (!client->assignment)
        nf_tree_fail_memory(session);
}

static void take_message(struct nf_session *session, struct nf_controller_client *client,
                         const struct nf_message *message)
{
    if (message->type == NF_MSG_CLEAR) {
        client->clear_asked = message->clear.number;
        client->hold_until = message->clear.hold ? nf_session_now(session) + HOLD_MAX : 0;
    } else if (message->type == NF_MSG_WEIGHT) {
        client->weight = (uint32_t)nf_min(message->weight.weight, NF_WEIGHT_FULL);
    } else if (message->type == NF_MSG_ASSIGN) {
        take_assignment(session, client, message);
    } else if (message->type != NF_MSG_CLOSE) {
        struct nf_error why = nf_message_unexpected(message);

        nf_reconnect_refuse(&client->reconnect, &why, nf_session_now(session));
        lose(session, client);
        return;
    }
    nf_daemon_note_return(session, client->reconnect.name);
}

bool nf_controller_client_handle(struct nf_session *session, struct nf_controller_client *client,
                                 const struct nf_channel_event *event)
{
    if (client->reconnect.channel != event->channel)
        return false;
    enum nf_reconnect_outcome outcome =
        nf_reconnect_handle(&client->reconnect, event, nf_session_now(session));
    if (outcome == NF_RECONNECT_MESSAGE)
        take_message(session, client, event->message);
    else if (outcome == NF_RECONNECT_LOST)
        lose(session, client);
    return true;
}

/* ---- Time ---- */

void nf_controller_client_step(struct nf_session *session, struct nf_controller_client *client)
{
    enum nf_reconnect_outcome outcome =
        nf_reconnect_step(&client->reconnect, nf_session_now(session));

    if (outcome == NF_RECONNECT_DIALLED)
        introduce(session, client);
    else if (outcome == NF_RECONNECT_LOST)
        lose(session, client);
    if (client->hold_until > 0 && nf_session_is_past(session, client->hold_until))
        client->hold_until = 0;
    if (nf_session_now(session) >= client->report_at) {
        client->report_at = nf_session_now(session) + REPORT_INTERVAL;
        if (session->running && client->reconnect.ready)
            report(session, client);
    }
    nf_session_wake_by(session,
                       nf_min(client->report_at, nf_reconnect_deadline(&client->reconnect)));
}

/* A controller that answers heartbeats and still takes long is planning. The job starts meanwhile,
 * unless it requires its aggregators. */
bool nf_controller_client_is_awaited(struct nf_session *session,
                                     struct nf_controller_client *client)
{
    const char *why = client->assignment ? client->assignment->assign.why : "it does not answer";

    if (!client->tried && nf_daemon_is_awaited(session, &client->reconnect, client->started_at,
                                               nf_session_timeout(session)))
        return true;
    if (session->config.require && why[0] && client->refusal.status == NETFOLD_OK)
        nf_error_set(&client->refusal, NETFOLD_ERR_SYSTEM,
                     "NETFOLD_REQUIRE is on, and %s has no aggregator for the job: %s",
                     client->reconnect.name, why);
    return false;
}
