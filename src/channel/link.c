#include "channel/link.h"

#include <errno.h>
#include <string.h>

static void keep_message(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_link *link = NF_CONTAINER(handler, struct nf_link, handler);

    link->heard = true;
    if (nf_message_is(message, "beat"))
        return;
    if (!link->inbox)
        link->inbox = json_array();
    if (json_array_append(link->inbox, message) != 0) {
        nf_channel_close(channel);
        link->channel = NULL;
        (void)nf_fail_memory(&link->ended);
    }
}

static void keep_reason(struct nf_handler *handler, struct nf_channel *channel,
                        const struct nf_error *why)
{
    struct nf_link *link = NF_CONTAINER(handler, struct nf_link, handler);

    (void)channel;
    link->channel = NULL;
    link->ended = *why;
}

void nf_link_close(struct nf_link *link)
{
    nf_channel_close(link->channel);
    json_decref(link->inbox);
    link->handler = (struct nf_handler){keep_message, keep_reason};
    link->channel = NULL;
    link->inbox = NULL;
    link->ended.status = NETFOLD_OK;
}

void nf_link_dial(struct nf_link *link, struct nf_hub *hub, struct nf_address address,
                  const struct nf_key *key, nf_time patience)
{
    nf_link_close(link);
    link->channel = nf_hub_connect(hub, address, key, patience, &link->handler, &link->ended);
}

void nf_link_adopt(struct nf_link *link, struct nf_channel *channel)
{
    nf_link_close(link);
    link->channel = channel;
    link->heard = true;
    nf_channel_adopt(channel, &link->handler);
}

void nf_link_send(struct nf_link *link, json_t *message)
{
    if (link->channel)
        nf_channel_send(link->channel, message);
    else
        json_decref(message);
}

json_t *nf_link_take(struct nf_link *link)
{
    json_t *message = json_incref(json_array_get(link->inbox, 0));

    json_array_remove(link->inbox, 0);
    return message;
}

bool nf_link_was_refused(const struct nf_link *link)
{
    return link->ended.status == NETFOLD_ERR_NETWORK &&
           strcmp(link->ended.message, strerror(ECONNREFUSED)) == 0;
}

nf_time nf_link_pulse(struct nf_link *link, bool beat, nf_time now)
{
    if (link->heard)
        link->heard_at = now;
    link->heard = false;
    if (beat)
        nf_link_send(link, json_pack("{ss}", "type", "beat"));
    return link->heard_at;
}
