/* What each rank tells all the others when they meet. */
#ifndef NF_CLIENT_CARD_H
#define NF_CLIENT_CARD_H

#include "channel/meeting.h"
#include "plan/limits.h"
#include "transport/doorbell.h"

#define NF_CARD_NO_NODE UINT16_MAX

enum {
    NF_CARD_UNDIRECTED, /* it has no controller */
    NF_CARD_UNNAMED,
    NF_CARD_NAMED, /* by NETFOLD_NODE */
};

/* The size and the first two fields stay the same in every protocol version. */
struct nf_card {
    char magic[4];
    uint32_t version;
    uint32_t rank;
    uint32_t size;
    uint32_t status; /* a rank that could not start still comes, so that nobody waits for it */
    union {
        char failure[108];
        struct {
            uint8_t nonce[16];
            uint8_t key_check[8]; /* shows that two ranks hold one key, and not what it is */
            uint8_t ip[16];
            uint32_t buffer;     /* bytes in each UDP socket */
            uint32_t timeout_ms; /* NETFOLD_TIMEOUT */
            uint16_t flows;      /* NETFOLD_LANES */
            uint16_t directed;
            uint16_t control_port;
            uint16_t ports[NF_FLOWS_MAX];
            uint8_t machine[8]; /* the same in ranks that can share memory */
            struct nf_doorbell_name bell;
            struct nf_modes modes;
            uint16_t node; /* its worker in NETFOLD_PLAN */
            union {
                uint32_t shares; /* a hash of that plan; or else 0 for an equal split, and 1 */
                uint32_t name;   /* under a controller: a hash of its node's or host's name */
            };
        };
    };
};

_Static_assert(sizeof(struct nf_card) == NF_CARD_SIZE, "a card has a fixed size");

/* A card with only the magic and the version. */
struct nf_card nf_card_blank(void);

/* A handle is a card without the rank and the size, which are not known when it is made. */
void nf_card_to_handle(const struct nf_card *card, void *handle);
struct nf_card nf_card_from_handle(const void *handle, uint32_t rank, uint32_t size);

/* Fills in the nonce and the key check. */
bool nf_card_sign(struct nf_card *card, const struct nf_key *key, struct nf_error *error);

struct nf_address nf_card_address(const struct nf_card *card, uint16_t port);

void nf_card_set_failure(struct nf_card *card, const struct nf_error *error);

/* Whether all the cards fit this rank's own. */
bool nf_cards_check(const struct nf_card *cards, const struct nf_card *own, struct nf_error *error);

/* The key of the job's own control channels: fresh for each job, and secret if `key` is. */
bool nf_cards_job_key(const struct nf_card *cards, const struct nf_key *key, struct nf_key *job_key,
                      struct nf_error *error);

#endif
