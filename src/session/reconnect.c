#include "session/reconnect.h"

#define FIRST_RETRY (100 * NF_MILLISECOND)
#define LAST_RETRY NF_SECOND
#define FIRST_EAGER_RETRY (2 * NF_MILLISECOND)
#define LAST_EAGER_RETRY (250 * NF_MILLISECOND)

void nf_reconnect_send(struct nf_reconnect *reconnect, const struct nf_message *message)
{
    if (reconnect->channel)
        reconnect->io->send(reconnect->io, reconnect->channel, message);
}

void nf_reconnect_release(struct nf_reconnect *reconnect, enum nf_message_type farewell,
                          nf_time until)
{
    nf_reconnect_send(reconnect, &(struct nf_message){farewell});
    nf_io_close(reconnect->io, &reconnect->channel, reconnect->is_suspect);
    reconnect->ready = reconnect->is_suspect = false;
    reconnect->retry_at = until;
}

static enum nf_reconnect_outcome lose(struct nf_reconnect *reconnect, nf_time now)
{
    bool unreached = reconnect->why.status == NETFOLD_ERR_NETWORK && !reconnect->ready;

    reconnect->ready = false;
    if (unreached && ++reconnect->next < reconnect->endpoint.count) {
        reconnect->retry_at = now;
        return NF_RECONNECT_NOTHING;
    }
    reconnect->next = 0;
    reconnect->backoff =
        reconnect->eager ? nf_double_within(reconnect->backoff, FIRST_EAGER_RETRY, LAST_EAGER_RETRY)
                         : nf_double_within(reconnect->backoff, FIRST_RETRY, LAST_RETRY);
    reconnect->retry_at = now + reconnect->backoff;
    return NF_RECONNECT_LOST;
}

void nf_reconnect_refuse(struct nf_reconnect *reconnect, const struct nf_error *why, nf_time now)
{
    nf_io_refuse(reconnect->io, reconnect->channel, why);
    reconnect->channel = NULL;
    reconnect->why = *why;
    lose(reconnect, now);
}

enum nf_reconnect_outcome nf_reconnect_handle(struct nf_reconnect *reconnect,
                                              const struct nf_channel_event *event, nf_time now)
{
    if (event->kind == NF_CHANNEL_CLOSED) {
        reconnect->channel = NULL;
        reconnect->why = event->why;
        return lose(reconnect, now);
    }
    reconnect->heard_at = now;
    reconnect->ready = true;
    if (event->kind == NF_CHANNEL_READY)
        return NF_RECONNECT_READY;
    if (event->message->type == NF_MSG_REFUSAL) {
        nf_io_close(reconnect->io, &reconnect->channel, false);
        reconnect->why = event->message->refusal.error;
        reconnect->was_refusal = true;
        return lose(reconnect, now);
    }
    reconnect->backoff = 0;
    return event->message->type == NF_MSG_HEARTBEAT ? NF_RECONNECT_NOTHING : NF_RECONNECT_MESSAGE;
}

static enum nf_reconnect_outcome dial(struct nf_reconnect *reconnect, nf_time now)
{
    struct nf_dial dial = {*nf_reconnect_address(reconnect), NULL,
                           nf_connect_timeout(reconnect->timeout), reconnect->exclusive};

    reconnect->was_refusal = false;
    if (reconnect->endpoint.count == 0) {
        nf_error_set(&reconnect->why, NETFOLD_ERR_NETWORK, "its name does not resolve");
        reconnect->retry_at = NF_NEVER;
        return NF_RECONNECT_LOST;
    }
    reconnect->channel = reconnect->io->dial(reconnect->io, &dial, &reconnect->why);
    if (!reconnect->channel)
        return lose(reconnect, now);
    reconnect->heard_at = now;
    reconnect->beat_at = now + reconnect->timeout / NF_BEATS_IN_TIMEOUT;
    return NF_RECONNECT_DIALLED;
}

enum nf_reconnect_outcome nf_reconnect_step(struct nf_reconnect *reconnect, nf_time now)
{
    if (!reconnect->channel)
        return now < reconnect->retry_at ? NF_RECONNECT_NOTHING : dial(reconnect, now);
    if (now >= reconnect->heard_at + reconnect->timeout) {
        nf_io_close(reconnect->io, &reconnect->channel, true);
        reconnect->why = NF_NO_ANSWER;
        return lose(reconnect, now);
    }
    if (now >= reconnect->beat_at) {
        reconnect->beat_at = now + reconnect->timeout / NF_BEATS_IN_TIMEOUT;
        if (reconnect->ready)
            nf_reconnect_send(reconnect, NF_MESSAGE(HEARTBEAT));
    }
    return NF_RECONNECT_NOTHING;
}

nf_time nf_reconnect_deadline(const struct nf_reconnect *reconnect)
{
    if (!reconnect->channel)
        return reconnect->retry_at;
    return nf_min(reconnect->beat_at, reconnect->heard_at + reconnect->timeout);
}
