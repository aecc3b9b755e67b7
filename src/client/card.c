#include "client/card.h"

#include <stdio.h>
#include <string.h>

struct nf_card nf_card_blank(void)
{
    return (struct nf_card){.magic = {'n', 'f', 'l', 'd'}, .version = NF_PROTOCOL_VERSION};
}

#define HEAD_SIZE offsetof(struct nf_card, rank)
#define TAIL_SIZE (sizeof(struct nf_card) - offsetof(struct nf_card, status))

_Static_assert(HEAD_SIZE + TAIL_SIZE == NETFOLD_HANDLE_SIZE, "a handle has the rest of a card");

void nf_card_to_handle(const struct nf_card *card, void *handle)
{
    memcpy(handle, card, HEAD_SIZE);
    memcpy((char *)handle + HEAD_SIZE, (const char *)(card + 1) - TAIL_SIZE, TAIL_SIZE);
}

struct nf_card nf_card_from_handle(const void *handle, uint32_t rank, uint32_t size)
{
    struct nf_card card = {.rank = rank, .size = size};

    memcpy(&card, handle, HEAD_SIZE);
    memcpy((char *)(&card + 1) - TAIL_SIZE, (const char *)handle + HEAD_SIZE, TAIL_SIZE);
    return card;
}

bool nf_card_sign(struct nf_card *card, const struct nf_key *key, struct nf_error *error)
{
    static const char label[] = "netfold card";
    uint8_t check[NF_SECRET_SIZE];

    if (!nf_random_bytes(card->nonce, sizeof card->nonce, error) ||
        !nf_key_derive(key, label, sizeof label - 1, check, error))
        return false;
    memcpy(card->key_check, check, sizeof card->key_check);
    return true;
}

struct nf_address nf_card_address(const struct nf_card *card, uint16_t port)
{
    struct nf_address address = {.port = port};

    memcpy(address.ip, card->ip, sizeof address.ip);
    return address;
}

void nf_card_set_failure(struct nf_card *card, const struct nf_error *error)
{
    card->status = error->status;
    snprintf(card->failure, sizeof card->failure, "%.107s", error->message);
}

static bool check_identity(const struct nf_card *card, uint32_t place, const struct nf_card *own,
                           struct nf_error *error)
{
    if (memcmp(card->magic, own->magic, sizeof own->magic) != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the exchange brought nothing from rank %u",
                       place);
    if (card->version != own->version)
        return nf_fail(error, NETFOLD_ERR_VERSION,
                       "rank %u speaks protocol version %u, and rank %u version %u", place,
                       card->version, own->rank, own->version);
    if (card->status != NETFOLD_OK)
        return nf_fail(error, NETFOLD_ERR_PEER, "rank %u could not start: %.107s", place,
                       card->failure);
    if (card->size != own->size)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "rank %u gives the job's size as %u, and rank %u as %u", place, card->size,
                       own->rank, own->size);
    if (card->rank != place)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "two processes claim rank %u: the one in place %u does", card->rank, place);
    return true;
}

static bool check_settings(const struct nf_card *card, const struct nf_card *own,
                           struct nf_error *error)
{
    if (memcmp(card->key_check, own->key_check, sizeof own->key_check) != 0)
        return nf_fail(error, NETFOLD_ERR_KEY, "wrong key: ranks %u and %u hold different ones",
                       card->rank, own->rank);
    if (card->modes.reproducible != own->modes.reproducible)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on NETFOLD_REPRODUCIBLE: %s and %s", card->rank,
                       own->rank, nf_reproducible_name(card->modes.reproducible),
                       nf_reproducible_name(own->modes.reproducible));
    if (card->modes.wire != own->modes.wire)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on NETFOLD_WIRE: %s and %s", card->rank, own->rank,
                       nf_wire_name(card->modes.wire), nf_wire_name(own->modes.wire));
    if (card->flows != own->flows)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on NETFOLD_LANES: %u and %u (0 is unset)",
                       card->rank, own->rank, card->flows, own->flows);
    if (!card->directed != !own->directed)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on whether NETFOLD_CONTROLLER is set", card->rank,
                       own->rank);
    if (!own->directed && card->shares != own->shares)
        return nf_fail(error, NETFOLD_ERR_MISMATCH, "ranks %u and %u disagree on %s", card->rank,
                       own->rank,
                       (card->shares | own->shares) > 1 ? "NETFOLD_PLAN" : "NETFOLD_SPLIT");
    return true;
}

bool nf_cards_check(const struct nf_card *cards, const struct nf_card *own, struct nf_error *error)
{
    for (uint32_t rank = 0; rank < own->size; rank++) {
        if (!check_identity(&cards[rank], rank, own, error) ||
            !check_settings(&cards[rank], own, error))
            return false;
    }
    return memcmp(cards[own->rank].nonce, own->nonce, sizeof own->nonce) == 0 ||
           nf_fail(error, NETFOLD_ERR_MISMATCH, "two processes claim rank %u", own->rank);
}

bool nf_cards_job_key(const struct nf_card *cards, const struct nf_key *key, struct nf_key *job_key,
                      struct nf_error *error)
{
    *job_key = (struct nf_key){.name = "job"};
    return nf_key_derive(key, cards, cards->size * sizeof *cards, job_key->secret, error);
}
