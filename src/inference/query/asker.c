#include "inference/query/asker.h"

#include <string.h>

#define FIRST_GUESS (10 * NF_MILLISECOND) /* of the round trip */
#define POLLS_IN_TIMEOUT 16               /* at least */

static struct nf_datagram speak(struct nf_asker *asker, enum nf_kind kind, nf_time now)
{
    asker->spoke_at = now;
    asker->timed = true;
    return (struct nf_datagram){{.id = asker->id, .turn = ++asker->turn, .kind = (uint8_t)kind}};
}

static void send_pieces(struct nf_asker *asker, uint32_t first, uint32_t wanted, nf_time now)
{
    struct nf_datagram pattern = speak(asker, NF_QUERY, now);
    uint32_t end = (uint32_t)nf_min((uint64_t)first + NF_BURST, asker->query.pieces);
    uint32_t fresh = (uint32_t)nf_max(end, asker->sent) - asker->sent;

    asker->burst_turn = asker->turn;
    memcpy(pattern.name, asker->name, sizeof pattern.name);
    uint32_t count = nf_parcel_send(&asker->query, &asker->post, pattern, first, wanted);
    asker->resent += count - nf_min(count, fresh);
    asker->sent += fresh;
}

static void poll_answer(struct nf_asker *asker, nf_time now)
{
    struct nf_datagram poll = speak(asker, NF_POLL, now);

    poll.label.piece = asker->asked = asker->answer.held;
    poll.wanted = nf_parcel_lacks(&asker->answer, asker->asked);
    nf_datagram_send(&asker->post, &poll);
}

static void progress(struct nf_asker *asker, nf_time now)
{
    asker->progress_at = now;
    asker->silences = 0;
    asker->excuse.status = NETFOLD_OK;
}

void nf_asker_start(struct nf_asker *asker, nf_time now)
{
    nf_parcel_free(&asker->answer);
    asker->id++;
    asker->heard = false;
    asker->turn = asker->sent = asker->delivered = asker->asked = 0;
    if (asker->rtt.smooth == 0)
        asker->rtt = nf_rtt_start(FIRST_GUESS);
    progress(asker, now);
    send_pieces(asker, 0, UINT32_MAX, now);
}

/* A server that has forgotten its answer makes another, perhaps with another model. So pieces with
 * different serials never mix. */
static void take_answer(struct nf_asker *asker, const struct nf_datagram *piece, nf_time now)
{
    struct nf_parcel *answer = &asker->answer;

    if (!answer->contents || piece->label.serial != asker->serial) {
        if (!nf_parcel_expect(answer, piece->label.size, &asker->excuse))
            return;
        asker->serial = piece->label.serial;
        asker->hops = piece->label.hops;
        asker->asked = 0;
    }
    if (!nf_parcel_take(answer, piece))
        return;
    progress(asker, now);
    if (!nf_parcel_is_whole(answer) && nf_parcel_lacks(answer, asker->asked) == 0)
        poll_answer(asker, now);
}

/* A reply that is older than the last burst says nothing about it. If it counted, a needless poll
 * would double all that follows. */
void nf_asker_receive(struct nf_asker *asker, const struct nf_datagram *datagram, nf_time now)
{
    const struct nf_label *label = &datagram->label;
    bool is_answer = label->kind == NF_ANSWER;

    if (label->id != asker->id || nf_parcel_is_whole(&asker->answer) ||
        !(is_answer || label->turn >= asker->burst_turn))
        return;
    if (asker->timed && (is_answer ? asker->silences == 0 : label->turn == asker->turn))
        nf_rtt_sample(&asker->rtt, now - asker->spoke_at);
    asker->timed = false;
    asker->heard = true;
    if (is_answer) {
        take_answer(asker, datagram, now);
    } else if (label->kind == NF_MISSING) {
        if (label->piece > asker->delivered)
            progress(asker, now);
        asker->delivered = (uint32_t)nf_max(asker->delivered, label->piece);
        send_pieces(asker, label->piece, datagram->wanted, now);
    } else if (label->kind == NF_WAIT && datagram->length == 0) {
        asker->progress_at = now;
    } else if (label->kind == NF_WAIT) {
        nf_error_set(&asker->excuse, NETFOLD_ERR_PEER, "%.*s", (int)datagram->length,
                     (const char *)datagram->bytes);
    }
}

static nf_time poll_time(const struct nf_asker *asker)
{
    nf_time ceiling =
        nf_min(nf_max(asker->timeout / POLLS_IN_TIMEOUT, 2 * asker->rtt.smooth), NF_SECOND);

    return asker->spoke_at + nf_rtt_timeout(&asker->rtt, asker->silences, ceiling);
}

nf_time nf_asker_deadline(const struct nf_asker *asker)
{
    return nf_min(poll_time(asker), asker->progress_at + asker->timeout);
}

bool nf_asker_tick(struct nf_asker *asker, nf_time now)
{
    if (now >= asker->progress_at + asker->timeout)
        return false;
    if (now >= poll_time(asker)) {
        asker->silences++;
        poll_answer(asker, now);
    }
    return true;
}
