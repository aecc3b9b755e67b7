#include "session/rendezvous.h"

#include "session/relays.h"
#include "session/tree.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A daemon that starts together with the job gets this long to listen. */
#define START_TIMEOUT (2 * NF_SECOND)
/* A server that takes longer to answer may be frozen, so the next is tried beside it. */
#define SLOW NF_SECOND
#define SLOW_FOR_A_RANK (10 * NF_MILLISECOND) /* A server shakes one hand at a time. */

struct server {
    struct nf_reconnect reconnect;
    enum nf_hint kind;
    nf_time tried_from;
    bool was_ready;
    bool is_down; /* The last attempt failed. */
};

struct nf_rendezvous {
    nf_time give_up_at; /* If every server is down by then. */
    nf_time deadline;   /* For the answer, once the rank has registered. */
    uint32_t registrations;
    uint32_t count;
    uint32_t tried; /* The first so many are in use. */
    struct server servers[];
};

static nf_time slow_after(const struct nf_session *session)
{
    return SLOW + session->config.size * SLOW_FOR_A_RANK;
}

static void add_server(struct nf_session *session, const char *title,
                       const struct nf_endpoint *endpoint, enum nf_hint kind)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;
    struct server *server = &rendezvous->servers[rendezvous->count];
    nf_time timeout = nf_session_timeout(session);

    if (rendezvous->count > 0 && session->config.require)
        return;
    rendezvous->count++;
    server->kind = kind;
    server->reconnect = (struct nf_reconnect){
        .io = session->driver->io,
        .endpoint = *endpoint,
        .timeout = timeout + timeout / NF_BEATS_IN_TIMEOUT + 3 * (slow_after(session) - SLOW),
        .exclusive = true,
        .eager = true,
    };
    snprintf(server->reconnect.name, sizeof server->reconnect.name, "%s %s", title, endpoint->name);
    if (endpoint->count > 0 && session->config.hints.of[kind].port == 0)
        session->config.hints.of[kind] = endpoint->addresses[0];
}

bool nf_rendezvous_start(struct nf_session *session)
{
    const struct nf_session_config *config = &session->config;
    /* Only the controller knows whether a tenant's key is revoked. */
    uint32_t aggregators = config->is_tenant ? 0 : config->aggregator_count;

    session->rendezvous =
        calloc(1, sizeof *session->rendezvous + (aggregators + 2) * sizeof(struct server));
    if (!session->rendezvous)
        return false;
    session->rendezvous->give_up_at =
        nf_session_now(session) + (config->refuses ? 0 : START_TIMEOUT);
    session->rendezvous->deadline = NF_NEVER;
    if (config->controller)
        add_server(session, "controller", config->controller, NF_HINT_DAEMON);
    for (uint32_t i = 0; i < aggregators; i++)
        add_server(session, "aggregator", &config->aggregators[i], NF_HINT_DAEMON);
    if (config->master)
        add_server(session, "rank 0 at", config->master, NF_HINT_MASTER);
    return true;
}

void nf_rendezvous_end(struct nf_session *session)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;

    for (uint32_t i = 0; rendezvous && i < rendezvous->tried; i++) {
        struct server *server = &rendezvous->servers[i];

        if (!server->was_ready && !server->is_down && i + 1 < rendezvous->tried)
            nf_unreachable_add(&session->config.notes->unreachable, server->reconnect.name,
                               nf_session_real_now(session));
        if (server->reconnect.ready)
            nf_reconnect_send(&server->reconnect, NF_MESSAGE(WITHDRAW));
        nf_io_close(session->driver->io, &server->reconnect.channel, false);
    }
    free(rendezvous);
    session->rendezvous = NULL;
}

/* ---- One server ---- */

static void fail_at(struct nf_session *session, const struct server *server,
                    const struct nf_error *why, const char *remark)
{
    struct nf_error error;

    nf_error_set(&error, why->status, "%s: %s%s", server->reconnect.name, why->message, remark);
    nf_tree_fail(session, &error);
}

static void register_with(struct nf_session *session, struct server *server)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;
    struct nf_route_hints *hints = &session->config.hints;
    struct nf_message message = {NF_MSG_MEET};
    struct nf_error error;

    if (rendezvous->registrations++ == 0) {
        hints->used = server->kind;
        hints->of[server->kind] = *nf_reconnect_address(&server->reconnect);
        /* The server's own timeout comes first, and says more. */
        rendezvous->deadline =
            nf_session_now(session) + session->config.join_timeout + server->reconnect.timeout;
    }
    server->was_ready = true;
    server->is_down = false;
    if (!session->driver->describe(session->driver, hints, server->kind, &message.meet, &error)) {
        nf_tree_fail(session, &error);
        return;
    }
    message.meet.rank = session->config.rank;
    message.meet.size = session->config.size;
    message.meet.timeout = session->config.join_timeout;
    memcpy(&session->tree.context.own, message.meet.info, sizeof message.meet.info);
    nf_reconnect_send(&server->reconnect, &message);
}

/* A daemon of another version is one that the job cannot use, like one that is down. Rank 0's
 * server closes once rank 0 has the table from any server. A rank that it then refuses may be in
 * that table by an earlier registration, and so waits for its parent. */
static void lose(struct nf_session *session, struct server *server)
{
    const struct nf_error *why = &server->reconnect.why;
    bool is_unusable = why->status == NETFOLD_ERR_VERSION && server->kind == NF_HINT_DAEMON;
    nf_time *give_up_at = &session->rendezvous->give_up_at;

    if (server->reconnect.was_refusal && session->rendezvous->registrations > 1 &&
        server->kind == NF_HINT_MASTER) {
        server->reconnect.retry_at = NF_NEVER;
        *give_up_at = 0;
    } else if (server->reconnect.was_refusal || !(nf_error_is_transient(why) || is_unusable)) {
        fail_at(session, server, why, "");
    }
    if (server->was_ready && !server->is_down)
        *give_up_at = nf_max(*give_up_at, nf_session_now(session) + nf_session_timeout(session));
    if (is_unusable) {
        server->reconnect.retry_at = NF_NEVER;
        *give_up_at = server == session->rendezvous->servers ? 0 : *give_up_at;
    }
    server->is_down = true;
}

/* The server tells the other ranks of their parents only once rank 0 has the table. So if it dies
 * at any moment, either no rank has an answer, or the parents can tell their children. */
static void judge_table(struct nf_session *session, struct server *server, struct nf_blob *table)
{
    struct nf_session_driver *driver = session->driver;
    struct nf_error error;

    session->peers = driver->take_peers(driver, table, &session->job, &error);
    nf_reconnect_send(&server->reconnect, session->peers ? NF_MESSAGE(ACCEPT)
                                                         : NF_MESSAGE(REFUSAL, .refusal = {error}));
    if (!session->peers)
        nf_tree_fail(session, &error);
}

static void take_answer(struct nf_session *session, struct server *server,
                        const struct nf_message *message)
{
    struct nf_error why = nf_message_unexpected(message);
    bool is_leader = session->config.rank == NF_LEADER;
    struct nf_peer_info parent;

    if (is_leader && message->type == NF_MSG_PEERS) {
        judge_table(session, server, message->peers.table);
    } else if (!is_leader && message->type == NF_MSG_PARENT) {
        memcpy(&parent, message->parent.info, sizeof parent);
        nf_tree_set_parent(session, &parent);
    } else {
        nf_reconnect_send(&server->reconnect, NF_MESSAGE(REFUSAL, .refusal = {why}));
        fail_at(session, server, &why, "");
    }
    nf_io_close(session->driver->io, &server->reconnect.channel, false);
}

bool nf_rendezvous_handle(struct nf_session *session, const struct nf_channel_event *event)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;

    for (uint32_t i = 0; rendezvous && i < rendezvous->tried; i++) {
        struct server *server = &rendezvous->servers[i];

        if (server->reconnect.channel != event->channel)
            continue;
        enum nf_reconnect_outcome outcome =
            nf_reconnect_handle(&server->reconnect, event, nf_session_now(session));
        if (outcome == NF_RECONNECT_READY)
            register_with(session, server);
        else if (outcome == NF_RECONNECT_MESSAGE)
            take_answer(session, server, event->message);
        else if (outcome == NF_RECONNECT_LOST)
            lose(session, server);
        if (nf_tree_is_placed(session) || nf_session_has_failed(session))
            nf_rendezvous_end(session);
        return true;
    }
    return false;
}

/* ---- Which servers to use ---- */

static bool is_failing(struct nf_session *session, const struct server *server)
{
    const struct nf_reconnect *reconnect = &server->reconnect;

    if (reconnect->ready)
        return nf_session_is_past(session, reconnect->heard_at + slow_after(session) +
                                               reconnect->timeout / NF_BEATS_IN_TIMEOUT);
    if (!server->is_down)
        return nf_session_is_past(session, server->tried_from + slow_after(session));
    return server->was_ready || server != session->rendezvous->servers ||
           nf_session_is_past(session, session->rendezvous->give_up_at);
}

/* Rank 0 may start long after the others, so they wait for its server as for a rank. */
static void try_next(struct nf_session *session)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;
    struct server *server = &rendezvous->servers[rendezvous->tried++];
    struct nf_reconnect *reconnect = &server->reconnect;
    nf_time now = nf_session_now(session);

    server->tried_from = now;
    if (server->kind != NF_HINT_MASTER)
        return;
    if (!session->driver->open_master(session->driver, &reconnect->endpoint, &reconnect->why)) {
        server->is_down = true;
        reconnect->retry_at = NF_NEVER;
        reconnect->name[0] = '\0'; /* The error stands by itself. */
        rendezvous->give_up_at = rendezvous->tried == 1 ? now : rendezvous->give_up_at;
    } else if (session->config.rank != NF_LEADER) {
        rendezvous->give_up_at =
            now + (session->config.refuses ? START_TIMEOUT : session->config.join_timeout);
    }
}

static void give_up(struct nf_session *session)
{
    const struct nf_rendezvous *rendezvous = session->rendezvous;
    const struct server *last = &rendezvous->servers[rendezvous->count - 1];
    bool lacks_master = last->kind != NF_HINT_MASTER && !session->config.require;

    if (last->reconnect.name[0])
        fail_at(session, last, &last->reconnect.why,
                lacks_master ? "; without MASTER_ADDR the ranks cannot meet" : "");
    else
        nf_tree_fail(session, &last->reconnect.why);
}

/* Rank 0 may have the table, though the server fails to tell this rank. Its parent then pings it,
 * which behind NAT takes a relay. */
static void await_parent(struct nf_session *session, const struct server *server)
{
    if (session->config.rank != NF_LEADER && server->was_ready &&
        (is_failing(session, server) ||
         nf_session_is_past(session, server->tried_from + nf_session_timeout(session) / 2)))
        nf_relays_open(session);
}

void nf_rendezvous_step(struct nf_session *session)
{
    struct nf_rendezvous *rendezvous = session->rendezvous;
    uint32_t down = 0;

    for (uint32_t i = 0; i < rendezvous->count; i++) {
        struct server *server = &rendezvous->servers[i];

        if (i == rendezvous->tried && i > 0 && !is_failing(session, server - 1))
            break;
        if (i == rendezvous->tried)
            try_next(session);
        if (nf_reconnect_step(&server->reconnect, nf_session_now(session)) == NF_RECONNECT_LOST)
            lose(session, server);
        nf_session_wake_by(session, nf_reconnect_deadline(&server->reconnect));
        await_parent(session, server);
        down += server->is_down;
    }
    const struct server *last = &rendezvous->servers[rendezvous->tried - 1];
    if (down == rendezvous->count && nf_session_is_past(session, rendezvous->give_up_at))
        give_up(session);
    else if (nf_session_is_past(session, rendezvous->deadline))
        fail_at(session, last, last->reconnect.was_refusal ? &last->reconnect.why : &NF_NO_ANSWER,
                "");
}
