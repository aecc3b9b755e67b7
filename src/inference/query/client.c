#include "inference/query/client.h"

#include <string.h>

#define INITIAL_RTT (10 * NF_MILLISECOND) /* Assumed until a round trip is measured. */
#define POLLS_IN_TIMEOUT 16               /* The least number of polls before a timeout. */
#define STALLS_TO_UNBATCH 3
#define UNBATCHED_FOR (60 * NF_SECOND)

static struct nf_query_datagram next_request(struct nf_query_client *client, enum nf_kind kind,
                                             nf_time now)
{
    client->sent_at = now;
    client->timed = true;
    client->peer.flags = now < client->unbatched_until ? NF_QUERY_UNBATCHED : 0;
    return (struct nf_query_datagram){
        {.id = client->id, .turn = ++client->turn, .kind = (uint8_t)kind}};
}

static void send_pieces(struct nf_query_client *client, uint32_t first, uint32_t wanted,
                        nf_time now)
{
    struct nf_query_datagram pattern = next_request(client, NF_QUERY, now);
    uint32_t end = (uint32_t)nf_min((uint64_t)first + NF_BURST, client->query.pieces);
    uint32_t fresh = (uint32_t)nf_max(end, client->sent) - client->sent;

    client->burst_turn = client->turn;
    memcpy(pattern.name, client->name, sizeof pattern.name);
    uint32_t count = nf_query_message_send(&client->query, &client->peer, pattern, first, wanted);
    client->resent += count - nf_min(count, fresh);
    client->sent += fresh;
}

static void poll_answer(struct nf_query_client *client, nf_time now)
{
    struct nf_query_datagram poll = next_request(client, NF_POLL, now);

    poll.header.piece = client->asked = client->answer.held;
    poll.wanted = nf_query_message_missing(&client->answer, client->asked);
    nf_query_datagram_send(&client->peer, &poll);
}

static void progress(struct nf_query_client *client, nf_time now)
{
    client->progress_at = now;
    client->unanswered_polls = client->stalls = 0;
    client->wait_reason.status = NETFOLD_OK;
}

void nf_query_client_start(struct nf_query_client *client, nf_uint128 id, nf_time now)
{
    nf_query_message_free(&client->answer);
    if (now - client->progress_at > NF_COOKIE_PERIOD)
        client->peer.cookie = 0;
    client->id = id;
    client->heard = false;
    client->turn = client->sent = client->delivered = client->asked = 0;
    if (client->rtt.smooth == 0)
        client->rtt = nf_rtt_start(INITIAL_RTT);
    progress(client, now);
    send_pieces(client, 0, UINT32_MAX, now);
}

/* A server that has evicted its answer computes another, perhaps with another model. So pieces with
 * different serial numbers must never be mixed. */
static void take_answer(struct nf_query_client *client, const struct nf_query_datagram *piece,
                        nf_time now)
{
    struct nf_query_message *answer = &client->answer;

    if (!answer->head || piece->header.serial != client->serial) {
        if (!nf_query_message_expect(answer, piece->header.size, &client->wait_reason))
            return;
        client->serial = piece->header.serial;
        client->hops = piece->header.hops;
        client->asked = 0;
    }
    if (!nf_query_message_take(answer, piece))
        return;
    progress(client, now);
    if (!nf_query_message_is_complete(answer) &&
        nf_query_message_missing(answer, client->asked) == 0)
        poll_answer(client, now);
}

/* A reply to a turn before the last burst says nothing about that burst, and is ignored. Otherwise
 * one needless poll would cause every later burst to be sent twice. */
void nf_query_client_receive(struct nf_query_client *client,
                             const struct nf_query_datagram *datagram, nf_time now)
{
    const struct nf_query_header *header = &datagram->header;
    bool is_answer = header->kind == NF_ANSWER;

    if (header->id != client->id || !nf_query_is_reply(header->kind) ||
        nf_query_message_is_complete(&client->answer) ||
        !(is_answer || header->turn >= client->burst_turn))
        return;
    if (client->timed && (is_answer ? client->unanswered_polls == 0 : header->turn == client->turn))
        nf_rtt_sample(&client->rtt, now - client->sent_at);
    client->timed = false;
    client->heard = true;
    client->stalls = header->kind == NF_WAIT ? 0 : client->stalls;
    client->peer.cookie = datagram->cookie;
    if (is_answer) {
        take_answer(client, datagram, now);
    } else if (header->kind == NF_MISSING) {
        if (header->piece > client->delivered)
            progress(client, now);
        client->delivered = (uint32_t)nf_max(client->delivered, header->piece);
        send_pieces(client, header->piece, datagram->wanted, now);
    } else if (header->kind == NF_RETRY && header->turn == client->turn) {
        poll_answer(client, now);
    } else if (header->kind == NF_WAIT && datagram->length == 0) {
        client->progress_at = now;
    } else if (header->kind == NF_WAIT) {
        nf_error_set(&client->wait_reason, NETFOLD_ERR_PEER, "%.*s", (int)datagram->length,
                     (const char *)datagram->bytes);
    }
}

static nf_time poll_time(const struct nf_query_client *client)
{
    nf_time ceiling =
        nf_min(nf_max(client->timeout / POLLS_IN_TIMEOUT, 2 * client->rtt.smooth), NF_SECOND);

    return client->sent_at + nf_rtt_timeout(&client->rtt, client->unanswered_polls, ceiling);
}

nf_time nf_query_client_deadline(const struct nf_query_client *client)
{
    return nf_min(poll_time(client), client->progress_at + client->timeout);
}

/* A path that drops batches passes polls, which go alone, and loses every burst. */
static void note_stall(struct nf_query_client *client, nf_time now)
{
    if (++client->stalls >= STALLS_TO_UNBATCH)
        client->unbatched_until = now + UNBATCHED_FOR;
}

bool nf_query_client_tick(struct nf_query_client *client, nf_time now)
{
    if (now >= client->progress_at + client->timeout)
        return false;
    if (now >= poll_time(client)) {
        client->unanswered_polls++;
        note_stall(client, now);
        poll_answer(client, now);
    }
    return true;
}
