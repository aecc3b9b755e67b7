#include "channel/tether.h"

#define FIRST_RETRY (100 * NF_MILLISECOND)
#define LAST_RETRY NF_SECOND

void nf_tether_release(struct nf_tether *tether, nf_time until)
{
    if (nf_link_ready(&tether->link))
        nf_link_send(&tether->link, json_pack("{ss}", "type", "close"));
    nf_link_close(&tether->link);
    tether->retry_at = until;
    tether->answered = false;
}

static enum nf_tether_event lose(struct nf_tether *tether, nf_time now)
{
    bool unreached = tether->why.status == NETFOLD_ERR_NETWORK && !tether->answered;

    nf_link_close(&tether->link);
    if (unreached && ++tether->next < tether->endpoint.count)
        return NF_TETHER_IDLE;
    tether->next = 0;
    tether->answered = false;
    tether->backoff = nf_min(nf_max(2 * tether->backoff, FIRST_RETRY), LAST_RETRY);
    tether->retry_at = now + tether->backoff;
    return NF_TETHER_LOST;
}

static enum nf_tether_event dial(struct nf_tether *tether, nf_time now)
{
    if (tether->endpoint.count == 0) {
        nf_error_set(&tether->why, NETFOLD_ERR_NETWORK, "its name does not resolve");
        tether->retry_at = NF_NEVER;
        return NF_TETHER_LOST;
    }
    nf_link_dial(&tether->link, tether->hub, *nf_tether_address(tether), tether->key,
                 nf_patience(tether->timeout));
    tether->link.heard_at = now;
    tether->beat_at = now + tether->timeout / NF_BEATS_IN_TIMEOUT;
    return NF_TETHER_DIALLED;
}

enum nf_tether_event nf_tether_poll(struct nf_tether *tether, nf_time now, json_t **message)
{
    struct nf_link *link = &tether->link;
    bool beat = now >= tether->beat_at;

    *message = nf_link_take(link);
    if (*message && !nf_message_to_error(*message, &tether->why)) {
        tether->backoff = 0;
        tether->answered = true;
        return NF_TETHER_MESSAGE;
    }
    if (*message) {
        json_decref(*message);
        *message = NULL;
        return lose(tether, now);
    }
    if (nf_link_ended(link)) {
        tether->why = link->ended;
        return lose(tether, now);
    }
    if (!link->channel)
        return now < tether->retry_at ? NF_TETHER_IDLE : dial(tether, now);
    if (beat)
        tether->beat_at = now + tether->timeout / NF_BEATS_IN_TIMEOUT;
    if (now - nf_link_pulse(link, beat, now) < tether->timeout)
        return NF_TETHER_IDLE;
    nf_error_set(&tether->why, NETFOLD_ERR_NETWORK, "it does not answer");
    return lose(tether, now);
}

nf_time nf_tether_deadline(const struct nf_tether *tether)
{
    if (!tether->link.channel)
        return tether->retry_at;
    return nf_min(tether->beat_at, tether->link.heard_at + tether->timeout);
}
